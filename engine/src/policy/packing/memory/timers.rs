//! When the next rounds are due, and for which groups.

use alloc::collections::BTreeMap;

use crate::checkpoint::{self, stored_as};
use crate::model::Name;
use crate::time::earlier;
use crate::{Instant, Span};

/// How much a round does. Each depth includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    /// Starting nodes and failed launches.
    Check,
    /// A plan, if pods that the group could serve are still pending.
    PlanForPods,
    /// Launches and untaints.
    Plan,
    /// Replacements and scale-downs.
    Review,
    /// Unhealthy and interrupted nodes, and a hold that says where each group stands.
    Scan,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timers {
    of_all: RoundTimes,
    by_group: BTreeMap<Name, RoundTimes>,
    /// The earliest time in `by_group`, which is asked for after every event.
    next_of_any_group: Option<Instant>,
}
stored_as!(struct Timers => checkpoint::packing::Timers {
    of_all, by_group, next_of_any_group,
});

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct RoundTimes {
    next_check: Option<Instant>,
    next_plan_for_pods: Option<Instant>,
    next_plan: Option<Instant>,
    next_review: Option<Instant>,
    last_review: Instant,
    /// Until then the group's last plan stands, and events cause no other.
    no_plan_before: Instant,
}
stored_as!(struct RoundTimes => checkpoint::packing::RoundTimes {
    next_check, next_plan_for_pods, next_plan, next_review, last_review, no_plan_before,
});

impl RoundTimes {
    fn earliest(&self) -> Option<Instant> {
        Instant::earliest([
            self.next_check,
            self.next_plan_for_pods,
            self.next_plan,
            self.next_review,
        ])
    }

    fn set(&mut self, depth: Depth, at: Instant) {
        let timer = match depth {
            Depth::Check => &mut self.next_check,
            Depth::PlanForPods => &mut self.next_plan_for_pods,
            Depth::Plan => &mut self.next_plan,
            Depth::Review | Depth::Scan => &mut self.next_review,
        };
        earlier(timer, at);
    }

    fn take_due(&mut self, now: Instant) -> impl Iterator<Item = Depth> + use<> {
        let take =
            |timer: &mut Option<Instant>, depth| timer.take_if(|at| *at <= now).map(|_| depth);
        let review = take(&mut self.next_review, Depth::Review);
        if review.is_some() {
            self.last_review = now;
        }
        let check = take(&mut self.next_check, Depth::Check);
        let for_pods = take(&mut self.next_plan_for_pods, Depth::PlanForPods);
        [check, for_pods, take(&mut self.next_plan, Depth::Plan), review].into_iter().flatten()
    }
}

impl Timers {
    pub(crate) fn earliest(&self) -> Option<Instant> {
        Instant::earliest([self.of_all.earliest(), self.next_of_any_group])
    }

    pub(crate) fn set_for_all(&mut self, depth: Depth, at: Instant) {
        self.of_all.set(depth, at);
    }

    pub(crate) fn set(&mut self, group: &Name, depth: Depth, at: Instant) {
        self.change(group, |own| own.set(depth, at));
        earlier(&mut self.next_of_any_group, at);
    }

    /// For a plan that an event has made due, and that can wait while the last one stands.
    pub(crate) fn set_after_pause(&mut self, group: &Name, depth: Depth, soonest: Instant) {
        self.set(group, depth, soonest.max(self.no_plan_before(group)));
    }

    pub(crate) fn no_plan_before(&self, group: &Name) -> Instant {
        self.by_group.get(group).map_or(Instant::ZERO, |own| own.no_plan_before)
    }

    pub(crate) fn pause_plans(&mut self, group: &Name, until: Instant) {
        self.change(group, |own| own.no_plan_before = until);
    }

    /// The group is to be reviewed `gap` after its last review, but not before `soonest`.
    pub(crate) fn review_after(&mut self, group: &Name, gap: Span, soonest: Instant) {
        let of_all = self.of_all.last_review;
        let at = self.change(group, |own| {
            let at = (own.last_review.max(of_all) + gap).max(soonest);
            own.set(Depth::Review, at);
            at
        });
        earlier(&mut self.next_of_any_group, at);
    }

    pub(crate) fn review_all_after(&mut self, gap: Span, soonest: Instant) {
        self.of_all.set(Depth::Review, (self.of_all.last_review + gap).max(soonest));
    }

    fn change<T>(&mut self, group: &Name, change: impl FnOnce(&mut RoundTimes) -> T) -> T {
        match self.by_group.get_mut(group) {
            Some(own) => change(own),
            None => change(self.by_group.entry(group.clone()).or_default()),
        }
    }

    /// Tells `is_due` of each depth that is due for one group, or with `None` for all.
    pub(crate) fn take_due(
        &mut self,
        is_scan: bool,
        now: Instant,
        mut is_due: impl FnMut(Option<&Name>, Depth),
    ) {
        if is_scan {
            self.of_all.last_review = now;
            is_due(None, Depth::Scan);
        }
        self.of_all.take_due(now).for_each(|depth| is_due(None, depth));
        if self.next_of_any_group.take_if(|at| *at <= now).is_none() {
            return;
        }
        for (name, own) in &mut self.by_group {
            if own.earliest().is_some_and(|at| at <= now) {
                own.take_due(now).for_each(|depth| is_due(Some(name), depth));
            }
            self.next_of_any_group = Instant::earliest([self.next_of_any_group, own.earliest()]);
        }
    }

    pub(crate) fn retain_groups(&mut self, is_kept: impl Fn(&Name) -> bool) {
        self.by_group.retain(|name, _| is_kept(name));
    }
}
