use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_formats::manifests::{Stored, read_stored};
use ebbtide_remote::Fault;
use serde_json::Value;

use crate::api::{escaped, parse};

/// A kind of object that the engine takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
}

const STORAGE: &str = "storage.k8s.io";
const DATADOG: &str = "datadoghq.com";

impl Kind {
    pub const NODE: Self = Self::new("Node", "", "nodes");
    pub const POD: Self = Self::new("Pod", "", "pods");
    const NAMESPACE: Self = Self::new("Namespace", "", "namespaces");
    const CLAIM: Self = Self::new("PersistentVolumeClaim", "", "persistentvolumeclaims");
    const VOLUME: Self = Self::new("PersistentVolume", "", "persistentvolumes");
    const CLASS: Self = Self::new("StorageClass", STORAGE, "storageclasses");
    const CSI_NODE: Self = Self::new("CSINode", STORAGE, "csinodes");
    const DRIVER: Self = Self::new("CSIDriver", STORAGE, "csidrivers");
    const ATTACHMENT: Self = Self::new("VolumeAttachment", STORAGE, "volumeattachments");
    const CAPACITY: Self = Self::new("CSIStorageCapacity", STORAGE, "csistoragecapacities");
    const BUDGET: Self = Self::new("PodDisruptionBudget", "policy", "poddisruptionbudgets");
    const DAEMON_SET: Self = Self::new("DaemonSet", "apps", "daemonsets");

    pub const DAEMON: Self = Self::new("ExtendedDaemonSet", DATADOG, "extendeddaemonsets");
    pub const REVISION: Self =
        Self::new("ExtendedDaemonSetReplicaSet", DATADOG, "extendeddaemonsetreplicasets");
    pub const SETTING: Self =
        Self::new("ExtendedDaemonsetSetting", DATADOG, "extendeddaemonsetsettings");

    /// A cluster need not have these.
    pub const OF_ROLLOUTS: [Self; 3] = [Self::DAEMON, Self::REVISION, Self::SETTING];
    /// All others.
    pub const ALL: [Self; 12] = [
        Self::NODE,
        Self::POD,
        Self::NAMESPACE,
        Self::CLAIM,
        Self::VOLUME,
        Self::CLASS,
        Self::CSI_NODE,
        Self::DRIVER,
        Self::ATTACHMENT,
        Self::CAPACITY,
        Self::BUDGET,
        Self::DAEMON_SET,
    ];

    const fn new(name: &'static str, group: &'static str, plural: &'static str) -> Self {
        Self { name, group, plural }
    }

    pub fn of(key: &ObjectKey) -> Option<Self> {
        Some(match key {
            ObjectKey::Node(_) => Self::NODE,
            ObjectKey::Pod(_) => Self::POD,
            ObjectKey::Namespace(_) => Self::NAMESPACE,
            ObjectKey::Claim(_) => Self::CLAIM,
            ObjectKey::Volume(_) => Self::VOLUME,
            ObjectKey::Class(_) => Self::CLASS,
            ObjectKey::CsiNode(_) => Self::CSI_NODE,
            ObjectKey::CsiDriver(_) => Self::DRIVER,
            ObjectKey::Attachment(_) => Self::ATTACHMENT,
            ObjectKey::Capacity(_) => Self::CAPACITY,
            ObjectKey::Budget(_) => Self::BUDGET,
            ObjectKey::DaemonSet(_) => Self::DAEMON_SET,
            ObjectKey::Daemon(_) => Self::DAEMON,
            ObjectKey::Revision(_) => Self::REVISION,
            ObjectKey::Setting(_) => Self::SETTING,
            _ => return None,
        })
    }

    pub(crate) fn api_version(self) -> String {
        match self.group {
            "" => "v1".to_owned(),
            DATADOG => format!("{DATADOG}/v1alpha1"),
            group => format!("{group}/v1"),
        }
    }

    fn root(self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version())
    }

    /// Of its objects in all namespaces.
    pub(crate) fn path(self) -> String {
        format!("{}/{}", self.root(), self.plural)
    }

    pub(crate) fn path_in(self, namespace: &str) -> String {
        format!("{}/namespaces/{}/{}", self.root(), escaped(namespace), self.plural)
    }

    pub(crate) fn path_of(self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.path_in(namespace), escaped(name))
    }

    /// One of its objects, as the API server sent it.
    pub fn read(self, raw: &Value) -> Result<Object, Fault> {
        whole(read_stored(self.name, parse(&raw.to_string())?))
    }
}

pub(crate) fn whole(stored: Stored) -> Result<Object, Fault> {
    let cause = stored.fault.map(|fault| fault.to_string()).unwrap_or_default();
    stored.object.ok_or_else(|| Fault::refused(format_args!("an object cannot be read: {cause}")))
}
