//! Guesses the column mapping of a file that has none. Anything ambiguous is an error that asks the
//! user.

use std::collections::BTreeMap;

use ebbtide_formats::input::{BadInput, Document, Value, quoted};
use ebbtide_formats::traces::{
    Mapping, Role, Table, Trace, date_patterns, header, is_empty_cell, parse_with_any_mark, units,
};

use super::headings::{Heading, score};

/// Offsets beyond a year are more likely in another unit than seconds.
const MAX_LIKELY_SECONDS: f64 = 366.0 * 86_400.0;
/// A median duration in this range is assumed to be in seconds.
const LIKELY_MEDIAN_SECONDS: std::ops::Range<f64> = 30.0..20_000.0;
const LIKELY_BYTES: f64 = 1e8;
/// The years 2000 to 2099, as spreadsheets count days.
const SERIAL_DATES: std::ops::Range<f64> = 36_526.0..73_051.0;

/// The user's settings for a file. Each key of `columns` has a column's name or a map of settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints {
    pub columns: BTreeMap<String, Value>,
    /// A unit, or a strftime pattern.
    pub units: BTreeMap<String, String>,
    pub decimal: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Guessed {
    pub trace: Trace,
    pub guesses: Guesses,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Guesses {
    /// How each role that has a column or a constant is read.
    pub descriptions: BTreeMap<Role, String>,
    /// The columns that are read.
    pub headers: BTreeMap<Role, String>,
}

/// A summary of a column's cells.
#[derive(Default)]
struct Cells {
    /// The plain numbers, sorted.
    numbers: Vec<f64>,
    /// The other cells that are not empty.
    texts: Vec<String>,
    empty_lines: Vec<u64>,
}

struct Guesser<'a> {
    table: &'a Table<'a>,
    hints: &'a Hints,
    /// Whether each row must make a job. If not, the caller deals with missing columns and empty cells.
    needs_jobs: bool,
    /// By role: the column's index and its cells.
    found: [Option<(usize, Cells)>; Role::ALL.len()],
}

impl Hints {
    /// Whether a column of this name is stated, or suits some role.
    pub(crate) fn knows(&self, name: &str) -> bool {
        let heading = Heading::new(name);
        Role::ALL.iter().any(|&role| {
            self.header(role).is_some_and(|stated| header::same_name(name, stated))
                || score(role, &heading) > 0
        })
    }

    /// The name of the column that is stated for `role`.
    pub(crate) fn header(&self, role: Role) -> Option<&str> {
        let stated = self.columns.get(role.key())?;
        stated.as_text().or_else(|| stated.get("column")?.as_text())
    }

    pub(crate) fn states(&self, role: Role) -> bool {
        self.columns.contains_key(role.key())
    }
}

/// A mapping that makes a job of every row, or an error that asks the user.
pub(crate) fn whole_mapping(
    table: &Table<'_>,
    hints: &Hints,
) -> Result<(Mapping, Guesses), BadInput> {
    Guesser { table, hints, needs_jobs: true, found: Default::default() }.mapping(&Role::ALL)
}

