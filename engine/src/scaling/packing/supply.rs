//! A cloud that does not deliver: what is cancelled, and for how long the group is left alone.

use alloc::format;
use alloc::vec::Vec;

use super::super::scan::{Mode, Scan, decision};
use super::super::unjoined::{A_FEW, LateMachines};
use super::Supply;
use super::rooms::Rooms;
use crate::model::Name;
use crate::time::earlier;
use crate::{Action, Decision, Engine, Instant, Packing, Reason, Span};

/// The first back-off, and the longest. Each in a row doubles it.
type Patience = (Span, Span);
/// A refusal may be only a race with another writer.
const AFTER_A_REFUSAL: Patience = (Span::from_secs(5), Span::from_secs(10 * 60));
const AFTER_A_STOCK_OUT: Patience = (Span::from_secs(60), Span::from_secs(10 * 60));
/// Trying again costs money here.
pub(crate) const AFTER_BAD_NODES: Patience = (Span::from_secs(10 * 60), Span::from_secs(3 * 3600));
const BAD_NODES_TOLERATED: u32 = 2;
/// Machines that never joined are terminated a few at a time, this far apart.
const BETWEEN_TERMINATIONS: Span = Span::from_secs(60);

pub(super) fn doubled((first, longest): Patience, times: u32) -> Span {
    Span::from_millis(first.millis() << times.min(16)).min(longest)
}

impl Supply {
    /// Returns for how long, unless it is backed off already.
    fn back_off(&mut self, patience: Patience, cause: Name, now: Instant) -> Option<Span> {
        if self.back_off.as_ref().is_some_and(|(until, _)| *until > now) {
            return None;
        }
        let length = doubled(patience, self.strikes);
        (self.strikes, self.back_off) = (self.strikes + 1, Some((now + length, cause)));
        Some(length)
    }

    /// After bad nodes, one at a time is bought until one is good.
    pub(super) fn is_on_trial(&self) -> bool {
        self.bad_nodes > BAD_NODES_TOLERATED
    }
}

impl Engine {
    pub(crate) fn purchase_refused(&mut self, purchase: &Decision, cause: &Name, now: Instant) {
        let group =
            self.memory.config.groups.iter().find(|g| Some(&g.name) == purchase.group.as_ref());
        if let Some(memory) = group
            .filter(|g| g.packing().is_some())
            .and_then(|g| self.memory.groups.get_mut(&g.name))
        {
            memory.supply.back_off(AFTER_A_REFUSAL, cause.clone(), now);
            self.call_for_plan_now(now);
        }
    }
}

