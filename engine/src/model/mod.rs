//! The engine's model of the cluster and the cloud. It has only what decisions depend on.
//!
//! Structs here will grow, so build them from `default()` and set their fields.

mod budget;
mod catalog;
mod daemon;
mod daemon_pod;
mod daemon_status;
mod daemon_template;
mod disruption;
mod labels;
mod name;
mod node;
mod notice;
mod offering;
mod peers;
mod pod;
mod price;
mod resources;
mod shape;
mod shared;
mod storage;
mod taint;
mod volume_source;

use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

pub use budget::Budget;
pub use catalog::{
    AllowedType, Catalog, Caveats, DEFAULT_SPOT_DISCOUNT_PERCENT, InstanceType, matches_glob,
};
pub use daemon::{
    Allowance, CanaryRules, Daemon, DaemonSet, DaemonSetting, Meta, Revision, Strategy, Switches,
};
pub use daemon_pod::{
    CANARY_LABEL, DAEMON_LABEL, DaemonPod, NodeOverrides, Overrides, REVISION_LABEL, Requirements,
    SETTING_LABEL,
};
pub use daemon_status::{Condition, Conditions, DaemonStatus, PodCounts, RevisionStatus, Stage};
pub use daemon_template::{DAEMON_TOLERATIONS, DaemonTemplate};
pub use disruption::{EvictionTerms, SafeToEvict};
pub use labels::{
    ARCH_LABEL, HOSTNAME_LABEL, Labelled, Labels, OS_LABEL, Operator, Requirement, Selector,
    ZONE_LABEL,
};
pub use name::{Name, Uid};
pub use node::{CloudGroup, LOAD_BALANCER_EXCLUSION_LABEL, Node, NodeTemplate, OUR_EXCLUSION};
pub(crate) use node::{NEW_NODE, is_zone_label};
pub use notice::{Announcement, Due, Notice, NoticeKind, Urgency};
pub use offering::{
    CAPACITY_TYPE_LABEL, CAPACITY_TYPE_LABELS, CapacityType, FailedLaunch, INSTANCE_TYPE_LABEL,
    LaunchingMachine, NODE_POOL_LABEL, Offering, OfferingReport,
};
pub use peers::{HostPort, Namespace, PodTerm, Spread};
pub use pod::{Owner, OwnerKind, Pod, PodPhase};
pub use price::Price;
pub use resources::{Amount, CPU, GPU, MEMORY, Quantity, Resources, is_accelerator};
pub use shape::{NodeRules, NodeTerm, Rules, Shape};
pub use shared::Shared;
pub(crate) use shared::{Interner, fingerprint};
pub use storage::{
    AccessMode, Attachment, Claim, ClaimSpec, CsiDriver, CsiNode, Drivers, PersistentVolume,
    StorageCapacity, StorageClass, Volume,
};
pub(crate) use taint::stamp;
pub use taint::{
    DRAINING_TAINT, DRIVER_TAINT_PREFIX, FORCED_TAINT, NOTICE_TAINT, PACKING_STAMP,
    SCALE_DOWN_TAINT, STARTING_TAINT, Taint, TaintEffect, Toleration, stamp_time,
};
pub(crate) use volume_source::{
    BETA_REGION_LABEL, BETA_ZONE_LABEL, PORTWORX, Plugin, REGION_LABEL, UNCOUNTED_PLUGINS,
};
pub use volume_source::{VolumeId, VolumeSource, csi_driver_of, zone_label_of};

/// A cluster object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Claim(Arc<Claim>),
    Volume(Arc<PersistentVolume>),
    Class(Arc<StorageClass>),
    CsiNode(Arc<CsiNode>),
    Attachment(Arc<Attachment>),
    CsiDriver(Arc<CsiDriver>),
    Capacity(Arc<StorageCapacity>),
    Namespace(Arc<Namespace>),
    Budget(Arc<Budget>),
    Daemon(Arc<Daemon>),
    Revision(Arc<Revision>),
    Setting(Arc<DaemonSetting>),
    DaemonSet(Arc<DaemonSet>),
}

/// The identity of an [`Object`], which is all that is known of it once it is deleted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ObjectKey {
    Node(Name),
    Pod(Uid),
    Claim(Name),
    Volume(Name),
    Class(Name),
    CsiNode(Name),
    Attachment(Name),
    CsiDriver(Name),
    Capacity(Name),
    Namespace(Name),
    Budget(Name),
    Daemon(Name),
    Revision(Name),
    Setting(Name),
    DaemonSet(Name),
}

impl Object {
    pub fn key(&self) -> ObjectKey {
        match self {
            Self::Node(node) => ObjectKey::Node(node.name.clone()),
            Self::Pod(pod) => ObjectKey::Pod(pod.uid.clone()),
            Self::Claim(object) => ObjectKey::Claim(object.key.clone()),
            Self::Volume(object) => ObjectKey::Volume(object.name.clone()),
            Self::Class(object) => ObjectKey::Class(object.name.clone()),
            Self::CsiNode(object) => ObjectKey::CsiNode(object.name.clone()),
            Self::Attachment(object) => ObjectKey::Attachment(object.name.clone()),
            Self::CsiDriver(object) => ObjectKey::CsiDriver(object.name.clone()),
            Self::Capacity(object) => ObjectKey::Capacity(object.key.clone()),
            Self::Budget(object) => ObjectKey::Budget(object.key()),
            Self::Daemon(object) => ObjectKey::Daemon(object.meta.key()),
            Self::Revision(object) => ObjectKey::Revision(object.meta.key()),
            Self::Setting(object) => ObjectKey::Setting(object.meta.key()),
            Self::DaemonSet(object) => ObjectKey::DaemonSet(object.key.clone()),
            Self::Namespace(object) => ObjectKey::Namespace(object.name.clone()),
        }
    }
}
