use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::links::count_in;
use super::{Cluster, NodeId, Storage};
use crate::model::{
    CsiNode, DRAINING_TAINT, Drivers, HOSTNAME_LABEL, HostPort, Labelled, Labels, NEW_NODE,
    NOTICE_TAINT, Name, Node, NodeTemplate, PORTWORX, Plugin, Pod, Resources, SCALE_DOWN_TAINT,
    Shared, Taint, Uid, Volume, VolumeSource, ZONE_LABEL, is_zone_label,
};

/// A node with the running totals of its pods, like kube-scheduler's `NodeInfo`. Only bound pods
/// that have not finished are counted.
#[derive(Clone, Debug, Default)]
pub struct NodeView {
    node: Arc<Node>,
    kind: Shared<NodeKind>,
    hostname: Option<Name>,
    /// `None` for a simulated node that is in no cluster.
    pub(crate) id: Option<NodeId>,
    /// The UIDs of the node's pods, sorted.
    pod_uids: Vec<Uid>,
    requested: Resources,
    pods: u32,
    daemon_pods: u32,
    /// Derived from the CSINode, the assumed drivers and the volumes in use.
    drivers: SmallVec<[DriverSlots; 1]>,
    pub(crate) has_limits: bool,
    pub(crate) has_faults: bool,
    has_expected_daemons: bool,
    /// The node is made from a template, so no storage capacity is published for it yet.
    pub(crate) is_new: bool,
    unknown: Unknown,
    /// Boxed, to keep small the fields that every placement and every pod event reads.
    details: Box<Details>,
}

/// What a new node may turn out to have, although its template does not say so.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unknown {
    pub labels: bool,
    pub zone: bool,
    /// Extended resources and CSI drivers.
    pub resources: bool,
}

impl Unknown {
    pub(crate) const ALL: Self = Self { labels: true, zone: true, resources: true };
}

/// The fields of a Node that placement reads, except for those unique to one node. Thousands of
/// nodes share a few of these, so filtering them all stays within the processor's cache.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeKind {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub max_pods: u32,
}

impl Labelled for NodeView {
    fn label(&self, key: &str) -> Option<&Name> {
        if key == HOSTNAME_LABEL {
            self.hostname.as_ref()
        } else {
            // Assume that a CSI driver's own zone label has the value of the standard one.
            let follows = || self.unknown.labels && is_zone_label(key);
            self.kind
                .labels
                .get(key)
                .or_else(|| follows().then(|| self.kind.labels.get(ZONE_LABEL))?)
        }
    }

    fn may_gain(&self, key: &str) -> bool {
        (self.unknown.zone && is_zone_label(key))
            || (self.unknown.labels && self.label(key).is_none())
    }
}

#[derive(Clone, Debug, Default)]
struct Details {
    ports: Vec<HostPort>,
    /// The daemon pods expected on a simulated node. They are in no index of the cluster.
    expected_daemons: Vec<Arc<Pod>>,
    /// Inline volumes, and whether each is read-only.
    disks: Vec<(VolumeSource, bool)>,
    csi_node: Option<Arc<CsiNode>>,
    assumed_drivers: Drivers,
    /// The scheduler's errors about the volumes of the node's pods.
    faults: Vec<Name>,
}

/// One CSI driver on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverSlots {
    pub driver: Name,
    pub installed: bool,
    pub limit: Option<u32>,
    /// The number of distinct volumes, from the node's pods and its VolumeAttachments.
    pub used: u32,
}

impl NodeView {
    /// A node made from `template`, with only its daemon pods.
    pub fn fresh(cluster: &Cluster, template: &NodeTemplate) -> Self {
        let mut view = Self { is_new: true, ..Self::of(template.node(NEW_NODE.into())) };
        template
            .daemons
            .iter()
            .for_each(|pod| view.reserve_for_daemon(cluster.storage(), pod.clone()));
        view.assume_drivers(template.drivers.clone());
        view
    }

    /// Makes the view optimistic: a pod that fits it only *may* fit the node, and must not be
    /// placed on it.
    pub(crate) fn with_unknown(self, unknown: Unknown) -> Self {
        Self { unknown, ..self }
    }

    pub(crate) fn may_gain_resources(&self) -> bool {
        self.unknown.resources
    }

