//! The JSON Schema for editors. The derived one describes decoded values, such as milliseconds;
//! this one describes what a person may type, such as `90s`.

use super::Schema;
use super::node::{Node, Type};
use crate::input::Value;

impl Schema {
    pub fn publish(&self, title: &str) -> Value {
        let head = [
            ("$schema", "https://json-schema.org/draft/2020-12/schema".into()),
            ("title", title.into()),
        ];
        Value::map(head.into_iter().chain(self.keywords(&self.root)))
    }

    fn published(&self, node: &Node) -> Value {
        Value::map(self.keywords(node))
    }

    fn keywords(&self, node: &Node) -> Vec<(&'static str, Value)> {
        let has_plain_default = node.default.as_text().is_some() && node.default_with.is_empty();
        let mut keywords = vec![
            ("description", node.description.as_ref().map(|text| text.replace('\n', " ")).into()),
            ("default", has_plain_default.then(|| self.written(node, &node.default)).into()),
            ("examples", node.examples.clone().into()),
        ];
        let any_scalar = || ("type", list(["string", "number", "boolean"]));
        let bound = |bound: &Option<serde_json::Number>| {
            bound.as_ref().map(|number| Value::Number(number.to_string())).into()
        };
        let words = node.words();
        keywords.extend(match node.json_type() {
            _ if !node.any_of.is_empty() => {
                let forms = node.any_of.iter().filter(|own| own.json_type() != Some(Type::Null));
                vec![("anyOf", list(forms.map(|own| self.published(own))))]
            }
            _ if !words.is_empty() => {
                vec![("enum", list(words.into_iter().chain(node.may_be_empty.then_some(""))))]
            }
            Some(Type::Object) if node.format().is_some() => {
                vec![
                    ("type", "object".into()),
                    ("additionalProperties", Value::map([any_scalar()])),
                ]
            }
            Some(Type::Boolean) => vec![("type", list(["boolean", "string"]))],
            _ if node.format().is_some() => vec![("type", list(["string", "number"]))],
            Some(Type::Object) => self.object_keywords(node),
            Some(Type::Array) => {
                let items = node.items.as_ref().map(|items| self.published(items));
                vec![("type", "array".into()), ("items", items.into())]
            }
            Some(own @ (Type::Integer | Type::Number)) => vec![
                ("type", list([if own == Type::Integer { "integer" } else { "number" }, "string"])),
                ("minimum", bound(&node.minimum)),
                ("maximum", bound(&node.maximum)),
            ],
            _ => vec![any_scalar()],
        });
        keywords
    }

    /// The keys of all variants stand side by side. Only `validate` knows which go together.
    fn object_keywords(&self, node: &Node) -> Vec<(&'static str, Value)> {
        let keys = node.keys();
        if keys.is_empty() {
            let values = node.values().map(|values| self.published(values));
            return vec![("type", "object".into()), ("additionalProperties", values.into())];
        }
        let required_tag = node.tag().filter(|_| node.default_variant.is_none());
        let required = node.required.iter().filter(|key| !keys[key.as_str()].is_embedded);
        let required = Vec::from_iter(required.map(String::as_str).chain(required_tag));
        let properties = keys.iter().map(|(&key, own)| {
            if node.tag() != Some(key) {
                return (key, self.published(own));
            }
            let names = node.one_of.iter().filter_map(Node::own_tag).map(|(_, name)| name);
            let default = node.default_variant.as_deref();
            (key, Value::map([("enum", list(names)), ("default", default.into())]))
        });
        vec![
            ("type", "object".into()),
            ("required", (!required.is_empty()).then(|| list(required)).into()),
            ("properties", Value::map(properties)),
            ("additionalProperties", false.into()),
        ]
    }
}

fn list(items: impl IntoIterator<Item: Into<Value>>) -> Value {
    Value::List(items.into_iter().map(Into::into).collect())
}
