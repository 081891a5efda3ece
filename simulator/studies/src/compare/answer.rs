//! The answer to "would I save by switching?", from a comparison of autoscalers.

use std::fmt;

use ebbtide_simulator::{AutoscalerKind, ModelError, figure};
use serde::Serialize;

use super::{Compared, Difference};
use crate::table::write_table;

/// The figures that the autoscalers are shown side by side in, with their headings.
pub(crate) const COLUMNS: [(&str, &str); 6] = [
    ("cost", "cost"),
    ("wait_seconds.mean", "mean wait"),
    ("wait_seconds.p95", "p95 wait"),
    ("disruptions.pods_evicted", "evictions"),
    ("jobs.killed", "jobs killed"),
    ("missing_replica_seconds", "replicas missing"),
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answer {
    pub sentence: String,
    /// Ebbtide, if it is compared, and otherwise the last autoscaler.
    pub autoscaler: AutoscalerKind,
    pub savings: Vec<Saving>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Saving {
    pub against: AutoscalerKind,
    /// Of the other's cost. It is negative if the other is cheaper.
    pub percent: f64,
    /// The cost errors of the models that are compared, added up.
    pub model_error_percent: u32,
    /// Whether the seeds differ by more than the saving.
    pub within_noise: bool,
    /// False if the saving is within that error or that noise.
    pub is_clear: bool,
}

impl Answer {
    /// `rows` has each autoscaler once. `difference` gives one row's cost against another's.
    pub(crate) fn of(
        rows: &[&Compared],
        difference: impl Fn(&Compared, &Compared) -> Difference,
    ) -> Option<Self> {
        let subject = *rows.iter().find(|own| !own.autoscaler.is_model()).or(rows.last())?;
        let others = Vec::from_iter(rows.iter().filter(|own| own.autoscaler != subject.autoscaler));
        let savings = others.iter().map(|other| {
            let Difference { percent, within_noise, .. } = difference(subject, other);
            let errors = [subject, other].into_iter().filter_map(|own| own.model_error);
            let model_error_percent = errors.map(|own| own.cost_percent).sum();
            let percent = -percent?;
            let is_clear = !within_noise && percent.abs() > f64::from(model_error_percent);
            Some(Saving {
                against: other.autoscaler,
                percent,
                model_error_percent,
                within_noise,
                is_clear,
            })
        });
        let savings = savings.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
        let costs = Vec::from_iter(savings.iter().map(Saving::to_string)).join(", and ");
        let mut sentence = format!("{} costs {costs}.", subject.autoscaler);
        let wait = |own: &Compared| own.mean_of("wait_seconds.mean");
        if rows.iter().any(|own| wait(own) > 0.0) {
            let shown = |own: &Compared| figure("_seconds", wait(own));
            let theirs = Vec::from_iter(others.iter().map(|own| shown(own))).join(" and ");
            sentence += &format!(" Jobs wait {} on average, against {theirs}.", shown(subject));
        }
        // An autoscaler that leaves work undone looks cheap.
        let undone = |own: &Compared| {
            ["jobs.failed", "jobs.unschedulable", "jobs.never_started"]
                .map(|key| own.mean_of(key))
                .iter()
                .sum::<f64>()
        };
        let fewest = rows.iter().map(|own| undone(own)).fold(f64::MAX, f64::min);
        for own in rows.iter().filter(|own| undone(own) >= fewest + 1.0) {
            sentence += &format!(
                " Under {}, {:.0} more jobs failed or never ran.",
                own.autoscaler,
                undone(own) - fewest
            );
        }
        Some(Self { sentence, autoscaler: subject.autoscaler, savings })
    }
}

impl fmt::Display for Saving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { against, percent, model_error_percent: error, .. } = self;
        let change =
            format!("{:.0}% {}", percent.abs(), if *percent < 0.0 { "more" } else { "less" });
        match self.is_clear {
            true => write!(f, "{change} than {against} (model error {error}%)"),
            false if percent.abs() < 0.5 => {
                write!(f, "as much as {against} (model error {error}%)")
            }
            false if self.within_noise => {
                write!(f, "about as much as {against} ({change}, within the noise between seeds)")
            }
            false => write!(f, "about as much as {against} ({change}; model error {error}%)"),
        }
    }
}

/// A heading, and a row for each autoscaler. `keys` are the comparison's.
pub(crate) fn table(rows: &[&Compared], keys: &[String]) -> Vec<Vec<String>> {
    let headings =
        keys.iter().map(|key| COLUMNS.iter().find(|own| own.0 == key).map_or(&**key, |own| own.1));
    let heading =
        [""].into_iter().chain(headings).chain(["model's known error"]).map(str::to_owned);
    let rows = rows.iter().map(|own| {
        let error = own.model_error.map_or("none: the engine that ships".into(), |error| {
            let ModelError { cost_percent, mean_wait_percent, .. } = error;
            format!("{cost_percent}% in cost, {mean_wait_percent}% in wait")
        });
        let figures = keys.iter().map(|key| figure(key, own.mean_of(key)));
        [own.autoscaler.to_string()].into_iter().chain(figures).chain([error]).collect()
    });
    [heading.collect()].into_iter().chain(rows).collect()
}

pub(crate) fn write(
    f: &mut fmt::Formatter<'_>,
    answer: &Answer,
    table: &[Vec<String>],
) -> fmt::Result {
    writeln!(f, "{}\n", answer.sentence)?;
    write_table(f, &format!("l{}l", "r".repeat(table[0].len() - 2)), table)?;
    writeln!(f)
}
