//! Field and variant names are stored, so changing one would make older files unreadable.

use std::collections::BTreeSet;

use ebbtide_engine::checkpoint::Memory;
use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_engine::{Action, Edit, Event, Outcome, Reason, Step};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NAMES: &str = include_str!("../golden/v2-names.jsonl");

/// A line of the file. All other stored types are within these.
#[derive(Serialize, Deserialize)]
enum Line {
    Event(Event),
    Action(Action),
    Reason(Reason),
    Memory(Box<Memory>),
}

/// Asserts that `written` has all that `stored` has, and that its other keys are in the file.
fn assert_covers(written: &Value, stored: &Value, place: &str) {
    match (written, stored) {
        (Value::Object(written), Value::Object(stored)) => {
            for key in stored.keys().chain(written.keys()).collect::<BTreeSet<_>>() {
                let place = format!("{place}.{key}");
                match (written.get(key), stored.get(key)) {
                    (Some(written), Some(stored)) => assert_covers(written, stored, &place),
                    (None, _) => panic!("{place} is no longer written"),
                    // A config is stored by the keys of its file, which never change either.
                    _ if place.to_lowercase().contains(".config.") => {}
                    _ => assert!(is_in_the_file(key), "{place} is new; append a line that has it"),
                }
            }
        }
        (Value::Array(written), Value::Array(stored)) if written.len() == stored.len() => {
            for (written, stored) in written.iter().zip(stored) {
                assert_covers(written, stored, place);
            }
        }
        _ => assert_eq!(written, stored, "{place}"),
    }
}

fn is_in_the_file(name: &str) -> bool {
    NAMES.contains(&format!("\"{name}\""))
}

#[test]
fn every_stored_name_is_read_and_written_as_before() {
    for (number, text) in (1..).zip(NAMES.lines()) {
        let place = format!("line {number}");
        let line: Line = serde_json::from_str(text).unwrap_or_else(|e| panic!("{place}: {e}"));
        let stored = serde_json::from_str(text).unwrap();
        assert_covers(&serde_json::to_value(line).unwrap(), &stored, &place);
    }
}

/// serde's error for an unknown variant lists the known ones.
fn variants<T: for<'a> Deserialize<'a>>(unknown: Value) -> Vec<String> {
    let error = serde_json::from_value::<T>(unknown).err().unwrap().to_string();
    let (_, known) = error.split_once("expected").unwrap();
    known.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn the_file_has_every_variant_of_the_enums_that_grow() {
    let lists = [
        variants::<Event>(json!("")),
        variants::<Outcome>(json!("")),
        variants::<Object>(json!("")),
        variants::<ObjectKey>(json!("")),
        variants::<Action>(json!("")),
        variants::<Edit>(json!("")),
        variants::<Reason>(json!("")),
        variants::<Step>(json!({"code": ""})),
    ];
    for list in lists {
        assert!(list.len() > 2, "{list:?}");
        for name in list {
            assert!(is_in_the_file(&name), "{name} is new; append a line that has it");
        }
    }
}
