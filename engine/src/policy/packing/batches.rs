//! The pods that a plan must find capacity for, in batches of pods that are alike.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::PackingMemory;
use super::capacity::CapacityTable;
use super::pending::age_order;
use super::plan::{GroupInput, Need};
use super::scope::Scope;
use super::shortlist::FewNodes;
use super::size::Size;
use crate::model::{Name, Pod, Shape, Shared};
use crate::placement::Signature;
use crate::view::{View, workloads_on};
use crate::{Cluster, Instant};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Pending,
    /// The pod is on this node, which is interrupted or draining.
    Displaced(Name),
    /// The pod is on this node, which is being replaced, and is drained once all its pods are placed.
    Replaced(Name),
    /// The pod is on this node, which is to be tainted once there is other capacity for such pods.
    Expiring(Name),
}

impl Origin {
    /// Set if capacity for only some of a node's pods is of no use. Such pods are
    /// planned last, since they are not waiting.
    pub(super) fn whole_node(&self) -> Option<Self> {
        matches!(self, Self::Replaced(_) | Self::Expiring(_)).then(|| self.clone())
    }

    /// What a launch or an untaint is for, if `pod` is the first of so many `pods` that need it.
    pub(super) fn need(&self, pod: &Pod, pods: u32) -> Need {
        match self {
            Self::Pending => Need::Pending { pod: pod.full_name(), pods },
            Self::Displaced(node) | Self::Replaced(node) => {
                Need::Displaced { node: node.clone(), pods }
            }
            Self::Expiring(node) => Need::Expiring { node: node.clone() },
        }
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
    /// The pods' gang, as `namespace/name`.
    pub gang: Option<Name>,
    /// If set, the pods fit no other node that exists.
    pub shortlist: Option<FewNodes>,
}

impl Batch {
    pub(super) fn with_pods(&self, pods: Vec<Arc<Pod>>) -> Self {
        Self {
            pods,
            need: self.need,
            origin: self.origin.clone(),
            gang: self.gang.clone(),
            shortlist: self.shortlist.clone(),
        }
    }

    /// What a launch for the pod at `position`, and for those after it, is for.
    pub(super) fn need_for(&self, position: usize) -> Need {
        self.origin.need(&self.pods[position], (self.pods.len() - position) as u32)
    }

