//! A checkpoint's memory. Version 1 stored the engine's private types by their field names.

use serde_json::Value;

use super::json::at;
use super::{config, events};

pub(super) fn upgrade(memory: &mut Value) {
    at(memory, "config", config::upgrade);
    at(memory, "clouds.*.reported", events::cloud_group);
    at(memory, "tracker.evictions.*.*.pod", events::pod);
    for path in ["template", "settled_template", "supply.learned.0", "supply.described.0"] {
        at(memory, &format!("groups.*.{path}"), events::node_template);
    }
}
