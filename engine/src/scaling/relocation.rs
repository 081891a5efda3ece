//! Whether the pods of a node have somewhere else to go.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::scan::{Scan, names};
use crate::model::{Name, Pod, SCALE_DOWN_TAINT, Taint};
use crate::placement::{Immovable, Trial};
use crate::removal::is_drained_as_daemon;
use crate::{Cluster, Engine, NodeId};

pub(super) fn workloads_on<'a>(
    cluster: &'a Cluster,
    name: &str,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    let residents = cluster.node(name).into_iter().flat_map(|view| view.residents());
    let pods = residents.filter_map(|uid| cluster.pod(uid));
    pods.filter(|pod| !is_drained_as_daemon(pod) && !pod.terminating)
}

impl Engine {
    /// A nomination to a node that has gone holds nothing.
    pub(super) fn nominated_node(&self, pod: &Pod) -> Option<NodeId> {
        self.cluster.node_id(pod.nominated.as_ref()?)
    }

    pub(super) fn nominated_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let pods = self.groups.nominated.iter().filter_map(|uid| self.cluster.pod(uid));
        pods.filter(|pod| self.nominated_node(pod).is_some())
    }

    /// Those that are being drained, or have a notice.
    fn leaving_nodes(&self) -> BTreeSet<&Name> {
        let draining = self.memory.tracker.draining().map(|removal| &removal.node.name);
        draining.chain(&self.groups.doomed).collect()
    }

    fn tainted_nodes(&self) -> impl Iterator<Item = &Name> {
        let indexes = self.groups.indexes.iter();
        indexes.flat_map(|index| [&index.closed, &index.forced, &index.removing]).flat_map(names)
    }

    /// A trial in which nominated pods, evicted ones, those of leaving nodes other than `node`, and
    /// `more` have their places. With it come the nodes that take no pod.
    fn trial_before(&mut self, node: &Name, more: Vec<Arc<Pod>>) -> (Trial<'_>, BTreeSet<NodeId>) {
        let leaving = self.leaving_nodes();
        let shut = self.tainted_nodes().chain(leaving.iter().copied());
        let shut = BTreeSet::from_iter(shut.filter_map(|name| self.cluster.node_id(name)));
        let evicted = self.memory.tracker.evictions().filter(|eviction| {
            let is_resident =
                || workloads_on(&self.cluster, node).any(|p| p.uid == eviction.pod.uid);
            !eviction.replaced && eviction.pod.owner.is_some() && !is_resident()
        });
        let others = leaving.iter().filter(|other| **other != node);
        let others = others.flat_map(|other| workloads_on(&self.cluster, other));
        let ahead = evicted.map(|eviction| &eviction.pod).chain(others).cloned();
        let ahead = Vec::from_iter(ahead.chain(more));
        let nominated = Vec::from_iter(self.nominated_pods().cloned());

        let mut trial = Trial::new(&mut self.cluster);
        for pod in &nominated {
            trial.bind_to_nominated_node(pod);
        }
        for pod in ahead {
            trial.restore(pod.clone());
            // One that fits nowhere takes nobody's place.
            let _ = trial.relocate(&pod.uid, |id| !shut.contains(&id));
        }
        (trial, shut)
    }
}

impl Scan<'_> {
    /// A pod of the node that would fit nowhere, once those that left before it have their places.
    pub(super) fn pod_without_room(&mut self, name: &Name) -> Option<Name> {
        let own = Vec::from_iter(workloads_on(&self.engine.cluster, name).cloned());
        let (mut trial, shut) = self.engine.trial_before(name, Vec::new());
        own.iter()
            .find(|pod| trial.relocate(&pod.uid, |id| !shut.contains(&id)).is_err())
            .map(|pod| pod.full_name())
    }

    /// A replica that would fit no schedulable node if this one were tainted: one of its own, or of
    /// a node that is tainted or leaving already. Its eviction would only call for a launch.
    pub(super) fn replica_without_room(&mut self, name: &Name) -> Option<Name> {
        let cluster = &self.engine.cluster;
        let replicas_on = |node: &Name| {
            let replicas = workloads_on(cluster, node).filter(|pod| pod.is_replica());
            replicas.map(|pod| Arc::new(Pod { node: pod.node.clone(), ..pod.successor() }))
        };
        let own = Vec::from_iter(replicas_on(name));
        // Packing drains a node only when its pods have a place, but a hard deadline does not ask.
        let groups = self.engine.memory.config.groups.iter().zip(&self.engine.groups.indexes);
        let groups = groups.filter(|(group, _)| {
            group.name == self.config.name || (group.packing().is_none() && !group.dry_mode)
        });
        let tainted = groups.flat_map(|(_, index)| names(&index.closed));
        // The replacement of an evicted replica may not have been bound yet.
        let pending = self.index().pending.iter().filter_map(|uid| cluster.pod(uid));
        let pending = pending.filter(|pod| {
            pod.is_replica() && pod.nominated.is_none() && !self.excluded().pods.contains(&pod.uid)
        });
        let ahead = Vec::from_iter(tainted.flat_map(replicas_on).chain(pending.cloned()));
        let is_any_moving = self.engine.memory.tracker.evictions().any(|own| !own.replaced)
            || self
                .engine
                .leaving_nodes()
                .into_iter()
                .any(|node| replicas_on(node).next().is_some());
        if own.is_empty() && ahead.is_empty() && !is_any_moving {
            return None;
        }
        let effect = self.config.taint_effect;
        let taint = Taint { key: SCALE_DOWN_TAINT.into(), value: Name::default(), effect };
        let (mut trial, shut) = self.engine.trial_before(name, ahead);
        own.into_iter().for_each(|pod| trial.restore(pod));
        trial.set_taint(name, SCALE_DOWN_TAINT, Some(taint));
        let replicas = workloads_on(trial.cluster(), name).filter(|pod| pod.is_replica());
        let stranded = Vec::from_iter(replicas.cloned()).into_iter().find(|pod| {
            trial.relocate(&pod.uid, |id| !shut.contains(&id)) == Err(Immovable::FitsNoOtherNode)
        });
        stranded.map(|pod| pod.full_name())
    }
}
