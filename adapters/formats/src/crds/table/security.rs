//! What a pod and its containers may do.

use crate::crds::member::Kind::*;
use crate::crds::member::{Members, omitted, pointer, required};

pub(super) const POD_SECURITY_CONTEXT: Members = &[
    pointer("seLinuxOptions", Struct(SELINUX_OPTIONS)),
    pointer("windowsOptions", Struct(WINDOWS_SECURITY_CONTEXT_OPTIONS)),
    pointer("runAsUser", Int64),
    pointer("runAsGroup", Int64),
    pointer("runAsNonRoot", Flag),
    omitted("supplementalGroups", List(&Int64)),
    pointer("supplementalGroupsPolicy", Text),
    pointer("fsGroup", Int64),
    omitted("sysctls", List(&Struct(SYSCTL))),
    pointer("fsGroupChangePolicy", Text),
    pointer("seccompProfile", Struct(SECCOMP_PROFILE)),
    pointer("appArmorProfile", Struct(APP_ARMOR_PROFILE)),
    pointer("seLinuxChangePolicy", Text),
];

const SELINUX_OPTIONS: Members =
    &[omitted("user", Text), omitted("role", Text), omitted("type", Text), omitted("level", Text)];

const WINDOWS_SECURITY_CONTEXT_OPTIONS: Members = &[
    pointer("gmsaCredentialSpecName", Text),
    pointer("gmsaCredentialSpec", Text),
    pointer("runAsUserName", Text),
    pointer("hostProcess", Flag),
];

const SYSCTL: Members = &[required("name", Text), required("value", Text)];

const SECCOMP_PROFILE: Members = &[required("type", Text), pointer("localhostProfile", Text)];

const APP_ARMOR_PROFILE: Members = &[required("type", Text), pointer("localhostProfile", Text)];

pub(super) const SECURITY_CONTEXT: Members = &[
    pointer("capabilities", Struct(CAPABILITIES)),
    pointer("privileged", Flag),
    pointer("seLinuxOptions", Struct(SELINUX_OPTIONS)),
    pointer("windowsOptions", Struct(WINDOWS_SECURITY_CONTEXT_OPTIONS)),
    pointer("runAsUser", Int64),
    pointer("runAsGroup", Int64),
    pointer("runAsNonRoot", Flag),
    pointer("readOnlyRootFilesystem", Flag),
    pointer("allowPrivilegeEscalation", Flag),
    pointer("procMount", Text),
    pointer("seccompProfile", Struct(SECCOMP_PROFILE)),
    pointer("appArmorProfile", Struct(APP_ARMOR_PROFILE)),
];

const CAPABILITIES: Members = &[omitted("add", List(&Text)), omitted("drop", List(&Text))];