    /// A copy of a simulated node, under another name.
    pub(super) fn copy_as(&self, name: &Name) -> Self {
        let mut node = Node { name: name.clone(), ..Node::clone(&self.node) };
        node.labels.set(HOSTNAME_LABEL, name.clone());
        Self { node: Arc::new(node), hostname: Some(name.clone()), ..self.clone() }
    }

    pub(crate) fn of(node: Node) -> Self {
        let mut view = Self::default();
        view.set_node(Arc::new(node), |_| None);
        view
    }

    /// `shared` returns the equal [`NodeKind`] that other nodes already use, if any.
    pub(super) fn set_node(
        &mut self,
        node: Arc<Node>,
        shared: impl FnOnce(&Shared<NodeKind>) -> Option<Shared<NodeKind>>,
    ) -> Arc<Node> {
        let mut labels = node.labels.clone();
        labels.remove(HOSTNAME_LABEL);
        let taints = node.taints.clone();
        let allocatable = node.allocatable.clone();
        let kind = NodeKind {
            labels,
            taints,
            cordoned: node.cordoned,
            allocatable,
            max_pods: node.max_pods,
        }
        .into();
        self.kind = shared(&kind).unwrap_or(kind);
        self.hostname = node.labels.get(HOSTNAME_LABEL).cloned();
        core::mem::replace(&mut self.node, node)
    }

    pub(crate) fn kind(&self) -> &NodeKind {
        &self.kind
    }

    /// The node's value for a topology key.
    pub(crate) fn domain(&self, key: &str) -> Option<&Name> {
        if key == HOSTNAME_LABEL { self.hostname.as_ref() } else { self.kind.labels.get(key) }
    }

    /// This node as it would be with no pods and without its temporary taints.
    pub fn emptied(&self) -> Self {
        let mut node = Node::clone(&self.node);
        let is_temporary = |key: &str| match key {
            SCALE_DOWN_TAINT | DRAINING_TAINT | NOTICE_TAINT | crate::model::STARTING_TAINT => true,
            _ if key.starts_with(crate::model::DRIVER_TAINT_PREFIX) => true,
            _ => key == "node.kubernetes.io/unreachable" && !self.node.notices.is_empty(),
        };
        node.taints.retain(|taint| !is_temporary(&taint.key));
        let mut view = Self::of(node);
        view.details.assumed_drivers = self.details.assumed_drivers.clone();
        view.set_csi_node(self.details.csi_node.clone());
        view
    }

    /// Reserves capacity for a daemon pod on a simulated node.
    pub fn reserve_for_daemon(&mut self, storage: &Storage, pod: Arc<Pod>) {
        self.count_use(&pod, 1);
        for driver in pod
            .shape
            .rules
            .volumes
            .iter()
            .filter_map(|volume| storage.driver_for_copy(&pod, volume))
        {
            self.count_volume(&driver, 1);
        }
        self.details.expected_daemons.push(pod);
        self.has_expected_daemons = true;
    }

