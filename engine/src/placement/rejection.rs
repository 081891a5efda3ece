//! Why a node is rejected: kube-scheduler's reason, and the numbers behind it.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;

use serde::Serialize;

use crate::NodeView;
use crate::model::{CPU, HostPort, MEMORY, Name, NodeRules, Pod, Quantity, Taint};

/// The scheduler's filters, in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Filter {
    /// A problem with the pod itself, such as a missing claim, rules out every node.
    PreFilter,
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
}

/// One reason why a pod does not fit a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Objection {
    /// The reason in kube-scheduler's words.
    pub reason: String,
    /// The specifics for this node.
    pub detail: String,
}

/// A filter's failure. It only borrows, so that filtering a node allocates nothing.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rejection<'a> {
    Everywhere(&'a Objection),
    /// An error, on which the scheduler aborts the whole scheduling attempt.
    Error(Filter, &'a str),
    NotNamed,
    Cordoned,
    BoundElsewhere(&'a Name),
    Taint(&'a Taint),
    NotSelected,
    PortInUse(&'a HostPort),
    InsufficientResources,
    DiskInUse {
        volume: &'a Name,
    },
    ClaimInUse {
        claim: &'a Name,
    },
    DriverMissing(&'a Name),
    VolumeLimit {
        driver: &'a Name,
        used: u32,
        added: u32,
        limit: u32,
    },
    Binding(BindingFaults<'a>),
    Zone {
        volume: &'a Name,
        key: &'a str,
        wanted: &'a Name,
    },
    SpreadLabelMissing(&'a Name),
    Skew {
        key: &'a Name,
        here: u32,
        least: u32,
        max_skew: u32,
    },
    NoPeer(&'a Name),
    AvoidsPeer(&'a Name),
    AvoidedByPeer(&'a Name),
}

impl Rejection<'_> {
    pub(super) fn filter(self) -> Filter {
        match self {
            Self::Everywhere(_) => Filter::PreFilter,
            Self::Error(filter, _) => filter,
            Self::Cordoned => Filter::NodeUnschedulable,
            Self::BoundElsewhere(_) => Filter::NodeName,
            Self::Taint(_) => Filter::TaintToleration,
            Self::NotNamed | Self::NotSelected => Filter::NodeAffinity,
            Self::PortInUse(_) => Filter::NodePorts,
            Self::InsufficientResources => Filter::NodeResourcesFit,
            Self::DiskInUse { .. } | Self::ClaimInUse { .. } => Filter::VolumeRestrictions,
            Self::DriverMissing(_) | Self::VolumeLimit { .. } => Filter::NodeVolumeLimits,
            Self::Binding(_) => Filter::VolumeBinding,
            Self::Zone { .. } => Filter::VolumeZone,
            Self::SpreadLabelMissing(_) | Self::Skew { .. } => Filter::PodTopologySpread,
            Self::NoPeer(_) | Self::AvoidsPeer(_) | Self::AvoidedByPeer(_) => {
                Filter::InterPodAffinity
            }
        }
    }

    pub(super) fn objections(self, pod: &Pod, view: &NodeView) -> Vec<Objection> {
        let domain = |key: &str| match view.node().labels.get(key) {
            Some(value) => format!("{key}={value}"),
            None => format!("no label {key}"),
        };
        let whole = |reason: String| vec![reason.into()];
        let (words, detail) = match self {
            Self::InsufficientResources => return insufficient_resources(pod, view),
            Self::Binding(faults) => return faults.objections(),
            Self::Everywhere(objection) => return vec![objection.clone()],
            Self::Error(filter, cause) => {
                return whole(format!("running \"{filter:?}\" filter plugin: {cause}"));
            }
            Self::DriverMissing(driver) => {
                return whole(format!("{driver} CSI driver is not installed on the node"));
            }
            Self::NotNamed => (
                "didn't satisfy plugin(s) [NodeAffinity]",
                "the pod's node affinity names other nodes".into(),
            ),
            Self::Cordoned => ("were unschedulable", "cordoned".into()),
            Self::BoundElsewhere(node) => {
                ("didn't match the requested node name", format!("the pod's nodeName is {node}"))
            }
            Self::Taint(Taint { key, value, effect }) => {
                ("had untolerated taint(s)", format!("taint {key}={value}:{effect:?}"))
            }
            Self::NotSelected => (
                "didn't match Pod's node affinity/selector",
                mismatch(&pod.shape.rules.nodes, view, domain),
            ),
            Self::PortInUse(port) => (
                "didn't have free ports for the requested pod ports",
                format!("host port {port} is in use"),
            ),
            Self::DiskInUse { volume } => {
                ("had no available disk", format!("another pod has the disk of volume {volume}"))
            }
            Self::ClaimInUse { claim } => (
                "unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
                format!("another pod has claim {claim}"),
            ),
            Self::VolumeLimit { driver, used, added, limit } => (
                "exceed max volume count",
                format!("{used} of {limit} {driver} volumes, and the pod adds {added}"),
            ),
            Self::Zone { volume, key, wanted } => (
                "had no available volume zone",
                format!("volume {volume} is in {wanted}; the node has {}", domain(key)),
            ),
            Self::SpreadLabelMissing(key) => (
                "didn't match pod topology spread constraints (missing required label)",
                domain(key),
            ),
            Self::Skew { key, here, least, max_skew } => (
                "didn't match pod topology spread constraints",
                format!(
                    "{} would have {here} matching pods against {least} in the emptiest; maxSkew is {max_skew}",
                    domain(key)
                ),
            ),
            Self::NoPeer(key) => (
                "didn't match pod affinity rules",
                format!("no pod that matches its affinity at {}", domain(key)),
            ),
            Self::AvoidsPeer(key) => (
                "didn't match pod anti-affinity rules",
                format!("a pod that matches its anti-affinity is at {}", domain(key)),
            ),
            Self::AvoidedByPeer(key) => (
                "didn't satisfy existing pods anti-affinity rules",
                format!("a pod whose anti-affinity matches it is at {}", domain(key)),
            ),
        };
        vec![Objection::of_nodes(words, detail)]
    }
}

/// A reason that needs no detail.
impl From<String> for Objection {
    fn from(reason: String) -> Self {
        Self { detail: reason.clone(), reason }
    }
}

impl Objection {
    pub(super) fn of_nodes(words: &str, detail: String) -> Self {
        Self { reason: format!("node(s) {words}"), detail }
    }
}

fn insufficient_resources(pod: &Pod, view: &NodeView) -> Vec<Objection> {
    let node = view.node();
    let full = (view.pods() >= node.max_pods).then(|| Objection {
        reason: "Too many pods".into(),
        detail: format!("{} of {} pods", view.pods(), node.max_pods),
    });
    let short = shortfalls(pod, view).map(|name| {
        let amounts = [view.requested(), &node.allocatable, &pod.shape.requests];
        let [used, allocatable, asked] =
            amounts.map(|resources| Quantity(name, resources.get(name)));
        Objection {
            reason: format!("Insufficient {name}"),
            detail: format!(
                "{used} of {allocatable} {name} requested, and the pod asks for {asked}"
            ),
        }
    });
    full.into_iter().chain(short).collect()
}

fn mismatch(rules: &NodeRules, view: &NodeView, domain: impl Fn(&str) -> String) -> String {
    let node = view.node();
    if let Some((key, value)) =
        rules.selector.iter().find(|(key, value)| node.labels.get(key) != Some(value))
    {
        return format!("the pod selects {key}={value}; the node has {}", domain(key));
    }
    let failing = rules.required.iter().flatten().filter_map(|term| {
        let by_label =
            term.labels.0.iter().find(|wanted| !wanted.accepts(node.labels.get(&wanted.key)));
        by_label.or_else(|| term.name.0.iter().find(|wanted| !wanted.accepts(Some(&node.name))))
    });
    match failing.map(ToString::to_string).collect::<Vec<_>>() {
        failing if failing.is_empty() => {
            "the pod's node affinity has no term that can match".into()
        }
        failing => format!("the pod needs {}", failing.join(", or ")),
    }
}

/// The resources of which the pod requests more than the node has free.
pub(super) fn shortfalls<'a>(pod: &'a Pod, view: &'a NodeView) -> impl Iterator<Item = &'a str> {
    let requests = &pod.shape.requests;
    let used = view.requested();
    let allocatable = &view.kind().allocatable;
    let lacks = |requests, used, allocatable| {
        requests != 0
            && requests + used > allocatable
            && !(allocatable == 0 && view.may_gain_resources())
    };
    let cpu = lacks(requests.cpu, used.cpu, allocatable.cpu).then_some(CPU);
    let memory = lacks(requests.memory, used.memory, allocatable.memory).then_some(MEMORY);
    let others = requests
        .others()
        .filter(move |(name, amount)| lacks(*amount, used.get(name), allocatable.get(name)));
    cpu.into_iter().chain(memory).chain(others.map(|(name, _)| &**name))
}

/// Each field names the volume or claim at fault. A node can have one fault from bound claims and
/// one from unbound ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct BindingFaults<'a> {
    pub out_of_reach: Option<&'a Name>,
    pub no_volume: Option<&'a Name>,
    pub no_space: Option<&'a Name>,
    pub volume_missing: Option<&'a Name>,
}

impl BindingFaults<'_> {
    fn objections(self) -> Vec<Objection> {
        let all = [
            (
                self.out_of_reach,
                "didn't match PersistentVolume's node affinity",
                "volume",
                "is bound elsewhere",
            ),
            (
                self.no_volume,
                "didn't find available persistent volumes to bind",
                "claim",
                "can get no volume here",
            ),
            (
                self.no_space,
                "did not have enough free storage",
                "claim",
                "is larger than the storage here",
            ),
            (
                self.volume_missing,
                "unavailable due to one or more pvc(s) bound to non-existent pv(s)",
                "claim",
                "has lost its volume",
            ),
        ];
        let objections = all.into_iter().filter_map(|(name, words, kind, predicate)| {
            Some(Objection::of_nodes(words, format!("{kind} {} {predicate}", name?)))
        });
        objections.collect()
    }
}
