//! Each node's free room in one small table, and the pods that wait. A plan reads the table from end
//! to end, so its order, which is that of [`NodeId`], must never show in a decision.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::model::{Amount, Name, Pod, Resources, Uid, is_accelerator};
use crate::record::{NodeRecord, Phase};
use crate::removal::is_drained_as_daemon;
use crate::{Cluster, Config, Engine, GroupConfig, Instant, NodeId, NodeView};

/// Millicores, bytes, accelerators, pods and volumes. The last is only an estimate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Size(pub [i64; 5]);

const PODS: usize = 3;
const VOLUMES: usize = 4;
/// Sums over a million nodes stay within an `i64`.
const MOST: i64 = 1 << 43;

impl Size {
    pub(super) fn new(resources: &Resources, pods: u32, volumes: usize) -> Self {
        let accelerators = resources
            .others()
            .filter(|(name, _)| is_accelerator(name))
            .map(|(_, amount)| amount)
            .sum();
        // In KiB, rounded down on both sides, so that it never turns a fit away.
        let amounts =
            [resources.cpu, resources.memory >> 10, accelerators, pods.into(), volumes as Amount];
        Self(amounts.map(|amount| amount.clamp(0, MOST.into()) as i64))
    }

    pub(super) fn of(pod: &Pod) -> Self {
        Self::new(&pod.shape.requests, 1, pod.shape.rules.volumes.len())
    }

    /// `volumes` is how many the node's pods have.
    pub(super) fn free_on(view: &NodeView, volumes: i64) -> Self {
        let mut free = view.node().allocatable.clone();
        free -= view.requested();
        let mut size = Self::new(&free, view.node().max_pods.saturating_sub(view.pods()), 0);
        let limit = view.drivers().iter().filter_map(|slots| slots.limit).max();
        size.0[VOLUMES] = limit.map_or(MOST, |limit| (i64::from(limit) - volumes).max(0));
        size
    }

    pub(super) fn free_on_fresh(view: &NodeView) -> Self {
        let volumes = view.imagined_pods().iter().map(|pod| pod.shape.rules.volumes.len() as i64);
        Self::free_on(view, volumes.sum())
    }

    /// What may hold either of the two may hold this.
    pub(super) fn least(self, other: Self) -> Self {
        Self(core::array::from_fn(|at| self.0[at].min(other.0[at])))
    }

    /// False only if placement would refuse too.
    pub(super) fn may_hold(&self, need: &Self) -> bool {
        (0..VOLUMES).all(|at| need.0[at] <= self.0[at])
    }

    pub(super) fn copies_of(&self, need: &Self) -> i64 {
        if !self.may_hold(need) {
            return 0;
        }
        let each = self.0.iter().zip(need.0).filter(|(_, need)| *need > 0);
        each.map(|(free, need)| free / need).min().unwrap_or(0).max(0)
    }

    pub(super) fn add(&mut self, other: &Self, times: i64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.saturating_add(other.saturating_mul(times));
        }
    }

    /// The average of the pods that make up this size.
    pub(super) fn per_pod(&self) -> Option<Self> {
        let pods = Some(self.0[PODS]).filter(|&pods| pods > 0)?;
        Some(Self(self.0.map(|amount| (amount + pods / 2) / pods)))
    }

    pub(super) fn pods(&self) -> i64 {
        self.0[PODS]
    }

    pub(super) fn accelerators(&self) -> i64 {
        self.0[2]
    }

    /// In millicores, at the ratios of clouds' prices: a core to 8 GiB, and 32 to an accelerator.
    pub(super) fn worth(&self) -> i64 {
        self.0[0] + self.0[1] / 8389 + self.0[2].min(1 << 20) * 32_000 + 1
    }
}

/// In the order in which pods are offered to them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Open,
    Closed,
    /// It exists only within a plan.
    Imagined,
    /// It is there, but not yet usable.
    Joining,
    /// Closed for good.
    Retired,
    #[default]
    Out,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Room {
    pub free: Size,
    pub class: Class,
    /// The position of its group, if that packs.
    pub group: Option<usize>,
    /// Of all but daemons.
    pub used: Size,
    /// The higher, the longer it is likely to be needed whatever else it gets.
    pub rank: i64,
    /// It has pods, and a controller would make each of them again elsewhere with no work lost.
    pub is_movable: bool,
    pub id: Option<NodeId>,
    pub name: Name,
    is_stale: bool,
}

