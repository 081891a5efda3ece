//! `--label`, which gives a size and a group to the jobs that have a runner label or a partition.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use ebbtide_engine::model::Name;
use ebbtide_formats::input::{BadInput, Document, Field, on_one_line, parse_document, quoted};
use ebbtide_formats::traces::header::listed;

use super::record::{File, Record, SIZES};
use crate::import::Remarks;

const EXAMPLE: &str = "{cpu: 4, memory: 16Gi}";

/// The items of a cell such as `a,b` or `["a", "b"]`.
pub(super) fn items(cell: &str) -> impl Iterator<Item = &str> {
    let is_wrapping = |c: char| c.is_whitespace() || "[]\"'".contains(c);
    let items = cell.split(',').map(move |item| item.trim_matches(is_wrapping));
    items.filter(|item| !item.is_empty() && *item != "null")
}

/// A case-insensitive pattern, as runner labels are compared. A trailing `*` matches any suffix.
pub(super) struct Pattern {
    start: String,
    is_exact: bool,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        let text = text.trim();
        Self { start: text.trim_end_matches('*').to_owned(), is_exact: !text.ends_with('*') }
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let prefix = if self.is_exact { Some(text) } else { text.get(..self.start.len()) };
        prefix.is_some_and(|prefix| prefix.eq_ignore_ascii_case(&self.start))
    }
}

#[derive(Clone, Default)]
struct Settings {
    size: [Option<i64>; 3],
    group: Option<Name>,
}

struct Rule {
    /// The labels as the user wrote them.
    text: String,
    /// A job must have all these labels. With none, the rule applies to every job.
    labels: Vec<Pattern>,
    settings: Settings,
}

pub(super) struct LabelRules(Vec<Rule>);

impl Rule {
    fn read(flag: &str) -> Result<Self, BadInput> {
        let place = format!("--label {}", quoted(flag));
        // A label may itself hold `=`.
        let Some(at) = flag.rfind("={") else {
            let cause = format_args!("expected LABEL={EXAMPLE}, which may also have gpu and group");
            return Err(BadInput::new(place, cause));
        };
        let document = Document::new(&place, parse_document(&place, &flag[at + 1..])?);
        let fields = document.root().only(&["cpu", "memory", "gpu", "group"])?;
        let settings = Settings {
            size: [
                fields.get("cpu").optional(read_cpu)?,
                fields.get("memory").optional(read_memory)?,
                fields.get("gpu").optional(|gpu| gpu.integer(0..=1_000_000))?,
            ],
            group: fields.get("group").optional(Field::name)?.map(Name::from),
        };
        let text = &flag[..at];
        if items(text).next().is_none() {
            return Err(BadInput::new(place, "names no label; `*` stands for every job"));
        }
        let labels = items(text).filter(|label| *label != "*").map(Pattern::new).collect();
        Ok(Self { text: text.to_owned(), labels, settings })
    }

    fn matches(&self, cell: &str) -> bool {
        self.labels.iter().all(|label| items(cell).any(|item| label.matches(item)))
    }

    /// More labels take precedence over fewer, and an exact label over a pattern.
    fn precedence(&self) -> (usize, usize) {
        (self.labels.len(), self.labels.iter().filter(|label| label.is_exact).count())
    }
}

fn read_cpu(field: Field<'_>) -> Result<i64, BadInput> {
    match field.quantity(1000)? {
        millis @ ..=1_000_000_000 => Ok(millis),
        _ => Err(field.expected("cores or millicores, such as 4 or 500m")),
    }
}

fn read_memory(field: Field<'_>) -> Result<i64, BadInput> {
    match field.quantity(1)? {
        bytes if bytes == 0 || (1 << 20..=1 << 50).contains(&bytes) => Ok(bytes),
        _ => Err(field.expected("from 1Mi to 1Pi, with its unit, such as 16Gi")),
    }
}

