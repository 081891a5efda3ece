//! Slurm's accounting records, as `sacct --parsable2` or `--parsable` prints them.

mod notation;
mod request;
mod text;
mod unreadable;

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::Role;

use super::{
    Format, NEVER_RAN, NOT_STARTED, Outcome, Plan, Tally, default_column, is_one_of, record,
    submission,
};
use crate::import::sources::job_file::guess::Hints;
use crate::import::sources::job_file::record::{Identity, SIZES, hash};
use crate::import::sources::job_file::sheet::{MappedRow, Sheet, SheetRow};

pub(crate) use self::text::quote_cells;
pub(crate) use self::unreadable::{check_unrecognised_table, why_json_is_refused};

/// Fields whose names are unique to Slurm.
const OWN_FIELDS: [&str; 11] = [
    "JobIDRaw",
    "ReqCPUS",
    "AllocCPUS",
    "ReqTRES",
    "AllocTRES",
    "ReqMem",
    "ReqGRES",
    "AllocGRES",
    "ReqNodes",
    "AllocNodes",
    "ElapsedRaw",
];
/// Fields that indicate Slurm if there is also a `JobID`.
const COMMON_FIELDS: [&str; 7] =
    ["NCPUS", "NNodes", "State", "Partition", "Eligible", "JobName", "NodeList"];

pub(super) struct Slurm;

pub(super) fn is_export(header: &[impl AsRef<str>]) -> bool {
    let has_any = |names: &[&str]| {
        header.iter().any(|heading| is_one_of(Some(&heading.as_ref().replace(' ', "")), names))
    };
    let has_own_size = has_any(&["cpu", "cpus", "cores"]);
    has_any(&["Submit", "Eligible", "Start", "ExitCode"])
        && (has_any(&OWN_FIELDS)
            || (has_any(&["JobID"]) && has_any(&COMMON_FIELDS) && !has_own_size))
}

fn job_id<'a>(row: SheetRow<'a>) -> Option<&'a str> {
    row.text("JobID").or(row.text("JobIDRaw"))
}

/// A step runs inside its job's allocation, so it adds no demand.
fn is_step(row: SheetRow<'_>) -> bool {
    match job_id(row) {
        Some(id) => id.contains('.'),
        None => {
            let only_jobs_have = ["Partition", "User", "ReqTRES"];
            is_one_of(row.text("JobName"), &["batch", "extern"])
                || only_jobs_have.iter().any(|column| row.cell(column) == Some(""))
        }
    }
}

impl Format for Slurm {
    fn plan(&self, sheet: &Sheet<'_>, hints: &mut Hints) -> Result<Plan, BadInput> {
        let mut remarks = vec!["jobs of Slurm have a pod for each node, and their times are UTC unless they say otherwise".to_owned()];
        if sheet.has("Eligible") && !hints.states(Role::Submit) {
            remarks.push("jobs of Slurm arrive when they become `Eligible`".into());
        }
        if !sheet.has("JobID") && !sheet.has("JobIDRaw") {
            remarks.push("without `JobID`, not every step can be told from a job; `sacct -X` prints no steps".into());
        }
        if !request::counts_nodes(sheet) && !hints.states(Role::Pods) {
            remarks.push(
                "without `NNodes`, each job is one pod unless --cpus-per-node is given".into(),
            );
        }
        default_column(sheet, hints, Role::Submit, &["Submit", "Eligible"]);
        default_column(sheet, hints, Role::Start, &["Start"]);
        // Unlike the difference of two local times, `Elapsed` is right across a daylight saving
        // change.
        if !hints.states(Role::End) && !hints.states(Role::Duration) {
            default_column(sheet, hints, Role::Duration, &["ElapsedRaw", "Elapsed"]);
            hints.units.entry("duration".into()).or_insert("slurm".into());
        }
        default_column(sheet, hints, Role::End, &["End"]);
        let has_length =
            hints.states(Role::Duration) || (hints.states(Role::Start) && hints.states(Role::End));
        if !hints.states(Role::Submit) || !has_length {
            return Err(unreadable::lacks_times(sheet.name()));
        }
        hints.units.entry("cpu".into()).or_insert("cores".into());
        for role in [&SIZES[..], &[Role::Pods]].concat() {
            if request::is_read_here(hints.header(role)) {
                hints.columns.remove(role.key());
            }
        }
        Ok(Plan { guessable: request::untold_sizes(sheet), remarks })
    }

    fn read(
        &self,
        mapped: &MappedRow<'_>,
        stated: &Hints,
        tally: &mut Tally,
    ) -> Result<Outcome, BadInput> {
        let row = mapped.row;
        if is_step(row) {
            return Ok(Outcome::LeftOut("steps, which run inside their jobs", 1));
        }
        let id = job_id(row);
        // A state may have a suffix, as in `CANCELLED by 1001`.
        let state = row.text("State").and_then(|state| state.split([' ', '+']).next());
        let is_pending = is_one_of(state, &["PENDING", "PD"]);
        // The tasks of an array that have not started share one row.
        let tasks = id
            .and_then(|id| id.split_once("_["))
            .map(|(_, ranges)| notation::count_in_ranges(ranges));
        let mut submit = submission(mapped, stated, "Start")?;
        if !stated.states(Role::Submit) {
            // Until then the job was held, or waited for another job or for its `--begin`.
            submit = submit.max(mapped.get_like(Role::Submit, "Eligible")?);
        }
        let has_start = row.cell("Start").is_some() || stated.states(Role::Start);
        let by_length = mapped
            .get(Role::End)?
            .zip(mapped.get(Role::Duration)?)
            .map(|(end, length)| end - length);
        let recorded_start = if has_start { mapped.get(Role::Start)? } else { by_length };
        let start = recorded_start.or(submit.filter(|_| !has_start));
        let Some(start) = start.filter(|_| !is_pending && tasks.is_none()) else {
            let is_waiting = is_pending || (state.is_none() && mapped.get(Role::End)?.is_none());
            return Ok(Outcome::LeftOut(
                if is_waiting { NOT_STARTED } else { NEVER_RAN },
                tasks.unwrap_or(1),
            ));
        };
        let mut record = record(mapped, recorded_start.and(submit), start)?;
        // In older versions, a job that is cancelled in the queue has a start equal to its end.
        let was_cancelled_in_queue = record.duration == Some(0)
            && (is_one_of(state, &["CANCELLED", "CA", "DEADLINE", "REVOKED"])
                || row.text("NodeList") == Some("None assigned"));
        if was_cancelled_in_queue || (!has_start && record.duration.is_none()) {
            return Ok(Outcome::LeftOut(NEVER_RAN, 1));
        }
        request::fill(row, stated, &mut record, tally)?;
        if let Some(id) = id {
            // A job that is requeued keeps its id, and each of its runs took resources.
            record.identity = Identity::Unique(hash(("slurm", row.text("Cluster"), id, start)));
            if id.contains('+') {
                *tally
                    .entry(
                        "components of heterogeneous jobs, which start apart as jobs of their own",
                    )
                    .or_default() += 1;
            }
        }
        Ok(Outcome::Ran(record))
    }

    fn has_totals(&self) -> bool {
        true
    }
}
