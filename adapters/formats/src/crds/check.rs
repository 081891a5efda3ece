//! Validates an object against the table. Recursion follows the table, so its depth is bounded.

use std::collections::BTreeSet;

use crate::crds::member::{Kind, Members, flattened};
use crate::crds::scalar::{default_json, scalar_json};
use crate::input::{BadInput, Field};

pub(crate) fn check_object(members: Members, object: Field<'_>) -> Result<(), BadInput> {
    let spec = object.only(&["apiVersion", "kind", "metadata", "spec", "status"])?.get("spec");
    match members.iter().find(|member| member.name == "spec") {
        Some(member) if spec.is_present() => check_value(member.kind, spec),
        _ => Ok(()),
    }
}

fn check_value(kind: Kind, field: Field<'_>) -> Result<(), BadInput> {
    match kind {
        Kind::Struct(members) => check_struct(members, field),
        Kind::Map(kind) => field
            .distinct()?
            .entries()?
            .filter(|(_, value)| value.is_present())
            .try_for_each(|(_, value)| check_value(*kind, value)),
        Kind::List(kind) => present_items(field)?.try_for_each(|item| check_value(*kind, item)),
        Kind::Set(kind) => check_distinct(field, "value", |item| scalar_json(*kind, item)),
        Kind::Keyed(members, keys) => {
            check_distinct(field, &format!("`{}`", keys.join("` and `")), |item| {
                check_struct(members, item)?;
                key_values(members, keys, item)
            })
        }
        _ => scalar_json(kind, field).map(drop),
    }
}

fn check_struct(members: Members, field: Field<'_>) -> Result<(), BadInput> {
    let members = flattened(members);
    field.only(&Vec::from_iter(members.iter().map(|member| member.name)))?;
    for member in members {
        let value = field.get(member.name);
        if value.is_present() {
            check_value(member.kind, value)?;
        } else if member.required {
            return Err(value.error("is missing; it is required"));
        }
    }
    Ok(())
}

fn present_items(list: Field<'_>) -> Result<impl Iterator<Item = Field<'_>>, BadInput> {
    Ok(list.items()?.filter(|item| item.is_present()))
}

fn check_distinct<T: Ord>(
    list: Field<'_>,
    what: &str,
    identify: impl Fn(Field<'_>) -> Result<T, BadInput>,
) -> Result<(), BadInput> {
    let mut seen = BTreeSet::new();
    for item in present_items(list)? {
        if !seen.insert(identify(item)?) {
            return Err(item.error(format_args!("has the same {what} as an earlier item")));
        }
    }
    Ok(())
}

/// The result includes defaults, since the API server fills those in before it compares items.
fn key_values(members: Members, keys: &[&str], item: Field<'_>) -> Result<Vec<String>, BadInput> {
    flattened(members)
        .into_iter()
        .filter(|member| keys.contains(&member.name))
        .map(|member| {
            let default = default_json(member.kind, member.default.unwrap_or_default());
            item.get(member.name).or(default, |value| scalar_json(member.kind, value))
        })
        .collect()
}