    /// Capacity for only some pods of a gang, or of a node that is being replaced, is of no use.
    pub(super) fn is_all_or_nothing_with(&self, other: &Self) -> bool {
        (self.gang.is_some() || self.origin.whole_node().is_some())
            && (&self.gang, &self.origin) == (&other.gang, &other.origin)
    }
}

pub(super) fn weight_of(batches: &[Batch]) -> i64 {
    let each = batches.iter().map(|own| own.need.weight().saturating_mul(own.pods.len() as i64));
    each.fold(0, i64::saturating_add)
}

/// Batches of pods that are in no gang.
pub(super) fn alike(
    cluster: &Cluster,
    pods: impl Iterator<Item = Arc<Pod>>,
    origin: &Origin,
) -> Vec<Batch> {
    let mut alike = BTreeMap::<_, Vec<Arc<Pod>>>::new();
    for pod in pods {
        alike.entry(Signature::of(cluster, &pod)).or_default().push(pod);
    }
    let mut batches = Vec::from_iter(alike.into_values().map(|pods| Batch {
        need: Size::of(&pods[0]),
        pods,
        origin: origin.clone(),
        gang: None,
        shortlist: None,
    }));
    batches.sort_by(|a, b| a.pods[0].uid.cmp(&b.pods[0].uid));
    batches
}

/// Those on interrupted and draining nodes, and those that have been evicted and not yet replaced.
pub(super) fn pods_that_must_move(view: &View) -> impl Iterator<Item = &Pod> {
    let leaving = view.indexes.interrupted.union(&view.indexes.drains);
    let displaced = leaving.flat_map(|name| workloads_on(&view.cluster, name));
    displaced.chain(view.evictions.unreplaced()).map(|pod| &**pod)
}

/// The replacements of the pods that are leaving their nodes, or are about to.
fn displaced(
    view: &View,
    memory: &PackingMemory,
    inputs: &[GroupInput],
    now: Instant,
) -> Vec<(Arc<Pod>, Origin)> {
    let cluster = &view.cluster;
    let leaving = view.indexes.interrupted.union(&view.indexes.drains).filter(|name| {
        view.positions_of(name).any(|own| inputs.iter().any(|input| input.position == own))
    });
    let leaving = leaving.map(|name| (name, Origin::Displaced(name.clone())));
    let replaced = inputs.iter().flat_map(|input| &input.being_replaced);
    let replaced = replaced.map(|name| (name, Origin::Replaced(name.clone())));
    let expiring = inputs.iter().flat_map(|input| &input.expiring);
    let expiring = expiring.map(|own| (&own.node, Origin::Expiring(own.node.clone())));
    let running = leaving.chain(replaced).chain(expiring).flat_map(|(name, origin)| {
        workloads_on(cluster, name).map(move |pod| (pod, origin.clone()))
    });
    let evicted = view.evictions.unreplaced().filter_map(|pod| {
        // Until its deletion is seen, an evicted pod is among the running ones.
        let is_gone = cluster.pod(&pod.uid).is_none_or(|pod| pod.terminating);
        is_gone.then_some((pod, Origin::Displaced(pod.node.clone()?)))
    });
    // A job finishes where it is. Its capacity needs a replacement only while other jobs keep coming.
    let needs_capacity = |(pod, origin): &(&Arc<Pod>, Origin)| match origin {
        Origin::Expiring(node) if !pod.is_replica() => memory.node(node).has_recent_binding(now),
        _ => pod.owner.is_some(),
    };
    let all = running.chain(evicted).filter(needs_capacity);
    all.map(|(pod, origin)| (Arc::new(pod.successor()), origin)).collect()
}

/// In the order of [`sort`].
pub(super) fn batches(
    view: &View,
    memory: &PackingMemory,
    table: &CapacityTable,
    scope: &Scope<'_>,
    untouched: &BTreeSet<Shared<Shape>>,
    inputs: &[GroupInput],
    now: Instant,
) -> Vec<Batch> {
    let View { cluster, config, .. } = view;
    let mut alike = BTreeMap::<_, Vec<Arc<Pod>>>::new();
    let pending = scope.rules.iter().filter_map(|rules| table.pending.with_rules(rules));
    for pods in pending.flat_map(|own| own.shapes_except(untouched)) {
        // A nominated pod only waits for its victims to end.
        let mut pods = pods.iter().filter(|pod| view.nominated_node(pod).is_none()).peekable();
        while let Some(first) = pods.next() {
            let gang = first.labels.get(&config.packing.gang_label);
            let gang = gang.map(|gang| Name::from(format!("{}/{gang}", first.namespace)));
            let key = (Signature::of(cluster, first), Origin::Pending, gang);
            let batch = alike.entry(key).or_default();
            batch.push(first.clone());
            let is_alike = |pod: &&Arc<Pod>| {
                (&pod.namespace, &pod.labels) == (&first.namespace, &first.labels)
                    && first.shape.rules.volumes.is_empty()
            };
            batch.extend(core::iter::from_fn(|| pods.next_if(is_alike)).cloned());
        }
    }
    let mut displaced = displaced(view, memory, inputs, now);
    displaced.sort_by(|(a, _), (b, _)| age_order(a).cmp(&age_order(b)));
    for (pod, origin) in displaced {
        alike.entry((Signature::of(cluster, &pod), origin, None)).or_default().push(pod);
    }
    let mut batches = Vec::new();
    for ((_, origin, gang), pods) in alike {
        let asked = view.indexes.membership.asked_for_by(&pods[0]);
        let claims = |packs: bool| {
            let mut groups = asked.iter().map(|&position| &config.groups[position]);
            groups.any(|group| !group.dry_mode && group.packing().is_some() == packs)
        };
        // A pod that asks only for a group with another policy is that policy's, or both would launch.
        if !claims(false) || claims(true) {
            batches.push(Batch { need: Size::of(&pods[0]), pods, origin, gang, shortlist: None });
        }
    }
    sort(&mut batches);
    batches
}

/// By priority, then pending before displaced, gangs first, and the largest first.
pub(super) fn sort(batches: &mut [Batch]) {
    let mut gangs = BTreeMap::new();
    for batch in &*batches {
        let first = &batch.pods[0];
        let own = (Reverse(first.shape.rules.priority), first.created);
        gangs
            .entry(batch.gang.clone())
            .and_modify(|rank: &mut (_, _)| *rank = own.min(*rank))
            .or_insert(own);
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
        (place, Reverse(batch.need.weight()), first.name.clone(), first.uid.clone())
    });
}
