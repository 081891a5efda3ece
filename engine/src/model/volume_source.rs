//! Where a volume lives, and what the in-tree kinds are called under CSI.

use alloc::format;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, ZONE_LABEL};

pub(crate) const BETA_ZONE_LABEL: &str = "failure-domain.beta.kubernetes.io/zone";
pub(crate) const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub(crate) const BETA_REGION_LABEL: &str = "failure-domain.beta.kubernetes.io/region";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum VolumeSource {
    /// A kind that is never counted and never conflicts.
    #[default]
    Other,
    Csi(VolumeId),
    AwsEbs {
        id: Name,
    },
    GcePd {
        name: Name,
    },
    AzureDisk {
        uri: Name,
        managed: bool,
    },
    Cinder {
        id: Name,
    },
    Portworx {
        id: Name,
    },
    Iscsi {
        iqn: Name,
    },
    Rbd {
        monitors: Vec<Name>,
        pool: Name,
        image: Name,
    },
}

/// What a volume limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VolumeId {
    pub driver: Name,
    pub handle: Name,
}

/// An in-tree plugin that has been migrated to a CSI driver.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plugin {
    pub name: &'static str,
    pub driver: &'static str,
    /// The driver's own zone label on nodes, if zones are translated.
    pub zone_label: Option<&'static str>,
}

const AWS_EBS: Plugin = Plugin {
    name: "kubernetes.io/aws-ebs",
    driver: "ebs.csi.aws.com",
    zone_label: Some("topology.ebs.csi.aws.com/zone"),
};
const GCE_PD: Plugin = Plugin {
    name: "kubernetes.io/gce-pd",
    driver: "pd.csi.storage.gke.io",
    zone_label: Some("topology.gke.io/zone"),
};
const AZURE_DISK: Plugin =
    Plugin { name: "kubernetes.io/azure-disk", driver: "disk.csi.azure.com", zone_label: None };
const CINDER: Plugin = Plugin {
    name: "kubernetes.io/cinder",
    driver: "cinder.csi.openstack.org",
    zone_label: Some("topology.cinder.csi.openstack.org/zone"),
};
/// The only plugin whose volumes count only on nodes whose CSINode lists it as migrated.
pub(crate) const PORTWORX: Plugin =
    Plugin { name: "kubernetes.io/portworx-volume", driver: "pxd.portworx.com", zone_label: None };

const PLUGINS: [&Plugin; 5] = [&AWS_EBS, &GCE_PD, &AZURE_DISK, &CINDER, &PORTWORX];
/// These have CSI drivers too, but the scheduler does not count their in-tree volumes.
pub(crate) const UNCOUNTED_PLUGINS: [&str; 2] =
    ["kubernetes.io/azure-file", "kubernetes.io/vsphere-volume"];

impl Plugin {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        PLUGINS.into_iter().find(|plugin| plugin.name == name)
    }
}

/// The CSI driver that serves a StorageClass's provisioner.
pub fn csi_driver_of(provisioner: &Name) -> Name {
    Plugin::named(provisioner).map_or_else(|| provisioner.clone(), |plugin| plugin.driver.into())
}

/// The zone label that a well-known driver puts on nodes.
pub fn zone_label_of(driver: &str) -> Option<&'static str> {
    PLUGINS.into_iter().find(|plugin| plugin.driver == driver)?.zone_label
}

impl VolumeSource {
    pub(crate) fn plugin(&self) -> Option<&'static Plugin> {
        match self {
            Self::AwsEbs { .. } => Some(&AWS_EBS),
            Self::GcePd { .. } => Some(&GCE_PD),
            Self::AzureDisk { .. } => Some(&AZURE_DISK),
            Self::Cinder { .. } => Some(&CINDER),
            Self::Portworx { .. } => Some(&PORTWORX),
            _ => None,
        }
    }

    /// The volume's CSI identity. `labels` are those of its PersistentVolume. The error says why an
    /// in-tree source cannot be translated.
    pub fn csi_id(&self, labels: &Labels) -> Result<Option<VolumeId>, &'static str> {
        let handle = match self {
            Self::Csi(id) => return Ok(Some(id.clone())),
            Self::AwsEbs { id } => ebs_handle(id)?,
            Self::GcePd { name } => {
                format!("projects/UNSPECIFIED/{}/disks/{name}", gce_location(labels)?).into()
            }
            Self::AzureDisk { managed: false, .. } => {
                return Err("only Managed Azure disks are supported");
            }
            Self::AzureDisk { uri: id, .. } | Self::Cinder { id } | Self::Portworx { id } => {
                id.clone()
            }
            Self::Other | Self::Iscsi { .. } | Self::Rbd { .. } => return Ok(None),
        };
        Ok(self.plugin().map(|plugin| VolumeId { driver: plugin.driver.into(), handle }))
    }

    /// Whether two pods on one node cannot both use these inline.
    pub(crate) fn conflicts_with(&self, other: &Self, both_read_only: bool) -> bool {
        match (self, other) {
            (Self::AwsEbs { .. }, _) => self == other,
            _ if both_read_only => false,
            (Self::GcePd { .. } | Self::Iscsi { .. }, _) => self == other,
            (
                Self::Rbd { monitors, pool, image },
                Self::Rbd { monitors: theirs, pool: p, image: i },
            ) => (pool, image) == (p, i) && monitors.iter().any(|monitor| theirs.contains(monitor)),
            _ => false,
        }
    }
}

/// The volume handle of an EBS volume id: `aws://zone/vol-1` becomes `vol-1`.
fn ebs_handle(id: &Name) -> Result<Name, &'static str> {
    let Some(url) = id.strip_prefix("aws://") else { return Ok(id.clone()) };
    let path = url.split_once('/').map_or("", |(_, path)| path).trim_matches('/');
    if path.starts_with("vol-") && !path.contains('/') {
        Ok(path.into())
    } else {
        Err("the AWS volume ID is not valid")
    }
}

fn gce_location(labels: &Labels) -> Result<Name, &'static str> {
    let zones = [BETA_ZONE_LABEL, ZONE_LABEL]
        .into_iter()
        .find_map(|key| labels.get(key).filter(|z| !z.is_empty()));
    let zones = zones.map_or("UNSPECIFIED", |zones| zones);
    if !zones.contains("__") {
        return Ok(format!("zones/{zones}").into());
    }
    let region = |zone| {
        str::rsplit_once(zone, '-').map(|parts| parts.0).filter(|r| r.matches('-').count() == 1)
    };
    let mut regions = zones.split("__").map(region);
    match regions.next().flatten() {
        Some(first) if regions.all(|other| other == Some(first)) => {
            Ok(format!("regions/{first}").into())
        }
        _ => Err("its zones are not of one region"),
    }
}
