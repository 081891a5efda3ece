//! Reads JSON as a table: JSON Lines, arrays, and concatenated pages of an API.

use std::collections::BTreeMap;

use ebbtide_formats::input::{BadInput, Value, quoted};
use serde_json::value::RawValue;

use super::csv_text::{Csv, lines};
use super::formats::slurm;
use super::guess::Hints;

const MAX_COLUMNS: usize = 1000;
/// The keys under which an API puts its list.
const WRAPPERS: [&str; 7] = ["jobs", "items", "data", "results", "records", "rows", "builds"];
/// How Go programs such as `gh` write a time that is not set.
const UNSET_TIME: &str = "0001-01-01T00:00:00Z";

pub(super) struct JsonTable {
    /// A key that a job lacks becomes an empty cell. A key with no value becomes `null`.
    pub csv: String,
    /// What messages call a row: `line` if each job begins on its own line, and otherwise `job`.
    pub row_word: &'static str,
    pub jobs: usize,
    /// How many lists held the jobs.
    pub pages: usize,
    /// The largest `total_count` of any page.
    pub total_count: usize,
}

struct Flattener<'a> {
    name: &'a str,
    text: &'a str,
    hints: &'a Hints,
    /// The position of each column.
    columns: BTreeMap<String, usize>,
    /// Each job's line and cells.
    rows: Vec<(usize, Vec<Box<str>>)>,
    /// The offset and line of the last value that was looked at.
    cursor: (usize, usize),
    pages: usize,
    total_count: usize,
}

pub(crate) fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// Nested keys are joined by dots.
pub(super) fn flatten(name: &str, text: &str, hints: &Hints) -> Result<JsonTable, BadInput> {
    let text = without_comments(text);
    let mut flattener = Flattener {
        name,
        text: &text,
        hints,
        columns: BTreeMap::new(),
        rows: Vec::new(),
        cursor: (0, 1),
        pages: 0,
        total_count: 0,
    };
    for document in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
        let document = document.map_err(|error| {
            let place = format_args!("{name}: line {}", error.line());
            BadInput::new(place, format_args!("is not valid JSON: {error}"))
        })?;
        flattener.add(document, 0)?;
    }
    Ok(flattener.finish())
}

/// Blanks comment lines, so that line numbers stay. Concatenated files may each have had a byte
/// order mark.
fn without_comments(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    for line in lines(text) {
        let line = line.trim_start_matches('\u{feff}');
        kept += if is_comment(line) { "" } else { line };
        kept.push('\n');
    }
    kept
}

impl<'a> Flattener<'a> {
    /// Must be called in the order in which the values appear in the text.
    fn line_of(&mut self, raw: &RawValue) -> usize {
        let (from, line) = self.cursor;
        let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.cursor = (offset, line + self.text[from..offset].matches('\n').count());
        self.cursor.1
    }

    /// Adds a job, a page of jobs, or a list of either.
    fn add(&mut self, raw: &'a RawValue, depth: usize) -> Result<(), BadInput> {
        // The deepest real case is a list of pages that each wrap a list.
        const MAX_DEPTH: usize = 4;
        let line = self.line_of(raw);
        let name = self.name;
        let error = |cause: &dyn std::fmt::Display| {
            BadInput::new(format_args!("{name}: line {line}"), cause)
        };
        let invalid = |cause: serde_json::Error| error(&format_args!("is not valid JSON: {cause}"));
        match raw.get().as_bytes() {
            b"null" => Ok(()),
            [b'[', ..] if depth < MAX_DEPTH => {
                let items: Vec<&RawValue> = serde_json::from_str(raw.get()).map_err(invalid)?;
                self.pages += 1;
                items.into_iter().try_for_each(|item| self.add(item, depth + 1))
            }
            [b'{', ..] => {
                let entries: BTreeMap<String, &RawValue> =
                    serde_json::from_str(raw.get()).map_err(invalid)?;
                if let Some(inner) = self.wrapped(&entries, raw).filter(|_| depth < MAX_DEPTH) {
                    let total =
                        entries.get("total_count").and_then(|count| count.get().parse().ok());
                    self.total_count = self.total_count.max(total.unwrap_or(0));
                    return self.add(inner, depth + 1);
                }
                if let Some(cause) = self.why_not_a_job(&entries) {
                    return Err(error(&cause));
                }
                let mut cells = Vec::new();
                self.add_cells("", serde_json::from_str(raw.get()).map_err(invalid)?, &mut cells);
                self.rows.push((line, cells));
                Ok(())
            }
            _ => Err(error(&"expected an object for each job")),
        }
    }

