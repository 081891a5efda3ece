//! Catches typos in hand-written objects, which an API server would have refused and which
//! would otherwise change a result in silence.

use crate::input::{BadInput, Field};

/// Keys that are read, by the key of the map that holds them.
const KEYS: &[(&str, &[&str])] = &[
    ("", &["metadata", "spec", "status", "volumeBindingMode", "allowedTopologies"]),
    ("volumes", &["persistentVolumeClaim", "ephemeral"]),
    ("ports", &["hostPort", "hostIP", "protocol"]),
    ("topologySpreadConstraints", &["labelSelector", "minDomains", "whenUnsatisfiable"]),
    (
        crate::manifests::selectors::REQUIRED,
        &["labelSelector", "namespaces", "namespaceSelector", "nodeSelectorTerms"],
    ),
    ("labelSelector", &["matchLabels", "matchExpressions"]),
    ("template", &["metadata", "spec"]),
    ("metadata", &["namespace", "labels", "annotations", "ownerReferences", "creationTimestamp"]),
    (
        "spec",
        &[
            "affinity",
            "backoffLimit",
            "completions",
            "containers",
            "drivers",
            "initContainers",
            "maxUnavailable",
            "minAvailable",
            "nodeName",
            "nodeSelector",
            "overhead",
            "parallelism",
            "priority",
            "priorityClassName",
            "replicas",
            "resources",
            "storageClassName",
            "taints",
            "template",
            "terminationGracePeriodSeconds",
            "tolerations",
            "topologySpreadConstraints",
            "unschedulable",
            "volumeName",
            "volumes",
        ],
    ),
    ("status", &["allocatable", "capacity", "conditions", "phase"]),
    ("containers", &["image", "ports", "resources"]),
    ("initContainers", &["image", "ports", "resources", "restartPolicy"]),
    ("resources", &["requests", "limits"]),
    ("requests", RESOURCES),
    ("limits", RESOURCES),
    ("allocatable", &["cpu", "memory", "pods", "count"]),
    ("drivers", &["allocatable"]),
    ("affinity", &["nodeAffinity", "podAffinity", "podAntiAffinity"]),
    ("nodeAffinity", STRENGTHS),
    ("podAffinity", STRENGTHS),
    ("podAntiAffinity", STRENGTHS),
    ("tolerations", &["effect", "operator", "tolerationSeconds", "value"]),
];
const RESOURCES: &[&str] = &["cpu", "memory", "pods"];
const STRENGTHS: &[&str] =
    &[crate::manifests::selectors::REQUIRED, crate::manifests::selectors::PREFERRED];

pub(crate) fn check(object: Field<'_>) -> Result<(), BadInput> {
    check_under("", object)
}

fn check_under(parent: &str, field: Field<'_>) -> Result<(), BadInput> {
    let Some((_, known)) = KEYS.iter().find(|(name, _)| *name == parent) else { return Ok(()) };
    if field.is_list() {
        return field.items()?.try_for_each(|item| check_under(parent, item));
    }
    if known.contains(&"cpu") && field.get("gpu").is_present() {
        return Err(field
            .get("gpu")
            .error("is not a resource; expected a name such as nvidia.com/gpu"));
    }
    field.without_typos(known)?.entries()?.try_for_each(|(key, child)| check_under(key, child))
}
