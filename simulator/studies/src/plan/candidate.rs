//! The results of one combination of settings.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use ebbtide_formats::input::BadInput;
use ebbtide_simulator::Report;
use serde::{Deserialize, Serialize};

use super::kills;
use crate::Variant;
use crate::compare::caveats;
use crate::effect::unused_groups;
use crate::statistics::{mean, rounded};

/// One combination of settings. Its figures are means over the seeds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    pub name: String,
    /// The candidate's index in each range.
    pub(crate) point: Vec<usize>,
    /// Why this combination of settings is invalid.
    pub invalid: Option<String>,
    pub seeds: Vec<u64>,
    pub cost: f64,
    pub node_hours: f64,
    /// The first `wait_seconds` key of `expect`, or else the 95th percentile.
    pub wait_key: String,
    pub wait_seconds: f64,
    pub jobs_killed: f64,
    pub limits: Vec<Limit>,
    pub held_up_most_by: Option<String>,
    pub notes: BTreeSet<String>,
    /// The groups that had no node and no job on any seed.
    pub unused_groups: BTreeSet<String>,
}

/// A target, with the worst value on any seed. The implied limit on killed jobs uses their mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    pub key: String,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub worst: f64,
    /// The limit is not in `expect`, but without it the cheapest plan would be to run nothing, or
    /// to kill running jobs.
    pub is_implied: bool,
}

impl Limit {
    pub fn is_met(&self) -> bool {
        self.excess() <= 0.0
    }

    /// How far the value is out of bounds, as a fraction of the bound. Negative if it is within
    /// them.
    pub(super) fn excess(&self) -> f64 {
        let over = self.max.map(|max| (self.worst - max) / max.abs().max(1.0));
        let under = self.min.map(|min| (min - self.worst) / min.abs().max(1.0));
        over.into_iter().chain(under).fold(f64::MIN, f64::max)
    }

    fn all_of(report: &Report, is_whole: bool) -> Vec<Self> {
        let stated = report.expectations.iter().map(|line| Self {
            key: line.key.clone(),
            // A run of only some of the jobs cannot reach a minimum that is meant for all of them.
            min: line.min.filter(|_| is_whole || line.key.contains("utilisation.")),
            max: line.max,
            worst: line.actual,
            is_implied: false,
        });
        let jobs = report.total.jobs;
        let implied = [
            ("jobs.unschedulable", 0, jobs.unschedulable),
            ("longest_service_wait_seconds", 30 * 60, report.longest_service_wait_seconds as u64),
            ("jobs.failed", 0, jobs.failed),
            // Any run that is cut short leaves a few jobs that never started.
            ("jobs.never_started", jobs.submitted.div_ceil(100), jobs.never_started),
        ];
        let implied = implied
            .into_iter()
            .filter(|(key, ..)| report.expectations.iter().all(|line| line.key != *key));
        let implied = implied.map(|(key, max, found)| Self {
            key: key.into(),
            min: None,
            max: Some(max as f64),
            worst: found as f64,
            is_implied: true,
        });
        stated.chain(implied).collect()
    }
}

impl Candidate {
    pub(super) fn new(
        point: &[usize],
        variant: &Variant,
        reports: Result<Vec<Report>, BadInput>,
        is_whole: bool,
        allowed_kills: f64,
    ) -> Self {
        let named = Self { name: variant.name.clone(), point: point.to_vec(), ..Self::default() };
        let reports = match reports {
            Ok(reports) => reports,
            Err(error) => return Self { invalid: Some(error.to_string()), ..named },
        };
        let worst_of = |mut all: Vec<Limit>, others: Vec<Limit>| {
            let worse =
                all.iter_mut().zip(others).filter(|(worst, other)| other.excess() > worst.excess());
            worse.for_each(|(worst, other)| *worst = other);
            all
        };
        let mut limits = reports
            .iter()
            .map(|run| Limit::all_of(run, is_whole))
            .reduce(worst_of)
            .unwrap_or_default();
        limits.iter_mut().for_each(|limit| limit.worst = rounded(limit.worst));
        let wait_key = limits
            .iter()
            .map(|limit| &*limit.key)
            .find(|key| key.split('.').any(|part| part == "wait_seconds"));
        let wait_key = wait_key.unwrap_or("wait_seconds.p95").to_owned();
        let numbers = Vec::from_iter(reports.iter().map(Report::numbers));
        let mean_of = |key: &str| {
            mean(&Vec::from_iter(numbers.iter().filter_map(|run| run.get(key).copied())))
        };
        let jobs_killed = mean_of(kills::KEY);
        limits.extend(kills::limit(&reports, jobs_killed, allowed_kills).map(|max| Limit {
            key: kills::KEY.into(),
            min: None,
            max: Some(max),
            worst: jobs_killed,
            is_implied: true,
        }));
        Self {
            jobs_killed,
            unused_groups: unused_groups(&reports),
            seeds: reports.iter().map(|report| report.seed).collect(),
            cost: mean_of("cost"),
            node_hours: mean_of("node_hours"),
            wait_seconds: mean_of(&wait_key),
            held_up_most_by: reports
                .first()
                .and_then(|run| run.total.held_up_most_by())
                .map(str::to_owned),
            notes: reports.iter().take(1).flat_map(caveats).collect(),
            wait_key,
            limits,
            ..named
        }
    }

    pub fn meets_targets(&self) -> bool {
        self.invalid.is_none() && self.missed().next().is_none()
    }

    pub fn missed(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(|limit| !limit.is_met())
    }

    pub(super) fn kills_more_than_the_baseline(&self) -> bool {
        self.missed().any(|limit| limit.is_implied && limit.key == kills::KEY)
    }

    /// Whether the candidate ran the jobs, so that its cost and wait are meaningful.
    pub fn is_sound(&self) -> bool {
        self.invalid.is_none() && self.missed().all(|limit| !limit.is_implied)
    }

    /// The cost, or the node-hours if nothing has a price.
    pub fn expense(&self) -> f64 {
        if self.cost > 0.0 { self.cost } else { self.node_hours }
    }

    /// Orders the candidates that meet the targets first, by cost, and then the others by how
    /// nearly they do.
    pub(super) fn rank(&self, other: &Self) -> Ordering {
        let class = |candidate: &Self| (candidate.invalid.is_some(), !candidate.is_sound());
        let figures = |candidate: &Self| {
            let distance =
                candidate.missed().map(Limit::excess).fold(0.0, |sum, excess| sum + excess);
            [distance, candidate.cost, candidate.node_hours, candidate.wait_seconds]
        };
        let by_figures = figures(self).partial_cmp(&figures(other)).unwrap_or(Ordering::Equal);
        class(self).cmp(&class(other)).then(by_figures).then_with(|| self.point.cmp(&other.point))
    }
}
