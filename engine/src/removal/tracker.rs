//! The books on what is leaving: removals in progress, their results, and recent evictions.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Drain, is_drained_as_daemon};
use crate::model::{Name, Pod, Uid};
use crate::{Cluster, Instant, NodeRef, Now, Span, WallTime};

const RESULTS_KEPT_FOR: Span = Span::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tracker {
    /// By the node's UID, so that a repeat counts once and a reused name not at all.
    underway: BTreeMap<Uid, Removal>,
    /// The oldest first.
    results: VecDeque<(Instant, RemovalResult)>,
    /// By group and verdict, since the engine began.
    totals: BTreeMap<Name, BTreeMap<Verdict, u64>>,
    /// By the name of the pods' owner, the oldest first.
    evictions: BTreeMap<Name, Vec<RecentEviction>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Removal {
    pub node: NodeRef,
    pub group: Option<Name>,
    pub since: WallTime,
    /// `None` for a node that was empty.
    pub drain: Option<Drain>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RecentEviction {
    pub pod: Arc<Pod>,
    pub at: Instant,
    /// Whether its owner has made a pod since.
    pub replaced: bool,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The cloud has accepted the machine's end. It may still be running.
    Removed,
    /// An agent has emptied its node.
    Drained,
    /// The node went before we could remove it.
    Vanished,
    /// It was called off, or something came in the way.
    Abandoned,
    FailedToMark,
    FailedToEvict,
    FailedToDelete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RemovalResult {
    pub node: Name,
    pub uid: Uid,
    pub group: Option<Name>,
    pub time: WallTime,
    pub verdict: Verdict,
    pub cause: Option<Name>,
    /// By UID, the workloads that were asked to leave.
    pub pods: BTreeMap<Uid, PodResult>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PodResult {
    /// `namespace/name`.
    pub pod: Name,
    /// It was still there at the end.
    pub timed_out: bool,
    pub error: Option<Name>,
}

/// The tracker at one moment. Every stamp is the original.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removals {
    pub underway: Vec<Underway>,
    /// The latest for each node, of the last hour, the oldest first.
    pub results: Vec<RemovalResult>,
    /// By group and verdict, since the engine began.
    pub totals: BTreeMap<Name, BTreeMap<Verdict, u64>>,
    /// The oldest first.
    pub evictions: Vec<RecentEviction>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Underway {
    pub node: Name,
    pub group: Option<Name>,
    pub since: WallTime,
    /// How far its drain has come; `None` for a node that was empty.
    pub stage: Option<&'static str>,
    /// Until its drain's deadline, if that has one.
    pub left: Option<Span>,
    /// The pods that were asked to leave and are still there.
    pub waiting_for: Vec<PodResult>,
}

impl Verdict {
    pub fn code(self) -> &'static str {
        self.into()
    }
}

fn owner_name(pod: &Pod) -> Name {
    pod.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default()
}

impl Tracker {
    pub(crate) fn is_idle(&self) -> bool {
        self.underway.is_empty()
    }

    pub(crate) fn get(&self, node: &Uid) -> Option<&Removal> {
        self.underway.get(node)
    }

    pub(crate) fn get_mut(&mut self, node: &Uid) -> Option<&mut Removal> {
        self.underway.get_mut(node)
    }

    pub(crate) fn count(&self) -> u32 {
        self.underway.len() as u32
    }

    pub(crate) fn draining(&self) -> impl Iterator<Item = &Removal> {
        self.underway.values().filter(|removal| removal.drain.is_some())
    }

    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.draining().filter_map(|removal| removal.drain.as_ref()?.wake).min()
    }

    /// Does nothing if the node's removal has begun already.
    pub(crate) fn begin(&mut self, removal: Removal) {
        self.underway.entry(removal.node.uid.clone()).or_insert(removal);
    }

    /// Does nothing unless the node's removal is under way.
    pub(crate) fn end(
        &mut self,
        node: &Uid,
        (verdict, cause): (Verdict, Option<Name>),
        cluster: &Cluster,
        now: Now,
    ) -> Option<Removal> {
        let removal = self.underway.remove(node)?;
        let (name, group) = (removal.node.name.clone(), removal.group.clone());
        *self
            .totals
            .entry(group.clone().unwrap_or_default())
            .or_default()
            .entry(verdict)
            .or_default() += 1;
        let pods = removal.pod_results(cluster);
        let result = RemovalResult {
            node: name,
            uid: node.clone(),
            group,
            time: now.wall,
            verdict,
            cause,
            pods,
        };
        self.results.push_back((now.instant, result));
        Some(removal)
    }

    pub(crate) fn register_eviction(&mut self, pod: &Arc<Pod>, now: Instant) {
        if is_drained_as_daemon(pod) {
            return;
        }
        let of_owner = self.evictions.entry(owner_name(pod)).or_default();
        if of_owner.iter().all(|earlier| earlier.pod.uid != pod.uid) {
            of_owner.push(RecentEviction { pod: pod.clone(), at: now, replaced: false });
        }
    }

    /// Takes a new pod for the replacement of its owner's oldest eviction.
    pub(crate) fn note_new_pod(&mut self, pod: &Pod) {
        let Some(of_owner) =
            pod.owner.as_ref().and_then(|owner| self.evictions.get_mut(&owner.name))
        else {
            return;
        };
        let is_replaced = |old: &Pod| {
            (&old.namespace, &old.owner) == (&pod.namespace, &pod.owner) && old.uid != pod.uid
        };
        if let Some(eviction) = of_owner.iter_mut().find(|e| !e.replaced && is_replaced(&e.pod)) {
            eviction.replaced = true;
        }
    }

    pub(crate) fn evictions(&self) -> impl Iterator<Item = &RecentEviction> {
        self.evictions.values().flatten()
    }

    /// A pod that is slow to stop is remembered until it has, so that it never counts beside its
    /// replacement.
    pub(crate) fn forget_the_old(
        &mut self,
        cluster: &Cluster,
        eviction_lifetime: Span,
        now: Instant,
    ) {
        let old = self.results.partition_point(|(at, _)| now - *at >= RESULTS_KEPT_FOR);
        self.results.drain(..old);
        self.evictions.retain(|_, of_owner| {
            of_owner.retain(|eviction| {
                now - eviction.at < eviction_lifetime
                    || (eviction.replaced && cluster.pod(&eviction.pod.uid).is_some())
            });
            !of_owner.is_empty()
        });
    }

    pub(crate) fn snapshot(
        &self,
        cluster: &Cluster,
        eviction_lifetime: Span,
        now: Instant,
    ) -> Removals {
        let underway = self.underway.values().map(|removal| Underway {
            node: removal.node.name.clone(),
            group: removal.group.clone(),
            since: removal.since,
            stage: removal.drain.as_ref().map(Drain::stage),
            left: removal
                .drain
                .as_ref()
                .and_then(Drain::deadline)
                .map(|end| (end - now).max(Span::ZERO)),
            waiting_for: removal
                .pod_results(cluster)
                .into_values()
                .filter(|pod| pod.timed_out)
                .collect(),
        });
        let recent = self
            .results
            .iter()
            .filter(|(at, _)| now - *at < RESULTS_KEPT_FOR)
            .map(|(_, result)| result);
        let latest: BTreeMap<&Uid, (usize, &RemovalResult)> =
            recent.enumerate().map(|entry| (&entry.1.uid, entry)).collect();
        let in_order: BTreeMap<usize, &RemovalResult> = latest.into_values().collect();
        let mut snapshot = Removals {
            underway: underway.collect(),
            results: in_order.into_values().cloned().collect(),
            totals: self.totals.clone(),
            evictions: self
                .evictions()
                .filter(|e| now - e.at < eviction_lifetime)
                .cloned()
                .collect(),
        };
        snapshot.underway.sort_by(|a, b| a.node.cmp(&b.node));
        snapshot.evictions.sort_by_key(|eviction| eviction.at);
        snapshot
    }
}

impl Removal {
    fn pod_results(&self, cluster: &Cluster) -> BTreeMap<Uid, PodResult> {
        let is_there = |uid: &Uid| cluster.pod(uid).is_some_and(|pod| pod.host().is_some());
        self.drain.as_ref().map(|drain| drain.pod_results(is_there)).unwrap_or_default()
    }
}
