//! The removal of one node: its taint, a short wait, the drain, and the termination.

use ebbtide_engine::model::{Name, TaintEffect};
use ebbtide_engine::{Action, ActionId, ForeignReason, Instant, Outcome, Span};

use super::{ClusterAutoscaler, Group};
use crate::baselines::requests::reason;
use crate::baselines::snapshot::must_move;
use crate::baselines::state::State;

pub(super) const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const EVICTION_RETRY: Span = Span::from_secs(10);
const POLL: Span = Span::from_secs(5);
/// The first look comes as soon as the evictions have been answered.
const FIRST_POLL: Span = Span::from_millis(100);

pub(super) struct Deletion {
    pub is_drain: bool,
    /// `None` while the cloud has yet to answer.
    pub next_step: Option<Instant>,
    reason: ForeignReason,
    /// When pods were first and last evicted.
    evictions: Option<(Instant, Instant)>,
    termination: Option<ActionId>,
}

impl ClusterAutoscaler<'_> {
    pub(super) fn begin_deletion(
        &mut self,
        state: &mut State<'_>,
        node: &Name,
        is_drain: bool,
        reason: ForeignReason,
    ) {
        state.machines.entry(node.clone()).and_modify(|own| own.is_deleting = true);
        state.taint(node, DELETION_TAINT, TaintEffect::NoSchedule, reason.clone());
        let next_step = Some(state.now + self.flags.node_delete_delay_after_taint);
        self.deletions.insert(
            node.clone(),
            Deletion { is_drain, next_step, reason, evictions: None, termination: None },
        );
    }

    pub(super) fn advance_deletions(&mut self, state: &mut State<'_>) {
        self.deletions.retain(|node, _| state.machines.contains_key(node));
        let due = self
            .deletions
            .iter()
            .filter(|(_, own)| own.next_step.is_some_and(|at| at <= state.now));
        for node in Vec::from_iter(due.map(|(node, _)| node.clone())) {
            if let Err(cause) = self.advance_deletion(state, &node) {
                self.give_up(state, &node, cause);
            }
        }
    }

    fn advance_deletion(&mut self, state: &mut State<'_>, node: &Name) -> Result<(), &'static str> {
        let pods = state.pods_on(state.machines[node].node).filter(|pod| !pod.is_daemon());
        let pods = Vec::from_iter(pods.cloned());
        let is_needed = pods.iter().any(|pod| self.needs_a_node(pod));
        let Some(deletion) = self.deletions.get_mut(node) else { return Ok(()) };
        if is_needed && !deletion.is_drain {
            return Err("the node is no longer empty");
        }
        if pods.is_empty() || !deletion.is_drain {
            deletion.next_step = None;
            deletion.termination = state.terminate(node, deletion.reason.clone());
            return Ok(());
        }
        deletion.next_step =
            Some(state.now + if deletion.evictions.is_none() { FIRST_POLL } else { POLL });
        let staying = Vec::from_iter(pods.iter().filter(|pod| must_move(pod)));
        match deletion.evictions {
            Some((first, _))
                if !staying.is_empty() && state.now - first > self.flags.max_pod_eviction_time =>
            {
                return Err("a pod could not be evicted");
            }
            Some((_, last)) if state.now - last < EVICTION_RETRY => return Ok(()),
            earlier => {
                deletion.evictions = Some((earlier.map_or(state.now, |own| own.0), state.now))
            }
        }
        let longest_grace = Span::from_secs(self.flags.max_graceful_termination_sec.into());
        for pod in staying {
            let grace = pod.shape.rules.eviction.grace.min(longest_grace);
            state.remove_pod(pod, Action::Evict, grace, deletion.reason.clone());
        }
        Ok(())
    }

    pub(super) fn deletion_answered(
        &mut self,
        state: &mut State<'_>,
        request: ActionId,
        outcome: &Outcome,
    ) {
        let answered = self.deletions.iter().find(|(_, own)| own.termination == Some(request));
        if let Some(node) =
            answered.map(|(node, _)| node.clone()).filter(|_| *outcome != Outcome::Done)
        {
            self.give_up(state, &node, "the machine could not be terminated");
        }
    }

    fn give_up(&mut self, state: &mut State<'_>, node: &Name, cause: &'static str) {
        self.deletions.remove(node);
        let Some(machine) = state.machines.get_mut(node) else { return };
        machine.is_deleting = false;
        machine.unneeded_since = None;
        self.cool_down_mut(Group::of(machine)).failure = Some(state.now);
        state.version += 1;
        state.untaint(node, DELETION_TAINT, reason("deletion_failed", cause));
    }
}
