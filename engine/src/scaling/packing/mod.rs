//! The `packing` policy: buy for the pods, and close what they do not need. `docs/reference/packing-policy.md`
//! describes it.
//!
//! A round has three steps. First each group sees to its `admission` and its `supply`. Then one
//! `planner` places what is `wanted` on the `rooms` of all groups and on their `offers`. Last, each
//! group carries out its part, keeps its `reserve`, and at a review does its `renewal` and `shrink`.

mod admission;
mod choice;
mod doubts;
mod memory;
mod offers;
mod patience;
mod planner;
mod renewal;
mod reserve;
mod rooms;
mod routing;
mod shrink;
mod spare;
mod supply;
mod templates;
mod unknown;
mod wanted;

use alloc::vec::Vec;

pub(crate) use memory::{NodeUse, PackingMemory, Supply};
pub(super) use reserve::scheduled_limits;
pub(crate) use rooms::Rooms;

use super::scan::{Scan, decision};
use crate::model::Name;
use crate::{Action, Config, Decision, Engine, Now, Reason, Span};
use offers::Offer;
use planner::Orders;

/// How often nodes are looked at for closing, while pods come and go.
const REVIEW_INTERVAL: Span = Span::from_secs(20);
/// A plan earns this much rest for each pending pod, so that a long queue cannot take all the time.
const REST_PER_POD_MS: i64 = 5;
const LONGEST_REST: Span = Span::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Check,
    Plan,
    Review,
    /// A review that also says where each group stands.
    Scan,
}

/// Does what is due of a round.
pub(crate) fn pack(engine: &mut Engine, is_scan: bool, now: Now, decisions: &mut Vec<Decision>) {
    let memory = &mut engine.memory.packing;
    if memory.arrivals_due.take_if(|at| *at <= now.instant).is_some()
        && (engine.groups.rooms.as_ref().is_some_and(|rooms| !rooms.pending.is_empty())
            || engine.memory.config.groups.iter().any(reserve::may_keep_headroom))
    {
        memory.next_plan = Some(now.instant);
    }
    let times = [&mut memory.next_check, &mut memory.next_plan, &mut memory.next_review];
    let due = times.map(|time| time.take_if(|at| *at <= now.instant).is_some());
    let depths = [Depth::Check, Depth::Plan, Depth::Review]
        .into_iter()
        .zip(due)
        .filter(|(_, is_due)| *is_due);
    let Some(depth) = is_scan.then_some(Depth::Scan).or(depths.map(|(depth, _)| depth).max())
    else {
        return;
    };
    if engine.groups.rooms.is_none() {
        return;
    }
    let stuck = core::mem::take(&mut engine.memory.packing.stuck);
    decisions.extend(stuck.iter().filter_map(|name| admission::stuck_pod(&engine.cluster, name)));
    let config = engine.memory.config.clone();
    // What is only pretended is never on order, so each round would repeat it.
    for is_dry in [false, true].into_iter().filter(|is_dry| is_scan || !(*is_dry || config.dry_run))
    {
        let groups = config
            .groups
            .iter()
            .enumerate()
            .filter(|(_, g)| g.packing().is_some() && g.dry_mode == is_dry);
        let positions = Vec::from_iter(groups.map(|(position, _)| position));
        if !positions.is_empty() {
            Round { engine, config: &config, positions, now, decisions }.run(depth);
        }
    }
}

struct Round<'a> {
    engine: &'a mut Engine,
    config: &'a Config,
    /// Of its groups in the config.
    positions: Vec<usize>,
    now: Now,
    decisions: &'a mut Vec<Decision>,
}

