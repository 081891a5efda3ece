//! What all objects have: names, labels, owners and times.

use ebbtide_engine::WallTime;
use ebbtide_engine::model::{Labels, Name, Namespace, Owner, OwnerKind, Uid};

use crate::input::{BadInput, Field};

/// A map of labels or annotations.
pub fn read_labels(field: Field<'_>) -> Result<Labels, BadInput> {
    field.entries()?.map(|(key, value)| Ok((key, text_or_empty(value)?))).collect()
}

pub(crate) fn text_or_empty(field: Field<'_>) -> Result<&str, BadInput> {
    field.or("", Field::text)
}

/// Kubernetes makes no difference between absent and empty text.
pub(crate) fn optional_name(field: Field<'_>) -> Result<Option<Name>, BadInput> {
    Ok(Some(text_or_empty(field)?).filter(|text| !text.is_empty()).map(Name::from))
}

pub(crate) fn names(field: Field<'_>) -> Result<Vec<Name>, BadInput> {
    field.each(|item| text_or_empty(item).map(Name::from))
}

pub(crate) fn time(field: Field<'_>) -> Result<Option<WallTime>, BadInput> {
    Ok(field.optional(Field::instant)?.map(WallTime::from_millis))
}

pub(crate) fn namespace(metadata: Field<'_>) -> Result<Name, BadInput> {
    Ok(optional_name(metadata.get("namespace"))?.unwrap_or_else(|| "default".into()))
}

/// A hand-written object has no UID, so its name serves.
pub(crate) fn uid(metadata: Field<'_>, full_name: &str) -> Result<Uid, BadInput> {
    Ok(optional_name(metadata.get("uid"))?.as_deref().unwrap_or(full_name).into())
}

/// Whether an API server has stored the object, and so has filled in its defaults.
pub(crate) fn is_stored(metadata: Field<'_>) -> bool {
    metadata.get("uid").is_present()
}

/// The owner that is a DaemonSet, if there is one, and otherwise the controlling owner.
pub(crate) fn owner(metadata: Field<'_>) -> Result<Option<Owner>, BadInput> {
    let owners = metadata.get("ownerReferences").each(|reference| {
        let kind = match reference.map()?.get("kind").name()? {
            "DaemonSet" => OwnerKind::DaemonSet,
            "ExtendedDaemonSetReplicaSet" => OwnerKind::Revision,
            "Job" => OwnerKind::Job,
            "ReplicaSet" | "ReplicationController" | "Deployment" => OwnerKind::ReplicaSet,
            "StatefulSet" => OwnerKind::StatefulSet,
            "Node" => OwnerKind::Node,
            _ => OwnerKind::Other,
        };
        let rank =
            (kind == OwnerKind::DaemonSet, reference.get("controller").or(false, Field::flag)?);
        Ok((rank, Owner { kind, name: text_or_empty(reference.get("name"))?.into() }))
    })?;
    Ok(owners.into_iter().max_by_key(|(rank, _)| *rank).map(|(_, owner)| owner))
}

/// The condition of this type in an object's status.
pub(crate) fn condition<'a>(status: Field<'a>, kind: &str) -> Result<Option<Field<'a>>, BadInput> {
    let conditions = status.get("conditions").each(Field::map)?;
    Ok(conditions.into_iter().find(|condition| condition.get("type").is(kind)))
}

/// An unquoted `True` is a YAML boolean.
pub(crate) fn is_true(condition: Field<'_>) -> bool {
    condition.get("status").text().is_ok_and(|status| status.eq_ignore_ascii_case("true"))
}

pub(crate) fn read_namespace(metadata: Field<'_>) -> Result<Namespace, BadInput> {
    let mut namespace = Namespace::default();
    namespace.name = metadata.get("name").name()?.into();
    namespace.labels = read_labels(metadata.get("labels"))?;
    namespace.labels.set("kubernetes.io/metadata.name", namespace.name.clone());
    Ok(namespace)
}
