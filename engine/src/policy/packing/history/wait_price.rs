//! What it is worth to spare pods some waiting. The price rises with each pod that waits longer than
//! the target and falls with each that waits less, so it settles where the mean is the target.

use crate::Span;
use crate::checkpoint::{self, stored_as};

/// The level is the price's binary logarithm, in these parts.
pub(super) const LEVEL: i64 = 1_000_000;
const LOWEST: i64 = -7 * LEVEL;
const HIGHEST: i64 = 12 * LEVEL;
/// Only a node that awaits rare pods needs a higher one. Elsewhere it would mostly chase bursts.
const HIGHEST_FOR_FREQUENT_PODS: i64 = 10 * LEVEL;
/// Nobody has asked to pay for the default target, so it is given up where it would be dear.
const HIGHEST_BY_DEFAULT: i64 = 3 * LEVEL;
/// A group with this target starts at level 0, and one with half of it a level higher.
pub(super) const DEFAULT_TARGET: Span = Span::from_secs(14);
/// So many pods that do not wait lower the level by one. The number grows with the history, which
/// makes the price steadier.
const FEWEST_PODS_PER_LEVEL: i64 = 200;
const MOST_PODS_PER_LEVEL: i64 = 3000;
/// With more, a group whose pods are rare would take weeks to learn.
const RARE_PODS_PER_LEVEL: i64 = 25;
/// Waiting beyond the target is made good later, up to the targets of so many pods.
const MOST_PODS_OVERDUE: i64 = 20_000;
/// A pod that waits longer is held up by something that no spare node would mend.
const LONGEST_WAIT: Span = Span::from_secs(15 * 60);
/// The means follow about so many pods.
const PODS_IN_A_MEAN: i64 = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WaitPrice {
    /// How far the level is from where the target would start it.
    correction: i64,
    /// All waits, less the target for each.
    overdue: Span,
    pods: u32,
    /// Until the binding, in microseconds.
    mean_pending: i64,
    /// From the binding until the pod runs, in microseconds.
    mean_start_up: i64,
}
stored_as!(struct WaitPrice => checkpoint::history::WaitPrice {
    correction, overdue, pods, mean_pending, mean_start_up,
});

/// In parts of a level, with straight lines between the powers of two.
fn log2(time: Span) -> i64 {
    let millis = time.millis().clamp(1, 1 << 40);
    let whole = i64::from(millis.ilog2());
    (whole - 1) * LEVEL + ((millis * LEVEL) >> whole)
}

fn first_level(stated: Option<Span>) -> i64 {
    stated.map_or(0, |target| within_bounds(log2(DEFAULT_TARGET) - log2(target), stated))
}

fn within_bounds(level: i64, stated: Option<Span>) -> i64 {
    level.clamp(LOWEST, if stated.is_some() { HIGHEST } else { HIGHEST_BY_DEFAULT })
}

/// `stated` is the config's target, if it has one.
impl WaitPrice {
    /// The part of the target that pods may spend without a node. No node shortens their start-up,
    /// so where that takes the whole target, they are still allowed a little.
    pub(super) fn allowance(&self, target: Span) -> Span {
        (target - Span::from_millis(self.mean_start_up / 1000)).max(target.times(1, 5))
    }

    pub(super) fn count_wait(
        &mut self,
        waited: Span,
        stated: Option<Span>,
        boot_time: Span,
        are_pods_rare: bool,
    ) {
        let target = stated.unwrap_or(DEFAULT_TARGET);
        let waited = waited.min(LONGEST_WAIT + target.times(4, 1));
        self.pods = self.pods.saturating_add(1);
        self.mean_pending = self.moved(self.mean_pending, waited);
        let allowance = self.allowance(target);
        let pods = match are_pods_rare {
            true => RARE_PODS_PER_LEVEL,
            false => (i64::from(self.pods) / 8).clamp(FEWEST_PODS_PER_LEVEL, MOST_PODS_PER_LEVEL),
        };
        // Under a low target, a few pods that wait for a boot must not move the price far.
        let per_level = allowance.max(boot_time.times(1, 20)).times(pods, 1);
        let excess = waited - allowance;
        let most_overdue = allowance.times(MOST_PODS_OVERDUE, 1);
        self.overdue = (self.overdue + excess).clamp(per_level.times(-3, 1), most_overdue);
        // Otherwise the waiting that has raised the price would stay in the mean for good.
        let to_make_good = self.overdue.times(1, 4 * pods);
        let step = (excess + to_make_good).times(LEVEL, per_level.millis()).millis();
        let level = within_bounds(self.level(stated).saturating_add(step), stated);
        let level = if are_pods_rare { level } else { level.min(HIGHEST_FOR_FREQUENT_PODS) };
        self.correction = level - first_level(stated);
    }

    pub(in crate::policy::packing) fn count_start_up(&mut self, taken: Span) {
        self.mean_start_up = self.moved(self.mean_start_up, taken.min(LONGEST_WAIT));
    }

    fn moved(&self, mean: i64, sample: Span) -> i64 {
        let sample = sample.millis().saturating_mul(1000);
        mean + (sample - mean) / i64::from(self.pods).clamp(1, PODS_IN_A_MEAN)
    }

    pub(super) fn mean_wait(&self) -> Option<Span> {
        (self.pods > 0).then(|| Span::from_millis((self.mean_pending + self.mean_start_up) / 1000))
    }

    pub(super) fn is_over_target(&self) -> bool {
        self.overdue > Span::ZERO
    }

    pub(super) fn level(&self, stated: Option<Span>) -> i64 {
        within_bounds(first_level(stated) + self.correction, stated)
    }

    /// The time of an idle node that sparing its pods this wait is worth. At level 0 it is a quarter.
    pub(super) fn worth_of(&self, wait: Span, stated: Option<Span>) -> Span {
        let above_lowest = self.level(stated) - LOWEST;
        let doubled = (LEVEL + above_lowest % LEVEL) << (above_lowest / LEVEL);
        wait.times(doubled, (4 * LEVEL) << (-LOWEST / LEVEL))
    }
}
