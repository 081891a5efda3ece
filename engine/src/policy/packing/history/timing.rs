//! The settings that follow from a group's history and its price of waiting. What the config states
//! comes first.

use core::fmt;

use serde::Serialize;

use super::History;
use super::wait_price::{DEFAULT_TARGET, LEVEL};
use crate::policy::packing::size::Size;
use crate::reason::Reuse;
use crate::{Config, Instant, Packing, Span};

/// Below this level a launch waits for ending pods, and above it capacity is kept spare.
pub(super) const NEUTRAL: i64 = -3 * LEVEL;
/// Each level above this one lets nodes be larger, by as much again as they would be.
const LARGER_NODES_FROM: i64 = 2 * LEVEL;
const LONGEST_PATIENCE: Span = Span::from_secs(5 * 60);
/// Only a group whose pods come more rarely than this can flap. In a busier one, nodes come and go
/// with the load.
const QUIET_INTERVAL: Span = Span::from_secs(120);

/// What a packing group has learned, and the settings that it has made of that. Field names are
/// part of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Learned {
    pub mean_wait_target_ms: Span,
    /// Of about the last 200 pods.
    pub mean_wait_ms: Option<Span>,
    pub boot_time_ms: Option<Span>,
    pub jobs_per_hour: i64,
    pub mean_run_time_ms: Option<Span>,
    pub remove_empty_after_ms: Span,
    /// `None` if the config sets `remove_empty_after`.
    pub idle_periods: Option<Reuse>,
    pub patience_ms: Span,
    pub spare_pods: u32,
    /// `on`, `off` after too many misses, or `none` with nothing to go by.
    pub forecast: &'static str,
}

/// A group's history, with its part of the config.
#[derive(Clone, Copy)]
pub(in crate::policy::packing) struct Timing<'a> {
    pub history: &'a History,
    pub config: &'a Config,
    pub packing: &'a Packing,
    /// What the group's pods request.
    pub used: Size,
    pub now: Instant,
}

impl Timing<'_> {
    fn stated_target(&self) -> Option<Span> {
        self.config.mean_wait_target_of(self.packing)
    }

    fn target(&self) -> Span {
        self.stated_target().unwrap_or(DEFAULT_TARGET)
    }

    pub(super) fn level(&self) -> i64 {
        self.history.wait_price.level(self.stated_target())
    }

    /// What it costs to need a node that is not there, in the time of an idle one.
    pub(in crate::policy::packing) fn cost_of_a_launch(&self) -> Span {
        let boot_time = self.history.boot_time();
        boot_time + self.history.wait_price.worth_of(boot_time, self.stated_target())
    }

    /// How long an empty node is kept.
    pub(in crate::policy::packing) fn keep(&self) -> Span {
        // Where jobs come steadily, spare capacity already saves about half of the launches.
        let is_steady = self.history.bursts.has_a_rate(self.now);
        let saving = self.cost_of_a_launch().times(1, if is_steady { 2 } else { 1 });
        self.packing.empty_after.unwrap_or_else(|| match self.history.forecast.expected_change() {
            ..0 => Span::ZERO,
            _ => self.history.idle_periods.best_keep(saving, self.now),
        })
    }

    /// How long one empty node is kept, whatever the others are.
    pub(in crate::policy::packing) fn keep_against_flapping(&self) -> Option<Span> {
        let (pods, time) = self.history.arrivals.lately(self.now);
        let is_quiet = QUIET_INTERVAL.times(pods.pods(), 1) <= time;
        self.history
            .idle_periods
            .time_against_flapping()
            .filter(|_| is_quiet && self.packing.empty_after.is_none())
    }

    pub(in crate::policy::packing) fn reuse_within(&self, keep: Span) -> Option<Reuse> {
        let (reused, periods) = self.history.idle_periods.reused_within(keep, self.now);
        let is_against_flapping = self.keep_against_flapping() == Some(keep) && self.keep() < keep;
        self.packing.empty_after.is_none().then_some(Reuse { reused, periods, is_against_flapping })
    }

    /// No launch is made for pods that ending ones will make room for within this time.
    pub(in crate::policy::packing) fn patience(&self) -> Span {
        let target = self.target();
        if let Some(stated) = self.config.packing.patience {
            let may_wait = target > Span::ZERO && !self.history.wait_price.is_over_target();
            return if may_wait { stated } else { Span::ZERO };
        }
        let patience =
            self.history.wait_price.allowance(target).times((NEUTRAL - self.level()).max(0), LEVEL);
        patience.min(LONGEST_PATIENCE.max(target.times(2, 1)))
    }

    /// However fast pods end, no launch waits longer than this.
    pub(in crate::policy::packing) fn longest_delay(&self) -> Span {
        let learned =
            || self.patience().times(4, 1).min(LONGEST_PATIENCE.max(self.target().times(4, 1)));
        self.config.packing.patience.unwrap_or_else(learned)
    }

    /// How large nodes may be, in percent of the size that would cost least. Larger ones leave room
    /// for more kinds of job, which spare capacity for the average job does not.
    pub(in crate::policy::packing) fn node_size_percent(&self) -> i64 {
        100 + 100 * (self.level() - LARGER_NODES_FROM).max(0) / LEVEL
    }

    pub(in crate::policy::packing) fn learned(&self) -> Learned {
        let History { wait_price, run_times, forecast, arrivals, recent_jobs, .. } = self.history;
        let (arrived, lately) = arrivals.lately(self.now);
        let slow = recent_jobs
            .interval(self.now)
            .filter(|&each| !arrivals.has_a_rate(self.now) && each > lately.times(1, 5));
        let (jobs, time) = slow.map_or((arrived.pods(), lately), |each| (1, each));
        let keep = self.keep_against_flapping().unwrap_or_default().max(self.keep());
        Learned {
            mean_wait_target_ms: self.target(),
            mean_wait_ms: wait_price.mean_wait(),
            boot_time_ms: self.history.boot_time,
            jobs_per_hour: (jobs * 3_600_000 + time.millis() / 2) / time.millis().max(1),
            mean_run_time_ms: run_times.has_seen_an_end().then(|| run_times.mean()),
            remove_empty_after_ms: keep,
            idle_periods: self.reuse_within(keep),
            patience_ms: self.patience(),
            spare_pods: self.spare().map_or(0, |own| own.pods),
            forecast: match forecast.has_seen_a_change_twice() {
                false => "none",
                true if forecast.is_trusted() => "on",
                true => "off",
            },
        }
    }
}

impl fmt::Display for Learned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known =
            |time: Option<Span>| time.map_or("not known yet".into(), |own| alloc::format!("{own}"));
        write!(
            f,
            "mean wait {} (target {}); boot time {}; {} jobs an hour; estimated run time {}; empty nodes are kept {}",
            known(self.mean_wait_ms),
            self.mean_wait_target_ms,
            known(self.boot_time_ms),
            self.jobs_per_hour,
            known(self.mean_run_time_ms),
            self.remove_empty_after_ms,
        )?;
        if let Some(reuse) = self.idle_periods.filter(|_| self.remove_empty_after_ms > Span::ZERO) {
            write!(f, " ({reuse})")?;
        }
        write!(
            f,
            "; a launch waits for pods that end within {}; spare pods: {}; forecast: {}",
            self.patience_ms, self.spare_pods, self.forecast
        )
    }
}
