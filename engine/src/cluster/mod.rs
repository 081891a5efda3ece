//! The view of a cluster: its objects, and totals that are kept up to date as they change.

mod daemons;
mod hostnames;
mod links;
mod node_id;
mod node_view;
mod nodes;
mod peers;
mod storage;
mod topology;
mod volume_counts;

use alloc::borrow::Cow;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

pub(crate) use hostnames::Hostnames;
pub use node_id::NodeId;
pub(crate) use node_view::Unknown;
pub use node_view::{DriverSlots, NodeView};
use nodes::Nodes;
pub(crate) use peers::{CountByNode, Identity, Peers, PodCounts};
pub use storage::Storage;
pub(crate) use storage::{Counted, check_owner};
pub(crate) use topology::splits_classes;
pub(crate) use volume_counts::HoldersByNode;

use crate::lookup::Lookup;
use crate::model::{
    Budget, Interner, Labels, Name, Namespace, Node, Object, ObjectKey, Pod, Rules, Shape, Uid,
    VolumeId,
};

/// Objects may arrive in any order: a pod can be bound to a node that has not been seen.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    nodes: Nodes,
    pods: Lookup<Uid, StoredPod>,
    namespaces: BTreeMap<Name, Arc<Namespace>>,
    /// By `namespace/name`.
    budgets: BTreeMap<Name, Arc<Budget>>,
    storage: Storage,
    daemons: daemons::Daemons,
    volume_holders: Lookup<VolumeId, HoldersByNode>,
    peers: Peers,
    hostnames: Hostnames,
    shapes: Interner<Shape>,
    label_sets: Interner<Labels>,
    driver_names: BTreeSet<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredPod {
    pub pod: Arc<Pod>,
    /// The node whose totals include it. That Node may not have been seen.
    pub host: Option<NodeId>,
}

impl Cluster {
    /// Adds or replaces an object, and returns the one replaced.
    pub fn put(&mut self, object: Object) -> Option<Object> {
        match object {
            Object::Node(node) => {
                let (id, old) = self.nodes.put(node.clone());
                self.classify_node(id, old.as_deref(), Some(&node));
                old.map(Object::Node)
            }
            Object::Pod(pod) => self.put_pod(pod).0.map(|old| Object::Pod(old.pod)),
            Object::Claim(new) => self.set_claim(&new.key.clone(), Some(new)).map(Object::Claim),
            Object::Volume(new) => {
                self.set_volume(&new.name.clone(), Some(new)).map(Object::Volume)
            }
            Object::Class(new) => self.set_class(&new.name.clone(), Some(new)).map(Object::Class),
            Object::CsiNode(new) => {
                self.set_csi_node(&new.name.clone(), Some(new)).map(Object::CsiNode)
            }
            Object::Attachment(new) => {
                self.set_attachment(&new.name.clone(), Some(new)).map(Object::Attachment)
            }
            Object::CsiDriver(new) => {
                self.storage.drivers.insert(new.name.clone(), new).map(Object::CsiDriver)
            }
            Object::Capacity(new) => {
                self.storage.capacities.insert(new.key.clone(), new).map(Object::Capacity)
            }
            Object::Budget(new) => self.budgets.insert(new.key(), new).map(Object::Budget),
            Object::DaemonSet(new) => {
                self.daemons.native.insert(new.key.clone(), new).map(Object::DaemonSet)
            }
            Object::Daemon(new) => self.daemons.all.insert(new.meta.key(), new).map(Object::Daemon),
            Object::Revision(new) => {
                self.daemons.revisions.insert(new.meta.key(), new).map(Object::Revision)
            }
            Object::Setting(new) => {
                self.daemons.settings.insert(new.meta.key(), new).map(Object::Setting)
            }
            Object::Namespace(new) => {
                self.namespaces.insert(new.name.clone(), new).map(Object::Namespace)
            }
        }
    }

