//! A volume, and the sources that need no built-in storage driver.

use super::drivers::{
    AWS_ELASTIC_BLOCK_STORE_VOLUME, AZURE_DISK_VOLUME, AZURE_FILE_VOLUME, CEPH_FS_VOLUME,
    CINDER_VOLUME, FC_VOLUME, FLEX_VOLUME, FLOCKER_VOLUME, GCE_PERSISTENT_DISK_VOLUME,
    GIT_REPO_VOLUME, GLUSTERFS_VOLUME, ISCSI_VOLUME, NFS_VOLUME, PHOTON_PERSISTENT_DISK_VOLUME,
    PORTWORX_VOLUME, QUOBYTE_VOLUME, RBD_VOLUME, SCALE_IO_VOLUME, STORAGE_OS_VOLUME,
    VSPHERE_VIRTUAL_DISK_VOLUME,
};
use super::metadata::OBJECT_META;
use super::selectors::{
    LABEL_SELECTOR, LOCAL_OBJECT_REFERENCE, OBJECT_FIELD_SELECTOR, RESOURCE_FIELD_SELECTOR,
};
use crate::crds::member::Kind::*;
use crate::crds::member::{Members, always, nullable, omitted, pointer, required};

pub(super) const VOLUME: Members = &[
    required("name", Text),
    pointer("hostPath", Struct(HOST_PATH_VOLUME)),
    pointer("emptyDir", Struct(EMPTY_DIR_VOLUME)),
    pointer("gcePersistentDisk", Struct(GCE_PERSISTENT_DISK_VOLUME)),
    pointer("awsElasticBlockStore", Struct(AWS_ELASTIC_BLOCK_STORE_VOLUME)),
    pointer("gitRepo", Struct(GIT_REPO_VOLUME)),
    pointer("secret", Struct(SECRET_VOLUME)),
    pointer("nfs", Struct(NFS_VOLUME)),
    pointer("iscsi", Struct(ISCSI_VOLUME)),
    pointer("glusterfs", Struct(GLUSTERFS_VOLUME)),
    pointer("persistentVolumeClaim", Struct(PERSISTENT_VOLUME_CLAIM_VOLUME)),
    pointer("rbd", Struct(RBD_VOLUME)),
    pointer("flexVolume", Struct(FLEX_VOLUME)),
    pointer("cinder", Struct(CINDER_VOLUME)),
    pointer("cephfs", Struct(CEPH_FS_VOLUME)),
    pointer("flocker", Struct(FLOCKER_VOLUME)),
    pointer("downwardAPI", Struct(DOWNWARD_API_VOLUME)),
    pointer("fc", Struct(FC_VOLUME)),
    pointer("azureFile", Struct(AZURE_FILE_VOLUME)),
    pointer("configMap", Struct(CONFIG_MAP_VOLUME)),
    pointer("vsphereVolume", Struct(VSPHERE_VIRTUAL_DISK_VOLUME)),
    pointer("quobyte", Struct(QUOBYTE_VOLUME)),
    pointer("azureDisk", Struct(AZURE_DISK_VOLUME)),
    pointer("photonPersistentDisk", Struct(PHOTON_PERSISTENT_DISK_VOLUME)),
    pointer("projected", Struct(PROJECTED_VOLUME)),
    pointer("portworxVolume", Struct(PORTWORX_VOLUME)),
    pointer("scaleIO", Struct(SCALE_IO_VOLUME)),
    pointer("storageos", Struct(STORAGE_OS_VOLUME)),
    pointer("csi", Struct(CSI_VOLUME)),
    pointer("ephemeral", Struct(EPHEMERAL_VOLUME)),
    pointer("image", Struct(IMAGE_VOLUME)),
];

const HOST_PATH_VOLUME: Members = &[required("path", Text), pointer("type", Text)];

const EMPTY_DIR_VOLUME: Members = &[omitted("medium", Text), pointer("sizeLimit", Quantity)];

const SECRET_VOLUME: Members = &[
    omitted("secretName", Text),
    omitted("items", List(&Struct(KEY_TO_PATH))),
    pointer("defaultMode", Int32),
    pointer("optional", Flag),
];

const KEY_TO_PATH: Members =
    &[required("key", Text), required("path", Text), pointer("mode", Int32)];

const PERSISTENT_VOLUME_CLAIM_VOLUME: Members =
    &[required("claimName", Text), omitted("readOnly", Flag)];

const DOWNWARD_API_VOLUME: Members =
    &[omitted("items", List(&Struct(DOWNWARD_API_VOLUME_FILE))), pointer("defaultMode", Int32)];

