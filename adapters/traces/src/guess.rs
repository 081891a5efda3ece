//! Works out a mapping for a file that comes with none. What could be meant in two ways is a question.

use std::collections::BTreeMap;

use ebbtide_input::{BadInput, Document, Value, quoted};

use crate::headings::{Heading, score};
use crate::mapping::Role;
use crate::number::{Mark, Notation};
use crate::table::Table;
use crate::{Mapping, Trace, cell, header, jobs, sniff, time, units};

/// Offsets beyond a year are more likely in another unit than seconds.
const LONGEST_LIKELY_SECONDS: f64 = 366.0 * 86_400.0;
/// What a typical job's duration comes to, if it is in seconds and could hardly be in another unit.
const LIKELY_MEDIAN_SECONDS: std::ops::Range<f64> = 30.0..20_000.0;
const LIKELY_BYTES: f64 = 1e8;
/// The years 2000 to 2099, as spreadsheets count days.
const SERIAL_DATES: std::ops::Range<f64> = 36_526.0..73_051.0;

/// What the user has said of a file, by key under `columns`: a column's name, or a map of settings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Hints {
    pub columns: BTreeMap<String, Value>,
    /// A unit, or a strftime pattern.
    pub units: BTreeMap<String, String>,
    pub decimal: Option<String>,
    /// The header was made for the file, and takes no line of it.
    pub has_made_up_header: bool,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Guessed {
    pub trace: Trace,
    /// How each column is read.
    pub guesses: Vec<String>,
    pub unused_columns: Vec<String>,
}

/// What a column's cells are like.
#[derive(Default)]
struct Cells {
    /// The plain numbers, in order of size.
    numbers: Vec<f64>,
    /// The others that are not empty.
    texts: Vec<String>,
    empty_lines: Vec<u64>,
}

struct Guesser<'a> {
    table: &'a Table<'a>,
    hints: &'a Hints,
    /// By role: the column's index and its cells.
    found: [Option<(usize, Cells)>; Role::ALL.len()],
}

/// Reads the CSV `text`, which messages call `name`.
pub fn guess_trace(name: &str, text: &str, hints: &Hints) -> Result<Guessed, BadInput> {
    let stated = Vec::from_iter(Role::ALL.iter().filter_map(|role| stated_header(hints, *role)));
    let is_known = |name: &String| {
        stated.iter().any(|wanted| header::same_name(name, wanted))
            || Role::ALL.iter().any(|&role| score(role, &Heading::new(name)) > 0)
    };
    let mut table =
        sniff::likeliest_table(name, text, |names| names.iter().filter(|n| is_known(n)).count())?;
    table.header_line -= u64::from(hints.has_made_up_header);
    let mut guesser = Guesser { table: &table, hints, found: Default::default() };
    for role in Role::ALL {
        guesser.found[role as usize] = guesser.find(role)?;
    }
    let (mut columns, mut guesses) = (Vec::new(), Vec::new());
    for role in Role::ALL {
        if let Some(column) = guesser.column(role)? {
            let empty = guesser.found[role as usize]
                .as_ref()
                .map_or(0, |(_, cells)| cells.empty_lines.len());
            guesses.push(
                describe(role, &column)
                    + &if empty > 0 { format!(" (rows: {empty})") } else { String::new() },
            );
            columns.push((role.key().to_owned(), column));
        }
    }
    columns.extend(hints.columns.get("node_selector").map(|v| ("node_selector".into(), v.clone())));
    let trace = guesser.read(columns)?;
    let selector = hints.columns.get("node_selector").and_then(|v| v.get("column")?.as_text());
    let is_used = |at: usize| {
        guesser.found.iter().flatten().any(|(index, _)| *index == at)
            || selector.is_some_and(|selector| header::same_name(selector, &table.header[at]))
    };
    let unused =
        table.header.iter().enumerate().filter(|(at, name)| !is_used(*at) && !name.is_empty());
    let unused_columns = unused.map(|(_, name)| name.clone()).collect();
    Ok(Guessed { trace, guesses, unused_columns })
}

fn stated_header(hints: &Hints, role: Role) -> Option<&str> {
    let stated = hints.columns.get(role.key())?;
    stated.as_text().or_else(|| stated.get("column")?.as_text())
}

