//! Reading and changing one node. Each write holds only for the UID that it was meant for.

use std::sync::Arc;

use ebbtide_engine::NodeRef;
use ebbtide_engine::model::{Node, Object, Pod, Taint};
use ebbtide_manifests::{Stored, read_stored};
use ebbtide_remote::{Effect, Fault, retry};
use http::Method;
use serde_json::{Value, json};

use crate::api::{escaped, parse};
use crate::watch::Pages;
use crate::{Api, Kind};

fn path(node: &NodeRef) -> String {
    format!("/api/v1/nodes/{}", escaped(&node.name))
}

fn whole(stored: Stored) -> Result<Object, Fault> {
    let cause = stored.fault.map(|fault| fault.to_string()).unwrap_or_default();
    stored.object.ok_or_else(|| Fault::refused(format_args!("an object cannot be read: {cause}")))
}

impl Api {
    async fn raw_node(&self, node: &NodeRef) -> Result<Value, Fault> {
        let raw = self.get(&path(node)).await?;
        raw.filter(|raw| raw["metadata"]["uid"] == node.uid.to_string())
            .ok_or_else(|| Fault::refused("the node is gone"))
    }

    /// The node and its pods as they are now, whatever the watches have shown.
    pub async fn inspect(&self, node: &NodeRef) -> Result<(Arc<Node>, Vec<Pod>), Fault> {
        let (fields, mut pods) = (format!("spec.nodeName={}", node.name), Vec::new());
        let mut pages = Pages::new(self, Kind::POD, &fields);
        while let Some(page) = pages.next().await? {
            for stored in page {
                if let Object::Pod(pod) = whole(stored)? {
                    pods.push(Arc::unwrap_or_clone(pod));
                }
            }
        }
        let raw = self.raw_node(node).await?.to_string();
        match whole(read_stored(Kind::NODE.name, parse(&raw)?))? {
            Object::Node(node) => Ok((node, pods)),
            _ => Err(Fault::refused("the reply is no Node")),
        }
    }

    /// Removes the node's taints with this key, and sets `new`. Others' taints stay as they are.
    pub async fn replace_taint(
        &self,
        node: &NodeRef,
        key: &str,
        new: Option<&Taint>,
    ) -> Result<(), Fault> {
        retry(|| async {
            let raw = self.raw_node(node).await?;
            let old = raw["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
            let others = old.iter().filter(|taint| taint["key"] != key).cloned();
            let taints: Vec<Value> = others.chain(new.map(|taint| json!(taint))).collect();
            if taints == old {
                return Ok(());
            }
            let version = &raw["metadata"]["resourceVersion"];
            let patch =
                json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
            self.write(Method::PATCH, &path(node), &patch).await.map_err(|mut fault| {
                if fault.status == Some(409) {
                    fault.effect = Effect::Deferred;
                }
                fault
            })
        })
        .await
    }

    pub async fn delete_node(&self, node: &NodeRef) -> Result<(), Fault> {
        let options = json!({"preconditions": {"uid": node.uid.to_string()}});
        let path = path(node);
        match retry(|| self.write(Method::DELETE, &path, &options)).await {
            // It is gone, or its name is another's by now.
            Err(fault) if matches!(fault.status, Some(404 | 409)) => Ok(()),
            result => result,
        }
    }
}
