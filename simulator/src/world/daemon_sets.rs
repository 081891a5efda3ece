//! Native DaemonSets: one pod on each node that the template admits.

use ebbtide_engine::NodeView;
use ebbtide_engine::model::{Name, Uid};
use ebbtide_engine::placement::Probe;

use super::World;
use super::sets::{Seat, Set, Sets, Slot};

impl Set {
    fn wants_pod_on(&self, node: &NodeView, meter: usize) -> bool {
        !self.abandoned
            && self.seen_in.as_ref().is_none_or(|meters| meters.contains(&meter))
            && self.template.pod.shape.rules.nodes.admit(node)
    }
}

impl Sets {
    pub(super) fn node_changed(&mut self, node: &Name) {
        if !self.daemon_sets.is_empty() {
            self.stale_nodes.insert(node.clone());
        }
    }

    /// Also those that are still waiting for room there.
    pub(super) fn daemon_pods_on(&self, node: &Name) -> Vec<Uid> {
        let slot = Slot::Node(node.clone());
        let members = self.daemon_sets.iter().filter_map(|&set| self.all[set].members.get(&slot));
        members.map(|member| member.uid.clone()).collect()
    }
}

impl World<'_> {
    pub(super) fn reconcile_daemon_sets(&mut self) {
        let nodes = std::mem::take(&mut self.sets.stale_nodes);
        if nodes.is_empty() {
            return;
        }
        for set in self.sets.daemon_sets.clone() {
            for node in &nodes {
                self.keep_daemon_on(set, node);
            }
            self.roll_daemon_set(set);
        }
    }

    fn keep_daemon_on(&mut self, position: usize, name: &Name) {
        let (Some(id), Some(view)) = (self.cluster.node_id(name), self.cluster.node(name)) else {
            return;
        };
        let (set, slot) = (&self.sets.all[position], Slot::Node(name.clone()));
        match set.members.get(&slot) {
            None if set.wants_pod_on(view, self.nodes[name].meter) => {
                self.create_member(Seat { set: position, slot }, Some(id));
            }
            // A new `NoSchedule` taint leaves a running pod alone; a changed label does not.
            Some(member) if !set.template.pod.shape.rules.nodes.selects(view) => {
                self.delete_pod(&member.uid.clone());
            }
            _ => {}
        }
    }

    fn roll_daemon_set(&mut self, position: usize) {
        let set = &mut self.sets.all[position];
        let Some(rollout) = set.spec.rollout.filter(|_| set.rolling) else { return };
        set.rolling = set.members.values().any(|member| !member.up_to_date);
        let unavailable = set.members.values().filter(|member| !member.ready).count();
        let allowed = rollout.max_unavailable.rounded_up(set.members.len() as u32).max(1) as usize;
        let old_and_unready =
            self.count_members(position, |member| !member.up_to_date && !member.ready);
        let count = old_and_unready + allowed.saturating_sub(unavailable);
        self.delete_members(position, count, |member| !member.up_to_date);
    }

    /// An empty node, holding the pods that the DaemonSets would put on it.
    pub(super) fn with_daemons(&self, meter: usize, mut view: NodeView) -> NodeView {
        let sets = self.sets.daemon_sets.iter().map(|&set| &self.sets.all[set]);
        let native =
            sets.filter(|set| set.wants_pod_on(&view, meter)).map(|set| set.template.pod.clone());
        for pod in Vec::from_iter(native.chain(self.extended_daemon_pods(&view))) {
            let probe = Probe::ignoring_other_pods(&self.cluster, &pod);
            // A template has no claims yet, which is no reason to leave its pod out.
            if probe.is_refused() || probe.fits(&view) {
                view.reserve_for_daemon(self.cluster.storage(), pod.clone().into());
            }
        }
        view
    }
}
