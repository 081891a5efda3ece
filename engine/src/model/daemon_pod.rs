//! A daemon's pods, and the resource overrides that they are created with.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Name, Resources};
use crate::WallTime;

pub const DAEMON_LABEL: &str = "extendeddaemonset.datadoghq.com/name";
pub const REVISION_LABEL: &str = "extendeddaemonsetreplicaset.datadoghq.com/name";
pub const CANARY_LABEL: &str = "extendeddaemonsetreplicaset.datadoghq.com/canary";
pub const SETTING_LABEL: &str = "extendeddaemonsetsetting.datadoghq.com/name";

/// Resource requirements by container name.
pub type Overrides = BTreeMap<Name, Requirements>;

/// One container's `resources`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Requirements {
    /// `requests` and `limits` are in thousandths of a unit.
    pub requests: Resources,
    pub limits: Resources,
    /// The requests as the scheduler counts them.
    pub needs: Resources,
    /// An override's original JSON, from which a pod is built.
    pub json: Name,
}

impl Requirements {
    pub(crate) fn equals(&self, other: &Self) -> bool {
        (&self.requests, &self.limits) == (&other.requests, &other.limits)
    }

    /// Whether this has every quantity that `listed` has.
    pub(crate) fn includes(&self, listed: &Self) -> bool {
        let has_all = |own: &Resources, listed: &Resources| {
            listed.iter().all(|(name, amount)| own.get(name) == amount)
        };
        has_all(&self.requests, &listed.requests) && has_all(&self.limits, &listed.limits)
    }
}

/// The resource overrides in a Node's annotations, for one daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeOverrides {
    pub hash: Name,
    /// The overrides that are valid.
    pub containers: Overrides,
    pub fault: Option<Name>,
}

/// What a rollout reads of a pod that has a daemon's label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonPod {
    pub template_hash: Name,
    pub node_hash: Option<Name>,
    /// The overrides that Ebbtide created the pod with, if it did. Admission may have changed the
    /// pod's resources since.
    pub overrides: Option<Overrides>,
    /// The containers' resources, if another controller created the pod.
    pub containers: Overrides,
    pub ready_since: Option<WallTime>,
    /// The highest restart count of any container.
    pub restarts: u32,
    /// Why that container last terminated, such as `OOMKilled`.
    pub last_exit: Option<Name>,
    pub last_restart: Option<WallTime>,
    /// Why containers are not running, such as `ErrImagePull`.
    pub waiting: Vec<Name>,
}
