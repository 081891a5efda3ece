//! Whether the pods of a node would fit on other nodes.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::View;
use super::index::names;
use crate::lifecycle::NodeRecord;
use crate::lookup::Lookup;
use crate::model::{Name, Pod, SCALE_DOWN_TAINT, Taint, Uid};
use crate::placement::{Immovable, Trial};
use crate::{Cluster, NodeId};

/// The pods that a drain of the node would have to move.
pub(crate) fn workloads_on<'a>(
    cluster: &'a Cluster,
    name: &str,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    let uids = cluster.node(name).into_iter().flat_map(|view| view.pod_uids());
    let pods = uids.filter_map(|uid| cluster.pod(uid));
    pods.filter(|pod| !pod.is_drained_as_daemon() && !pod.terminating)
}

/// Lets its holder try placements on the view, and change nothing: a [`Trial`] undoes itself.
pub(crate) struct WhatIf<'a>(&'a mut View);

impl View {
    pub(crate) fn what_if(&mut self) -> WhatIf<'_> {
        WhatIf(self)
    }

    /// The nodes that are being drained or have a termination notice.
    fn leaving_nodes(&self) -> BTreeSet<&Name> {
        self.indexes.drains.union(&self.indexes.interrupted).collect()
    }

    fn tainted_nodes(&self) -> impl Iterator<Item = &Name> {
        let groups = self.indexes.groups.iter();
        groups.flat_map(|own| [&own.tainted, &own.force_tainted, &own.terminating]).flat_map(names)
    }
}

impl<'a> WhatIf<'a> {
    pub(crate) fn trial(self) -> (Trial<'a>, &'a Lookup<Name, NodeRecord>) {
        (Trial::new(&mut self.0.cluster), &self.0.records)
    }

    /// A trial in which nominated pods, evicted pods, the pods of leaving nodes other than `node`,
    /// and `more` have been placed. With it come the nodes that take no new pod.
    fn trial_before(self, node: &Name, more: Vec<Arc<Pod>>) -> (Trial<'a>, BTreeSet<NodeId>) {
        let view = &*self.0;
        let leaving = view.leaving_nodes();
        let unschedulable = view.tainted_nodes().chain(leaving.iter().copied());
        let unschedulable =
            BTreeSet::from_iter(unschedulable.filter_map(|name| view.cluster.node_id(name)));
        let evicted = view.evictions.unreplaced().filter(|pod| {
            pod.owner.is_some() && !workloads_on(&view.cluster, node).any(|own| own.uid == pod.uid)
        });
        let others = leaving.iter().filter(|other| **other != node);
        let others = others.flat_map(|other| workloads_on(&view.cluster, other));
        let ahead = Vec::from_iter(evicted.chain(others).cloned().chain(more));
        let nominated = Vec::from_iter(view.nominated_pods().cloned());

        let (mut trial, _) = self.trial();
        for pod in &nominated {
            trial.bind_to_nominated_node(pod);
        }
        for pod in ahead {
            trial.restore(pod.clone());
            // A pod that fits nowhere takes no capacity from the others.
            let _ = trial.relocate(&pod.uid, |id| !unschedulable.contains(&id));
        }
        (trial, unschedulable)
    }

    /// A pod of the node that would fit no other node, once the pods that left before it are placed.
    pub(crate) fn stranded_pod(self, name: &Name) -> Option<Name> {
        let own = Vec::from_iter(workloads_on(&self.0.cluster, name).cloned());
        let (mut trial, unschedulable) = self.trial_before(name, Vec::new());
        own.iter()
            .find(|pod| trial.relocate(&pod.uid, |id| !unschedulable.contains(&id)).is_err())
            .map(|pod| pod.full_name())
    }

    /// A replica that would fit no schedulable node if this node were tainted: one of its own, or
    /// of a node that is tainted or leaving already. Its eviction would only cause a launch.
    /// `excluded` are pending pods that the group at `position` does not serve.
    pub(crate) fn stranded_replica(
        self,
        position: usize,
        name: &Name,
        excluded: &BTreeSet<Uid>,
    ) -> Option<Name> {
        let view = &*self.0;
        let replicas_on = |node: &Name| {
            let replicas = workloads_on(&view.cluster, node).filter(|pod| pod.is_replica());
            replicas.map(|pod| Arc::new(Pod { node: pod.node.clone(), ..pod.successor() }))
        };
        let own = Vec::from_iter(replicas_on(name));
        // A hard deadline drains another group's tainted nodes whether or not their pods fit.
        let groups = view.indexes.rules.iter().zip(&view.indexes.groups).enumerate();
        let groups = groups.filter(|(at, (rules, _))| {
            *at == position || (rules.hard_deadline.is_some() && !rules.dry_mode)
        });
        let tainted = groups.flat_map(|(_, (_, index))| names(&index.tainted));
        // The replacement of an evicted replica may not have been bound yet.
        let pending = view.indexes.groups[position].pending.difference(excluded);
        let pending = pending.filter_map(|uid| view.cluster.pod(uid));
        let pending = pending.filter(|pod| pod.is_replica() && pod.nominated.is_none());
        let ahead = Vec::from_iter(tainted.flat_map(replicas_on).chain(pending.cloned()));
        let is_any_moving = view.evictions.unreplaced().next().is_some()
            || view.leaving_nodes().into_iter().any(|node| replicas_on(node).next().is_some());
        if own.is_empty() && ahead.is_empty() && !is_any_moving {
            return None;
        }
        let effect = view.config.groups[position].taint_effect;
        let taint = Taint { key: SCALE_DOWN_TAINT.into(), value: Name::default(), effect };
        let (mut trial, unschedulable) = self.trial_before(name, ahead);
        for pod in own {
            trial.restore(pod);
        }
        trial.set_taint(name, SCALE_DOWN_TAINT, Some(taint));
        let replicas = workloads_on(trial.cluster(), name).filter(|pod| pod.is_replica());
        let stranded = Vec::from_iter(replicas.cloned()).into_iter().find(|pod| {
            let moved = trial.relocate(&pod.uid, |id| !unschedulable.contains(&id));
            moved == Err(Immovable::FitsNoOtherNode)
        });
        stranded.map(|pod| pod.full_name())
    }
}
