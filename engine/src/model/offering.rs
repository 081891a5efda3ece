//! What a group with instance types can launch, and what its cloud says of those launches.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Name, Price, Requirement, ZONE_LABEL};

pub const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub const NODE_POOL_LABEL: &str = "karpenter.sh/nodepool";
pub const CAPACITY_TYPE_LABEL: &str = "karpenter.sh/capacity-type";
/// The labels by which Karpenter, EKS, kOps, AKS and GKE say whether a node is spot.
pub const CAPACITY_TYPE_LABELS: [&str; 5] = [
    CAPACITY_TYPE_LABEL,
    "eks.amazonaws.com/capacityType",
    "node.kubernetes.io/lifecycle",
    "kubernetes.azure.com/scalesetpriority",
    "cloud.google.com/gke-spot",
];

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    #[default]
    OnDemand,
    Spot,
}

impl CapacityType {
    pub const ALL: [Self; 2] = [Self::OnDemand, Self::Spot];

    /// The value of [`CAPACITY_TYPE_LABEL`].
    pub fn code(self) -> &'static str {
        match self {
            Self::OnDemand => "on-demand",
            Self::Spot => "spot",
        }
    }

    /// A node that no label calls spot is on-demand.
    pub fn of(labels: &Labels) -> Self {
        let mut values = CAPACITY_TYPE_LABELS.iter().filter_map(|key| labels.get(key));
        let is_spot = values.any(|value| value.eq_ignore_ascii_case("spot") || *value == "true");
        if is_spot { Self::Spot } else { Self::OnDemand }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offering {
    pub instance_type: Name,
    /// `None` leaves the zone to the cloud.
    pub zone: Option<Name>,
    pub capacity_type: CapacityType,
}

impl Offering {
    /// What a node with these labels was launched as.
    pub fn of(labels: &Labels) -> Option<Self> {
        Some(Self {
            instance_type: labels.get(INSTANCE_TYPE_LABEL)?.clone(),
            zone: labels.get(ZONE_LABEL).cloned(),
            capacity_type: CapacityType::of(labels),
        })
    }

    /// Whether a launch of this offering can have become a machine of `actual`.
    pub fn may_become(&self, actual: &Self) -> bool {
        (&self.instance_type, self.capacity_type) == (&actual.instance_type, actual.capacity_type)
            && (self.zone.is_none() || self.zone == actual.zone)
    }
}

/// Such as `spot c6a.large in us-east-1a`.
impl fmt::Display for Offering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.capacity_type.code(), self.instance_type)?;
        self.zone.iter().try_for_each(|zone| write!(f, " in {zone}"))
    }
}

/// The part of a [`CloudGroup`](super::CloudGroup) that only a group with instance types has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OfferingReport {
    /// What the cloud group allows, such as a NodePool's requirements.
    pub requirements: Vec<Requirement>,
    /// By provider ID, the machines that have no Node.
    pub launching: BTreeMap<Name, LaunchingMachine>,
    /// By the launch's id, the recent launches that the cloud accepted and then could not make.
    pub failures: BTreeMap<Name, FailedLaunch>,
    /// The provider IDs of spot machines, where their Nodes may have no label to say so.
    pub spot_machines: BTreeSet<Name>,
    /// The offerings whose price is not the catalogue's.
    pub prices: Arc<Vec<(Offering, Price)>>,
    /// By provider ID, why a machine should be replaced, such as drift.
    pub outdated: BTreeMap<Name, Name>,
    /// Set while another autoscaler has charge of the group. It says how to hand the group over.
    pub standby: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchingMachine {
    pub offering: Offering,
    /// The id of its launch, if Ebbtide made that.
    pub launch: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedLaunch {
    pub offering: Offering,
    pub cause: Name,
}
