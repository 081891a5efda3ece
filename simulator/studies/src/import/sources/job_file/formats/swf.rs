//! The Standard Workload Format of the Parallel Workloads Archive, version 2.2.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::traces::Role;

use super::{Format, NEVER_RAN, Outcome, Plan, Tally, default_column, record};
use crate::import::sources::job_file::csv_text::{self, Csv};
use crate::import::sources::job_file::guess::Hints;
use crate::import::sources::job_file::record::{Identity, hash};
use crate::import::sources::job_file::sheet::{MappedRow, Sheet};

/// The format has no header line, so these are the names for `--column` and `--where`.
const FIELDS: [&str; 18] = [
    "job",
    "submit",
    "wait",
    "run_time",
    "allocated_processors",
    "cpu_time",
    "used_memory",
    "requested_processors",
    "requested_time",
    "requested_memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding_job",
    "think_time",
];
const CANCELLED: &str = "5";

/// The values in the log's header comments.
#[derive(Default)]
pub(crate) struct Log {
    unix_start_time: Option<u32>,
    max_nodes: Option<u32>,
    max_procs: Option<u32>,
}

/// One line. A field that is -1 is `None`.
struct Entry {
    line: usize,
    fields: [Option<f64>; FIELDS.len()],
}

impl Entry {
    fn position(name: &str) -> usize {
        FIELDS.iter().position(|known| *known == name).unwrap_or_default()
    }

    fn get(&self, name: &str) -> Option<f64> {
        self.fields[Self::position(name)]
    }

    fn add_to(&mut self, name: &str, more: f64) {
        if let Some(value) = &mut self.fields[Self::position(name)] {
            *value += more;
        }
    }

    fn job(&self) -> Option<u64> {
        self.get("job").map(f64::to_bits)
    }

    /// Statuses 2 to 4 are the parts of a job that was checkpointed or swapped out.
    fn is_partial(&self) -> bool {
        self.get("status").is_some_and(|status| (2.0..=4.0).contains(&status))
    }
}

/// Each line that is not blank, with its number.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = csv_text::lines(text);
    let trimmed =
        lines.map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    (1..).zip(trimmed).filter(|(_, line)| !line.is_empty())
}

fn is_comment(line: &str) -> bool {
    line.starts_with([';', '#'])
}

pub(crate) fn is_log(text: &str) -> bool {
    let Some((_, first)) = lines(text).find(|(_, line)| !is_comment(line)) else { return false };
    let has_header = lines(text).next().is_some_and(|(_, line)| line.starts_with(';'));
    let fields = Vec::from_iter(first.split_whitespace());
    let least = if has_header { 2 } else { FIELDS.len() };
    fields.len() >= least && fields.iter().take(least).all(|field| field.parse::<f64>().is_ok())
}

/// The log as CSV, with a row for each job and its `submit` in Unix seconds if the header allows.
pub(crate) fn convert(name: &str, text: &str) -> Result<(String, Log), BadInput> {
    let mut log = Log::default();
    let mut entries = Vec::new();
    for (number, line) in lines(text) {
        if is_comment(line) {
            log.read_comment(&line[1..]);
            continue;
        }
        let fields = read_fields(line)
            .map_err(|cause| BadInput::new(format_args!("{name}: line {number}"), cause))?;
        let mut entry = Entry { line: number, fields };
        entry.add_to("submit", log.unix_start_time.unwrap_or(0).into());
        entries.push(entry);
    }
    let mut csv = Csv::with_header(&FIELDS);
    for entry in join_partial_executions(entries) {
        csv.add(
            entry.line,
            &entry.fields.map(|field| field.map(|value| value.to_string()).unwrap_or_default()),
        );
    }
    Ok((csv.into_text(), log))
}

fn read_fields(line: &str) -> Result<[Option<f64>; FIELDS.len()], String> {
    let texts = Vec::from_iter(line.split(';').next().unwrap_or_default().split_whitespace());
    if texts.len() < FIELDS.len() {
        return Err(format!(
            "has {} fields; expected the 18 of the Standard Workload Format",
            texts.len()
        ));
    }
    let mut fields = [None; FIELDS.len()];
    for ((field, text), name) in fields.iter_mut().zip(texts).zip(FIELDS) {
        let number = text.parse::<f64>().ok().filter(|number| number.abs() < 1e15);
        let number = number
            .ok_or_else(|| format!("field {name} is {}; expected a number, or -1", quoted(text)))?;
        *field = (number >= 0.0).then_some(number.abs());
    }
    Ok(fields)
}

