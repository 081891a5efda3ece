//! Checks a file against its schema, and turns it into the JSON that its serde type expects.

use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value as Json};

use super::node::{Node, Type};
use super::{Embedded, ReadFormat, Schema};
use crate::input::{BadInput, Field};

/// A file that agrees with its schema.
pub struct Checked<'a> {
    root: Field<'a>,
    json: Json,
    embedded: Vec<Field<'a>>,
}

impl<'a> Checked<'a> {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, BadInput> {
        T::deserialize(&self.json)
            .map_err(|error| self.root.error(format_args!("cannot be decoded: {error}")))
    }

    /// `key` must have been decoded from this file.
    pub fn field<T>(&self, key: &Embedded<T>) -> Field<'a> {
        self.embedded[key.position]
    }
}

impl Schema {
    /// `warnings` is added to even if the result is an error.
    pub fn check<'a>(
        &'a self,
        root: Field<'a>,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Checked<'a>, BadInput> {
        let mut reader = Reader { read_format: self.read_format, embedded: Vec::new(), warnings };
        let json = reader.value(&self.root, root, UnknownKeys::Warn)?;
        Ok(Checked { root, json, embedded: reader.embedded })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum UnknownKeys {
    Warn,
    Refuse,
}

struct Reader<'a, 'w> {
    read_format: ReadFormat,
    embedded: Vec<Field<'a>>,
    warnings: &'w mut Vec<BadInput>,
}

impl<'a> Reader<'a, '_> {
    fn value(
        &mut self,
        node: &'a Node,
        field: Field<'a>,
        unknown: UnknownKeys,
    ) -> Result<Json, BadInput> {
        if node.is_embedded {
            self.embedded.push(field);
            return Ok((self.embedded.len() - 1).into());
        }
        if node.off.as_ref().is_some_and(|off| field.is(off)) {
            return Ok(Json::Null);
        }
        if let Some(format) = node.format() {
            let min = node.minimum.as_ref().and_then(Number::as_i64).unwrap_or(0);
            let max = node.maximum.as_ref().and_then(Number::as_i64).unwrap_or(i64::MAX);
            return (self.read_format)(format, field, min..=max);
        }
        if let Some(first) = node.any_of.first() {
            let for_maps = node.any_of.iter().find(|own| own.json_type() == Some(Type::Object));
            return self.value(
                for_maps.filter(|_| field.is_map()).unwrap_or(first),
                field,
                unknown,
            );
        }
        if let Some(items) = &node.items {
            return field.each(|item| self.value(items, item, unknown)).map(Json::Array);
        }
        if let Some(values) = node.values() {
            let entries = field.distinct()?.entries()?;
            return entries
                .map(|(key, own)| Ok((key, self.value(values, own, unknown)?)))
                .collect();
        }
        match node.json_type() {
            Some(Type::Object) => self.object(node, field.map()?, unknown).map(Json::Object),
            _ => scalar(node, field),
        }
    }

    fn object(
        &mut self,
        node: &'a Node,
        field: Field<'a>,
        unknown: UnknownKeys,
    ) -> Result<Map<String, Json>, BadInput> {
        let unknown = if node.denies_unknown_keys() { UnknownKeys::Refuse } else { unknown };
        let tagged = node.tag().map(|tag| variant_by_tag(node, field.get(tag))).transpose()?;
        self.check_keys(node, tagged, field, unknown)?;
        let variant = match tagged {
            None if !node.one_of.is_empty() => Some(variant_by_key(node, field)?),
            _ => tagged,
        };
        let tag = tagged.and_then(Node::own_tag);
        let chosen = tag.map(|(_, name)| name);
        let mut json = Map::from_iter(tag.map(|(key, name)| (key.to_owned(), name.into())));
        for part in [node].into_iter().chain(variant) {
            // Of several faults, a required key's is reported first.
            let optional = part.properties.keys().filter(|key| !part.required.contains(key));
            for key in part.required.iter().chain(optional) {
                if json.contains_key(key) || !is_read(part, key, field, chosen) {
                    continue;
                }
                let own = &part.properties[key];
                if is_set(own, field.get(key)) || is_required(part, key) || own.is_embedded {
                    json.insert(key.clone(), self.value(own, field.get(key), unknown)?);
                } else if let Some(&default) = chosen.and_then(|name| own.default_with.get(name)) {
                    json.insert(key.clone(), default.into());
                }
            }
        }
        Ok(json)
    }

    fn check_keys(
        &mut self,
        node: &'a Node,
        chosen: Option<&Node>,
        field: Field<'a>,
        unknown: UnknownKeys,
    ) -> Result<(), BadInput> {
        let mut known = Vec::from_iter(node.keys().into_keys());
        let is_chosen = |key: &str| {
            node.properties.contains_key(key)
                || chosen.is_none_or(|variant| variant.properties.contains_key(key))
        };
        if unknown == UnknownKeys::Refuse {
            known.retain(|key| is_chosen(key));
            return field.only(&known).map(drop);
        }
        self.warnings.extend(field.stray_keys(&known)?);
        // The default variant's keys may be left over from before the tag was added.
        for variant in &node.one_of {
            let tag = variant.own_tag();
            let Some((tag, name)) =
                tag.filter(|tag| Some(tag.1) != node.default_variant.as_deref())
            else {
                continue;
            };
            for key in variant.properties.keys().filter(|key| !is_chosen(key)) {
                if field.get(key).is_present() {
                    let warning = format_args!("has an effect only with `{tag}: {name}`");
                    self.warnings.push(field.get(key).error(warning));
                }
            }
        }
        Ok(())
    }
}

fn variant_by_tag<'a>(node: &'a Node, tag: Field<'_>) -> Result<&'a Node, BadInput> {
    let default = node.default_variant.as_ref().and_then(|name| node.variant(name));
    match default {
        Some(default) if !tag.is_present() => Ok(default),
        _ => {
            let named = node.one_of.iter().filter_map(|own| Some((own.own_tag()?.1, own)));
            tag.choice(&Vec::from_iter(named))
        }
    }
}

/// Each variant of an externally tagged enum has one key, its name.
fn variant_by_key<'a>(node: &'a Node, field: Field<'a>) -> Result<&'a Node, BadInput> {
    let is_given = |own: &&'a Node| own.required.iter().any(|key| field.get(key).is_present());
    match Vec::from_iter(node.one_of.iter().filter(is_given))[..] {
        [variant] => Ok(variant),
        _ => {
            let names = node.one_of.iter().flat_map(|own| &own.required).map(String::as_str);
            Err(field.expected(format_args!("exactly one of {}", Vec::from_iter(names).join(", "))))
        }
    }
}

fn is_set(node: &Node, field: Field<'_>) -> bool {
    field.is_present() && !(node.may_be_empty && field.is(""))
}

/// Whether the condition in the key's `x-only-with` holds, if it has one.
fn is_read<'a>(parent: &'a Node, key: &str, map: Field<'a>, variant: Option<&str>) -> bool {
    let Some(condition) = &parent.properties[key].only_with else { return true };
    match parent.properties.get(condition) {
        Some(other) => {
            is_set(other, map.get(condition)) && is_read(parent, condition, map, variant)
        }
        None => variant == Some(condition),
    }
}

/// A key that another key turns on is then required, unless it has a default.
fn is_required(parent: &Node, key: &String) -> bool {
    let own = &parent.properties[key];
    let follows_a_key = own.only_with.as_ref().is_some_and(|on| parent.properties.contains_key(on));
    parent.required.contains(key) || (follows_a_key && own.default == Default::default())
}

fn scalar(node: &Node, field: Field<'_>) -> Result<Json, BadInput> {
    let words = Vec::from_iter(node.words().into_iter().map(|word| (word, word)));
    Ok(match node.json_type() {
        _ if !words.is_empty() => field.choice(&words)?.into(),
        Some(Type::Boolean) => field.flag()?.into(),
        Some(Type::Integer) => {
            let (min, max) = node.integer_range();
            Number::from_i128(field.integer(min..=max)?).into()
        }
        Some(Type::Number) => {
            let min = node.minimum.as_ref().and_then(Number::as_f64).unwrap_or(0.0);
            let max = node.maximum.as_ref().and_then(Number::as_f64).unwrap_or(f64::MAX);
            field.number(min..=max)?.into()
        }
        _ if node.min_length > 0 => field.name()?.into(),
        _ => field.or("", Field::text)?.into(),
    })
}
