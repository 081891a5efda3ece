//! What a group's jobs request over time, and whether a number of machines of one size could serve
//! that.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Amount, GPU, Resources};
use ebbtide_engine::{GroupConfig, Thresholds};
use ebbtide_formats::manifests::format_quantity;

use crate::import::evidence::Job;

/// A group that is full for longer than this is too small for its jobs.
const MAX_BACKLOG_MS: f64 = 86_400_000.0;

/// The jobs' total requests, as a step function of time.
pub(super) struct Demand {
    steps: Vec<Step>,
    /// Whether the jobs really ran at these times, and were not merely submitted.
    is_real: bool,
}

struct Step {
    millis: f64,
    /// Millicores, bytes and GPUs.
    requests: [f64; 3],
}

impl Step {
    /// How many machines of this size each resource needs.
    fn machines(&self, size: &Resources) -> [f64; 3] {
        let size = [size.cpu, size.memory, size.get(GPU)];
        [0, 1, 2].map(|at| self.requests[at] / size[at].max(1) as f64)
    }
}

impl Demand {
    pub(super) fn of(jobs: &[&Job]) -> Self {
        let mut changes = BTreeMap::<i64, [Amount; 3]>::new();
        for job in jobs {
            let began = job.submit + job.wait.unwrap_or(0);
            for (time, sign) in [(began, 1), (began.saturating_add(job.duration.unwrap_or(0)), -1)]
            {
                for (sum, size) in changes.entry(time).or_default().iter_mut().zip(job.size) {
                    *sum += sign * Amount::from(size) * Amount::from(job.pods);
                }
            }
        }
        let mut sums = [0; 3];
        let steps = changes.iter().zip(changes.keys().skip(1)).map(|((time, change), next)| {
            sums = [0, 1, 2].map(|at| sums[at] + change[at]);
            Step { millis: (next - time) as f64, requests: sums.map(|sum| sum as f64) }
        });
        Self { steps: steps.collect(), is_real: jobs.iter().all(|job| job.wait.is_some()) }
    }

    /// Whether `max_nodes` machines of this size hold less than really ran, or are far too few to
    /// keep up.
    pub(super) fn outgrows(&self, size: &Resources, max_nodes: f64) -> bool {
        let is_too_much =
            |step: &Step| step.machines(size).iter().any(|&machines| machines > max_nodes);
        if self.is_real {
            self.steps.iter().any(is_too_much)
        } else {
            self.falls_behind(size, max_nodes)
        }
    }

    /// Whether `max_nodes` machines of this size would have more than a day of work waiting.
    pub(super) fn falls_behind(&self, size: &Resources, max_nodes: f64) -> bool {
        let mut backlog: f64 = 0.0;
        self.steps.iter().any(|step| {
            let load = step.machines(size).into_iter().fold(0.0, f64::max) / max_nodes;
            backlog = (backlog + (load - 1.0) * step.millis).max(0.0);
            backlog > MAX_BACKLOG_MS
        })
    }

    /// Whether the nodes that thresholds keep for CPU and memory would have too few GPUs.
    pub(super) fn lacks_gpus(
        &self,
        size: &Resources,
        group: &GroupConfig,
        thresholds: &Thresholds,
    ) -> bool {
        let least = f64::from(group.limits.map_or(1, |limits| limits.min.max(1)));
        self.steps.iter().any(|step| {
            let [cpu, memory, gpus] = step.machines(size);
            let kept = cpu.max(memory) * 100.0 / f64::from(thresholds.scale_up_percent.max(1));
            gpus > kept.ceil().max(least)
        })
    }
}

/// A machine's size for a message, such as "16 cpu, 64Gi memory".
pub(super) fn describe_size(size: &Resources) -> String {
    Vec::from_iter(
        size.iter().map(|(name, quantity)| format!("{} {name}", format_quantity(name, quantity))),
    )
    .join(", ")
}
