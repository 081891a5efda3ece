//! When a purchase is put off: while a burst is still arriving, and while pods end so fast that
//! the queue will be gone before a new node could be there.

use serde::{Deserialize, Serialize};

use super::Round;
use super::planner::Outcome;
use crate::time::earlier;
use crate::{Instant, PackingConfig, Reason, Span};

/// What has ended on a group's nodes is counted over one to two of these.
const PERIOD: Span = Span::from_secs(5 * 60);
/// Fewer ends than this are no rate to go by.
const FEWEST_ENDS: u32 = 5;
/// Waiting that was saved, or overspent, is remembered for about so many pods.
const PODS_REMEMBERED: i64 = 1000;

/// The room that pods have left on a group's nodes lately.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Turnover {
    since: Instant,
    /// Pods and their worth, in the period that began then and in the one before.
    periods: [(u32, i64); 2],
}

impl Turnover {
    fn as_of(&self, now: Instant) -> Self {
        match (now - self.since).millis() / PERIOD.millis() {
            0 => self.clone(),
            1 => Self { since: self.since + PERIOD, periods: [(0, 0), self.periods[0]] },
            _ => Self { since: now, ..Self::default() },
        }
    }

    pub(super) fn count(&mut self, worth: i64, now: Instant) {
        *self = self.as_of(now);
        let (pods, sum) = self.periods[0];
        self.periods[0] = (pods.saturating_add(1), sum.saturating_add(worth));
    }

    /// How long it takes, at this rate, for room of that worth to be left.
    fn time_to_free(&self, worth: i64, now: Instant) -> Option<Span> {
        let Self { since, periods: [latest, earlier] } = self.as_of(now);
        let freed = i128::from(latest.1) + i128::from(earlier.1);
        let millis = i128::from(worth) * i128::from((now - since + PERIOD).millis()) / freed.max(1);
        let is_known = latest.0.saturating_add(earlier.0) >= FEWEST_ENDS;
        millis.try_into().ok().filter(|_| is_known).map(Span::from_millis)
    }
}

/// Each new pod adds the target to it, and each pending pod draws on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct WaitBudget {
    millis: i64,
    since: Instant,
}

impl WaitBudget {
    fn left(&self, pending: usize, now: Instant) -> i64 {
        self.millis.saturating_sub((now - self.since).millis().saturating_mul(pending as i64))
    }

    /// `pending` pods have waited since the last call.
    pub(super) fn settle(
        &mut self,
        pending: usize,
        has_arrival: bool,
        config: &PackingConfig,
        now: Instant,
    ) {
        let target = config.mean_wait_target.millis();
        let (earned, most) =
            (target * i64::from(has_arrival), target.saturating_mul(PODS_REMEMBERED));
        let millis = self.left(pending, now).saturating_add(earned).clamp(-most, most);
        *self = Self { millis, since: now };
    }
}

impl Round<'_> {
    /// Only what is bought for pending pods is ever put off.
    pub(super) fn put_off_buying(&mut self, outcome: &mut Outcome) {
        let (config, now) = (&self.config.packing, self.now.instant);
        let pending = self.engine.groups.rooms.as_ref().map_or(0, |rooms| rooms.pending.len());
        let memory = &mut self.engine.memory;
        let quiet = memory
            .packing
            .last_arrival
            .map(|last| last + Span::from_millis(config.batch_window.millis() / 4));
        let has_budget = memory.packing.wait_budget.left(pending, now) > 0;
        for (offer, orders) in &mut outcome.groups {
            let group = &self.config.groups[offer.position];
            let Some(supply) = memory.groups.get_mut(&group.name).map(|memory| &mut memory.supply)
            else {
                continue;
            };
            let since = supply.put_off_since.take().unwrap_or(now);
            let Some(Reason::PodsNeedRoom { pod, .. }) = &orders.cause else { continue };
            if orders.bought == 0 || orders.is_urgent || self.config.dry_run {
                continue;
            }
            let patience_end = since + config.patience;
            let room_ms = supply.turnover.time_to_free(orders.waiting_worth, now);
            let room_ms = room_ms.filter(|&time| has_budget && now + time < patience_end);
            let batch_end = since + (config.max_batch_window - config.batch_window);
            let until = match (room_ms, quiet) {
                (Some(room_ms), _) => {
                    orders.limit = Some(Reason::RoomIsComing { pod: pod.clone(), room_ms });
                    patience_end - room_ms
                }
                (None, Some(quiet)) if quiet.min(batch_end) > now => {
                    orders.awaited = Some(Reason::Batching { pod: pod.clone() });
                    quiet.min(batch_end)
                }
                _ => continue,
            };
            (supply.put_off_since, orders.bought) = (Some(since), 0);
            earlier(&mut memory.packing.next_plan, until);
        }
    }
}