const DOWNWARD_API_VOLUME_FILE: Members = &[
    required("path", Text),
    pointer("fieldRef", Struct(OBJECT_FIELD_SELECTOR)),
    pointer("resourceFieldRef", Struct(RESOURCE_FIELD_SELECTOR)),
    pointer("mode", Int32),
];

const CONFIG_MAP_VOLUME: Members = &[
    omitted("name", Text).or(""),
    omitted("items", List(&Struct(KEY_TO_PATH))),
    pointer("defaultMode", Int32),
    pointer("optional", Flag),
];

const PROJECTED_VOLUME: Members =
    &[always("sources", List(&Struct(VOLUME_PROJECTION))), pointer("defaultMode", Int32)];

const VOLUME_PROJECTION: Members = &[
    pointer("secret", Struct(SECRET_PROJECTION)),
    pointer("downwardAPI", Struct(DOWNWARD_API_PROJECTION)),
    pointer("configMap", Struct(CONFIG_MAP_PROJECTION)),
    pointer("serviceAccountToken", Struct(SERVICE_ACCOUNT_TOKEN_PROJECTION)),
    pointer("clusterTrustBundle", Struct(CLUSTER_TRUST_BUNDLE_PROJECTION)),
    pointer("podCertificate", Struct(POD_CERTIFICATE_PROJECTION)),
];

const SECRET_PROJECTION: Members = &[
    omitted("name", Text).or(""),
    omitted("items", List(&Struct(KEY_TO_PATH))),
    pointer("optional", Flag),
];

const DOWNWARD_API_PROJECTION: Members =
    &[omitted("items", List(&Struct(DOWNWARD_API_VOLUME_FILE)))];

const CONFIG_MAP_PROJECTION: Members = &[
    omitted("name", Text).or(""),
    omitted("items", List(&Struct(KEY_TO_PATH))),
    pointer("optional", Flag),
];

const SERVICE_ACCOUNT_TOKEN_PROJECTION: Members =
    &[omitted("audience", Text), pointer("expirationSeconds", Int64), required("path", Text)];

const CLUSTER_TRUST_BUNDLE_PROJECTION: Members = &[
    pointer("name", Text),
    pointer("signerName", Text),
    pointer("labelSelector", Struct(LABEL_SELECTOR)),
    pointer("optional", Flag),
    required("path", Text),
];

const POD_CERTIFICATE_PROJECTION: Members = &[
    omitted("signerName", Text).required(),
    omitted("keyType", Text).required(),
    pointer("maxExpirationSeconds", Int32),
    omitted("credentialBundlePath", Text),
    omitted("keyPath", Text),
    omitted("certificateChainPath", Text),
];

const CSI_VOLUME: Members = &[
    required("driver", Text),
    pointer("readOnly", Flag),
    pointer("fsType", Text),
    omitted("volumeAttributes", Map(&Text)),
    pointer("nodePublishSecretRef", Struct(LOCAL_OBJECT_REFERENCE)),
];

const EPHEMERAL_VOLUME: Members =
    &[pointer("volumeClaimTemplate", Struct(PERSISTENT_VOLUME_CLAIM_TEMPLATE))];

const PERSISTENT_VOLUME_CLAIM_TEMPLATE: Members = &[
    always("metadata", Struct(OBJECT_META)),
    required("spec", Struct(PERSISTENT_VOLUME_CLAIM_SPEC)),
];

const PERSISTENT_VOLUME_CLAIM_SPEC: Members = &[
    omitted("accessModes", List(&Text)),
    pointer("selector", Struct(LABEL_SELECTOR)),
    always("resources", Struct(VOLUME_RESOURCE_REQUIREMENTS)),
    omitted("volumeName", Text),
    pointer("storageClassName", Text),
    pointer("volumeMode", Text),
    pointer("dataSource", Struct(TYPED_LOCAL_OBJECT_REFERENCE)),
    pointer("dataSourceRef", Struct(TYPED_OBJECT_REFERENCE)),
    pointer("volumeAttributesClassName", Text),
];

const VOLUME_RESOURCE_REQUIREMENTS: Members =
    &[omitted("limits", Map(&Quantity)), omitted("requests", Map(&Quantity))];

const TYPED_LOCAL_OBJECT_REFERENCE: Members =
    &[nullable("apiGroup", Text), required("kind", Text), required("name", Text)];

const TYPED_OBJECT_REFERENCE: Members = &[
    nullable("apiGroup", Text),
    required("kind", Text),
    required("name", Text),
    pointer("namespace", Text),
];

const IMAGE_VOLUME: Members = &[omitted("reference", Text), omitted("pullPolicy", Text)];
