//! What reads without fault but may not be what the user meant. Each kind is reported once.

use std::collections::BTreeMap;

use crate::input::{BadInput, quoted};
use crate::traces::amount::LEAST_LIKELY_MEMORY_BYTES;
use crate::traces::cell::Content;
use crate::traces::layout::{Layout, Values};
use crate::traces::mapping::{Column, Mapping, Role, Source};
use crate::traces::table::Row;
use crate::traces::{TraceJob, header};

/// 1,000 cores: rare for one job, but the commonest request in millicores.
const UNLIKELY_CPU_MILLIS: i64 = 1_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Warning {
    Skipped { index: usize },
    ShortRow,
    GpuFraction,
    StartBeforeSubmit,
    RoundedDate,
}

struct Tally {
    rows: u64,
    first_line: u64,
}

pub(crate) struct Warnings<'a> {
    layout: &'a Layout<'a>,
    tallies: BTreeMap<Warning, Tally>,
}

impl<'a> Warnings<'a> {
    pub(crate) fn new(layout: &'a Layout<'a>) -> Self {
        Self { layout, tallies: BTreeMap::new() }
    }

    fn note(&mut self, row: Row<'_>, warning: Warning) {
        self.tallies.entry(warning).or_insert(Tally { rows: 0, first_line: row.line }).rows += 1;
    }

    pub(crate) fn note_skipped(&mut self, row: Row<'_>, index: usize) {
        self.note(row, Warning::Skipped { index });
    }

    pub(crate) fn note_job(&mut self, row: Row<'_>, values: &Values) {
        if row.width() < self.layout.table.named_width() {
            self.note(row, Warning::ShortRow);
        }
        if values.get(Role::Gpu).is_some_and(|gpus| gpus.rounded_up) {
            self.note(row, Warning::GpuFraction);
        }
        if let (Some(submit), Some(start)) = (values.get(Role::Submit), values.get(Role::Start))
            && start.dated == submit.dated
            && start.value < submit.value
        {
            self.note(row, Warning::StartBeforeSubmit);
        }
        if self.layout.cells.iter().any(|(column, index)| {
            values.get(column.role).is_some_and(|time| time.dated) && is_rounded(row.cell(*index))
        }) {
            self.note(row, Warning::RoundedDate);
        }
    }

    pub(crate) fn skipped_rows(&self) -> u64 {
        let skipped =
            self.tallies.iter().filter(|(warning, _)| matches!(warning, Warning::Skipped { .. }));
        skipped.map(|(_, tally)| tally.rows).sum()
    }

    pub(crate) fn finish(self, mapping: &Mapping, jobs: &[TraceJob]) -> Vec<BadInput> {
        let layout = self.layout;
        let no_rows = jobs.is_empty() && self.skipped_rows() == 0;
        let of_file = [
            no_rows.then(|| "has a header but no rows, so no jobs".to_owned()),
            row_above_header(layout),
            unread_optional_column(layout, mapping),
            unread_count_of_nodes(layout, mapping),
            memory_unit(layout, jobs),
            cpu_unit(layout, jobs),
        ];
        let of_rows = self.tallies.iter().map(|(warning, tally)| self.explain(*warning, tally));
        let causes = of_file.into_iter().flatten().chain(of_rows);
        causes.map(|cause| BadInput::new(layout.table.name, cause)).collect()
    }

    fn explain(&self, warning: Warning, tally: &Tally) -> String {
        let word = self.layout.table.row_word;
        let rows = match tally.rows {
            1 => format!("1 row ({word} {})", tally.first_line),
            many => format!("{many} rows (the first on {word} {})", tally.first_line),
        };
        match warning {
            Warning::Skipped { index } => {
                let column = quoted(&self.layout.table.header[index]);
                format!("skipped {rows} where column {column} is empty, by its `empty: skip` rule")
            }
            Warning::ShortRow => format!(
                "read {rows} with fewer cells than the header, taking the missing ones to be the last"
            ),
            Warning::GpuFraction => format!("rounded a fraction up to a whole GPU in {rows}"),
            Warning::StartBeforeSubmit => {
                format!("`start` is before `submit` in {rows}; jobs still arrive at `submit`")
            }
            Warning::RoundedDate => format!(
                "a Unix time is written like 1.77E+09 in {rows}; a spreadsheet may have dropped digits"
            ),
        }
    }
}

