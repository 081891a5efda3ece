//! Files with a row for each job. `docs/reference/job-files.md` describes them.
//!
//! Each file becomes a `Sheet`, whose rows become `Record`s, either by the rules of a known format
//! or by guessing at the columns. The records of all files are then deduplicated and given their
//! sizes.

mod csv_text;
mod filter;
mod flags;
mod formats;
pub(super) mod guess;
mod headings;
mod json;
mod labels;
mod pods;
mod record;
mod repeats;
mod rows;
mod sheet;

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::Pod;
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::traces::{Trace, header::listed};

use self::flags::Flags;
use self::formats::{Format, slurm, swf};
use self::guess::Hints;
use self::record::File;
use self::sheet::Sheet;
use crate::import::evidence::{Evidence, Job, Place};
use crate::import::{Remarks, Request};

pub(super) use self::json::is_comment;

/// The job files that have been read so far.
pub(super) struct JobFiles {
    flags: Flags,
    files: Vec<File>,
    /// The name of each file, by the hash of its text.
    names: BTreeMap<u64, String>,
    /// The largest `total_count` on any page of an API.
    total_count: usize,
}

/// Reads the jobs of a CSV file whose columns and units are guessed, as `import` does with no flags.
pub fn guess_trace(name: &str, text: &str) -> Result<Trace, BadInput> {
    let hints = Hints::default();
    Ok(Sheet::find(name, text, &hints)?.guess_trace(&hints)?.trace)
}

impl JobFiles {
    pub(super) fn new(request: &Request) -> Result<Self, BadInput> {
        let flags = Flags::read(request)?;
        Ok(Self { flags, files: Vec::new(), names: BTreeMap::new(), total_count: 0 })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        text: &str,
        is_json: bool,
        remarks: &mut Remarks,
        warnings: &mut Vec<BadInput>,
    ) -> Result<(), BadInput> {
        // Comparing the text also detects links and copies, not only a path that is given twice.
        let content = record::hash(text);
        if let Some(first) = self.names.get(&content) {
            let cause = format_args!("is the same as {}, so its jobs count once", quoted(first));
            warnings.push(BadInput::new(name, cause));
            return Ok(());
        }
        let file = self.read(name, text, is_json, remarks, warnings)?;
        self.files.extend(file);
        self.names.insert(content, name.to_owned());
        Ok(())
    }

    /// `None` for JSON that lists no job, and so has no columns.
    fn read(
        &mut self,
        name: &str,
        text: &str,
        is_json: bool,
        remarks: &mut Remarks,
        warnings: &mut Vec<BadInput>,
    ) -> Result<Option<File>, BadInput> {
        let flags = &self.flags;
        let mut read = |sheet: Sheet<'_>, format: Option<Box<dyn Format>>| {
            rows::read(sheet, format.as_deref(), flags, remarks, warnings)
        };
        if is_json {
            let table = json::flatten(name, text, &flags.hints)?;
            self.total_count = self.total_count.max(table.total_count);
            if table.jobs == 0 {
                return Ok(None);
            }
            let sheet = Sheet::converted(name, &table.csv, table.row_word);
            let format = formats::recognise(&sheet, true);
            return Ok(Some(File { has_pages: table.pages > 1, ..read(sheet, format)? }));
        }
        if swf::is_log(text) {
            let (csv, log) = swf::convert(name, text)?;
            return read(Sheet::converted(name, &csv, "line"), Some(Box::new(log))).map(Some);
        }
        let quoted_text = slurm::quote_cells(name, text)?;
        let sheet = Sheet::find(name, quoted_text.as_deref().unwrap_or(text), &flags.hints)?;
        let format = formats::recognise(&sheet, false);
        if format.is_none() {
            slurm::check_unrecognised_table(name, text, &flags.hints)?;
        }
        read(sheet, format).map(Some)
    }

    /// Adds the jobs of all files to the evidence.
    pub(super) fn finish(
        mut self,
        evidence: &mut Evidence,
        warnings: &mut Vec<BadInput>,
    ) -> Result<(), BadInput> {
        let rows: usize = self.files.iter().map(|file| file.rows).sum();
        if rows < self.total_count {
            let cause = format_args!(
                "hold {rows} jobs, but `total_count` is {}; fetch every page, as `gh api --paginate` does",
                self.total_count
            );
            warnings.push(BadInput::new("the job files", cause));
        }
        // A job that has not ended runs to the last time of any file, because an API gives a file for each run.
        let last_time = self.files.iter().filter_map(|file| file.last_time).max().unwrap_or(0);
        self.check_for_jobs(&evidence.remarks)?;
        self.files.retain(|file| !file.records.is_empty());
        evidence.is_undated = !self.are_dated()?;
        let remarks = &mut evidence.remarks;
        repeats::remove(&mut self.files, &self.flags, remarks)?;
        pods::divide_totals(&mut self.files, &self.flags, remarks)?;
        self.flags.label_rules.apply(&mut self.files, remarks, warnings)?;
        labels::check_for_sizes(&self.files, remarks)?;
        let pod = Arc::new(Pod::default());
        for record in self.files.into_iter().flat_map(|file| file.records) {
            if record.duration.is_none() {
                remarks.guess("jobs that had not ended run to the last time in the job files");
            }
            evidence.jobs.push(Job {
                submit: record.submit,
                wait: record.wait,
                duration: Some(record.duration.unwrap_or((last_time - record.start()).max(0))),
                pods: record.pods.unwrap_or(1),
                size: record.size.map(Option::unwrap_or_default),
                pod: pod.clone(),
                place: record.group.map_or(Place::Unknown, Place::Group),
            });
        }
        Ok(())
    }

    fn check_for_jobs(&self, remarks: &Remarks) -> Result<(), BadInput> {
        if self.files.iter().any(|file| !file.records.is_empty()) {
            return Ok(());
        }
        let mut cause = String::from("has no job");
        for (what, count) in &remarks.not_modelled {
            cause += &format!("; left out: {what} ({count})");
        }
        if let Some(file) = self.files.iter().find(|file| !file.filtered_values.is_empty()) {
            cause += &format!("; those rows have {}", listed(&file.filtered_values));
        }
        let name = self.files.first().map(|file| &file.name).or(self.names.values().next());
        Err(BadInput::new(name.map_or("the job file", String::as_str), cause))
    }

    fn are_dated(&self) -> Result<bool, BadInput> {
        match self.files.windows(2).find(|pair| pair[0].is_dated != pair[1].is_dated) {
            Some(pair) => Err(BadInput::new(
                &pair[1].name,
                "and the file before it cannot be lined up: one has dates, and the other offsets",
            )),
            None => Ok(self.files.iter().all(|file| file.is_dated)),
        }
    }
}
