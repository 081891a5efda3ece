//! Reads job traces from CSV files, with the user's own column names and units.
//!
//! Every row under the header becomes a job, is counted as skipped by a stated rule, or is an error
//! that names its line. What could be read in two ways is an error, never a guess. Arithmetic is
//! exact, and nothing here knows the engine. `import` guesses at a [`Mapping`] for a file that has
//! none, and reads it with the same [`Table`] and [`Layout`].

mod amount;
mod cell;
mod find_header;
pub mod header;
mod jobs;
mod layout;
mod mapping;
mod number;
mod reclaims;
mod replicas;
mod rows;
mod selector;
mod table;
mod time;
pub mod units;
mod warnings;

use std::path::Path;

use crate::input::{BadInput, MAX_DATA_BYTES, read_text};

pub use amount::MAX_PODS;
pub use cell::is_empty_cell;
pub use find_header::candidate_tables;
pub use jobs::read_jobs;
pub use layout::Layout;
pub use mapping::{Mapping, Role};
pub(crate) use number::{Mark, Notation};
pub use number::{Reading, parse_with_any_mark};
pub use reclaims::{Reclaim, read_reclaims};
pub use replicas::{MAX_REPLICAS, ReplicaTrace, read_replicas};
pub use rows::Rows;
pub use selector::is_label_value;
pub use table::{Records, Row, Table};
pub use time::date_patterns;

/// The jobs of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// Sorted by `submit_ms`, then by line.
    pub jobs: Vec<TraceJob>,
    /// Whether `submit_ms` is Unix milliseconds, not an offset from the start.
    pub dated: bool,
    /// The distinct selectors, each sorted by label. Never empty: `[[]]` when no column picks one.
    pub node_selectors: Vec<Vec<(String, String)>>,
    /// Rows left out by an `empty: skip` rule.
    pub skipped_rows: u64,
    pub warnings: Vec<BadInput>,
}

/// One row of a trace. No number in it is negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TraceJob {
    /// The line of the file on which the row starts, from 1.
    pub line: u64,
    pub submit_ms: i64,
    /// From submission to the recorded start, if the file has one.
    pub wait_ms: Option<i64>,
    pub duration_ms: i64,
    /// How many pods start together and end together, from 1 to [`MAX_PODS`]. The sizes are each pod's.
    pub pods: u32,
    pub cpu_millis: i64,
    pub memory_bytes: i64,
    pub gpus: i64,
    /// An index into [`Trace::node_selectors`].
    pub node_selector: usize,
}

/// Reads the CSV file at `path`, stopping at the first fault.
pub fn read_trace(path: &Path, mapping: &Mapping) -> Result<Trace, BadInput> {
    let text = read_text(path, MAX_DATA_BYTES)?;
    let name = path.display().to_string();
    let required = mapping.required_headers();
    let table = find_header::find_table(&name, &text, mapping.delimiter, &required)?;
    read_jobs(&table, mapping)
}
