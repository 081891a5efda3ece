//! Checks that the config would run a job file's jobs on the machine that a source shows, and
//! otherwise asks the user.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Amount, GPU, Resources};
use ebbtide_engine::{GroupConfig, Policy, Thresholds};
use ebbtide_formats::input::{BadInput, quoted};

use super::Writer;
use super::demand::{Demand, describe_size};
use super::start::Start;
use crate::import::evidence::{Job, Place};
use crate::import::fitting::has_capacity_for;

/// A shortage shorter than this costs about as much as waiting for a node to boot.
const MAX_SHORTAGE_MS: i64 = 10 * 60_000;
const RESOURCES: [&str; 3] = ["cpu", "memory", GPU];

/// The thresholds of a group that looks only at the sum of requests, and never at a pod that fits
/// no node.
pub(super) fn sum_only_thresholds(group: &GroupConfig) -> Option<&Thresholds> {
    match &group.policy {
        Policy::Threshold(thresholds) if !thresholds.scale_on_starve => Some(thresholds),
        _ => None,
    }
}

pub(super) fn counts_gpus(thresholds: &Thresholds) -> bool {
    thresholds.extra_resources.iter().any(|name| name == GPU)
}

/// The pods that need to run at one time. Each array is indexed like [`RESOURCES`].
#[derive(Default)]
struct Load {
    requests: [Amount; 3],
    /// The number of pods, by how many of their size fit one node.
    pods: [BTreeMap<Amount, Amount>; 3],
}

impl Load {
    /// `sign` is 1 when the job starts, and -1 when it ends.
    fn add(&mut self, job: &Job, sign: Amount, free: &Resources) {
        /// Smaller pods leave too little of a node unused to matter.
        const MAX_PER_NODE: Amount = 16;
        let count = sign * Amount::from(job.pods);
        for (at, name) in RESOURCES.into_iter().enumerate() {
            let size = Amount::from(job.size[at]);
            self.requests[at] += size * count;
            if let Some(per_node) =
                free.get(name).checked_div(size).filter(|&per_node| per_node <= MAX_PER_NODE)
            {
                *self.pods[at].entry(per_node.max(1)).or_default() += count;
            }
        }
    }

    /// A lower bound on the number of nodes, whatever the placement.
    fn least_nodes(&self, free: &Resources) -> f64 {
        let mut least: f64 = 0.0;
        for (at, name) in RESOURCES.into_iter().enumerate() {
            least = least.max(self.requests[at] as f64 / free.get(name).max(1) as f64);
            let mut as_large = 0;
            for (per_node, count) in &self.pods[at] {
                as_large += count;
                least = least.max(as_large as f64 / *per_node as f64);
            }
        }
        least.ceil()
    }
}

/// A group under thresholds, with the machine that it launches.
struct Scaling<'a> {
    size: &'a Resources,
    /// The free capacity of a node that has only its daemons.
    free: &'a Resources,
    /// What the group's other pods request.
    services: Resources,
    percent: u32,
    min_nodes: f64,
    max_nodes: f64,
}

impl Scaling<'_> {
    /// Whether the group would stop scaling up while pods are pending.
    fn stops_short(&self, load: &Load, counts_gpus: bool) -> bool {
        let counted = RESOURCES.into_iter().zip(load.requests);
        let machines =
            counted.filter(|(name, _)| counts_gpus || *name != GPU).map(|(name, sum)| {
                (sum + self.services.get(name)) as f64 / self.size.get(name).max(1) as f64
            });
        let kept = machines.fold(0.0, f64::max) * 100.0 / f64::from(self.percent.max(1));
        kept.ceil().max(self.min_nodes) < load.least_nodes(self.free).min(self.max_nodes)
    }

    fn starves(&self, jobs: &[&Job], counts_gpus: bool) -> bool {
        let mut changes = BTreeMap::<i64, Vec<(&Job, Amount)>>::new();
        for &job in jobs {
            // A gang that is short of nodes never starts, however short it is.
            if job.pods > 1 && self.stops_short(&load_of(job, self.free), counts_gpus) {
                return true;
            }
            let start = job.submit + job.wait.unwrap_or(0);
            changes.entry(start).or_default().push((job, 1));
            let end = start.saturating_add(job.duration.unwrap_or(0));
            changes.entry(end).or_default().push((job, -1));
        }
        let mut load = Load::default();
        let mut shortage = 0;
        for ((time, changed), next) in changes.iter().zip(changes.keys().skip(1)) {
            for (job, sign) in changed {
                load.add(job, *sign, self.free);
            }
            let is_short = self.stops_short(&load, counts_gpus);
            shortage = if is_short { shortage + (next - time) } else { 0 };
            if shortage > MAX_SHORTAGE_MS {
                return true;
            }
        }
        false
    }
}