impl Scan<'_> {
    pub(super) fn packing(&self) -> &Packing {
        self.config.packing().expect("only groups that pack come here")
    }

    pub(super) fn rooms(&self) -> &Rooms {
        self.engine.groups.rooms.as_ref().expect("there are rooms while a group packs")
    }

    pub(super) fn supply(&self) -> &Supply {
        &self.memory().supply
    }

    pub(super) fn supply_mut(&mut self) -> &mut Supply {
        &mut self.memory_mut().supply
    }

    fn start_back_off(&mut self, patience: Patience, cause: Name) -> bool {
        let now = self.now.instant;
        let length = self.supply_mut().back_off(patience, cause.clone(), now);
        length
            .inspect(|&remaining_ms| {
                self.note(None, Reason::GroupBackedOff { remaining_ms, cause })
            })
            .is_some()
    }

    pub(super) fn count_bad_node(&mut self, cause: Name) {
        self.supply_mut().bad_nodes += 1;
        if self.supply().is_on_trial() {
            self.start_back_off(AFTER_BAD_NODES, cause);
        }
    }

    /// Returns whether an order has been given up on.
    pub(super) fn watch_supply(&mut self, is_scan: bool) -> bool {
        self.give_up_on_launches(is_scan) | self.give_up_on_machines()
    }

    /// Why the machines that the cloud has not launched are not to be waited for.
    pub(super) fn launch_trouble(&self) -> Option<Name> {
        let timeout = self.config.join_timeout;
        let is_late =
            self.supply().short_since.is_some_and(|since| self.now.instant >= since + timeout);
        self.cloud()
            .launch_failure()
            .cloned()
            .or(is_late.then(|| format!("it launched nothing within {timeout}").into()))
    }

    fn give_up_on_launches(&mut self, is_scan: bool) -> bool {
        let (cloud, now) = (self.cloud(), self.now.instant);
        let (desired, to) = (cloud.desired, cloud.reported.launched.max(cloud.reported.min));
        let (is_short, is_settled) =
            (cloud.reported.launched < desired, cloud.unanswered_writes == 0);
        let since = &mut self.supply_mut().short_since;
        *since = is_short.then(|| since.unwrap_or(now));
        let Some(cause) = self.launch_trouble().filter(|_| is_settled) else { return false };
        let is_news = self.start_back_off(AFTER_A_STOCK_OUT, cause.clone());
        if to < desired && (is_news || is_scan) && !self.removals_paused() {
            self.resize(to, Reason::LaunchFailed { unfilled: desired - to, cause });
        }
        is_news
    }

    /// Returns whether a launch has newly failed, or one that had is being terminated.
    fn give_up_on_machines(&mut self) -> bool {
        let (now, timeout) = (self.now.instant, self.config.join_timeout);
        let times = self.cloud().unjoined_since.values().map(|&since| since + timeout);
        if let Some(due) = times.filter(|&due| due > now).min() {
            earlier(&mut self.engine.memory.packing.next_check, due);
        }
        if self.mode != Mode::Act {
            return false;
        }
        let late = LateMachines::of(self.engine, self.config, now);
        let mut counted = core::mem::take(&mut self.supply_mut().unjoined);
        let mut is_news = false;
        for (_, machine) in &late.failed {
            let next_try = counted.remove(machine);
            if next_try.is_none() {
                let cause = Name::from(format!("machine {machine} did not join within {timeout}"));
                self.count_bad_node(cause.clone());
                self.start_back_off(AFTER_A_STOCK_OUT, cause);
                is_news = true;
            }
            self.supply_mut().unjoined.insert(machine.clone(), next_try.unwrap_or(now));
        }
        let allowed = self.terminations_allowed(&late);
        self.terminate_failed_launches(&late, allowed) | is_news
    }

    fn terminations_allowed(&mut self, late: &LateMachines) -> usize {
        let reason = late.reason_to_keep(self.engine, self.position);
        let were_kept =
            core::mem::replace(&mut self.supply_mut().keeps_failed_launches, reason.is_some());
        let Some(reason) = reason else { return A_FEW };
        if !were_kept {
            self.note(None, reason);
        }
        // Only a launch that joins ends this state, so a group at its maximum makes way for one.
        let now = self.now.instant;
        let may_launch = self.supply().back_off.as_ref().is_none_or(|(until, _)| *until <= now);
        let is_full = self.room_to_buy() == 0 && self.on_order() == 0;
        usize::from(may_launch && is_full && late.foreign.is_empty())
    }

    fn terminate_failed_launches(&mut self, late: &LateMachines, allowed: usize) -> bool {
        let (now, timeout_ms) = (self.now.instant, self.config.join_timeout);
        let reported = &self.cloud().reported;
        // With more, some Node has another provider id than its machine, and may be at work.
        let missing =
            reported.launched.saturating_sub(self.engine.groups.joined(&self.config.cloud_group));
        if late.failed.len() as u32 > missing || self.cloud().next_termination > now {
            return false;
        }
        let machines = late.failed.iter().map(|(_, machine)| machine);
        let due = machines.filter(|machine| self.supply().unjoined[*machine] <= now);
        let mut has_terminated = false;
        for machine in Vec::from_iter(due.take(allowed)) {
            if self.objection_to_any_removal().is_some() {
                break;
            }
            self.supply_mut().unjoined.insert(machine.clone(), now + timeout_ms);
            let action = Action::RemoveMachine {
                machine: machine.clone(),
                cloud_group: self.config.cloud_group.clone(),
            };
            let reason = Reason::NeverJoined { machine: machine.clone(), timeout_ms };
            let mut request = decision(self.config, action, reason);
            self.cloud_mut().begin_write(-1);
            self.cloud_mut().next_termination = now + BETWEEN_TERMINATIONS;
            self.engine.memory.requests.issue(&mut request, now);
            self.push(request);
            has_terminated = true;
        }
        has_terminated
    }
}
