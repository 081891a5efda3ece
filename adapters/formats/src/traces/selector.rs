//! The column that picks each job's node selector.

use std::collections::BTreeMap;

use crate::input::{BadInput, Field};
use crate::traces::TraceJob;
use crate::traces::header;
use crate::traces::number::Advice;

/// Labels and their values, sorted by label.
type Selector = Vec<(String, String)>;

#[derive(Clone, Debug)]
pub(crate) struct SelectorColumn {
    pub(crate) header: String,
    meaning: Meaning,
    empty: EmptySelector,
}

#[derive(Clone, Debug)]
enum Meaning {
    ValueOfLabel(String),
    KeyOf(BTreeMap<String, Selector>),
}

#[derive(Clone, Debug)]
enum EmptySelector {
    Error,
    Skip,
    Use(Selector),
}

impl SelectorColumn {
    pub(crate) const KEY: &str = "node_selector";

    pub(crate) fn read(field: Field<'_>) -> Result<Self, BadInput> {
        if !field.is_map() {
            return Err(field.expected("a map with `column` and either `label` or `values`"));
        }
        let field = field.only(&["column", "label", "values", "empty"])?;
        let header = field.get("column").name()?.to_owned();
        let (label, values) = (field.get("label"), field.get("values"));
        let meaning = match (label.is_present(), values.is_present()) {
            (true, false) => Meaning::ValueOfLabel(label.name()?.to_owned()),
            (false, true) => Meaning::KeyOf(read_values(values)?),
            _ => return Err(field.error("needs exactly one of `label` and `values`")),
        };
        let empty =
            field.get("empty").or(EmptySelector::Error, |empty| read_empty(empty, &meaning))?;
        Ok(Self { header, meaning, empty })
    }

    pub(crate) fn skips(&self, cell: &str) -> bool {
        cell.is_empty() && matches!(self.empty, EmptySelector::Skip)
    }

    fn selector(&self, cell: &str) -> Result<Selector, Advice> {
        match (cell, &self.empty) {
            ("", EmptySelector::Use(selector)) => Ok(selector.clone()),
            ("", _) => {
                Err("expected a value, or a rule in `columns.node_selector.empty`: `none`, \
                            `skip` or a value to use"
                    .into())
            }
            _ => self.meaning.selector(cell),
        }
    }
}

impl Meaning {
    fn selector(&self, cell: &str) -> Result<Selector, Advice> {
        match self {
            Self::ValueOfLabel(label) if is_label_value(cell) => {
                Ok(vec![(label.clone(), cell.to_owned())])
            }
            Self::ValueOfLabel(_) => Err("expected a label's value (up to 63 letters and digits, \
                 with `-`, `_` or `.` between them); `values` can translate other text"
                .into()),
            Self::KeyOf(values) => values.get(cell).cloned().ok_or_else(|| {
                let known = header::listed(values.keys());
                format!("expected a key of `columns.node_selector.values`: {known}")
            }),
        }
    }
}

/// Whether Kubernetes accepts `text` as the value of a label.
pub fn is_label_value(text: &str) -> bool {
    let is_mark = |c| matches!(c, '-' | '_' | '.');
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_mark(c))
        && text.trim_matches(is_mark) == text
}

fn read_values(values: Field<'_>) -> Result<BTreeMap<String, Selector>, BadInput> {
    let read = |(cell, labels): (&str, _)| Ok((cell.to_owned(), read_selector(labels)?));
    let selectors: BTreeMap<_, _> =
        values.distinct()?.entries()?.map(read).collect::<Result<_, BadInput>>()?;
    if selectors.is_empty() || selectors.contains_key("") {
        return Err(values.error(
            "must map cells that are not empty to selectors, such as `{HN: {pool: gpu}}`; \
             the rule for empty cells goes in `empty`",
        ));
    }
    Ok(selectors)
}

fn read_selector(labels: Field<'_>) -> Result<Selector, BadInput> {
    if !labels.is_map() {
        return Err(labels.expected("labels, such as `{pool: gpu}`, or `{}` for no selector"));
    }
    let read = |(label, value): (&str, Field<'_>)| Ok((label.to_owned(), value.text()?.to_owned()));
    let mut selector: Selector =
        labels.distinct()?.entries()?.map(read).collect::<Result<_, BadInput>>()?;
    selector.sort();
    Ok(selector)
}

fn read_empty(field: Field<'_>, meaning: &Meaning) -> Result<EmptySelector, BadInput> {
    const RULES: &str = "`error`, `skip`, `none`, labels or a value that a cell could hold";
    if field.is_map() {
        return read_selector(field).map(EmptySelector::Use);
    }
    match field.parse(RULES, Some)? {
        "error" => Ok(EmptySelector::Error),
        "skip" => Ok(EmptySelector::Skip),
        "none" => Ok(EmptySelector::Use(Vec::new())),
        cell => meaning.selector(cell).map(EmptySelector::Use).map_err(|_| field.expected(RULES)),
    }
}

/// The selectors that a file's rows have picked so far.
#[derive(Default)]
pub(crate) struct Selectors {
    index_by_cell: BTreeMap<String, usize>,
    index_by_selector: BTreeMap<Selector, usize>,
}

impl Selectors {
    pub(crate) fn pick(&mut self, column: &SelectorColumn, cell: &str) -> Result<usize, Advice> {
        if let Some(&index) = self.index_by_cell.get(cell) {
            return Ok(index);
        }
        let next = self.index_by_selector.len();
        let index = *self.index_by_selector.entry(column.selector(cell)?).or_insert(next);
        self.index_by_cell.insert(cell.to_owned(), index);
        Ok(index)
    }

    /// Lists the selectors in an order that does not depend on the rows', and renumbers `jobs`.
    pub(crate) fn finish(self, jobs: &mut [TraceJob]) -> Vec<Selector> {
        if self.index_by_selector.is_empty() {
            return vec![Vec::new()];
        }
        let mut ranks = vec![0; self.index_by_selector.len()];
        for (rank, &index) in self.index_by_selector.values().enumerate() {
            ranks[index] = rank;
        }
        for job in jobs {
            job.node_selector = ranks[job.node_selector];
        }
        self.index_by_selector.into_keys().collect()
    }
}
