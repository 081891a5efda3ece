//! Migrates format version 1 as it is read. Its frames and records are those of version 2, and
//! only the JSON within the records differs.

mod config;
mod events;
mod json;
mod memory;

use serde_json::Value;

use crate::wire::JsonKind;

/// The version 2 form of a piece of version 1 JSON.
pub(crate) fn upgrade(kind: JsonKind, text: &str) -> serde_json::Result<Value> {
    let mut value = serde_json::from_str(text)?;
    json::clamp_amounts(&mut value);
    match kind {
        JsonKind::Event => events::event(&mut value),
        JsonKind::Object => events::object(&mut value),
        JsonKind::Shape => events::shape(&mut value),
        JsonKind::Memory => memory::upgrade(&mut value),
        JsonKind::Labels => {}
    }
    Ok(value)
}
