//! The jobs of GitHub Actions, from its REST API or from `gh run view --json jobs`.

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::Role;

use super::{
    Format, NEVER_RAN, NOT_STARTED, Outcome, Plan, Tally, default_column, is_one_of, record,
    sizes_and_pods, submission,
};
use crate::import::sources::job_file::guess::Hints;
use crate::import::sources::job_file::record::{Attempt, Identity, hash};
use crate::import::sources::job_file::sheet::{MappedRow, Sheet, SheetRow};

/// A job in these states already has a `started_at`, which equals its `created_at`.
const WAITING: [&str; 4] = ["queued", "waiting", "requested", "pending"];
/// `created_at` and `started_at` come from different clocks, and are rounded to seconds.
const CLOCK_SKEW_MS: i64 = 2000;

pub(super) struct GitHub {
    /// In JSON an empty cell is a key that the job lacks. In CSV it is a key with no value.
    pub is_json: bool,
}

pub(super) fn is_export(sheet: &Sheet<'_>) -> bool {
    let names_a_runner =
        sheet.first_of(&["run_attempt", "runner_id", "runner_name", "runner_group_name"]).is_some();
    sheet.has("started_at")
        && sheet.has("completed_at")
        && (sheet.has("conclusion") || (sheet.has("created_at") && names_a_runner))
}

impl GitHub {
    /// A job that ends in the queue still gets a `started_at`, so its times alone look as if it
    /// ran.
    fn had_no_runner(&self, row: SheetRow<'_>) -> bool {
        let has_value = |column| row.text(column).is_some_and(|text| !["0", "[]"].contains(&text));
        let has_steps = row.text("steps").is_some_and(|steps| self.is_json || steps != "[]");
        let is_stated =
            |column| row.cell(column).is_some_and(|cell| !self.is_json || !cell.is_empty());
        let is_cancelled = is_one_of(row.text("conclusion"), &["cancelled"]);
        let runner = ["runner_id", "runner_name"];
        !is_one_of(row.text("conclusion"), &["success"])
            && !has_steps
            && !runner.into_iter().any(has_value)
            && (runner.into_iter().any(is_stated) || (is_cancelled && is_stated("steps")))
    }
}

impl Format for GitHub {
    fn plan(&self, sheet: &Sheet<'_>, hints: &mut Hints) -> Result<Plan, BadInput> {
        default_column(sheet, hints, Role::Submit, &["created_at", "queued_at"]);
        default_column(sheet, hints, Role::Start, &["started_at"]);
        default_column(sheet, hints, Role::End, &["completed_at"]);
        if !hints.states(Role::Submit) {
            let cause = format_args!(
                "has GitHub Actions jobs without `created_at`: when was each one queued? Fetch them with \
                 `gh api --paginate repos/OWNER/REPO/actions/runs/ID/jobs`, which also has their labels. Or answer \
                 with --column submit={}, which hides the time that they waited",
                sheet.column("started_at").unwrap_or_default()
            );
            return Err(BadInput::new(sheet.name(), cause));
        }
        let remark = "jobs of GitHub Actions wait from their creation until a runner takes them";
        Ok(Plan { guessable: sizes_and_pods(), remarks: vec![remark.into()] })
    }

    fn read(
        &self,
        mapped: &MappedRow<'_>,
        stated: &Hints,
        _: &mut Tally,
    ) -> Result<Outcome, BadInput> {
        let row = mapped.row;
        if is_one_of(row.text("conclusion"), &["skipped"]) {
            return Ok(Outcome::LeftOut(NEVER_RAN, 1));
        }
        let end = mapped.get(Role::End)?;
        let start = mapped.get(Role::Start)?;
        let start =
            start.filter(|_| !is_one_of(row.text("status"), &WAITING) && !self.had_no_runner(row));
        let Some(start) = start.filter(|&start| end.is_none_or(|end| end >= start)) else {
            let has_ended = end.is_some() || row.text("conclusion").is_some();
            return Ok(Outcome::LeftOut(if has_ended { NEVER_RAN } else { NOT_STARTED }, 1));
        };
        let created = submission(mapped, stated, "started_at")?;
        // A re-run lists the jobs that it skips with a new id and creation time, but their old
        // start and end.
        let is_copy = created.is_some_and(|created| created > start + CLOCK_SKEW_MS);
        let submit = created.filter(|_| !is_copy).map(|created| created.min(start));
        let mut record = record(mapped, submit, start)?;
        if let Some(id) = row.text("id").or(row.text("databaseId")) {
            record.identity = Identity::Unique(hash(("github", id, start)));
        }
        let number = row.text("run_attempt").and_then(|number| number.parse().ok());
        record.attempt = Some(Attempt {
            execution: hash((row.text("run_id"), row.text("name"), start, end)),
            rank: (is_copy, number.unwrap_or(1)),
        });
        Ok(Outcome::Ran(record))
    }
}
