//! The state of each node for one daemon, sorted and counted. The index can be rebuilt from the
//! cluster view and the memory.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;

use super::daemon_node::{DaemonNode, PodState, Role};
use super::plan::Plan;
use crate::model::{Daemon, Name, Pod, PodCounts, Uid};
use crate::{Cluster, Instant};

#[derive(Clone, Debug, Default)]
pub(crate) struct NodeIndex {
    /// The daemon's pods, by the node that they are bound to or meant for.
    pub(super) pods: BTreeMap<Name, BTreeSet<Uid>>,
    /// The plan that `states` were evaluated against.
    pub(super) plan: Option<Arc<Plan>>,
    /// The nodes that must be evaluated again.
    pub(super) stale: BTreeSet<Name>,
    pub(super) states: BTreeMap<Name, DaemonNode>,
    by_class: BTreeMap<(Role, PodState), BTreeSet<Name>>,
    /// Nodes with a pod to delete, or a taint or label to remove.
    pub(super) needing_cleanup: BTreeSet<Name>,
    /// Nodes that lack the free capacity for the newest revision.
    pub(super) without_capacity: BTreeSet<Name>,
    /// Nodes whose pod is unbound, and is either stuck or lacks free capacity.
    pub(super) unscheduled: BTreeSet<Name>,
    pub(super) faulty: BTreeSet<Name>,
    /// When each node must be evaluated again even if no event arrives.
    pub(super) reviews: BTreeSet<(Instant, Name)>,
    /// How many nodes have [`DaemonNode::depends_on_capacity`] set.
    pub(super) capacity_dependents: u32,
    /// The counts on nodes that run the active revision.
    pub(super) active: PodCounts,
    /// The counts on canary nodes.
    pub(super) canary: PodCounts,
    /// The counts of each node's current pod, whether or not it is up to date.
    pub(super) all: PodCounts,
    /// The counts by owner. Here `desired` counts every pod, even a terminating one.
    pub(super) owned: BTreeMap<Name, PodCounts>,
}

impl NodeIndex {
    pub(super) fn build(daemon: &Daemon, cluster: &Cluster) -> Self {
        let mut index = Self::default();
        for pod in cluster.pods_where(|pod| daemon.has_member(pod)) {
            index.count_pod(pod, true);
        }
        index
    }

    pub(super) fn count_pod(&mut self, pod: &Pod, exists: bool) {
        let Some(node) = pod.destination() else { return };
        let pods = self.pods.entry(node.clone()).or_default();
        set_membership(pods, &pod.uid, exists);
        if pods.is_empty() {
            self.pods.remove(node);
        }
        self.stale.insert(node.clone());
    }

    /// Marks the node to be evaluated again.
    pub(crate) fn touch(&mut self, node: &Name) {
        self.stale.insert(node.clone());
    }

    /// The nodes with this role and pod state, in order of name.
    pub(super) fn nodes(&self, role: Role, state: PodState) -> impl Iterator<Item = &Name> {
        self.by_class.get(&(role, state)).into_iter().flatten()
    }

    pub(super) fn count(&self, role: Role, states: &[PodState]) -> u32 {
        let by_class = states.iter().filter_map(|&state| self.by_class.get(&(role, state)));
        by_class.map(|nodes| nodes.len() as u32).sum()
    }

    pub(super) fn count_all(&self, role: Role) -> u32 {
        let by_class = self.by_class.iter().filter(|((known, _), _)| *known == role);
        by_class.map(|(_, nodes)| nodes.len() as u32).sum()
    }

    pub(super) fn put(&mut self, name: &Name, state: Option<DaemonNode>) {
        if let Some(old) = self.states.remove(name) {
            self.count_node(name, &old, false);
        }
        if let Some(new) = state {
            self.count_node(name, &new, true);
            self.states.insert(name.clone(), new);
        }
    }

    fn count_node(&mut self, name: &Name, state: &DaemonNode, is_added: bool) {
        let is_unbound = state.pod.as_ref().is_some_and(|pod| pod.node.is_none());
        let is_stuck = state.pod_state == PodState::Stuck;
        let sets = [
            (self.by_class.entry((state.role, state.pod_state)).or_default(), true),
            (&mut self.needing_cleanup, state.needs_cleanup()),
            (&mut self.without_capacity, state.lacks.is_some()),
            (&mut self.unscheduled, is_unbound && (is_stuck || state.lacks.is_some())),
            (&mut self.faulty, state.fault.is_some()),
        ];
        for (set, _) in sets.into_iter().filter(|(_, belongs)| *belongs) {
            set_membership(set, name, is_added);
        }
        if let Some(review) = state.review {
            set_membership(&mut self.reviews, &(review, name.clone()), is_added);
        }

        let add = |count: &mut u32, counts: bool| {
            *count = count.saturating_add_signed(i32::from(counts) * if is_added { 1 } else { -1 });
        };
        let live = state.pod.as_ref().filter(|pod| !pod.is_finished());
        let add_pod = |counts: &mut PodCounts, applies: bool| {
            add(&mut counts.current, applies && live.is_some());
            add(&mut counts.ready, applies && state.is_ready());
        };
        add(&mut self.capacity_dependents, state.depends_on_capacity);
        let side = if state.role == Role::Canary { &mut self.canary } else { &mut self.active };
        add(&mut side.desired, state.pod_state != PodState::NotWanted);
        add(&mut side.stuck, is_stuck);
        add_pod(side, state.is_up_to_date);
        add_pod(&mut self.all, true);
        if let Some(owner) = live.and_then(|pod| pod.owner.as_ref()) {
            add_pod(self.owned.entry(owner.name.clone()).or_default(), true);
        }
        for owner in &state.owners {
            let counts = self.owned.entry(owner.clone()).or_default();
            add(&mut counts.desired, true);
            if counts.desired == 0 {
                self.owned.remove(owner);
            }
        }
    }
}

fn set_membership<T: Ord + Clone>(set: &mut BTreeSet<T>, item: &T, is_added: bool) {
    if is_added {
        set.insert(item.clone());
    } else {
        set.remove(item);
    }
}