/// Whether a number has an exponent and fewer digits than Unix seconds have.
fn is_rounded(cell: &str) -> bool {
    let mantissa = cell.bytes().position(|byte| matches!(byte, b'E' | b'e'));
    mantissa.is_some_and(|length| length <= 10 && cell[length + 1..].parse::<u8>().is_ok())
}

fn row_above_header(layout: &Layout<'_>) -> Option<String> {
    let required = layout.cells.iter().filter(|(c, _)| matches!(c.source, Source::Header(_)));
    let line = layout.table.row_above_header(&Vec::from_iter(required.map(|(_, index)| *index)))?;
    let header_line = layout.table.header_line;
    Some(format!(
        "line {line} looks like a job, but nothing above the header (line {header_line}) is read"
    ))
}

fn unread_optional_column(layout: &Layout<'_>, mapping: &Mapping) -> Option<String> {
    let absent = mapping.columns.iter().find(|column| {
        column.role == Role::Gpu
            && matches!(column.source, Source::OptionalHeader)
            && layout.find(column.role).is_none()
    });
    let key = absent?.role.key();
    let names = layout.table.header.iter().enumerate();
    let unread = names.filter(|(index, _)| !layout.indexes().any(|used| used == *index));
    let unread = Vec::from_iter(unread.map(|(_, name)| name.as_str()));
    let near = quoted(header::likely_meant(key, &unread)?);
    Some(format!(
        "column {near} is ignored, so `{key}` is 0 for every job; to read it, set \
         `columns: {{{key}: {near}}}`, or confirm with `{key}: {{value: 0}}`"
    ))
}

fn unread_count_of_nodes(layout: &Layout<'_>, mapping: &Mapping) -> Option<String> {
    let is_unstated =
        |own: &Column| own.role == Role::Pods && matches!(own.source, Source::OptionalHeader);
    if layout.find(Role::Pods).is_some() || !mapping.columns.iter().any(is_unstated) {
        return None;
    }
    let name =
        layout.table.header.iter().find(|name| header::is_count_of_pods(&header::words(name)))?;
    let name = quoted(name);
    Some(format!(
        "column {name} is ignored, so each job is one pod; if the sizes are each pod's, set \
         `columns: {{pods: {name}}}`; `ebbtide import` divides totals; or confirm with `pods: {{value: 1}}`"
    ))
}

fn memory_unit(layout: &Layout<'_>, jobs: &[TraceJob]) -> Option<String> {
    let (column, index) = layout.find(Role::Memory)?;
    let largest = jobs.iter().map(|job| job.memory_bytes).max()?;
    let is_unlikely = matches!(column.content, Content::Memory(None))
        && (1..LEAST_LIKELY_MEMORY_BYTES).contains(&largest);
    is_unlikely.then(|| {
        format!(
            "column {} is at most {largest} bytes; if it is in another unit, set \
             `columns.memory.unit`, such as `MiB` or `GiB`",
            quoted(&layout.table.header[index])
        )
    })
}

fn cpu_unit(layout: &Layout<'_>, jobs: &[TraceJob]) -> Option<String> {
    let (column, index) = layout.find(Role::Cpu)?;
    let largest = jobs.iter().max_by_key(|job| job.cpu_millis)?;
    let is_unlikely =
        matches!(column.content, Content::Cpu(None)) && largest.cpu_millis >= UNLIKELY_CPU_MILLIS;
    is_unlikely.then(|| {
        format!(
            "column {} is {} cores on line {}; set `columns.cpu.unit` to `millicores`, or confirm \
             with `cores`",
            quoted(&layout.table.header[index]),
            largest.cpu_millis / 1000,
            largest.line
        )
    })
}
