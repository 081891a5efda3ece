//! Containers' resources: a template's, a Setting's, or those in a Node's annotations.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Name, NodeOverrides, Overrides, Requirements};
use serde_json::{Map, Value, json};

use crate::crds::md5_hex;
use crate::input::{BadInput, Document, Field};
use crate::manifests::metadata::text_or_empty;
use crate::manifests::requests::{read_list, rounded_up};

/// `NAMESPACE.DAEMON.CONTAINER` follows it. Only the daemon's name can have dots.
const NODE_ANNOTATIONS: &str = "resources.extendeddaemonset.datadoghq.com/";

fn read_requirements(field: Field<'_>) -> Result<Requirements, BadInput> {
    let mut read = Requirements::default();
    (read.requests, read.limits) =
        (read_list(field.map()?.get("requests"))?, read_list(field.get("limits"))?);
    let mut needs = read.limits.clone();
    field.get("requests").entries()?.for_each(|(name, _)| needs.set(name, read.requests.get(name)));
    read.needs = rounded_up(&needs);
    Ok(read)
}

/// The resources of a pod spec's regular containers.
pub(super) fn read_containers(spec: Field<'_>) -> Result<Overrides, BadInput> {
    let containers = spec.get("containers").items()?;
    containers
        .map(|c| Ok((text_or_empty(c.get("name"))?.into(), read_requirements(c.get("resources"))?)))
        .collect()
}

pub(super) fn read_override(field: Field<'_>) -> Result<Requirements, BadInput> {
    let (mut read, mut body) =
        (read_requirements(field.only(&["requests", "limits", "claims"])?)?, Map::new());
    for (name, limit) in field.get("limits").entries()? {
        if read.limits.get(name) < read.requests.get(name) {
            return Err(limit.expected("at least the request"));
        }
    }
    let texts = |map: Field<'_>| -> Result<Value, BadInput> {
        map.entries()?.map(|(name, amount)| Ok((name, amount.text()?.trim()))).collect()
    };
    for list in ["requests", "limits"].into_iter().filter(|list| field.get(list).is_present()) {
        body.insert(list.into(), texts(field.get(list))?);
    }
    if field.get("claims").is_present() {
        body.insert("claims".into(), json!(field.get("claims").each(texts)?));
    }
    read.json = Value::Object(body).to_string().into();
    Ok(read)
}

fn parse_json(name: &str, text: &str) -> Result<Document, BadInput> {
    let value = serde_json::from_str(text)
        .map_err(|error| BadInput::new(name, format_args!("is not JSON: {error}")))?;
    Ok(Document::new(name, value))
}

/// Parses the annotation that `pod_body` writes.
pub(super) fn parse_overrides(text: &str) -> Result<Overrides, BadInput> {
    let document = parse_json("overrides", text)?;
    document
        .root()
        .entries()?
        .map(|(name, field)| Ok((name.into(), read_requirements(field)?)))
        .collect()
}

/// Returns the overrides by daemon, keyed as `namespace/name`.
pub(crate) fn read_node_overrides(
    annotations: Field<'_>,
) -> Result<BTreeMap<Name, NodeOverrides>, BadInput> {
    let mut by_daemon = BTreeMap::<Name, (Vec<String>, NodeOverrides)>::new();
    for (key, value) in annotations.entries()? {
        let parts = key.strip_prefix(NODE_ANNOTATIONS).and_then(|rest| rest.split_once('.'));
        let Some((namespace, (daemon, container))) =
            parts.and_then(|(ns, rest)| Some((ns, rest.rsplit_once('.')?)))
        else {
            continue;
        };
        let (lines, read) = by_daemon.entry(format!("{namespace}/{daemon}").into()).or_default();
        let text = text_or_empty(value)?;
        lines.push(format!("{key}={text}"));
        match parse_json(key, text).and_then(|document| read_override(document.root())) {
            Ok(resources) => drop(read.containers.insert(container.into(), resources)),
            Err(fault) => drop(read.fault.get_or_insert_with(|| fault.to_string().into())),
        }
    }
    let hashed = by_daemon.into_iter().map(|(daemon, (mut lines, mut read))| {
        lines.sort();
        read.hash = md5_hex(&lines.concat()).into();
        (daemon, read)
    });
    Ok(hashed.collect())
}
