//! What a study varies: a scenario's `variants` and `search`, and `--vary`.

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use ebbtide_formats::input::{
    BadInput, Document, Field, Value, format_duration, parse_document, parse_duration, quoted,
};
use ebbtide_simulator::Override;
use serde::Serialize;

const MAX_CHOICES: usize = 10_000;

/// A named set of changes to a scenario.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Variant {
    pub name: String,
    #[serde(rename = "settings", serialize_with = "as_map")]
    pub(crate) changes: Vec<Override>,
}

fn as_map<S: serde::Serializer>(changes: &[Override], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(changes.iter().map(|change| (change.key(), change.value())))
}

impl Variant {
    pub fn baseline() -> Self {
        Self { name: "baseline".into(), changes: Vec::new() }
    }

    /// A variant that uses this config for the whole run, instead of the scenario's.
    pub fn of_config(path: &Path) -> Result<Self, BadInput> {
        let whole = path.canonicalize().map_err(|error| {
            BadInput::new(path.display(), format_args!("cannot be opened: {error}"))
        })?;
        let changes = vec![Override::new("config", whole.display().to_string().into())];
        Ok(Self { name: path.display().to_string(), changes })
    }

    /// Reads a map from variant names to their keys and values.
    pub(crate) fn read_all(field: Field<'_>) -> Result<Vec<Self>, BadInput> {
        let read = |(name, settings): (&str, Field<'_>)| {
            let change = |(key, value): (&str, Field<'_>)| {
                Override::new(key, value.value().cloned().unwrap_or_default())
            };
            Ok(Self {
                name: name.into(),
                changes: settings.distinct()?.entries()?.map(change).collect(),
            })
        };
        field.distinct()?.entries()?.map(read).collect()
    }

    /// True for the baseline too.
    pub(crate) fn changes_only(&self, key: &str) -> bool {
        self.changes.iter().all(|change| change.key() == key)
    }

    pub(crate) fn joined<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let name = Vec::from_iter(parts.clone().map(|part| &*part.name)).join(" ");
        Self { name, changes: parts.flat_map(|part| part.changes.clone()).collect() }
    }
}

/// One axis of a grid: the values of one setting, or named choices that each change several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Dimension {
    pub(crate) key: String,
    /// Never empty.
    pub(crate) choices: Vec<Variant>,
}

/// Parses `KEY=A,B,C` or `KEY=FROM..TO:STEP`.
impl FromStr for Dimension {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let place = format!("--vary {}", quoted(text));
        let Some((key, values)) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty())
        else {
            return Err(BadInput::new(place, "expected KEY=A,B,C or KEY=FROM..TO:STEP"));
        };
        let list = parse_document(&place, &format!("[{values}]"))?;
        Self::read(key.trim(), Document::new(place, list).root())
    }
}

impl Dimension {
    /// A dimension of named variants, or `None` if there are none.
    pub(crate) fn of_variants(choices: Vec<Variant>) -> Option<Self> {
        (!choices.is_empty()).then(|| Self { key: String::new(), choices })
    }

    pub(crate) fn read_all(search: Field<'_>) -> Result<Vec<Self>, BadInput> {
        search.distinct()?.entries()?.map(|(key, field)| Self::read(key, field)).collect()
    }

    fn read(key: &str, field: Field<'_>) -> Result<Self, BadInput> {
        const OMITTED_PREFIXES: [&str; 4] =
            ["config.node_groups.", "config.", "machines.", "workloads."];
        let short =
            OMITTED_PREFIXES.iter().find_map(|start| key.strip_prefix(start)).unwrap_or(key);
        let mut choices = Vec::new();
        if field.is_map() {
            choices = Variant::read_all(field)?;
            for choice in &mut choices {
                choice.name = format!("{short}={}", choice.name);
            }
        } else {
            for item in if field.is_list() { field.each(Ok)? } else { vec![field] } {
                choices.extend(values_of(item)?.into_iter().map(|value| Variant {
                    name: format!("{short}={}", shown(&value)),
                    changes: vec![Override::new(key, value)],
                }));
            }
        }
        if !(1..=MAX_CHOICES).contains(&choices.len()) {
            return Err(field.expected(format_args!("from 1 to {MAX_CHOICES} values")));
        }
        Ok(Self { key: key.into(), choices })
    }

    /// The indexes of the choices, grouped by the keys that they set: all values of one key form
    /// one group, and each named choice is a group of its own.
    pub(crate) fn choices_by_keys(&self) -> Vec<Vec<usize>> {
        let is_value =
            |choice: &Variant| matches!(&choice.changes[..], [only] if only.key() == self.key);
        let positions = 0..self.choices.len();
        if self.choices.iter().all(is_value) {
            vec![positions.collect()]
        } else {
            positions.map(|at| vec![at]).collect()
        }
    }