/// A mapping of the stated columns, and of those among `guessable` that the header suggests.
pub(crate) fn partial_mapping(
    table: &Table<'_>,
    hints: &Hints,
    guessable: &[Role],
) -> Result<(Mapping, Guesses), BadInput> {
    Guesser { table, hints, needs_jobs: false, found: Default::default() }.mapping(guessable)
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
        let key = role.key();
        let names = header::listed(&self.table.header);
        self.ask(format_args!(
            "which column has {what}? Answer with --column {key}=NAME; there are {names}"
        ))
    }

    fn cells(&self, index: usize) -> Result<Cells, BadInput> {
        let mut cells = Cells::default();
        let mut records = self.table.records();
        while records.advance()? {
            let row = records.row();
            if !self.table.is_data(row) {
                continue;
            }
            // Only the magnitude matters here, so either decimal mark is accepted.
            let number = |text| {
                let number = parse_with_any_mark(text)?;
                let thousandths = number.ceil_times(1000).map(|n| n as f64 / 1000.0);
                thousandths.or(number.ceil_times(1).map(|n| n as f64))
            };
            match row.cell(index) {
                text if is_empty_cell(text) => cells.empty_lines.push(row.line),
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
            let name = self.hints.header(role).unwrap_or(role.key());
            let missing = || self.ask_for_column(role, &format!("the place of {}", quoted(name)));
            let index = self.table.column(name)?.ok_or_else(missing)?;
            return Ok(Some((index, self.cells(index)?)));
        }
        let has = |role: Role| self.found[role as usize].is_some();
        match role {
            Role::End if stated(Role::Duration).is_some() => return Ok(None),
            // An end and a start need no unit. Without a start, though, the wait would count as run
            // time.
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
                    .filter_map(|&other| self.hints.header(other))
                    .any(|name| header::same_name(name, &self.table.header[at]))
        };
        let mut best: Vec<(u32, usize, Cells)> = Vec::new();
        for (at, name) in self.table.header.iter().enumerate().filter(|(at, _)| !is_taken(*at)) {
            let points = score(role, &Heading::new(name));
            if points == 0 || best.first().is_some_and(|(most, ..)| *most > points) {
                continue;
            }
            let cells = self.cells(at)?;
            let is_amount = |text: &String| {
                !text.starts_with('[') && text.contains(|c: char| c.is_ascii_digit())
            };
            let suits = match role {
                // A column `nodes` may list their names.
                Role::Pods => cells.numbers.len() > cells.texts.len(),
                _ => !cells.numbers.is_empty() || cells.texts.iter().any(is_amount),
            };
            if suits {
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
                _ if !self.needs_jobs => Ok(None),
                Role::Submit => Err(self.ask_for_column(
                    role,
                    "the time of submission (not of the start, which hides the waiting)",
                )),
                Role::Duration if !has(Role::End) => Err(self.ask_for_column(
                    role,
                    "how long each job ran, or with --column end=NAME when it ended",
                )),
                _ => Ok(None),
            };
        };
        if role == Role::End && has(Role::Duration) && self.needs_jobs {
            return Ok(None);
        }
        let name = &self.table.header[*index];
        let mut settings = vec![("column".to_owned(), Value::from(&**name))];
        if let Some(Value::Map(stated)) = stated {
            settings.extend(stated.iter().filter(|(key, _)| key != "column").cloned());
        }
        let is_set = |key: &str| stated.is_some_and(|stated| stated.get(key).is_some());
        let units = &self.hints.units;
        let unit = match units.get(role.key()).or(units.get("submit").filter(|_| role.is_time())) {
            _ if is_set("unit") || is_set("format") => None,
            Some(unit) => Some(unit.clone()),
            None => self.unit(role, name, cells)?,
        };
        settings.extend(
            unit.map(|unit| {
                (if unit.contains('%') { "format" } else { "unit" }.into(), unit.into())
            }),
        );
        let rule = self.rule_for_empty(role, cells).filter(|_| self.needs_jobs && !is_set("empty"));
        settings.extend(rule.map(|rule| ("empty".into(), rule.into())));
        Ok(Some(Value::Map(settings)))
    }

    fn rule_for_empty(&self, role: Role, cells: &Cells) -> Option<&'static str> {
        let empty =
            |role: Role| self.found[role as usize].as_ref().map(|(_, cells)| &cells.empty_lines);
        match role {
            _ if cells.empty_lines.is_empty() => None,
            // A single such row is more likely a row of totals.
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
        let heading = Heading::new(name);
        let median = cells.numbers[cells.numbers.len() / 2];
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
                let seconds = (most < MAX_LIKELY_SECONDS && !may_be_serial).then_some("s");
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
                    .all(|standard| self.table.header.iter().any(|name| name == standard));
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

    /// The pattern for dates such as 02/03/2026: the only order of day and month that fits them
    /// all.
    fn date_pattern(&self, role: Role) -> Result<Option<String>, BadInput> {
        let times = [Role::Submit, Role::Start, Role::End];
        let all = times.iter().filter_map(|&role| self.found[role as usize].as_ref());
        let all =
            all.flat_map(|(_, cells)| &cells.texts).filter(|text| date_patterns(text).is_some());
        let found = self.found[role as usize].as_ref().filter(|_| times.contains(&role));
        let first = found.and_then(|(_, cells)| cells.texts.first());
        let Some((first, (day_first, month_first))) =
            first.and_then(|t| Some((t, date_patterns(t)?)))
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

    fn mapping(mut self, guessable: &[Role]) -> Result<(Mapping, Guesses), BadInput> {
        for role in Role::ALL {
            if guessable.contains(&role) || self.hints.states(role) {
                self.found[role as usize] = self.find(role)?;
            }
        }
        let mut columns = Vec::new();
        let mut guesses = Guesses::default();
        for role in Role::ALL {
            let Some(column) = self.column(role)? else { continue };
            let mut description = describe(role, &column);
            if let Some((index, cells)) = &self.found[role as usize] {
                guesses.headers.insert(role, self.table.header[*index].clone());
                if column.get("empty").is_some() && !cells.empty_lines.is_empty() {
                    description += &format!(" (rows: {})", cells.empty_lines.len());
                }
            }
            guesses.descriptions.insert(role, description);
            columns.push((role.key().to_owned(), column));
        }
        let decimal = self.hints.decimal.clone().map_or(Value::Null, Value::from);
        let workload = Value::map([("columns", Value::Map(columns)), ("decimal", decimal)]);
        let flags = Document::new("--column, --unit or --decimal", workload);
        Ok((Mapping::read_as_stated(flags.root())?, guesses))
    }
}
