//! What a run measured. Field names here are the report's JSON keys; see `docs/reference/report.md`.

mod cost_split;
mod expect;
mod level;
mod lower_bound;
mod machine;
mod meter;
mod notes;
mod rollouts;
mod services;
mod text;

use std::collections::BTreeMap;

use ebbtide_engine::model::{Amount, CapacityType, Name};
use ebbtide_engine::{Instant, Span};
use serde::Serialize;

use crate::autoscaler_kind::AutoscalerKind;
pub use cost_split::CostSplit;
pub use expect::Expectation;
pub(crate) use expect::Expected;
pub(crate) use machine::Machine;
pub(crate) use meter::{Cause, Meter};
pub(crate) use notes::Notes;
pub use rollouts::{RolloutReport, RolloutTotals, RolloutVerdict};
pub(crate) use services::ServiceWaits;
pub use text::figure;

/// The report's name for nodes that belong to no cloud group.
pub(crate) const UNGROUPED: &str = "(other)";

const MILLIS_PER_HOUR: f64 = 3_600_000.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    #[serde(flatten)]
    pub total: Measures,
    pub simulated_seconds: f64,
    /// How many pods other than jobs and daemons needed a node.
    pub service_pods: u64,
    /// How long they had none. One that never got a node counts at the wait that it has had.
    pub service_wait_seconds: Waits,
    /// The longest of those.
    pub longest_service_wait_seconds: f64,
    /// Summed over Deployments and StatefulSets, the time for which a wanted replica was not Ready.
    pub missing_replica_seconds: f64,
    pub autoscaler: AutoscalerKind,
    /// Handled by the engine.
    pub events: u64,
    pub seed: u64,
    /// By node group, or by cloud group where no node group scales it.
    pub groups: BTreeMap<Name, Measures>,
    pub rollouts: Vec<RolloutReport>,
    pub rollout_totals: RolloutTotals,
    /// Scheduling constraints and kinds of object that the run ignored, with how often each came up.
    pub not_modelled: BTreeMap<Name, u64>,
    pub notes: Vec<String>,
    pub expectations: Vec<Expectation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Measures {
    pub jobs: JobCounts,
    /// From submission to first start, over the jobs that started.
    pub wait_seconds: Waits,
    /// The same over all jobs: one that never started counts at the wait that it has had.
    pub wait_so_far_seconds: Waits,
    /// How many jobs are in `wait_so_far_seconds` and not in `wait_seconds`.
    #[serde(skip)]
    jobs_without_start: u64,
    /// The longest wait so far of a job that had not started when the run was cut off.
    pub longest_open_wait_seconds: f64,
    pub held_up_seconds: HeldUp,
    /// Of completed runs.
    pub requested_cpu_hours: f64,
    /// Of runs that were cut short.
    pub lost_cpu_hours: f64,
    /// From launch to termination.
    pub node_hours: f64,
    /// The part of those in which the machine had a Node.
    pub joined_node_hours: f64,
    /// The part of them that a group's `spot` share had.
    pub spot_node_hours: f64,
    pub cost: f64,
    pub cost_split: CostSplit,
    /// No autoscaler could have run the same pods for less on the same kinds of machine.
    pub cost_lower_bound: f64,
    /// These two cover the machines of groups with instance types.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub instance_types: BTreeMap<Name, Share>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity_types: BTreeMap<Name, Share>,
    pub peak_nodes: u32,
    pub nodes_bought: u64,
    pub nodes_removed: u64,
    /// Taints that were put on nodes or lifted.
    pub taint_writes: u64,
    pub pods_preempted: u64,
    pub utilisation: Utilisation,
    pub disruptions: Disruptions,
}

/// The part of the machines that has one instance type, or one capacity type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Share {
    pub cost: f64,
    pub node_hours: f64,
    pub nodes: u64,
}

impl Share {
    fn by(
        meters: &[Meter],
        end: Instant,
        key: fn(&(Name, CapacityType)) -> Name,
    ) -> BTreeMap<Name, Self> {
        let mut shares = BTreeMap::<Name, Self>::new();
        for (kind, meter) in meters.iter().flat_map(|meter| &meter.types) {
            let share = shares.entry(key(kind)).or_default();
            share.cost = rounded(share.cost + meter.cost(end));
            share.node_hours =
                rounded(share.node_hours + meter.time.integral(end) as f64 / MILLIS_PER_HOUR);
            share.nodes += meter.machines;
        }
        shares
    }
}

/// What drains, notices and lost machines did. Daemon pods are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Disruptions {
    pub notices: u64,
    /// Ended by the cloud, and not by the controller.
    pub nodes_lost: u64,
    pub pods_evicted: u64,
    pub pods_with_full_grace: u64,
    /// Given less than their grace period, or ended with their machine.
    pub pods_cut_short: u64,
    pub jobs_killed: u64,
    pub lost_cpu_hours: f64,
    /// From a notice or a loss to a node in its place.
    pub replacement_seconds: Waits,
    /// From a job's being cut short to its next start.
    pub restart_seconds: Waits,
}

