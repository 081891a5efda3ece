//! Small objects and configs, for the tests to build on.

use serde_json::{Value, json};

use crate::import::{Outcome, outcome};

pub(crate) const CREATED: &str = "2026-03-01T00:00:00Z";

/// `base` deep-merged with `more`.
pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    match more {
        Value::Object(entries) if base.is_object() => {
            for (key, value) in entries {
                base[&key] = merged(base[&key].take(), value);
            }
            base
        }
        other => other,
    }
}

/// A node with 4 cores. `pool` is its label, unless that is empty.
pub(crate) fn node(name: &str, pool: &str, more: Value) -> Value {
    let mut node = json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "creationTimestamp": CREATED, "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": {"cpu": 4, "memory": "16Gi"}},
    });
    if !pool.is_empty() {
        node["metadata"]["labels"]["pool"] = pool.into();
    }
    merged(node, more)
}

/// A pod whose owner's name is the pod's up to the first `-`. `host` and `owner` may be empty.
pub(crate) fn pod(name: &str, host: &str, owner: &str, cpu: &str, more: Value) -> Value {
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "creationTimestamp": CREATED},
        "spec": {"nodeName": host, "containers": [{"resources": {"requests": {"cpu": cpu}}}]},
    });
    let owner_name = if owner == "Node" { host } else { name.split('-').next().unwrap() };
    if !owner.is_empty() {
        pod["metadata"]["ownerReferences"] =
            json!([{"kind": owner, "name": owner_name, "controller": true}]);
    }
    if owner == "DaemonSet" {
        let term =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]});
        pod["spec"]["affinity"] = required(json!([term]));
    }
    merged(pod, more)
}

pub(crate) fn required(terms: Value) -> Value {
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

pub(crate) fn packing(name: &str) -> Value {
    json!({
        "name": name, "label_key": "pool", "label_value": name, "cloud_provider_group_name": name,
        "max_nodes": 30, "policy": "packing",
    })
}

pub(crate) fn thresholds(name: &str) -> Value {
    let own = json!({
        "policy": "threshold", "slow_node_removal_rate": 2, "fast_node_removal_rate": 5,
        "taint_lower_capacity_threshold_percent": 10, "taint_upper_capacity_threshold_percent": 40,
        "scale_up_threshold_percent": 70, "scale_up_cool_down_period": "2m",
        "soft_delete_grace_period": "1m", "hard_delete_grace_period": "2h",
    });
    merged(packing(name), own)
}

pub(crate) fn config(groups: &[Value]) -> String {
    json!({"node_groups": groups}).to_string()
}

pub(crate) fn list(items: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

pub(crate) fn import_dump(items: &[Value]) -> Outcome {
    outcome(&[("dump.json", &list(items))], |_| ()).unwrap()
}

/// A Job's pod that ran for ten minutes, five hours after it was created.
pub(crate) fn finished(name: &str, host: &str, cpu: &str, more: Value) -> Value {
    let run = json!({"startedAt": "2026-03-01T05:00:00Z", "finishedAt": "2026-03-01T05:10:00Z"});
    let status =
        json!({"phase": "Succeeded", "containerStatuses": [{"state": {"terminated": run}}]});
    merged(pod(name, host, "Job", cpu, json!({"status": status})), more)
}
