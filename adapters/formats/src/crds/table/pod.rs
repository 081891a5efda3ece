//! A pod template of Kubernetes 1.34.

use super::container::{CONTAINER, EPHEMERAL_CONTAINER, RESOURCE_REQUIREMENTS};
use super::metadata::TEMPLATE_META;
use super::placement::{AFFINITY, TOLERATION, TOPOLOGY_SPREAD_CONSTRAINT};
use super::security::POD_SECURITY_CONTEXT;
use super::selectors::LOCAL_OBJECT_REFERENCE;
use super::volume::VOLUME;
use crate::crds::member::Kind::*;
use crate::crds::member::{Members, always, omitted, pointer, required};

pub(crate) const POD_TEMPLATE_SPEC: Members =
    &[always("metadata", Struct(TEMPLATE_META)), always("spec", Struct(POD_SPEC))];

const POD_SPEC: Members = &[
    omitted("volumes", Keyed(VOLUME, &["name"])),
    omitted("initContainers", Keyed(CONTAINER, &["name"])),
    required("containers", Keyed(CONTAINER, &["name"])),
    omitted("ephemeralContainers", Keyed(EPHEMERAL_CONTAINER, &["name"])),
    omitted("restartPolicy", Text),
    pointer("terminationGracePeriodSeconds", Int64),
    pointer("activeDeadlineSeconds", Int64),
    omitted("dnsPolicy", Text),
    omitted("nodeSelector", Map(&Text)),
    omitted("serviceAccountName", Text),
    omitted("serviceAccount", Text),
    pointer("automountServiceAccountToken", Flag),
    omitted("nodeName", Text),
    omitted("hostNetwork", Flag),
    omitted("hostPID", Flag),
    omitted("hostIPC", Flag),
    pointer("shareProcessNamespace", Flag),
    pointer("securityContext", Struct(POD_SECURITY_CONTEXT)),
    omitted("imagePullSecrets", Keyed(LOCAL_OBJECT_REFERENCE, &["name"])),
    omitted("hostname", Text),
    omitted("subdomain", Text),
    pointer("affinity", Struct(AFFINITY)),
    omitted("schedulerName", Text),
    omitted("tolerations", List(&Struct(TOLERATION))),
    omitted("hostAliases", Keyed(HOST_ALIAS, &["ip"])),
    omitted("priorityClassName", Text),
    pointer("priority", Int32),
    pointer("dnsConfig", Struct(POD_DNS_CONFIG)),
    omitted("readinessGates", List(&Struct(POD_READINESS_GATE))),
    pointer("runtimeClassName", Text),
    pointer("enableServiceLinks", Flag),
    pointer("preemptionPolicy", Text),
    omitted("overhead", Map(&Quantity)),
    omitted(
        "topologySpreadConstraints",
        Keyed(TOPOLOGY_SPREAD_CONSTRAINT, &["topologyKey", "whenUnsatisfiable"]),
    ),
    pointer("setHostnameAsFQDN", Flag),
    pointer("os", Struct(POD_OS)),
    pointer("hostUsers", Flag),
    omitted("schedulingGates", Keyed(POD_SCHEDULING_GATE, &["name"])),
    omitted("resourceClaims", Keyed(POD_RESOURCE_CLAIM, &["name"])),
    pointer("resources", Struct(RESOURCE_REQUIREMENTS)),
    pointer("hostnameOverride", Text),
];

const HOST_ALIAS: Members = &[required("ip", Text), omitted("hostnames", List(&Text))];

const POD_DNS_CONFIG: Members = &[
    omitted("nameservers", List(&Text)),
    omitted("searches", List(&Text)),
    omitted("options", List(&Struct(POD_DNS_CONFIG_OPTION))),
];

const POD_DNS_CONFIG_OPTION: Members = &[omitted("name", Text), pointer("value", Text)];

const POD_READINESS_GATE: Members = &[required("conditionType", Text)];

const POD_OS: Members = &[required("name", Text)];

const POD_SCHEDULING_GATE: Members = &[required("name", Text)];

const POD_RESOURCE_CLAIM: Members = &[
    required("name", Text),
    pointer("resourceClaimName", Text),
    pointer("resourceClaimTemplateName", Text),
];
