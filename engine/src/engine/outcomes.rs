//! Brings the outcome of a request to the part that asked for it.

use super::Handler;
use crate::model::Name;
use crate::{Action, ActionId, Decision, Outcome, Purpose, Verdict};

impl Handler<'_> {
    pub(super) fn on_outcome(&mut self, id: ActionId, outcome: Outcome) {
        if matches!(outcome, Outcome::Unknown(_)) && !self.is_safe_to_repeat(id) {
            return;
        }
        let outcome = &outcome;
        let Some(request) = self.engine.executor.requests.answer(id) else { return };
        if let Purpose::Rollout(daemon) = &request.purpose {
            let mut rollouts = self.engine.view.rollout_controller();
            return rollouts.request_answered(daemon, &request.action, outcome, self.now.instant);
        }
        let failure = match outcome {
            Outcome::Done => None,
            Outcome::Failed(cause) | Outcome::Deferred(cause) | Outcome::Unknown(cause) => {
                Some(cause.clone())
            }
        };
        self.executor().end_cloud_write(&request, failure.is_some());
        self.engine.agent.answered(&request.action, outcome);
        if let Some(cause) = &failure {
            self.tell_policy_of_refusal(&request, cause, matches!(outcome, Outcome::Failed(_)));
        }
        let (node, verdict) = match (&request.action, &failure) {
            (Action::RemoveNode { node, .. }, None) => (node, Verdict::Removed),
            (Action::RemoveNode { node, .. }, Some(_)) => (node, Verdict::FailedToDelete),
            (Action::Drain(node, Some(_)), Some(_)) => (node, Verdict::FailedToMark),
            (Action::Evict(eviction) | Action::DeletePod(eviction), _) => {
                self.executor().eviction_answered(eviction, outcome);
                return self.advance_if_leaving(&eviction.node, None);
            }
            _ => return,
        };
        self.executor().end_removal(&node.uid, verdict, failure);
    }

    /// A request whose effect is not known stays open until the effect is seen or it times out,
    /// since it must keep counting against every budget. A drain's eviction is the exception: it is
    /// safe to repeat, and the drain may have a deadline.
    fn is_safe_to_repeat(&self, id: ActionId) -> bool {
        let request = self.engine.unanswered(self.now.instant).find(|own| own.id == Some(id));
        request.is_some_and(|own| own.action.eviction().is_some() && !own.is_for_a_rollout())
    }

    fn tell_policy_of_refusal(&mut self, request: &Decision, cause: &Name, is_final: bool) {
        let config = self.engine.view.config.clone();
        let (mut executor, policies) = self.executor_and_policies();
        let was_node_change = executor.refuse_node_change(request);
        let Some(position) = executor.view().position_of_group(request.group.as_ref()) else {
            return;
        };
        let group = &config.groups[position];
        if was_node_change {
            policies.of_mut(group).on_refused_change(&mut executor, position, request);
        } else if request.action.nodes_added() > Some(0) {
            // Throttling or a restart says nothing against the offering.
            let offering = request.action.launch().filter(|_| is_final).map(|own| &own.offering);
            policies.of_mut(group).on_refused_launch(&mut executor, position, offering, cause);
        }
    }
}
