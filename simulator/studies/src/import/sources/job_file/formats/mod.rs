//! The export formats that are recognised by their fields.

mod github;
mod gitlab;
pub(super) mod slurm;
pub(super) mod swf;

use std::collections::BTreeMap;

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::Role;

use crate::import::sources::job_file::guess::Hints;
use crate::import::sources::job_file::record::{Record, SIZES};
use crate::import::sources::job_file::sheet::{MappedRow, Sheet};

pub(super) const NEVER_RAN: &str = "rows of jobs that never ran";
const NOT_STARTED: &str = "jobs that had not started when the file was written";

/// For each thing that is not modelled, how many jobs had it.
pub(super) type Tally = BTreeMap<&'static str, usize>;

pub(super) enum Outcome {
    Ran(Record),
    /// The reason, and how many jobs the row stands for.
    LeftOut(&'static str, usize),
}

pub(super) struct Plan {
    /// The roles that the format lacks, which a column added by the user might fill.
    pub guessable: Vec<Role>,
    /// Notes for the user on how the file is read.
    pub remarks: Vec<String>,
}

pub(super) trait Format {
    /// Adds the format's columns to `hints`, for the roles that the user has not stated.
    fn plan(&self, sheet: &Sheet<'_>, hints: &mut Hints) -> Result<Plan, BadInput>;

    /// `stated` are the user's own hints, which take precedence over the format's rules.
    fn read(
        &self,
        row: &MappedRow<'_>,
        stated: &Hints,
        tally: &mut Tally,
    ) -> Result<Outcome, BadInput>;

    /// Whether the format's sizes are those of a whole job.
    fn has_totals(&self) -> bool {
        false
    }

    fn cpus_per_node(&self) -> Option<u32> {
        None
    }
}

pub(super) fn recognise(sheet: &Sheet<'_>, is_json: bool) -> Option<Box<dyn Format>> {
    if github::is_export(sheet) {
        Some(Box::new(github::GitHub { is_json }))
    } else if gitlab::is_export(sheet) {
        Some(Box::new(gitlab::GitLab))
    } else if slurm::is_export(sheet.header()) {
        Some(Box::new(slurm::Slurm))
    } else {
        None
    }
}

/// Gives `role` the first of `names` that the file has, unless the user has stated another.
fn default_column(sheet: &Sheet<'_>, hints: &mut Hints, role: Role, names: &[&str]) {
    if let Some(name) = sheet.first_of(names).filter(|_| !hints.states(role)) {
        hints.columns.insert(role.key().into(), name.into());
    }
}

/// The roles that a CI system's export has no column for.
fn sizes_and_pods() -> Vec<Role> {
    [&SIZES[..], &[Role::Pods]].concat()
}

/// A job that began at `start`, with the length and the sizes that its mapped columns give.
///
/// With no `submit`, or one after the start, it arrives as it starts and its wait is unknown.
fn record(row: &MappedRow<'_>, submit: Option<i64>, start: i64) -> Result<Record, BadInput> {
    let submit = submit.filter(|&submit| submit <= start);
    let duration = match row.get(Role::Duration)? {
        Some(duration) => Some(duration),
        None => row.get(Role::End)?.map(|end| end - start),
    };
    if duration.is_some_and(|duration| duration < 0) {
        return Err(row.row.error("has an end before its start"));
    }
    let [cpu, memory, gpus] = SIZES.map(|role| row.get(role));
    Ok(Record {
        submit: submit.unwrap_or(start),
        wait: submit.map(|submit| start - submit),
        duration,
        pods: row.get(Role::Pods)?.map(|pods| pods as u32),
        size: [cpu?, memory?, gpus?],
        ..Record::default()
    })
}

/// The row's submission time, unless the user has mapped the start column to it.
fn submission(
    row: &MappedRow<'_>,
    stated: &Hints,
    start_column: &str,
) -> Result<Option<i64>, BadInput> {
    let is_start =
        stated.header(Role::Submit).is_some_and(|name| row.row.is_same_column(name, start_column));
    if is_start { Ok(None) } else { row.get(Role::Submit) }
}

/// Whether the cell is one of `words`, in any case.
fn is_one_of(cell: Option<&str>, words: &[&str]) -> bool {
    cell.is_some_and(|cell| words.iter().any(|word| word.eq_ignore_ascii_case(cell)))
}
