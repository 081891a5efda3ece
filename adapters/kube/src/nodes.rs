//! Reading and changing one node. No write affects a new Node that has reused the name.

use std::sync::Arc;

use ebbtide_engine::NodeRef;
use ebbtide_engine::model::{Announcement, Name, Node, Object, Pod, Taint};
use ebbtide_formats::manifests::{NOTICES_ANNOTATION, write_notices};
use ebbtide_remote::{Fault, retry};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::kinds::whole;
use crate::load_balancers::{Exclusion, label_patch};
use crate::objects::if_uid_is;
use crate::pages::Pages;
use crate::{Api, Kind};

const CONFLICTS_IN_A_ROW: u32 = 3;

impl Api {
    async fn raw_node(&self, node: &NodeRef) -> Result<Value, Fault> {
        let raw = self.get::<Value>(Kind::NODE.requests(None), &node.name).await?;
        raw.filter(|raw| raw["metadata"]["uid"] == node.uid.to_string())
            .ok_or_else(|| Fault::refused("the node is gone"))
    }

    /// The node and its pods as they are now, whatever the watches have shown.
    pub async fn inspect(&self, node: &NodeRef) -> Result<(Arc<Node>, Vec<Pod>), Fault> {
        let mut pods = Vec::new();
        let mut pages = Pages::lean(self, Kind::POD, &format!("spec.nodeName={}", node.name));
        while let Some(page) = pages.next().await? {
            for stored in page {
                if let Object::Pod(pod) = whole(stored)? {
                    pods.push(Arc::unwrap_or_clone(pod));
                }
            }
        }
        match Kind::NODE.read(&self.raw_node(node).await?)? {
            Object::Node(node) => Ok((node, pods)),
            _ => Err(Fault::refused("the reply is no Node")),
        }
    }

    /// Whether any Node has this provider ID now. A Node that cannot be read is an error.
    pub async fn has_node_for(&self, provider_id: &str) -> Result<bool, Fault> {
        let mut pages = Pages::lean(self, Kind::NODE, "");
        while let Some(page) = pages.next().await? {
            for stored in page {
                if matches!(whole(stored)?, Object::Node(node) if node.provider_id == provider_id) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Removes the node's taints with this key, and sets `new`. Others' taints stay as they are.
    pub async fn replace_taint(
        &self,
        node: &NodeRef,
        key: &str,
        new: Option<&Taint>,
    ) -> Result<(), Fault> {
        let edit = |taints: &mut Vec<Value>| {
            taints.retain(|taint| taint["key"] != key);
            taints.extend(new.map(|taint| json!(taint)));
        };
        let exclusion = if new.is_some() { Exclusion::SetIfDraining } else { Exclusion::Reconcile };
        self.edit_node(node, exclusion, edit).await
    }

    /// Edits the taints. The same write updates our load balancer exclusion label, so that a crash
    /// cannot leave a drain's taint without the label.
    pub(crate) async fn edit_node(
        &self,
        node: &NodeRef,
        exclusion: Exclusion,
        edit: impl Fn(&mut Vec<Value>),
    ) -> Result<(), Fault> {
        retry(|| async {
            let mut conflicts = 0;
            loop {
                match self.try_to_edit_node(node, exclusion, &edit).await {
                    // Others write to Nodes all the time, and a notice cannot wait for a back-off.
                    Err(fault) if fault.status == Some(409) && conflicts < CONFLICTS_IN_A_ROW => {
                        conflicts += 1
                    }
                    result => return result,
                }
            }
        })
        .await
    }

    async fn try_to_edit_node(
        &self,
        node: &NodeRef,
        exclusion: Exclusion,
        edit: impl Fn(&mut Vec<Value>),
    ) -> Result<(), Fault> {
        let mut raw = self.raw_node(node).await?;
        let old = raw["spec"]["taints"].as_array().cloned().unwrap_or_default();
        let mut taints = old.clone();
        edit(&mut taints);
        if let Some(spec) = raw["spec"].as_object_mut() {
            spec.insert("taints".into(), json!(taints));
        }
        let version = &raw["metadata"]["resourceVersion"];
        let mut patch =
            json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
        match label_patch(&raw, exclusion) {
            Some(labels) => patch["metadata"]["labels"] = labels,
            None if taints == old => return Ok(()),
            None => {}
        }
        self.patch(Kind::NODE, None, &node.name, &patch).await
    }

    /// Writes the notices, and gives the annotation `flag` its value. A UID cannot be changed, so
    /// naming it makes this fail on another node of that name.
    pub async fn announce(
        &self,
        node: &NodeRef,
        notices: &[Announcement],
        flag: Option<&(Name, bool)>,
    ) -> Result<(), Fault> {
        let mut annotations = json!({NOTICES_ANNOTATION: write_notices(notices)});
        if let Some((key, value)) = flag {
            annotations[&**key] = json!(value.to_string());
        }
        let patch = json!({"metadata": {"uid": node.uid.to_string(), "annotations": annotations}});
        let nodes = self.dynamic(Kind::NODE, None);
        self.write(nodes.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch))).await?;
        // The label has a write of its own, which can lose a race without holding up the notices.
        if let Err(fault) = self.reconcile_exclusion(node).await {
            tracing::warn!("the node's load balancer exclusion label was not updated: {fault}");
        }
        Ok(())
    }

    /// `None` if there is no Node of this name.
    pub async fn find_node(&self, name: &str) -> Result<Option<NodeRef>, Fault> {
        let raw = self.get::<Value>(Kind::NODE.requests(None), name).await?;
        match raw.map(|raw| Kind::NODE.read(&raw)).transpose()? {
            Some(Object::Node(node)) => Ok(Some(node.as_ref().into())),
            _ => Ok(None),
        }
    }

    pub async fn delete_node(&self, node: &NodeRef) -> Result<(), Fault> {
        let nodes = self.dynamic(Kind::NODE, None);
        let params = if_uid_is(&node.uid);
        match retry(|| self.write(nodes.delete(&node.name, &params))).await {
            // The Node is gone, or a new Node has its name.
            Err(fault) if matches!(fault.status, Some(404 | 409)) => Ok(()),
            result => result,
        }
    }
}
