//! The engine's config, in an event or in a checkpoint.

use serde_json::Value;

/// The layout has not changed yet.
pub(super) fn upgrade(_config: &mut Value) {}
