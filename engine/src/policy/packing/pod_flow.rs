//! What tells whether a launch can be delayed: how fast pods are ending, and how long they have waited.

use crate::checkpoint::{self, stored_as};
use crate::{Instant, PackingConfig, Span};

/// The pods that have ended on a group's nodes are counted over one to two of these.
const PERIOD: Span = Span::from_secs(5 * 60);
/// Fewer ended pods than this give no rate to go by.
const FEWEST_ENDS: u32 = 5;
/// Waiting that was saved, or overspent, is remembered for about so many pods.
const PODS_REMEMBERED: i64 = 1000;

/// The capacity that ending pods have freed on a group's nodes lately.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Turnover {
    since: Instant,
    /// The period that began at `since`.
    latest: Freed,
    previous: Freed,
}
stored_as!(struct Turnover => checkpoint::packing::Turnover { since, latest, previous });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Freed {
    pods: u32,
    weight: i64,
}
stored_as!(struct Freed => checkpoint::packing::Freed { pods, weight });

impl Turnover {
    fn as_of(&self, now: Instant) -> Self {
        match (now - self.since).millis() / PERIOD.millis() {
            0 => self.clone(),
            1 => {
                Self { since: self.since + PERIOD, latest: Freed::default(), previous: self.latest }
            }
            _ => Self { since: now, ..Self::default() },
        }
    }

    pub(super) fn count(&mut self, weight: i64, now: Instant) {
        *self = self.as_of(now);
        self.latest.pods = self.latest.pods.saturating_add(1);
        self.latest.weight = self.latest.weight.saturating_add(weight);
    }

    /// How long it takes, at this rate, for capacity of that weight to be freed.
    pub(super) fn time_to_free(&self, weight: i64, now: Instant) -> Option<Span> {
        let Self { since, latest, previous } = self.as_of(now);
        let freed = i128::from(latest.weight) + i128::from(previous.weight);
        let millis =
            i128::from(weight) * i128::from((now - since + PERIOD).millis()) / freed.max(1);
        let is_known = latest.pods.saturating_add(previous.pods) >= FEWEST_ENDS;
        millis.try_into().ok().filter(|_| is_known).map(Span::from_millis)
    }
}

/// The waiting that pods may still be asked to do. Each new pod adds `mean_wait_target`, and each
/// pending pod uses it up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WaitBudget {
    millis: i64,
    since: Instant,
}
stored_as!(struct WaitBudget => checkpoint::packing::WaitBudget { millis, since });

impl WaitBudget {
    pub(super) fn left(&self, pending: usize, now: Instant) -> i64 {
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
        let earned = target * i64::from(has_arrival);
        let most = target.saturating_mul(PODS_REMEMBERED);
        let millis = self.left(pending, now).saturating_add(earned).clamp(-most, most);
        *self = Self { millis, since: now };
    }
}
