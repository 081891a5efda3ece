//! Simulated placements, like Cluster Autoscaler's cluster snapshot.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Filter, Probe};
use crate::model::{
    Claim, Name, Node, NodeTemplate, Object, ObjectKey, PersistentVolume, Pod, Taint, Uid,
};
use crate::{Cluster, NodeId, NodeView};

/// Changes to a cluster that are undone when this is dropped. Each costs as much as the equivalent
/// event.
pub struct Trial<'a> {
    cluster: &'a mut Cluster,
    undo: Vec<Undo>,
}

enum Undo {
    /// A changed object as it was before.
    Object(ObjectKey, Option<Object>),
    Reservation(NodeId, Arc<Pod>, i32),
    UnnamedNode(NodeId),
}

/// A point in a [`Trial`] to go back to.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize);

/// Why a pod cannot be moved.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Immovable {
    /// The pod has this constraint, which is not modelled, so a node that seems to fit may not.
    NotModelled(Name),
    FitsNoOtherNode,
}

impl<'a> Trial<'a> {
    pub fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster, undo: Vec::new() }
    }

    /// The cluster with the changes so far.
    pub fn cluster(&self) -> &Cluster {
        self.cluster
    }

    pub fn mark(&self) -> Mark {
        Mark(self.undo.len())
    }

    pub fn undo_to(&mut self, mark: Mark) {
        while self.undo.len() > mark.0 {
            match self.undo.pop() {
                Some(Undo::Object(_, Some(old))) => drop(self.cluster.put(old)),
                Some(Undo::Object(key, None)) => drop(self.cluster.remove(&key)),
                Some(Undo::Reservation(id, pod, copies)) => {
                    self.cluster.count_use(id, &pod, -copies)
                }
                Some(Undo::UnnamedNode(id)) => self.cluster.remove_unnamed_node(id),
                None => {}
            }
        }
    }

    pub fn put(&mut self, object: Object) {
        self.undo.push(Undo::Object(object.key(), self.cluster.put(object)));
    }

    pub fn evict(&mut self, uid: &Uid) {
        let key = ObjectKey::Pod(uid.clone());
        let old = self.cluster.remove(&key);
        self.undo.push(Undo::Object(key, old));
    }

    /// Puts an evicted pod back, whether or not it still fits.
    pub fn restore(&mut self, pod: Arc<Pod>) {
        self.put(Object::Pod(pod));
    }

    /// The scheduler keeps capacity for a pending pod on the node that it is nominated to.
    pub(crate) fn bind_to_nominated_node(&mut self, pod: &Pod) {
        self.restore(Arc::new(Pod { node: pod.nominated.clone(), ..pod.clone() }));
    }

    /// Replaces the node's taints that have this key.
    pub(crate) fn set_taint(&mut self, node: &Name, key: &str, taint: Option<Taint>) {
        let Some(view) = self.cluster.node(node) else { return };
        let mut node = Node::clone(view.node());
        node.taints.retain(|existing| existing.key != key);
        node.taints.extend(taint);
        self.put(Object::Node(Arc::new(node)));
    }

    /// Adds a node with its daemon pods, and returns its name.
    pub fn add_node(&mut self, template: &NodeTemplate) -> Name {
        self.add_copy(&NodeView::fresh(self.cluster, template)).1
    }

    /// Adds a copy of a node made by [`NodeView::fresh`].
    pub fn add_copy(&mut self, fresh: &NodeView) -> (NodeId, Name) {
        let (id, name) = self.cluster.add_simulated_node(fresh, self.undo.len());
        self.undo.push(Undo::Object(ObjectKey::Node(name.clone()), None));
        (id, name)
    }

    /// A cheap [`Self::add_copy`], for a node that is used only by [`Self::reserve_capacity`].
    pub(crate) fn add_copy_for_reservations(&mut self, fresh: &NodeView) -> (NodeId, Name) {
        let Some(id) = self.cluster.add_unnamed_node(fresh) else { return self.add_copy(fresh) };
        self.undo.push(Undo::UnnamedNode(id));
        (id, fresh.node().name.clone())
    }

    /// Binds an unbound pod to the node if it fits there, and reserves its volumes as the scheduler
    /// would.
    pub fn place(&mut self, pod: &Pod, node: &Name) -> Result<(), Filter> {
        self.place_by(pod, node, |probe| probe)
    }

    pub(crate) fn place_past_our_taints(&mut self, pod: &Pod, node: &Name) -> Result<(), Filter> {
        self.place_by(pod, node, |probe| probe.past_our_taints())
    }

    /// A cheap [`Self::place`] for one or more `copies` of a pod without volumes, all or none. It ignores
    /// the scale-down taint, and only reserves resources, so the spread and affinity rules of later pods
    /// do not see these.
    pub fn reserve_capacity(
        &mut self,
        pod: &Arc<Pod>,
        id: NodeId,
        copies: i32,
    ) -> Result<(), Filter> {
        let mark = self.mark();
        // If the last one fits beside the others, they all do.
        if copies > 1 && self.cluster.node_at(id).is_some() {
            self.count_use(pod, id, copies - 1);
        }
        let view = self.cluster.node_at(id).ok_or(Filter::NodeName)?;
        let verdict = Probe::new(self.cluster, pod).past_our_taints().check(view);
        verdict.inspect(|()| self.count_use(pod, id, 1)).inspect_err(|_| self.undo_to(mark))
    }

    fn count_use(&mut self, pod: &Arc<Pod>, id: NodeId, copies: i32) {
        self.cluster.count_use(id, pod, copies);
        self.undo.push(Undo::Reservation(id, pod.clone(), copies));
    }

    fn place_by(
        &mut self,
        pod: &Pod,
        node: &Name,
        adjust: fn(Probe<'_>) -> Probe<'_>,
    ) -> Result<(), Filter> {
        let view = self.cluster.node(node).ok_or(Filter::NodeName)?;
        let probe = adjust(Probe::new(self.cluster, pod));
        probe.check(view)?;
        let bindings = probe.bindings(view);
        drop(probe);
        for binding in bindings {
            let claim = Claim::clone(&binding.claim);
            // Once it is provisioned, such a claim does not tie later pods to a node.
            if binding.volume.is_none() && claim.spec.spans_nodes() {
                continue;
            }
            self.put(match binding.volume {
                Some(volume) => Object::Volume(Arc::new(PersistentVolume {
                    reserved_for: Some((claim.key, Some(claim.uid))),
                    ..PersistentVolume::clone(&volume)
                })),
                None => {
                    Object::Claim(Arc::new(Claim { selected_node: Some(node.clone()), ..claim }))
                }
            });
        }
        self.put(Object::Pod(Arc::new(Pod { node: Some(node.clone()), ..pod.clone() })));
        Ok(())
    }

    /// Moves a bound pod to the first other node, by name, that fits it and that `allowed` accepts.
    pub fn relocate(
        &mut self,
        uid: &Uid,
        mut allowed: impl FnMut(NodeId) -> bool,
    ) -> Result<Name, Immovable> {
        let mut pod = Pod::clone(self.cluster.pod(uid).ok_or(Immovable::FitsNoOtherNode)?);
        if let Some(constraint) = pod.shape.rules.unmodelled.first() {
            return Err(Immovable::NotModelled(constraint.clone()));
        }
        let home = pod.node.take();
        let before = self.mark();
        self.evict(uid);
        let target = {
            let probe = Probe::new(self.cluster, &pod);
            let mut others =
                self.cluster.nodes().filter(|(_, view)| Some(&view.node().name) != home.as_ref());
            others
                .find(|&(id, view)| allowed(id) && probe.fits(view))
                .map(|(_, view)| view.node().name.clone())
        };
        target.filter(|node| self.place(&pod, node).is_ok()).ok_or_else(|| {
            self.undo_to(before);
            Immovable::FitsNoOtherNode
        })
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.undo_to(Mark(0));
    }
}
