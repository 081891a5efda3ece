//! Passes over the scans of a long lull, which in a sparse trace are most of the work.
//!
//! After an hour in which the engine has heard and done nothing, all that is left to it are
//! deadlines, and what is due stays due. So if a copy of it finds nothing to do at a later scan, it
//! would have found nothing at those between.

use ebbtide_engine::{Action, Decision, Event, Instant, Now, Span};

use super::World;

const SHORTEST_LULL: Span = Span::from_secs(3600);
/// A copy costs about as much as this many scans, and one more for every few objects.
const SHORTEST_LEAP: i64 = 16;
const OBJECTS_PER_SCAN: usize = 4;
/// What one scan only notes down shows in the next.
const SCANS_TRIED: i64 = 3;

impl World<'_> {
    /// Whether a decision of a scan says only what the last scan said.
    pub(super) fn is_old_news(&self, decision: &Decision) -> bool {
        match (&decision.action, &decision.group) {
            (Action::Hold(None), Some(group)) => {
                let code = decision.reason.code();
                self.controller.standing_holds.iter().any(|(own, old)| own == group && *old == code)
            }
            (action, _) => matches!(action, Action::SetTimer(_)),
        }
    }

    /// Moves on to a scan before `end` and before anything else happens, if nothing is lost by that.
    pub(super) fn leap_over_a_lull(&mut self, end: Instant) {
        let has_more = self.waiting.alive > 0
            || self.arrivals.next_time().is_some()
            || self.scenario.duration.is_some();
        let controller = &self.controller;
        // A recording has every scan, and a queue is watched for stalling.
        if self.now - controller.quiet_since < SHORTEST_LULL
            || self.waiting.queued > 0
            || !has_more
            || self.observer.wants_events()
            || self.faults.are_scripted
        {
            return;
        }
        // A timer that the engine has set beyond its next scan cannot be seen, so all are waited out.
        let groups =
            controller.config.groups.iter().filter_map(|group| Some((group, group.packing()?)));
        let timers = groups
            .map(|(group, own)| own.empty_after.max(own.admission_timeout).max(group.join_timeout));
        let longest = timers.fold(self.packing_patience(), Span::max);
        if self.now - controller.quiet_since <= longest
            || self.now <= self.hazards.unsettled_until
            || self.awaits_a_rollout()
        {
            return;
        }
        let Some(first) = controller.timer.filter(|&timer| controller.engine.is_scan_due(timer))
        else {
            return;
        };
        let interval = controller.config.scan_interval;
        let next = self.next_instant_of_the_world().map_or(end, |next| next.min(end));
        let shortest =
            SHORTEST_LEAP + ((self.pods.len() + self.nodes.len()) / OBJECTS_PER_SCAN) as i64;
        let mut scans = ((next - first).millis() - 1) / interval.millis();
        while scans >= shortest {
            let (time_of, mut copy) = (
                |scan: i64| first + Span::from_millis(scan * interval.millis()),
                self.controller.engine.clone(),
            );
            let is_idle = (scans + 1 - SCANS_TRIED..=scans).map(time_of).all(|instant| {
                let wall = self.scenario.start + (instant - Instant::ZERO);
                let decisions = copy.handle(Now { instant, wall }, Event::Timer);
                decisions.iter().all(|decision| self.is_old_news(decision))
                    && copy.timer() == Some(instant + interval)
            });
            if is_idle {
                (self.controller.timer, self.controller.engine) = (copy.timer(), copy);
                self.controller.events += scans as u64 + 1;
                return self.advance_to(time_of(scans));
            }
            scans /= 2;
        }
        self.controller.quiet_since = self.now;
    }
}
