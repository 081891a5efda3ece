//! A machine for a group of which no source shows one.
//!
//! The machine is a guess, so it must not be what keeps jobs waiting. Where no usual machine would
//! do, the import asks.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Amount, HOSTNAME_LABEL, NodeTemplate, Operator, Resources};
use ebbtide_engine::{GroupConfig, Policy, Thresholds};
use ebbtide_input::{BadInput, quoted};

use super::Writer;
use super::new_nodes::Need;
use super::pods::amount;
use crate::evidence::{GPU, Job};

const GIB: Amount = 1 << 30;
/// A machine grows past this only to hold one pod.
const MOST_CORES: Amount = 512;
const LEAST_CORES_PER_GPU: Amount = 4;
/// A group that is full for longer than this is too small for its jobs.
const LONGEST_BACKLOG_MS: f64 = 86_400_000.0;
const SHOW_A_NODE: &str = "add what `kubectl get nodes -o json` prints to the sources";

/// What the jobs request together, from one time to the next.
struct Demand {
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
    /// How many such machines each resource takes.
    fn machines(&self, size: &Resources) -> [f64; 3] {
        let size = [size.cpu, size.memory, size.get(GPU)];
        [0, 1, 2].map(|at| self.requests[at] / size[at].max(1) as f64)
    }
}

impl Demand {
    fn of(jobs: &[&Job]) -> Self {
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

    /// Whether so many such machines are fewer than really ran, or far too few to keep up.
    fn outgrows(&self, size: &Resources, most_nodes: f64) -> bool {
        let mut backlog: f64 = 0.0;
        self.steps.iter().any(|step| {
            let load = step.machines(size).into_iter().fold(0.0, f64::max) / most_nodes;
            backlog = (backlog + (load - 1.0) * step.millis).max(0.0);
            if self.is_real { load > 1.0 } else { backlog > LONGEST_BACKLOG_MS }
        })
    }

    /// Whether the nodes that thresholds keep for CPU and memory would have too few GPUs.
    fn lacks_gpus(&self, size: &Resources, group: &GroupConfig, thresholds: &Thresholds) -> bool {
        let least = f64::from(group.limits.map_or(1, |limits| limits.min.max(1)));
        self.steps.iter().any(|step| {
            let [cpu, memory, gpus] = step.machines(size);
            let kept = cpu.max(memory) * 100.0 / f64::from(thresholds.scale_up_percent.max(1));
            gpus > kept.ceil().max(least)
        })
    }
}

fn power_of_two(amount: Amount, unit: Amount, least: Amount) -> Amount {
    let units = amount.unsigned_abs().div_ceil(unit.unsigned_abs()).max(least.unsigned_abs());
    Amount::try_from(units.next_power_of_two()).unwrap_or(Amount::MAX / unit) * unit
}

/// The smallest usual machine that has these.
fn usual_size(least: &Resources) -> Resources {
    let gpus = least.get(GPU);
    let mut size = least.clone();
    size.cpu = power_of_two(least.cpu, 1000, if gpus > 0 { 64 } else { 16 });
    size.memory = power_of_two(least.memory, GIB, 4 * size.cpu / 1000);
    // No source tells how much of any other resource a machine has, so it is never what runs out.
    for (name, amount) in least.others() {
        size.set(name, (amount * 110).min(i64::MAX.into()));
    }
    size.set(GPU, if gpus > 0 { power_of_two(gpus, 1, 8) } else { 0 });
    size
}

/// Returns whether the machine could still grow.
fn double(size: &mut Resources) -> bool {
    let may_grow = size.cpu < MOST_CORES * 1000 && size.memory < Amount::from(i64::MAX / 2);
    if may_grow {
        size.cpu *= 2;
        size.memory *= 2;
        size.set(GPU, size.get(GPU) * 2);
    }
    may_grow
}

/// Those of a group that looks only at the sum of requests, and never at a pod that fits no node.
fn blind_thresholds(group: &GroupConfig) -> Option<&Thresholds> {
    match &group.policy {
        Policy::Threshold(thresholds) if !thresholds.scale_on_starve => Some(thresholds),
        _ => None,
    }
}

/// Whether the share of a machine that thresholds keep free holds a pod of this size.
fn is_in_free_share(pod: &Resources, size: &Resources, thresholds: &Thresholds) -> bool {
    let free_percent = Amount::from(100u32.saturating_sub(thresholds.scale_up_percent).max(20));
    pod.cpu * 100 <= size.cpu * free_percent && pod.memory * 100 <= size.memory * free_percent
}

impl Writer<'_> {
    pub(super) fn make_up_a_machine(
        &mut self,
        at: usize,
        jobs: &[&Job],
        needs: &BTreeSet<Need>,
        overhead: &Resources,
    ) -> Result<NodeTemplate, BadInput> {
        let mut largest = Resources::default();
        for need in needs {
            largest.raise_to(&need.requests);
        }
        largest += overhead;
        let mut machine = NodeTemplate::default();
        machine.max_pods = 110;
        machine.allocatable = usual_size(&largest);
        let pool = &self.pools[at];
        let reason = match pool.groups.first().filter(|_| !self.evidence.configs.is_empty()) {
            Some(group) => self.grow_for(group, &mut machine.allocatable, &largest, jobs)?,
            None => "",
        };
        // Only the pods that ask for the group tell which other labels its nodes have.
        let (key, value) = &pool.label;
        for rules in needs.iter().filter_map(|need| need.rules.as_ref()) {
            let terms = rules.required.iter().flatten().take(1).flat_map(|term| &term.labels.0);
            let listed = terms.filter(|own| own.operator == Operator::In);
            let listed = listed.filter_map(|own| Some((&own.key, own.values.first()?)));
            let asked = Vec::from_iter(rules.selector.iter().chain(listed));
            if asked.contains(&(key, value)) {
                for (key, value) in asked {
                    machine.labels.set(key.clone(), value.clone());
                }
            }
        }
        machine.labels.remove(HOSTNAME_LABEL);
        for (key, value) in [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")] {
            if machine.labels.get(key).is_none() {
                machine.labels.set(key, value);
            }
        }
        let size = describe(&machine.allocatable);
        let name = quoted(&pool.name);
        self.evidence.remarks.guess(format_args!("a machine of {name} has {size}{reason}"));
        Ok(machine)
    }