    /// The keys that these choices set. Keys that they unset are left out, because unsetting a key
    /// is never a mistake.
    pub(crate) fn keys_set_by(&self, choices: &[usize]) -> BTreeSet<&str> {
        let changes = choices.iter().flat_map(|&at| &self.choices[at].changes);
        changes.filter(|change| *change.value() != Value::Null).map(Override::key).collect()
    }

    /// The number of combinations, or `None` on overflow.
    pub(crate) fn size_of_grid(all: &[Self]) -> Option<u64> {
        all.iter()
            .try_fold(1u64, |size, dimension| size.checked_mul(dimension.choices.len() as u64))
    }

    /// The grid point with this number, as an index into each dimension. The last changes fastest.
    pub(crate) fn point(all: &[Self], mut number: u64) -> Vec<usize> {
        let mut point = vec![0; all.len()];
        for (position, dimension) in point.iter_mut().zip(all).rev() {
            *position = (number % dimension.choices.len() as u64) as usize;
            number /= dimension.choices.len() as u64;
        }
        point
    }

    pub(crate) fn variant_at(all: &[Self], point: &[usize]) -> Variant {
        Variant::joined(
            all.iter().zip(point).filter_map(|(dimension, &at)| dimension.choices.get(at)),
        )
    }

    pub(crate) fn check_distinct(all: &[Self]) -> Result<(), BadInput> {
        let twice = (1..all.len())
            .find(|&at| all[..at].iter().any(|dimension| dimension.key == all[at].key));
        twice.map_or(Ok(()), |at| {
            Err(BadInput::new(format!("--vary {}", quoted(&all[at].key)), "is given twice"))
        })
    }
}

pub(crate) fn shown(value: &Value) -> String {
    value.as_text().map_or_else(|| serde_json::to_string(value).unwrap_or_default(), str::to_owned)
}

fn values_of(field: Field<'_>) -> Result<Vec<Value>, BadInput> {
    let is_range =
        |text: &&str| text.contains("..") && text.starts_with(|c: char| c.is_ascii_digit());
    match field.value().and_then(Value::as_text).filter(is_range) {
        None => Ok(vec![field.value().cloned().unwrap_or_default()]),
        Some(_) => field.parse(
            format_args!("a rising range of up to {MAX_CHOICES} steps in one unit, such as 1..8, 0..1:0.25 or 30s..5m:30s"),
            range,
        ),
    }
}

fn range(text: &str) -> Option<Vec<Value>> {
    let (from, rest) = text.split_once("..")?;
    let (to, step) = rest.split_once(':').map_or((rest, None), |(to, step)| (to, Some(step)));
    let unit_of = |text: &'_ str| {
        text.trim().trim_start_matches(|c: char| c.is_ascii_digit() || c == '.').to_owned()
    };
    let unit = unit_of(to);
    let parts = [Some(from), Some(to), step];
    let has_one_unit = parts.iter().flatten().all(|part| unit_of(part) == unit || *part == "0");
    // Count in millionths, so that steps of 0.1 add up exactly.
    let read = |text: &str| match has_one_unit {
        true => text
            .trim()
            .trim_end_matches(&*unit)
            .parse()
            .ok()
            .filter(|n: &f64| *n < 1e12)
            .map(|n| (n * 1e6).round() as i64),
        false => parse_duration(text.trim()),
    };
    let from = read(from)?;
    let to = read(to)?;
    let step = step.map_or(has_one_unit.then_some(1_000_000), read).filter(|&step| step > 0)?;
    let count =
        (from <= to).then(|| (to - from) / step).filter(|&count| count < MAX_CHOICES as i64)?;
    let write = |amount: i64| match &*unit {
        _ if !has_one_unit => format_duration(amount).into(),
        "" => Value::from(amount as f64 / 1e6),
        unit => format!("{}{unit}", amount as f64 / 1e6).into(),
    };
    Some((0..=count).map(|at| write(from + at * step)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Result<String, BadInput> {
        let dimension: Dimension = text.parse()?;
        Ok(Variant::joined(dimension.choices.iter()).name.replace("k=", ""))
    }

    #[test]
    fn values_are_lists_and_ranges() {
        for (text, expected) in [
            ("k=a, b", "a b"),
            ("k=1..3,8", "1 2 3 8"),
            ("k=0..0.3:0.1", "0 0.1 0.2 0.3"),
            ("k=0..500m:250m", "0m 250m 500m"),
            ("k=30s..2m:45s", "30s 1m15s 2m"),
            ("k=../a.yaml,{x: 1}", r#"../a.yaml {"x":1}"#),
        ] {
            assert_eq!(names(text).as_deref(), Ok(expected));
        }
        for text in ["k", "k=", "k=3..1", "k=1..3:0", "k=1..1e9", "k=500m..2", "k=1..x"] {
            assert!(names(text).is_err(), "{text}");
        }
    }
}
