//! Compares a scenario's simulated figures with those observed in the real cluster.

use std::collections::BTreeSet;
use std::fmt;

use ebbtide_formats::input::BadInput;
use ebbtide_simulator::{Report, counted, figure, simulate};
use serde::Serialize;

use crate::Study;
use crate::compare::caveats;
use crate::statistics::{margin, mean, rounded};
use crate::table::{signed_percent, write_table};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Backtest {
    pub seeds: Vec<u64>,
    pub figures: Vec<BacktestLine>,
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BacktestLine {
    pub key: String,
    pub real: f64,
    /// The mean over the seeds. `margin` is half the width of its 95% confidence interval.
    pub simulated: f64,
    pub margin: Option<f64>,
    /// Simulated minus real. `error_percent` is `None` if the real value is 0.
    pub error: f64,
    pub error_percent: Option<f64>,
}

pub fn backtest(study: &Study<'_>, seeds: u32) -> Result<Backtest, BadInput> {
    let scenario = &study.baseline;
    if scenario.observed().is_empty() {
        let field = study.document.root().get("observed");
        return Err(field
            .expected("what really happened, such as {node_hours: 412, wait_seconds.p95: 48s}"));
    }
    let seeds = Study::seeds(scenario, 0, seeds);
    let reports =
        study.run_all(&seeds, |&seed| simulate(&scenario.clone().with_seed(seed), &mut ()));
    let numbers = Vec::from_iter(reports.iter().map(Report::numbers));
    let line = |(key, real): &(String, f64)| {
        let values = Vec::from_iter(numbers.iter().filter_map(|run| run.get(key).copied()));
        let simulated = mean(&values);
        let margin = margin(&values);
        let error = rounded(simulated - real);
        let error_percent = (*real != 0.0).then(|| rounded(100.0 * error / real));
        BacktestLine { key: key.clone(), real: *real, simulated, margin, error, error_percent }
    };
    let mut notes = BTreeSet::from_iter(reports.iter().take(1).flat_map(caveats));
    let unschedulable =
        reports.iter().map(|report| report.total.jobs.unschedulable).max().filter(|&jobs| jobs > 0);
    notes.extend(
        unschedulable.map(|jobs| format!("Jobs that could never run in the simulation: {jobs}.")),
    );
    Ok(Backtest { figures: scenario.observed().iter().map(line).collect(), seeds, notes })
}

impl Backtest {
    /// The figures that are off by more than `percent`. A wait may always be off by one second.
    pub fn beyond(&self, percent: f64) -> impl Iterator<Item = &BacktestLine> {
        self.figures.iter().filter(move |line| {
            let min_tolerance = if line.key.contains("_seconds") { 1.0 } else { 0.0 };
            line.error.abs() > (line.real.abs() * percent / 100.0).max(min_tolerance)
        })
    }
}

impl fmt::Display for Backtest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![["", "real", "simulated", "", "error"].map(str::to_owned).to_vec()];
        rows.extend(self.figures.iter().map(|line| {
            let shown = |value| figure(&line.key, value);
            vec![
                line.key.clone(),
                shown(line.real),
                shown(line.simulated),
                line.margin
                    .filter(|&m| m > 0.0)
                    .map(|m| format!("± {}", shown(m)))
                    .unwrap_or_default(),
                format!("{}{}", if line.error > 0.0 { "+" } else { "" }, shown(line.error)),
                line.error_percent.map(signed_percent).unwrap_or_default(),
            ]
        }));
        write_table(f, "lrrlrr", &rows)?;
        if self.seeds.len() > 1 {
            writeln!(
                f,
                "\nMeans of {}, with their 95% intervals.",
                counted(self.seeds.len(), "seed")
            )?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))
    }
}
