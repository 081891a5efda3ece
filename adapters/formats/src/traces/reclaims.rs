//! A record of spot machines coming and going: rows of a time, `add` or `remove`, and a name.

use std::collections::BTreeSet;
use std::path::Path;

use crate::input::{BadInput, Decimal, MAX_DATA_BYTES, quoted, read_text};

const EXPECTED: &str =
    "expected milliseconds from the start, `add` or `remove`, and a machine's name";

/// The machines that were taken at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reclaim {
    pub at_ms: i64,
    pub removed: u32,
    /// How many there were just before.
    pub out_of: u32,
}

struct Row {
    at_ms: i64,
    is_removal: bool,
    machine: String,
    line: usize,
}

/// In order of time. The rows need not be, and a header is optional.
pub fn read_reclaims(path: &Path) -> Result<Vec<Reclaim>, BadInput> {
    let text = read_text(path, MAX_DATA_BYTES)?;
    let fault = |line: usize, cause: String| {
        BadInput::new(format_args!("{}: line {line}", path.display()), cause)
    };
    let (mut rows, mut headings) = (Vec::new(), Vec::new());
    for (line, content) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let cells = cells(content);
        let is_heading =
            || cells.iter().all(|cell| read_time(cell).is_none() && read_event(cell).is_none());
        match read_row(&cells, line) {
            Some(row) => rows.push(row),
            None if cells.is_empty() || headings.contains(&cells) => {}
            None if rows.is_empty() && is_heading() => headings.push(cells),
            None => return Err(fault(line, format!("is {}; {EXPECTED}", quoted(content)))),
        }
    }
    rows.sort_by_key(|row| row.at_ms);
    let (mut alive, mut reclaims) = (BTreeSet::new(), Vec::<Reclaim>::new());
    for Row { at_ms, is_removal, machine, line } in rows {
        let out_of = alive.len() as u32;
        let is_in_turn =
            if is_removal { alive.remove(&machine) } else { alive.insert(machine.clone()) };
        if !is_in_turn {
            let cause = if is_removal {
                "removes a machine that is not there"
            } else {
                "adds a machine that is there already"
            };
            return Err(fault(line, format!("{cause}: {}", quoted(&machine))));
        }
        match reclaims.last_mut() {
            _ if !is_removal => {}
            Some(last) if last.at_ms == at_ms => last.removed = (last.removed + 1).min(last.out_of),
            _ => reclaims.push(Reclaim { at_ms, removed: 1, out_of }),
        }
    }
    match reclaims.is_empty() {
        true => Err(BadInput::new(
            path.display(),
            format_args!("removes no machine; in each row, {EXPECTED}"),
        )),
        false => Ok(reclaims),
    }
}

/// Without empty cells at the end.
fn cells(line: &str) -> Vec<String> {
    let delimiter =
        [b'\t', b';', b'|'].into_iter().find(|&delimiter| line.as_bytes().contains(&delimiter));
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).delimiter(delimiter.unwrap_or(b',')).trim(csv::Trim::All);
    let record = builder
        .from_reader(line.as_bytes())
        .into_records()
        .next()
        .and_then(Result::ok)
        .unwrap_or_default();
    let mut cells: Vec<String> =
        record.iter().map(|cell| cell.trim_matches('"').to_owned()).collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    cells
}

fn read_time(cell: &str) -> Option<i64> {
    Decimal::parse(cell)?.round_times(1).filter(|&millis| millis >= 0)
}

/// Whether it is a removal.
fn read_event(cell: &str) -> Option<bool> {
    Some(["add", "remove"].iter().position(|word| word.eq_ignore_ascii_case(cell))? == 1)
}

/// The first three cells, in any order if only one of them is a number.
fn read_row(cells: &[String], line: usize) -> Option<Row> {
    let mut cells = Vec::from(cells.get(..3)?);
    let event_at = cells.iter().position(|cell| read_event(cell).is_some())?;
    let is_removal = read_event(&cells.remove(event_at))?;
    let (at_ms, machine) = match [read_time(&cells[0]), read_time(&cells[1])] {
        [Some(_), Some(_)] if event_at != 1 => return None,
        [Some(time), _] => (time, cells.remove(1)),
        [None, time] => (time?, cells.remove(0)),
    };
    (!machine.is_empty()).then_some(Row { at_ms, is_removal, machine, line })
}
