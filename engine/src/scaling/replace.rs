//! Nodes that the cloud is about to take: replace them now, and give them back once they are empty.
//!
//! A cloud group makes up for a lost machine by itself, but only afterwards. Ending the doomed one
//! ourselves lowers the desired size again, so that it is not replaced twice.

use alloc::vec::Vec;

use super::load::Load;
use super::scan::{Scan, names};
use crate::model::{Name, NoticeKind, SCALE_DOWN_TAINT, Urgency};
use crate::record::Doom;
use crate::{Decision, Engine, Now, Reason, Span};

const DYING_TAKES: Span = Span::from_secs(60);

/// How a doomed node came to be looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tidings {
    /// It was capacity until this very event, so nobody has replaced it.
    Fresh,
    /// It may have been replaced already, by this process or another.
    Known,
    /// Only its pods or the time have changed.
    None,
}

/// Acts on a doomed node at once, in each group that has it.
pub(crate) fn serve_doomed(
    engine: &mut Engine,
    name: &Name,
    tidings: Tidings,
    now: Now,
    decisions: &mut Vec<Decision>,
) {
    let config = engine.memory.config.clone();
    for position in Vec::from_iter(engine.positions_of(name)) {
        let group = &config.groups[position];
        if group.dry_mode {
            continue;
        }
        let Ok(mut scan) = Scan::begin(engine, position, group, now, decisions) else { continue };
        scan.within_mode(|scan| {
            if tidings != Tidings::None {
                scan.replace(name, tidings);
            }
            scan.give_back(name);
        });
    }
}

impl Scan<'_> {
    pub(super) fn give_back_doomed_nodes(&mut self) {
        for name in Vec::from_iter(names(&self.index().doomed).cloned()) {
            self.give_back(&name);
            self.keep_hard_deadline(&name);
        }
    }

    /// A notice that may come to nothing does not put off a closed node's end.
    fn keep_hard_deadline(&mut self, name: &Name) {
        let (record, view) = (self.record(name), self.view(name));
        let is_certain = record.doom.as_ref().is_some_and(|doom| {
            matches!(doom.kind, NoticeKind::Preemption | NoticeKind::Termination)
        });
        let is_kept = view.node().cordoned || view.node().protection().is_some();
        let age = record.closing_mark(self.config.dry_mode).and_then(|mark| self.age_of(mark));
        let cause = age.and_then(|age| self.cause_to_drain(age, view.workload_pods()));
        if let Some(reason @ Reason::HardDeadline { .. }) = cause
            && !is_certain
            && !is_kept
        {
            self.drain(name, reason);
        }
    }

    fn give_back(&mut self, name: &Name) {
        let (record, view) = (self.record(name), self.view(name));
        let Some(doom) =
            record.doom.as_ref().filter(|_| self.may_change(name) && !record.is_draining)
        else {
            return;
        };
        let (kind, pods, node) = (doom.kind, view.workload_pods(), view.node());
        let is_due = match (kind, doom.urgency) {
            // Removing it would lower the desired size, and its agent needs the Node to the end.
            _ if doom.is_replaced_by_the_cloud() => false,
            (NoticeKind::Preemption, _) => {
                let late_by = doom
                    .deadline
                    .map(|deadline| self.now.instant - deadline)
                    .filter(|&late| late >= Span::ZERO);
                // A machine that has outlived its notice may be at work again.
                let is_dying =
                    late_by.is_some_and(|late| pods == 0 || late < DYING_TAKES || !node.ready);
                !node.has_rebooted_since_its_notice() && (is_dying || (doom.drained && pods == 0))
            }
            (NoticeKind::Rebalance, _) => pods == 0 && self.spent_budget(false).is_none(),
            // It will come back, and is kept unless it was on its way out anyway.
            (_, Urgency::Imminent) => {
                pods == 0 && doom.drained && node.taint(SCALE_DOWN_TAINT).is_some()
            }
            _ => {
                pods == 0
                    && node.taint(SCALE_DOWN_TAINT).is_some()
                    && self.spent_budget(false).is_none()
            }
        };
        if is_due && !node.cordoned && node.protection().is_none() {
            match self.objection_to_any_removal() {
                Some(objection) => self.hold_node(name, objection),
                // The cloud will not wait with a preemption, so the controller does not either.
                None if kind != NoticeKind::Preemption
                    && self.await_load_balancers(name).is_some() => {}
                None => {
                    let was_full = self.room_to_buy() == 0;
                    self.request_removal(name, Reason::Doomed { kind, pods });
                    if was_full {
                        self.replace(name, Tidings::Known);
                    }
                }
            }
        }
    }

    /// Makes up for one node, whatever the cool-down, unless the group would only shrink again.
    fn replace(&mut self, name: &Name, tidings: Tidings) {
        if self.config.packing().is_some() {
            return self.engine.call_for_plan_now(self.now.instant);
        }
        let (thresholds, serving) =
            (self.config.thresholds(), self.open().saturating_add(self.on_order()));
        let mut capacity = self.index().capacity.clone();
        capacity.add_times(
            &self.view(name).node().allocatable,
            i32::try_from(self.on_order()).unwrap_or(i32::MAX),
        );
        let demand = self.demand();
        let load = Load::highest_of_kinds(
            thresholds,
            &demand,
            &capacity,
            &self.view(name).node().allocatable,
        );
        let (usage, pods) = (load.usage(), self.view(name).workload_pods() + self.pending_pods());
        // If its group wants another in its place, that one is on order already.
        let is_released =
            self.record(name).doom.as_ref().is_some_and(Doom::is_replaced_by_the_cloud);
        let is_needed = serving < self.limits.min
            || (serving == 0 && pods > 0)
            || match tidings {
                Tidings::Fresh if !is_released => {
                    !load.is_below(thresholds.upper_percent)
                        || self.pod_without_room(name).is_some()
                }
                _ => load.is_above(thresholds.scale_up_percent),
            };
        match self.group_sickness() {
            Some(reason) if is_needed => self.hold(reason),
            None if is_needed => {
                self.add_one(&Reason::ReplacesDoomed { node: name.clone(), usage })
            }
            _ => self.hold_node(name, Reason::ReplacementNotNeeded { usage }),
        }
    }
}
