//! How a node's removal ended.

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The cloud has accepted the machine's termination. The machine may still be running.
    Removed,
    /// An agent has emptied its node.
    Drained,
    /// The node was deleted before Ebbtide could terminate it.
    Vanished,
    /// The removal was called off, or a pod blocked it.
    Abandoned,
    /// The drain's taint could not be set.
    FailedToMark,
    FailedToEvict,
    FailedToDelete,
}

impl Verdict {
    pub fn code(self) -> &'static str {
        self.into()
    }
}
