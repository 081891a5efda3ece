//! Running totals for one group, in exact integers.

use std::collections::BTreeMap;

use ebbtide_engine::model::{Amount, CapacityType, Name, Pod};
use ebbtide_engine::{Instant, Span};

use super::cost_split::SplitMeter;
use super::level::Level;
use super::machine::Machine;
use super::{Disruptions, JobCounts, MILLIS_PER_HOUR};
use crate::tariff::Tariff;

/// Why a job has not started yet.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    Booting,
    AtMaximum,
    CoolDown,
    NextScan,
    WithinThresholds,
    NoGroup,
    FitsNoMachine,
    Attaching,
    Starting,
    Planning,
    NotDelivered,
}

fn change_all(levels: &mut [Level; 3], machine: &Machine, sign: i32, now: Instant) {
    for (level, amount) in levels.iter_mut().zip(machine.size) {
        level.change(Amount::from(sign) * amount, now);
    }
}

/// The machines of one instance type and capacity type.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TypeMeter {
    pub machines: u64,
    pub time: Level,
    /// In millionths an hour.
    price: Level,
    /// Millionths an hour × milliseconds that are paid for after machines have ended.
    billed_unused: Amount,
}

impl TypeMeter {
    pub(super) fn cost(&self, end: Instant) -> f64 {
        (self.price.integral(end) + self.billed_unused) as f64 / 1e6 / MILLIS_PER_HOUR
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Meter {
    pub jobs: JobCounts,
    pub waits: Vec<Span>,
    /// What the jobs that never started had waited when they failed or the run ended.
    pub unfinished_waits: Vec<Span>,
    /// The waits of jobs that are submitted earlier are left out.
    pub waits_from: Instant,
    pub longest_unfinished_wait: Span,
    /// With a Node or without.
    pub machines: u32,
    pub launched: u64,
    pub removed: u64,
    pub taint_writes: u64,
    tariff: Tariff,
    /// Those that are spot or billed as an instance type.
    not_at_full_price: u32,
    pub(super) types: BTreeMap<(Name, CapacityType), TypeMeter>,
    /// Milliseconds that are paid for after machines have ended: at the full price, and as spot.
    billed_unused: [Amount; 2],
    pub(super) split: SplitMeter,
    /// By size, the lowest hourly price of the machines that the group has had or could launch.
    pub(super) lowest_prices: BTreeMap<[Amount; 3], f64>,
    pub preempted: u64,
    pub disruptions: Disruptions,
    pub replacements: Vec<Span>,
    pub restarts: Vec<Span>,
    pub(super) peak_machines: u32,
    pub(super) machine_time: Level,
    pub(super) spot_time: Level,
    /// Of the machines that are neither spot nor covered by a commitment.
    full_price_time: Level,
    pub(super) unjoined_time: Level,
    pub(super) capacity: [Level; 3],
    /// By pods other than daemons, from binding until they are gone.
    pub(super) held: [Level; 3],
    /// Millicores × milliseconds, of completed runs and of those cut short.
    pub(super) cpu_done: Amount,
    pub(super) cpu_lost: Amount,
    /// The part of that which drains and lost machines caused.
    pub(super) cpu_disrupted: Amount,
    /// Jobs × milliseconds, by [`Cause`].
    pub(super) held_up: [Amount; 11],
}

impl Meter {
    pub(crate) fn new(tariff: Tariff, waits_from: Instant) -> Self {
        Self { tariff, waits_from, ..Self::default() }
    }

    pub(crate) fn count_machine(&mut self, machine: &Machine, sign: i32, now: Instant) {
        self.machines = self.machines.saturating_add_signed(sign);
        self.peak_machines = self.peak_machines.max(self.machines);
        self.machine_time.change(sign.into(), now);
        change_all(&mut self.capacity, machine, sign, now);
        if machine.is_spot {
            self.spot_time.change(sign.into(), now);
        }
        if let Some((meter, price)) = self.type_meter(machine) {
            meter.machines += u64::from(sign > 0);
            meter.time.change(sign.into(), now);
            meter.price.change(Amount::from(sign) * price, now);
        }
        if machine.is_spot || machine.offering.is_some() {
            self.not_at_full_price = self.not_at_full_price.saturating_add_signed(sign);
        }
        let uncovered =
            self.machines.saturating_sub(self.not_at_full_price + self.tariff.committed);
        self.full_price_time.change(Amount::from(uncovered) - self.full_price_time.level, now);
    }

    /// For the lower bound.
    pub(crate) fn allow(&mut self, machine: &Machine) {
        let price = machine
            .offering
            .as_ref()
            .map_or(self.tariff.lowest_price(), |own| own.1.0 as f64 / 1e6);
        let lowest = self.lowest_prices.entry(machine.size).or_insert(price);
        *lowest = lowest.min(price);
    }

    /// A group's split is scaled to its cost, so only the ratios of these matter.
    fn price_for_split(&self, machine: &Machine) -> f64 {
        match &machine.offering {
            Some(own) => own.1.0 as f64 / 1e6,
            None if self.tariff.price <= 0.0 => 1.0,
            None if machine.is_spot => self.tariff.spot_price,
            None => self.tariff.price,
        }
    }

    pub(crate) fn add_node(&mut self, name: &Name, machine: &Machine, now: Instant) {
        self.allow(machine);
        self.split.add_node(name, machine, self.price_for_split(machine), now);
    }

    pub(crate) fn remove_node(&mut self, name: &Name, now: Instant) {
        self.split.remove_node(name, now);
    }

    pub(crate) fn count_unjoined(&mut self, machine: &Machine, sign: i32, now: Instant) {
        self.split.count_booting(self.price_for_split(machine), sign, now);
        self.unjoined_time.change(sign.into(), now);
    }

    /// Bills what is `left` of an ended machine's minimum billing time, if anything.
    pub(crate) fn bill_unused(&mut self, left: Span, machine: &Machine) {
        let millis = Amount::from(left.millis().max(0));
        match self.type_meter(machine) {
            Some((meter, price)) => meter.billed_unused += millis * price,
            None => self.billed_unused[usize::from(machine.is_spot)] += millis,
        }
    }

    /// With the machine's price.
    fn type_meter(&mut self, machine: &Machine) -> Option<(&mut TypeMeter, Amount)> {
        let (offering, price) = &**machine.offering.as_ref()?;
        let key = (offering.instance_type.clone(), offering.capacity_type);
        Some((self.types.entry(key).or_default(), price.0.into()))
    }

    pub(super) fn cost(&self, end: Instant) -> f64 {
        let (Self { tariff, .. }, [unused, unused_spot]) = (self, self.billed_unused);
        let hours = |millis: Amount| millis as f64 / MILLIS_PER_HOUR;
        hours(self.full_price_time.integral(end) + unused) * tariff.price
            + hours(self.spot_time.integral(end) + unused_spot) * tariff.spot_price
            + hours(Amount::from(tariff.committed) * Amount::from(end.millis()))
                * tariff.committed_price
            + self.types.values().map(|own| own.cost(end)).sum::<f64>()
    }

    pub(crate) fn count_pod(&mut self, pod: &Pod, sign: i32, now: Instant) {
        self.split.count_pod(pod, sign, now);
        if !pod.is_daemon() {
            change_all(&mut self.held, &Machine::of(&pod.shape.requests), sign, now);
        }
    }

    pub(crate) fn complete(&mut self, cpu: Amount, ran_for: Span) {
        self.jobs.completed += 1;
        self.cpu_done += cpu * Amount::from(ran_for.millis());
    }

    pub(crate) fn kill(&mut self, cpu: Amount, ran_for: Span) {
        self.jobs.killed += 1;
        self.cpu_lost += cpu * Amount::from(ran_for.millis());
    }

    pub(crate) fn disrupt(&mut self, cpu: Amount, ran_for: Span) {
        self.disruptions.jobs_killed += 1;
        self.cpu_disrupted += cpu * Amount::from(ran_for.millis());
    }

    pub(crate) fn charge(&mut self, cause: Cause, jobs: i64, span: Span) {
        self.held_up[cause as usize] += Amount::from(jobs) * Amount::from(span.millis());
    }
}
