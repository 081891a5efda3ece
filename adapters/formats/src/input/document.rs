//! YAML and JSON text into values, within limits on nesting and aliases.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Budget, DuplicateKeyPolicy, Options, UserMessageFormatter};

use crate::input::cluster_info::without_logs;
use crate::input::{BadInput, Value};

/// serde_json has its own limit, of 128.
const MAX_YAML_DEPTH: usize = 64;
const MAX_ALIASED_BYTES: usize = 256 << 20;

/// In step with the file, so that a large dump may use aliases while a small bomb fails early.
fn max_aliased_values(text_bytes: usize) -> usize {
    250_000 + text_bytes
}

/// Parses a file that holds one YAML or JSON document. An empty file is [`Value::Null`].
pub fn parse_document(name: &str, text: &str) -> Result<Value, BadInput> {
    let mut documents: Vec<Value> = parse_all(name, text)?;
    if documents.len() > 1 {
        let cause = format!("holds {} documents; expected one", documents.len());
        return Err(BadInput::new(name, cause));
    }
    Ok(documents.pop().unwrap_or_default())
}

/// Parses what `kubectl get` prints: Lists, single objects, or several documents of either.
///
/// Each object becomes a `T` as soon as it is parsed, so a large dump is never held as one tree.
pub fn parse_objects<T: From<Value>>(name: &str, text: &str) -> Result<Vec<T>, BadInput> {
    let documents: Vec<Objects<T>> = parse_all(name, &without_logs(name, text)?)?;
    // Brackets show by themselves whether they are closed, and indented YAML does not.
    if !starts_with_a_bracket(text) && documents.iter().any(|document| document.is_open_list) {
        return Err(BadInput::new(
            name,
            "is cut short: it has `items`, but not the `kind: List` that kubectl prints after them",
        ));
    }
    Ok(documents.into_iter().flat_map(|document| document.objects).collect())
}

fn starts_with_a_bracket(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

fn parse_all<T: DeserializeOwned>(name: &str, text: &str) -> Result<Vec<T>, BadInput> {
    let start = text.trim_start();
    if !starts_with_a_bracket(text) {
        return parse_yaml(name, text);
    }
    let json: Result<Vec<T>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|json_error| {
        // YAML's flow style starts the same way, but seldom with a quoted key.
        let meant_as_json =
            start.trim_start_matches(|c: char| "{[".contains(c) || c.is_whitespace());
        let meant_as_json = meant_as_json.starts_with('"');
        if meant_as_json && json_error.is_eof() {
            return Err(BadInput::new(name, format!("is JSON that is cut short: {json_error}")));
        }
        parse_yaml(name, text).map_err(|yaml_error| match meant_as_json {
            true => BadInput::new(name, format!("is not valid JSON: {json_error}")),
            false => yaml_error,
        })
    })
}

fn parse_yaml<T: DeserializeOwned>(name: &str, text: &str) -> Result<Vec<T>, BadInput> {
    serde_saphyr::from_multiple_with_options(text, yaml_options(text.len())).map_err(|error| {
        let message = error.render_with_formatter(&UserMessageFormatter);
        let line = error.location().map_or(String::new(), |at| format!(" on line {}", at.line()));
        let cause = if error.budget_breach().is_some() || message.contains("limit") {
            format!(
                "passes a limit{line}: {MAX_YAML_DEPTH} levels of nesting, or {} values or {} MiB repeated by aliases",
                max_aliased_values(text.len()),
                MAX_ALIASED_BYTES >> 20
            )
        } else if let Some(line) = text.lines().position(|line| line.contains('\u{a0}')) {
            format!("is not valid YAML: {message}; line {} has a no-break space", line + 1)
        } else {
            format!("is not valid YAML: {message}")
        };
        BadInput::new(name, cause)
    })
}

/// The file's size is limited already, so only what aliases add to it needs a budget.
fn yaml_options(text_bytes: usize) -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_YAML_DEPTH;
    budget.max_total_scalar_bytes = text_bytes.saturating_add(MAX_ALIASED_BYTES);
    budget.max_recorded_anchor_events = max_aliased_values(text_bytes);
    budget.max_recorded_anchor_bytes = MAX_ALIASED_BYTES;
    budget.enforce_alias_anchor_ratio = false;
    for unlimited in [
        &mut budget.max_events,
        &mut budget.max_nodes,
        &mut budget.max_documents,
        &mut budget.max_aliases,
        &mut budget.max_anchors,
        &mut budget.max_merge_keys,
    ] {
        *unlimited = usize::MAX;
    }
    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = max_aliased_values(text_bytes);
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    // `no` and `010` stay text until a reader asks for a switch or a number.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.with_snippet = false;
    options
}

/// The objects of one document.
struct Objects<T> {
    objects: Vec<T>,
    /// It has `apiVersion` and `items`, but lacks the `kind` of a List.
    is_open_list: bool,
}

impl<T> Objects<T> {
    fn whole(objects: Vec<T>) -> Self {
        Self { objects, is_open_list: false }
    }
}

impl<'de, T: From<Value>> Deserialize<'de> for Objects<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ObjectsVisitor::of_kind(None))
    }
}

struct ObjectsVisitor<T> {
    /// The API server leaves `kind` off the items of a `PodList`.
    item_kind: Option<String>,
    item: PhantomData<T>,
}

impl<T> ObjectsVisitor<T> {
    fn of_kind(item_kind: Option<String>) -> Self {
        Self { item_kind, item: PhantomData }
    }
}