impl Room {
    pub(super) fn imagined(id: NodeId, name: Name, group: usize, free: Size, rank: i64) -> Self {
        Self {
            free,
            class: Class::Imagined,
            group: Some(group),
            rank,
            id: Some(id),
            name,
            ..Self::default()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.used.pods() == 0
    }
}

/// Sums over a node's pods.
#[derive(Clone, Copy, Debug, Default)]
struct Residents {
    /// Of all but daemons.
    used: Size,
    volumes: i64,
    unmovable: i64,
}

impl Residents {
    fn of(cluster: &Cluster, view: &NodeView) -> Self {
        let mut residents = Self::default();
        view.residents().filter_map(|uid| cluster.pod(uid)).for_each(|pod| residents.count(pod, 1));
        residents
    }

    fn count(&mut self, pod: &Pod, sign: i64) {
        self.volumes += sign * pod.shape.rules.volumes.len() as i64;
        if !pod.is_daemon() {
            self.used.add(&Size::of(pod), sign);
            self.unmovable += sign * i64::from(!pod.is_replica() && !is_drained_as_daemon(pod));
        }
    }
}

/// Sums over a group's rooms that can take pods, or soon will.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub nodes: i64,
    /// Of those, the ones that are not closed.
    pub open: i64,
    pub used: Size,
}

impl Tally {
    pub(super) fn count(&mut self, room: &Room, sign: i64) {
        if room.class <= Class::Imagined {
            self.nodes += sign;
            self.open += sign * i64::from(room.class != Class::Closed);
            // Unlike saturation, wrapping can be undone, in any order.
            for (sum, amount) in self.used.0.iter_mut().zip(room.used.0) {
                *sum = sum.wrapping_add(amount.wrapping_mul(sign));
            }
        }
    }
}

/// What is kept up to date for a group, so that a review need not read every room.
#[derive(Clone, Debug, Default)]
struct Ledger {
    tally: Tally,
    /// The indexes of its rooms, but for those that are open and in use.
    idle_or_shut: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rooms {
    /// By [`NodeId::index`].
    pub(super) all: Vec<Room>,
    stale: Vec<NodeId>,
    /// By [`NodeId::index`]. `None` until they are next counted.
    residents: Vec<Option<Residents>>,

    /// By the position of their group.
    ledgers: BTreeMap<usize, Ledger>,
    /// By the position of their group.
    pub(super) joining: BTreeSet<(usize, Name)>,
    /// The pods that want a node, but for daemons'.
    pub(super) pending: BTreeSet<Uid>,
    /// Daemons' unbound pods, by the node that they are for.
    pub(super) pinned: BTreeMap<Name, BTreeSet<Uid>>,
}

impl Rooms {
    /// `None` if no group packs.
    pub(crate) fn build(config: &Config, cluster: &Cluster) -> Option<Self> {
        config.groups.iter().any(|group| group.packing().is_some()).then(|| {
            let mut rooms = Self::default();
            cluster.nodes().for_each(|(id, _)| rooms.touch(id));
            cluster.pods().for_each(|pod| rooms.count_pod(pod, true));
            rooms
        })
    }

    pub(super) fn slot(&mut self, id: NodeId) -> &mut Room {
        if self.all.len() <= id.index() {
            self.all.resize(id.index() + 1, Room::default());
            self.residents.resize(id.index() + 1, None);
        }
        &mut self.all[id.index()]
    }

    /// The node has changed, and its place may be another's by the next refresh.
    pub(crate) fn touch(&mut self, id: NodeId) {
        self.mark_stale(id);
        self.residents[id.index()] = None;
    }

    pub(super) fn count_resident(&mut self, id: NodeId, pod: &Pod, sign: i64) {
        self.mark_stale(id);
        self.residents[id.index()].iter_mut().for_each(|residents| residents.count(pod, sign));
    }

    fn mark_stale(&mut self, id: NodeId) {
        if !core::mem::replace(&mut self.slot(id).is_stale, true) {
            self.stale.push(id);
        }
    }

    pub(super) fn count_pod(&mut self, pod: &Pod, is_there: bool) {
        let set = match (pod.wants_node(), pod.is_daemon()) {
            (true, false) => &mut self.pending,
            (true, true) if let Some(node) = pod.destination() => {
                self.pinned.entry(node.clone()).or_default()
            }
            _ => return,
        };
        match is_there {
            true => set.insert(pod.uid.clone()),
            false => set.remove(&pod.uid),
        };
        if let Some(node) =
            pod.destination().filter(|node| self.pinned.get(*node).is_some_and(BTreeSet::is_empty))
        {
            self.pinned.remove(node);
        }
    }

    fn replace(&mut self, id: NodeId, new: Room) -> Room {
        let old = core::mem::replace(self.slot(id), new);
        for (room, sign) in [(&old, -1), (&self.all[id.index()], 1)] {
            let Some(group) = room.group else { continue };
            let ledger = self.ledgers.entry(group).or_default();
            ledger.tally.count(room, sign);
            if room.class != Class::Open || room.is_empty() {
                match sign {
                    1 => ledger.idle_or_shut.insert(id.index()),
                    _ => ledger.idle_or_shut.remove(&id.index()),
                };
            }
        }
        old
    }

