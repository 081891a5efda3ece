//! Jobs as CSV, JSON Lines or one JSON array.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::Pod;
use ebbtide_input::{BadInput, Value, parse_document, quoted};
use ebbtide_traces::{Hints, guess_trace};

use crate::Request;
use crate::evidence::{Evidence, Job, Place};

const KEYS: [&str; 9] =
    ["submit", "start", "end", "duration", "cpu", "memory", "gpu", "pods", "group"];
const MOST_COLUMNS: usize = 1000;
const WRAPPERS: [&str; 7] = ["jobs", "items", "data", "results", "records", "rows", "builds"];

pub(super) fn read(
    name: &str,
    text: &str,
    (is_json, is_first): (bool, bool),
    request: &Request,
    evidence: &mut Evidence,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let mut hints = read_hints(request)?;
    hints.has_made_up_header = is_json;
    let converted = is_json.then(|| as_csv(name, text)).transpose()?;
    let mut guessed =
        guess_trace(name, converted.as_deref().unwrap_or(text), &hints).map_err(with_flags)?;
    let trace = &mut guessed.trace;
    if trace.jobs.is_empty() {
        return Err(BadInput::new(name, "has no job"));
    }
    if !is_first && evidence.is_undated == trace.dated {
        return Err(BadInput::new(
            name,
            "and the file before it cannot be lined up: one has dates, and the other offsets",
        ));
    }
    evidence.is_undated = !trace.dated;
    warnings.append(&mut trace.warnings);
    for column in guessed.unused_columns.iter().filter(|name| {
        ["nnodes", "alloctres", "reqtres", "reqgres"].contains(&&*name.to_lowercase())
    }) {
        let cause = format_args!(
            "column {} is not read: GPUs need a column of their own, and a job of several nodes a row for each",
            quoted(column)
        );
        warnings.push(BadInput::new(name, cause));
    }
    let pod = Arc::new(Pod::default());
    let place = |pairs: &Vec<(String, String)>| {
        pairs.first().map_or(Place::Unknown, |(_, group)| Place::Group((**group).into()))
    };
    let places = Vec::from_iter(trace.node_selectors.iter().map(place));
    evidence.jobs.extend(trace.jobs.iter().map(|job| Job {
        submit: job.submit_ms,
        wait: job.wait_ms,
        duration: Some(job.duration_ms),
        pods: job.pods,
        size: [job.cpu_millis, job.memory_bytes, job.gpus],
        pod: pod.clone(),
        place: places[job.node_selector].clone(),
    }));
    let remarks = &mut evidence.remarks;
    guessed.guesses.iter().for_each(|guess| remarks.guess(guess));
    remarks.leave_out("rows of jobs that never ran", trace.skipped_rows as usize);
    let unused = Vec::from_iter(guessed.unused_columns.iter().take(30).map(|name| quoted(name)));
    remarks
        .leave_out(format_args!("the columns {}", unused.join(", ")), guessed.unused_columns.len());
    Ok(())
}

/// The reader of traces speaks of a scenario's keys, which are flags here.
fn with_flags(error: BadInput) -> BadInput {
    let hint = match error.cause() {
        cause if cause.contains("`decimal") => "--decimal . or --decimal ,",
        cause if cause.contains("`unit") || cause.contains("`format") => {
            "--unit KEY=UNIT or KEY=PATTERN"
        }
        cause if cause.contains("`columns.") => "--column 'KEY={column: NAME, empty: RULE}'",
        _ => return error,
    };
    let text = error.to_string();
    let place = text.strip_suffix(error.cause()).unwrap_or_default().trim_end_matches([':', ' ']);
    BadInput::new(place, format_args!("{}. Which is it? Here, answer with {hint}", error.cause()))
}

