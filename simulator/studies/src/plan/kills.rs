//! The limit on kills that a plan has unasked: no more than the baseline's.

use ebbtide_simulator::{Measures, Report};

use super::Limit;
use crate::statistics::{mean, rounded};

pub(super) const KEY: &str = "jobs.killed";

/// The mean over the seeds of the kills on which `expect` sets no bound of its own.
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

/// `killed` is the mean of all kills in `reports`, and `allowed` the baseline's [`unbounded`] ones.
/// Means are compared, since on a single seed chance decides which jobs a reclaim meets. `None` if
/// `expect` has the last word.
pub(super) fn limit(reports: &[Report], killed: f64, allowed: f64) -> Option<Limit> {
    let mut stated = reports.iter().flat_map(|report| &report.expectations);
    if stated.any(|line| line.key == KEY && line.max.is_some()) {
        return None;
    }
    let max = rounded(killed - unbounded(reports) + allowed);
    Some(Limit { key: KEY.into(), min: None, max: Some(max), worst: killed, is_implied: true })
}
