//! The cluster at the start of the run: its nodes, and the pods on them.
//!
//! Where pods run decides which nodes can be removed, so they stay on their nodes and are not
//! scheduled again.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ebbtide_engine::model::{
    FORCED_TAINT, LOAD_BALANCER_EXCLUSION_LABEL, Name, Node, SCALE_DOWN_TAINT,
};
use ebbtide_formats::manifests::{Controls, PodManifest, Workload};

use super::Writer;
use crate::import::evidence::{ALWAYS, Place, SeenNode, WorkloadKey};

/// Nodes seen this soon after the start are from the first list, and so existed already.
const FIRST_LIST_MS: i64 = 10_000;

#[derive(Default)]
pub(super) struct Start {
    pub nodes: Vec<StartingNode>,
    /// For each pool, how many more nodes there are about which nothing else is known.
    pub unnamed_nodes: Vec<usize>,
    pub pods: Vec<PodManifest>,
    /// Each workload with its kind.
    pub workloads: Vec<(Name, Workload)>,
}

pub(super) struct StartingNode {
    pub node: Node,
    pub pool: usize,
}

impl Start {
    pub(super) fn node_names(&self) -> BTreeSet<Name> {
        self.nodes.iter().map(|starting| starting.node.name.clone()).collect()
    }
}

pub(super) fn workload(key: &WorkloadKey, controls: Controls, template: PodManifest) -> Workload {
    let mut workload = Workload::default();
    workload.namespace = key.namespace.clone();
    workload.name = key.name.clone();
    workload.controls = controls;
    workload.template = template;
    workload
}

impl Writer<'_> {
    pub(super) fn is_there_at_the_start(&self, lifetime: &Range<i64>) -> bool {
        lifetime.start <= self.window.start + FIRST_LIST_MS && lifetime.end > self.window.start
    }

    /// Whether the scenario can include this node by name. Prometheus has too little detail for
    /// that.
    pub(super) fn keeps_its_name(&self, seen: &SeenNode) -> bool {
        let is_from_a_journal = !seen.states.is_empty();
        seen.lifetime
            .as_ref()
            .is_none_or(|lifetime| is_from_a_journal && self.is_there_at_the_start(lifetime))
    }

    pub(super) fn start(&mut self) -> Start {
        let mut start = Start::default();
        self.add_pods(&mut start);
        let busy = start.pods.iter().filter(|manifest| !manifest.pod.is_daemon());
        let busy = BTreeSet::from_iter(busy.filter_map(|manifest| manifest.pod.node.clone()));
        for at in 0..self.pools.len() {
            self.add_nodes(at, &busy, &mut start);
        }
        let names = start.node_names();
        start.pods.retain(|manifest| {
            manifest
                .pod
                .destination()
                .is_none_or(|name| !manifest.pod.is_daemon() || names.contains(name))
        });
        start
    }

    fn add_pods(&mut self, start: &mut Start) {
        let evidence = &mut self.evidence;
        if evidence.jobs_are_in_the_dump && self.window.start == evidence.taken.unwrap_or(0) {
            evidence.jobs.clear();
        } else {
            evidence.pods.retain(|manifest| manifest.runtime.duration.is_none());
            evidence
                .workloads
                .retain(|(_, workload)| !matches!(workload.controls, Controls::Job { .. }));
        }
        let dumped = evidence.nodes.iter().filter(|seen| seen.lifetime.is_none());
        let dumped = BTreeSet::from_iter(dumped.map(|seen| seen.node.name.clone()));
        if dumped.is_empty() {
            // With no nodes in the dump, a daemon's pod only shows what each node gets.
            for manifest in
                Vec::from_iter(evidence.pods.extract_if(.., |manifest| manifest.pod.is_daemon()))
            {
                let key = WorkloadKey::of(&manifest.pod);
                if !evidence
                    .workloads
                    .iter()
                    .any(|(_, workload)| WorkloadKey::of_workload(workload) == key)
                {
                    evidence.add_long_running(Arc::new(manifest.pod), Place::Stated, ALWAYS);
                }
            }
            evidence.move_pods(|_| true);
        }
        let count = evidence
            .remove_pods(|pod| pod.node.as_ref().is_some_and(|name| !dumped.contains(name)));
        evidence.remarks.leave_out("pods on nodes that the dump does not have", count);
        start.pods = std::mem::take(&mut evidence.pods);
        start.workloads = std::mem::take(&mut evidence.workloads);
    }

    fn add_nodes(&mut self, pool: usize, busy: &BTreeSet<Name>, start: &mut Start) {
        let all = Vec::from_iter(self.pools[pool].nodes.iter().map(|&at| &self.evidence.nodes[at]));
        let lifetimes = all.iter().filter_map(|seen| seen.lifetime.as_ref());
        let watched = lifetimes.filter(|lifetime| self.is_there_at_the_start(lifetime)).count();
        // Next to Prometheus, a dump is from another time, so it contributes only the nodes that
        // are busy or protected.
        let has_history = all.iter().any(|seen| seen.lifetime.is_some());
        let is_busy_or_protected =
            |node: &Node| busy.contains(&node.name) || node.protection().is_some();
        let mut count = 0;
        let mut changes = 0;
        for seen in &all {
            let mut states = seen.states.iter().filter(|(time, _)| self.window.contains(time));
            let is_marked = |node: &Node| node.cordoned || !node.annotations.is_empty();
            let is_kept = self.keeps_its_name(seen)
                && (seen.lifetime.is_some() || !has_history || is_busy_or_protected(&seen.node));
            let node = is_kept.then(|| self.as_at_the_start(seen));
            let was_marked = node.as_ref().is_some_and(is_marked);
            changes += usize::from(states.any(|(_, state)| is_marked(state) != was_marked));
            count += usize::from(is_kept);
            start.nodes.extend(node.map(|node| StartingNode { node, pool }));
        }
        start.unnamed_nodes.push(watched.saturating_sub(count));
        self.evidence
            .remarks
            .leave_out("nodes' cordons and annotations that came or went later", changes);
        if !self.pools[pool].scales() {
            let (key, value) = &self.pools[pool].label;
            for starting in start.nodes.iter_mut().filter(|starting| starting.pool == pool) {
                starting.node.labels.set(key.clone(), value.clone());
            }
        }
    }

    /// The node at the start. Transient taints are dropped, because nothing in the simulation would
    /// remove them, and notices go on the timeline.
    fn as_at_the_start(&self, seen: &SeenNode) -> Node {
        let mut node = Node::clone(&seen.node);
        let before = seen.states.iter().rfind(|(time, _)| *time <= self.window.start);
        if let Some((_, state)) = before.or(seen.states.first()) {
            node.annotations = state.annotations.clone();
            node.cordoned = state.cordoned;
            node.taints = state.taints.clone();
            node.taints.retain(|taint| {
                !taint.is_transient() || [SCALE_DOWN_TAINT, FORCED_TAINT].contains(&&*taint.key)
            });
            node.labels.remove(LOAD_BALANCER_EXCLUSION_LABEL);
            node.uid = (*node.name).into();
            node.notices.clear();
            node.ready = true;
            node.ready_changed = None;
        }
        node
    }
}
