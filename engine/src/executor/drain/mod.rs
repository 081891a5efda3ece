//! Every drain, whether the controller or a node's agent runs it.
//!
//! `machine` is the state machine of one drain. It sends pods away in `waves`, each pod by its own
//! `eviction`. `controller` begins and ends the controller's drains; the agent's begin and end here.

mod controller;
mod eviction;
mod machine;
mod waves;

use alloc::vec::Vec;

pub(crate) use controller::DrainCause;
pub use machine::PodResult;
pub(crate) use machine::{Drain, DrainMode, Progress};

use super::{Executor, ExecutorMemory};
use crate::model::{Name, Node, Uid};
use crate::view::EvictionRules;
use crate::{Action, Config, Decision, Eviction, Instant, NodeRef, NodeView};
use crate::{Outcome, Purpose, Reason, Verdict};

/// What a step of a drain reads.
struct Context<'a> {
    rules: EvictionRules<'a>,
    view: &'a NodeView,
    config: &'a Config,
    group: Option<&'a Name>,
    /// Agents are draining interrupted nodes, which voluntary evictions wait for.
    yields_to_interruptions: bool,
}

impl ExecutorMemory {
    pub(crate) fn next_drain_step(&self) -> Option<Instant> {
        self.drains.values().filter_map(|drain| drain.next_step).min()
    }

    /// In the order of their UIDs.
    pub(crate) fn draining_nodes(&self) -> impl Iterator<Item = &Name> {
        let removals = self.drains.keys().filter_map(|uid| self.removals.get(uid));
        removals.map(|removal| &removal.node.name)
    }
}

impl Executor<'_> {
    fn begin_drain(&mut self, node: NodeRef, group: Option<Name>, drain: Drain) {
        debug_assert!(self.memory.removals.get(&node.uid).is_none(), "a node has one removal");
        self.memory.drains.insert(node.uid.clone(), drain);
        self.memory.removals.begin(node, group, self.now);
    }

    /// Requests the evictions and deletions that are due in the node's drain.
    pub(crate) fn step_drain(&mut self, uid: &Uid) -> Progress {
        let view = &*self.view;
        let drain = self.memory.drains.get_mut(uid).zip(self.memory.removals.get(uid));
        let Some((drain, removal)) = drain else { return Progress::Underway };
        let Some(node) = view.cluster.node(&removal.node.name) else { return Progress::Underway };
        let position = view.position_of_group(removal.group.as_ref());
        let context = Context {
            rules: EvictionRules {
                cluster: &view.cluster,
                interrupted: &view.indexes.interrupted,
                now: self.now,
                spares_jobs: position.is_some_and(|at| view.indexes.rules[at].spares_jobs),
            },
            view: node,
            config: &view.config,
            group: removal.group.as_ref(),
            yields_to_interruptions: view.config.agent.is_none()
                && view.urgent_drains(self.now.instant) > 0,
        };
        let mut requests: Vec<Decision> = Vec::new();
        let progress = drain.step(&context, &mut requests);
        for request in requests {
            self.request(request);
        }
        progress
    }

    /// Takes in the answer to an eviction or a deletion.
    pub(crate) fn eviction_answered(&mut self, eviction: &Eviction, outcome: &Outcome) {
        let record = self.view.records.get(&eviction.node);
        if let Some(drain) = record.and_then(|record| self.memory.drains.get_mut(&record.uid)) {
            drain.answered(&eviction.uid, outcome, self.now.instant);
        }
        if *outcome == Outcome::Done
            && let Some(pod) = self.view.cluster.pod(&eviction.uid)
        {
            self.view.evictions.add(pod, self.now.instant);
        }
    }

    pub(crate) fn agent_drain(&mut self, node: &Node) -> Option<&mut Drain> {
        debug_assert!(self.view.config.agent.is_some());
        self.memory.drains.get_mut(&node.uid)
    }

    pub(crate) fn begin_agent_drain(&mut self, node: &Node, drain: Drain) {
        self.execute_for_agent(
            Action::Drain(node.into(), None),
            drain.reason.clone(),
            Purpose::Urgent,
        );
        self.begin_drain(node.into(), None, drain);
    }

    /// Does nothing if the agent has no drain.
    pub(crate) fn end_agent_drain(&mut self, node: &Node, verdict: Verdict, cause: Option<Name>) {
        if self.record_result(&node.uid, verdict, cause.clone()).is_some() {
            let reason = Reason::DrainEnded { verdict, cause };
            self.report(None, Action::Note(Some(node.name.clone())), reason);
        }
    }
}
