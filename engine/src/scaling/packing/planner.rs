//! Places what is wanted: on open nodes, then closed ones, then those on order, then new ones.
//! All of it happens in a [`Trial`], so that each pod is judged beside those placed before it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::super::relocation::workloads_on;
use super::doubts::TIME_TO_BE_SCHEDULED;
use super::memory::Doubt;
use super::offers::Offer;
use super::reserve::Stock;
use super::rooms::{Class, Room, Rooms, Size, Tally};
use super::wanted::{self, Batch, Origin};
use crate::lookup::Lookup;
use crate::model::{Name, Pod, Price, SCALE_DOWN_TAINT, Uid};
use crate::placement::{Probe, Trial};
use crate::record::NodeRecord;
use crate::time::earlier;
use crate::{Config, Engine, Instant, NodeView, Reason};

/// No plan tells of more batches than this.
const MOST_UNSERVED: usize = 20;

/// What a plan asks of one group.
#[derive(Clone, Debug, Default)]
pub(super) struct Orders {
    pub reopened: Vec<(Name, Reason)>,
    pub bought: u32,
    /// Of the purchase.
    pub cause: Option<Reason>,
    /// Some of it is for displaced pods, and is never put off.
    pub is_urgent: bool,
    /// Of the pods that it has placed on nodes that are not there yet.
    pub waiting_worth: i64,
    pub stands_in_for: Option<Name>,
    /// How many of the nodes on order the plan has filled.
    pub claimed: u32,
    /// What kept pods from getting a node.
    pub limit: Option<Reason>,
    /// Set if pods wait for nodes that are on order.
    pub awaited: Option<Reason>,
    /// The nodes on which it has placed a pod.
    pub needed: BTreeSet<Name>,
    /// Expiring nodes whose replacement is not there yet.
    pub unreplaced: BTreeSet<Name>,
    /// Nodes whose pods all fit on others that are open already, or will be.
    pub vacated: Vec<(Name, bool)>,
    pub stock: Stock,
    /// As it would be if no node were vacated, which is never a reason for a launch.
    pub stock_before_moves: Stock,
    /// How many more nodes the cap on spending allows.
    pub affordable: Option<u32>,
}

pub(super) struct Outcome {
    pub groups: Vec<(Offer, Orders)>,
    pub unserved: Vec<Reason>,
}

/// Why a pod has no place.
pub(super) enum Shortfall {
    /// The group of this offer would have served, but for a limit.
    Limited(usize, Reason),
    Unserved(Name),
}

pub(super) struct Planner<'a> {
    pub trial: Trial<'a>,
    pub config: &'a Config,
    pub records: &'a Lookup<Name, NodeRecord>,
    pub rooms: &'a mut Rooms,
    /// The only rooms that may hold any of the plan's pods. In a full pool they are few.
    roomy: Vec<usize>,
    /// Whether any of its pods has a rule that reads other pods.
    has_peer_rules: bool,
    /// The rooms that have been changed, as they were.
    undo: Vec<(usize, Room)>,
    pub offers: &'a [Offer],
    /// By offer.
    pub orders: Vec<Orders>,
    pub spending: Price,
    /// By batch and offer, whether its pods could ever go to a new node.
    pub suits: BTreeMap<usize, Vec<bool>>,
    pub doubts: &'a mut BTreeMap<Uid, Doubt>,
    unserved: Vec<Reason>,
    left_to_thresholds: BTreeSet<Uid>,
    pub now: Instant,
}

