//! A report as one HTML file that needs no network.
//!
//! Invariants:
//! - User-supplied text reaches the page only as JSON, and its script shows it only as text.
//! - A page's size does not grow with the length of the run or the number of jobs.

mod actions;
mod buckets;
mod costs;
mod lead;
mod time_series;

use ebbtide_engine::WallTime;
use ebbtide_formats::input::BadInput;
use ebbtide_journal::History;
use ebbtide_simulator::{Report, simulate};
use serde::Serialize;

use crate::{Comparison, Plan, Study, Variant};

use costs::Costs;
use lead::Lead;
use time_series::Charts;
pub use time_series::TimeSeries;

/// Each run adds about 250 kB to the page.
const MAX_RUNS: usize = 6;
const MAX_POINTS: usize = 2000;
const MAX_SUMMARY_BYTES: usize = 200_000;
const MAX_NAME_BYTES: usize = 200;

#[derive(Debug, Serialize)]
pub struct Page {
    title: String,
    lead: Option<Lead>,
    summary: String,
    runs: Vec<Run>,
    front: Option<Front>,
}

#[derive(Debug, Serialize)]
struct Run {
    name: String,
    #[serde(flatten)]
    charts: Charts,
}

#[derive(Debug, Serialize)]
struct Front {
    expense: String,
    wait: String,
    points: Vec<Point>,
}

#[derive(Debug, Serialize)]
struct Point {
    name: String,
    expense: f64,
    wait: f64,
    killed: f64,
    met: bool,
    on_front: bool,
}

fn cut(text: &str, most: usize) -> String {
    let kept = &text[..text.floor_char_boundary(most)];
    if kept.len() < text.len() { format!("{kept}…") } else { kept.to_owned() }
}

impl Run {
    fn of(name: &str, time_series: TimeSeries, report: &Report) -> Self {
        let length = (report.simulated_seconds * 1000.0) as i64;
        Self {
            name: cut(name, MAX_NAME_BYTES),
            charts: time_series.into_charts(length, Some(Costs::of(report))),
        }
    }

    fn of_variant(
        study: &Study<'_>,
        variant: &Variant,
        seed: Option<&u64>,
    ) -> Result<Self, BadInput> {
        let scenario = study.load(variant)?;
        let mut time_series = TimeSeries::default();
        let seed = seed.copied().unwrap_or(scenario.seed());
        let report = simulate(&scenario.with_seed(seed), &mut time_series);
        Ok(Self::of(&format!("{}, seed {seed}", variant.name), time_series, &report))
    }
}

impl Page {
    fn new(
        title: &str,
        lead: Option<Lead>,
        summary: &dyn std::fmt::Display,
        runs: Vec<Run>,
        front: Option<Front>,
    ) -> Self {
        Self {
            title: cut(title, MAX_NAME_BYTES),
            lead,
            summary: cut(&summary.to_string(), MAX_SUMMARY_BYTES),
            runs,
            front,
        }
    }

    /// `time_series` must have observed the run that produced `report`.
    pub fn of_simulation(title: &str, report: &Report, time_series: TimeSeries) -> Self {
        Self::new(
            title,
            Some(Lead::of_simulation(report)),
            report,
            vec![Run::of("", time_series, report)],
            None,
        )
    }

    /// A page of what was recorded between two times. A missing bound is the history's own.
    pub fn of_history(
        title: &str,
        summary: &dyn std::fmt::Display,
        history: &History,
        (from, to): (Option<WallTime>, Option<WallTime>),
    ) -> Result<Self, BadInput> {
        let charts = TimeSeries::of_history(history, from, to)?.into_charts(0, None);
        Ok(Self::new(title, None, summary, vec![Run { name: String::new(), charts }], None))
    }

