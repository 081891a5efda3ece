//! The edits of JSON that a migration is made of. An edit leaves JSON of an unexpected shape as it
//! is, and reading the result then reports the fault.

use serde_json::{Map, Value};

/// Calls `edit` on each value at `path` that is present and not null. The parts of a path are
/// joined by dots: a key, a position in a list, or `*` for every item of a list or a map.
pub(super) fn at(value: &mut Value, path: &str, edit: impl Fn(&mut Value) + Copy) {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    let descend = |child: &mut Value| at(child, rest, edit);
    match (value, first) {
        (Value::Null, _) => {}
        (value, "") => edit(value),
        (Value::Array(items), "*") => items.iter_mut().for_each(descend),
        (Value::Object(fields), "*") => fields.values_mut().for_each(descend),
        (value, key) => {
            if let Some(child) = value.pointer_mut(&format!("/{key}")) {
                descend(child);
            }
        }
    }
}

/// Adds the fields of `defaults` that `value` lacks. An absent `Option` needs no default.
pub(super) fn fill(value: &mut Value, defaults: Value) {
    if let (Value::Object(fields), Value::Object(defaults)) = (value, defaults) {
        for (key, default) in defaults {
            fields.entry(key).or_insert(default);
        }
    }
}

/// Removes a field and returns it, or null if there is none.
pub(super) fn take(value: &mut Value, key: &str) -> Value {
    value.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
}

/// Moves these fields into an object of their own.
pub(super) fn extract(value: &mut Value, keys: &[&str]) -> Value {
    let fields = keys.iter().filter_map(|key| value.as_object_mut()?.remove_entry(*key));
    Map::from_iter(fields).into()
}

/// Renames the fields of a struct, or the variant of an enum. Each pair is the old name and the new.
pub(super) fn rename(value: &mut Value, names: &[(&str, &str)]) {
    for (old, new) in names {
        if let Some(fields) = value.as_object_mut()
            && let Some(field) = fields.remove(*old)
        {
            fields.insert((*new).to_owned(), field);
        } else if value == old {
            *value = (*new).into();
        }
    }
}

/// Makes a map of what `pick` returns for each entry of the map under `key`, leaving out nulls.
pub(super) fn collect(value: &mut Value, key: &str, pick: impl Fn(&mut Value) -> Value) -> Value {
    let entries = value.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten();
    let picked = entries.map(|(name, entry)| (name.clone(), pick(entry)));
    Map::from_iter(picked.filter(|(_, value)| !value.is_null())).into()
}

/// Only a sum of a pod's requests can be too large for a `Value`, which makes a float of it. It
/// becomes the largest integer instead, which is still more than any node has.
pub(super) fn clamp_amounts(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => *value = u64::MAX.into(),
        Value::Array(items) => items.iter_mut().for_each(clamp_amounts),
        Value::Object(fields) => fields.values_mut().for_each(clamp_amounts),
        _ => {}
    }
}