pub(super) fn plan(engine: &mut Engine, offers: Vec<Offer>, now: Instant) -> Outcome {
    engine.refresh_rooms(now);
    let batches = wanted::batches(engine, &offers, now);
    let spending = super::choice::spending(engine);
    let nominated = Vec::from_iter(engine.nominated_pods().cloned());
    let Engine { cluster, memory, groups, .. } = engine;
    let Some(rooms) = &mut groups.rooms else {
        return Outcome { groups: Vec::new(), unserved: Vec::new() };
    };
    if !memory.packing.doubts.is_empty() {
        let firsts = BTreeSet::from_iter(batches.iter().map(|batch| &batch.pods[0].uid));
        memory.packing.doubts.retain(|uid, doubt| {
            firsts.contains(uid) || (doubt.is_running && cluster.pod(uid).is_some())
        });
    }
    let vacating = offers.iter().flat_map(|offer| &offer.vacating);
    let moving = vacating.flat_map(|name| workloads_on(cluster, name));
    let pods = Vec::from_iter(batches.iter().map(|batch| &batch.pods[0]).chain(moving));
    let least = pods.iter().map(|pod| Size::of(pod)).reduce(Size::least);
    let mut planner = Planner {
        roomy: least.map(|least| rooms.that_may_hold(&least)).unwrap_or_default(),
        has_peer_rules: pods.iter().any(|pod| pod.shape.rules.reads_other_pods()),
        trial: Trial::new(cluster),
        config: &memory.config,
        records: &memory.records,
        rooms,
        undo: Vec::new(),
        offers: &offers,
        orders: offers.iter().map(|_| Orders::default()).collect(),
        spending,
        suits: BTreeMap::new(),
        doubts: &mut memory.packing.doubts,
        unserved: Vec::new(),
        left_to_thresholds: BTreeSet::new(),
        now,
    };
    for pod in &nominated {
        planner.hold_capacity_for(pod);
    }
    planner.run(&batches);
    let left_to_thresholds = core::mem::take(&mut planner.left_to_thresholds);
    let (orders, unserved) =
        (core::mem::take(&mut planner.orders), core::mem::take(&mut planner.unserved));
    planner.undo_rooms(0);
    drop(planner);
    if offers.iter().any(|offer| !memory.config.groups[offer.position].dry_mode) {
        memory.packing.left_to_thresholds = left_to_thresholds;
    }
    let times = memory.packing.doubts.values().flat_map(|doubt| {
        [
            doubt.has_room_since.map(|since| since + TIME_TO_BE_SCHEDULED),
            doubt.shunned.as_ref().map(|(until, _)| *until),
        ]
    });
    if let Some(next) = times.flatten().filter(|&time| time > now).min() {
        earlier(&mut memory.packing.next_plan, next);
    }
    Outcome { groups: offers.into_iter().zip(orders).collect(), unserved }
}

