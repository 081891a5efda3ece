//! Rises and falls of demand that repeat by the day or by the week.
//!
//! Demand is watched in short windows, and each window in which it moved by more than chance would
//! explain is remembered. A change that came at the same time twice is expected again.

use alloc::vec::Vec;

use super::pod_flow::RecentPods;
use crate::checkpoint::{self, stored_as};
use crate::{Now, Span, WallTime};

const WINDOW: Span = Span::from_secs(5 * 60);
const DAY: Span = Span::from_secs(24 * 3600);
/// A change matters a day after it came, so there is no need to look further ahead than this.
const HORIZON: Span = Span::from_secs(12 * 3600);
const DAYS_REMEMBERED: i64 = 15;
const MOST_CHANGES: usize = 768;
/// The forecast is followed while no more than two of the last six expected changes failed to come.
const OUTCOMES_JUDGED: u32 = 6;
const MOST_MISSES: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Forecast {
    /// The weight of the pods that have come, less those that have gone. Only its changes matter.
    demand: i64,
    window: Option<Window>,
    /// The oldest first.
    changes: Vec<Change>,
    /// The changes up to this time have been expected, or passed over.
    planned_until: WallTime,
    /// Nothing is due before then.
    next_step: Option<WallTime>,
    expected: Option<Expectation>,
    /// A bit for each expected change that did not come, the last one lowest.
    misses: u32,
}
stored_as!(struct Forecast => checkpoint::history::Forecast {
    demand, window, changes, planned_until, next_step, expected, misses,
});

#[derive(Clone, Debug, PartialEq, Eq)]
struct Window {
    began: WallTime,
    ends: WallTime,
    at_start: i64,
    peak: i64,
    /// A smaller change may be chance.
    least_change: i64,
}
stored_as!(struct Window => checkpoint::history::Window { began, ends, at_start, peak, least_change });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Change {
    at: WallTime,
    /// Negative for a fall.
    weight: i64,
}
stored_as!(struct Change => checkpoint::history::Change { at, weight });

#[derive(Clone, Debug, PartialEq, Eq)]
struct Expectation {
    change: Change,
    /// The demand when the change was first expected.
    before: i64,
    /// The most that demand has moved that way since.
    seen: i64,
}
stored_as!(struct Expectation => checkpoint::history::Expectation { change, before, seen });

fn days_before(time: WallTime, days: i64) -> WallTime {
    time + DAY.times(-days, 1)
}

impl Forecast {
    /// A pod of this weight has come, so long `ago`, or has gone if the weight is negative.
    pub(super) fn count(&mut self, weight: i64, ago: Span, recent: &RecentPods, now: Now) {
        if let Some(window) =
            self.window.take_if(|own| own.ends <= now.wall || own.began > now.wall)
        {
            self.close(&window);
        }
        let window = self.window.get_or_insert_with(|| {
            let pods_per_mille = recent
                .interval(now.instant)
                .map_or(0, |each| WINDOW.millis() * 1000 / each.millis());
            // The count of running pods changes by the root of twice the arrivals. This is 2.5 times that.
            let deviations = (pods_per_mille * 12_500).isqrt();
            let least_change = recent.mean_weight().unwrap_or(0).saturating_mul(deviations) / 1000;
            let began = now.wall + (Span::ZERO - ago.min(WINDOW));
            Window {
                began,
                ends: now.wall + WINDOW,
                at_start: self.demand,
                peak: self.demand,
                least_change,
            }
        });
        self.demand = self.demand.saturating_add(weight);
        window.peak = window.peak.max(self.demand);
        if let Some(expected) = &mut self.expected {
            expected.seen = expected
                .seen
                .max((self.demand - expected.before) * expected.change.weight.signum());
        }
    }

    fn close(&mut self, window: &Window) {
        let rise = window.peak - window.at_start;
        let fall = window.at_start - self.demand;
        let weight = if rise >= fall { rise } else { -fall };
        if weight.abs() <= window.least_change {
            return;
        }
        // The clock may have been set back.
        self.changes.truncate(self.changes.partition_point(|own| own.at < window.began));
        let smallest = (0..self.changes.len()).min_by_key(|&at| self.changes[at].weight.abs());
        if let Some(at) = smallest.filter(|_| self.changes.len() >= MOST_CHANGES) {
            self.changes.remove(at);
        }
        self.changes.push(Change { at: window.began, weight });
    }

    fn changes_after(&self, time: WallTime) -> impl Iterator<Item = &Change> {
        self.changes[self.changes.partition_point(|own| own.at <= time)..].iter()
    }

    /// How far demand moved the way of `change`, at about its time so many days before.
    fn like(&self, change: Change, days: i64) -> i64 {
        let time = days_before(change.at, days);
        let near = self
            .changes_after(time + WINDOW.times(-3, 2))
            .take_while(|own| own.at < time + WINDOW.times(3, 2));
        near.map(|own| (own.weight * change.weight.signum()).max(0)).sum()
    }

