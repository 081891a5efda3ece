//! `--set key=value`.

use std::str::FromStr;

use ebbtide_formats::input::{BadInput, Value, parse_document, quoted};

/// Maps whose keys are the user's and may hold dots: under one, the rest of a path is one key.
const FLAT_MAPS: [&str; 5] =
    ["allocatable", "labels", "node_selector", "nodeSelector", "volume_limits"];

/// A value to put at a path of a scenario or of its config, such as
/// `machines.ci.boot_time=90s` or `config.node_groups.ci.max_nodes=40`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Override {
    key: String,
    value: Value,
    pub(super) lasts: bool,
}

impl FromStr for Override {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let place = format!("--set {}", quoted(text));
        let Some((key, value)) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty())
        else {
            return Err(BadInput::new(place, "expected key=value, such as duration=12h"));
        };
        Ok(Self { key: key.trim().to_owned(), value: parse_document(&place, value)?, lasts: false })
    }
}

impl Override {
    /// Unlike an override from `--set`, this one also holds for the configs of the timeline.
    pub fn new(key: &str, value: Value) -> Self {
        Self { key: key.to_owned(), value, lasts: true }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub(super) fn reaches(&self, part: &str) -> bool {
        self.key.split('.').any(|own| own == part)
    }

    /// Whether the override changes a part of the config.
    pub fn is_for_config(&self) -> bool {
        self.key.starts_with("config.") || self.key.starts_with("node_groups")
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> BadInput {
        BadInput::new(format!("--set {}", quoted(&self.key)), cause)
    }

    /// `root` is the config if it [is for that](Self::is_for_config), and else the scenario.
    pub fn apply(&self, root: &mut Value) -> Result<(), BadInput> {
        const MAX_STEPS: usize = 32;
        let path = self.key.strip_prefix("config.").unwrap_or(&self.key);
        let path = path.replace('[', ".").replace(']', "");
        let (mut rest, mut place, mut parent) = (path.as_str(), root, "");
        for _ in 0..MAX_STEPS {
            if *place == Value::Null {
                *place = Value::Map(Vec::new());
            }
            let (step, child) = match place {
                Value::Map(entries) => enter_map(entries, rest, FLAT_MAPS.contains(&parent)),
                Value::List(items) => enter_list(items, rest).map_err(|cause| self.error(cause))?,
                _ => {
                    return Err(
                        self.error(format_args!("`{parent}` is a single value and has no keys"))
                    );
                }
            };
            let Some(below) = rest.get(step.len() + 1..) else {
                *child = self.value.clone();
                return Ok(());
            };
            (rest, place, parent) = (below, child, step);
        }
        Err(self.error(format_args!("has more than {MAX_STEPS} parts")))
    }
}

/// The start of `path`, if that is `key` as a whole number of parts.
fn leading<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(key)?;
    (rest.is_empty() || rest.starts_with('.')).then(|| &path[..key.len()])
}

fn first_part(path: &str) -> &str {
    path.split_once('.').map_or(path, |(first, _)| first)
}

fn enter_map<'p, 'v>(
    entries: &'v mut Vec<(String, Value)>,
    path: &'p str,
    flat: bool,
) -> (&'p str, &'v mut Value) {
    let longest =
        entries.iter().filter_map(|(key, _)| leading(path, key)).max_by_key(|key| key.len());
    let step = if flat { path } else { longest.unwrap_or(first_part(path)) };
    let position = entries.iter().rposition(|(key, _)| key == step).unwrap_or_else(|| {
        entries.push((step.to_owned(), Value::Null));
        entries.len() - 1
    });
    (step, &mut entries[position].1)
}

/// An item is picked by its `name` or by its position.
fn enter_list<'p, 'v>(
    items: &'v mut [Value],
    path: &'p str,
) -> Result<(&'p str, &'v mut Value), String> {
    let name = |item: &Value| item.get("name").and_then(Value::as_text).map(str::to_owned);
    let named =
        items.iter().enumerate().filter_map(|(at, item)| Some((leading(path, &name(item)?)?, at)));
    let numbered = first_part(path).parse().ok().filter(|&at: &usize| at < items.len());
    match named.max_by_key(|(step, _)| step.len()).or(numbered.map(|at| (first_part(path), at))) {
        Some((step, at)) => Ok((step, &mut items[at])),
        None => {
            let known =
                items.iter().enumerate().map(|(at, item)| name(item).unwrap_or(at.to_string()));
            let known: Vec<String> = known.take(20).collect();
            Err(format!(
                "the list has no item {}; its items are {known:?}",
                quoted(first_part(path))
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(yaml: &str, change: &str) -> Result<Value, String> {
        let mut value = parse_document("f", yaml).unwrap();
        let applied = change.parse::<Override>().and_then(|change| change.apply(&mut value));
        applied.map(|()| value).map_err(|error| error.to_string())
    }

    #[test]
    fn paths_reach_keys_items_and_names() {
        for (before, change, expected) in [
            ("a: 1", "b.c=2m", "{a: 1, b: {c: 2m}}"),
            ("g: [{n: 1}, {n: 2}]", "g[1].n=3", "g: [{n: 1}, {n: 3}]"),
            ("g: [{name: a.b, n: 1}]", "g.a.b.n=[2]", "g: [{name: a.b, n: [2]}]"),
            ("m: {c5.large: {x: 1}}", "m.c5.large.x=2", "m: {c5.large: {x: 2}}"),
            ("allocatable: {}", "allocatable.nvidia.com/gpu=8", "allocatable: {nvidia.com/gpu: 8}"),
            ("a: 1", "a=", "a: null"),
        ] {
            assert_eq!(
                after(before, change),
                Ok(parse_document("f", expected).unwrap()),
                "{change}"
            );
        }
    }

    #[test]
    fn paths_that_lead_nowhere_are_errors() {
        assert!(
            after("g: [{name: a}]", "g.b.n=1").unwrap_err().ends_with(r#"its items are ["a"]"#)
        );
        assert!(after("a: 1", "a.b=1").unwrap_err().contains("single value"));
        assert!(after("a: 1", "a").unwrap_err().contains("expected key=value"));
    }
}
