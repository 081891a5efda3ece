//! Tells what a source is from its text.

use ebbtide_input::{BadInput, Value, parse_objects};

use super::job_file::is_comment;

/// How much of a text is looked at to tell its kind.
const TELLING_BYTES: usize = 4096;

pub(super) enum Kind {
    PrometheusAnswer,
    Dump,
    JobFile { is_json: bool },
}

pub(super) fn tell(name: &str, text: &str) -> Result<Kind, BadInput> {
    let start = text[..text.floor_char_boundary(TELLING_BYTES)].trim_start();
    let first_line =
        start.lines().find(|line| !line.trim().is_empty() && !is_comment(line)).unwrap_or_default();
    let is_json = first_line.trim_start().starts_with(['{', '[']);
    // YAML's flow style has bare keys. In JSON the same words may be a commit's message.
    let has_bare_keys = !start.contains("\":");
    let has_key = |key: &str| match is_json {
        true => {
            let quoted_key = format!("\"{key}\"");
            start.split(&quoted_key).skip(1).any(|rest| rest.trim_start().starts_with(':'))
                || (has_bare_keys && start.contains(&format!("{key}:")))
        }
        false => text
            .lines()
            .take(1000)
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
    } else if has_key("metadata") && holds_objects(name, text) {
        Ok(Kind::Dump)
    } else if is_for_people(first_line) {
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
            const KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
            let has_name =
                value.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
            let has_only_those = matches!(&value, Value::Map(entries) if entries.iter().all(|(key, _)| KEYS.contains(&&**key)));
            // A job may be nested the same way, but has its size at hand.
            let has_size = value.get("spec").is_some_and(|spec| spec.get("cpu").is_some());
            Self(has_name && !has_size && (has_only_those || value.get("kind").is_some()))
        }
    }

    parse_objects(name, text)
        .is_ok_and(|objects: Vec<IsObject>| !objects.is_empty() && objects.iter().all(|own| own.0))
}

/// What `kubectl get` prints without `-o`, and what `kubectl describe` prints.
fn is_for_people(first_line: &str) -> bool {
    let words = Vec::from_iter(first_line.split(' ').filter(|word| !word.is_empty()));
    (words.contains(&"NAME") && words.contains(&"AGE")) || first_line.starts_with("Name:  ")
}
