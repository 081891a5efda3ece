//! How fast pods come or go, and what they are like.

use alloc::collections::VecDeque;

use crate::checkpoint::{self, stored_as};
use crate::policy::packing::size::Size;
use crate::{Instant, Span};

/// Pods are counted over one to two of these.
const PERIOD: Span = Span::from_secs(5 * 60);
/// Fewer pods than this give no rate to go by.
const FEWEST_PODS: i64 = 5;
const PODS_REMEMBERED: usize = 64;
const FEWEST_BURSTS: i64 = 32;
/// Pods that come no further apart than this are one burst.
pub(super) const TOGETHER: Span = Span::from_secs(1);

/// The requests of the pods that have come, or gone, lately.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodFlow {
    since: Instant,
    /// The period that began at `since`.
    latest: Size,
    previous: Size,
}
stored_as!(struct PodFlow => checkpoint::history::PodFlow { since, latest, previous });

impl PodFlow {
    fn as_of(&self, now: Instant) -> Self {
        match (now - self.since).millis() / PERIOD.millis() {
            0 => self.clone(),
            1 => {
                Self { since: self.since + PERIOD, latest: Size::default(), previous: self.latest }
            }
            _ => Self { since: now, ..Self::default() },
        }
    }

    pub(in crate::policy::packing) fn count(&mut self, pod: &Size, now: Instant) {
        *self = self.as_of(now);
        self.latest.add(pod, 1);
    }

    /// The pods' sum, and the time over which they were counted.
    pub(in crate::policy::packing) fn lately(&self, now: Instant) -> (Size, Span) {
        let Self { since, mut latest, previous } = self.as_of(now);
        latest.add(&previous, 1);
        (latest, now - since + PERIOD)
    }

    pub(super) fn has_a_rate(&self, now: Instant) -> bool {
        self.lately(now).0.pods() >= FEWEST_PODS
    }

    /// How long it takes, at this rate, for pods of that weight to pass.
    pub(in crate::policy::packing) fn time_for(&self, weight: i64, now: Instant) -> Option<Span> {
        let (sum, time) = self.lately(now);
        self.has_a_rate(now).then(|| time.times(weight, sum.weight()))
    }
}

/// The last pods that have come, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecentPods {
    pods: VecDeque<(Instant, Size)>,
}
stored_as!(struct RecentPods => checkpoint::history::RecentPods { pods });

impl RecentPods {
    pub(super) fn count(&mut self, pod: Size, now: Instant) {
        if self.pods.len() >= PODS_REMEMBERED {
            self.pods.pop_front();
        }
        self.pods.push_back((now, pod));
    }

    pub(in crate::policy::packing) fn sizes(&self) -> impl DoubleEndedIterator<Item = &Size> {
        self.pods.iter().map(|(_, size)| size)
    }

    pub(in crate::policy::packing) fn mean_weight(&self) -> Option<i64> {
        self.sizes().map(Size::weight).sum::<i64>().checked_div(self.pods.len() as i64)
    }

    /// The mean time between pods, over far longer than a [`PodFlow`] counts. One large burst is no
    /// sign of another, so pods that came together count as one. `None` if too few have come.
    pub(super) fn burst_interval(&self, now: Instant) -> Option<Span> {
        let times = self.pods.iter().map(|(at, _)| *at);
        let pairs = times.clone().zip(times.skip(1));
        let gaps = pairs.filter(|&(earlier, later)| later - earlier > TOGETHER).count() as i64;
        let (oldest, _) = self.pods.front()?;
        (gaps >= FEWEST_BURSTS).then(|| (now - *oldest).times(1, gaps))
    }

    /// The mean time from one pod to the next.
    pub(in crate::policy::packing) fn interval(&self, now: Instant) -> Option<Span> {
        let (oldest, _) = self.pods.front()?;
        Some((now - *oldest).times(1, self.pods.len() as i64).max(Span::from_millis(1)))
    }
}
