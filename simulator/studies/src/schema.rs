//! JSON Schemas, for editors. They know keys and types; only `validate` knows all the rules.

use ebbtide_formats::input::{BadInput, Value, parse_document};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    Scenario,
    Config,
}

/// Each definition file is in a short form, which `expand` explains.
pub fn json_schema(subject: Subject) -> Result<Value, BadInput> {
    let (root, title, own) = match subject {
        Subject::Scenario => {
            ("scenario", "An Ebbtide scenario", include_str!("schema/scenario.yaml"))
        }
        Subject::Config => ("config", "An Ebbtide config", ""),
    };
    let text = [include_str!("schema/config.yaml"), own].concat();
    let Value::Map(mut definitions) = parse_document("the schema", &text)? else {
        return Ok(Value::Null);
    };
    definitions.iter_mut().for_each(|(_, definition)| *definition = expand(definition));
    Ok(Value::map([
        ("$schema", "https://json-schema.org/draft/2020-12/schema".into()),
        ("title", title.into()),
        ("$ref", format!("#/$defs/{root}").into()),
        ("$defs", Value::Map(definitions)),
    ]))
}

/// Text is `NAME`, or `NAME; description`, and refers to a definition. A list of one is an array
/// of that; a longer one is a choice. In a map, `keys` are the only properties and `values` is
/// what any property holds; all else is plain JSON Schema.
fn expand(short: &Value) -> Value {
    match short {
        Value::Text(text) => {
            let (name, description) =
                text.split_once("; ").map_or((&**text, None), |(name, rest)| (name, Some(rest)));
            Value::map([
                ("$ref", format!("#/$defs/{name}").into()),
                ("description", description.into()),
            ])
        }
        Value::List(items) => match &items[..] {
            [item] => Value::map([("type", "array".into()), ("items", expand(item))]),
            choices => Value::map([("anyOf", Value::List(choices.iter().map(expand).collect()))]),
        },
        Value::Map(entries) => {
            Value::map(entries.iter().flat_map(|(key, value)| match (&**key, value) {
                ("keys", Value::Map(keys)) => vec![
                    ("type", "object".into()),
                    ("properties", Value::map(keys.iter().map(|(key, own)| (&**key, expand(own))))),
                    ("additionalProperties", false.into()),
                ],
                ("values", _) => {
                    vec![("type", "object".into()), ("additionalProperties", expand(value))]
                }
                (key, _) => vec![(key, value.clone())],
            }))
        }
        other => other.clone(),
    }
}
