//! Reads one file's rows into records.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ebbtide_engine::model::Name;
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::traces::{Role, header::listed, is_label_value};

use super::flags::{Flags, IdColumn, in_terms_of_flags};
use super::formats::{Format, NEVER_RAN, Outcome};
use super::guess::{Guesses, Hints};
use super::headings::{Share, share_by_name};
use super::record::{File, Identity, Record, SIZES, hash};
use super::sheet::{Sheet, SheetRow};
use crate::import::Remarks;

const LABEL_COLUMNS: [&str; 9] = [
    "labels",
    "tag_list",
    "runner_labels",
    "runner_label",
    "runs_on",
    "partition",
    "label",
    "tags",
    "queue",
];
const ID_COLUMNS: [&str; 12] = [
    "uid", "uuid", "job_uid", "job_id", "id", "build_id", "task_id", "job", "job_name", "pod",
    "pod_name", "name",
];
const MAX_FILTERED_VALUES: usize = 30;

/// Reads the columns that hold text, which mean the same in every format.
struct TextColumns {
    group: Option<String>,
    label: Option<String>,
    id: Option<String>,
    /// Interned, because many jobs share few values.
    labels: BTreeSet<Rc<str>>,
    groups: BTreeSet<Name>,
}

pub(super) fn read(
    mut sheet: Sheet<'_>,
    format: Option<&dyn Format>,
    flags: &Flags,
    remarks: &mut Remarks,
    warnings: &mut Vec<BadInput>,
) -> Result<File, BadInput> {
    let mut texts = TextColumns::find(&sheet, format, flags)?;
    let mut file = File {
        name: sheet.name().to_owned(),
        label_column: texts.label.clone(),
        cpus_per_node: flags.cpus_per_node.or(format.and_then(Format::cpus_per_node)),
        listed_header: sheet.listed_header(),
        ..File::default()
    };
    let filtered = filter(&sheet, flags, &mut file)?;
    remarks.leave_out("rows that --where leaves out", filtered.len());
    if file.rows > 0 && filtered.len() == file.rows {
        return Ok(file);
    }
    sheet.leave_out(filtered);
    let guesses = match format {
        Some(format) => read_known(&sheet, format, flags, &mut texts, &mut file, remarks),
        None => read_unknown(&sheet, flags, &mut texts, &mut file, remarks, warnings),
    };
    let guesses = guesses.map_err(in_terms_of_flags)?;
    for description in guesses.descriptions.values() {
        remarks.guess(description);
    }
    file.pods_column = guesses.headers.get(&Role::Pods).cloned();
    let usual = match format {
        Some(format) if format.has_totals() => Some(Share::Total),
        // Such a file may be a trace, whose sizes are per pod.
        _ if file.pods_column.as_deref() == Some(Role::Pods.key()) => Some(Share::PerPod),
        _ => None,
    };
    file.shares = SIZES.map(|role| match guesses.headers.get(&role) {
        Some(name) => flags.share.or(share_by_name(name)).or(usual),
        None if guesses.descriptions.contains_key(&role) => Some(Share::PerPod),
        None => usual,
    });
    Ok(file)
}

fn stated_column(sheet: &Sheet<'_>, flag: &str, name: &str) -> Result<String, BadInput> {
    sheet.column(name).map(str::to_owned).ok_or_else(|| {
        let cause = format_args!(
            "has no column {} for {flag}; there are {}",
            quoted(name),
            sheet.listed_header()
        );
        BadInput::new(sheet.name(), cause)
    })
}

/// Counts the file's rows, and returns the lines of those that `--where` leaves out.
fn filter(sheet: &Sheet<'_>, flags: &Flags, file: &mut File) -> Result<BTreeSet<u64>, BadInput> {
    let mut conditions = Vec::new();
    for condition in &flags.conditions {
        let column = match &file.label_column {
            Some(column) if condition.column == "label" => column.clone(),
            _ => stated_column(sheet, "--where", &condition.column)?,
        };
        conditions.push((condition, column));
    }
    let mut lines = BTreeSet::new();
    sheet.each_row(|row| {
        file.rows += 1;
        let mut cells = conditions
            .iter()
            .map(|(condition, column)| (condition, row.cell(column).unwrap_or_default()));
        if let Some((_, cell)) = cells.find(|(condition, cell)| !condition.keeps(cell)) {
            lines.insert(row.line());
            if file.filtered_values.len() < MAX_FILTERED_VALUES {
                file.filtered_values.insert(cell.to_owned());
            }
        }
        Ok(())
    })?;
    Ok(lines)
}

