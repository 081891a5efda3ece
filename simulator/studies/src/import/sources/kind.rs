//! Detects a source's kind from its text.

use ebbtide_formats::input::{BadInput, Value, parse_objects};

use super::job_file::guess::Hints;
use super::job_file::is_comment;

/// How much of a text is examined to detect its kind.
const PREFIX_BYTES: usize = 4096;

pub(super) enum Kind {
    PrometheusAnswer,
    Dump,
    JobFile { is_json: bool },
}

pub(super) fn detect(name: &str, text: &str) -> Result<Kind, BadInput> {
    let start = text[..text.floor_char_boundary(PREFIX_BYTES)].trim_start();
    let first_line = start
        .split(['\n', '\r'])
        .find(|line| !line.trim().is_empty() && !is_comment(line))
        .unwrap_or_default();
    let is_json = first_line.trim_start().starts_with(['{', '[']);
    // YAML's flow style has bare keys. In JSON the same words may be part of a commit message.
    let has_bare_keys = !start.contains("\":");
    let has_key = |key: &str| match is_json {
        true => {
            let quoted_key = format!("\"{key}\"");
            start.split(&quoted_key).skip(1).any(|rest| rest.trim_start().starts_with(':'))
                || (has_bare_keys && start.contains(&format!("{key}:")))
        }
        false => text
            .split(['\n', '\r'])
            .take(2000)
            .any(|line| line.trim_start_matches([' ', '-']).starts_with(&format!("{key}:"))),
    };
    if is_json
        && (has_key("resultType")
            || has_key("errorType")
            || (has_key("result") && has_key("metric")))
    {
        Ok(Kind::PrometheusAnswer)
    } else if has_key("apiVersion")
        || (has_key("kind") && (has_key("metadata") || has_key("items")))
    {
        Ok(Kind::Dump)
    } else if !is_json && (has_key("version") || has_key("node_groups")) {
        Err(BadInput::new(name, "is a scenario or a config; a config goes after --config"))
    } else if ["metadata", "spec", "allocatable"].into_iter().any(has_key)
        && holds_objects(name, text)
    {
        Ok(Kind::Dump)
    } else if is_human_readable(first_line) {
        Err(BadInput::new(
            name,
            "is a table or a description from kubectl; run `kubectl get` with `-o json` or `-o yaml`",
        ))
    } else {
        Ok(Kind::JobFile { is_json })
    }
}

/// Whether everything in the text is shaped like a Kubernetes object. Its `kind` may come late, or be missing.
fn holds_objects(name: &str, text: &str) -> bool {
    struct IsObject(bool);

    impl From<Value> for IsObject {
        fn from(value: Value) -> Self {
            Self(is_object(&value))
        }
    }

    parse_objects(name, text).is_ok_and(|objects: Vec<IsObject>| {
        !objects.is_empty() && objects.iter().all(|object| object.0)
    })
}

fn is_object(value: &Value) -> bool {
    const PARTS: [&str; 3] = ["metadata", "spec", "status"];
    const KUBERNETES_KEYS: [&str; 6] = [
        "resourceVersion",
        "creationTimestamp",
        "containers",
        "template",
        "allocatable",
        "conditions",
    ];
    let has_parts = PARTS.iter().any(|part| !keys(value.get(part)).is_empty());
    let has_only_parts = keys(Some(value)).iter().all(|key| PARTS.contains(key));
    let inner = Vec::from_iter(PARTS.iter().flat_map(|part| keys(value.get(part))));
    // A job file may be nested the same way, but then has job columns inside.
    let is_no_job = inner.iter().any(|key| KUBERNETES_KEYS.contains(key))
        || !inner.iter().any(|key| Hints::default().knows(key));
    has_parts && (value.get("kind").is_some() || (has_only_parts && is_no_job))
}

fn keys(value: Option<&Value>) -> Vec<&str> {
    match value {
        Some(Value::Map(entries)) => entries.iter().map(|(key, _)| &**key).collect(),
        _ => Vec::new(),
    }
}

/// Whether this is the output of `kubectl get` without `-o`, or of `kubectl describe`.
fn is_human_readable(first_line: &str) -> bool {
    let words = Vec::from_iter(first_line.split(' ').filter(|word| !word.is_empty()));
    (words.contains(&"NAME") && words.contains(&"AGE")) || first_line.starts_with("Name:  ")
}
