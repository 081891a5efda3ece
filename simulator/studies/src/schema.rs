//! JSON Schemas, for editors. They know keys, types and ranges; only `validate` knows all the rules.

use ebbtide_formats::input::Value;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    Scenario,
    Config,
}

pub fn json_schema(subject: Subject) -> Value {
    match subject {
        Subject::Scenario => ebbtide_simulator::scenario_schema(),
        Subject::Config => ebbtide_formats::manifests::config_schema(),
    }
}
