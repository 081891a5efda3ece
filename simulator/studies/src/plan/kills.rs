//! The implied limit on killed jobs: a plan may kill no more than the baseline does.

use ebbtide_simulator::{Measures, Report};

use crate::statistics::{mean, rounded};

pub(super) const KEY: &str = "jobs.killed";

/// The mean, over the seeds, of the killed jobs that `expect` sets no bound on.
pub(super) fn unbounded(reports: &[Report]) -> f64 {
    mean(&Vec::from_iter(reports.iter().map(|report| unbounded_in(report) as f64)))
}

fn unbounded_in(report: &Report) -> u64 {
    let is_bounded = |prefix: &str, key: &str| {
        let mut lines = report.expectations.iter();
        lines.any(|line| line.max.is_some() && line.key.strip_prefix(prefix) == Some(key))
    };
    let of_group = |(name, group): (_, &Measures)| {
        let prefix = format!("groups.{name}.");
        let has_bound = |key| is_bounded("", key) || is_bounded(&prefix, key);
        if has_bound(KEY) {
            0
        } else if has_bound("disruptions.jobs_killed") {
            group.jobs.killed.saturating_sub(group.disruptions.jobs_killed)
        } else {
            group.jobs.killed
        }
    };
    report.groups.iter().map(of_group).sum()
}

/// `killed` is the mean of all killed jobs in `reports`, and `allowed` is the baseline's
/// [`unbounded`] ones. Means are compared, because on a single seed it is random which jobs a spot
/// interruption hits. `None` if `expect` sets its own limit.
pub(super) fn limit(reports: &[Report], killed: f64, allowed: f64) -> Option<f64> {
    let mut stated = reports.iter().flat_map(|report| &report.expectations);
    if stated.any(|line| line.key == KEY && line.max.is_some()) {
        return None;
    }
    Some(rounded(killed - unbounded(reports) + allowed))
}