/// `submitted` = `completed` + `failed` + `unschedulable` + `unfinished`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobCounts {
    pub submitted: u64,
    pub completed: u64,
    /// Runs cut short; one job can have several.
    pub killed: u64,
    pub unschedulable: u64,
    /// Out of retries, or deleted.
    pub failed: u64,
    /// Waiting or running when the run was cut off.
    pub unfinished: u64,
    /// The part of `unfinished` that is missing from `wait_seconds`.
    pub never_started: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Waits {
    pub mean: f64,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

/// All the time that jobs waited for their first start, by what their group was doing meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HeldUp {
    pub booting: f64,
    pub at_maximum: f64,
    pub cool_down: f64,
    pub next_scan: f64,
    pub within_thresholds: f64,
    pub no_group: f64,
    pub fits_no_machine: f64,
    pub attaching: f64,
    pub starting: f64,
    pub planning: f64,
    pub not_delivered: f64,
}

/// The fraction of what was paid for that pods other than daemons held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Utilisation {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
}

/// What only the world as a whole knows.
pub(crate) struct Totals {
    pub seed: u64,
    pub autoscaler: AutoscalerKind,
    /// The name of each meter but the last.
    pub titles: Vec<Name>,
    pub end: Instant,
    pub service_waits: ServiceWaits,
    pub peak_nodes: u32,
    pub events: u64,
    pub rollouts: Vec<RolloutReport>,
}

impl Report {
    pub(crate) fn new(meters: Vec<Meter>, totals: Totals, notes: Notes) -> Self {
        let groups = totals.titles.into_iter().chain([UNGROUPED.into()]).zip(&meters);
        let is_used = |meter: &Meter| meter.peak_machines > 0 || meter.jobs.submitted > 0;
        let shown = groups.filter(|(title, meter)| *title != UNGROUPED || is_used(meter));
        let service_pods = totals.service_waits.waits.len() as u64;
        let service_wait_seconds = Waits::of(totals.service_waits.waits);
        Self {
            total: Measures { peak_nodes: totals.peak_nodes, ..Measures::of(&meters, totals.end) },
            simulated_seconds: seconds(totals.end - Instant::ZERO),
            service_pods,
            service_wait_seconds,
            longest_service_wait_seconds: service_wait_seconds.max,
            missing_replica_seconds: totals.service_waits.missing.integral(totals.end) as f64
                / 1000.0,
            autoscaler: totals.autoscaler,
            events: totals.events,
            seed: totals.seed,
            groups: shown
                .map(|(title, meter)| {
                    (title, Measures::of(std::slice::from_ref(meter), totals.end))
                })
                .collect(),
            rollout_totals: RolloutTotals::of(&totals.rollouts),
            rollouts: totals.rollouts,
            not_modelled: notes.unmodelled,
            notes: notes.remarks,
            expectations: Vec::new(),
        }
    }

    /// Every number in its JSON, by a path such as `wait_seconds.p95`, as bounds and studies read
    /// it: `wait_seconds` has the values of `wait_so_far_seconds`, so that to start no job is no
    /// way to look quick.
    pub fn numbers(&self) -> BTreeMap<String, f64> {
        expect::numbers(self)
    }

    /// Whether every line of the scenario's `expect` holds.
    pub fn meets_expectations(&self) -> bool {
        self.expectations.iter().all(|expectation| expectation.met)
    }
}

impl Measures {
    /// Whether the group had no node, no job and no cost.
    pub fn is_unused(&self) -> bool {
        self.peak_nodes == 0 && self.jobs.submitted == 0 && self.cost == 0.0
    }