    /// Enlarges the machine until the group can serve its jobs. Returns why, for the guess.
    fn grow_for(
        &self,
        group: &GroupConfig,
        size: &mut Resources,
        largest: &Resources,
        jobs: &[&Job],
    ) -> Result<&'static str, BadInput> {
        let demand = Demand::of(jobs);
        let place = format!("node group {}", quoted(&group.name));
        let mut reason = "";
        if let Some(thresholds) = blind_thresholds(group) {
            while !is_in_free_share(largest, size, thresholds) && double(size) {
                reason = ", so that the share which thresholds keep free holds the largest pod; with `scale_on_starve` a smaller one would do";
            }
        }
        let peers = self.pools.iter().filter_map(|pool| pool.groups.first());
        let peers = peers.filter(|peer| peer.shares_label_with(group));
        let most_nodes: Option<f64> = peers.map(|peer| Some(f64::from(peer.limits?.max))).sum();
        while let Some(most) = most_nodes.filter(|&most| demand.outgrows(size, most.max(1.0))) {
            reason = ", so that `max_nodes` of them keep up with the jobs";
            if !double(size) {
                return Err(BadInput::new(
                    place,
                    format_args!(
                        "cannot keep up with the jobs on {most} nodes, even of {}. How many nodes may it have? Answer by raising its `max_nodes`, or {SHOW_A_NODE}",
                        describe(size)
                    ),
                ));
            }
        }
        let counts_gpus = |own: &&Thresholds| own.extra_resources.iter().any(|name| name == GPU);
        if let Some(thresholds) = blind_thresholds(group).filter(|own| !counts_gpus(own)) {
            while demand.lacks_gpus(size, group, thresholds) {
                if size.get(GPU) * 2 * LEAST_CORES_PER_GPU * 1000 > size.cpu {
                    return Err(BadInput::new(
                        place,
                        format_args!(
                            "scales up only for CPU and memory, and the jobs would run out of GPUs first. Should it count GPUs? Answer with `extra_resources: [{GPU}]` in its config, or {SHOW_A_NODE}"
                        ),
                    ));
                }
                size.set(GPU, size.get(GPU) * 2);
            }
        }
        Ok(reason)
    }
}

fn describe(size: &Resources) -> String {
    Vec::from_iter(size.iter().map(|(name, own)| format!("{} {name}", amount(name, own))))
        .join(", ")
}