fn load_of(job: &Job, free: &Resources) -> Load {
    let mut load = Load::default();
    load.add(job, 1, free);
    load
}

impl Writer<'_> {
    /// The groups that have this group's label, including itself.
    fn peers_of<'a>(&'a self, group: &'a GroupConfig) -> impl Iterator<Item = &'a GroupConfig> {
        let groups = self.pools.iter().filter_map(|pool| pool.groups.first());
        groups.filter(|peer| peer.shares_label_with(group))
    }

    /// The maximum size of the group and its peers together. `None` if the config sets no limit.
    pub(super) fn max_nodes(&self, group: &GroupConfig) -> Option<f64> {
        self.peers_of(group).map(|peer| Some(f64::from(peer.limits?.max))).sum()
    }

    /// Only a job file's jobs are checked, because those in a cluster did run under the config.
    pub(super) fn check_config_serves_jobs(
        &self,
        at: usize,
        jobs: &[&Job],
        start: &Start,
        overhead: &Resources,
    ) -> Result<(), BadInput> {
        let pool = &self.pools[at];
        let Some(group) = pool.groups.first().filter(|_| !self.evidence.configs.is_empty()) else {
            return Ok(());
        };
        let size = &pool.machine.allocatable;
        let mut free = size.clone();
        free -= overhead;
        let jobs = Vec::from_iter(jobs.iter().copied().filter(|job| {
            matches!(job.place, Place::Unknown | Place::Group(_))
                && has_capacity_for(&free, &job.requests())
        }));
        let ask = |fault: &str, question: &str| {
            Err(BadInput::new(
                format!("node group {}", quoted(&group.name)),
                format_args!(
                    "{fault} on nodes of {}. {question} in its config. To forecast the config as it is, undo that in the groups.yaml that the import writes",
                    describe_size(size)
                ),
            ))
        };
        let max_nodes = self.max_nodes(group).unwrap_or(f64::INFINITY).max(1.0);
        let is_too_wide =
            |job: &&Job| job.pods > 1 && load_of(job, &free).least_nodes(&free) > max_nodes;
        if jobs.iter().any(is_too_wide) || Demand::of(&jobs).falls_behind(size, max_nodes) {
            let fault = format!("cannot keep up with the jobs, with at most {max_nodes} nodes,");
            return ask(&fault, "How many nodes may it have? Answer by raising `max_nodes`");
        }
        let are_all_sum_only = self.peers_of(group).all(|peer| sum_only_thresholds(peer).is_some());
        let Some(thresholds) = sum_only_thresholds(group).filter(|_| are_all_sum_only) else {
            return Ok(());
        };
        let mut services = Resources::default();
        for manifest in start.pods.iter().filter(|manifest| group.may_serve(&manifest.pod)) {
            services += &manifest.pod.shape.requests;
        }
        let scaling = Scaling {
            size,
            free: &free,
            services,
            percent: thresholds.scale_up_percent,
            min_nodes: self
                .peers_of(group)
                .filter_map(|peer| Some(f64::from(peer.limits?.min)))
                .sum(),
            max_nodes,
        };
        if !scaling.starves(&jobs, counts_gpus(thresholds)) {
            Ok(())
        } else if counts_gpus(thresholds) || scaling.starves(&jobs, true) {
            ask(
                "scales up only for the sum of requests, and would leave jobs pending that do not fit",
                "Should it scale up for a pod that fits no node? Answer with `scale_on_starve: true`",
            )
        } else {
            ask(
                "scales up only for CPU and memory, and the jobs would run out of GPUs first",
                &format!("Should it count GPUs? Answer with `extra_resources: [{GPU}]`"),
            )
        }
    }
}
