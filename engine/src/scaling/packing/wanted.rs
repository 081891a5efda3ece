//! The pods that a plan must find room for, in batches of those that are alike.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::super::relocation::workloads_on;
use super::offers::Offer;
use super::rooms::Size;
use crate::model::{Name, Pod};
use crate::placement::Signature;
use crate::{Engine, Instant};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Pending,
    /// From this node, which has a notice or is being drained.
    Displaced(Name),
    /// Its node is tainted for good, and is drained once all its pods have a place.
    Replaced(Name),
    /// Its node is to be closed once there is room for such pods elsewhere.
    Expiring(Name),
}

impl Origin {
    /// Set if capacity for only some of a node's pods is of no use. Those that wait least come last.
    pub(super) fn whole_node(&self) -> Option<Self> {
        matches!(self, Self::Replaced(_) | Self::Expiring(_)).then(|| self.clone())
    }

    pub(super) fn expiring(&self) -> Option<&Name> {
        if let Self::Expiring(node) = self { Some(node) } else { None }
    }
}

pub(super) struct Batch {
    /// Unbound, the oldest first. There is at least one.
    pub pods: Vec<Arc<Pod>>,
    pub need: Size,
    pub origin: Origin,
    /// `namespace/name`.
    pub gang: Option<Name>,
}

impl Batch {
    /// Room for some of a gang's pods, or for some of a node that is being replaced, is of no use.
    pub(super) fn stands_or_falls_with(&self, other: &Self) -> bool {
        (self.gang.is_some() || self.origin.whole_node().is_some())
            && (&self.gang, &self.origin) == (&other.gang, &other.origin)
    }
}

pub(super) fn is_anything_wanted(engine: &Engine) -> bool {
    let tracker = &engine.memory.tracker;
    engine.groups.rooms.as_ref().is_some_and(|rooms| !rooms.pending.is_empty())
        || !engine.groups.doomed.is_empty()
        || tracker.draining().next().is_some()
        || tracker.evictions().any(|eviction| !eviction.replaced)
}

fn displaced(engine: &Engine, offers: &[Offer], now: Instant) -> Vec<(Arc<Pod>, Origin)> {
    let (cluster, tracker) = (&engine.cluster, &engine.memory.tracker);
    let is_ours = |name: &&Name| {
        engine.positions_of(name).any(|own| offers.iter().any(|offer| offer.position == own))
    };
    let draining = tracker
        .draining()
        .map(|removal| &removal.node.name)
        .filter(|name| !engine.groups.doomed.contains(*name));
    let leaving = engine.groups.doomed.iter().chain(draining).filter(is_ours);
    let leaving = leaving.map(|name| (name, Origin::Displaced(name.clone())));
    let replaced = offers.iter().flat_map(|offer| &offer.retired);
    let leaving = leaving.chain(replaced.map(|name| (name, Origin::Replaced(name.clone()))));
    let expiring = offers
        .iter()
        .flat_map(|offer| &offer.expiring)
        .map(|(name, _)| (name, Origin::Expiring(name.clone())));
    let residents = leaving.chain(expiring).flat_map(|(name, origin)| {
        workloads_on(cluster, name).map(move |pod| (pod, origin.clone()))
    });
    let evicted =
        tracker.evictions().filter(|eviction| !eviction.replaced).filter_map(|eviction| {
            // Until its deletion shows, it is among its node's residents.
            let is_gone = cluster.pod(&eviction.pod.uid).is_none_or(|pod| pod.terminating);
            is_gone.then_some((&eviction.pod, Origin::Displaced(eviction.pod.node.clone()?)))
        });
    // A job runs out where it is. Only while others keep coming does its room need a replacement.
    let needs_room = |(pod, origin): &(&Arc<Pod>, Origin)| match origin {
        Origin::Expiring(node) if !pod.is_replica() => {
            engine.memory.records.get(node).is_some_and(|record| record.usage.is_lively(now))
        }
        _ => pod.owner.is_some(),
    };
    let all = residents.chain(evicted).filter(needs_room);
    all.map(|(pod, origin)| (Arc::new(pod.successor()), origin)).collect()
}

/// By priority, then pending before displaced, gangs first, and the largest first.
pub(super) fn batches(engine: &Engine, offers: &[Offer], now: Instant) -> Vec<Batch> {
    let (cluster, config) = (&engine.cluster, &engine.memory.config);
    let pending = engine
        .groups
        .rooms
        .iter()
        .flat_map(|rooms| &rooms.pending)
        .filter_map(|uid| cluster.pod(uid));
    // A nominated pod only waits for its victims to end.
    let pending = pending.filter(|pod| engine.nominated_node(pod).is_none());
    let pending = pending.map(|pod| (pod.clone(), Origin::Pending));
    let mut alike = BTreeMap::<_, Vec<Arc<Pod>>>::new();
    for (pod, origin) in pending.chain(displaced(engine, offers, now)) {
        let gang = pod.labels.get(&config.packing.gang_label).filter(|_| origin == Origin::Pending);
        let gang = gang.map(|gang| Name::from(format!("{}/{gang}", pod.namespace)));
        alike.entry((Signature::of(cluster, &pod), origin, gang)).or_default().push(pod);
    }
    let mut batches = Vec::new();
    for ((_, origin, gang), mut pods) in alike {
        let claims = |packs: bool| {
            config
                .groups
                .iter()
                .any(|g| !g.dry_mode && g.packing().is_some() == packs && g.has_pod(&pods[0]))
        };
        // Or two policies would buy for it.
        if !claims(false) || claims(true) {
            pods.sort_unstable_by(|a, b| {
                (a.created, &a.name, &a.uid).cmp(&(b.created, &b.name, &b.uid))
            });
            batches.push(Batch { need: Size::of(&pods[0]), pods, origin, gang });
        }
    }
    let mut gangs = BTreeMap::new();
    for batch in &batches {
        let (first, rank) = (&batch.pods[0], batch.gang.clone());
        let own = (Reverse(first.shape.rules.priority), first.created);
        gangs.entry(rank).and_modify(|rank: &mut (_, _)| *rank = own.min(*rank)).or_insert(own);
    }
    batches.sort_by_cached_key(|batch| {
        let first = &batch.pods[0];
        let (priority, created) = if batch.gang.is_some() {
            gangs[&batch.gang]
        } else {
            (Reverse(first.shape.rules.priority), None)
        };
        let place = (
            batch.origin.whole_node(),
            priority,
            batch.origin != Origin::Pending,
            batch.gang.is_none(),
            created,
            batch.gang.clone(),
        );
        (place, Reverse(batch.need.worth()), first.name.clone(), first.uid.clone())
    });
    batches
}
