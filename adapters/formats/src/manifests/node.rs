use crate::input::{BadInput, Field};
use ebbtide_engine::model::{CPU, Node, Resources, Taint, TaintEffect};

use crate::manifests::metadata::{self, read_labels, text_or_empty};
use crate::manifests::notices::read_notices;

pub(crate) const EFFECTS: [(&str, TaintEffect); 3] = [
    ("NoSchedule", TaintEffect::NoSchedule),
    ("NoExecute", TaintEffect::NoExecute),
    ("PreferNoSchedule", TaintEffect::PreferNoSchedule),
];

/// The kubelet's default. Every real node reports its own.
pub(crate) const DEFAULT_MAX_PODS: u32 = 110;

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

/// A node's resources, and its limit on pods.
pub(crate) fn read_allocatable(field: Field<'_>) -> Result<(Resources, u32), BadInput> {
    let (mut resources, mut max_pods) = (Resources::default(), DEFAULT_MAX_PODS);
    for (name, amount) in field.entries()? {
        match name {
            "pods" => max_pods = u32::try_from(amount.quantity(1)?).unwrap_or(u32::MAX),
            CPU => resources.cpu = amount.quantity(1000)?.into(),
            _ => resources.set(name, amount.quantity(1)?.into()),
        }
    }
    Ok((resources, max_pods))
}

fn read_taint(field: Field<'_>) -> Result<Taint, BadInput> {
    Ok(Taint {
        key: field.map()?.get("key").name()?.into(),
        value: text_or_empty(field.get("value"))?.into(),
        effect: field.get("effect").choice(&EFFECTS)?,
    })
}
