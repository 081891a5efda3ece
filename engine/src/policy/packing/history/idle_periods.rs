//! How long empty nodes went unused. A terminated node's period ends at the launch that it would
//! have saved, so the periods do not depend on how long nodes were kept.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::{Instant, Span};

const PERIODS_REMEMBERED: usize = 64;
/// No node goes sooner than this anyway.
const SHORTEST_PERIOD: Span = Span::from_secs(5);
/// No learned setting keeps an empty node for longer.
pub const LONGEST_KEEP: Span = Span::from_secs(3600);
/// To terminate a node and launch another within this time is to flap.
const FLAP_TIME: Span = Span::from_secs(10 * 60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IdlePeriods {
    /// The oldest first.
    periods: VecDeque<IdlePeriod>,
    /// The last terminated node was soon needed again.
    has_flapped: bool,
}
stored_as!(struct IdlePeriods => checkpoint::history::IdlePeriods { periods, has_flapped });

#[derive(Clone, Debug, PartialEq, Eq)]
struct IdlePeriod {
    since: Instant,
    /// The node's.
    weight: i64,
    /// `None` while no pod has needed the terminated node.
    length: Option<Span>,
}
stored_as!(struct IdlePeriod => checkpoint::history::IdlePeriod { since, weight, length });

impl IdlePeriods {
    fn push(&mut self, period: IdlePeriod) {
        if self.periods.len() >= PERIODS_REMEMBERED {
            self.periods.pop_front();
        }
        self.periods.push_back(period);
    }

    /// A node that has been empty `since` has got a pod.
    pub(in crate::policy::packing) fn count_reuse(&mut self, since: Instant, now: Instant) {
        if now - since > SHORTEST_PERIOD {
            self.push(IdlePeriod { since, weight: 0, length: Some(now - since) });
        }
    }

    pub(in crate::policy::packing) fn count_termination(
        &mut self,
        since: Instant,
        weight: i64,
        now: Instant,
    ) {
        self.has_flapped &= now - since < FLAP_TIME;
        self.push(IdlePeriod { since, weight, length: None });
    }

    /// Nodes of this `weight` are launched for pending pods. A far larger node would not have been
    /// kept for them.
    pub(in crate::policy::packing) fn count_launches(&mut self, mut weight: i64, now: Instant) {
        let mut is_first = true;
        for period in self.periods.iter_mut().rev().filter(|own| own.length.is_none()) {
            if period.weight / 3 > weight {
                continue;
            }
            weight -= period.weight;
            period.length = Some(now - period.since);
            if core::mem::take(&mut is_first) {
                self.has_flapped = now - period.since < FLAP_TIME;
            }
        }
    }

    pub(super) fn time_against_flapping(&self) -> Option<Span> {
        self.has_flapped.then_some(FLAP_TIME)
    }

    /// The time to keep nodes that would have cost least, if a launch costs as much as `launch` idle.
    pub(super) fn best_keep(&self, launch: Span, now: Instant) -> Span {
        let known = self
            .periods
            .iter()
            .map(|own| (own.length.unwrap_or(now - own.since), own.length.is_some()));
        let mut periods = Vec::from_iter(known);
        periods.sort_unstable();
        let mut best = (Span::ZERO, Span::ZERO);
        let mut gain_of_shorter = Span::ZERO;
        for (at, &(length, has_ended)) in periods.iter().enumerate() {
            gain_of_shorter =
                gain_of_shorter - length + if has_ended { launch } else { Span::ZERO };
            // The next period may be longer than all that were seen.
            let gain = gain_of_shorter - length.times((periods.len() - at) as i64, 1);
            if has_ended && length <= LONGEST_KEEP && gain > best.0 {
                best = (gain, length);
            }
        }
        best.1.times(5, 4).min(LONGEST_KEEP)
    }

    /// In how many periods a pod came within `time`, and of how many that is known.
    pub(super) fn reused_within(&self, time: Span, now: Instant) -> (u32, u32) {
        let reused =
            self.periods.iter().filter(|own| own.length.is_some_and(|length| length <= time));
        let known =
            self.periods.iter().filter(|own| own.length.is_some() || now - own.since >= time);
        (reused.count() as u32, known.count() as u32)
    }
}
