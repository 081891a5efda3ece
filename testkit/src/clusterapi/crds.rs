//! Cluster API's four CRDs, with their `/scale` subresource and no real schema.

use reqwest::Method;
use serde_json::json;

use super::{API_GROUP, plural};
use crate::{Kube, eventually};

/// Serves only `version`.
pub async fn install(kube: &Kube, version: &str) {
    let kinds = ["MachineDeployment", "MachineSet", "MachinePool", "Machine"];
    for kind in kinds {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let mut served = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        if kind != "Machine" {
            let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
            served["subresources"] = json!({"scale": scale, "status": {}});
        }
        let definition = json!({
            "metadata": {"name": format!("{}.{API_GROUP}", plural(kind))},
            "spec": {"group": API_GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural(kind)}, "versions": [served]},
        });
        kube.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).await;
    }
    let collections = kinds.map(|kind| format!("/apis/{API_GROUP}/{version}/{}", plural(kind)));
    for path in collections.into_iter().chain([format!("/apis/{API_GROUP}")]) {
        eventually("Cluster API is served", async || {
            kube.call(Method::GET, &path, None).await.is_ok()
        })
        .await;
    }
}