    /// Removes an object, and returns it if it was there.
    pub fn remove(&mut self, key: &ObjectKey) -> Option<Object> {
        match key {
            ObjectKey::Node(name) => {
                let (id, old) = self.nodes.remove(name)?;
                self.classify_node(id, Some(&old), None);
                Some(Object::Node(old))
            }
            ObjectKey::Pod(uid) => self.remove_pod(uid).map(|old| Object::Pod(old.pod)),
            ObjectKey::Claim(key) => self.set_claim(key, None).map(Object::Claim),
            ObjectKey::Volume(name) => self.set_volume(name, None).map(Object::Volume),
            ObjectKey::Class(name) => self.set_class(name, None).map(Object::Class),
            ObjectKey::CsiNode(name) => self.set_csi_node(name, None).map(Object::CsiNode),
            ObjectKey::Attachment(name) => self.set_attachment(name, None).map(Object::Attachment),
            ObjectKey::CsiDriver(name) => self.storage.drivers.remove(name).map(Object::CsiDriver),
            ObjectKey::Capacity(key) => self.storage.capacities.remove(key).map(Object::Capacity),
            ObjectKey::Budget(key) => self.budgets.remove(key).map(Object::Budget),
            ObjectKey::DaemonSet(key) => self.daemons.native.remove(key).map(Object::DaemonSet),
            ObjectKey::Daemon(key) => self.daemons.all.remove(key).map(Object::Daemon),
            ObjectKey::Revision(key) => self.daemons.revisions.remove(key).map(Object::Revision),
            ObjectKey::Setting(key) => self.daemons.settings.remove(key).map(Object::Setting),
            ObjectKey::Namespace(name) => self.namespaces.remove(name).map(Object::Namespace),
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Object> {
        let storage = &self.storage;
        Some(match key {
            ObjectKey::Node(name) => Object::Node(self.node(name)?.node().clone()),
            ObjectKey::Pod(uid) => Object::Pod(self.pod(uid)?.clone()),
            ObjectKey::Claim(key) => Object::Claim(storage.claims.get(key)?.clone()),
            ObjectKey::Volume(name) => Object::Volume(storage.volumes.get(name)?.clone()),
            ObjectKey::Class(name) => Object::Class(storage.classes.get(name)?.clone()),
            ObjectKey::CsiNode(name) => {
                Object::CsiNode(self.nodes.held_view(name)?.csi_node()?.clone())
            }
            ObjectKey::Attachment(name) => {
                Object::Attachment(storage.attachments.get(name)?.clone())
            }
            ObjectKey::CsiDriver(name) => Object::CsiDriver(storage.drivers.get(name)?.clone()),
            ObjectKey::Capacity(key) => Object::Capacity(storage.capacities.get(key)?.clone()),
            ObjectKey::Budget(key) => Object::Budget(self.budgets.get(key)?.clone()),
            ObjectKey::DaemonSet(key) => Object::DaemonSet(self.daemons.native.get(key)?.clone()),
            ObjectKey::Daemon(key) => Object::Daemon(self.daemons.all.get(key)?.clone()),
            ObjectKey::Revision(key) => Object::Revision(self.daemons.revisions.get(key)?.clone()),
            ObjectKey::Setting(key) => Object::Setting(self.daemons.settings.get(key)?.clone()),
            ObjectKey::Namespace(name) => Object::Namespace(self.namespaces.get(name)?.clone()),
        })
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.objects_but_pods().chain(self.pods().cloned().map(Object::Pod))
    }

    /// Those that are wanted, in the order of [`Self::objects`].
    pub(crate) fn keys_where(&self, is_wanted: impl Fn(&ObjectKey) -> bool) -> Vec<ObjectKey> {
        let key_of = |pod: &Pod| ObjectKey::Pod(pod.uid.clone());
        let pods = self.pods_where(|pod| is_wanted(&key_of(pod))).map(|pod| key_of(pod));
        self.objects_but_pods().map(|object| object.key()).filter(&is_wanted).chain(pods).collect()
    }

    fn objects_but_pods(&self) -> impl Iterator<Item = Object> {
        let nodes = self.nodes().map(|(_, view)| Object::Node(view.node().clone()));
        let csi_nodes = self.nodes.all_views().filter_map(NodeView::csi_node);
        nodes
            .chain(csi_nodes.cloned().map(Object::CsiNode))
            .chain(self.namespaces.values().cloned().map(Object::Namespace))
            .chain(self.budgets.values().cloned().map(Object::Budget))
            .chain(self.storage.classes.values().cloned().map(Object::Class))
            .chain(self.storage.drivers.values().cloned().map(Object::CsiDriver))
            .chain(self.storage.capacities.values().cloned().map(Object::Capacity))
            .chain(self.storage.volumes.values().cloned().map(Object::Volume))
            .chain(self.storage.claims.values().cloned().map(Object::Claim))
            .chain(self.storage.attachments.values().cloned().map(Object::Attachment))
            .chain(self.daemon_sets().cloned().map(Object::DaemonSet))
            .chain(self.daemons().cloned().map(Object::Daemon))
            .chain(self.revisions().cloned().map(Object::Revision))
            .chain(self.settings().cloned().map(Object::Setting))
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The PodDisruptionBudgets that select the pod.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Budget> {
        let first =
            (!self.budgets.is_empty()).then(|| Name::from(alloc::format!("{}/", pod.namespace)));
        let from_first = first.into_iter().flat_map(|first| self.budgets.range(first..));
        let of_namespace =
            from_first.map(|(_, budget)| &**budget).take_while(|b| b.namespace == pod.namespace);
        of_namespace.filter(|budget| budget.covers(pod))
    }

    /// The PersistentVolumes that are attached to the node, though none of its pods uses them.
    pub fn volumes_left_on(&self, view: &NodeView) -> BTreeSet<Name> {
        let attached = self.storage.attachments.values().filter(|a| a.node == view.node().name);
        let mut volumes: BTreeSet<Name> = attached.filter_map(|a| a.volume.clone()).collect();
        for pod in view.pod_uids().filter_map(|uid| self.pod(uid)) {
            let claims = pod
                .shape
                .rules
                .volumes
                .iter()
                .filter_map(|v| self.storage.claim(&pod.claim_key(v)?));
            claims
                .filter_map(|claim| claim.volume.as_ref())
                .for_each(|volume| _ = volumes.remove(volume));
        }
        volumes
    }

    /// A namespace that has not been seen is assumed to have only `kubernetes.io/metadata.name`.
    pub(crate) fn namespace_labels(&self, name: &Name) -> Cow<'_, Labels> {
        match self.namespaces.get(name) {
            Some(namespace) => Cow::Borrowed(&namespace.labels),
            None => {
                Cow::Owned([("kubernetes.io/metadata.name", name.clone())].into_iter().collect())
            }
        }
    }

    pub(crate) fn hostnames(&self) -> &Hostnames {
        &self.hostnames
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }

    /// An index that can evaluate `rules`. The maintained one can for every pod in the cluster; for
    /// other rules a new one is built from all pods.
    pub(crate) fn peers_for(&self, rules: &Rules) -> Cow<'_, Peers> {
        if self.peers.serves(rules) {
            return Cow::Borrowed(&self.peers);
        }
        let mut peers = self.peers.widened_for(rules);
        for (id, view) in self.nodes() {
            peers.topology.replace_node(id, None, Some(view.node()));
        }
        for stored in self.pods.sorted_values() {
            if let Some(host) = stored.host {
                peers.count(&stored.pod, host, 1);
            }
        }
        Cow::Owned(peers)
    }

    fn classify_node(&mut self, id: NodeId, old: Option<&Node>, new: Option<&Node>) {
        self.hostnames.replace_node(id, old, new);
        if self.peers.is_counting() {
            let pods = self.nodes.view_mut(id).pod_uids().filter_map(|uid| self.pods.get(uid));
            self.peers.replace_node(id, [old, new], pods.map(|stored| &*stored.pod));
        }
    }

    pub(crate) fn node_mut(&mut self, name: &str) -> Option<&mut NodeView> {
        self.nodes.id(name).map(|id| self.nodes.view_mut(id))
    }

    /// Adds a copy of a simulated node, under the first free name from `number` on.
    pub fn add_simulated_node(&mut self, fresh: &NodeView, mut number: usize) -> (NodeId, Name) {
        loop {
            let name = Name::from(alloc::format!("(new node {number})"));
            if self.nodes.held_id(&name).is_none() {
                let view = fresh.copy_as(&name);
                let node = view.node().clone();
                let id = self.nodes.add(view, true);
                self.classify_node(id, None, Some(&node));
                return (id, name);
            }
            number += 1;
        }
    }

    /// Adds a copy of a simulated node that has no name of its own, so that no pod can be bound to
    /// it. `None` if a pod's spread or affinity could tell the difference.
    pub(crate) fn add_unnamed_node(&mut self, fresh: &NodeView) -> Option<NodeId> {
        (!self.peers.is_counting()).then(|| self.nodes.add_unlisted(fresh.clone(), true))
    }

    pub(crate) fn remove_unnamed_node(&mut self, id: NodeId) {
        self.nodes.remove_unlisted(id);
    }

    /// Adds or subtracts a pod's use of a node, without binding the pod to it.
    pub(crate) fn count_use(&mut self, id: NodeId, pod: &Pod, sign: i32) {
        self.nodes.view_mut(id).count_use(pod, sign);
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

    /// The pods, in order of UID. This sorts them all, so do not call it for every event.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.sorted_values().map(|stored| &stored.pod)
    }

    /// As [`Self::pods`], but it sorts only those that are wanted.
    pub fn pods_where(&self, is_wanted: impl Fn(&Pod) -> bool) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.sorted_where(move |stored| is_wanted(&stored.pod)).map(|(_, stored)| &stored.pod)
    }

