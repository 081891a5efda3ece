//! Writes how services scale: as they did in the source, or else within their autoscaler's range.

use std::ops::Range;

use ebbtide_formats::input::Value;

use super::start::Start;
use super::workloads::seconds;
use super::{Writer, list, map};
use crate::import::evidence::WorkloadKey;

/// Replicas are counted at least this far apart, which hides the overlap of a pod and its successor.
const SHORTEST_STEP_MS: i64 = 15_000;
const MOST_STEPS: i64 = 10_000;
/// For each three hours from midnight.
const USUAL_DAY: [f64; 8] = [0.5, 0.4, 0.5, 0.8, 1.0, 1.0, 0.9, 0.7];

impl Writer<'_> {
    /// Each change in the count, with its time from the start. The first is at 0.
    pub(super) fn replicas_over_time(&self, lifetimes: &[Range<i64>]) -> Vec<(i64, u32)> {
        let length =
            self.evidence.watched.as_ref().map_or(1, |_| self.window.end - self.window.start);
        let step = SHORTEST_STEP_MS.max(length / MOST_STEPS).min(length);
        let sorted = |of: fn(&Range<i64>) -> i64| {
            let mut times = Vec::from_iter(lifetimes.iter().map(of));
            times.sort_unstable();
            times
        };
        let (starts, ends) = (sorted(|own| own.start), sorted(|own| own.end));
        let mut counts = Vec::from_iter((0..length / step).map(|number| {
            let middle = self.window.start + number * step + step / 2;
            let by_then = |times: &[i64]| times.partition_point(|time| *time <= middle);
            (number * step, by_then(&starts).saturating_sub(by_then(&ends)) as u32)
        }));
        counts.dedup_by_key(|(_, count)| *count);
        counts
    }

    /// The entries of `workloads` that scale the cluster's Deployments and StatefulSets.
    pub(super) fn scaled_services(&mut self, start: &Start) -> Vec<Value> {
        let mut entries = Vec::new();
        for (kind, workload) in start
            .workloads
            .iter()
            .filter(|(kind, _)| ["Deployment", "StatefulSet"].contains(&&**kind))
        {
            let key = WorkloadKey::of_workload(workload);
            let range = self.evidence.replica_ranges.get(&key).cloned();
            let seen =
                self.evidence.replica_lifetimes.get(&key).map(|own| self.replicas_over_time(own));
            let course = match seen {
                Some(counts) if counts.len() > 1 => {
                    let name = format!("replicas-{}.csv", entries.len() + 1);
                    let rows =
                        counts.iter().map(|(at, count)| format!("{},{count}\n", seconds(*at)));
                    self.files.insert(
                        name.clone(),
                        format!("time,replicas\n{}", String::from_iter(rows)),
                    );
                    ("trace", name.into())
                }
                None if range.as_ref().is_some_and(|own| own.start() < own.end()) => {
                    self.evidence.remarks.guess("a service with a HorizontalPodAutoscaler and no history follows a usual `daily` curve from its present replicas, within its range");
                    ("daily", list(USUAL_DAY.map(Value::from)))
                }
                _ => continue,
            };
            let service = map([
                (
                    "scales",
                    format!("{}/{}/{}", kind.to_lowercase(), key.namespace, key.name).into(),
                ),
                course,
                ("min_replicas", range.as_ref().map(|own| *own.start()).into()),
                ("max_replicas", range.as_ref().map(|own| *own.end()).into()),
            ]);
            entries.push(map([
                ("name", format!("{}-{}", key.namespace, key.name).into()),
                ("service", service),
            ]));
        }
        entries
    }
}
