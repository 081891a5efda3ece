use ebbtide_engine::model::ObjectKey;

/// A kind of object that the engine takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: &'static str,
    pub(crate) group: &'static str,
    pub(crate) plural: &'static str,
}

const STORAGE: &str = "storage.k8s.io";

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

    pub const ALL: [Self; 11] = [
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
            _ => return None,
        })
    }

    /// Of its objects in all namespaces.
    pub(crate) fn path(self) -> String {
        match self.group {
            "" => format!("/api/v1/{}", self.plural),
            group => format!("/apis/{group}/v1/{}", self.plural),
        }
    }
}