fn describe(role: Role, column: &Value) -> String {
    let text = |key| column.get(key).and_then(Value::as_text);
    let mut line = match text("value") {
        Some(value) => format!("{} is {value} for every job", role.key()),
        None => {
            format!("{} is column {}", role.key(), quoted(text("column").unwrap_or(role.key())))
        }
    };
    line.extend(text("unit").or(text("format")).map(|unit| format!(", in {unit}")));
    line.extend(text("empty").map(|rule| match rule {
        "skip" => "; a row without it is left out".to_owned(),
        "first" => "; if empty, the job was there from the start".to_owned(),
        "last" => "; if empty, the job runs to the end".to_owned(),
        value => format!("; if empty, {value}"),
    }));
    line
}

impl Guesser<'_> {
    fn ask(&self, question: impl std::fmt::Display) -> BadInput {
        BadInput::new(self.table.name, question)
    }

    fn ask_for_column(&self, role: Role, what: &str) -> BadInput {
        let (key, names) = (role.key(), header::listed(&self.table.header));
        self.ask(format_args!(
            "which column has {what}? Answer with --column {key}=NAME; there are {names}"
        ))
    }

    fn cells(&self, index: usize) -> Result<Cells, BadInput> {
        let (mut cells, mut records) = (Cells::default(), self.table.records());
        while records.advance()? {
            let row = records.row();
            if row.cells().all(str::is_empty) || row.cells().eq(&self.table.header) {
                continue;
            }
            // Only their size matters here, so either decimal mark will do.
            let number = |text| {
                [Mark::Point, Mark::Comma].into_iter().find_map(|mark| {
                    let number = Notation::Stated(mark).number(text).ok()??;
                    let thousandths = number.ceil_times(1000).map(|n| n as f64 / 1000.0);
                    thousandths.or(number.ceil_times(1).map(|n| n as f64))
                })
            };
            match row.cell(index) {
                text if cell::is_empty(text) => cells.empty_lines.push(row.line),
                text => match number(text) {
                    Some(number) => cells.numbers.push(number),
                    None => cells.texts.push(text.to_owned()),
                },
            }
        }
        cells.numbers.sort_unstable_by(f64::total_cmp);
        Ok(cells)
    }

    fn find(&self, role: Role) -> Result<Option<(usize, Cells)>, BadInput> {
        let stated = |role: Role| self.hints.columns.get(role.key());
        if let Some(stated) = stated(role) {
            if stated.get("value").is_some() {
                return Ok(None);
            }
            let name = stated_header(self.hints, role).unwrap_or(role.key());
            let missing = || self.ask_for_column(role, &format!("the place of {}", quoted(name)));
            let index = self.table.column(name)?.ok_or_else(missing)?;
            return Ok(Some((index, self.cells(index)?)));
        }
        let has = |role: Role| self.found[role as usize].is_some();
        match role {
            Role::End if stated(Role::Duration).is_some() => return Ok(None),
            // Two times need no unit. Without a start, though, they would count the wait as work.
            Role::Duration
                if has(Role::End) && (has(Role::Start) || stated(Role::End).is_some()) =>
            {
                return Ok(None);
            }
            _ => {}
        }
        let is_taken = |at: usize| {
            self.found.iter().flatten().any(|(index, _)| *index == at)
                || Role::ALL
                    .iter()
                    .filter_map(|&other| stated_header(self.hints, other))
                    .any(|name| header::same_name(name, &self.table.header[at]))
        };
        let mut best: Vec<(u32, usize, Cells)> = Vec::new();
        for (at, name) in self.table.header.iter().enumerate().filter(|(at, _)| !is_taken(*at)) {
            let points = score(role, &Heading::new(name));
            if points == 0 || best.first().is_some_and(|(most, ..)| *most > points) {
                continue;
            }
            let cells = self.cells(at)?;
            if !cells.numbers.is_empty()
                || cells.texts.iter().any(|t| t.contains(|c: char| c.is_ascii_digit()))
            {
                best.retain(|(most, ..)| *most == points);
                best.push((points, at, cells));
            }
        }
        if let [(_, one, _), (_, other, _), ..] = &best[..] {
            let [one, other] = [one, other].map(|at| quoted(&self.table.header[*at]));
            let key = role.key();
            return Err(self.ask(format_args!(
                "is {key} in column {one} or {other}? Answer with --column {key}=NAME"
            )));
        }
        Ok(best.pop().map(|(_, at, cells)| (at, cells)))
    }

    /// The role's entry under `columns`.
    fn column(&self, role: Role) -> Result<Option<Value>, BadInput> {
        let stated = self.hints.columns.get(role.key());
        let has = |role: Role| {
            self.found[role as usize].is_some() || self.hints.columns.contains_key(role.key())
        };
        let Some((index, cells)) = &self.found[role as usize] else {
            return match role {
                _ if stated.is_some() => Ok(stated.cloned()),
                Role::Submit => Err(self.ask_for_column(
                    role,
                    "the time of submission (not of the start, which hides the waiting)",
                )),
                Role::Duration if !has(Role::End) => Err(self.ask_for_column(
                    role,
                    "how long each job ran, or with --column end=NAME when it ended",
                )),
                Role::Cpu if !has(Role::Gpu) => {
                    Err(self.ask_for_column(role, "the CPU that each job asked for"))
                }
                Role::Cpu | Role::Memory | Role::Gpu => Ok(Some(Value::map([("value", 0.into())]))),
                _ => Ok(None),
            };
        };
        if role == Role::End && has(Role::Duration) {
            return Ok(None);
        }
        let name = &self.table.header[*index];
        let mut settings = vec![("column".to_owned(), Value::from(&**name))];
        if let Some(Value::Map(stated)) = stated {
            settings.extend(stated.iter().filter(|(key, _)| key != "column").cloned());
        }
        let is_set = |key: &str| stated.is_some_and(|stated| stated.get(key).is_some());
        let is_time = matches!(role, Role::Submit | Role::Start | Role::End);
        let units = &self.hints.units;
        let unit = match units.get(role.key()).or(units.get("submit").filter(|_| is_time)) {
            _ if is_set("unit") || is_set("format") => None,
            Some(unit) => Some(unit.clone()),
            None => self.unit(role, name, cells)?,
        };
        settings.extend(
            unit.map(|unit| {
                (if unit.contains('%') { "format" } else { "unit" }.into(), unit.into())
            }),
        );
        let rule = self.rule_for_empty(role, cells).filter(|_| !is_set("empty"));
        settings.extend(rule.map(|rule| ("empty".into(), rule.into())));
        Ok(Some(Value::Map(settings)))
    }

    fn rule_for_empty(&self, role: Role, cells: &Cells) -> Option<&'static str> {
        let empty =
            |role: Role| self.found[role as usize].as_ref().map(|(_, cells)| &cells.empty_lines);
        match role {
            _ if cells.empty_lines.is_empty() => None,
            // One such row alone is more likely a row of totals.
            Role::Submit | Role::Start
                if empty(Role::Submit) == empty(Role::Start) && cells.empty_lines.len() > 1 =>
            {
                Some("first")
            }
            Role::Start if empty(Role::Submit) == empty(Role::Start) => None,
            Role::Start | Role::Duration => Some("skip"),
            Role::End => Some("last"),
            Role::Gpu => Some("0"),
            Role::Pods => Some("1"),
            Role::Submit | Role::Cpu | Role::Memory => None,
        }
    }

    fn unit(&self, role: Role, name: &str, cells: &Cells) -> Result<Option<String>, BadInput> {
        if role == Role::Memory && name == "ReqMem" {
            return Ok(Some("slurm".into()));
        }
        let Some(&most) = cells.numbers.last().filter(|&&most| most > 0.0) else {
            return self.date_pattern(role);
        };
        let least = cells.numbers.iter().copied().find(|&number| number > 0.0).unwrap_or(most);
        let (heading, median) = (Heading::new(name), cells.numbers[cells.numbers.len() / 2]);
        let (unit, choices) = match role {
            Role::Gpu | Role::Pods => return Ok(None),
            Role::Submit | Role::Start | Role::End => {
                let by_size = match most {
                    1e9..4e9 => Some("unix"),
                    1e12..4e12 => Some("unix_ms"),
                    1e15..4e15 => Some("unix_us"),
                    1e18..4e18 => Some("unix_ns"),
                    _ => None,
                };
                // Offsets in a small unit reach such sizes too, but begin near 0.
                let by_size = by_size.filter(|_| least > most / 2.0);
                let may_be_serial = [least, most].iter().all(|day| SERIAL_DATES.contains(day));
                let seconds = (most < LONGEST_LIKELY_SECONDS && !may_be_serial).then_some("s");
                (
                    by_size.or(heading.unit(units::TIME)).or(seconds),
                    if may_be_serial {
                        "s (a spreadsheet's dates must be saved as text)"
                    } else {
                        "s, ms or us"
                    },
                )
            }
            Role::Duration => {
                let beside = self.found[Role::Submit as usize].as_ref();
                let of_submit = beside
                    .map(|(at, cells)| self.unit(Role::Submit, &self.table.header[*at], cells));
                let of_submit = of_submit.and_then(Result::ok).flatten();
                let has_other_unit = of_submit
                    .is_some_and(|unit| !["s", "unix"].contains(&&*unit) && !unit.contains('%'));
                let is_standard = ["submit", "duration"]
                    .iter()
                    .all(|own| self.table.header.iter().any(|name| name == own));
                let is_likely =
                    !has_other_unit && (is_standard || LIKELY_MEDIAN_SECONDS.contains(&median));
                (heading.unit(units::TIME).or(is_likely.then_some("s")), "s, ms, m or h")
            }
            Role::Cpu => {
                let named =
                    heading.unit(units::CPU).filter(|unit| *unit != "cores" || most < 1000.0);
                let is_small = most < 100.0 || (least < 10.0 && most < 1000.0);
                (named.or(is_small.then_some("cores")), "cores or millicores")
            }
            Role::Memory => {
                let bytes = (median >= LIKELY_BYTES).then_some("bytes");
                (heading.unit(units::MEMORY).or(bytes), "GiB, MiB, MB, KiB or bytes")
            }
        };
        let question = || {
            self.ask(format_args!(
                "column {} has numbers from {least} to {most}: are they in {choices}? Answer with --unit {}=UNIT",
                quoted(name),
                role.key()
            ))
        };
        unit.map(|unit| Some(unit.to_owned())).ok_or_else(question)
    }

    /// For dates such as 02/03/2026: the one order of day and month in which all of them can be read.
    fn date_pattern(&self, role: Role) -> Result<Option<String>, BadInput> {
        let times = [Role::Submit, Role::Start, Role::End];
        let all = times.iter().filter_map(|&role| self.found[role as usize].as_ref());
        let all = all
            .flat_map(|(_, cells)| &cells.texts)
            .filter(|text| time::likely_patterns(text).is_some());
        let own = self.found[role as usize].as_ref().filter(|_| times.contains(&role));
        let first = own.and_then(|(_, cells)| cells.texts.first());
        let Some((first, (day_first, month_first))) =
            first.and_then(|t| Some((t, time::likely_patterns(t)?)))
        else {
            return Ok(None);
        };
        let part_over_12 = |at| {
            all.clone().any(|text| {
                text.split(['/', '.', '-']).nth(at).and_then(|part| part.parse::<u8>().ok())
                    > Some(12)
            })
        };
        match (part_over_12(0), part_over_12(1)) {
            (true, false) => Ok(Some(day_first)),
            (false, true) => Ok(Some(month_first)),
            _ => Err(self.ask(format_args!(
                "does the day or the month come first in {}? Answer with --unit 'submit={day_first}' or --unit 'submit={month_first}'",
                quoted(first)
            ))),
        }
    }

    fn read(&self, columns: Vec<(String, Value)>) -> Result<Trace, BadInput> {
        let decimal = self.hints.decimal.clone().map_or(Value::Null, Value::from);
        let workload = Value::map([("columns", Value::Map(columns)), ("decimal", decimal)]);
        let mapping = Mapping::read_with_waits(
            Document::new("--column, --unit or --decimal", workload).root(),
        )?;
        for (role, name) in mapping.required_headers() {
            let missing = || self.ask(format_args!("has no column {} for {role}", quoted(name)));
            self.table.column(name)?.ok_or_else(missing)?;
        }
        jobs::read_jobs(self.table, &mapping)
    }
}
