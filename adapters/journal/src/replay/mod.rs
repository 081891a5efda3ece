//! Questions put to a journal or a recording: would the engine decide the same again, what would
//! another config have done, and why did this happen.
//!
//! Nothing here carries an action out, or changes a segment.

mod explain;
mod export;
mod player;
mod removals;
mod status;
mod time;
mod verify;
mod what_if;

pub use explain::{Explanation, TimelineEntry, Topic, explain};
pub use export::{write_json_lines, write_recording};
pub use player::Range;
pub use removals::{NoticeLine, RemovalLine, RemovalStatus, ResultLine};
pub use status::{LastDecisions, Status, status};
pub use time::read_time;
pub use verify::{Difference, Verification, verify};
pub use what_if::{WhatIf, what_if};
