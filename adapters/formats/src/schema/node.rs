//! The part of JSON Schema that schemars derives from our types.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Number;

use crate::input::Value;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Node {
    #[serde(rename = "type")]
    types: Option<Types>,
    format: Option<String>,
    pub description: Option<String>,
    pub examples: Option<Value>,
    pub default: Value,
    pub minimum: Option<Number>,
    pub maximum: Option<Number>,
    pub min_length: u32,
    /// An `Option` of an enum adds a null.
    r#enum: Vec<Option<String>>,
    r#const: Option<String>,
    pub properties: BTreeMap<String, Node>,
    /// In the order of declaration.
    pub required: Vec<String>,
    pub items: Option<Box<Node>>,
    additional_properties: Option<OtherKeys>,
    /// The variants of a tagged enum.
    pub one_of: Vec<Node>,
    /// The variants of an untagged enum.
    pub any_of: Vec<Node>,
    #[serde(rename = "x-embedded")]
    pub is_embedded: bool,
    #[serde(rename = "x-may-be-empty")]
    pub may_be_empty: bool,
    #[serde(rename = "x-off")]
    pub off: Option<String>,
    #[serde(rename = "x-default-variant")]
    pub default_variant: Option<String>,
    #[serde(rename = "x-default-with")]
    pub default_with: BTreeMap<String, i64>,
    #[serde(rename = "x-only-with")]
    pub only_with: Option<String>,
    #[serde(rename = "x-written-with")]
    pub written_with: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Type {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Types {
    One(Type),
    /// The second is null.
    Optional(Type, #[expect(dead_code)] Type),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OtherKeys {
    Allowed(bool),
    Values(Box<Node>),
}

impl Node {
    pub(crate) fn json_type(&self) -> Option<Type> {
        self.types.as_ref().map(|(Types::One(own) | Types::Optional(own, _))| *own)
    }

    /// The `format`, unless it only names one of Rust's number types.
    pub(crate) fn format(&self) -> Option<&str> {
        let is_number = |format: &&str| ["int32", "uint32", "uint64", "double"].contains(format);
        self.format.as_deref().filter(|format| !is_number(format))
    }

    /// The range of a whole number, which is that of its type where none is declared.
    pub(crate) fn integer_range(&self) -> (i128, i128) {
        let (min, max) = match self.format.as_deref() {
            Some("int32") => (i32::MIN.into(), i32::MAX.into()),
            Some("uint64") => (0, u64::MAX.into()),
            _ => (0, i32::MAX.into()),
        };
        let declared = |bound: &Option<Number>| bound.as_ref().and_then(Number::as_i128);
        (declared(&self.minimum).unwrap_or(min), declared(&self.maximum).unwrap_or(max))
    }

    /// The names of the variants, if this is an enum whose variants hold nothing.
    pub(crate) fn words(&self) -> Vec<&str> {
        let own = self.r#enum.iter().flatten().chain(&self.r#const).map(String::as_str);
        own.chain(self.one_of.iter().flat_map(Self::words)).collect()
    }

    /// The key that chooses among the variants, if this is an internally tagged enum.
    pub(crate) fn tag(&self) -> Option<&str> {
        self.one_of.first()?.own_tag().map(|(key, _)| key)
    }

    /// The key and value of a variant's tag.
    pub(crate) fn own_tag(&self) -> Option<(&str, &str)> {
        self.properties.iter().find_map(|(key, node)| Some((&**key, node.r#const.as_deref()?)))
    }

    pub(crate) fn variant(&self, name: &str) -> Option<&Self> {
        self.one_of.iter().find(|variant| variant.own_tag().is_some_and(|(_, own)| own == name))
    }

    /// A struct's keys, with those of every variant that is flattened into it.
    pub(crate) fn keys(&self) -> BTreeMap<&str, &Self> {
        let parts = self.one_of.iter().rev().chain([self]);
        parts.flat_map(|part| &part.properties).map(|(key, node)| (&**key, node)).collect()
    }

    pub(crate) fn denies_unknown_keys(&self) -> bool {
        matches!(self.additional_properties, Some(OtherKeys::Allowed(false)))
    }

    /// What each value holds, if this is a map whose keys the user chooses.
    pub(crate) fn values(&self) -> Option<&Self> {
        match &self.additional_properties {
            Some(OtherKeys::Values(values)) => Some(values),
            _ => None,
        }
    }
}
