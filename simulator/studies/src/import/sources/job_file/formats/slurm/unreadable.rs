//! Detects the Slurm outputs that cannot be read. Each error gives a command whose output can be.

use std::collections::BTreeMap;

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::Role;
use serde_json::value::RawValue;

use super::text::{COMMAND, MAX_LINES_ABOVE};
use super::{COMMON_FIELDS, OWN_FIELDS, is_export};
use crate::import::sources::job_file::csv_text::lines;
use crate::import::sources::job_file::formats::is_one_of;
use crate::import::sources::job_file::guess::Hints;

/// Other fields that are often exported, none of which gives a job's submission time.
const OTHER_FIELDS: [&str; 9] =
    ["JobID", "Account", "User", "QOS", "Elapsed", "End", "Timelimit", "MaxRSS", "CPUTime"];
const STATES: [&str; 6] = ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "RUNNING", "PENDING"];

pub(super) fn lacks_times(name: &str) -> BadInput {
    let cause = format_args!(
        "has Slurm jobs, but not the time of submission and the length of each; export them with `{COMMAND}`, or name \
         the columns with --column submit=NAME and --column duration=NAME"
    );
    BadInput::new(name, cause)
}

/// Checks a table whose header matches no known format. Headers are detected by their time and size
/// columns, so in sacct output without those, a job's row may have been taken for the header.
pub(crate) fn check_unrecognised_table(
    name: &str,
    text: &str,
    hints: &Hints,
) -> Result<(), BadInput> {
    let is_field = |cell: &&str| {
        [&OWN_FIELDS[..], &COMMON_FIELDS, &OTHER_FIELDS]
            .iter()
            .any(|fields| is_one_of(Some(cell), fields))
    };
    let top = || lines(text).take(MAX_LINES_ABOVE).filter(|line| !line.trim().is_empty());
    for line in top() {
        let cells = Vec::from_iter(line.trim_end_matches('|').split(['|', ',', ';', '\t']));
        let has_no_times =
            cells.len() > 1 && cells.contains(&"JobID") && cells.iter().all(is_field);
        if is_export(&cells) || (has_no_times && !hints.states(Role::Submit)) {
            return Err(lacks_times(name));
        }
    }
    let is_job = |line: &str| {
        line.starts_with(|c: char| c.is_ascii_digit())
            && line.split(['|', ' ']).skip(1).any(|cell| STATES.contains(&cell))
            && line.contains('|')
    };
    if top().next().is_some_and(is_job) {
        let cause = format_args!("has Slurm jobs, but no header; export them with `{COMMAND}`");
        return Err(BadInput::new(name, cause));
    }
    Ok(())
}

/// `None` unless the object is a job as `sacct`, `squeue` or `scontrol` prints it with `--json`.
/// Guessing at its columns would miss its nodes and GPUs, whose layout changes between releases.
pub(crate) fn why_json_is_refused(job: &BTreeMap<String, &RawValue>) -> Option<String> {
    let has_any = |keys: &[&str]| keys.iter().any(|key| job.contains_key(*key));
    let is_of_sacct = job.get("time").is_some_and(|time| time.get().contains("\"submission\""))
        && has_any(&["tres", "required", "allocation_nodes"]);
    (is_of_sacct || has_any(&["tres_req_str", "tres_alloc_str", "tres_per_node"])).then(|| {
        format!("has Slurm jobs as `--json` prints them, which is not read; export them with `{COMMAND}`")
    })
}
