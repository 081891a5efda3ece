//! A daemon's seats, sorted and counted. It can be built again from the view and the memory.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;

use super::plan::Plan;
use super::seat::{Role, Seat, State};
use crate::model::{Daemon, Name, Pod, PodCounts, Uid};
use crate::{Cluster, Instant};

#[derive(Clone, Debug, Default)]
pub(crate) struct Fleet {
    /// By the node that they are on, or meant for.
    pub(super) pods: BTreeMap<Name, BTreeSet<Uid>>,
    /// What the seats were worked out under.
    pub(super) plan: Option<Arc<Plan>>,
    /// The nodes whose seats are out of date.
    pub(super) stale: BTreeSet<Name>,
    pub(super) seats: BTreeMap<Name, Seat>,
    classes: BTreeMap<(Role, State), BTreeSet<Name>>,
    pub(super) chores: BTreeSet<Name>,
    pub(super) cramped: BTreeSet<Name>,
    /// Those of `cramped` whose pod is there and unbound, and those that are stuck unbound.
    pub(super) unscheduled: BTreeSet<Name>,
    pub(super) faulty: BTreeSet<Name>,
    pub(super) reviews: BTreeSet<(Instant, Name)>,
    pub(super) room_watchers: u32,
    /// Of the nodes that the active revision has, and of the canaries.
    pub(super) active: PodCounts,
    pub(super) canary: PodCounts,
    /// Of the pods that seats keep, up to date or not.
    pub(super) all: PodCounts,
    /// By owner. Here `desired` counts every pod, even one that is going.
    pub(super) owned: BTreeMap<Name, PodCounts>,
}

impl Fleet {
    pub(super) fn build(daemon: &Daemon, cluster: &Cluster) -> Self {
        let mut fleet = Self::default();
        for pod in cluster.pods().filter(|pod| daemon.has_member(pod)) {
            fleet.count_pod(pod, true);
        }
        fleet
    }

    pub(super) fn count_pod(&mut self, pod: &Pod, is_there: bool) {
        let Some(node) = pod.destination() else { return };
        let pods = self.pods.entry(node.clone()).or_default();
        keep_in(pods, &pod.uid, is_there);
        if pods.is_empty() {
            self.pods.remove(node);
        }
        self.stale.insert(node.clone());
    }

    /// The node's seat is to be worked out again.
    pub(crate) fn touch(&mut self, node: &Name) {
        self.stale.insert(node.clone());
    }

    /// In order of name.
    pub(super) fn nodes(&self, role: Role, state: State) -> impl Iterator<Item = &Name> {
        self.classes.get(&(role, state)).into_iter().flatten()
    }

    pub(super) fn count(&self, role: Role, states: &[State]) -> u32 {
        let classes = states.iter().filter_map(|&state| self.classes.get(&(role, state)));
        classes.map(|nodes| nodes.len() as u32).sum()
    }

    pub(super) fn count_all(&self, role: Role) -> u32 {
        let classes = self.classes.iter().filter(|((own, _), _)| *own == role);
        classes.map(|(_, nodes)| nodes.len() as u32).sum()
    }

    pub(super) fn put(&mut self, name: &Name, seat: Option<Seat>) {
        if let Some(old) = self.seats.remove(name) {
            self.count_seat(name, &old, false);
        }
        if let Some(new) = seat {
            self.count_seat(name, &new, true);
            self.seats.insert(name.clone(), new);
        }
    }

    fn count_seat(&mut self, name: &Name, seat: &Seat, is_in: bool) {
        let is_unbound = seat.pod.as_ref().is_some_and(|pod| pod.node.is_none());
        let is_stuck = seat.state == State::Stuck;
        let sets = [
            (self.classes.entry((seat.role, seat.state)).or_default(), true),
            (&mut self.chores, seat.has_chores()),
            (&mut self.cramped, seat.lacks.is_some()),
            (&mut self.unscheduled, is_unbound && (is_stuck || seat.lacks.is_some())),
            (&mut self.faulty, seat.fault.is_some()),
        ];
        for (set, _) in sets.into_iter().filter(|(_, belongs)| *belongs) {
            keep_in(set, name, is_in);
        }
        if let Some(review) = seat.review {
            keep_in(&mut self.reviews, &(review, name.clone()), is_in);
        }

        let add = |count: &mut u32, counts: bool| {
            *count = count.saturating_add_signed(i32::from(counts) * if is_in { 1 } else { -1 });
        };
        let live = seat.pod.as_ref().filter(|pod| !pod.is_finished());
        let add_pod = |counts: &mut PodCounts, applies: bool| {
            add(&mut counts.current, applies && live.is_some());
            add(&mut counts.ready, applies && seat.is_ready());
        };
        add(&mut self.room_watchers, seat.watches_room);
        let side = if seat.role == Role::Canary { &mut self.canary } else { &mut self.active };
        add(&mut side.desired, seat.state != State::Vacant);
        add(&mut side.stuck, is_stuck);
        add_pod(side, seat.is_up_to_date);
        add_pod(&mut self.all, true);
        if let Some(owner) = live.and_then(|pod| pod.owner.as_ref()) {
            add_pod(self.owned.entry(owner.name.clone()).or_default(), true);
        }
        for owner in &seat.owners {
            let counts = self.owned.entry(owner.clone()).or_default();
            add(&mut counts.desired, true);
            if counts.desired == 0 {
                self.owned.remove(owner);
            }
        }
    }
}

fn keep_in<T: Ord + Clone>(set: &mut BTreeSet<T>, item: &T, is_in: bool) {
    if is_in {
        set.insert(item.clone());
    } else {
        set.remove(item);
    }
}
