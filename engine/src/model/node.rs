use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{
    Announcement, DRAINING_TAINT, Drivers, HOSTNAME_LABEL, Labels, Name, NodeOverrides, NoticeKind,
    OfferingReport, Pod, Resources, Taint, Uid, Urgency,
};
use crate::WallTime;

pub const LOAD_BALANCER_EXCLUSION_LABEL: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that distinguishes Ebbtide's exclusion label from one that someone else has set.
pub const OUR_EXCLUSION: &str = "ebbtide";

/// No real node can have this name, so no pod is pinned to it.
pub(crate) const NEW_NODE: &str = "(new node)";

const NO_DELETE_ANNOTATION: &str = "atlassian.com/no-delete";
/// With the value `true`, these keep a node out of scale-down altogether.
const EXEMPTING_ANNOTATIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
const DELAY_ANNOTATIONS: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    pub name: Name,
    pub uid: Uid,
    pub provider_id: Name,
    pub created: Option<WallTime>,
    pub labels: Labels,
    /// Only the annotations that pass [`Node::reads_annotation`].
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub max_pods: u32,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_changed: Option<WallTime>,
    /// The termination notices that the node's agent has published.
    pub notices: Vec<Announcement>,
    pub boot_id: Name,
    /// Whether the Node's status lists an attached volume.
    pub has_attachments: bool,
    /// Resource overrides from annotations, by the daemon's `namespace/name`.
    pub overrides: BTreeMap<Name, NodeOverrides>,
}

impl Node {
    /// Whether any decision depends on this annotation. Adapters leave the others out.
    pub fn reads_annotation(key: &str) -> bool {
        key == NO_DELETE_ANNOTATION
            || EXEMPTING_ANNOTATIONS.contains(&key)
            || key.starts_with(DELAY_ANNOTATIONS)
    }

    pub fn taint(&self, key: &str) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == key)
    }

    /// GKE's labels are checked too, because allocatable is zero while a device plugin is down.
    pub fn has_accelerators(&self) -> bool {
        let labels = ["cloud.google.com/gke-accelerator", "cloud.google.com/gke-tpu-accelerator"];
        self.allocatable.others().any(|(name, _)| super::is_accelerator(name))
            || labels.iter().any(|key| self.labels.get(key).is_some())
    }

    /// Whether the controller is draining the node, or it has an imminent notice. Load balancers
    /// should then stop sending it traffic.
    pub fn is_being_drained(&self) -> bool {
        self.taint(DRAINING_TAINT).is_some()
            || self.notices.iter().any(|notice| notice.urgency == Urgency::Imminent)
    }

    pub(crate) fn has_our_exclusion_label(&self) -> bool {
        self.labels.get(LOAD_BALANCER_EXCLUSION_LABEL).is_some_and(|value| value == OUR_EXCLUSION)
    }

    /// A template for another node like this one, from the Node object alone.
    pub fn template(&self) -> NodeTemplate {
        let mut labels = self.labels.clone();
        labels.remove(HOSTNAME_LABEL);
        if self.has_our_exclusion_label() {
            labels.remove(LOAD_BALANCER_EXCLUSION_LABEL);
        }
        // Drivers of local volumes label each node with its own name.
        let names = [Some(&self.name), self.labels.get(HOSTNAME_LABEL)];
        for (key, value) in self.labels.iter() {
            if key != HOSTNAME_LABEL && key.contains('/') && names.contains(&Some(value)) {
                labels.set(key.clone(), NEW_NODE);
            }
        }
        NodeTemplate {
            labels,
            taints: self.taints.iter().filter(|taint| !taint.is_transient()).cloned().collect(),
            allocatable: self.allocatable.clone(),
            max_pods: self.max_pods,
            ..NodeTemplate::default()
        }
    }

    /// The most pressing notice that requires the node to be replaced, if any.
    pub fn termination_notice(&self) -> Option<&Announcement> {
        let relevant = self.notices.iter().filter(|notice| notice.urgency >= Urgency::Advisory);
        relevant.max_by_key(|notice| {
            (
                notice.kind == NoticeKind::Termination,
                notice.urgency,
                core::cmp::Reverse(notice.deadline),
            )
        })
    }

    pub(crate) fn has_rebooted_since_its_notice(&self) -> bool {
        self.termination_notice().is_some_and(|notice| notice.predates_boot(&self.boot_id))
    }

    /// The annotation that protects the node from removal. As in Escalator, any non-empty value of
    /// `no-delete` does, even `false`.
    pub fn protection(&self) -> Option<&'static str> {
        let no_delete =
            self.annotations.get(NO_DELETE_ANNOTATION).filter(|value| !value.is_empty());
        no_delete.map(|_| NO_DELETE_ANNOTATION).or_else(|| self.exemption())
    }

    /// The annotation that protects the node even from being tainted.
    pub(crate) fn exemption(&self) -> Option<&'static str> {
        EXEMPTING_ANNOTATIONS
            .into_iter()
            .find(|key| self.annotations.get(key).is_some_and(|value| value == "true"))
    }

    /// An annotation with which another controller delays the machine's termination.
    pub(crate) fn deletion_delay(&self) -> Option<&Name> {
        self.annotations.iter().map(|(key, _)| key).find(|key| key.starts_with(DELAY_ANNOTATIONS))
    }
}

/// Whether the label's value is the node's zone: the standard label, or a CSI driver's own.
pub(crate) fn is_zone_label(key: &str) -> bool {
    key.ends_with("/zone")
}

/// A node that does not exist yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeTemplate {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub max_pods: u32,
    pub drivers: Drivers,
    /// The daemon pods that the node is expected to get.
    pub daemons: Vec<Arc<Pod>>,
}

impl NodeTemplate {
    /// A Ready node from this template, with no pods.
    pub fn node(&self, name: Name) -> Node {
        let mut labels = self.labels.clone();
        labels.set(HOSTNAME_LABEL, name.clone());
        Node {
            name,
            labels,
            taints: self.taints.clone(),
            allocatable: self.allocatable.clone(),
            max_pods: self.max_pods,
            ready: true,
            ..Node::default()
        }
    }
}

/// A cloud's group of machines, as the cloud describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CloudGroup {
    pub name: Name,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    /// Machines that exist and are not being terminated, whether or not they have joined.
    pub launched: u32,
    /// Why the last launch failed, in the cloud's words, while machines are missing.
    pub launch_failure: Option<Name>,
    /// What the group launches, with a template for each zone. Empty if the cloud does not say. If
    /// the cloud only names the zones, the templates have no CPU.
    pub templates: Vec<NodeTemplate>,
    /// The provider ids of launched machines that have no Node.
    pub unjoined: Vec<Name>,
    /// The machines in `unjoined` that Ebbtide is known to have launched for this cluster, and that
    /// have never had a Node. No other machine can be a failed launch.
    pub own_launches: Vec<Name>,
    /// When the other machines in `unjoined` were launched, if the cloud says.
    pub launch_times: BTreeMap<Name, WallTime>,
    /// The cloud launches a replacement by itself after a rebalance recommendation.
    pub replaces_on_advice: bool,
    /// The price of one machine, if the cloud says.
    pub price: Option<super::Price>,
    pub offerings: Option<Box<OfferingReport>>,
}