impl<'de, T: From<Value>> de::DeserializeSeed<'de> for ObjectsVisitor<T> {
    type Value = Objects<T>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Objects<T>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, T: From<Value>> Visitor<'de> for ObjectsVisitor<T> {
    type Value = Objects<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Kubernetes objects, as `kubectl get -o yaml` or `-o json` prints them")
    }

    // A table from `kubectl get` without `-o` parses as one long string, too long to repeat.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Objects<T>, E> {
        Err(E::invalid_type(de::Unexpected::Other("plain text"), &self))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Objects<T>, E> {
        Ok(Objects::whole(Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Objects<T>, A::Error> {
        let mut objects = Vec::new();
        while let Some(mut item) = seq.next_element::<Value>()? {
            if let (Value::Map(entries), Some(kind)) = (&mut item, &self.item_kind)
                && !entries.iter().any(|(key, _)| key == "kind")
            {
                entries.push(("kind".to_owned(), Value::Text(kind.clone())));
            }
            objects.push(T::from(item));
        }
        Ok(Objects::whole(objects))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Objects<T>, A::Error> {
        let mut entries: Vec<(String, Value)> = Vec::new();
        let mut items: Option<Vec<T>> = None;
        // Several outputs of kubectl may follow each other with no `---`.
        let mut lists = 0;
        while let Some(key) = map.next_key::<String>()? {
            let kind = entries.iter().find(|(key, _)| key == "kind").and_then(|(_, v)| v.as_text());
            if key == "items" {
                let item_kind = kind.and_then(|kind| kind.strip_suffix("List"));
                let item_kind = item_kind.filter(|kind| !kind.is_empty()).map(str::to_owned);
                items
                    .get_or_insert_default()
                    .extend(map.next_value_seed(Self::of_kind(item_kind))?.objects);
                lists += 1;
            } else if key == "kind" && kind.is_some() && items.is_none() {
                return Err(de::Error::custom("a second `kind`; put `---` between objects"));
            } else {
                entries.push((key, map.next_value()?));
            }
        }
        let Some(objects) = items else {
            return Ok(Objects::whole(vec![T::from(Value::Map(entries))]));
        };
        let kinds = entries.iter().filter(|(key, _)| key == "kind");
        let whole_lists =
            kinds.filter(|(_, kind)| kind.as_text().is_some_and(|kind| kind.ends_with("List")));
        let is_printed = entries.iter().any(|(key, _)| key == "apiVersion");
        Ok(Objects { objects, is_open_list: is_printed && whole_lists.count() < lists })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(text: &str) -> Vec<String> {
        let objects: Vec<Value> = parse_objects("f", text).unwrap();
        objects.iter().map(|o| o.get("kind").unwrap().as_text().unwrap().to_owned()).collect()
    }

    fn refusal(text: &str) -> String {
        parse_document("f", text).unwrap_err().to_string()
    }

    #[test]
    fn every_form_of_dump_gives_its_objects() {
        for text in [
            "kind: Pod\n---\n---\nkind: Node\n",
            "items:\n- kind: Pod\n- kind: Node\nkind: List\n",
            r#"{"kind": "Pod"} {"kind": "Node"}"#,
            "{\"kind\": \"Pod\"}\n---\n{\"kind\": \"Node\"}",
            r#"[{"kind": "Pod"}, {"kind": "Node"}]"#,
            r#"{"kind": "PodList", "items": [{}]} {"kind": "NodeList", "items": [{}]}"#,
            "{items: [{kind: Pod}, {kind: Node}]}",
        ] {
            assert_eq!(kinds(text), ["Pod", "Node"], "{text}");
        }
        assert!(kinds("kind: List\nitems:\n").is_empty());
    }

    #[test]
    fn objects_run_together_are_not_silently_merged() {
        let error = parse_objects::<Value>("f", "kind: Pod\nkind: Node\n").unwrap_err();
        assert!(error.to_string().contains("put `---` between objects"), "{error}");
    }

    #[test]
    fn syntax_errors_name_the_line() {
        assert!(refusal("a: 1\nb: 2\nc: d: e").contains("line 3"));
        assert!(refusal("{\n\"a\": 1,\n\"b\": ]}").contains("line 3"));
        assert!(refusal("{\"a\": [1,").contains("cut short"));
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(refusal(&"[".repeat(100_000)).contains("levels of nesting"));
        assert!(refusal(&"- ".repeat(100_000)).contains("levels of nesting"));
        assert!(refusal(&"{\"a\":".repeat(100_000)).contains("recursion limit"));
    }

    #[test]
    fn alias_bombs_are_refused() {
        let mut deep = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..12 {
            let aliases = vec![format!("*a{}", level - 1); 9].join(", ");
            deep += &format!("a{level}: &a{level} [{aliases}]\n");
        }
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(1000));
        for bomb in [deep, wide] {
            assert!(refusal(&bomb).contains("repeated by aliases"), "{}", refusal(&bomb));
        }
    }

    #[test]
    fn thousands_of_documents_and_merges_are_within_limits() {
        assert_eq!(kinds(&"kind: Pod\n---\n".repeat(5000)).len(), 5000);
        let merged = format!("items:\n- &pod {{kind: Pod}}\n{}", "- {<<: *pod}\n".repeat(60_000));
        assert_eq!(kinds(&merged).len(), 60_001);
    }
}
