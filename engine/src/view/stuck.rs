//! Pods that are still Terminating long after their grace period. Their containers have been killed,
//! so no work is lost with their node.

use alloc::collections::BTreeSet;

use super::group::Group;
use crate::Span;
use crate::model::Name;

/// Time for a finalizer, or for a kubelet that is unmounting volumes.
pub(crate) const STUCK_AFTER: Span = Span::from_secs(10 * 60);

impl Group<'_> {
    /// The schedulable and tainted nodes that hold a pod whose grace period is over.
    pub(crate) fn nodes_with_overdue_pods(&self) -> BTreeSet<Name> {
        let terminating = self.view.indexes.terminating_pods.iter();
        let overdue = terminating.take_while(|(end, _)| *end < self.now.wall);
        let nodes = overdue.filter_map(|(_, uid)| self.view.cluster.pod(uid)?.host());
        let is_own = |name: &&Name| {
            self.is_in(&self.index.schedulable, name) || self.is_in(&self.index.tainted, name)
        };
        nodes.filter(is_own).cloned().collect()
    }

    /// If the node has workloads and all are overdue: the one that became so last, and how long ago.
    pub(crate) fn stuck_pod(&self, name: &Name) -> Option<(Name, Span)> {
        let rules = self.eviction_rules();
        let mut latest = None;
        for pod in rules.pods_on(self.node(name)).filter(|pod| !pod.is_daemon()) {
            let end = pod.grace_ends.filter(|_| rules.is_overdue(pod))?;
            latest = latest.max(Some((end, pod.full_name())));
        }
        latest.map(|(end, pod)| (pod, self.now.wall - end))
    }

    pub(crate) fn holds_only_stuck_pods(&self, name: &Name) -> bool {
        self.stuck_pod(name).is_some_and(|(_, overdue)| overdue >= STUCK_AFTER)
    }
}
