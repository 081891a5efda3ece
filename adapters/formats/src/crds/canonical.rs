//! A pod template as Go would write it, byte for byte, and the hash of that text.

use std::collections::BTreeMap;

use crate::crds::member::{Kind, Member, Members, Written, flattened};
use crate::crds::scalar::{default_json, scalar_json, text_json};
use crate::crds::table::POD_TEMPLATE_SPEC;
use crate::input::{BadInput, Field, Value};

/// The table bounds the depth of what it knows; this bounds the rest.
const MAX_UNKNOWN_DEPTH: usize = 32;

/// The compact JSON that Go (k8s.io/api 0.31) writes for a PodTemplateSpec, once the definition's
/// defaults are filled in and its name is blanked.
///
/// Unknown keys follow the known ones, sorted. Canonicalising the result changes nothing: where Go
/// needs a second round to settle (`protocol: ""`, or `1.953125Ki`), this gives the settled text.
pub fn canonical_template(template: Field<'_>) -> Result<String, BadInput> {
    struct_json(POD_TEMPLATE_SPEC, template)
}

/// The MD5 of `text` in lower-case hex. It names templates, and protects nothing.
pub fn md5_hex(text: &str) -> String {
    format!("{:x}", md5::compute(text))
}

fn struct_json(members: Members, field: Field<'_>) -> Result<String, BadInput> {
    let mut unknown = sorted_entries(field)?;
    let mut entries = Vec::new();
    for member in flattened(members) {
        unknown.remove(member.name);
        if let Some(json) = member_json(member, field.get(member.name))? {
            entries.push(entry(member.name, &json));
        }
    }
    for (key, value) in unknown {
        entries.push(entry(key, &unknown_json(value, 0)?));
    }
    Ok(format!("{{{}}}", entries.join(",")))
}

/// `None` if Go leaves the member out.
fn member_json(member: &Member, field: Field<'_>) -> Result<Option<String>, BadInput> {
    let is_empty = |json: &str| matches!(json, r#""""# | "0" | "false" | "[]" | "{}");
    let json = field
        .optional(|field| value_json(member.kind, field))?
        .filter(|json| member.written != Written::UnlessEmpty || !is_empty(json))
        .or_else(|| member.default.map(|default| default_json(member.kind, default)));
    Ok(match (member.written, json) {
        (Written::Never, _) => None,
        (Written::UnlessEmpty, json) => json.filter(|json| !is_empty(json)),
        (Written::Always, None) => Some(zero_json(member.kind, field)?),
        (Written::NullIfAbsent, None) => Some("null".to_owned()),
        (_, json) => json,
    })
}

fn value_json(kind: Kind, field: Field<'_>) -> Result<String, BadInput> {
    match kind {
        Kind::Struct(members) => struct_json(members, field),
        Kind::Map(kind) => map_json(field, &|value| value_json(*kind, value)),
        Kind::List(kind) | Kind::Set(kind) => list_json(*kind, field),
        Kind::Keyed(members, _) => list_json(Kind::Struct(members), field),
        _ => scalar_json(kind, field),
    }
}

fn zero_json(kind: Kind, absent: Field<'_>) -> Result<String, BadInput> {
    let json = match kind {
        Kind::Struct(members) => return struct_json(members, absent),
        Kind::Text | Kind::Choice(_) => r#""""#,
        Kind::Flag => "false",
        Kind::Int32 | Kind::Int64 | Kind::IntOrText => "0",
        Kind::Quantity => r#""0""#,
        Kind::Time | Kind::Map(_) | Kind::List(_) | Kind::Set(_) | Kind::Keyed(..) => "null",
    };
    Ok(json.to_owned())
}

fn list_json(kind: Kind, list: Field<'_>) -> Result<String, BadInput> {
    let items = list.items()?.filter(|item| item.is_present()).map(|item| value_json(kind, item));
    Ok(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(",")))
}

fn map_json(
    map: Field<'_>,
    write: &dyn Fn(Field<'_>) -> Result<String, BadInput>,
) -> Result<String, BadInput> {
    let mut entries = Vec::new();
    for (key, value) in sorted_entries(map)? {
        entries.push(entry(key, &write(value)?));
    }
    Ok(format!("{{{}}}", entries.join(",")))
}

fn unknown_json(field: Field<'_>, depth: usize) -> Result<String, BadInput> {
    if depth > MAX_UNKNOWN_DEPTH {
        return Err(field.error(format_args!("is nested more than {MAX_UNKNOWN_DEPTH} deep")));
    }
    let inner = |field: Field<'_>| unknown_json(field, depth + 1);
    match field.value() {
        None => Ok("null".to_owned()),
        Some(Value::Map(_)) => map_json(field, &inner),
        Some(Value::List(_)) => Ok(format!("[{}]", field.each(inner)?.join(","))),
        Some(Value::Bool(flag)) => Ok(flag.to_string()),
        Some(Value::Number(_)) => field.parse("a number that JSON can hold", |text| {
            text.parse::<serde_json::Number>().is_ok().then(|| text.to_owned())
        }),
        Some(_) => field.text().map(text_json),
    }
}

/// Sorts the entries by key, and keeps the last of a repeated key, as Go does.
fn sorted_entries(map: Field<'_>) -> Result<BTreeMap<&str, Field<'_>>, BadInput> {
    let mut entries = BTreeMap::new();
    entries.extend(map.entries()?);
    entries.retain(|_, value: &mut Field<'_>| value.is_present());
    Ok(entries)
}

fn entry(key: &str, json: &str) -> String {
    format!("{}:{json}", text_json(key))
}