    /// For sums and sets, in which the order cannot show.
    pub(crate) fn pods_in_any_order(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values_in_any_order().map(|stored| &stored.pod)
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.pods.get(uid).map(|stored| &stored.pod)
    }

    /// Returns the pod as it was, and as it is stored now.
    pub(crate) fn put_pod(&mut self, mut pod: Arc<Pod>) -> (Option<StoredPod>, StoredPod) {
        if let Some(stored) = self.pods.get_mut(&pod.uid)
            && counts_the_same(&stored.pod, &pod)
        {
            if !(stored.pod.shape.is(&pod.shape) && stored.pod.labels.is(&pod.labels)) {
                let pod = Arc::make_mut(&mut pod);
                pod.shape = stored.pod.shape.clone();
                pod.labels = stored.pod.labels.clone();
                if pod.node == stored.pod.node {
                    pod.node.clone_from(&stored.pod.node);
                }
            }
            let new = StoredPod { pod, host: stored.host };
            return (Some(core::mem::replace(stored, new.clone())), new);
        }
        if let Some(shape) = self.shapes.replacement(&pod.shape) {
            let pod = Arc::make_mut(&mut pod);
            pod.shape = shape;
            // The pod was freshly parsed, so share the node's name as well.
            if let Some(view) = pod.node.as_ref().and_then(|name| self.nodes.held_view(name)) {
                pod.node = Some(view.node().name.clone());
            }
        }
        if let Some(labels) = self.label_sets.replacement(&pod.labels) {
            Arc::make_mut(&mut pod).labels = labels;
        }
        // This walks all pods, but only when a rule reads a label key that no rule has read before.
        if let Cow::Owned(finer) = self.peers_for(&pod.shape.rules) {
            self.peers = finer;
        }
        let host = pod.host().map(|name| self.nodes.hold(name));
        let new = StoredPod { pod, host };
        let old = self.pods.insert(new.pod.uid.clone(), new.clone());
        if let Some(old) = &old {
            self.count(old, -1);
        }
        self.count(&new, 1);
        (old.map(|old| self.release(old)), new)
    }

    pub(crate) fn remove_pod(&mut self, uid: &Uid) -> Option<StoredPod> {
        let old = self.pods.remove(uid)?;
        self.count(&old, -1);
        Some(self.release(old))
    }

    fn count(&mut self, stored: &StoredPod, sign: i32) {
        if let Some(host) = stored.host {
            self.nodes.view_mut(host).count(&stored.pod, sign);
            self.peers.count(&stored.pod, host, sign);
            self.count_volumes(stored, sign);
        }
    }

    fn release(&mut self, old: StoredPod) -> StoredPod {
        if let Some(host) = old.host {
            self.nodes.release(host);
        }
        old
    }
}

/// Whether replacing one pod by the other leaves every total as it is.
fn counts_the_same(old: &Pod, new: &Pod) -> bool {
    old.host() == new.host()
        && old.shape == new.shape
        && (&old.namespace, &old.name) == (&new.namespace, &new.name)
        && old.labels == new.labels
        && old.terminating == new.terminating
        && old.is_daemon() == new.is_daemon()
}
