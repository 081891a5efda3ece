//! Native DaemonSets: one pod on each node that the template admits.

use std::collections::BTreeSet;

use ebbtide_engine::NodeView;
use ebbtide_engine::model::{Name, Pod, Uid};

use super::{Request, Workload, Workloads};
use crate::world::context::Context;
use crate::world::pod::{Slot, SlotKey};

impl Workload {
    fn should_run_on(&self, node: &NodeView, group: usize) -> bool {
        !self.is_abandoned
            && self.seen_in.as_ref().is_none_or(|groups| groups.contains(&group))
            && self.template.pod.shape.rules.nodes.admit(node)
    }
}

impl Workloads {
    pub(crate) fn node_changed(&mut self, node: &Name) {
        if !self.daemon_sets.is_empty() {
            self.dirty_nodes.insert(node.clone());
        }
    }

    /// The DaemonSets' pods for a node, pending ones included.
    pub(crate) fn daemon_pods_for(&self, node: &Name) -> Vec<Uid> {
        let key = SlotKey::Node(node.clone());
        let members = self.daemon_sets.iter().filter_map(|&set| self.all[set].members.get(&key));
        members.map(|member| member.uid.clone()).collect()
    }

    /// The templates of the DaemonSets that would run on a node of this cloud group.
    pub(crate) fn daemon_templates(
        &self,
        node: &NodeView,
        group: usize,
    ) -> impl Iterator<Item = &Pod> {
        let sets = self.daemon_sets.iter().map(|&set| &self.all[set]);
        sets.filter(move |set| set.should_run_on(node, group)).map(|set| &set.template.pod)
    }

    /// The nodes whose DaemonSet pods need reconciling, and the DaemonSets. `None` if no node does.
    pub(crate) fn take_dirty_nodes(&mut self) -> Option<(BTreeSet<Name>, Vec<usize>)> {
        let nodes = std::mem::take(&mut self.dirty_nodes);
        (!nodes.is_empty()).then(|| (nodes, self.daemon_sets.clone()))
    }

    pub(crate) fn reconcile_daemon_set(
        &mut self,
        ctx: &Context<'_>,
        index: usize,
        nodes: &BTreeSet<Name>,
    ) {
        let set = &self.all[index];
        for name in nodes {
            let Some(view) = ctx.api.cluster.node(name) else { continue };
            let key = SlotKey::Node(name.clone());
            match set.members.get(&key) {
                None if set.should_run_on(view, ctx.api.node_groups[name]) => {
                    let slot = Slot { workload: index, key };
                    let only_on = ctx.api.cluster.node_id(name);
                    self.requests.push_back(Request::CreatePod { slot, only_on });
                }
                // A new `NoSchedule` taint leaves a running pod alone; a changed label does not.
                Some(member) if !set.template.pod.shape.rules.nodes.selects(view) => {
                    self.requests.push_back(Request::DeletePod(member.uid.clone()));
                }
                _ => {}
            }
        }
    }

    /// One step of a DaemonSet's rolling update, if it has one.
    pub(crate) fn roll_daemon_set(&mut self, ctx: &Context<'_>, index: usize) {
        let set = &mut self.all[index];
        let Some(rollout) = set.spec.rollout.filter(|_| set.is_rolling) else { return };
        set.is_rolling = set.members.values().any(|member| !member.is_up_to_date);
        let unavailable = set.members.values().filter(|member| !member.is_ready).count();
        let allowed = rollout.max_unavailable.rounded_up(set.members.len() as u32).max(1) as usize;
        let old_and_unready = set.count_active(|member| !member.is_up_to_date && !member.is_ready);
        let count = old_and_unready + allowed.saturating_sub(unavailable);
        self.delete_members(ctx, index, count, |member| !member.is_up_to_date);
    }
}