    pub(crate) fn expected_daemons(&self) -> &[Arc<Pod>] {
        if self.has_expected_daemons { &self.details.expected_daemons } else { &[] }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn pod_uids(&self) -> impl Iterator<Item = &Uid> {
        self.pod_uids.iter()
    }

    pub fn requested(&self) -> &Resources {
        &self.requested
    }

    pub fn pods(&self) -> u32 {
        self.pods
    }

    /// The number of pods other than daemon pods. Only these are a reason to keep the node.
    pub fn workload_pods(&self) -> u32 {
        self.pods - self.daemon_pods
    }

    /// The drivers that are installed or in use, in order of name.
    pub fn drivers(&self) -> &[DriverSlots] {
        &self.drivers
    }

    pub fn driver(&self, name: &Name) -> Option<&DriverSlots> {
        self.drivers.iter().find(|slots| slots.driver == *name)
    }

    pub(crate) fn csi_node(&self) -> Option<&Arc<CsiNode>> {
        self.details.csi_node.as_ref()
    }

    pub(crate) fn ports(&self) -> &[HostPort] {
        &self.details.ports
    }

    pub(crate) fn disks(&self) -> &[(VolumeSource, bool)] {
        &self.details.disks
    }

    pub(crate) fn fault(&self) -> Option<&Name> {
        self.details.faults.first()
    }

    /// Whether the node has a CSINode, or is assumed to be getting one.
    pub(crate) fn has_csi(&self) -> bool {
        self.has_limits
            || self.details.csi_node.is_some()
            || !self.details.assumed_drivers.is_empty()
    }

    pub(crate) fn has_migrated(&self, plugin: &Plugin) -> bool {
        self.csi_node()
            .is_some_and(|csi| csi.migrated_plugins.iter().any(|name| *name == plugin.name))
    }

    /// Whether a volume from this in-tree plugin, if any, counts against the node's limits.
    pub(crate) fn counts_in_tree(&self, plugin: Option<&Plugin>) -> bool {
        plugin != Some(&PORTWORX) || self.has_migrated(&PORTWORX)
    }

    /// A template for another node like this one.
    pub fn template(&self, cluster: &Cluster) -> NodeTemplate {
        let bound_pods = self.pod_uids.iter().filter_map(|uid| cluster.pod(uid));
        let installed = self.drivers.iter().filter(|slots| slots.installed);
        NodeTemplate {
            drivers: installed.map(|slots| (slots.driver.clone(), slots.limit)).collect(),
            daemons: bound_pods
                .filter(|pod| pod.is_daemon())
                .take(self.daemon_pods as usize)
                .cloned()
                .collect(),
            ..self.node.template()
        }
    }

    /// Adds a bound pod to the totals (`sign` 1) or subtracts it (-1).
    pub(super) fn count(&mut self, pod: &Pod, sign: i32) {
        count_in(&mut self.pod_uids, &pod.uid, sign);
        self.count_use(pod, sign);
    }

    pub(super) fn count_use(&mut self, pod: &Pod, sign: i32) {
        let shape = &*pod.shape;
        self.requested.add_times(&shape.requests, sign);
        self.pods = self.pods.saturating_add_signed(sign);
        if pod.is_daemon() {
            self.daemon_pods = self.daemon_pods.saturating_add_signed(sign);
        }
        shape.rules.ports.iter().for_each(|port| count_in(&mut self.details.ports, port, sign));
        for volume in &shape.rules.volumes {
            if let Volume::Inline { source, read_only, .. } = volume {
                count_in(&mut self.details.disks, &(source.clone(), *read_only), sign);
            }
        }
    }

    pub(super) fn count_fault(&mut self, fault: &Name, sign: i32) {
        count_in(&mut self.details.faults, fault, sign);
        self.has_faults = !self.details.faults.is_empty();
    }

    pub(super) fn count_volume(&mut self, driver: &Name, sign: i32) {
        let slots = slots_for(&mut self.drivers, driver);
        slots.used = slots.used.saturating_add_signed(sign);
        self.drivers.retain(|slots| slots.installed || slots.used > 0);
    }

    pub(super) fn set_csi_node(&mut self, new: Option<Arc<CsiNode>>) -> Option<Arc<CsiNode>> {
        let old = core::mem::replace(&mut self.details.csi_node, new);
        self.refresh_limits();
        old
    }

    /// Sets the drivers that are assumed to be installed if the CSINode does not list them.
    pub(crate) fn assume_drivers(&mut self, drivers: Drivers) {
        self.details.assumed_drivers = drivers;
        self.refresh_limits();
    }

    fn refresh_limits(&mut self) {
        self.drivers.retain(|slots| slots.used > 0);
        for slots in &mut self.drivers {
            slots.installed = false;
            slots.limit = None;
        }
        let listed = self.details.csi_node.iter().flat_map(|csi| &csi.drivers);
        for (driver, limit) in self.details.assumed_drivers.iter().chain(listed) {
            let slots = slots_for(&mut self.drivers, driver);
            slots.installed = true;
            slots.limit = *limit;
        }
        self.has_limits = self.drivers.iter().any(|slots| slots.limit.is_some());
    }
}

fn slots_for<'a>(
    drivers: &'a mut SmallVec<[DriverSlots; 1]>,
    driver: &Name,
) -> &'a mut DriverSlots {
    let at = drivers.binary_search_by(|slots| slots.driver.cmp(driver)).unwrap_or_else(|at| {
        drivers.insert(at, DriverSlots { driver: driver.clone(), ..DriverSlots::default() });
        at
    });
    &mut drivers[at]
}
