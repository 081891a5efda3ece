//! A cloud that does not deliver: what is cancelled, and for how long the group is backed off.

use alloc::format;
use alloc::vec::Vec;

use super::PackingGroup;
use super::memory::GroupMemory;
use crate::executor::Intent;
use crate::model::Name;
use crate::view::{FEW_MACHINES, LateMachines};
use crate::{Instant, Reason, Span};

/// Each back-off in a row is twice as long as the one before.
#[derive(Clone, Copy)]
pub(super) struct BackOffRange {
    first: Span,
    longest: Span,
}

impl BackOffRange {
    pub(super) const fn seconds(first: i64, longest: i64) -> Self {
        Self { first: Span::from_secs(first), longest: Span::from_secs(longest) }
    }

    pub(super) fn after(self, earlier_back_offs: u32) -> Span {
        Span::from_millis(self.first.millis() << earlier_back_offs.min(16)).min(self.longest)
    }
}

/// A refusal may be only a race with another writer.
const AFTER_A_REFUSAL: BackOffRange = BackOffRange::seconds(5, 10 * 60);
const AFTER_A_STOCK_OUT: BackOffRange = BackOffRange::seconds(60, 10 * 60);
/// Each try costs money here.
pub(super) const AFTER_BAD_NODES: BackOffRange = BackOffRange::seconds(10 * 60, 3 * 3600);
const BAD_NODES_TOLERATED: u32 = 2;

impl GroupMemory {
    pub(super) fn is_backed_off(&self, now: Instant) -> bool {
        self.back_off.as_ref().is_some_and(|(until, _)| *until > now)
    }

    /// After bad nodes, the group launches one node at a time until one is good.
    pub(super) fn launches_one_at_a_time(&self) -> bool {
        self.bad_nodes > BAD_NODES_TOLERATED
    }

    pub(super) fn back_off_after_refusal(&mut self, cause: Name, now: Instant) {
        self.start_back_off(AFTER_A_REFUSAL, cause, now);
    }

    /// Returns the note that says so, unless the group is backed off already.
    fn start_back_off(&mut self, range: BackOffRange, cause: Name, now: Instant) -> Option<Intent> {
        if self.is_backed_off(now) {
            return None;
        }
        let remaining_ms = range.after(self.back_offs);
        self.back_offs += 1;
        self.back_off = Some((now + remaining_ms, cause.clone()));
        Some(Intent::Note(None, Reason::GroupBackedOff { remaining_ms, cause }))
    }

    pub(super) fn count_bad_node(&mut self, cause: Name, now: Instant) -> Option<Intent> {
        self.bad_nodes += 1;
        self.launches_one_at_a_time().then(|| self.start_back_off(AFTER_BAD_NODES, cause, now))?
    }
}

impl PackingGroup<'_> {
    /// Why the machines that the cloud has not launched are not to be waited for.
    pub(super) fn launch_failure_cause(&self) -> Option<Name> {
        let timeout = self.config.join_timeout;
        let is_late =
            self.own().short_since.is_some_and(|since| self.now.instant >= since + timeout);
        let late = || is_late.then(|| format!("it launched nothing within {timeout}").into());
        self.cloud().launch_failure().cloned().or_else(late)
    }

    pub(super) fn give_up_on_unlaunched(&mut self, is_scan: bool) -> Vec<Intent> {
        let cloud = self.cloud();
        let now = self.now.instant;
        let since = &mut self.own_mut().short_since;
        *since = (cloud.unlaunched() > 0).then(|| since.unwrap_or(now));
        let Some(cause) = self.launch_failure_cause().filter(|_| cloud.unanswered_writes == 0)
        else {
            return Vec::new();
        };
        let note = self.own_mut().start_back_off(AFTER_A_STOCK_OUT, cause.clone(), now);
        *self.needs_plan |= note.is_some();
        let reason = Reason::LaunchFailed { unfilled: cloud.cancellable(), cause };
        let cancel = (note.is_some() || is_scan).then_some(Intent::CancelLaunches(reason));
        note.into_iter().chain(cancel).collect()
    }

    /// Backs the group off for each launch that has newly failed to join, and terminates a few.
    pub(super) fn give_up_on_unjoined(&mut self) -> Vec<Intent> {
        let now = self.now.instant;
        let timeout = self.config.join_timeout;
        let times = self.cloud().unjoined_since.values().map(|&since| since + timeout);
        if let Some(due) = times.filter(|&due| due > now).min() {
            self.check_at(due);
        }
        let mut intents = Vec::new();
        if self.is_dry() {
            return intents;
        }
        let late = self.late_machines();
        let mut counted = core::mem::take(&mut self.own_mut().failed_launches);
        for (_, machine) in &late.failed {
            let next_try = counted.remove(machine);
            *self.needs_plan |= next_try.is_none();
            if next_try.is_none() {
                let cause = Name::from(format!("machine {machine} did not join within {timeout}"));
                intents.extend(self.own_mut().count_bad_node(cause.clone(), now));
                intents.extend(match self.packing.has_instance_types() {
                    true => self.back_off_machine(machine, &cause),
                    false => self.own_mut().start_back_off(AFTER_A_STOCK_OUT, cause, now),
                });
            }
            self.own_mut().failed_launches.insert(machine.clone(), next_try.unwrap_or(now));
        }
        let reason_to_keep = late.reason_to_keep(self);
        let are_kept = reason_to_keep.is_some();
        let were_kept = core::mem::replace(&mut self.own_mut().keeps_failed_launches, are_kept);
        intents.extend(reason_to_keep.filter(|_| !were_kept).map(|why| Intent::Note(None, why)));
        for machine in self.machines_to_terminate(&late, are_kept) {
            *self.needs_plan = true;
            self.own_mut().failed_launches.insert(machine.clone(), now + timeout);
            let reason = Reason::NeverJoined { machine: machine.clone(), timeout_ms: timeout };
            intents.push(Intent::TerminateMachine { machine, reason });
        }
        intents
    }

    fn machines_to_terminate(&self, late: &LateMachines, are_kept: bool) -> Vec<Name> {
        let cloud = self.cloud();
        let now = self.now.instant;
        if late.failed.is_empty() || self.removals_paused() || cloud.next_termination > now {
            return Vec::new();
        }
        // If more have failed than are missing, some Node has another provider ID than its machine,
        // and that machine may be at work.
        let joined = self.view.indexes.joined(&self.config.cloud_group);
        if late.failed.len() as u32 > cloud.reported.launched.saturating_sub(joined) {
            return Vec::new();
        }
        // Failed launches are kept until a launch joins, so a group at its maximum makes way for one.
        let must_make_way = !self.own().is_backed_off(now)
            && self.launchable() + self.launching() == 0
            && late.foreign.is_empty();
        let allowed = if are_kept { usize::from(must_make_way) } else { FEW_MACHINES };
        let machines = late.failed.iter().map(|(_, machine)| machine);
        let due = machines.filter(|machine| self.own().failed_launches[*machine] <= now);
        due.take(allowed.min(cloud.above_minimum() as usize)).cloned().collect()
    }
}
