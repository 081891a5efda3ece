//! What a group learns from its own past. All of it is bounded in size, and safe to lose.
//!
//! `wait_price` says how much the group should spend to spare a pod some waiting. The other modules
//! say what each way of spending it would bring, and `timing` and `spare_capacity` make settings
//! of the two.
//!
//! Only events and timers change a history, never a scan, so the simulator may skip idle scans.

mod forecast;
mod idle_periods;
mod pod_flow;
mod run_times;
mod spare_capacity;
mod timing;
mod wait_price;

use alloc::boxed::Box;

use forecast::Forecast;
use idle_periods::IdlePeriods;
pub use idle_periods::LONGEST_KEEP;
pub(super) use pod_flow::PodFlow;
use pod_flow::{RecentPods, TOGETHER};
use run_times::RunTimes;
pub use timing::Learned;
pub(super) use timing::Timing;
use wait_price::WaitPrice;

use super::size::Size;
use crate::checkpoint::{self, Store, stored_as};
use crate::model::Pod;
use crate::{Instant, Now, Span};

const ASSUMED_BOOT_TIME: Span = Span::from_secs(90);
const RARE_INTERVAL: Span = Span::from_secs(20 * 60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct History {
    pub wait_price: WaitPrice,
    /// From a launch until its node is usable.
    boot_time: Option<Span>,
    /// When the launch began that is being timed.
    timed_launch: Option<Instant>,
    /// When a limit last kept the group from launching. Spending more would not have helped before.
    pub limited_at: Instant,
    /// These four leave out replicas, which come in steps that no rate foretells.
    pub arrivals: PodFlow,
    /// The first of each lot of jobs that came together.
    bursts: PodFlow,
    /// When the job that was last bound had become pending.
    last_burst: Instant,
    pub recent_jobs: RecentPods,
    pub run_times: RunTimes,
    pub idle_periods: IdlePeriods,
    pub forecast: Forecast,
}
stored_as!(struct History => checkpoint::history::History {
    wait_price, boot_time, timed_launch, limited_at, arrivals, bursts, last_burst, recent_jobs,
    run_times, idle_periods, forecast,
});

impl Store for Box<History> {
    type Stored = Option<checkpoint::history::History>;

    fn store(&self) -> Self::Stored {
        (**self != History::default()).then(|| History::store(self))
    }

    fn restore(stored: Self::Stored) -> Self {
        stored.map(History::restore).unwrap_or_default().into()
    }
}

impl History {
    pub(super) fn boot_time(&self) -> Span {
        self.boot_time.unwrap_or(ASSUMED_BOOT_TIME)
    }

    /// Machines cannot be told apart, so only a launch with no other on its way is timed.
    pub(super) fn time_launch(&mut self, now: Instant) {
        self.timed_launch = Some(now);
    }

    pub(super) fn count_usable_node(&mut self, now: Instant) {
        let Some(taken) = self.timed_launch.take().map(|began| now - began) else { return };
        // One launch that hung says little about the next.
        let moved = |mean: Span| {
            mean + (taken.min(mean.times(2, 1) + Span::from_secs(30)) - mean).times(1, 4)
        };
        self.boot_time = Some(self.boot_time.map_or(taken, moved));
    }

    /// The pod has been bound to one of the group's nodes, and has been pending `since`.
    pub(super) fn count_arrival(
        &mut self,
        pod: &Pod,
        since: Instant,
        target: Option<Span>,
        now: Now,
    ) {
        let size = Size::of(pod);
        let waited = now.instant - since.max(self.limited_at);
        let are_rare =
            self.recent_jobs.interval(now.instant).is_some_and(|each| each > RARE_INTERVAL);
        self.wait_price.count_wait(waited, target, self.boot_time(), are_rare && !pod.is_replica());
        self.forecast.count(size.weight(), now.instant - since, &self.recent_jobs, now);
        if pod.is_replica() {
            return;
        }
        self.arrivals.count(&size, now.instant);
        self.recent_jobs.count(size, now.instant);
        let gap = since - core::mem::replace(&mut self.last_burst, since);
        if gap.millis().abs() > TOGETHER.millis() {
            self.bursts.count(&size, now.instant);
        }
    }

    /// The weight by which the load grows within `time`, if jobs keep coming and going as they do.
    pub(super) fn growth(&self, turnover: &PodFlow, time: Span, now: Instant) -> i64 {
        let [come, go] = [&self.arrivals, turnover].map(|flow| {
            let (sum, counted_for) = flow.lately(now);
            time.times(sum.weight(), counted_for.millis()).millis()
        });
        if self.bursts.has_a_rate(now) { (come - go).max(0) } else { 0 }
    }

    pub(super) fn count_end(&mut self, pod: &Pod, now: Now) {
        self.forecast.count(-Size::of(pod).weight(), Span::ZERO, &self.recent_jobs, now);
        if !pod.is_replica() {
            self.run_times.count_end(pod, now.wall);
        }
    }
}
