//! What the engine believes of a cloud group: its last report, with our writes since then.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use super::launches::RequestedLaunches;
use crate::checkpoint::{self, stored_as};
use crate::model::{CloudGroup, Name, OfferingReport};
use crate::{Instant, Now, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CloudGroupState {
    pub reported: Arc<CloudGroup>,
    /// The desired size, with our writes applied.
    pub desired: u32,
    pub unanswered_writes: u32,
    /// The scale-ups since the cloud last launched a machine.
    pub unfilled_scale_ups: u32,
    /// How many launched machines have no Node, and since when that number has been the same.
    pub unjoined: Option<(u32, Instant)>,
    /// How many launched machines are no longer expected to join.
    pub given_up: u32,
    /// When each machine that has no Node was launched, or else first reported.
    pub unjoined_since: BTreeMap<Name, Instant>,
    /// No machine is terminated for never joining before this time.
    pub next_termination: Instant,
    pub requested: RequestedLaunches,
}
stored_as!(struct CloudGroupState => checkpoint::view::CloudGroupState {
    reported, desired, unanswered_writes, unfilled_scale_ups, unjoined, given_up, unjoined_since,
    next_termination, requested,
});

impl CloudGroupState {
    pub(crate) fn report(&mut self, group: Arc<CloudGroup>, now: Now) {
        let since = |machine: &Name| {
            let first_report = self.unjoined_since.get(machine).copied().unwrap_or(now.instant);
            let launch = group.launch_times.get(machine);
            launch.map_or(first_report, |&time| now.instant_of(time).min(first_report))
        };
        self.unjoined_since = group.unjoined.iter().map(|m| (m.clone(), since(m))).collect();
        // A report that is read while a write is under way may or may not include the write.
        if self.unanswered_writes == 0 {
            self.desired = group.desired;
        }
        if group.launched > self.reported.launched || group.launched >= self.desired {
            self.unfilled_scale_ups = 0;
        }
        self.requested.report(group.offerings.as_deref());
        self.reported = group;
    }

    pub(crate) fn offerings(&self) -> Option<&OfferingReport> {
        self.reported.offerings.as_deref()
    }

    /// Assumes that a write will change the desired size by `change`.
    pub(crate) fn begin_write(&mut self, change: i64) {
        self.desired = u32::try_from(i64::from(self.desired) + change).unwrap_or(0);
        self.unanswered_writes += 1;
        if change > 0 {
            self.unfilled_scale_ups += 1;
            self.unjoined = None;
        }
    }

    /// `refused` is the change of size that did not happen after all.
    pub(crate) fn end_write(&mut self, refused: Option<i64>) {
        self.unanswered_writes = self.unanswered_writes.saturating_sub(1);
        if let Some(change) = refused {
            self.desired = u32::try_from(i64::from(self.desired) - change).unwrap_or(0);
            self.unfilled_scale_ups = self.unfilled_scale_ups.saturating_sub(u32::from(change > 0));
        }
    }

    /// Why the cloud cannot launch what it was asked for, if its report is up to date.
    pub(crate) fn launch_failure(&self) -> Option<&Name> {
        let is_current = self.unanswered_writes == 0 && self.desired == self.reported.desired;
        self.reported.launch_failure.as_ref().filter(|_| is_current && self.unlaunched() > 0)
    }

    /// The part of the desired size that the cloud has not launched.
    pub(crate) fn unlaunched(&self) -> u32 {
        self.desired.saturating_sub(self.reported.launched)
    }

    /// How far the desired size can be lowered without terminating a machine.
    pub(crate) fn cancellable(&self) -> u32 {
        self.unlaunched().min(self.above_minimum())
    }

    pub(crate) fn above_minimum(&self) -> u32 {
        self.desired.saturating_sub(self.reported.min)
    }

    /// A machine that never joins would otherwise count as launching for ever. Capacity that the
    /// cloud has not launched is not given up on, since asking for more would not help.
    /// The `foreign` machines are late already, however new this process is.
    pub(crate) fn give_up_on_late_machines(
        &mut self,
        joined: u32,
        foreign: u32,
        timeout: Span,
        now: Instant,
    ) {
        let unjoined = self.reported.launched.min(self.desired).saturating_sub(joined);
        let since = self.unjoined.filter(|(count, _)| *count == unjoined).map_or(now, |(_, t)| t);
        self.unjoined = Some((unjoined, since));
        self.given_up = if now - since >= timeout {
            unjoined
        } else {
            self.given_up.max(foreign).min(unjoined)
        };
    }
}
