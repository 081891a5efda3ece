//! Chooses a machine size for a group that has no node in any source.
//!
//! The size is a guess, so it must not be what keeps jobs waiting. If no common size would do, the
//! import asks the user.

use std::collections::BTreeSet;

use ebbtide_engine::model::{Amount, GPU, HOSTNAME_LABEL, NodeTemplate, Operator, Resources};
use ebbtide_engine::{GroupConfig, Thresholds};
use ebbtide_formats::input::{BadInput, quoted};

use super::Writer;
use super::config_checks::{counts_gpus, sum_only_thresholds};
use super::demand::{Demand, describe_size};
use super::new_nodes::Need;
use crate::import::evidence::Job;

const GIB: Amount = 1 << 30;
/// A machine grows past this only to hold one pod.
const MAX_CORES: Amount = 512;
const MIN_CORES_PER_GPU: Amount = 4;
const SHOW_A_NODE: &str = "add what `kubectl get nodes -o json` prints to the sources";

fn power_of_two(amount: Amount, unit: Amount, least: Amount) -> Amount {
    let units = amount.unsigned_abs().div_ceil(unit.unsigned_abs()).max(least.unsigned_abs());
    Amount::try_from(units.next_power_of_two()).unwrap_or(Amount::MAX / unit) * unit
}

/// The smallest common machine size with at least these resources.
fn usual_size(least: &Resources) -> Resources {
    let gpus = least.get(GPU);
    let mut size = least.clone();
    size.cpu = power_of_two(least.cpu, 1000, if gpus > 0 { 64 } else { 16 });
    size.memory = power_of_two(least.memory, GIB, 4 * size.cpu / 1000);
    // No source says how much of any other resource a machine has, so make sure that it never runs
    // out.
    for (name, amount) in least.others() {
        size.set(name, (amount * 110).min(i64::MAX.into()));
    }
    size.set(GPU, if gpus > 0 { power_of_two(gpus, 1, 8) } else { 0 });
    size
}

/// Doubles the machine, and returns whether it could still grow.
fn double(size: &mut Resources) -> bool {
    let may_grow = size.cpu < MAX_CORES * 1000 && size.memory < Amount::from(i64::MAX / 2);
    if may_grow {
        size.cpu *= 2;
        size.memory *= 2;
        size.set(GPU, size.get(GPU) * 2);
    }
    may_grow
}

/// Whether a pod of this size fits the share of a machine that thresholds keep free.
fn is_in_free_share(pod: &Resources, size: &Resources, thresholds: &Thresholds) -> bool {
    let free_percent = Amount::from(100u32.saturating_sub(thresholds.scale_up_percent).max(20));
    pod.cpu * 100 <= size.cpu * free_percent && pod.memory * 100 <= size.memory * free_percent
}

/// Why a machine is larger than its largest pod needs.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Growth {
    Starvation,
    MaxNodes,
    Gpus,
}

impl Growth {
    fn cause(&self) -> &'static str {
        match self {
            Self::Starvation => "thresholds do not scale up for a pod that fits no node",
            Self::MaxNodes => "`max_nodes` nodes are too few",
            Self::Gpus => "thresholds do not count GPUs",
        }
    }

    fn remedy(&self) -> String {
        match self {
            Self::Starvation => "set `scale_on_starve: true`".into(),
            Self::MaxNodes => "raise `max_nodes`".into(),
            Self::Gpus => format!("set `extra_resources: [{GPU}]`"),
        }
    }
}

/// The explanation that follows the machine's size in the guess. Empty if the machine has not
/// grown.
fn explain_growth(smallest: &Resources, causes: &BTreeSet<Growth>) -> String {
    if causes.is_empty() {
        return String::new();
    }
    format!(
        ". Your machines are probably smaller, so expect longer waits and other node-hours. One of {} holds the largest pod, but jobs could wait long on it, because {}. For a realistic machine, {} in the config and import again, or put your own size in `allocatable`",
        describe_size(smallest),
        Vec::from_iter(causes.iter().map(Growth::cause)).join(" and "),
        Vec::from_iter(causes.iter().map(Growth::remedy)).join(" and "),
    )
}

impl Writer<'_> {
    pub(super) fn synthesize_machine(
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
            None => String::new(),
        };
        // Only the pods that select the group show which other labels its nodes have.
        let (key, value) = &pool.label;
        for rules in needs.iter().filter_map(|need| need.rules.as_ref()) {
            let terms = rules.required.iter().flatten().take(1).flat_map(|term| &term.labels.0);
            let listed = terms.filter(|requirement| requirement.operator == Operator::In);
            let listed = listed
                .filter_map(|requirement| Some((&requirement.key, requirement.values.first()?)));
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
        let size = describe_size(&machine.allocatable);
        let name = quoted(&pool.name);
        self.evidence.remarks.guess(format_args!("a machine of {name} has {size}{reason}"));
        Ok(machine)
    }

    /// Enlarges the machine until the group can serve its jobs, and returns the explanation.
    fn grow_for(
        &self,
        group: &GroupConfig,
        size: &mut Resources,
        largest: &Resources,
        jobs: &[&Job],
    ) -> Result<String, BadInput> {
        let demand = Demand::of(jobs);
        let place = format!("node group {}", quoted(&group.name));
        let smallest = size.clone();
        let mut causes = BTreeSet::new();
        if let Some(thresholds) = sum_only_thresholds(group) {
            while !is_in_free_share(largest, size, thresholds) && double(size) {
                causes.insert(Growth::Starvation);
            }
        }
        let max_nodes = self.max_nodes(group);
        while let Some(most) = max_nodes.filter(|&most| demand.outgrows(size, most.max(1.0))) {
            causes.insert(Growth::MaxNodes);
            if !double(size) {
                return Err(BadInput::new(
                    place,
                    format_args!(
                        "cannot keep up with the jobs on {most} nodes, even of {}. How many nodes may it have? Answer by raising its `max_nodes`, or {SHOW_A_NODE}",
                        describe_size(size)
                    ),
                ));
            }
        }
        if let Some(thresholds) =
            sum_only_thresholds(group).filter(|thresholds| !counts_gpus(thresholds))
        {
            while demand.lacks_gpus(size, group, thresholds) {
                if size.get(GPU) * 2 * MIN_CORES_PER_GPU * 1000 > size.cpu {
                    return Err(BadInput::new(
                        place,
                        format_args!(
                            "scales up only for CPU and memory, and the jobs would run out of GPUs first. Should it count GPUs? Answer with `extra_resources: [{GPU}]` in its config, or {SHOW_A_NODE}"
                        ),
                    ));
                }
                size.set(GPU, size.get(GPU) * 2);
                causes.insert(Growth::Gpus);
            }
        }
        Ok(explain_growth(&smallest, &causes))
    }
}
