//! Volumes of the storage drivers that are built into Kubernetes.

use super::selectors::LOCAL_OBJECT_REFERENCE;
use crate::crds::member::Kind::*;
use crate::crds::member::{Members, nullable, omitted, pointer, required};

pub(super) const GCE_PERSISTENT_DISK_VOLUME: Members = &[
    required("pdName", Text),
    omitted("fsType", Text),
    omitted("partition", Int32),
    omitted("readOnly", Flag),
];

pub(super) const AWS_ELASTIC_BLOCK_STORE_VOLUME: Members = &[
    required("volumeID", Text),
    omitted("fsType", Text),
    omitted("partition", Int32),
    omitted("readOnly", Flag),
];

pub(super) const GIT_REPO_VOLUME: Members =
    &[required("repository", Text), omitted("revision", Text), omitted("directory", Text)];

pub(super) const NFS_VOLUME: Members =
    &[required("server", Text), required("path", Text), omitted("readOnly", Flag)];

pub(super) const ISCSI_VOLUME: Members = &[
    required("targetPortal", Text),
    required("iqn", Text),
    required("lun", Int32),
    omitted("iscsiInterface", Text).or("default"),
    omitted("fsType", Text),
    omitted("readOnly", Flag),
    omitted("portals", List(&Text)),
    omitted("chapAuthDiscovery", Flag),
    omitted("chapAuthSession", Flag),
    pointer("secretRef", Struct(LOCAL_OBJECT_REFERENCE)),
    pointer("initiatorName", Text),
];

pub(super) const GLUSTERFS_VOLUME: Members =
    &[required("endpoints", Text), required("path", Text), omitted("readOnly", Flag)];

pub(super) const RBD_VOLUME: Members = &[
    required("monitors", List(&Text)),
    required("image", Text),
    omitted("fsType", Text),
    omitted("pool", Text).or("rbd"),
    omitted("user", Text).or("admin"),
    omitted("keyring", Text).or("/etc/ceph/keyring"),
    pointer("secretRef", Struct(LOCAL_OBJECT_REFERENCE)),
    omitted("readOnly", Flag),
];

pub(super) const FLEX_VOLUME: Members = &[
    required("driver", Text),
    omitted("fsType", Text),
    pointer("secretRef", Struct(LOCAL_OBJECT_REFERENCE)),
    omitted("readOnly", Flag),
    omitted("options", Map(&Text)),
];

pub(super) const CINDER_VOLUME: Members = &[
    required("volumeID", Text),
    omitted("fsType", Text),
    omitted("readOnly", Flag),
    pointer("secretRef", Struct(LOCAL_OBJECT_REFERENCE)),
];

pub(super) const CEPH_FS_VOLUME: Members = &[
    required("monitors", List(&Text)),
    omitted("path", Text),
    omitted("user", Text),
    omitted("secretFile", Text),
    pointer("secretRef", Struct(LOCAL_OBJECT_REFERENCE)),
    omitted("readOnly", Flag),
];

pub(super) const FLOCKER_VOLUME: Members =
    &[omitted("datasetName", Text), omitted("datasetUUID", Text)];

pub(super) const FC_VOLUME: Members = &[
    omitted("targetWWNs", List(&Text)),
    pointer("lun", Int32),
    omitted("fsType", Text),
    omitted("readOnly", Flag),
    omitted("wwids", List(&Text)),
];

pub(super) const AZURE_FILE_VOLUME: Members =
    &[required("secretName", Text), required("shareName", Text), omitted("readOnly", Flag)];

pub(super) const VSPHERE_VIRTUAL_DISK_VOLUME: Members = &[
    required("volumePath", Text),
    omitted("fsType", Text),
    omitted("storagePolicyName", Text),
    omitted("storagePolicyID", Text),
];

pub(super) const QUOBYTE_VOLUME: Members = &[
    required("registry", Text),
    required("volume", Text),
    omitted("readOnly", Flag),
    omitted("user", Text),
    omitted("group", Text),
    omitted("tenant", Text),
];

pub(super) const AZURE_DISK_VOLUME: Members = &[
    required("diskName", Text),
    required("diskURI", Text),
    pointer("cachingMode", Text),
    pointer("fsType", Text).or("ext4"),
    pointer("readOnly", Flag).or("false"),
    pointer("kind", Text),
];

pub(super) const PHOTON_PERSISTENT_DISK_VOLUME: Members =
    &[required("pdID", Text), omitted("fsType", Text)];

pub(super) const PORTWORX_VOLUME: Members =
    &[required("volumeID", Text), omitted("fsType", Text), omitted("readOnly", Flag)];

pub(super) const SCALE_IO_VOLUME: Members = &[
    required("gateway", Text),
    required("system", Text),
    nullable("secretRef", Struct(LOCAL_OBJECT_REFERENCE)).required(),
    omitted("sslEnabled", Flag),
    omitted("protectionDomain", Text),
    omitted("storagePool", Text),
    omitted("storageMode", Text).or("ThinProvisioned"),
    omitted("volumeName", Text),
    omitted("fsType", Text).or("xfs"),
    omitted("readOnly", Flag),
];

pub(super) const STORAGE_OS_VOLUME: Members = &[
    omitted("volumeName", Text),
    omitted("volumeNamespace", Text),
    omitted("fsType", Text),
    omitted("readOnly", Flag),
    pointer("secretRef", Struct(LOCAL_OBJECT_REFERENCE)),
];