fn read_hints(request: &Request) -> Result<Hints, BadInput> {
    fn pair<'a>(flag: &str, text: &'a str) -> Result<(&'a str, &'a str), BadInput> {
        let expected = || {
            BadInput::new(
                format!("{flag} {}", quoted(text)),
                format_args!("expected KEY=VALUE, with one of the keys {}", KEYS.join(", ")),
            )
        };
        text.split_once('=').filter(|(key, _)| KEYS.contains(key)).ok_or_else(expected)
    }
    let mut hints = Hints::default();
    hints.decimal.clone_from(&request.decimal);
    for text in &request.units {
        let (key, unit) = pair("--unit", text)?;
        hints.units.insert(key.into(), unit.into());
    }
    for text in &request.columns {
        let (key, column) = match pair("--column", text)? {
            ("group", name) => (
                "node_selector",
                Value::map([
                    ("column", name.into()),
                    ("label", "group".into()),
                    ("empty", "none".into()),
                ]),
            ),
            (key, settings) if settings.starts_with('{') => {
                (key, parse_document("--column", settings)?)
            }
            (key, name) => (key, name.into()),
        };
        hints.columns.insert(key.into(), column);
    }
    Ok(hints)
}

pub(super) fn is_comment(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("//")
}

/// Each line becomes the row of that number, so that messages name the right one. Nested keys are joined by dots.
fn as_csv(name: &str, text: &str) -> Result<String, BadInput> {
    let invalid = |place: String, error: serde_json::Error| {
        BadInput::new(place, format_args!("is not valid JSON: {error}"))
    };
    let (mut columns, mut rows) = (BTreeMap::new(), Vec::new());
    let mut add = |line: usize, value: Value| {
        if !matches!(value, Value::Map(_) | Value::Null) {
            return Err(BadInput::new(
                format!("{name}: line {line}"),
                "expected an object for each job",
            ));
        }
        let mut row = Vec::new();
        flatten("", value, &mut columns, &mut row);
        rows.push(row);
        Ok(())
    };
    // An API wraps its list in an object.
    let list_in = |mut whole: Value| {
        WRAPPERS.iter().find_map(|key| {
            whole.get_mut(key).filter(|list| matches!(list, Value::List(_))).map(std::mem::take)
        })
    };
    let list = match serde_json::from_str::<Value>(text) {
        Ok(list @ Value::List(_)) => Some(list),
        Ok(whole) => list_in(whole),
        Err(error) if text.trim_start().starts_with('[') => {
            return Err(invalid(name.into(), error));
        }
        Err(_) => None,
    };
    if let Some(Value::List(items)) = list {
        (1..).zip(items).try_for_each(|(number, item)| add(number, item))?;
    } else {
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let line = Some(line.trim().trim_start_matches('\u{feff}'))
                .filter(|line| !line.is_empty() && !is_comment(line))
                .unwrap_or("null");
            add(
                number,
                serde_json::from_str(line)
                    .map_err(|error| invalid(format!("{name}: line {number}"), error))?,
            )?;
        }
    }
    let mut header = Vec::from_iter(columns);
    header.sort_by_key(|(_, position)| *position);
    let (width, mut writer) = (header.len().max(2), csv::Writer::from_writer(Vec::new()));
    for mut row in [header.into_iter().map(|(name, _)| name).collect()].into_iter().chain(rows) {
        row.resize(width, String::new());
        writer.write_record(&row).map_err(|error| BadInput::new(name, error))?;
    }
    Ok(String::from_utf8(writer.into_inner().unwrap_or_default()).unwrap_or_default())
}

fn flatten(path: &str, value: Value, columns: &mut BTreeMap<String, usize>, row: &mut Vec<String>) {
    if let Value::Map(entries) = value {
        for (key, child) in entries {
            flatten(format!("{path}.{key}").trim_start_matches('.'), child, columns, row);
        }
    } else if let Some(text) =
        value.as_text().filter(|_| columns.len() < MOST_COLUMNS || columns.contains_key(path))
    {
        let count = columns.len();
        let position = *columns.entry(path.replace(['\n', '\r'], " ")).or_insert(count);
        row.resize(row.len().max(position + 1), String::new());
        row[position] = text.replace(['\n', '\r'], " ");
    }
}
