//! Pods that are still Terminating long after their grace period. Their containers have been killed,
//! so no work is lost with the node.

use alloc::collections::BTreeSet;

use super::scan::Scan;
use crate::Span;
use crate::model::Name;

/// Time for a finalizer, or for a kubelet that is unmounting volumes.
pub(super) const STUCK_AFTER: Span = Span::from_secs(10 * 60);

impl Scan<'_> {
    /// Of the group's untainted and tainted nodes.
    pub(super) fn nodes_with_overdue_pods(&self) -> BTreeSet<Name> {
        let (engine, index) = (&*self.engine, self.index());
        let overdue = engine.groups.terminating.iter().take_while(|(end, _)| *end < self.now.wall);
        let nodes = overdue.filter_map(|(_, uid)| engine.cluster.pod(uid)?.host());
        let is_own = |name: &&Name| {
            engine.memory.records.get(*name).is_some_and(|record| {
                let key = (record.created, (*name).clone());
                index.open.contains(&key) || index.closed.contains(&key)
            })
        };
        nodes.filter(is_own).cloned().collect()
    }

    /// If the node has workloads and all are overdue: the one that has been so for least long.
    pub(super) fn stuck_pod(&self, name: &Name) -> Option<(Name, Span)> {
        let mut latest = None;
        for pod in self.judge().residents(self.view(name)).filter(|pod| !pod.is_daemon()) {
            let end = pod.grace_ends.filter(|_| self.judge().is_overdue(pod))?;
            latest = latest.max(Some((end, pod.full_name())));
        }
        latest.map(|(end, pod)| (pod, self.now.wall - end))
    }

    pub(super) fn holds_only_stuck_pods(&self, name: &Name) -> bool {
        self.stuck_pod(name).is_some_and(|(_, overdue)| overdue >= STUCK_AFTER)
    }
}
