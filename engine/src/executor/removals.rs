//! The record of nodes that are being drained or terminated, and of how each removal ended.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::drain::{Drain, PodResult};
use super::{Executor, ExecutorMemory};
use crate::checkpoint::{self, stored_as};
use crate::model::{Name, Uid};
use crate::view::View;
use crate::{Instant, NodeRef, Now, RecentEviction, Span, Verdict, WallTime};

const RESULTS_KEPT_FOR: Span = Span::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tracker {
    /// By the node's UID, so that a repeat counts once and a reused name not at all.
    underway: BTreeMap<Uid, Removal>,
    /// The oldest first.
    results: VecDeque<(Instant, RemovalResult)>,
    /// By group and verdict, since the engine began.
    totals: BTreeMap<Name, BTreeMap<Verdict, u64>>,
}
stored_as!(struct Tracker => checkpoint::executor::Tracker { underway, results, totals });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Removal {
    pub node: NodeRef,
    /// `None` for an agent's drain.
    pub group: Option<Name>,
    pub since: WallTime,
}
stored_as!(struct Removal => checkpoint::executor::Removal { node, group, since });

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemovalResult {
    pub node: Name,
    pub uid: Uid,
    pub group: Option<Name>,
    pub time: WallTime,
    pub verdict: Verdict,
    pub cause: Option<Name>,
    /// The workloads that were asked to leave, by UID.
    pub pods: BTreeMap<Uid, PodResult>,
}
stored_as!(struct RemovalResult => checkpoint::executor::RemovalResult {
    node, uid, group, time, verdict, cause, pods,
});

/// The removals at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removals {
    pub underway: Vec<Underway>,
    /// The latest result of each node in the last hour, the oldest first.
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
    /// How far the node's drain has come; `None` for a node that was empty.
    pub stage: Option<&'static str>,
    /// The time until the drain's deadline, if it has one.
    pub left: Option<Span>,
    /// The pods that were asked to leave and are still there.
    pub waiting_for: Vec<PodResult>,
}

impl Tracker {
    pub(super) fn get(&self, node: &Uid) -> Option<&Removal> {
        self.underway.get(node)
    }

    pub(super) fn count(&self) -> u32 {
        self.underway.len() as u32
    }

    /// Does nothing if the node's removal has begun already, as it has at the end of a drain.
    pub(super) fn begin(&mut self, node: NodeRef, group: Option<Name>, now: Now) {
        self.underway.entry(node.uid.clone()).or_insert(Removal { node, group, since: now.wall });
    }

    pub(super) fn forget_old_results(&mut self, now: Instant) {
        let old = self.results.partition_point(|(at, _)| now - *at >= RESULTS_KEPT_FOR);
        self.results.drain(..old);
    }
}

impl Executor<'_> {
    /// Ends the node's removal and its drain. `None` if no removal was under way.
    pub(super) fn record_result(
        &mut self,
        uid: &Uid,
        verdict: Verdict,
        cause: Option<Name>,
    ) -> Option<(Removal, Option<Drain>)> {
        let tracker = &mut self.memory.removals;
        let removal = tracker.underway.remove(uid)?;
        let drain = self.memory.drains.remove(uid);
        let totals = tracker.totals.entry(removal.group.clone().unwrap_or_default()).or_default();
        *totals.entry(verdict).or_default() += 1;
        let pods = drain.as_ref().map(|drain| drain.pod_results(&self.view.cluster));
        let result = RemovalResult {
            node: removal.node.name.clone(),
            uid: uid.clone(),
            group: removal.group.clone(),
            time: self.now.wall,
            verdict,
            cause,
            pods: pods.unwrap_or_default(),
        };
        tracker.results.push_back((self.now.instant, result));
        Some((removal, drain))
    }
}

impl ExecutorMemory {
    pub(crate) fn removals_at(&self, view: &View, now: Instant) -> Removals {
        let underway = self.removals.underway.iter().map(|(uid, removal)| {
            let drain = self.drains.get(uid);
            let pods = drain.into_iter().flat_map(|drain| drain.pod_results(&view.cluster));
            Underway {
                node: removal.node.name.clone(),
                group: removal.group.clone(),
                since: removal.since,
                stage: drain.map(Drain::stage),
                left: drain.and_then(Drain::deadline).map(|end| (end - now).max(Span::ZERO)),
                waiting_for: pods.map(|(_, pod)| pod).filter(|pod| pod.timed_out).collect(),
            }
        });
        let mut underway = Vec::from_iter(underway);
        underway.sort_by(|a, b| a.node.cmp(&b.node));

        let recent = self.removals.results.iter().filter(|(at, _)| now - *at < RESULTS_KEPT_FOR);
        let mut nodes = alloc::collections::BTreeSet::new();
        let latest = recent.rev().map(|(_, result)| result).filter(|own| nodes.insert(&own.uid));
        let mut results = Vec::from_iter(latest.cloned());
        results.reverse();

        let lifetime = view.config.removal.eviction_lifetime;
        let evictions = view.evictions.iter().filter(|eviction| now - eviction.at < lifetime);
        let mut evictions = Vec::from_iter(evictions.cloned());
        evictions.sort_by_key(|eviction| eviction.at);
        Removals { underway, results, totals: self.removals.totals.clone(), evictions }
    }
}