impl Round<'_> {
    fn with_group<T>(
        &mut self,
        position: usize,
        work: impl FnOnce(&mut Scan<'_>) -> T,
    ) -> Result<T, Reason> {
        self.engine.refresh_rooms(self.now.instant);
        let group = &self.config.groups[position];
        let mut scan = Scan::begin(self.engine, position, group, self.now, self.decisions)?;
        Ok(scan.within_mode(work))
    }

    fn run(mut self, mut depth: Depth) {
        for position in core::mem::take(&mut self.positions) {
            let checked = self.with_group(position, |scan| {
                if depth == Depth::Scan {
                    scan.give_back_doomed_nodes();
                    scan.remove_forced_nodes();
                    scan.retire_unready_nodes();
                    scan.close_full_nodes();
                    scan.untaint_for_missing_daemons();
                    scan.report_foreign_machines();
                }
                let has_failed = scan.watch_supply(depth == Depth::Scan);
                scan.admit_nodes() | has_failed
            });
            match checked {
                Ok(calls_for_a_plan) => {
                    self.positions.push(position);
                    depth = depth.max(if calls_for_a_plan { Depth::Plan } else { Depth::Check });
                }
                Err(reason) if depth == Depth::Scan => {
                    self.decisions.push(decision(
                        &self.config.groups[position],
                        Action::Hold(None),
                        reason,
                    ));
                }
                Err(_) => {}
            }
        }
        if depth > Depth::Check && !self.positions.is_empty() {
            self.plan(depth);
        }
    }

    fn plan(&mut self, depth: Depth) {
        let (now, is_review) = (self.now.instant, depth >= Depth::Review);
        let positions = self.positions.clone();
        let offers =
            positions.iter().filter_map(|&at| self.with_group(at, |scan| scan.offer(depth)).ok());
        let mut offers: Vec<Offer> = offers.collect();
        // One group's load may move to another's new node.
        let has_pods_to_place = wanted::is_anything_wanted(self.engine)
            || offers.iter().any(|offer| !(offer.expiring.is_empty() && offer.retired.is_empty()));
        for offer in offers.iter_mut().filter(|offer| has_pods_to_place || offer.headroom.is_some())
        {
            let _ = self.with_group(offer.position, |scan| scan.describe(offer));
        }
        let mut outcome = planner::plan(self.engine, offers, now);
        self.put_off_buying(&mut outcome);
        self.tell_of_unserved(core::mem::take(&mut outcome.unserved));
        for (offer, orders) in outcome.groups {
            let _ = self.with_group(offer.position, |scan| {
                scan.carry_out(&offer, &orders, depth);
                if is_review {
                    scan.engine.refresh_rooms(now);
                    scan.renew(&offer, &orders);
                    scan.shrink(&offer, &orders);
                    scan.stamp_as_packings();
                }
                if depth == Depth::Scan
                    && !scan.decided().iter().any(|d| !matches!(d.action, Action::Hold(Some(_))))
                {
                    scan.hold(scan.standing());
                }
            });
        }
        let pending =
            self.engine.groups.rooms.as_ref().map_or(0, |rooms| rooms.pending.len() as i64);
        let memory = &mut self.engine.memory.packing;
        memory.rests_until = now + Span::from_millis(pending * REST_PER_POD_MS).min(LONGEST_REST);
        if is_review {
            memory.last_review = now;
        }
    }

    fn tell_of_unserved(&mut self, unserved: Vec<Reason>) {
        let earlier = core::mem::take(&mut self.engine.memory.packing.told);
        for reason in unserved {
            let Reason::Unserved { pod, .. } = &reason else { continue };
            if !earlier.contains(pod) {
                let action = Action::Note(None);
                self.decisions.push(Decision {
                    id: None,
                    group: None,
                    action,
                    reason: reason.clone(),
                });
            }
            self.engine.memory.packing.told.insert(pod.clone());
        }
    }
}

impl Scan<'_> {
    fn carry_out(&mut self, offer: &Offer, orders: &Orders, depth: Depth) {
        for (name, reason) in &orders.reopened {
            self.open_again(name, reason.clone());
        }
        let reserve = self.reserve_to_buy(offer, orders);
        let count = orders.bought + reserve.as_ref().map_or(0, |(count, _)| *count);
        let reason = orders
            .cause
            .clone()
            .filter(|_| orders.bought > 0)
            .or(reserve.map(|(_, reason)| reason));
        let untaints = orders.reopened.iter().map(|(_, reason)| reason);
        self.count_move_attempts(untaints.chain(reason.iter().filter(|_| count > 0)));
        if let Some(reason) = reason.filter(|_| count > 0) {
            self.buy(count, reason);
            self.supply_mut().stands_in_for.clone_from(&orders.stands_in_for);
        }
        let hold = orders
            .limit
            .clone()
            .or(orders.awaited.clone().filter(|_| depth == Depth::Scan && count == 0))
            .or_else(|| reserve::unmeetable_headroom(offer));
        let code = hold.as_ref().map(|hold| Name::from(hold.code()));
        let is_new = core::mem::replace(&mut self.supply_mut().last_hold, code.clone()) != code;
        if let Some(hold) = hold.filter(|_| is_new || depth == Depth::Scan) {
            self.hold(hold);
        }
    }

    fn standing(&self) -> Reason {
        let closed = self.index().closed.len() as u32;
        Reason::RoomEnough { open: self.open(), closed, on_order: self.on_order() }
    }
}
