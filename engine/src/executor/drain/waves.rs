//! The order in which pods leave a node, and how the time until a deadline is divided.

use crate::checkpoint::{self, stored_as};
use crate::model::Pod;
use crate::view::SYSTEM_NAMESPACE;
use crate::{Instant, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wave {
    Regular,
    /// Such as DNS, which the regular pods may need while they stop.
    System,
    /// Such as the CSI driver, which unmounts the others' volumes.
    Daemons,
}
stored_as!(enum Wave => checkpoint::executor::Wave { Regular, System, Daemons });

impl Wave {
    pub(super) fn of(pod: &Pod) -> Self {
        if pod.is_drained_as_daemon() {
            Self::Daemons
        } else if pod.namespace == SYSTEM_NAMESPACE {
            Self::System
        } else {
            Self::Regular
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Timetable {
    /// When each wave must have gone, in the order of [`Wave`].
    ends: [Instant; 3],
    /// Half of the time that the drain had when it began to evict.
    half: Span,
}
stored_as!(struct Timetable => checkpoint::executor::Timetable { ends, half });

impl Timetable {
    /// The later waves are left what their pods ask for, but at most `reserve` and half the time.
    pub(super) fn new<'a>(
        pods: impl Iterator<Item = &'a Pod>,
        reserve: Span,
        now: Instant,
        deadline: Instant,
    ) -> Self {
        let mut wanted = [0; 3];
        for pod in pods {
            let longest = &mut wanted[Wave::of(pod) as usize];
            *longest =
                pod.shape.rules.eviction.grace.max(Span::from_secs(1)).millis().max(*longest);
        }
        let [_, system, daemons] = wanted;
        let half = (deadline - now).millis().max(0) / 2;
        let both = system.saturating_add(daemons).min(reserve.millis()).min(half);
        let for_daemons = daemons.min((both / 2).max(both - system));
        let before = |millis: i64| deadline + Span::from_millis(-millis);
        Self { ends: [before(both), before(for_daemons), deadline], half: Span::from_millis(half) }
    }

    pub(super) fn end_of(&self, wave: Wave) -> Instant {
        self.ends[wave as usize]
    }

    /// The most that a pod of this wave may take, however early its turn comes.
    pub(super) fn longest_grace(&self, wave: Wave) -> Option<Span> {
        (wave != Wave::Regular).then_some(self.half)
    }
}
