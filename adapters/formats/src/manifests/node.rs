use ebbtide_engine::model::Node;

use crate::input::{BadInput, Field};
use crate::manifests::metadata::{self, read_labels, text_or_empty};
use crate::manifests::notices::read_notices;
use crate::manifests::requests::read_allocatable;
use crate::manifests::taints::read_taint;

pub(crate) fn read_node(object: Field<'_>) -> Result<Node, BadInput> {
    let meta = object.get("metadata").map()?;
    let (spec, status) = (object.get("spec").map()?, object.get("status").map()?);
    let mut node = Node::default();
    node.name = meta.get("name").name()?.into();
    node.uid = metadata::uid(meta, &node.name)?;
    node.created = metadata::time(meta.get("creationTimestamp"))?;
    node.labels = read_labels(meta.get("labels"))?;
    for (key, value) in meta.get("annotations").entries()? {
        if Node::reads_annotation(key) {
            node.annotations.set(key, text_or_empty(value)?);
        }
    }
    node.notices = read_notices(meta.get("annotations"));
    node.overrides = crate::manifests::daemons::read_node_overrides(meta.get("annotations"))?;
    node.boot_id = text_or_empty(status.get("nodeInfo").get("bootID"))?.into();
    node.has_attachments = status.get("volumesAttached").items()?.next().is_some();
    node.provider_id = text_or_empty(spec.get("providerID"))?.into();
    node.taints = spec.get("taints").each(read_taint)?;
    node.cordoned = spec.get("unschedulable").or(false, Field::flag)?;

    let allocatable = Some(status.get("allocatable")).filter(|field| field.is_present());
    (node.allocatable, node.max_pods) =
        read_allocatable(allocatable.unwrap_or(status.get("capacity")))?;
    match metadata::condition(status, "Ready")? {
        Some(ready) => {
            node.ready = metadata::is_true(ready);
            node.ready_changed = metadata::time(ready.get("lastTransitionTime"))?;
        }
        None => node.ready = !metadata::is_stored(meta),
    }
    Ok(node)
}
