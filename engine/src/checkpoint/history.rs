//! What is stored of a packing group's history.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::Name;
use crate::{Instant, Span, WallTime};

/// Millicores, KiB, accelerators, pods and volumes.
pub(crate) type Size = [i64; 5];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    pub wait_price: WaitPrice,
    pub boot_time: Option<Span>,
    pub timed_launch: Option<Instant>,
    pub limited_at: Instant,
    pub arrivals: PodFlow,
    pub bursts: PodFlow,
    pub last_burst: Instant,
    pub recent_jobs: RecentPods,
    pub run_times: RunTimes,
    pub idle_periods: IdlePeriods,
    pub forecast: Forecast,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WaitPrice {
    pub correction: i64,
    pub overdue: Span,
    pub pods: u32,
    pub mean_pending: i64,
    pub mean_start_up: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PodFlow {
    pub since: Instant,
    pub latest: Size,
    pub previous: Size,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecentPods {
    pub pods: Vec<(Instant, Size)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunTimes {
    pub all: JobKind,
    pub kinds: Vec<JobKind>,
    pub running: Vec<Size>,
    pub left_of_running: Span,
    pub next_estimate: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobKind {
    pub namespace: Name,
    pub weight: i64,
    pub ended: Vec<u32>,
    pub time_left: Vec<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdlePeriods {
    pub periods: Vec<IdlePeriod>,
    pub has_flapped: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IdlePeriod {
    pub since: Instant,
    pub weight: i64,
    pub length: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Forecast {
    pub demand: i64,
    pub window: Option<Window>,
    pub changes: Vec<Change>,
    pub planned_until: WallTime,
    pub next_step: Option<WallTime>,
    pub expected: Option<Expectation>,
    pub misses: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub began: WallTime,
    pub ends: WallTime,
    pub at_start: i64,
    pub peak: i64,
    pub least_change: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub at: WallTime,
    pub weight: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Expectation {
    pub change: Change,
    pub before: i64,
    pub seen: i64,
}