impl Planner<'_> {
    fn run(&mut self, batches: &[Batch]) {
        for (at, offer) in self.offers.iter().enumerate() {
            offer.expiring.iter().for_each(|(name, _)| self.set_aside(name));
            offer.joining.iter().for_each(|fresh| _ = self.imagine(at, fresh));
        }
        for batch in batches.iter().filter(|batch| matches!(batch.origin, Origin::Displaced(_))) {
            batch.pods.iter().for_each(|pod| self.trial.evict(&pod.uid));
        }
        let mut at = 0;
        for unit in batches.chunk_by(Batch::stands_or_falls_with) {
            self.serve_unit(batches, at..at + unit.len());
            at += unit.len();
        }
        for (at, offer) in self.offers.iter().enumerate() {
            self.orders[at].stock_before_moves = self.stock(at);
            let unblocked = offer.vacating.iter().filter(|name| !offer.blocked.contains(*name));
            unblocked.for_each(|name| self.vacate(at, name));
            self.orders[at].stock = match self.orders[at].vacated.is_empty() {
                true => self.orders[at].stock_before_moves.clone(),
                false => self.stock(at),
            };
            self.orders[at].affordable = self.affordable(offer);
        }
    }

    fn stock(&self, at: usize) -> Stock {
        let offer = &self.offers[at];
        Stock::of(self.rooms, self.tally(offer), offer, offer.on_order - self.orders[at].claimed)
    }

    fn hold_capacity_for(&mut self, nominated: &Pod) {
        let node = nominated.nominated.as_ref();
        let Some(id) = node.and_then(|name| self.trial.cluster().node_id(name)) else { return };
        self.trial.bind_to_nominated_node(nominated);
        let room = self.room_mut(id.index());
        room.free.add(&Size::of(nominated), -1);
        room.used.add(&Size::of(nominated), 1);
        if let Some(at) = self.offer_of(&self.rooms.all[id.index()]) {
            self.orders[at].needed.extend(node.cloned());
        }
    }

    /// Of the offer's group, with what has been planned.
    fn tally(&self, offer: &Offer) -> Tally {
        let (mut tally, mut counted) = (self.rooms.tally(offer.position), BTreeSet::new());
        let is_own = |room: &Room| room.group == Some(offer.position);
        for (index, before) in &self.undo {
            let pair = [(before, -1), (&self.rooms.all[*index], 1)];
            if pair.iter().any(|(room, _)| is_own(room)) && counted.insert(index) {
                let own = pair.into_iter().filter(|(room, _)| is_own(room));
                own.for_each(|(room, sign)| tally.count(room, sign));
            }
        }
        tally
    }

    fn room_mut(&mut self, index: usize) -> &mut Room {
        self.undo.push((index, self.rooms.all[index].clone()));
        &mut self.rooms.all[index]
    }

    fn undo_rooms(&mut self, to: usize) {
        self.undo.drain(to..).rev().for_each(|(index, room)| self.rooms.all[index] = room);
    }

    fn set_aside(&mut self, name: &Name) {
        if let Some(id) = self.trial.cluster().node_id(name) {
            self.room_mut(id.index()).class = Class::Out;
        }
    }

    /// Adds a node of an offer's group, and returns the index of its room.
    pub(super) fn imagine(&mut self, offer: usize, fresh: &NodeView) -> usize {
        let ((id, name), free) = (self.trial.add_copy(fresh), Size::free_on_fresh(fresh));
        let room =
            Room::imagined(id, name, self.offers[offer].position, free, -(self.undo.len() as i64));
        self.rooms.slot(id);
        *self.room_mut(id.index()) = room;
        self.roomy.push(id.index());
        id.index()
    }

    /// Does `work`, and takes all of it back if it fails.
    fn all_or_nothing<T, E>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let before = (self.trial.mark(), self.undo.len(), self.orders.clone(), self.spending);
        work(self).inspect_err(|_| {
            self.trial.undo_to(before.0);
            self.undo_rooms(before.1);
            (self.orders, self.spending) = (before.2, before.3);
        })
    }

    /// One batch, or all that stand or fall together.
    fn serve_unit(&mut self, batches: &[Batch], unit: core::ops::Range<usize>) {
        let (first, size) =
            (&batches[unit.start], batches[unit.clone()].iter().map(|b| b.pods.len() as u32).sum());
        let serve = |this: &mut Self| {
            // They stay if they find no place, so no other pod may count on their leaving before.
            if first.origin.whole_node().is_some() {
                let pods = batches[unit.clone()].iter().flat_map(|batch| &batch.pods);
                pods.for_each(|pod| this.trial.evict(&pod.uid));
            }
            unit.clone().try_for_each(|at| this.serve(batches, at))
        };
        let unchanged = self.undo.len();
        let served = if first.stands_or_falls_with(first) {
            let kept = self.all_or_nothing(|this| match serve(this) {
                // A group that may launch only one node, to see what it is like, must launch that.
                awaited @ Err((_, Shortfall::Limited(_, Reason::AwaitsNodes { .. })))
                    if first.gang.is_some() =>
                {
                    Ok(awaited)
                }
                served => served.map(Ok),
            });
            kept.flatten()
        } else {
            serve(self)
        };
        let is_launching =
            |(index, _): &(usize, Room)| self.rooms.all[*index].class == Class::Imagined;
        if first.gang.is_some()
            && (served.is_err() || self.undo[unchanged..].iter().any(is_launching))
        {
            self.excuse_waiting_gang(&batches[unit.clone()]);
        }
        let Err((left, shortfall)) = served else { return };
        self.leave_unreplaced(&first.origin);
        // It stays, so no floor or headroom needs another in its place.
        if let Some(id) =
            first.origin.expiring().and_then(|name| self.trial.cluster().node_id(name))
        {
            self.room_mut(id.index()).class = Class::Open;
        }
        if !matches!(shortfall, Shortfall::Limited(_, Reason::AwaitsNodes { .. })) {
            self.leave_to_thresholds(&batches[unit], left);
        }
        let (pod, pods) =
            (first.pods[0].full_name(), if first.gang.is_some() { size } else { left });
        let cause = match (shortfall, &first.gang) {
            (Shortfall::Limited(offer, limit @ Reason::SpendCapped { .. }), None) => {
                self.orders[offer].limit.get_or_insert(limit);
                None
            }
            _ if first.origin.expiring().is_some() => return,
            (Shortfall::Limited(offer, limit), gang) => {
                let cause = gang
                    .as_ref()
                    .map(|gang| format!("not all of gang {gang} can have a node: {limit}").into());
                self.orders[offer].limit.get_or_insert(limit);
                cause
            }
            (Shortfall::Unserved(cause), _) => Some(cause),
        };
        if let Some(cause) =
            cause.filter(|_| first.origin == Origin::Pending && self.unserved.len() < MOST_UNSERVED)
        {
            self.unserved.push(Reason::Unserved { pod, pods, cause });
        }
    }

    /// `left` pods of one batch got no node, or all of several did.
    fn leave_to_thresholds(&mut self, unit: &[Batch], left: u32) {
        let mut others = self.config.groups.iter().filter(|group| group.packing().is_none());
        if unit[0].origin == Origin::Pending && others.any(|g| g.has_pod(&unit[0].pods[0])) {
            let count = if unit[0].gang.is_some() { usize::MAX } else { left as usize };
            let pods = unit.iter().flat_map(|batch| &batch.pods).rev().take(count);
            self.left_to_thresholds.extend(pods.map(|pod| pod.uid.clone()));
        }
    }

    fn leave_unreplaced(&mut self, origin: &Origin) {
        if let Origin::Expiring(node) = origin {
            self.orders.iter_mut().for_each(|orders| _ = orders.unreplaced.insert(node.clone()));
        }
    }

    pub(super) fn offer_of(&self, room: &Room) -> Option<usize> {
        self.offers.iter().position(|offer| Some(offer.position) == room.group)
    }

    /// The rooms that may hold a pod, in the order in which they are tried.
    fn candidates(&self, need: &Size, is_allowed: impl Fn(&Room) -> bool) -> Vec<usize> {
        let rooms = self.roomy.iter().map(|&index| (index, &self.rooms.all[index]));
        let holding = rooms.filter(|(_, room)| {
            room.class <= Class::Imagined && room.free.may_hold(need) && is_allowed(room)
        });
        let keyed = holding.map(|(index, room)| {
            // An empty node of a dear group should be the one that runs out its time.
            let offer = self.offer_of(room).map(|at| &self.offers[at]).filter(|_| room.is_empty());
            let wastes_accelerators = need.accelerators() == 0 && room.free.accelerators() > 0;
            let preference = offer.map(|offer| (Reverse(offer.priority), offer.price));
            ((room.class, wastes_accelerators, preference, Reverse(room.rank), &room.name), index)
        });
        let mut keyed = Vec::from_iter(keyed);
        keyed.sort_unstable();
        // A place is listed again when it is reused after an undoing.
        keyed.dedup_by_key(|(_, index)| *index);
        keyed.into_iter().map(|(_, index)| index).collect()
    }

    /// The position in `rooms`, from `start` on, of the first that the pod fits.
    fn first_fit(&self, pod: &Pod, need: &Size, rooms: &[usize], start: usize) -> Option<usize> {
        let (cluster, mut probe) = (self.trial.cluster(), None);
        (start..rooms.len()).find(|&at| {
            let room = &self.rooms.all[rooms[at]];
            let may_reopen = || {
                self.offer_of(room).is_some_and(|o| {
                    (self.orders[o].reopened.len() as u32) < self.offers[o].may_reopen
                })
            };
            room.free.may_hold(need)
                && (!matches!(room.class, Class::Closed | Class::Retired) || may_reopen())
                && room.id.and_then(|id| cluster.node_at(id)).is_some_and(|view| {
                    probe
                        .get_or_insert_with(|| Probe::new(cluster, pod).past_our_taints())
                        .fits(view)
                })
        })
    }

    /// Makes a retired node that the pod fits a closed one, and returns the index of its room.
    fn recall(&mut self, pod: &Pod, need: &Size) -> Option<usize> {
        let names = self.offers.iter().flat_map(|offer| &offer.last_resort);
        let rooms = names.filter_map(|name| Some(self.trial.cluster().node_id(name)?.index()));
        let rooms = Vec::from_iter(rooms.filter(|&at| self.rooms.all[at].class == Class::Retired));
        let index = rooms[self.first_fit(pod, need, &rooms, 0)?];
        self.room_mut(index).class = Class::Closed;
        Some(index)
    }

    /// Returns the class that the room had.
    fn settle(
        &mut self,
        pod: &Arc<Pod>,
        need: &Size,
        index: usize,
        reason: impl FnOnce() -> Reason,
    ) -> Option<Class> {
        let Room { class, name, id, .. } = self.rooms.all[index].clone();
        match self.has_peer_rules || !pod.shape.rules.volumes.is_empty() {
            true => self.trial.place_past_our_taints(pod, &name).ok()?,
            false => self.trial.take_room(pod, id?).ok()?,
        }
        // Spread constraints may count a node only while it is untainted.
        if class == Class::Closed && self.has_peer_rules {
            self.trial.set_taint(&name, SCALE_DOWN_TAINT, None);
        }
        let (offer, room) = (self.offer_of(&self.rooms.all[index]), self.room_mut(index));
        room.free.add(need, -1);
        room.used.add(need, 1);
        if class == Class::Closed {
            room.class = Class::Open;
        }
        if let Some(orders) =
            offer.map(|offer| &mut self.orders[offer]).filter(|_| class != Class::Imagined)
        {
            orders.reopened.extend((class == Class::Closed).then(|| (name.clone(), reason())));
            orders.needed.insert(name);
        }
        Some(class)
    }

    /// The error has how many pods are left.
    fn serve(&mut self, batches: &[Batch], at: usize) -> Result<(), (u32, Shortfall)> {
        let Batch { pods, need, origin, .. } = &batches[at];
        let (first, count) = (&pods[0], pods.len() as u32);
        if let Some(cause) = self.cause_to_shun(first) {
            return Err((count, Shortfall::Unserved(cause)));
        }
        let shunned_group = match origin {
            Origin::Expiring(node)
                if self.records.get(node).is_some_and(|r| r.usage.stands_in_for.is_some()) =>
            {
                self.trial.cluster().node_id(node).and_then(|id| self.rooms.all[id.index()].group)
            }
            _ => None,
        };
        let mut rooms =
            self.candidates(need, |room| room.group.is_none() || room.group != shunned_group);
        let mut start = 0;
        for (left, pod) in (1..=count).rev().zip(pods) {
            let reason = || match origin {
                Origin::Pending => Reason::PodsNeedRoom { pod: pod.full_name(), pods: left },
                Origin::Displaced(node) | Origin::Replaced(node) => {
                    Reason::PodsDisplaced { node: node.clone(), pods: left }
                }
                Origin::Expiring(node) => Reason::ReplacesOld { node: node.clone() },
            };
            // A node that turns one pod away turns its like away too, unless they depend on each other.
            start = if pod.shape.rules.reads_other_pods() { 0 } else { start };
            let found = self.first_fit(pod, need, &rooms, start);
            if left == count {
                let class = found.map(|found| self.rooms.all[rooms[found]].class);
                self.weigh_doubt(pod, origin, class)
                    .map_err(|cause| (left, Shortfall::Unserved(cause)))?;
            }
            start = found.unwrap_or(rooms.len());
            if found.is_none() {
                let added = self.add_room(batches, (at, left), shunned_group, reason);
                let added = added.or_else(|shortfall| match (&shortfall, origin) {
                    (Shortfall::Limited(..), Origin::Pending) => {
                        self.recall(pod, need).ok_or(shortfall)
                    }
                    _ => Err(shortfall),
                });
                rooms.push(added.map_err(|shortfall| (left, shortfall))?);
            }
            let class = self.settle(pod, need, rooms[start], reason);
            if class.ok_or((
                left,
                Shortfall::Unserved("it would not fit beside the pods before it".into()),
            ))? == Class::Imagined
            {
                self.leave_unreplaced(origin);
                if let Some(offer) = self.offer_of(&self.rooms.all[rooms[start]]) {
                    let on_order =
                        self.offers[offer].on_order + self.offers[offer].joining.len() as u32;
                    let worth = &mut self.orders[offer].waiting_worth;
                    *worth = worth.saturating_add(need.worth());
                    self.orders[offer].awaited.get_or_insert_with(|| Reason::AwaitsNodes {
                        pod: pod.full_name(),
                        on_order,
                    });
                }
            }
        }
        Ok(())
    }

    /// Looks for room for all pods of a closed node, on nodes that would be kept anyway.
    fn vacate(&mut self, offer: usize, name: &Name) {
        let Some(id) = self.trial.cluster().node_id(name) else { return };
        let Room { class: Class::Closed, rank, .. } = self.rooms.all[id.index()] else { return };
        let pods: Vec<Arc<Pod>> =
            workloads_on(self.trial.cluster(), name).map(|pod| Arc::new(pod.successor())).collect();
        let reopened =
            |this: &Self| this.orders.iter().map(|orders| orders.reopened.len()).sum::<usize>();
        let before = reopened(self);
        let moved: Result<(), ()> = self.all_or_nothing(|this| {
            this.set_aside(name);
            pods.iter().for_each(|pod| this.trial.evict(&pod.uid));
            for pod in &pods {
                let need = Size::of(pod);
                let is_kept = |room: &Room| {
                    room.class == Class::Open || (room.class == Class::Closed && room.rank >= rank)
                };
                let rooms = this.candidates(&need, |room| {
                    is_kept(room) && (room.group.is_none() || !room.is_empty())
                });
                let found = this
                    .first_fit(pod, &need, &rooms, 0)
                    .filter(|_| pod.shape.rules.unmodelled.is_empty())
                    .ok_or(())?;
                this.settle(pod, &need, rooms[found], || Reason::PodsDisplaced {
                    node: name.clone(),
                    pods: pods.len() as u32,
                })
                .ok_or(())?;
            }
            Ok(())
        });
        if moved == Ok(()) {
            let is_ready = reopened(self) == before;
            self.orders[offer].vacated.push((name.clone(), is_ready));
        }
    }

    /// Why no new node would do, in the words of the group that the pod asks for, or of the first.
    pub(super) fn objection_to_new_nodes(&self, pod: &Pod, probe: &Probe<'_>) -> Name {
        let group = |offer: &Offer| &self.config.groups[offer.position];
        let offer =
            self.offers.iter().find(|offer| group(offer).has_pod(pod)).or(self.offers.first());
        let objection = offer.map(|offer| match offer.templates.first() {
            Some(view) => {
                let details = Vec::from_iter(
                    probe.objections(view).into_iter().map(|objection| objection.detail),
                );
                format!(
                    "it fits no new node; on one of group {}: {}",
                    group(offer).name,
                    details.join("; ")
                )
            }
            None => format!("nothing is known of the machines of group {}", group(offer).name),
        });
        objection.unwrap_or_else(|| "no group packs".to_string()).into()
    }
}