    fn has_columns_of_a_job(&self, entries: &BTreeMap<String, &RawValue>) -> bool {
        entries.keys().any(|key| self.hints.knows(key))
    }

    /// The jobs of a page, or the job of a GitHub webhook.
    fn wrapped(
        &self,
        entries: &BTreeMap<String, &'a RawValue>,
        whole: &RawValue,
    ) -> Option<&'a RawValue> {
        let is_list_of_objects = |list: &RawValue| {
            list.get()
                .strip_prefix('[')
                .is_some_and(|rest| rest.trim_start().starts_with(['{', ']']))
        };
        let mut lists = WRAPPERS.iter().filter_map(|key| Some((*key, *entries.get(*key)?)));
        let Some((key, list)) = lists.find(|(_, list)| is_list_of_objects(list)) else {
            return entries.get("workflow_job").copied();
        };
        // A job may have `results` of its own.
        let is_only = whole.get().len() == self.text.trim().len();
        (key == "jobs" || is_only || !self.has_columns_of_a_job(entries)).then_some(list)
    }

    fn why_not_a_job(&self, entries: &BTreeMap<String, &RawValue>) -> Option<String> {
        if ["workflow_runs", "jobs_url", "workflowDatabaseId"]
            .iter()
            .any(|key| entries.contains_key(*key))
        {
            return Some(
                "has workflow runs, not their jobs; fetch those with `gh api --paginate repos/OWNER/REPO/actions/runs/ID/jobs`".into(),
            );
        }
        if let Some(cause) = slurm::why_json_is_refused(entries) {
            return Some(cause);
        }
        let message = entries.get("message").or(entries.get("error"))?;
        let message: String = serde_json::from_str(message.get()).ok()?;
        (!self.has_columns_of_a_job(entries)).then(|| {
            format!(
                "is an API's error, {}, so jobs are missing; fetch them again",
                quoted(&message)
            )
        })
    }

    fn add_cells(&mut self, path: &str, value: Value, cells: &mut Vec<Box<str>>) {
        let text = match value {
            Value::Map(entries) => {
                for (key, child) in entries {
                    self.add_cells(format!("{path}.{key}").trim_start_matches('.'), child, cells);
                }
                return;
            }
            Value::List(items) if !items.is_empty() => {
                format!("[{}]", Vec::from_iter(items.iter().filter_map(Value::as_text)).join(","))
            }
            _ => value
                .as_text()
                .filter(|text| !["", UNSET_TIME].contains(text))
                .unwrap_or("null")
                .to_owned(),
        };
        let count = self.columns.len();
        let column = path.replace(['\n', '\r'], " ");
        if count < MAX_COLUMNS || self.columns.contains_key(&column) {
            let position = *self.columns.entry(column).or_insert(count);
            cells.resize(cells.len().max(position + 1), Box::default());
            cells[position] = text.replace(['\n', '\r'], " ").into();
        }
    }

    fn finish(self) -> JsonTable {
        let jobs = self.rows.len();
        let has_own_lines = self.rows.is_sorted_by(|one, next| one.0 < next.0);
        let mut header = Vec::from_iter(self.columns);
        header.sort_by_key(|(_, position)| *position);
        let mut csv = Csv::with_header(&Vec::from_iter(header.iter().map(|(name, _)| &**name)));
        for (number, (line, cells)) in (1..).zip(self.rows) {
            csv.add(if has_own_lines { line } else { number }, &cells);
        }
        JsonTable {
            csv: csv.into_text(),
            row_word: if has_own_lines { "line" } else { "job" },
            jobs,
            pages: self.pages,
            total_count: self.total_count,
        }
    }
}