fn read_known(
    sheet: &Sheet<'_>,
    format: &dyn Format,
    flags: &Flags,
    texts: &mut TextColumns,
    file: &mut File,
    remarks: &mut Remarks,
) -> Result<Guesses, BadInput> {
    let mut hints: Hints = flags.hints.clone();
    let plan = format.plan(sheet, &mut hints)?;
    let mut left_out = BTreeMap::<&str, usize>::new();
    let mut summary = sheet.read_mapped(&hints, &plan.guessable, |row| {
        match format.read(row, &flags.hints, &mut left_out)? {
            Outcome::LeftOut(what, count) => *left_out.entry(what).or_default() += count,
            Outcome::Ran(mut record) => {
                texts.read(row.row, &mut record)?;
                file.records.push(record);
            }
        }
        Ok(())
    })?;
    file.is_dated = summary.dated == Some(true);
    let ends = file.records.iter().map(|record| record.start() + record.duration.unwrap_or(0));
    file.last_time = ends.chain(summary.last_time_ms).max();
    for line in plan.remarks {
        remarks.guess(line);
    }
    for (what, count) in left_out {
        remarks.leave_out(what, count);
    }
    // The format's own remarks already describe the columns that it chose.
    summary
        .guesses
        .descriptions
        .retain(|role, _| flags.hints.states(*role) || !hints.states(*role));
    Ok(summary.guesses)
}

fn read_unknown(
    sheet: &Sheet<'_>,
    flags: &Flags,
    texts: &mut TextColumns,
    file: &mut File,
    remarks: &mut Remarks,
    warnings: &mut Vec<BadInput>,
) -> Result<Guesses, BadInput> {
    let mut guessed = sheet.guess_trace(&flags.hints)?;
    let Guesses { descriptions, headers, .. } = &guessed.guesses;
    let has = |role: Role| descriptions.contains_key(&role);
    let start_is_submit = headers.get(&Role::Start) == headers.get(&Role::Submit);
    guessed.trace.jobs.sort_unstable_by_key(|job| job.line);
    let mut jobs = guessed.trace.jobs.iter().peekable();
    sheet.each_row(|row| {
        let Some(job) = jobs.next_if(|job| job.line == row.line()) else { return Ok(()) };
        let amounts = [job.cpu_millis, job.memory_bytes, job.gpus];
        let mut record = Record {
            submit: job.submit_ms,
            wait: job.wait_ms.filter(|_| !start_is_submit),
            duration: Some(job.duration_ms),
            pods: has(Role::Pods).then_some(job.pods),
            size: std::array::from_fn(|at| has(SIZES[at]).then_some(amounts[at])),
            ..Record::default()
        };
        texts.read(row, &mut record)?;
        file.records.push(record);
        Ok(())
    })?;
    file.is_dated = guessed.trace.dated;
    warnings.append(&mut guessed.trace.warnings);
    remarks.leave_out(NEVER_RAN, guessed.trace.skipped_rows as usize);
    let label = texts.label.iter().filter(|_| !flags.label_rules.is_empty());
    let used = BTreeSet::from_iter(headers.values().chain(&texts.group).chain(label));
    let unused = Vec::from_iter(
        sheet.header().iter().filter(|name| !name.is_empty() && !used.contains(name)),
    );
    remarks.leave_out(format_args!("the columns {}", listed(&unused)), unused.len());
    Ok(guessed.guesses)
}

impl TextColumns {
    fn find(
        sheet: &Sheet<'_>,
        format: Option<&dyn Format>,
        flags: &Flags,
    ) -> Result<Self, BadInput> {
        let stated = |key: &str, name: &Option<String>| {
            name.as_ref()
                .map(|name| stated_column(sheet, &format!("--column {key}"), name))
                .transpose()
        };
        let id = match &flags.id_column {
            IdColumn::Named(name) => Some(stated_column(sheet, "--column id", name)?),
            IdColumn::Guess if format.is_none() => sheet.first_of(&ID_COLUMNS).map(str::to_owned),
            IdColumn::Guess | IdColumn::None => None,
        };
        Ok(Self {
            group: stated("group", &flags.group_column)?,
            label: stated("label", &flags.label_column)?
                .or(sheet.first_of(&LABEL_COLUMNS).map(str::to_owned)),
            id,
            labels: BTreeSet::new(),
            groups: BTreeSet::new(),
        })
    }

    fn read(&mut self, row: SheetRow<'_>, record: &mut Record) -> Result<(), BadInput> {
        let cell = |column: &Option<String>| {
            row.cell(column.as_ref()?).filter(|cell| !["", "null"].contains(cell))
        };
        let labels = cell(&self.label).unwrap_or_default();
        if !self.labels.contains(labels) {
            self.labels.insert(labels.into());
        }
        record.labels = self.labels.get(labels).cloned().unwrap_or_default();
        if let Some(group) = cell(&self.group) {
            // Accept a list of one label as a group's name too.
            let group = group.trim_start_matches('[').trim_end_matches(']');
            if !is_label_value(group) {
                let advice = "expected a group's name (up to 63 letters and digits, with `-`, `_` or `.` between them); \
                    --label 'LABEL={group: NAME}' can translate other text";
                return Err(row.bad_cell(self.group.as_deref().unwrap_or_default(), advice));
            }
            self.groups.insert(group.into());
            record.group = self.groups.get(group).cloned();
        }
        match cell(&self.id) {
            Some(id) => record.identity = Identity::Named(hash(id)),
            None if matches!(record.identity, Identity::Unknown) => {
                record.identity =
                    Identity::Row(row.cells().fold(0, |before, cell| hash((before, cell))));
            }
            None => {}
        }
        Ok(())
    }
}
