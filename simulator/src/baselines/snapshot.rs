//! Simulated placements on a model's view of the cluster, which are undone when this is dropped.

use std::sync::Arc;

use ebbtide_engine::model::{Labels, Node, Object, Pod};
use ebbtide_engine::placement::{Mark, Probe, Trial};
use ebbtide_engine::{Cluster, NodeId};

pub(super) fn pods_on(cluster: &Cluster, node: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
    let uids = cluster.node_at(node).into_iter().flat_map(|view| view.pod_uids());
    uids.filter_map(|uid| cluster.pod(uid))
}

/// Whether the pod needs another node if its own goes.
pub(super) fn must_move(pod: &Pod) -> bool {
    !pod.is_daemon() && !pod.terminating
}

pub(super) struct Snapshot<'s> {
    pub trial: Trial<'s>,
    has_topology_rules: bool,
    /// The pods that only hold capacity, and that the cluster does not list on their nodes.
    reserved: Vec<(NodeId, Arc<Pod>)>,
}

impl<'s> Snapshot<'s> {
    pub(super) fn new(cluster: &'s mut Cluster, has_topology_rules: bool) -> Self {
        Self { trial: Trial::new(cluster), has_topology_rules, reserved: Vec::new() }
    }

    /// Whether a node's labels, taints and free capacity alone decide if the pod fits it.
    pub(super) fn is_plain(&self, pod: &Pod) -> bool {
        let rules = &pod.shape.rules;
        !self.has_topology_rules && rules.volumes.is_empty() && rules.ports.is_empty()
    }

    pub(super) fn mark(&self) -> (Mark, usize) {
        (self.trial.mark(), self.reserved.len())
    }

    pub(super) fn undo_to(&mut self, (mark, reserved): (Mark, usize)) {
        self.trial.undo_to(mark);
        self.reserved.truncate(reserved);
    }

    /// The pods that are on the node, or have been placed on it.
    pub(super) fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Pod>> {
        let reserved = self.reserved.iter().filter(move |(own, _)| *own == node);
        pods_on(self.trial.cluster(), node).chain(reserved.map(|(_, pod)| pod))
    }

    /// Takes a pod off its node, and returns the pod that replaces it. The caller must place no
    /// pod on that node afterwards.
    pub(super) fn evict(&mut self, pod: &Pod) -> Arc<Pod> {
        if !self.is_plain(pod) {
            self.trial.evict(&pod.uid);
        }
        Arc::new(pod.successor())
    }

    /// The node is no topology domain any more.
    pub(super) fn hide(&mut self, node: NodeId) {
        if let Some(view) = self.trial.cluster().node_at(node).filter(|_| self.has_topology_rules) {
            let mut node = Node::clone(view.node());
            node.labels = Labels::default();
            self.trial.put(Object::Node(node.into()));
        }
    }

    /// Places the pod on the first of the nodes that it fits, and returns that one's position.
    pub(super) fn place_on_first(
        &mut self,
        pod: &Arc<Pod>,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Option<(usize, NodeId)> {
        let cluster = self.trial.cluster();
        let probe = Probe::new(cluster, pod);
        let mut views = nodes.into_iter().map(|id| (id, cluster.node_at(id))).enumerate();
        let (position, (id, view)) =
            views.find(|(_, (_, view))| view.is_some_and(|own| probe.fits(own)))?;
        let name = view?.node().name.clone();
        drop(probe);
        if self.is_plain(pod) {
            self.trial.reserve_capacity(pod, id, 1).ok()?;
            self.reserved.push((id, pod.clone()));
        } else {
            self.trial.place(pod, &name).ok()?;
        }
        Some((position, id))
    }
}
