//! The label that takes a Node out of external load balancers, and whether the cluster has any.

use ebbtide_engine::NodeRef;
use ebbtide_engine::model::{LOAD_BALANCER_EXCLUSION_LABEL, OUR_EXCLUSION, Object};
use ebbtide_remote::Fault;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::parse;
use crate::pages::{PAGE_SIZE, Pages};
use crate::{Api, Kind};

#[derive(Deserialize)]
struct Service {
    spec: ServiceSpec,
}

#[derive(Deserialize)]
struct ServiceSpec {
    #[serde(default, rename = "type")]
    kind: String,
}

/// What a write to a Node does about our label.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exclusion {
    Set,
    /// Sets the label if the node is draining, and never removes it: the node may be terminating.
    SetIfDraining,
    /// Sets the label if the node is draining, and removes it if not.
    Reconcile,
}

/// A merge patch for the labels of `raw`, if it needs one. A value that is not ours is left alone.
pub(crate) fn label_patch(raw: &Value, exclusion: Exclusion) -> Option<Value> {
    let is_wanted = exclusion == Exclusion::Set
        || matches!(Kind::NODE.read(raw), Ok(Object::Node(node)) if node.is_being_drained());
    match raw["metadata"]["labels"][LOAD_BALANCER_EXCLUSION_LABEL].as_str() {
        None if is_wanted => Some(json!({LOAD_BALANCER_EXCLUSION_LABEL: OUR_EXCLUSION})),
        Some(OUR_EXCLUSION) if !is_wanted && exclusion == Exclusion::Reconcile => {
            Some(json!({LOAD_BALANCER_EXCLUSION_LABEL: null}))
        }
        _ => None,
    }
}

impl Api {
    pub async fn exclude_from_load_balancers(&self, node: &NodeRef) -> Result<(), Fault> {
        self.edit_node(node, Exclusion::Set, |_| {}).await
    }

    /// Sets our label if the node is draining, and removes it if not.
    pub async fn reconcile_exclusion(&self, node: &NodeRef) -> Result<(), Fault> {
        self.edit_node(node, Exclusion::Reconcile, |_| {}).await
    }

    /// Whether any Service takes traffic from outside through the nodes.
    pub async fn has_load_balancers(&self) -> Result<bool, Fault> {
        let is_external =
            |service: &Service| matches!(&*service.spec.kind, "LoadBalancer" | "NodePort");
        let params = ListParams::default().limit(PAGE_SIZE);
        let mut pages = Pages::new(self, Kind::SERVICE.requests(None), params, |item| parse(item));
        while let Some(services) = pages.next().await? {
            if services.iter().any(is_external) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_taint_leaves_our_label_on_a_node_that_is_being_terminated() {
        let labels = json!({LOAD_BALANCER_EXCLUSION_LABEL: OUR_EXCLUSION});
        let raw = json!({"metadata": {"name": "a", "labels": labels}});
        assert_eq!(label_patch(&raw, Exclusion::SetIfDraining), None);
        let removal = json!({LOAD_BALANCER_EXCLUSION_LABEL: null});
        assert_eq!(label_patch(&raw, Exclusion::Reconcile), Some(removal));
    }
}
