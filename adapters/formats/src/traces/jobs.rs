//! Rows into jobs.

use jiff::Timestamp;

use crate::input::BadInput;
use crate::traces::cell::is_empty_cell;
use crate::traces::layout::{Layout, Values};
use crate::traces::mapping::{Mapping, Role};
use crate::traces::selector::Selectors;
use crate::traces::table::{Row, Table};
use crate::traces::time::MAX_OFFSET_MS;
use crate::traces::warnings::Warnings;
use crate::traces::{Trace, TraceJob};

/// Reads each row as a job. `table` must have the columns that `mapping` requires.
pub fn read_jobs(table: &Table<'_>, mapping: &Mapping) -> Result<Trace, BadInput> {
    let layout = Layout::fit(table, mapping)?;
    let mut reader = JobReader::new(&layout);
    let mut jobs = Vec::new();
    let mut rows = layout.rows();
    while let Some(row) = rows.next_row()? {
        match layout.skipping_cell(row) {
            Some(index) => reader.warnings.note_skipped(row, index),
            None => jobs.push(reader.read(row)?),
        }
    }
    jobs.sort_unstable_by_key(|job| (job.submit_ms, job.line));
    Ok(Trace {
        dated: reader.values.get(Role::Submit).is_some_and(|submit| submit.dated),
        node_selectors: reader.selectors.finish(&mut jobs),
        skipped_rows: reader.warnings.skipped_rows(),
        warnings: reader.warnings.finish(mapping, &jobs),
        jobs,
    })
}

/// The file's first time. It settles whether all are dates or all are offsets.
struct FirstTime {
    dated: bool,
    line: u64,
    described: String,
}

struct JobReader<'a> {
    layout: &'a Layout<'a>,
    values: Values,
    first_time: Option<FirstTime>,
    selectors: Selectors,
    warnings: Warnings<'a>,
}

impl<'a> JobReader<'a> {
    fn new(layout: &'a Layout<'a>) -> Self {
        let mut values = Values::default();
        for &(role, constant) in &layout.constants {
            values.set(role, constant);
        }
        let (selectors, warnings) = (Selectors::default(), Warnings::new(layout));
        Self { layout, values, first_time: None, selectors, warnings }
    }

    fn read(&mut self, row: Row<'_>) -> Result<TraceJob, BadInput> {
        let layout = self.layout;
        for &(column, index) in &layout.cells {
            let reading = layout.read(row, column, index)?;
            self.values.set(column.role, reading);
            if column.content.is_time() {
                self.check_same_kind(row, column.role, reading.dated)?;
            }
        }
        let node_selector = match layout.selector {
            Some((column, index)) => self
                .selectors
                .pick(column, row.cell(index))
                .map_err(|advice| layout.table.bad_cell(row, index, advice))?,
            None => 0,
        };
        self.warnings.note_job(row, &self.values);
        Ok(TraceJob {
            line: row.line,
            submit_ms: self.values.or_zero(Role::Submit),
            wait_ms: self.wait_ms(),
            duration_ms: self.duration_ms(row)?,
            pods: self.values.get(Role::Pods).map_or(1, |pods| pods.value as u32),
            cpu_millis: self.values.or_zero(Role::Cpu),
            memory_bytes: self.values.or_zero(Role::Memory),
            gpus: self.values.or_zero(Role::Gpu),
            node_selector,
        })
    }

    fn check_same_kind(&mut self, row: Row<'_>, role: Role, dated: bool) -> Result<(), BadInput> {
        let Some(first) = &self.first_time else {
            let described = self.describe(row, role);
            self.first_time = Some(FirstTime { dated, line: row.line, described });
            return Ok(());
        };
        if first.dated == dated {
            return Ok(());
        }
        let kind = |dated| if dated { "a date" } else { "an offset from the start" };
        let cause = format!(
            "{}, {}, but on line {} {}, {}; expected all dates or all offsets",
            self.describe(row, role),
            kind(dated),
            first.line,
            first.described,
            kind(first.dated)
        );
        Err(self.layout.table.error(row.line, cause))
    }

    fn wait_ms(&self) -> Option<i64> {
        let (submit, start) = (self.values.get(Role::Submit)?, self.values.get(Role::Start)?);
        (submit.dated == start.dated).then(|| (start.value - submit.value).max(0))
    }

    fn duration_ms(&self, row: Row<'_>) -> Result<i64, BadInput> {
        let from = if self.values.get(Role::Start).is_some() { Role::Start } else { Role::Submit };
        let (Some(start), Some(end)) = (self.values.get(from), self.values.get(Role::End)) else {
            return Ok(self.values.or_zero(Role::Duration));
        };
        let expected = match end.value - start.value {
            _ if start.dated != end.dated => "two dates or two offsets",
            ..0 => "an end that is not before its start",
            MAX_OFFSET_MS.. => "an end within 31 years of its start",
            duration_ms => return Ok(duration_ms),
        };
        let (end, start) = (self.describe(row, Role::End), self.describe(row, from));
        Err(self.layout.table.error(row.line, format!("{end} and {start}; expected {expected}")))
    }

    /// A time as the user wrote it, or as a rule or a constant supplied it.
    fn describe(&self, row: Row<'_>, role: Role) -> String {
        let millis = self.values.or_zero(role);
        let dated = self.values.get(role).is_some_and(|time| time.dated);
        let time = match Timestamp::from_millisecond(millis) {
            Ok(date) if dated => date.to_string(),
            _ => format!("{}.{:03} s", millis / 1000, millis % 1000),
        };
        match self.layout.find(role) {
            Some((_, index)) if is_empty_cell(row.cell(index)) => {
                format!("{} (so {time})", self.layout.table.describe(row, index))
            }
            Some((_, index)) => self.layout.table.describe(row, index),
            None => format!("`columns.{}.value` is {time}", role.key()),
        }
    }
}