impl LabelRules {
    pub(super) fn read(flags: &[String]) -> Result<Self, BadInput> {
        let mut rules: Vec<Rule> =
            flags.iter().map(|flag| Rule::read(flag)).collect::<Result<_, _>>()?;
        rules.sort_by_key(|rule| Reverse(rule.precedence()));
        Ok(Self(rules))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Applies the rules, which override the sizes and groups in the files.
    pub(super) fn apply(
        &self,
        files: &mut [File],
        remarks: &mut Remarks,
        warnings: &mut Vec<BadInput>,
    ) -> Result<(), BadInput> {
        if self.is_empty() {
            return Ok(());
        }
        let mut by_cell = BTreeMap::<Rc<str>, Settings>::new();
        for record in files.iter_mut().flat_map(|file| &mut file.records) {
            if !by_cell.contains_key(&record.labels) {
                by_cell.insert(record.labels.clone(), self.settings_for(&record.labels)?);
            }
            let settings = &by_cell[&record.labels];
            record.size = std::array::from_fn(|at| settings.size[at].or(record.size[at]));
            record.group = settings.group.clone().or(record.group.take());
        }
        for column in files.iter().filter_map(|file| file.label_column.as_ref()) {
            remarks.guess(format_args!("label is column {}", quoted(column)));
        }
        for rule in self.0.iter().filter(|rule| !by_cell.keys().any(|cell| rule.matches(cell))) {
            let seen = BTreeSet::from_iter(by_cell.keys().flat_map(|cell| items(cell)));
            let advice = match seen.is_empty() {
                true => "name the column of labels with --column label=NAME".to_owned(),
                false => format!("the labels are {}", listed(seen)),
            };
            let place = format!("--label {}", quoted(&rule.text));
            warnings.push(BadInput::new(place, format_args!("matches no job; {advice}")));
        }
        Ok(())
    }

    fn settings_for(&self, cell: &str) -> Result<Settings, BadInput> {
        let amount = |at: usize| self.choose(cell, SIZES[at].key(), |settings| settings.size[at]);
        Ok(Settings {
            size: [amount(0)?, amount(1)?, amount(2)?],
            group: self.choose(cell, "group", |settings| settings.group.clone())?,
        })
    }

    /// One setting, from the rule of highest precedence that has it.
    fn choose<T: PartialEq>(
        &self,
        cell: &str,
        key: &str,
        setting: impl Fn(&Settings) -> Option<T>,
    ) -> Result<Option<T>, BadInput> {
        let matching = self.0.iter().filter(|rule| rule.matches(cell));
        let mut stated = matching.filter_map(|rule| Some((rule, setting(&rule.settings)?)));
        let Some((best, value)) = stated.next() else { return Ok(None) };
        match stated.find(|(rule, other)| rule.precedence() == best.precedence() && *other != value)
        {
            None => Ok(Some(value)),
            Some((conflicting, _)) => Err(BadInput::new(
                format_args!("--label {} and {}", quoted(&best.text), quoted(&conflicting.text)),
                format_args!(
                    "both match some jobs: which {key} do those have? Answer with {}",
                    suggestion(cell, &format!("{{{key}: VALUE}}"))
                ),
            )),
        }
    }
}

/// The flag for the labels in `cell`, quoted for a shell.
fn suggestion(cell: &str, settings: &str) -> String {
    let labels = Vec::from_iter(items(cell)).join(",");
    let labels = if labels.is_empty() { "*" } else { &labels };
    format!("--label '{}={settings}'", on_one_line(labels).replace('\'', r"'\''"))
}

/// Fails with a request for sizes if any job has neither CPU nor GPUs.
pub(super) fn check_for_sizes(files: &[File], remarks: &mut Remarks) -> Result<(), BadInput> {
    let records = || files.iter().flat_map(|file| &file.records);
    let lacks_size = |record: &&Record| matches!(record.size, [None, _, None | Some(0)]);
    if let Some(file) =
        files.iter().find(|file| file.records.iter().any(|record| lacks_size(&record)))
    {
        return Err(ask_for_sizes(file, records().filter(lacks_size)));
    }
    for (at, role) in SIZES.into_iter().enumerate() {
        match records().filter(|record| record.size[at].is_none()).count() {
            0 => {}
            all if all == records().count() => {
                remarks.guess(format_args!("{} is 0 for every job", role.key()))
            }
            some => remarks
                .guess(format_args!("{} is 0 where none is given (jobs: {some})", role.key())),
        }
    }
    Ok(())
}

fn ask_for_sizes<'a>(file: &File, records: impl Iterator<Item = &'a Record>) -> BadInput {
    const MAX_SHOWN: usize = 20;
    const FOR_ALL: &str = "--column 'cpu={value: 4}' --column 'memory={value: 16Gi}'";
    let mut counts = BTreeMap::<Vec<&str>, (&str, usize)>::new();
    for record in records {
        let mut labels = Vec::from_iter(items(&record.labels));
        labels.sort_unstable();
        counts.entry(labels).or_insert((&record.labels, 0)).1 += 1;
    }
    let Some(column) =
        file.label_column.as_ref().filter(|_| counts.keys().any(|labels| !labels.is_empty()))
    else {
        let cause = format_args!(
            "which column has the CPU that each job asked for? Answer with --column cpu=NAME; there are {}. \
             If none has, give all jobs one size with {FOR_ALL}, or each kind its own with \
             --column label=NAME --label 'LABEL={EXAMPLE}'",
            file.listed_header
        );
        return BadInput::new(&file.name, cause);
    };
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let mut question = format!(
        "how much CPU and memory does each job ask for? Answer by the labels in column {}, with your own sizes:",
        quoted(column)
    );
    for (cell, count) in counts.iter().take(MAX_SHOWN) {
        question += &format!("\n  {}  (jobs: {count})", suggestion(cell, EXAMPLE));
    }
    if counts.len() > MAX_SHOWN {
        question += &format!("\n  and {} more", counts.len() - MAX_SHOWN);
    }
    question += &format!(
        "\nA --label may also have gpu and group. To give all other jobs one size: {FOR_ALL}. \
         To leave jobs out: --where 'label!=LABEL'. To read a column: --column cpu=NAME"
    );
    BadInput::new(&file.name, question)
}
