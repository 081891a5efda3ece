//! The kinds of object that are watched or written, and where the API serves them.

use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_formats::manifests::{Stored, read_stored};
use ebbtide_remote::Fault;
use kube::Resource;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Request};
use serde_json::Value;

use crate::api::parse;

/// A kind of Kubernetes object.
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
    pub(crate) const SERVICE: Self = Self::new("Service", "", "services");
    pub(crate) const POD_TEMPLATE: Self = Self::new("PodTemplate", "", "podtemplates");

    pub const DAEMON: Self = Self::new("ExtendedDaemonSet", DATADOG, "extendeddaemonsets");
    pub const REVISION: Self =
        Self::new("ExtendedDaemonSetReplicaSet", DATADOG, "extendeddaemonsetreplicasets");
    pub const SETTING: Self =
        Self::new("ExtendedDaemonsetSetting", DATADOG, "extendeddaemonsetsettings");

    /// The custom resources of rollouts, which a cluster may lack.
    pub const OF_ROLLOUTS: [Self; 3] = [Self::DAEMON, Self::REVISION, Self::SETTING];
    /// The built-in kinds that the controller watches.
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

    pub(crate) fn resource(self) -> ApiResource {
        let version = if self.group == DATADOG { "v1alpha1" } else { "v1" };
        let kind = GroupVersionKind::gvk(self.group, version, self.name);
        ApiResource::from_gvk_with_plural(&kind, self.plural)
    }

    /// Builds requests for this kind's objects in one namespace, or in all.
    pub(crate) fn requests(self, namespace: Option<&str>) -> Request {
        Request::new(DynamicObject::url_path(&self.resource(), namespace))
    }

    /// Reads an object of this kind as the API server sent it.
    pub fn read(self, raw: &Value) -> Result<Object, Fault> {
        whole(read_stored(self.name, parse(&raw.to_string())?))
    }
}

pub(crate) fn whole(stored: Stored) -> Result<Object, Fault> {
    let cause = stored.fault.map(|fault| fault.to_string()).unwrap_or_default();
    stored.object.ok_or_else(|| Fault::refused(format_args!("an object cannot be read: {cause}")))
}