    /// The first change after `time` that is expected because it came `days` before.
    fn next_after(&self, time: WallTime, days: i64) -> Option<Change> {
        let from = days_before(time, days);
        self.changes_after(from).take_while(|own| own.at <= from + HORIZON + WINDOW).find_map(
            |earlier| {
                let change = Change { at: days_before(earlier.at, -days), ..*earlier };
                let like = |days| self.like(change, days);
                let confirmed = match days {
                    // Last week it came on the day before and not on this one, as before a weekend.
                    1 if like(7) == 0 && like(8) > 0 => 0,
                    1 => like(2),
                    _ => like(6).max(like(14)),
                };
                let weight = change.weight.clamp(-confirmed, confirmed);
                (weight != 0).then_some(Change { weight, ..change })
            },
        )
    }

    /// Begins to expect the changes that are due within `lead`. Returns when to do so again.
    pub(in crate::policy::packing) fn advance(
        &mut self,
        lead: Span,
        now: WallTime,
    ) -> Option<WallTime> {
        if let Some(window) = self.window.take_if(|own| own.ends + WINDOW <= now) {
            self.close(&window);
        }
        if self.next_step.is_none_or(|at| at <= now || at > now + HORIZON) {
            self.changes.retain(|own| own.at > days_before(now, DAYS_REMEMBERED));
            let latest = self.has_changes().then_some(now + HORIZON.times(1, 2));
            self.next_step = self.step(lead, now).into_iter().chain(latest).min();
        }
        self.next_step
    }

    fn step(&mut self, lead: Span, now: WallTime) -> Option<WallTime> {
        self.planned_until = self.planned_until.clamp(now + WINDOW.times(-1, 1), now + lead);
        loop {
            let end = self.expected.as_ref().map(|own| own.change.at + WINDOW);
            if end.is_some_and(|end| end <= now || end > now + lead + WINDOW.times(2, 1)) {
                self.judge();
                continue;
            }
            let next =
                [1, 7].into_iter().filter_map(|days| self.next_after(self.planned_until, days));
            let Some(change) = next.min_by_key(|own| own.at) else { return end };
            let begin = change.at + (Span::ZERO - lead);
            if begin > now {
                return end.into_iter().chain([begin]).min();
            }
            self.planned_until = change.at;
            self.expect(change);
        }
    }

    fn expect(&mut self, change: Change) {
        match &mut self.expected {
            // The day and the week may both foretell one rise, so the two are not added up.
            Some(own) if (own.change.weight > 0) == (change.weight > 0) => {
                let weight = self.demand - own.before + change.weight;
                let further = if change.weight > 0 {
                    weight.max(own.change.weight)
                } else {
                    weight.min(own.change.weight)
                };
                own.change = Change { weight: further, ..change };
            }
            Some(own) if own.change.weight > 0 => {}
            _ => self.expected = Some(Expectation { change, before: self.demand, seen: 0 }),
        }
    }

    fn judge(&mut self) {
        if let Some(Expectation { change, seen, .. }) = self.expected.take() {
            self.misses = self.misses << 1 | u32::from(2 * seen < change.weight.abs());
        }
    }

    pub(super) fn is_trusted(&self) -> bool {
        (self.misses % (1 << OUTCOMES_JUDGED)).count_ones() <= MOST_MISSES
    }

    /// The weight by which demand is still to rise, or to fall if it is negative.
    pub(super) fn expected_change(&self) -> i64 {
        match self.expected.as_ref().filter(|_| self.is_trusted()) {
            Some(own) if own.change.weight > 0 => (own.change.weight - own.seen).max(0),
            Some(own) => own.change.weight,
            None => 0,
        }
    }

    pub(super) fn has_seen_a_change_twice(&self) -> bool {
        self.changes.iter().any(|&change| [1, 7].iter().any(|&days| self.like(change, days) > 0))
    }

    fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Instant;

    /// Each day has a burst in each hour for which `comes` holds. Returns, by day, how many bursts
    /// were expected.
    fn expected_by_day(days: i64, comes: impl Fn(i64, i64) -> bool) -> Vec<u32> {
        let mut forecast = Forecast::default();
        let mut expected = alloc::vec![0; days as usize];
        for minute in 0..days * 24 * 60 {
            let wall = WallTime::from_millis(minute * 60_000);
            let now = Now { instant: Instant::from_millis(wall.millis()), wall };
            let (day, hour) = (minute / (24 * 60), minute / 60 % 24);
            forecast.advance(Span::from_secs(120), wall);
            let weight = match minute % 60 {
                10 => 1000,
                30 => -1000,
                _ => continue,
            };
            expected[day as usize] += u32::from(weight > 0 && forecast.expected_change() > 0);
            if comes(day, hour) {
                forecast.count(weight, Span::ZERO, &RecentPods::default(), now);
            }
        }
        expected
    }

    #[test]
    fn weekends_are_learned_in_the_second_week() {
        let expected = expected_by_day(15, |day, hour| day % 7 < 5 && hour == 9);
        assert_eq!(expected, [0, 0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 1]);
    }

    #[test]
    fn a_forecast_that_keeps_missing_turns_itself_off_until_it_is_right_again() {
        let expected = expected_by_day(7, |day, _| day != 3);
        assert!(expected[2] == 24 && expected[3] <= 3 && expected[6] >= 20, "{expected:?}");
    }
}