/// A job's summary line replaces its parts. Without one, the first part gets their total run time.
fn join_partial_executions(entries: Vec<Entry>) -> Vec<Entry> {
    let summarised =
        BTreeSet::from_iter(entries.iter().filter(|entry| !entry.is_partial()).map(Entry::job));
    let mut first_parts = BTreeMap::new();
    let mut jobs: Vec<Entry> = Vec::new();
    for entry in entries {
        if !entry.is_partial() {
            jobs.push(entry);
        } else if !summarised.contains(&entry.job()) {
            let first = *first_parts.entry(entry.job()).or_insert(jobs.len());
            match jobs.get_mut(first) {
                Some(first) => first.add_to("run_time", entry.get("run_time").unwrap_or(0.0)),
                None => jobs.push(entry),
            }
        }
    }
    jobs
}

impl Log {
    fn read_comment(&mut self, comment: &str) {
        let Some((key, value)) = comment.split_once(':') else { return };
        // The sizes of the partitions may follow in parentheses.
        let digits = value.trim_start().split(|c: char| !c.is_ascii_digit()).next();
        let number = digits.and_then(|digits| digits.parse().ok()).filter(|&number| number > 0);
        match &*key.trim().to_lowercase() {
            "unixstarttime" => self.unix_start_time = number,
            "maxnodes" => self.max_nodes = number,
            "maxprocs" => self.max_procs = number,
            _ => {}
        }
    }
}

impl Format for Log {
    fn plan(&self, sheet: &Sheet<'_>, hints: &mut Hints) -> Result<Plan, BadInput> {
        default_column(sheet, hints, Role::Submit, &["submit"]);
        default_column(sheet, hints, Role::Duration, &["run_time"]);
        let time_unit = if self.unix_start_time.is_some() { "unix" } else { "s" };
        for (key, unit) in [("submit", time_unit), ("duration", "s"), ("cpu", "cores")] {
            hints.units.entry(key.into()).or_insert(unit.into());
        }
        let mut remarks = vec!["jobs of the Standard Workload Format ask for their requested processors, or else their allocated ones".to_owned()];
        remarks.push(match self.max_procs.and(self.max_nodes) {
            Some(_) => "a job has a pod for each node that its processors fill, by MaxProcs and MaxNodes or --cpus-per-node".into(),
            None => "the log lacks MaxProcs or MaxNodes, so each processor is a pod unless --cpus-per-node is given".into(),
        });
        Ok(Plan { guessable: Vec::new(), remarks })
    }

    fn read(
        &self,
        mapped: &MappedRow<'_>,
        _: &Hints,
        tally: &mut Tally,
    ) -> Result<Outcome, BadInput> {
        let row = mapped.row;
        let number = |name| {
            row.text(name).and_then(|text| text.parse::<f64>().ok()).filter(|&value| value > 0.0)
        };
        let run_time = mapped.get(Role::Duration)?;
        if run_time.is_none() || (run_time == Some(0) && row.text("status") == Some(CANCELLED)) {
            return Ok(Outcome::LeftOut(NEVER_RAN, 1));
        }
        let allocated = number("allocated_processors");
        let processors = number("requested_processors").or(allocated);
        let (Some(submit), Some(processors)) = (mapped.get(Role::Submit)?, processors) else {
            return Ok(Outcome::LeftOut(
                "jobs whose submission or processors the log does not record",
                1,
            ));
        };
        if allocated.is_none()
            && row.text("status") == Some(CANCELLED)
            && row.text("wait").is_none()
        {
            return Ok(Outcome::LeftOut(NEVER_RAN, 1));
        }
        let wait = mapped.duration("wait")?;
        let mut record = record(mapped, wait.map(|_| submit), submit + wait.unwrap_or(0))?;
        let [cpu, memory, _] = &mut record.size;
        if cpu.is_none() && allocated > Some(processors) {
            *tally.entry("jobs that held more processors than they asked for (--column cpu=allocated_processors)").or_default() += 1;
        }
        let bytes = number("requested_memory").map(|kibibytes| kibibytes * 1024.0 * processors);
        if processors > 1e7 || bytes > Some(1e16) {
            return Err(row.error("asks for more processors or memory than any machine has"));
        }
        cpu.get_or_insert((processors * 1000.0).ceil() as i64);
        *memory = memory.or(bytes.map(|bytes| bytes.ceil() as i64));
        if number("preceding_job").is_some() {
            *tally
                .entry("jobs that wait for a preceding job; they arrive at their submission")
                .or_default() += 1;
        }
        if let Some(job) = row.text("job") {
            record.identity = Identity::Named(hash(("swf", job)));
        }
        Ok(Outcome::Ran(record))
    }

    fn has_totals(&self) -> bool {
        true
    }

    /// The format gives `MaxProcs` as well as `MaxNodes` only if a node has several processors.
    fn cpus_per_node(&self) -> Option<u32> {
        Some(self.max_procs.zip(self.max_nodes).map_or(1, |(procs, nodes)| procs.div_ceil(nodes)))
    }
}
