//! Tainting the nodes that a group does not need. The scheduler spreads pods over all schedulable
//! nodes, so none of them would empty by itself.

use alloc::collections::{BTreeMap, BinaryHeap};
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::super::relocation::workloads_on;
use super::super::scan::Scan;
use super::planner::Orders;
use super::rooms::{Class, Room, Size};
use crate::Reason;
use crate::model::{Name, PodPhase};

impl Scan<'_> {
    /// A node that could not be emptied stays schedulable, so that others can be drained onto it.
    pub(super) fn close_spare_nodes(&mut self, orders: &Orders) {
        let mut may_find_more = true;
        while core::mem::take(&mut may_find_more) {
            for (name, reason) in self.spare_nodes(orders) {
                let is_by_choice = self.open() <= self.max();
                match is_by_choice.then(|| self.objection_to_emptying(&name)).flatten() {
                    Some(objection) => {
                        self.put_off_moving(&name, objection);
                        may_find_more = true;
                    }
                    None => self.close(&name, reason),
                }
            }
            self.engine.refresh_rooms(self.now.instant);
        }
    }

    /// A pod that tolerates the taint can land on a node whose daemons a failed drain has evicted.
    /// It may wait for one of them, such as a CSI driver, and hold the node for ever.
    pub(super) fn untaint_for_missing_daemons(&mut self) {
        let tainted = self.rooms().idle_or_shut(self.position).filter(|room| {
            let is_sound = || self.record(&room.name).usage.is_sound;
            room.class == Class::Closed || (room.class == Class::Retired && is_sound())
        });
        let lacking =
            tainted.filter_map(|room| Some((&room.name, self.missing_daemon(&room.name)?)));
        let lacking = BTreeMap::from_iter(lacking.map(|(name, reason)| (name.clone(), reason)));
        for (name, reason) in lacking {
            if self.open() + self.on_order() < self.max() {
                self.open_again(&name, reason);
            }
        }
    }

    fn missing_daemon(&self, name: &Name) -> Option<Reason> {
        let mut pods = workloads_on(&self.engine.cluster, name);
        let pod = pods.find(|pod| pod.phase == PodPhase::Pending)?.full_name();
        let view = self.view(name);
        let daemon = self.daemon_without_a_pod(&view.emptied(), &self.daemon_pods_of(view))?;
        Some(Reason::DaemonMissing { pod, daemon })
    }

    /// Jobs that run end by themselves, so of those that run only replicas can object.
    fn objection_to_emptying(&mut self, name: &Name) -> Option<Reason> {
        if let Some(reason) = self.missing_daemon(name) {
            return Some(reason);
        }
        self.config.drain_after?;
        let pods = Vec::from_iter(workloads_on(&self.engine.cluster, name));
        pods.iter().find(|pod| pod.is_replica())?;
        let has_only_replicas = pods.iter().all(|pod| pod.is_replica());
        let protected = self.view(name).node().protection().map(|_| Reason::Protected);
        let count = pods.len() as u32;
        protected.or_else(|| self.blocker_among(name, true, |pod| pod.is_replica())).or_else(|| {
            let stranded = has_only_replicas && self.replica_without_room(name).is_some();
            stranded.then_some(Reason::PodsFitNowhereElse { pods: count })
        })
    }

    /// Free capacity is counted in pods of the group's average size.
    fn spare_nodes(&self, orders: &Orders) -> Vec<(Name, Reason)> {
        let (open, max, now) = (self.open(), self.max(), self.now.instant);
        let Some(typical) = orders.stock.typical_pod().or((open > max).then(Size::default)) else {
            return Vec::new();
        };
        let rooms = self.rooms().of_group(self.position).filter(|room| room.class == Class::Open);
        let (mut usable, mut room_left, mut lowest) = (0, 0, None::<&Room>);
        for room in rooms.clone() {
            (usable, room_left) = (usable + 1, room_left + room.free.copies_of(&typical));
            if lowest.is_none_or(|low| (room.rank, &room.name) < (low.rank, &low.name)) {
                lowest = Some(room);
            }
        }
        if room_left == 0 && open <= max {
            return Vec::new();
        }
        let rollouts = &self.engine.memory.rollouts;
        // Most reviews stop at the first node, so the others are ranked only if need be.
        let first = lowest.filter(|room| !rollouts.is_canary(&room.name));
        let rest = core::iter::once_with(|| {
            let others = rooms.filter(|room| first.is_none_or(|first| first.id != room.id));
            let mut ranked = BinaryHeap::from_iter(others.filter_map(|room| {
                Some(Reverse((
                    rollouts.is_canary(&room.name),
                    room.rank,
                    &room.name,
                    room.id?.index(),
                )))
            }));
            core::iter::from_fn(move || ranked.pop()).map(|Reverse((.., at))| &self.rooms().all[at])
        });
        let (mut closing, mut promised) = (Vec::new(), 0);
        for room in first.into_iter().chain(rest.flatten()) {
            let (name, pods, copies) =
                (&room.name, room.used.pods(), room.free.copies_of(&typical));
            if open <= max && self.record(name).usage.next_move > now && !room.is_empty() {
                continue;
            }
            // Jobs end and others come: with no room for some, the node would be wanted back at once.
            let successors = pods / if room.is_movable { 1 } else { 2 };
            let open = open - closing.len() as u32;
            if open <= max
                && (usable <= self.limits.min.max(1) || room_left - copies <= promised + successors)
            {
                break;
            }
            (room_left, promised) = (room_left - copies, promised + successors);
            let is_busy =
                orders.needed.contains(name) || self.record(name).usage.stays_open_until > now;
            let reason = match open > max {
                _ if !self.may_change(name) || self.view(name).node().exemption().is_some() => {
                    continue;
                }
                true => Reason::AboveMaximum { open, max },
                false if is_busy => continue,
                false => Reason::NotNeeded {
                    pods: pods as u32,
                    room_left: room_left.try_into().unwrap_or(u32::MAX),
                },
            };
            closing.push((name.clone(), reason));
            usable -= 1;
        }
        closing
    }
}
