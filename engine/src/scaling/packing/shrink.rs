//! Shrinking without killing: close what is not needed, move what can be moved, and remove what
//! has long been empty.

use alloc::vec::Vec;

use super::super::scan::{Mode, Scan, names};
use super::super::stuck::STUCK_AFTER;
use super::REVIEW_INTERVAL;
use super::offers::Offer;
use super::planner::Orders;
use super::renewal::TIME_TO_RUN_OUT;
use super::rooms::{Class, Room};
use crate::model::{Name, PACKING_STAMP};
use crate::record::{Mark, NodeRecord};
use crate::time::earlier;
use crate::{Instant, Reason, Span};

/// A node that is new or reopened is not closed for this long.
pub(super) const SHORTEST_STAY: Span = Span::from_secs(60);
/// A binding that was made just before a taint may show only after it.
const TIME_TO_SETTLE: Span = Span::from_secs(30);
/// After a node's pods have found no room elsewhere.
const MOVE_AGAIN_AFTER: Span = Span::from_secs(5 * 60);
const MOST_MOVES_TRIED: usize = 10;
/// Each idle node has a time of its own, and a review reads them all. So many are seen to together.
const REST_PER_NODE_MS: i64 = 20;

impl Scan<'_> {
    /// Of those that are idle or shut.
    pub(super) fn rooms_where(&self, is_wanted: impl Fn(&Room) -> bool) -> Vec<Room> {
        let mut rooms = Vec::from_iter(
            self.rooms().idle_or_shut(self.position).filter(|room| is_wanted(room)).cloned(),
        );
        rooms.sort_unstable_by(|a, b| (a.rank, &a.name).cmp(&(b.rank, &b.name)));
        rooms
    }

    pub(super) fn closed_for(&self, name: &Name) -> Option<Span> {
        Some(self.now.instant - self.record(name).closing_mark(self.config.dry_mode)?.since?)
    }

    fn review_at(&mut self, at: Instant) {
        let rest = Span::from_millis(
            self.rooms().count_idle_or_shut(self.position) as i64 * REST_PER_NODE_MS,
        );
        let at = at.max(self.now.instant + rest.min(REVIEW_INTERVAL));
        earlier(&mut self.engine.memory.packing.next_review, at);
    }

    pub(super) fn open_again(&mut self, name: &Name, reason: Reason) {
        if self.may_change(name) {
            self.reopen(name, reason);
            let now = self.now.instant;
            self.engine.change_record(name, |NodeRecord { usage, .. }| {
                usage.stays_open_until = now + SHORTEST_STAY;
                if core::mem::take(&mut usage.is_sound) {
                    (usage.is_retired, usage.reprieved_until) = (false, now + TIME_TO_RUN_OUT);
                }
            });
        }
    }

    fn time_to_settle(&self) -> Span {
        self.packing().empty_after.clamp(Span::from_secs(5), TIME_TO_SETTLE)
    }

    /// The closed nodes whose pods may be moved now: those that could be reopened, and the others.
    pub(super) fn movable_nodes(&self) -> (Vec<Name>, Vec<Name>) {
        let after = self
            .config
            .drain_after
            .filter(|_| !self.removals_paused() && self.spent_budget(true).is_none());
        let Some(after) = after else { return Default::default() };
        let mut rooms = self.rooms_where(|room| {
            room.is_movable && matches!(room.class, Class::Closed | Class::Retired)
        });
        rooms.retain(|room| {
            self.closed_for(&room.name)
                .is_some_and(|closed| closed >= after || room.class == Class::Retired)
                && self.record(&room.name).usage.next_move <= self.now.instant
                && self.view(&room.name).node().ready
                && self.view(&room.name).node().protection().is_none()
        });
        rooms.truncate(MOST_MOVES_TRIED);
        let is_free = |room: &Room| self.blocker(&room.name).is_none();
        let (closed, retired): (Vec<_>, Vec<_>) =
            rooms.into_iter().partition(|room| room.class == Class::Closed || !is_free(room));
        let names = |rooms: Vec<Room>| rooms.into_iter().map(|room| room.name).collect();
        (names(closed), names(retired))
    }

    pub(super) fn shrink(&mut self, offer: &Offer, orders: &Orders) {
        if self.removals_paused() {
            return;
        }
        self.move_pods(offer, orders);
        self.retire_nodes_of_stuck_pods(orders);
        self.engine.refresh_rooms(self.now.instant);
        let idle = self.rooms_where(|room| {
            room.class == Class::Retired || (room.class <= Class::Closed && room.is_empty())
        });
        self.restamp(&idle);
        let (retired, empty) = idle.into_iter().partition(|room| room.class == Class::Retired);
        self.clear_retired_nodes(retired);
        self.give_back_empty_nodes(empty, orders);
        self.engine.refresh_rooms(self.now.instant);
        self.close_spare_nodes(orders);
    }

    fn restamp(&mut self, rooms: &[Room]) {
        for Room { name, .. } in rooms.iter().filter(|room| room.is_empty()) {
            let mark = self.record(name).closing_mark(self.config.dry_mode);
            if let Some(value) =
                mark.filter(|mark| mark.since.is_none()).map(|mark| mark.value.clone())
            {
                self.close(name, Reason::UnreadableStamp { value });
            }
        }
    }

    fn move_pods(&mut self, offer: &Offer, orders: &Orders) {
        let (mut surplus, floor) = self.surplus(&orders.stock);
        for name in offer
            .vacating
            .iter()
            .chain(&offer.retired)
            .filter(|name| !orders.needed.contains(*name))
        {
            let (is_retired, pods) =
                (offer.retired.contains(name), self.view(name).workload_pods());
            let vacated =
                orders.vacated.iter().find(|(own, _)| own == name).map(|(_, is_ready)| *is_ready);
            // A budget may allow the drain later, but other blockers stay.
            let may_untaint =
                !self.record(name).usage.is_retired && self.open() + self.on_order() < self.max();
            if may_untaint && let Some(blocker) = self.blocker_among(name, false, |_| true) {
                self.open_again(name, blocker.clone());
                self.put_off_moving(name, blocker);
                continue;
            }
            let objection = match (self.blocker(name), vacated) {
                (Some(blocker), _) => blocker,
                // The nodes that its pods go to are being opened, or bought.
                (None, Some(false)) => {
                    self.review_at(self.now.instant + TIME_TO_SETTLE);
                    continue;
                }
                (None, Some(true)) if surplus < 0 => floor.clone(),
                (None, None) if !is_retired => Reason::PodsFitNowhereElse { pods },
                _ => {
                    surplus -= i64::from(!is_retired);
                    self.drain(name, Reason::Consolidated { pods });
                    continue;
                }
            };
            self.put_off_moving(name, objection);
        }
    }

    pub(super) fn put_off_moving(&mut self, name: &Name, objection: Reason) {
        self.hold_node(name, objection);
        let again = self.now.instant + MOVE_AGAIN_AFTER;
        self.engine.change_record(name, |record| {
            record.usage.next_move = again.max(record.usage.next_move)
        });
    }

    /// A busy node that was tainted under thresholds keeps its time, but gets packing's kind of value.
    pub(super) fn stamp_as_packings(&mut self) {
        let inherited = names(&self.index().closed).filter_map(|name| {
            let mark = self.record(name).closing_mark(false).filter(|mark| mark.since.is_some())?;
            let is_due = !mark.value.starts_with(PACKING_STAMP)
                && self.mode == Mode::Act
                && self.may_change(name)
                && self.view(name).workload_pods() > 0;
            let value = || alloc::format!("{PACKING_STAMP}{}", mark.value).into();
            is_due.then(|| (name.clone(), Mark { value: value(), is_packings: true, ..*mark }))
        });
        for (name, mark) in Vec::from_iter(inherited) {
            self.set_mark(&name, mark, Reason::PolicyChanged { to_packing: true });
        }
    }

    /// A pod that stays Terminating, say for a finalizer, would keep its node for ever.
    fn retire_nodes_of_stuck_pods(&mut self, orders: &Orders) {
        let (mut surplus, _) = self.surplus(&orders.stock);
        for name in self.nodes_with_overdue_pods() {
            let Some((pod, overdue_ms)) = self.stuck_pod(&name) else { continue };
            let reason = Reason::StuckTerminating { pod, overdue_ms };
            let may_go = overdue_ms >= STUCK_AFTER
                && surplus > 0
                && self.may_change(&name)
                && !orders.needed.contains(&name)
                && self.view(&name).node().protection().is_none();
            match may_go {
                _ if self.record(&name).usage.is_retired => {}
                true => {
                    surplus -= 1;
                    self.retire(&name, reason);
                }
                false => self.hold_node(&name, reason),
            }
        }
    }

    /// Whether a closed node's taint has been in force for long enough. If not, it is looked at then.
    fn has_settled(&mut self, name: &Name) -> bool {
        let (closed, enough) = (self.closed_for(name).unwrap_or_default(), self.time_to_settle());
        if closed < enough {
            self.review_at(self.now.instant + (enough - closed));
        }
        closed >= enough && self.may_change(name)
    }

    fn remove_unless_protected(&mut self, name: &Name, reason: Reason) {
        match self.view(name).node().protection() {
            Some(_) => self.hold_node(name, Reason::Protected),
            None => self.remove(name, reason),
        }
    }

    fn clear_retired_nodes(&mut self, retired: Vec<Room>) {
        for Room { name, is_movable, .. } in retired {
            let view = self.view(&name);
            // No kubelet is there to say that they have stopped.
            let is_dead = !view.node().ready && self.judge().workloads_left(view) == 0;
            let is_dead = is_dead || self.holds_only_stuck_pods(&name);
            match view.workload_pods() {
                // Trying to move its pods gives the reason.
                1.. if !is_dead
                    && is_movable
                    && view.node().ready
                    && self.config.drain_after.is_some() => {}
                pods if pods > 0 && !is_dead => self.hold_node(&name, Reason::RunsOut { pods }),
                pods if self.has_settled(&name) => self
                    .remove_unless_protected(&name, Reason::RetiredAndEmpty { stuck_pods: pods }),
                _ => {}
            }
        }
    }

    /// Those that have been empty for longest go first. One that a reserve needs starts its time again.
    fn give_back_empty_nodes(&mut self, mut empty: Vec<Room>, orders: &Orders) {
        let (now, after_ms) = (self.now.instant, self.packing().empty_after);
        let (mut surplus, reserve) = self.surplus(&orders.stock);
        let has_others = self.rooms().has_open_room_in_use(self.position);
        empty.retain(|room| {
            !orders.needed.contains(&room.name)
                && self.view(&room.name).node().exemption().is_none()
        });
        empty.sort_by_key(|room| self.engine.memory.rollouts.is_canary(&room.name));
        let mut over_the_cap = self.index().machines().saturating_sub(self.max());
        // The minimum is of open nodes, so a closed one must not be kept in place of one of those.
        let mut closable = self.open().saturating_sub(self.limits.min);
        for Room { name, class, .. } in empty {
            let is_kept = (self.engine.memory.rollouts.is_canary(&name) && has_others)
                || (class == Class::Open && closable == 0);
            if surplus <= 0 || is_kept {
                if class == Class::Closed {
                    self.hold_node(&name, reserve.clone());
                }
                self.engine
                    .memory
                    .records
                    .get_mut(&name)
                    .into_iter()
                    .for_each(|record| record.usage.empty_since = Some(now));
                self.engine.change_record(&name, |_| ());
                continue;
            }
            surplus -= 1;
            closable -= u32::from(class == Class::Open);
            let since = self.record(&name).usage.empty_since.unwrap_or(now);
            let end = if over_the_cap > 0 { now } else { since + after_ms };
            over_the_cap = over_the_cap.saturating_sub(1);
            let (reason, closing) =
                (Reason::Idle { empty_ms: now - since, after_ms }, end - self.time_to_settle());
            match class {
                Class::Open if now < closing => self.review_at(closing),
                Class::Open if self.may_change(&name) => {
                    self.close(&name, reason);
                    self.review_at(now + self.time_to_settle());
                }
                Class::Open => {}
                _ if now < end => self.review_at(end),
                _ if self.has_settled(&name) => self.remove_unless_protected(&name, reason),
                _ => {}
            }
        }
    }
}
