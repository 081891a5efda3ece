//! The flags that say how to read job files.

use ebbtide_formats::input::{BadInput, parse_document, quoted};
use ebbtide_formats::traces::Role;

use super::filter::Condition;
use super::guess::Hints;
use super::headings::Share;
use super::labels::LabelRules;
use crate::import::Request;

pub(super) struct Flags {
    pub hints: Hints,
    pub group_column: Option<String>,
    pub label_column: Option<String>,
    pub id_column: IdColumn,
    pub label_rules: LabelRules,
    pub conditions: Vec<Condition>,
    pub share: Option<Share>,
    pub cpus_per_node: Option<u32>,
}

#[derive(PartialEq)]
pub(super) enum IdColumn {
    Guess,
    Named(String),
    /// Every row is a job of its own.
    None,
}

impl Flags {
    pub(super) fn read(request: &Request) -> Result<Self, BadInput> {
        let mut flags = Self {
            hints: Hints::default(),
            group_column: None,
            label_column: None,
            id_column: IdColumn::Guess,
            label_rules: LabelRules::read(&request.labels)?,
            conditions: request
                .filters
                .iter()
                .map(|text| Condition::read(text))
                .collect::<Result<_, _>>()?,
            share: request.sizes.as_deref().map(read_share).transpose()?,
            cpus_per_node: request.cpus_per_node.filter(|&cpus| cpus > 0),
        };
        flags.hints.decimal.clone_from(&request.decimal);
        let roles = Role::ALL.map(Role::key);
        for text in &request.units {
            let (key, unit) = pair("--unit", text, &roles)?;
            flags.hints.units.insert(key.into(), unit.into());
        }
        let keys = [&roles[..], &["group", "label", "id"]].concat();
        for text in &request.columns {
            match pair("--column", text, &keys)? {
                ("group", name) => flags.group_column = Some(name.into()),
                ("label", name) => flags.label_column = Some(name.into()),
                ("id", "none") => flags.id_column = IdColumn::None,
                ("id", name) => flags.id_column = IdColumn::Named(name.into()),
                (key, settings) if settings.starts_with('{') => {
                    flags.hints.columns.insert(key.into(), parse_document("--column", settings)?);
                }
                (key, name) => _ = flags.hints.columns.insert(key.into(), name.into()),
            }
        }
        Ok(flags)
    }
}

fn pair<'a>(flag: &str, text: &'a str, keys: &[&str]) -> Result<(&'a str, &'a str), BadInput> {
    text.split_once('=').filter(|(key, _)| keys.contains(key)).ok_or_else(|| {
        BadInput::new(
            format!("{flag} {}", quoted(text)),
            format_args!("expected KEY=VALUE, with one of the keys {}", keys.join(", ")),
        )
    })
}

fn read_share(text: &str) -> Result<Share, BadInput> {
    match text {
        "total" => Ok(Share::Total),
        "per-pod" => Ok(Share::PerPod),
        _ => Err(BadInput::new(format!("--sizes {}", quoted(text)), "expected total or per-pod")),
    }
}

/// The trace reader's errors name a scenario's keys. This adds the equivalent flags.
pub(super) fn in_terms_of_flags(error: BadInput) -> BadInput {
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
