//! A scenario's `expect`: bounds on the report's numbers.

use std::collections::BTreeMap;
use std::fmt;

use ebbtide_formats::input::{BadInput, Field, did_you_mean, parse_duration};
use serde::Serialize;
use serde_json::Value;

use super::{Measures, Report};

#[derive(Clone, Debug)]
pub(crate) struct Expected {
    key: String,
    min: Option<f64>,
    max: Option<f64>,
}

/// One line of `expect`, and how it came out. An exact value has equal bounds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Expectation {
    pub key: String,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub actual: f64,
    pub met: bool,
    /// It bounds the wait of jobs that can never run, and the run ended without waiting for them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_endless: bool,
}

impl Expected {
    /// Keys are checked now, so that a slip does not cost a run.
    pub(crate) fn read_all<'a>(
        field: Field<'_>,
        groups: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Self>, BadInput> {
        let groups = groups.map(|name| (name.into(), Measures::default())).collect();
        let known = numbers(&Report { groups, ..Report::default() });
        let mut all = Vec::new();
        read_into(&mut all, "", field, &known)?;
        Ok(all)
    }

    /// The same keys, each with one number.
    pub(crate) fn read_exact<'a>(
        field: Field<'_>,
        groups: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<(String, f64)>, BadInput> {
        let exact = |Self { key, min, max }: Self| match min.filter(|_| min == max) {
            Some(number) => Ok((key, number)),
            None => Err(field.error(format_args!("has bounds for `{key}`; expected one number"))),
        };
        Self::read_all(field, groups)?.into_iter().map(exact).collect()
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn check_all(all: &[Self], report: &Report, has_duration: bool) -> Vec<Expectation> {
        let numbers = numbers(report);
        let check = |Self { key, min, max }: Self| {
            let actual = numbers.get(&key).copied().unwrap_or(f64::NAN);
            let is_within = (min.unwrap_or(f64::MIN)..=max.unwrap_or(f64::MAX)).contains(&actual);
            let is_endless = max.is_some() && !has_duration && is_endless_wait(&key, all, &numbers);
            Expectation { key, min, max, actual, met: is_within && !is_endless, is_endless }
        };
        all.iter().cloned().map(check).collect()
    }
}

/// Whether `key` is a figure of waits that would grow without end if the run went on, and `expect`
/// does not provide for unschedulable jobs.
fn is_endless_wait(key: &str, all: &[Expected], numbers: &BTreeMap<String, f64>) -> bool {
    let Some((figure, statistic)) = key.rsplit_once('.') else { return false };
    let scope = figure.strip_suffix("wait_seconds").or(figure.strip_suffix("wait_so_far_seconds"));
    let Some(scope) = scope else { return false };
    let own_key = format!("{scope}jobs.unschedulable");
    let is_provided_for =
        all.iter().map(Expected::key).any(|key| key == own_key || key == "jobs.unschedulable");
    let count = |key: &str| numbers.get(key).copied().unwrap_or(0.0);
    let percentile = statistic.strip_prefix('p').and_then(|percent| percent.parse::<f64>().ok());
    let unaffected =
        count(&format!("{scope}jobs.submitted")) * (100.0 - percentile.unwrap_or(100.0));
    !is_provided_for && count(&own_key) * 100.0 > unaffected
}

/// A key may be written with dots, or as nested maps.
fn read_into(
    all: &mut Vec<Expected>,
    prefix: &str,
    map: Field<'_>,
    known: &BTreeMap<String, f64>,
) -> Result<(), BadInput> {
    for (name, field) in map.distinct()?.entries()? {
        let key = format!("{prefix}{name}");
        let below = format!("{key}.");
        if known.contains_key(&key) {
            all.retain(|earlier| earlier.key != key);
            all.push(read_bounds(key, field)?);
        } else if field.is_map() && known.keys().any(|known| known.starts_with(&below)) {
            read_into(all, &below, field, known)?;
        } else {
            return Err(match did_you_mean(&key, known.keys().map(String::as_str)) {
                Some(near) => field
                    .error(format_args!("is not a number in the report; did you mean `{near}`?")),
                None => field.error(
                    "is not a number in the report; expected a key such as `jobs.killed` or `cost`",
                ),
            });
        }
    }
    Ok(())
}

fn read_bounds(key: String, field: Field<'_>) -> Result<Expected, BadInput> {
    let in_seconds = key.contains("_seconds");
    let number = |field: Field<'_>| {
        field.parse("a number, or {min: ..., max: ...}", |text| {
            let duration =
                || parse_duration(text).filter(|_| in_seconds).map(|millis| millis as f64 / 1000.0);
            text.parse().ok().filter(|number: &f64| number.is_finite()).or_else(duration)
        })
    };
    if !field.is_map() {
        let exactly = Some(number(field)?);
        return Ok(Expected { key, min: exactly, max: exactly });
    }
    match (
        field.only(&["min", "max"])?.get("min").optional(number)?,
        field.get("max").optional(number)?,
    ) {
        (None, None) => Err(field.expected("`min`, `max` or both")),
        (Some(min), Some(max)) if min > max => Err(field.get("max").expected("at least `min`")),
        (min, max) => Ok(Expected { key, min, max }),
    }
}

/// See [`Report::numbers`].
pub(super) fn numbers(report: &Report) -> BTreeMap<String, f64> {
    fn collect(path: &str, value: &Value, into: &mut BTreeMap<String, f64>) {
        into.extend(value.as_f64().map(|number| (path.to_owned(), number)));
        for (key, child) in value.as_object().into_iter().flatten() {
            collect(
                &if path.is_empty() { key.clone() } else { format!("{path}.{key}") },
                child,
                into,
            );
        }
    }
    let mut report = report.clone();
    for measures in report.groups.values_mut().chain([&mut report.total]) {
        measures.wait_seconds = measures.wait_so_far_seconds;
    }
    let mut numbers = BTreeMap::new();
    collect("", &serde_json::to_value(report).unwrap_or_default(), &mut numbers);
    numbers
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let aside = if self.is_endless {
            " so far, and would grow for ever, as some jobs are unschedulable (`expect.jobs.unschedulable` allows them)"
        } else {
            ""
        };
        write!(f, "{} is {}{aside}; expected ", self.key, self.actual)?;
        match (self.min, self.max) {
            (Some(min), Some(max)) if min == max => write!(f, "{min}"),
            (Some(min), Some(max)) => write!(f, "{min} to {max}"),
            (Some(min), None) => write!(f, "at least {min}"),
            (None, max) => write!(f, "at most {}", max.unwrap_or(f64::INFINITY)),
        }
    }
}
