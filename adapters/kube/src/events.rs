//! Kubernetes Events, for `kubectl describe` and `kubectl get events`.

use ebbtide_engine::model::{Meta, Name, Uid};
use ebbtide_engine::{Eviction, NodeRef};
use ebbtide_remote::Fault;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ObjectMeta, PostParams};

use crate::api::now;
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
    /// A node group is no Kubernetes object, but `kubectl get events` still lists its Events.
    NodeGroup(Name),
    Lease {
        namespace: String,
        name: String,
    },
}

impl Regarding {
    fn reference(&self) -> ObjectReference {
        let to = |kind: Kind, namespace: Option<&str>, name: &str, uid: &Uid| ObjectReference {
            api_version: Some(kind.resource().api_version),
            kind: Some(kind.name.into()),
            namespace: namespace.map(str::to_owned),
            name: Some(name.into()),
            uid: Some(uid.to_string()),
            ..ObjectReference::default()
        };
        match self {
            Self::Node(node) => to(Kind::NODE, None, &node.name, &node.uid),
            Self::Pod(pod) => to(Kind::POD, Some(&pod.namespace), &pod.name, &pod.uid),
            Self::Object(kind, meta) => to(*kind, Some(&meta.namespace), &meta.name, &meta.uid),
            Self::NodeGroup(name) => ObjectReference {
                kind: Some("NodeGroup".into()),
                name: Some(name.to_string()),
                ..ObjectReference::default()
            },
            Self::Lease { namespace, name } => ObjectReference {
                namespace: Some(namespace.clone()),
                name: Some(name.clone()),
                ..Lease::default().object_ref(&())
            },
        }
    }
}

impl Api {
    pub async fn post_event(&self, report: &Report) -> Result<(), Fault> {
        let now = Time(now());
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("ebbtide.".into()),
                ..ObjectMeta::default()
            },
            involved_object: report.regarding.reference(),
            type_: Some(if report.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(report.reason.to_string()),
            message: Some(report.message.clone()),
            source: Some(EventSource { component: Some(report.component.into()), host: None }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        let namespace = event.involved_object.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        self.write(self.namespaced(namespace).create(&PostParams::default(), &event)).await
    }
}