    fn of(meters: &[Meter], end: Instant) -> Self {
        let sum = |of: &dyn Fn(&Meter) -> Amount| meters.iter().map(of).sum::<Amount>() as f64;
        let count = |of: fn(&Meter) -> u64| meters.iter().map(of).sum::<u64>();
        let hours = |of: &dyn Fn(&Meter) -> Amount| rounded(sum(of) / MILLIS_PER_HOUR);
        let [cpu, memory, gpu] = [0, 1, 2].map(|at| {
            let capacity = sum(&|meter| meter.capacity[at].integral(end));
            rounded(sum(&|meter| meter.held[at].integral(end)) / capacity.max(1.0))
        });
        let work = [0, 1, 2].map(|at| sum(&|meter| meter.held[at].integral(end)) / MILLIS_PER_HOUR);
        let machines = meters.iter().flat_map(|meter| &meter.lowest_prices);
        let machines = machines.map(|(size, price)| (size.map(|amount| amount as f64), *price));
        let held_up = |cause: Cause| sum(&|meter| meter.held_up[cause as usize]) / 1000.0;
        let mut jobs = JobCounts {
            submitted: count(|meter| meter.jobs.submitted),
            completed: count(|meter| meter.jobs.completed),
            killed: count(|meter| meter.jobs.killed),
            unschedulable: count(|meter| meter.jobs.unschedulable),
            failed: count(|meter| meter.jobs.failed),
            never_started: count(|meter| meter.jobs.never_started),
            unfinished: 0,
        };
        jobs.unfinished = jobs.submitted - jobs.completed - jobs.failed - jobs.unschedulable;
        let spread =
            |of: fn(&Meter) -> &Vec<Span>| Waits::of(meters.iter().flat_map(of).copied().collect());
        let unfinished_waits = meters.iter().map(|meter| meter.longest_unfinished_wait);
        let wait_seconds = spread(|meter| &meter.waits);
        let jobs_without_start = count(|meter| meter.unfinished_waits.len() as u64);
        let all_waits =
            meters.iter().flat_map(|meter| meter.waits.iter().chain(&meter.unfinished_waits));
        Self {
            jobs,
            wait_seconds,
            wait_so_far_seconds: match jobs_without_start {
                0 => wait_seconds,
                _ => Waits::of(all_waits.copied().collect()),
            },
            jobs_without_start,
            longest_open_wait_seconds: seconds(unfinished_waits.max().unwrap_or_default()),
            held_up_seconds: HeldUp {
                booting: held_up(Cause::Booting),
                at_maximum: held_up(Cause::AtMaximum),
                cool_down: held_up(Cause::CoolDown),
                next_scan: held_up(Cause::NextScan),
                within_thresholds: held_up(Cause::WithinThresholds),
                no_group: held_up(Cause::NoGroup),
                fits_no_machine: held_up(Cause::FitsNoMachine),
                attaching: held_up(Cause::Attaching),
                starting: held_up(Cause::Starting),
                planning: held_up(Cause::Planning),
                not_delivered: held_up(Cause::NotDelivered),
            },
            requested_cpu_hours: rounded(sum(&|meter| meter.cpu_done) / 1000.0 / MILLIS_PER_HOUR),
            lost_cpu_hours: rounded(sum(&|meter| meter.cpu_lost) / 1000.0 / MILLIS_PER_HOUR),
            node_hours: hours(&|meter| meter.machine_time.integral(end)),
            joined_node_hours: hours(&|meter| {
                meter.machine_time.integral(end) - meter.unjoined_time.integral(end)
            }),
            spot_node_hours: hours(&|meter| meter.spot_time.integral(end)),
            cost: rounded(meters.iter().map(|meter| meter.cost(end)).sum()),
            cost_split: CostSplit::sum(meters.iter().map(|own| (own.split.at(end), own.cost(end)))),
            cost_lower_bound: rounded(lower_bound::lower_bound(work, &Vec::from_iter(machines))),
            instance_types: Share::by(meters, end, |(name, _)| name.clone()),
            capacity_types: Share::by(meters, end, |(_, capacity_type)| {
                capacity_type.code().into()
            }),
            peak_nodes: meters.iter().map(|meter| meter.peak_machines).sum(),
            nodes_bought: count(|meter| meter.launched),
            nodes_removed: count(|meter| meter.removed),
            taint_writes: count(|meter| meter.taint_writes),
            pods_preempted: count(|meter| meter.preempted),
            utilisation: Utilisation { cpu, memory, gpu },
            disruptions: Disruptions {
                notices: count(|meter| meter.disruptions.notices),
                nodes_lost: count(|meter| meter.disruptions.nodes_lost),
                pods_evicted: count(|meter| meter.disruptions.pods_evicted),
                pods_with_full_grace: count(|meter| meter.disruptions.pods_with_full_grace),
                pods_cut_short: count(|meter| meter.disruptions.pods_cut_short),
                jobs_killed: count(|meter| meter.disruptions.jobs_killed),
                lost_cpu_hours: rounded(
                    sum(&|meter| meter.cpu_disrupted) / 1000.0 / MILLIS_PER_HOUR,
                ),
                replacement_seconds: spread(|meter| &meter.replacements),
                restart_seconds: spread(|meter| &meter.restarts),
            },
        }
    }
}

impl Waits {
    /// Percentiles are by nearest rank, so each is a wait that some job had.
    pub fn of(mut waits: Vec<Span>) -> Self {
        if waits.is_empty() {
            return Self::default();
        }
        waits.sort_unstable();
        let percentile = |percent: usize| seconds(waits[(waits.len() * percent).div_ceil(100) - 1]);
        let total: Amount = waits.iter().map(|wait| Amount::from(wait.millis())).sum();
        Self {
            mean: rounded(total as f64 / 1000.0 / waits.len() as f64),
            p50: percentile(50),
            p95: percentile(95),
            p99: percentile(99),
            max: percentile(100),
        }
    }
}

pub(crate) fn seconds(span: Span) -> f64 {
    span.millis() as f64 / 1000.0
}

/// To six places, which hides the noise of binary fractions.
fn rounded(value: f64) -> f64 {
    libm::round(value * 1e6) / 1e6
}
