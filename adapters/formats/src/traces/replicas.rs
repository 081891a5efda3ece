//! A service's replicas over time: a CSV file with the columns `time` and `replicas`.

use std::path::Path;

use crate::input::{BadInput, MAX_DATA_BYTES, read_text};
use crate::traces::find_header::find_table;
use crate::traces::number::Notation;
use crate::traces::rows::Rows;
use crate::traces::time::TimeUnit;

pub const MAX_REPLICAS: u32 = 1_000_000;
const COLUMNS: [&str; 2] = ["time", "replicas"];

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaTrace {
    /// Each count holds from its time, in milliseconds, until the next. Sorted, and never empty.
    pub counts: Vec<(i64, u32)>,
    /// Whether the times are Unix times, not offsets from the start.
    pub dated: bool,
}

pub fn read_replicas(path: &Path) -> Result<ReplicaTrace, BadInput> {
    let text = read_text(path, MAX_DATA_BYTES)?;
    let name = path.display().to_string();
    let expected =
        "expected a header with the columns `time` and `replicas`, and a row for each change";
    let table = find_table(&name, &text, None, &COLUMNS.map(|column| (column, column)))
        .map_err(|_| BadInput::new(&name, expected))?;
    let time = table.column(COLUMNS[0])?.unwrap_or_default();
    let replicas = table.column(COLUMNS[1])?.unwrap_or_default();
    let mut rows = Rows::new(&table, time.max(replicas) + 1);
    let mut counts = Vec::new();
    let mut dated = None;
    while let Some(row) = rows.next_row()? {
        let at = TimeUnit::Detect.read(row.cell(time), &Notation::Unknown);
        let at = at.map_err(|_| {
            table.bad_cell(
                row,
                time,
                "expected seconds from the start, a duration such as 90m, or an ISO 8601 date",
            )
        })?;
        if *dated.get_or_insert(at.dated) != at.dated {
            return Err(table.bad_cell(row, time, "expected dates in all rows, or in none"));
        }
        let count = row.cell(replicas);
        let count = count
            .strip_suffix(".0")
            .unwrap_or(count)
            .parse()
            .ok()
            .filter(|count| *count <= MAX_REPLICAS);
        let count = count.ok_or_else(|| {
            table.bad_cell(
                row,
                replicas,
                format_args!("expected a whole number from 0 to {MAX_REPLICAS}"),
            )
        })?;
        counts.push((at.value, count, row.line));
    }
    counts.sort_unstable();
    if let Some([(_, _, first), (_, _, second)]) =
        counts.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1)
    {
        return Err(table.error(
            *second,
            format_args!(
                "has the time of line {first} with another count; expected one service in a file"
            ),
        ));
    }
    let dated =
        dated.ok_or_else(|| BadInput::new(&name, format_args!("has no rows; {expected}")))?;
    Ok(ReplicaTrace {
        counts: counts.into_iter().map(|(at, count, _)| (at, count)).collect(),
        dated,
    })
}
