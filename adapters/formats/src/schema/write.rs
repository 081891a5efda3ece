//! A value as a file again. Keys at their defaults are left out.

use serde::Serialize;

use super::{Node, Schema};
use crate::input::Value;

impl Schema {
    pub fn write(&self, value: &impl Serialize) -> Value {
        // Unlike a `serde_json::Value`, text keeps the keys in the order of declaration.
        let text = serde_json::to_string(value).expect("a file's keys are text");
        self.written(&self.root, &serde_json::from_str(&text).expect("serde_json wrote it"))
    }

    pub(super) fn written(&self, node: &Node, value: &Value) -> Value {
        match (value, node.format(), &node.items) {
            (Value::Null, ..) => node.off.as_deref().into(),
            (_, Some(format), _) => (self.write_format)(format, value),
            (Value::List(all), _, Some(items)) => {
                Value::List(all.iter().map(|item| self.written(items, item)).collect())
            }
            (Value::Map(entries), ..) if node.values().is_none() => {
                let variant = node.tag().and_then(|tag| value.get(tag)?.as_text());
                self.written_struct(node, entries, variant)
            }
            _ => value.clone(),
        }
    }

    fn written_struct(
        &self,
        node: &Node,
        entries: &[(String, Value)],
        variant: Option<&str>,
    ) -> Value {
        let keys = node.keys();
        let is_changed = |(key, value): &(String, Value)| {
            let Some(own) = keys.get(&**key) else { return false };
            match variant.and_then(|name| own.default_with.get(name)) {
                Some(&default) => *value != default.into(),
                None if node.tag() == Some(key) => variant != node.default_variant.as_deref(),
                None if own.default == Value::Null => *value != Value::Null,
                None => self.written(own, value) != self.written(own, &own.default),
            }
        };
        Value::map(entries.iter().filter_map(|entry @ (key, value)| {
            let own = keys.get(&**key)?;
            let partner = entries.iter().find(|other| Some(&other.0) == own.written_with.as_ref());
            (is_changed(entry) || partner.is_some_and(is_changed))
                .then(|| (key, self.written(own, value)))
        }))
    }
}
