//! Nodes that are closed for good: old ones, stand-ins that are no longer needed, and dead ones.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::super::health::FEWEST_FAILING_TOGETHER;
use super::super::index::size;
use super::super::relocation::workloads_on;
use super::super::scan::{Mode, Scan, names};
use super::offers::Offer;
use super::planner::Orders;
use super::rooms::Class;
use crate::model::Name;
use crate::record::Phase;
use crate::{Reason, Span};

/// At most one in so many of the open nodes is being replaced at a time.
const RENEWED_SHARE: u32 = 10;
const STAND_IN_STAYS: Span = Span::from_secs(15 * 60);
/// How long a group that cannot buy does without a retired node, in the hope that it runs empty.
/// A node that is then reopened stays for as long.
pub(super) const TIME_TO_RUN_OUT: Span = Span::from_secs(3600);

/// After so many launches or untaints for one node's pods it is left alone for an hour, and after
/// each few more for a day.
const FIRST_MOVE_ATTEMPTS: u32 = 8;
const LATER_MOVE_ATTEMPTS: u32 = 3;
const LONGEST_PAUSE: Span = Span::from_secs(24 * 3600);

impl Scan<'_> {
    /// The scheduler or the cloud may keep undoing a plan to empty a node, and each try costs.
    pub(super) fn count_move_attempts<'r>(&mut self, reasons: impl Iterator<Item = &'r Reason>) {
        let nodes = reasons.filter_map(|reason| match reason {
            Reason::PodsDisplaced { node, .. } | Reason::ReplacesOld { node } => Some(node),
            _ => None,
        });
        for node in BTreeSet::from_iter(nodes.filter(|_| self.mode == Mode::Act)) {
            let Some(record) = self.engine.memory.records.get_mut(node) else { continue };
            let usage = &mut record.usage;
            usage.move_attempts += 1;
            let pause = match usage.move_attempts.checked_sub(FIRST_MOVE_ATTEMPTS) {
                Some(0) => TIME_TO_RUN_OUT,
                Some(later) if later % LATER_MOVE_ATTEMPTS == 0 => LONGEST_PAUSE,
                _ => continue,
            };
            usage.next_move = self.now.instant + pause;
            usage.reprieved_until = usage.next_move;
        }
    }

    pub(super) fn retire(&mut self, name: &Name, reason: Reason) {
        let is_sound =
            matches!(reason, Reason::NodeTooOld { .. } | Reason::StandInNotNeeded { .. });
        if self.record(name).phase(self.view(name).node(), self.config.dry_mode) == Phase::Open {
            self.close(name, reason);
        }
        self.engine.change_record(name, |record| {
            (record.usage.is_retired, record.usage.is_sound) = (true, is_sound)
        });
    }

    /// The fullest first. The emptiest is left out for a while, or a full group would never rotate.
    pub(super) fn recallable_nodes(&self) -> Vec<Name> {
        let mut rooms = self.rooms_where(|room| {
            room.class == Class::Retired && !room.is_empty() && {
                let record = self.record(&room.name);
                record.usage.is_sound && !record.is_full && self.view(&room.name).node().ready
            }
        });
        if rooms.first().is_some_and(|room| self.closed_for(&room.name) < Some(TIME_TO_RUN_OUT)) {
            rooms.remove(0);
        }
        rooms.into_iter().rev().map(|room| room.name).collect()
    }

    fn overdue_age(&self, name: &Name) -> Option<Reason> {
        let (age_ms, max_age_ms) =
            (self.now.instant - self.record(name).born, self.config.max_node_age?);
        (age_ms > max_age_ms).then(|| Reason::NodeTooOld { node: name.clone(), age_ms, max_age_ms })
    }

    /// The group that the node stood in for sells again, as far as is known.
    fn needless_stand_in(&self, name: &Name) -> Option<Reason> {
        let group = self.record(name).usage.stands_in_for.clone()?;
        let supply = &self.engine.memory.groups.get(&group)?.supply;
        let sells = supply.back_off.as_ref().is_none_or(|(until, _)| *until <= self.now.instant)
            && !supply.is_on_trial();
        let (record, now) = (self.record(name), self.now.instant);
        // Any other runs empty by itself.
        let is_in_use = record.usage.is_lively(now)
            || workloads_on(&self.engine.cluster, name).any(|pod| pod.is_replica());
        (sells && is_in_use && now >= record.born + STAND_IN_STAYS)
            .then_some(Reason::StandInNotNeeded { group })
    }

    fn may_expire(&self, name: &Name) -> bool {
        self.may_change(name)
            && self.record(name).usage.admitted.is_some()
            && self.view(name).node().protection().is_none()
            && self.record(name).usage.reprieved_until <= self.now.instant
            && !self.engine.memory.rollouts.is_canary(name)
    }

    /// The oldest first.
    pub(super) fn expiring_nodes(&self) -> Vec<(Name, Reason)> {
        let others_have_failed =
            self.engine.memory.groups.values().any(|memory| memory.supply.back_off.is_some());
        if (self.config.max_node_age.is_none() && !others_have_failed) || self.removals_paused() {
            return Vec::new();
        }
        // At its minimum it needs a launch of its own first, and its maximum may leave no way to one.
        let cannot_launch = self.room_to_buy() + self.on_order() == 0;
        let is_at_both_limits = cannot_launch && self.open() <= self.limits.min;
        if is_at_both_limits && !self.index().closed.is_empty() {
            return Vec::new();
        }
        let due = names(&self.index().open).filter_map(|name| {
            // Only an old node may go before its replacement is there.
            let as_stand_in = || self.needless_stand_in(name).filter(|_| !is_at_both_limits);
            let reason = self.overdue_age(name).or_else(as_stand_in)?;
            self.may_expire(name).then(|| (name.clone(), reason))
        });
        // The room that was found for their load is not yet taken, and must not be counted twice.
        let handing_over = names(&self.index().closed).filter(|name| {
            let usage = &self.record(name).usage;
            usage.is_retired && usage.empty_since.is_none() && usage.is_lively(self.now.instant)
        });
        let share = (self.open() / RENEWED_SHARE).max(1) as usize;
        due.take(share.saturating_sub(handing_over.count())).collect()
    }

    pub(super) fn renew(&mut self, offer: &Offer, orders: &Orders) {
        for (name, reason) in &offer.expiring {
            let usable = self.open().saturating_sub(offer.unusable);
            let is_replaced = !orders.unreplaced.contains(name) && usable > self.limits.min;
            // At its maximum or the cap a group cannot buy first, so it gives one node back at a time.
            let is_capped = orders.affordable == Some(0)
                || (offer.may_buy == 0 && matches!(offer.limit, Reason::AtMaximum { .. }));
            let must_go_first = is_capped
                && matches!(reason, Reason::NodeTooOld { .. })
                && orders.bought + offer.on_order + offer.unusable == 0
                && self.index().closed.is_empty()
                && self.index().draining.is_empty();
            if (is_replaced || must_go_first) && self.may_change(name) {
                self.retire(name, reason.clone());
            }
        }
        if self.config.max_node_age.is_some() {
            let closed =
                self.rooms().idle_or_shut(self.position).filter(|room| room.class == Class::Closed);
            let old = closed
                .filter(|room| !orders.needed.contains(&room.name))
                .filter_map(|room| Some((room.name.clone(), self.overdue_age(&room.name)?)));
            for (name, reason) in Vec::from_iter(old) {
                self.retire(&name, reason);
            }
        }
    }

    /// Many at once point to a fault that new nodes would not mend, and that may pass.
    pub(super) fn retire_unready_nodes(&mut self) {
        let (index, packing) = (self.index(), self.packing());
        let failed = names(&index.unready).filter(|name| {
            let record = self.record(name);
            record.doom.is_none()
                && (record.usage.admitted.is_some() || record.mark.is_some())
                && !record.usage.is_retired
        });
        let failed = Vec::from_iter(failed.cloned());
        let (unhealthy, sampled, limit_percent) =
            (failed.len() as u32, size(&index.all), packing.max_unready_percent);
        if unhealthy >= FEWEST_FAILING_TOGETHER && 100 * unhealthy > limit_percent * sampled {
            return self.hold(Reason::FailingTogether {
                unready: unhealthy,
                nodes: sampled,
                limit_percent,
            });
        }
        let grace_ms = packing.unready_after;
        for name in &failed {
            let unready_ms =
                self.now.instant - self.record(name).unready_since.unwrap_or(self.now.instant);
            if unready_ms >= grace_ms && self.may_change(name) && !self.view(name).node().cordoned {
                self.retire(name, Reason::Unhealthy { unready_ms, grace_ms });
            }
        }
    }
}