    /// Without what a plan has changed.
    pub(super) fn tally(&self, position: usize) -> Tally {
        self.ledgers.get(&position).map(|ledger| ledger.tally).unwrap_or_default()
    }

    pub(super) fn that_may_hold(&self, need: &Size) -> Vec<usize> {
        (0..self.all.len()).filter(|&index| self.all[index].free.may_hold(need)).collect()
    }

    pub(super) fn has_open_room_in_use(&self, position: usize) -> bool {
        self.of_group(position).any(|room| room.class == Class::Open && !room.is_empty())
    }

    pub(super) fn count_idle_or_shut(&self, position: usize) -> usize {
        self.ledgers.get(&position).map_or(0, |ledger| ledger.idle_or_shut.len())
    }

    pub(super) fn idle_or_shut(&self, position: usize) -> impl Iterator<Item = &Room> {
        let indexes = self.ledgers.get(&position).into_iter().flat_map(|l| &l.idle_or_shut);
        indexes.map(|&index| &self.all[index])
    }

    pub(super) fn of_group(&self, position: usize) -> impl Iterator<Item = &Room> + Clone {
        self.all.iter().filter(move |room| room.group == Some(position))
    }
}

impl Engine {
    pub(super) fn refresh_rooms(&mut self, now: Instant) {
        let Some(rooms) = &mut self.groups.rooms else { return };
        while let Some(id) = rooms.stale.pop() {
            let view = self.cluster.node_at(id);
            let node =
                view.and_then(|view| Some((view, self.memory.records.get_mut(&view.node().name)?)));
            let new = node.map(|(view, record)| {
                let residents = rooms.residents[id.index()]
                    .get_or_insert_with(|| Residents::of(&self.cluster, view));
                let group = self.groups.membership.packing_group_of(view.node(), record);
                let group = group.map(|position| (position, &self.memory.config.groups[position]));
                measure(residents, group, (id, view), record, now)
            });
            let old = rooms.replace(id, new.unwrap_or_default());
            let new = &rooms.all[id.index()];
            let key = |room: &Room| {
                Some((room.group.filter(|_| room.class == Class::Joining)?, room.name.clone()))
            };
            if let Some(old) = key(&old).filter(|old| Some(old) != key(new).as_ref()) {
                // The node may have come back in another place.
                let is_back = |room: &Room| key(room).as_ref() == Some(&old);
                if !self
                    .cluster
                    .node_id(&old.1)
                    .and_then(|id| rooms.all.get(id.index()))
                    .is_some_and(is_back)
                {
                    rooms.joining.remove(&old);
                }
            }
            rooms.joining.extend(key(new));
        }
    }
}

fn measure(
    residents: &Residents,
    group: Option<(usize, &GroupConfig)>,
    (id, view): (NodeId, &NodeView),
    record: &mut NodeRecord,
    now: Instant,
) -> Room {
    let node = view.node();
    let is_dry = group.is_some_and(|(_, config)| config.dry_mode);
    let group = group.map(|(position, _)| position);
    let (used, free) = (residents.used, Size::free_on(view, residents.volumes));
    let is_movable = residents.unmovable == 0 && used.pods() > 0;
    let mut room = Room {
        free,
        group,
        used,
        is_movable,
        id: Some(id),
        name: node.name.clone(),
        ..Room::default()
    };
    let usage = &mut record.usage;
    if group.is_some() {
        usage.has_served |= !room.is_empty();
        // How long a node has been empty is not written anywhere. A closed one may have been all along.
        let since = record.mark.as_ref().and_then(|mark| mark.since).unwrap_or(now);
        usage.empty_since = room.is_empty().then(|| usage.empty_since.unwrap_or(since));
    }
    let total = Size::new(&node.allocatable, node.max_pods, 0);
    let share = (0..3).map(|at| room.used.0[at] * 1000 / total.0[at].max(1)).max().unwrap_or(0);
    room.rank = match record.usage.empty_since {
        Some(since) => i64::MIN / 2 + since.millis(),
        None if room.is_movable => i64::MIN / 4 + share,
        // The fewer pods a node has, the sooner the last of them is likely to end.
        None => room.used.pods() * 1000 + share,
    };
    room.class = match (record.phase(node, is_dry), group) {
        (Phase::Open, Some(_)) if record.usage.admitted.is_none() => Class::Joining,
        (Phase::Closed, Some(_)) if record.usage.is_retired || record.is_full => Class::Retired,
        _ if !node.ready => Class::Out,
        (Phase::Open, _) => Class::Open,
        (Phase::Closed, Some(_)) => Class::Closed,
        _ => Class::Out,
    };
    room
}
