//! The jobs of GitLab CI, from its REST API.

use ebbtide_formats::input::BadInput;
use ebbtide_formats::traces::Role;

use super::{
    Format, NEVER_RAN, NOT_STARTED, Outcome, Plan, Tally, default_column, is_one_of, record,
    sizes_and_pods, submission,
};
use crate::import::sources::job_file::guess::Hints;
use crate::import::sources::job_file::record::{Identity, hash};
use crate::import::sources::job_file::sheet::{MappedRow, Sheet};

const QUEUED_DURATION: &str = "queued_duration";
const WAITING: [&str; 5] = ["created", "pending", "preparing", "scheduled", "waiting_for_resource"];

pub(super) struct GitLab;

pub(super) fn is_export(sheet: &Sheet<'_>) -> bool {
    let has_stages = sheet.has("created_at")
        && sheet.has("finished_at")
        && sheet.first_of(&["stage", "tag_list"]).is_some();
    sheet.has("started_at") && (sheet.has(QUEUED_DURATION) || has_stages)
}

impl Format for GitLab {
    fn plan(&self, sheet: &Sheet<'_>, hints: &mut Hints) -> Result<Plan, BadInput> {
        let mut remarks = Vec::new();
        if sheet.has(QUEUED_DURATION) && !hints.states(Role::Submit) {
            remarks.push("jobs of GitLab arrive `queued_duration` before their start".into());
        } else {
            default_column(sheet, hints, Role::Submit, &["queued_at"]);
            if !hints.states(Role::Submit) {
                let cause = "has GitLab jobs without `queued_duration`: when could each have started? Export that \
                    field too. Or answer with --column submit=started_at, which hides the time that they waited, \
                    or with --column submit=created_at, which runs all stages of a pipeline at once";
                return Err(BadInput::new(sheet.name(), cause));
            }
        }
        default_column(sheet, hints, Role::Start, &["started_at"]);
        default_column(sheet, hints, Role::End, &["finished_at"]);
        if !hints.states(Role::End) && !hints.states(Role::Duration) && !sheet.has("duration") {
            let cause =
                "has GitLab jobs with neither `finished_at` nor `duration`; export one of them";
            return Err(BadInput::new(sheet.name(), cause));
        }
        Ok(Plan { guessable: sizes_and_pods(), remarks })
    }

    fn read(
        &self,
        mapped: &MappedRow<'_>,
        stated: &Hints,
        tally: &mut Tally,
    ) -> Result<Outcome, BadInput> {
        let row = mapped.row;
        if row.text("downstream_pipeline.id").is_some() {
            return Ok(Outcome::LeftOut("trigger jobs, which take no runner", 1));
        }
        let status = row.text("status");
        let Some(start) =
            mapped.get(Role::Start)?.filter(|_| !is_one_of(status, &["skipped", "manual"]))
        else {
            return Ok(Outcome::LeftOut(
                if is_one_of(status, &WAITING) { NOT_STARTED } else { NEVER_RAN },
                1,
            ));
        };
        // `created_at` is not usable: all jobs of a pipeline are created at once, whatever their
        // stage.
        let submit = match stated.states(Role::Submit) || row.cell(QUEUED_DURATION).is_none() {
            true => submission(mapped, stated, "started_at")?,
            false => mapped.duration(QUEUED_DURATION)?.map(|wait| (start - wait).max(0)),
        };
        if submit.is_none() {
            *tally
                .entry("waits that the file does not record; those jobs arrive as they start")
                .or_default() += 1;
        }
        let mut record = record(mapped, submit, start)?;
        if record.duration.is_none() {
            // For a running job, this is its time so far.
            record.duration = mapped.duration("duration")?;
        }
        if let Some(id) = row.text("id") {
            record.identity = Identity::Unique(hash(("gitlab", id, start)));
        }
        Ok(Outcome::Ran(record))
    }
}
