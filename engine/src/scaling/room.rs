//! Pods that are on their way off a node: what they ask for, and whether they have somewhere to go.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::index::GroupIndex;
use super::scan::{Scan, names};
use crate::model::{Name, Pod, Resources};
use crate::placement::Trial;
use crate::removal::is_drained_as_daemon;
use crate::{Engine, GroupConfig, NodeId};

/// The demand that thresholds are held against. An evicted pod counts once: until its replacement
/// is there, even if it is gone, and no longer, even if it is not.
pub(super) fn demand(engine: &Engine, config: &GroupConfig, index: &GroupIndex) -> Resources {
    let mut demand = index.counted_demand();
    for eviction in
        engine.memory.tracker.evictions().filter(|eviction| config.has_pod(&eviction.pod))
    {
        let pod = &eviction.pod;
        match (
            engine.cluster.pod(&pod.uid).filter(|pod| index.counts(config, pod)),
            eviction.replaced,
        ) {
            (Some(pod), true) => demand -= &pod.shape.requests,
            (None, false) if pod.owner.is_some() => demand.add_times(&pod.shape.requests, 1),
            _ => {}
        }
    }
    demand
}

impl Scan<'_> {
    pub(super) fn demand(&self) -> Resources {
        demand(self.engine, self.config, self.index())
    }

    fn workloads_on(&self, name: &str) -> impl Iterator<Item = &Arc<Pod>> {
        let residents = self.view(name).residents().filter_map(|uid| self.engine.cluster.pod(uid));
        residents.filter(|pod| !is_drained_as_daemon(pod) && !pod.terminating)
    }

    /// A pod of the node that would fit nowhere, once those that left before it have their room.
    pub(super) fn pod_without_room(&mut self, name: &Name) -> Option<Name> {
        let (engine, groups) = (&*self.engine, &self.engine.groups);
        let tracker = &engine.memory.tracker;
        let leaving: BTreeSet<&Name> =
            tracker.draining().map(|removal| &removal.node.name).chain(&groups.doomed).collect();
        let shut = groups
            .indexes
            .iter()
            .flat_map(|index| [&index.closed, &index.forced, &index.removing])
            .flat_map(names);
        let shut: BTreeSet<NodeId> = shut
            .chain(leaving.iter().copied())
            .filter_map(|name| engine.cluster.node_id(name))
            .collect();
        let evicted =
            tracker.evictions().filter(|e| !e.replaced && e.pod.owner.is_some()).map(|e| &e.pod);
        let others = leaving
            .iter()
            .filter(|other| **other != name)
            .flat_map(|other| self.workloads_on(other));
        let ahead: Vec<Arc<Pod>> = evicted.chain(others).cloned().collect();
        let own: Vec<Arc<Pod>> = self.workloads_on(name).cloned().collect();

        let mut trial = Trial::new(&mut self.engine.cluster);
        for pod in ahead.iter().filter(|pod| own.iter().all(|own| own.uid != pod.uid)) {
            trial.restore(pod.clone());
            // One that fits nowhere takes nobody's room.
            let _ = trial.relocate(&pod.uid, |id| !shut.contains(&id));
        }
        own.iter()
            .find(|pod| trial.relocate(&pod.uid, |id| !shut.contains(&id)).is_err())
            .map(|pod| pod.full_name())
    }
}
