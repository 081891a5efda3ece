//! Claims, volumes and the other storage objects that the scheduler reads.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Amount, Labelled, Labels, Name, Selector, Shared, Uid, VolumeSource};

/// The CSI drivers on a node, each with its limit on volumes if it has one.
pub type Drivers = BTreeMap<Name, Option<u32>>;

/// One of a pod's volumes that matters to placement.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Volume {
    /// A claim, by its name in the pod's namespace.
    Claim(Name),
    /// A claim that is made for the pod, and named `<pod>-<name>`.
    Ephemeral {
        name: Name,
        spec: Shared<ClaimSpec>,
    },
    Inline {
        name: Name,
        source: VolumeSource,
        read_only: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

/// What a claim asks for, or a volume offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClaimSpec {
    /// `None` if unset, in which case the default class applies. Empty means no class.
    pub class: Option<Name>,
    pub bytes: Amount,
    pub access_modes: Vec<AccessMode>,
    /// `volumeMode: Block`.
    pub block: bool,
    pub attributes_class: Option<Name>,
    /// On a claim, the labels that its volume must have.
    pub selector: Selector,
}

impl ClaimSpec {
    /// Whether several nodes can use the volume at once.
    pub fn spans_nodes(&self) -> bool {
        self.access_modes
            .iter()
            .any(|mode| matches!(mode, AccessMode::ReadOnlyMany | AccessMode::ReadWriteMany))
    }

    pub fn class_name(&self) -> &str {
        self.class.as_deref().unwrap_or("")
    }
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// `namespace/name`.
    pub key: Name,
    pub uid: Uid,
    pub spec: Shared<ClaimSpec>,
    pub volume: Option<Name>,
    /// Whether the binding to `volume` is complete.
    pub bound: bool,
    pub lost: bool,
    pub deleting: bool,
    /// The node for which a volume is being provisioned.
    pub selected_node: Option<Name>,
    /// The UID of the claim's controller.
    pub owner: Option<Uid>,
}

impl Claim {
    pub fn key_of(namespace: &str, name: &str) -> Name {
        [namespace, "/", name].concat().into()
    }

    pub(crate) fn name_in(key: &str) -> &str {
        key.split_once('/').map_or(key, |(_, name)| name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PersistentVolume {
    pub name: Name,
    pub labels: Labels,
    pub spec: Shared<ClaimSpec>,
    pub source: VolumeSource,
    /// The terms, of which any one must match a node's labels. `None` matches every node.
    pub node_affinity: Option<Vec<Selector>>,
    /// `claimRef`: the claim's `namespace/name`, and its UID if stated.
    pub reserved_for: Option<(Name, Option<Uid>)>,
    /// In phase `Available`.
    pub available: bool,
    pub deleting: bool,
}

impl PersistentVolume {
    pub fn reaches(&self, node: &impl Labelled) -> bool {
        self.node_affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StorageClass {
    pub name: Name,
    pub provisioner: Name,
    /// `WaitForFirstConsumer`.
    pub waits_for_pod: bool,
    /// The terms, of which any one must match a node's labels. `None` matches every node.
    pub allowed_topologies: Option<Vec<Selector>>,
    pub is_default: bool,
}

impl StorageClass {
    pub fn provisions(&self) -> bool {
        !self.provisioner.is_empty() && self.provisioner != "kubernetes.io/no-provisioner"
    }

    pub fn reaches(&self, node: &impl Labelled) -> bool {
        self.allowed_topologies
            .as_ref()
            .is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CsiNode {
    /// The node's name.
    pub name: Name,
    pub drivers: Drivers,
    pub migrated_plugins: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CsiDriver {
    pub name: Name,
    /// `attachRequired: false`.
    pub skips_attach: bool,
    /// `storageCapacity`: provision only where a [`StorageCapacity`] shows enough capacity.
    pub reports_capacity: bool,
    /// `preventPodSchedulingIfMissing`.
    pub must_be_installed: bool,
}

/// A VolumeAttachment, in any state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attachment {
    pub name: Name,
    pub node: Name,
    pub attacher: Name,
    pub volume: Option<Name>,
    /// Why the last attempt to attach the volume failed.
    pub error: Option<Name>,
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StorageCapacity {
    /// `namespace/name`.
    pub key: Name,
    pub class: Name,
    /// `nodeTopology`. `None` matches no node.
    pub nodes: Option<Selector>,
    pub largest_volume: Option<Amount>,
}
