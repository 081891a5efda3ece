//! Converts sacct's output to valid delimited text. sacct quotes nothing, so a job's name may contain `"` or `|`.

use ebbtide_formats::input::BadInput;

use super::is_export;
use crate::import::sources::job_file::csv_text::{Csv, lines};
use crate::import::sources::job_file::formats::is_one_of;

pub(super) const COMMAND: &str = "sacct -aXDP -S DATE -o JobID,Partition,Submit,Eligible,Start,End,Elapsed,NNodes,ReqTRES,AllocTRES,State";
/// The fields that users write themselves.
const FREE_TEXT: [&str; 6] =
    ["JobName", "Constraints", "Comment", "SubmitLine", "WorkDir", "Extra"];
/// How many lines, such as the command itself, may precede the header.
pub(super) const MAX_LINES_ABOVE: usize = 20;

/// `None` if the text is not sacct's output. Each line keeps its number.
pub(crate) fn quote_cells(name: &str, text: &str) -> Result<Option<String>, BadInput> {
    check_for_padded_columns(name, text)?;
    let mut headers = lines(text).take(MAX_LINES_ABOVE).map(|line| Vec::from_iter(line.split('|')));
    let Some(header) = headers.find(|header| is_export(header) && !header.concat().contains('"'))
    else {
        return Ok(None);
    };
    let free =
        Vec::from_iter((0..header.len()).filter(|&at| is_one_of(Some(header[at]), &FREE_TEXT)));
    let mut quoted = Csv::new(b'|');
    for (number, line) in lines(text).enumerate() {
        let whole_text;
        let mut cells = Vec::from_iter(line.split('|'));
        let extra = cells.len().saturating_sub(header.len());
        if let Some(at) = likeliest_holder(&cells, &header, &free, extra) {
            whole_text = cells[at..=at + extra].join("|");
            cells.splice(at..=at + extra, [&*whole_text]);
        }
        quoted.add(number, &cells);
    }
    Ok(Some(quoted.into_text()))
}

/// Finds which of the `free` fields contains the row's `extra` delimiters: one that leaves a
/// number, a time or a resource list in every field that is read. With `None` the row stays too
/// wide, which is an error later.
fn likeliest_holder(
    cells: &[&str],
    header: &[&str],
    free: &[usize],
    extra: usize,
) -> Option<usize> {
    const WITH_DIGITS: [&str; 10] = [
        "JobID", "JobIDRaw", "Submit", "Eligible", "Start", "End", "Elapsed", "NNodes", "ReqCPUS",
        "ReqTRES",
    ];
    let suits = |name: &str, cell: &str| {
        !is_one_of(Some(name), &WITH_DIGITS)
            || cell.starts_with(|c: char| c.is_ascii_digit())
            || cell.contains('=')
            || ["", "Unknown", "None"].contains(&cell)
    };
    let fits = |&holder: &usize| {
        let cell = |at: usize| cells[if at > holder { at + extra } else { at }];
        header.iter().enumerate().all(|(at, name)| suits(name, cell(at)))
    };
    free.iter().copied().filter(|_| extra > 0).find(fits)
}

/// Without `-P`, sacct pads its columns and cuts long cells short.
fn check_for_padded_columns(name: &str, text: &str) -> Result<(), BadInput> {
    let lines = Vec::from_iter(lines(text).take(MAX_LINES_ABOVE));
    let is_rule = |line: &str| line.starts_with("--") && line.chars().all(|c| c == '-' || c == ' ');
    match lines
        .windows(2)
        .any(|pair| is_rule(pair[1]) && is_export(&Vec::from_iter(pair[0].split_whitespace())))
    {
        true => Err(BadInput::new(
            name,
            format_args!(
                "is sacct's padded table, which cuts long cells short; export it with -P, as in `{COMMAND}`"
            ),
        )),
        false => Ok(()),
    }
}
