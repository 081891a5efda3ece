//! The objects that are made from a template's body, which the engine never sees. Each function
//! takes the daemon or the revision as the API server sent it.

use ebbtide_engine::NewPod;
use ebbtide_engine::model::{DAEMON_LABEL, DAEMON_TOLERATIONS, TaintEffect};
use serde_json::{Map, Value, json};

use super::{NODE_HASH, OVERRIDES, TEMPLATE_HASH};
use crate::crds::{GROUP_VERSION, Resource};
use crate::manifests::selectors::REQUIRED;

const DAEMON_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
/// This annotation holds a second copy of the whole spec.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The value under `keys`, making maps on the way. Unlike indexing, it cannot panic.
fn place<'a>(value: &'a mut Value, keys: &[&str]) -> &'a mut Value {
    keys.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Value::Object(Map::new());
        }
        &mut value[key]
    })
}

fn list<'a>(value: &'a mut Value, keys: &[&str]) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    place(value, keys).as_array_mut().into_iter().flatten()
}

fn append(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    let earlier = list.as_array_mut().map(std::mem::take).unwrap_or_default();
    *list = earlier.into_iter().chain(items).collect();
}

/// The metadata of an object that `owner` controls, with the labels and annotations of `like`.
fn metadata(resource: Resource, owner: &Value, like: &Value, hash: &str) -> Value {
    let (owner, like) = (&owner["metadata"], &like["metadata"]);
    let mut meta = json!({
        "namespace": owner["namespace"],
        "labels": like["labels"],
        "annotations": like["annotations"],
        "ownerReferences": [{
            "apiVersion": GROUP_VERSION, "kind": resource.kind(), "name": owner["name"], "uid": owner["uid"],
            "controller": true, "blockOwnerDeletion": true,
        }],
    });
    *place(&mut meta, &["annotations", TEMPLATE_HASH]) = hash.into();
    meta["annotations"].as_object_mut().map(|annotations| annotations.remove(LAST_APPLIED));
    meta
}

pub fn revision_body(daemon: &Value, name: &str, hash: &str) -> Value {
    let (mut meta, spec) = (metadata(Resource::Daemon, daemon, daemon, hash), &daemon["spec"]);
    let daemon_name = daemon["metadata"]["name"].as_str().unwrap_or_default();
    (meta["name"], meta["generateName"]) = (name.into(), format!("{daemon_name}-").into());
    *place(&mut meta, &["labels", DAEMON_LABEL]) = daemon_name.into();
    let mut spec = json!({"template": spec["template"], "selector": spec["selector"], "templateGeneration": hash});
    spec.pointer_mut("/template/metadata")
        .and_then(Value::as_object_mut)
        .map(|meta| meta.remove("name"));
    json!({"apiVersion": GROUP_VERSION, "kind": Resource::Revision.kind(), "metadata": meta, "spec": spec})
}

/// The PodTemplate from which cluster-autoscaler learns of a daemon.
pub fn mirror_body(daemon: &Value, hash: &str) -> Value {
    let mut meta = metadata(Resource::Daemon, daemon, daemon, hash);
    meta["name"] = daemon["metadata"]["name"].clone();
    *place(&mut meta, &["labels", DAEMON_POD]) = "true".into();
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": meta, "template": daemon["spec"]["template"]})
}

/// A pod of the daemon's template, for the API server to judge in a dry run.
pub fn trial_pod_body(daemon: &Value) -> Value {
    let template = &daemon["spec"]["template"];
    let mut meta = metadata(Resource::Daemon, daemon, template, "");
    meta["generateName"] =
        format!("{}-", daemon["metadata"]["name"].as_str().unwrap_or_default()).into();
    *place(&mut meta, &["labels", DAEMON_LABEL]) = daemon["metadata"]["name"].clone();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": template["spec"]})
}

pub fn pod_body(revision: &Value, pod: &NewPod) -> Value {
    let template = &revision["spec"]["template"];
    let mut meta = metadata(Resource::Revision, revision, template, &pod.template_hash);
    (meta["name"], meta["generateName"]) = (json!(pod.name), format!("{}-", pod.revision).into());
    meta["finalizers"] = template["metadata"]["finalizers"].clone();
    pod.labels().for_each(|(key, value)| *place(&mut meta, &["labels", key]) = json!(value));
    let parsed = |json: &str| serde_json::from_str(json).unwrap_or_default();
    let overrides: Map<String, Value> = pod
        .overrides
        .iter()
        .map(|(name, resources)| (name.to_string(), parsed(&resources.json)))
        .collect();
    meta["annotations"][DAEMON_POD] = "true".into();
    meta["annotations"][OVERRIDES] = json!(overrides).to_string().into();
    pod.node_hash.iter().for_each(|hash| meta["annotations"][NODE_HASH] = json!(hash));

    let mut spec = template["spec"].clone();
    for container in list(&mut spec, &["containers"]) {
        if let Some(resources) = container["name"].as_str().and_then(|name| overrides.get(name)) {
            container["resources"] = resources.clone();
        }
    }
    let own = pod.tolerated.iter().map(|key| (&**key, TaintEffect::NoSchedule));
    let tolerations = DAEMON_TOLERATIONS.into_iter().chain(own);
    append(
        place(&mut spec, &["tolerations"]),
        tolerations
            .map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect})),
    );
    spec["nodeName"] = json!(pod.is_bound.then_some(&pod.node));
    if !pod.is_bound {
        pin(&mut spec, &pod.node);
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})
}

/// Makes every required node affinity term select only this node.
fn pin(spec: &mut Value, node: &str) {
    let terms = place(spec, &["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"]);
    if terms.as_array().is_none_or(Vec::is_empty) {
        *terms = json!([{}]);
    }
    for term in list(terms, &[]) {
        *place(term, &["matchFields"]) =
            json!([{"key": "metadata.name", "operator": "In", "values": [node]}]);
    }
}
