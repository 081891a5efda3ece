//! Kubernetes Events, for `kubectl describe` and `kubectl get events`.

use ebbtide_engine::model::{Meta, Name};
use ebbtide_engine::{Eviction, NodeRef};
use ebbtide_remote::{Fault, wall_time};
use http::Method;
use serde_json::json;

use crate::api::{escaped, stamp};
use crate::{Api, Kind};

/// Where the Events of objects that have no namespace must go.
const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, Debug)]
pub struct Report {
    pub regarding: Regarding,
    pub component: &'static str,
    pub is_warning: bool,
    /// In UpperCamelCase.
    pub reason: Name,
    pub message: String,
}

#[derive(Clone, Debug)]
pub enum Regarding {
    Pod(Eviction),
    Node(NodeRef),
    /// A daemon or a Setting.
    Object(Kind, Meta),
    /// It is no object of the cluster, but `kubectl get events` lists it all the same.
    NodeGroup(Name),
    Lease {
        namespace: String,
        name: String,
    },
}

impl Api {
    pub async fn post_event(&self, report: &Report) -> Result<(), Fault> {
        let object = match &report.regarding {
            Regarding::Node(node) => {
                json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid.to_string()})
            }
            Regarding::Pod(pod) => json!({
                "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid.to_string(),
            }),
            Regarding::Object(kind, meta) => json!({
                "apiVersion": kind.api_version(), "kind": kind.name,
                "namespace": meta.namespace, "name": meta.name, "uid": meta.uid.to_string(),
            }),
            Regarding::NodeGroup(name) => json!({"kind": "NodeGroup", "name": name}),
            Regarding::Lease { namespace, name } => json!({
                "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "namespace": namespace, "name": name,
            }),
        };
        let namespace = escaped(object["namespace"].as_str().unwrap_or(DEFAULT_NAMESPACE));
        let now = stamp(wall_time());
        let event = json!({
            "metadata": {"generateName": "ebbtide."},
            "involvedObject": object,
            "type": if report.is_warning { "Warning" } else { "Normal" },
            "reason": report.reason,
            "message": report.message,
            "source": {"component": report.component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        self.write(Method::POST, &format!("/api/v1/namespaces/{namespace}/events"), &event).await
    }
}