    /// The first few variants are run again, on one seed, for their charts.
    pub fn of_comparison(
        title: &str,
        comparison: &Comparison,
        study: &Study<'_>,
    ) -> Result<Self, BadInput> {
        let autoscalers = comparison.autoscalers();
        // The baseline is left out if a variant only names its autoscaler.
        let repeats_a_variant = autoscalers.iter().all(|own| own.variant != Variant::baseline());
        let shown = comparison.variants.iter().skip(repeats_a_variant.into()).take(MAX_RUNS);
        let runs = shown
            .map(|compared| Run::of_variant(study, &compared.variant, comparison.seeds.first()));
        let key_of = |keys: &[&str]| {
            keys.iter()
                .find_map(|key| comparison.keys.iter().find(|name| name.starts_with(key)).cloned())
        };
        let axes =
            key_of(&["cost", "node_hours"]).zip(key_of(&["wait_seconds.p95", "wait_seconds"]));
        let has_only_autoscalers =
            comparison.variants.len() <= autoscalers.len() + 1 && comparison.answer.is_some();
        let front = axes.filter(|_| !has_only_autoscalers).map(|(expense, wait)| {
            let place = |compared: &crate::Compared| {
                [&expense, &wait]
                    .map(|key| compared.figures.get(key).map_or(0.0, |figure| figure.mean))
            };
            let points = comparison.variants.iter().map(|compared| {
                let [expense, wait] = place(compared);
                let is_dominated = comparison.variants.iter().map(place).any(|other| {
                    other[0] <= expense && other[1] <= wait && other != [expense, wait]
                });
                Point {
                    name: cut(&compared.variant.name, MAX_NAME_BYTES),
                    expense,
                    wait,
                    killed: compared.figures.get("jobs.killed").map_or(0.0, |figure| figure.mean),
                    met: compared.missed.is_empty(),
                    on_front: !is_dominated,
                }
            });
            Front { points: points.take(MAX_POINTS).collect(), expense, wait }
        });
        Ok(Self::new(
            title,
            Lead::of_comparison(comparison),
            comparison,
            runs.collect::<Result<_, _>>()?,
            front,
        ))
    }

    /// The winner and the baseline are run again, on one seed, for their charts.
    pub fn of_plan(title: &str, plan: &Plan, study: &Study<'_>) -> Result<Self, BadInput> {
        let baseline = Variant::baseline();
        let winner = plan.winner.as_ref();
        let shown = winner.map(|winner| &winner.variant).into_iter().chain([&baseline]);
        let runs =
            shown.map(|variant| Run::of_variant(study, variant, plan.baseline.seeds.first()));
        let others = plan
            .candidates
            .iter()
            .filter(|candidate| candidate.is_sound() && !plan.front.contains(candidate));
        let marked = plan
            .front
            .iter()
            .map(|candidate| (candidate, true))
            .chain(others.map(|candidate| (candidate, false)));
        let points = marked.take(MAX_POINTS).map(|(candidate, on_front)| Point {
            name: cut(&candidate.name, MAX_NAME_BYTES),
            expense: candidate.expense(),
            wait: candidate.wait_seconds,
            killed: candidate.jobs_killed,
            met: candidate.meets_targets(),
            on_front,
        });
        let front = plan.front.first().map(|first| Front {
            expense: plan.expense_key().into(),
            wait: first.wait_key.clone(),
            points: points.collect(),
        });
        Ok(Self::new(
            title,
            Some(Lead::of_plan(plan)),
            plan,
            runs.collect::<Result<_, _>>()?,
            front,
        ))
    }

    /// The prefix of every page, by which an earlier report is recognised.
    pub const START: &str = "<!doctype html>\n<!-- An Ebbtide report. -->\n";

    pub fn to_html(&self) -> String {
        // With `<` escaped, the data cannot close its script element or start a comment.
        let data = serde_json::to_string(self).unwrap_or_default().replace('<', "\\u003c");
        format!(
            concat!("{start}", include_str!("page.html")),
            start = Self::START,
            licence = include_str!("vendor/LICENSE"),
            library_style = include_str!("vendor/uPlot.min.css"),
            library = include_str!("vendor/uPlot.iife.min.js"),
            style = include_str!("page.css"),
            script = include_str!("page.js"),
            data = data,
        )
    }
}
