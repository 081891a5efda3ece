//! The view of a cluster: its objects, and totals that are kept up to date as they change.

mod node_view;
mod nodes;

use alloc::sync::Arc;

pub use node_view::NodeView;
pub use nodes::NodeId;
use nodes::Nodes;

use crate::lookup::Lookup;
use crate::model::{Interner, Labels, Object, ObjectKey, Pod, Shape, Uid};

/// Objects may arrive in any order: a pod can be bound to a node that has not been seen.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    nodes: Nodes,
    pods: Lookup<Uid, StoredPod>,
    shapes: Interner<Shape>,
    label_sets: Interner<Labels>,
}

#[derive(Clone, Debug)]
struct StoredPod {
    pod: Arc<Pod>,
    /// The node whose totals include it.
    host: Option<NodeId>,
}

impl Cluster {
    /// Adds or replaces an object, and returns the one replaced.
    pub fn put(&mut self, object: Object) -> Option<Object> {
        match object {
            Object::Node(node) => self.nodes.put(node).map(Object::Node),
            Object::Pod(pod) => self.put_pod(pod).map(Object::Pod),
        }
    }

    /// Removes an object, and returns it if it was there.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<Object> {
        match key {
            ObjectKey::Node(name) => self.nodes.remove(name).map(Object::Node),
            ObjectKey::Pod(uid) => self.remove_pod(uid).map(Object::Pod),
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        let nodes = self.nodes().map(|(_, view)| Object::Node(view.node().clone()));
        nodes.chain(self.pods().cloned().map(Object::Pod))
    }

    /// The nodes, in order of name.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeView)> {
        self.nodes.iter()
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.id(name)
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.node_at(self.node_id(name)?)
    }

    pub fn node_at(&self, id: NodeId) -> Option<&NodeView> {
        self.nodes.get(id)
    }

    /// The pods, in order of UID. This sorts them all, so it is not for the path of an event.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.sorted_values().map(|stored| &stored.pod)
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.pods.get(uid).map(|stored| &stored.pod)
    }

    pub(crate) fn put_pod(&mut self, mut pod: Arc<Pod>) -> Option<Arc<Pod>> {
        if let Some(stored) = self.pods.get_mut(&pod.uid)
            && counts_the_same(&stored.pod, &pod)
        {
            if !(stored.pod.shape.is(&pod.shape) && stored.pod.labels.is(&pod.labels)) {
                let pod = Arc::make_mut(&mut pod);
                pod.shape = stored.pod.shape.clone();
                pod.labels = stored.pod.labels.clone();
            }
            return Some(core::mem::replace(&mut stored.pod, pod));
        }
        if let Some(shape) = self.shapes.replacement(&pod.shape) {
            Arc::make_mut(&mut pod).shape = shape;
        }
        if let Some(labels) = self.label_sets.replacement(&pod.labels) {
            Arc::make_mut(&mut pod).labels = labels;
        }
        let host = pod.host().map(|name| self.nodes.reserve(name));
        let new = StoredPod { pod, host };
        let old = self.pods.insert(new.pod.uid.clone(), new.clone());
        if let Some(old) = &old {
            self.count(old, -1);
        }
        self.count(&new, 1);
        old.map(|old| self.release(old))
    }

    pub(crate) fn remove_pod(&mut self, uid: &Uid) -> Option<Arc<Pod>> {
        let old = self.pods.remove(uid)?;
        self.count(&old, -1);
        Some(self.release(old))
    }

    fn count(&mut self, stored: &StoredPod, sign: i32) {
        if let Some(host) = stored.host {
            self.nodes.view_mut(host).count(&stored.pod, sign);
        }
    }

    fn release(&mut self, old: StoredPod) -> Arc<Pod> {
        if let Some(host) = old.host {
            self.nodes.release_if_unused(host);
        }
        old.pod
    }
}

/// Whether replacing one pod by the other leaves every total as it is.
fn counts_the_same(old: &Pod, new: &Pod) -> bool {
    old.host() == new.host()
        && old.shape == new.shape
        && old.labels == new.labels
        && old.terminating == new.terminating
        && old.is_daemon() == new.is_daemon()
}
