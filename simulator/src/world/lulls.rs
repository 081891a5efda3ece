//! Skips the scans of a long idle period, which in a sparse trace are most of the work.

use ebbtide_engine::{Instant, Now, Span};

use super::World;

const SHORTEST_IDLE_PERIOD: Span = Span::from_secs(3600);
/// Trying a skip costs about as much as this many scans, and one more for every few objects.
const SHORTEST_SKIP: i64 = 16;
const OBJECTS_PER_SCAN: usize = 4;

impl World<'_> {
    /// Moves on to a scan before `end` and before anything else happens, if nothing is lost by that.
    pub(super) fn leap_over_a_lull(&mut self, end: Instant) {
        let has_more = self.waiting.alive > 0
            || self.arrivals.next_time().is_some()
            || self.scenario.duration.is_some();
        let controller = &self.controller;
        // A recording has every scan, and a queue is watched for stalling.
        if self.now - controller.quiet_since < SHORTEST_IDLE_PERIOD
            || self.waiting.queued > 0
            || !has_more
            || self.observer.wants_events()
            || self.faults.are_scripted
        {
            return;
        }
        // A timer that the autoscaler has set beyond its next scan cannot be seen, so all are waited out.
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
        let Some(timer) = controller.timer else { return };
        let first = Now { instant: timer, wall: self.scenario.start + (timer - Instant::ZERO) };
        let until = self.next_instant_of_the_world().map_or(end, |next| next.min(end));
        let fewest =
            SHORTEST_SKIP + ((self.pods.len() + self.nodes.len()) / OBJECTS_PER_SCAN) as i64;
        match self.controller.autoscaler.skip_idle_scans(first, until, fewest) {
            Some(skipped) => {
                self.controller.timer = Some(skipped.next_scan);
                self.controller.events += skipped.scans;
                self.advance_to(skipped.last_scan);
            }
            None => self.controller.quiet_since = self.now,
        }
    }
}
