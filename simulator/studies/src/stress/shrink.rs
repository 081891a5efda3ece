//! Makes a scenario smaller for as long as it still fails.

use serde_json::Value;

/// The values of these keys are kept or dropped whole, so that they stay meaningful.
const WHOLE: [&str; 4] = ["template", "strategy", "metadata", "allocatable"];
/// These keys are never changed, because that would give a different run rather than a smaller one.
const KEPT: [&str; 5] = ["seed", "version", "kind", "name", "node_selector"];
const COUNTS: [&str; 4] = ["initial", "foreign", "jobs", "replicas"];

pub(super) fn shrunk(mut scenario: Value, fails: impl Fn(&Value) -> bool) -> Value {
    loop {
        let before = scenario.clone();
        shrink_below(&mut scenario, "", &fails);
        if scenario == before {
            return scenario;
        }
    }
}

/// `path` is a JSON pointer. Whole children are dropped before any child is shrunk.
fn shrink_below(scenario: &mut Value, path: &str, fails: &impl Fn(&Value) -> bool) {
    for key in keys(scenario, path).into_iter().rev().filter(|key| !KEPT.contains(&&**key)) {
        try_change(scenario, path, fails, |parent| match (parent, key.parse::<usize>()) {
            (Value::Array(items), Ok(at)) => drop(items.remove(at)),
            (Value::Object(entries), _) => drop(entries.remove(&key)),
            _ => {}
        });
    }
    for key in keys(scenario, path)
        .into_iter()
        .filter(|key| !WHOLE.contains(&&**key) && !KEPT.contains(&&**key))
    {
        let below = format!("{path}/{key}");
        match scenario.pointer(&below).and_then(Value::as_u64) {
            Some(count @ 1..) if COUNTS.contains(&&*key) => {
                _ = [count / 2, count - 1]
                    .into_iter()
                    .any(|less| try_change(scenario, &below, fails, |count| *count = less.into()));
            }
            _ => shrink_below(scenario, &below, fails),
        }
    }
}

fn keys(scenario: &Value, path: &str) -> Vec<String> {
    match scenario.pointer(path) {
        Some(Value::Array(items)) => (0..items.len()).map(|at| at.to_string()).collect(),
        Some(Value::Object(entries)) => entries.keys().cloned().collect(),
        _ => Vec::new(),
    }
}

/// Returns whether the change was kept.
fn try_change(
    scenario: &mut Value,
    path: &str,
    fails: &impl Fn(&Value) -> bool,
    change: impl FnOnce(&mut Value),
) -> bool {
    let mut smaller = scenario.clone();
    smaller.pointer_mut(path).map(change);
    fails(&smaller).then(|| *scenario = smaller).is_some()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let scenario = json!({"seed": 7, "machines": {"a": {"initial": 9}, "b": {}}, "timeline": [{"at": 1}, {"at": 2, "x": 0}, {"at": 3}]});
        let fails = |smaller: &Value| {
            let mut changes = smaller["timeline"].as_array().into_iter().flatten();
            smaller["machines"]["a"]["initial"].as_u64() >= Some(3)
                && changes.any(|change| change["at"] == 2)
        };
        assert_eq!(
            shrunk(scenario, fails),
            json!({"seed": 7, "machines": {"a": {"initial": 3}}, "timeline": [{"at": 2}]})
        );
    }
}
