//! A record of spot machines coming and going: rows of a time, `add` or `remove`, and a name.

use std::collections::BTreeSet;
use std::path::Path;

use ebbtide_input::{BadInput, Decimal, MAX_DATA_BYTES, quoted, read_text};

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
    let (mut rows, mut header) = (Vec::new(), None);
    for (line, content) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        match &cells(content)[..] {
            [] => {}
            [only] if only.starts_with("sep=") => {}
            [time, event, machine] if let Some((at_ms, is_removal)) = read_row(time, event) => {
                rows.push(Row { at_ms, is_removal, machine: machine.clone(), line });
            }
            [time, ..]
                if !time.contains(|c: char| c.is_ascii_digit())
                    && (rows.is_empty() || header == Some(content.to_owned())) =>
            {
                header = Some(content.to_owned());
            }
            _ => return Err(fault(line, format!("is {}; {EXPECTED}", quoted(content)))),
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

fn read_row(time: &str, event: &str) -> Option<(i64, bool)> {
    let at_ms = Decimal::parse(time)?.round_times(1).filter(|&millis| millis >= 0)?;
    let is_removal =
        ["add", "remove"].iter().position(|word| word.eq_ignore_ascii_case(event))? == 1;
    Some((at_ms, is_removal))
}
