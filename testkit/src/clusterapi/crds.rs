//! Cluster API's four CRDs, with their `/scale` subresource and no real schema.

use reqwest::Method;
use serde_json::json;

use super::{API_GROUP, plural};
use crate::{Kube, eventually};

/// Serves only `version`.
pub async fn install(kube: &Kube, version: &str) {
    let kinds = ["MachineDeployment", "MachineSet", "MachinePool", "Machine"];
    for kind in kinds {
        let scale =
            json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        let subresources =
            if kind == "Machine" { json!({}) } else { json!({"scale": scale, "status": {}}) };
        kube.define([API_GROUP, version, kind, &plural(kind)], "Namespaced", subresources).await;
    }
    let collections = kinds.map(|kind| format!("/apis/{API_GROUP}/{version}/{}", plural(kind)));
    for path in collections.into_iter().chain([format!("/apis/{API_GROUP}")]) {
        eventually("Cluster API is served", async || {
            kube.call(Method::GET, &path, None).await.is_ok()
        })
        .await;
    }
}
