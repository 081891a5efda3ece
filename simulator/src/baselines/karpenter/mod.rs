//! Karpenter v1.13 with its AWS provider.
//!
//! `provisioning` batches pending pods, `packing` turns them into NodeClaims, and `launch` picks each
//! claim's offering. `disruption` is the loop that removes and replaces nodes, by `consolidation` and
//! within `budgets`. `termination` drains and terminates them.

mod budgets;
mod claim;
mod consolidation;
mod disruption;
mod launch;
mod packing;
mod preferences;
mod provisioning;
mod termination;

use ebbtide_engine::model::{Name, NoticeKind};
use ebbtide_engine::{ActionId, Instant, NodeId, Outcome, Span};

use super::Program;
use super::requests::reason;
use super::state::{Change, State};
use crate::Scenario;
use crate::scenario::karpenter::{Flags, NodePool};
use budgets::Budgets;
use disruption::Disruption;
use launch::Launches;
use provisioning::Batcher;
use termination::Terminations;

const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
/// A pod event this soon after the last one does not restart `consolidateAfter`.
const POD_EVENT_DEBOUNCE: Span = Span::from_secs(10);

pub(super) struct Karpenter<'a> {
    scenario: &'a Scenario,
    flags: &'a Flags,
    /// By the index of the pool.
    node_pools: Vec<NodePool>,
    batcher: Batcher,
    launches: Launches,
    budgets: Budgets,
    disruption: Disruption,
    terminations: Terminations,
}

impl<'a> Program<'a> for Karpenter<'a> {
    const DELETION_TAINT: &'static str = DISRUPTED_TAINT;

    fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            flags: &scenario.autoscaler.karpenter,
            node_pools: vec![NodePool::default(); scenario.machines.len()],
            batcher: Batcher::default(),
            launches: Launches::default(),
            budgets: Budgets::default(),
            disruption: Disruption::new(),
            terminations: Terminations::default(),
        }
    }

    fn observe(&mut self, state: &mut State<'a>, change: Change) {
        match change {
            Change::Configured => {
                let stated = &self.scenario.autoscaler.node_pools;
                let pools = state.pools.iter().map(|pool| stated.get(pool.name()).cloned());
                self.node_pools = pools.map(Option::unwrap_or_default).collect();
                self.budgets = Budgets::of(&self.node_pools);
                self.terminations.check_lifetimes_at(state.now);
            }
            Change::PodPending(pod) => {
                self.batcher.watch_pod(pod, state.now + state.scheduling_time)
            }
            Change::PodMoved(node) => {
                if let Some(machine) = state.machines.get_mut(&node)
                    && machine
                        .last_pod_event
                        .is_none_or(|last| state.now - last >= POD_EVENT_DEBOUNCE)
                {
                    machine.last_pod_event = Some(state.now);
                }
            }
            Change::PodGone(node) => self.terminations.pod_gone(&node, state.now),
            Change::MachineAdded(name) => {
                let end = state.machines.get(&name).and_then(|machine| self.end_of_life(machine));
                if let Some(end) = end {
                    self.terminations.check_lifetimes_at(end);
                }
            }
            Change::Interruption(node, kind) => self.interrupt(state, &node, kind),
        }
    }

    fn answered(&mut self, state: &mut State<'a>, request: ActionId, outcome: Outcome) {
        self.launch_answered(state, request, &outcome);
    }

    fn run(&mut self, state: &mut State<'a>) {
        self.launches.forget_old_failures(state);
        self.check_lifetimes(state);
        self.advance_replacements(state);
        if !state.requests.awaits_a_launch() {
            self.provision(state);
        }
        if !state.requests.awaits_a_launch() {
            self.disrupt(state);
        }
        self.advance_terminations(state);
    }

    fn next_run(&self, state: &State<'a>) -> Option<Instant> {
        let is_synced = !state.requests.awaits_a_launch();
        Instant::earliest([
            self.batcher.next_step(self.flags).filter(|_| is_synced),
            self.disruption.next_round(state).filter(|_| is_synced),
            self.disruption.next_replacement_step(state),
            self.terminations.next_step(),
            self.launches.next_expiry(),
        ])
    }
}

impl Karpenter<'_> {
    /// Karpenter only reports a rebalance recommendation.
    fn interrupt(&mut self, state: &mut State<'_>, node: &Name, kind: NoticeKind) {
        let managed = state.managed().find(|(name, _)| *name == node);
        let Some((_, machine)) = managed.filter(|_| kind != NoticeKind::Rebalance) else { return };
        if let Some(offering) = machine.offering.filter(|_| kind == NoticeKind::Preemption) {
            self.launches.mark_unavailable(state, machine.pool, offering);
        }
        let why = reason("interrupted", format!("the node has a {} notice", kind.code()));
        self.delete_claim(state, node, why);
    }

    /// Keeps the nodes that pods are planned for from being disrupted for a while.
    fn nominate(&self, state: &mut State<'_>, nodes: &[NodeId]) {
        let twice_a_batch = self.flags.batch_max_duration + self.flags.batch_max_duration;
        let until = state.now + twice_a_batch.max(Span::from_secs(10));
        for view in nodes.iter().filter_map(|id| state.cluster.node_at(*id)) {
            if let Some(machine) = state.machines.get_mut(&view.node().name) {
                machine.nominated_until = until;
            }
        }
    }
}
