//! What an action would do to pods, and to other people's marks, that it has no licence for.

use ebbtide_engine::model::{Name, OwnerKind, Pod, SafeToEvict, Taint};
use ebbtide_engine::{Action, Decision, Instant};

use super::{Finding, World};
use crate::world::people::is_ours;
use crate::world::pods::Stage;

impl World<'_> {
    pub(in crate::world) fn harm_of(&self, request: &Decision) -> Option<Finding> {
        let node = request.action.node()?;
        let view = self.cluster.node(node)?;
        let finding = match &request.action {
            Action::Taint(_, Taint { key, .. })
            | Action::Drain(_, Some(Taint { key, .. }))
            | Action::Untaint(_, key) => (!is_ours(key) && view.node().taint(key).is_some())
                .then(|| ("mark_undone", format!("somebody else's taint {key} was changed"))),
            Action::Evict(pod) | Action::DeletePod(pod) => self.harm_to(
                node,
                self.running([&pod.uid]),
                matches!(request.action, Action::Evict(_)),
            ),
            Action::RemoveNode { .. }
                if view.node().cordoned || view.node().protection().is_some() =>
            {
                Some(("mark_undone", "a node that was cordoned or protected was removed".into()))
            }
            Action::RemoveNode { .. } => self.harm_to(node, self.running(view.residents()), false),
            _ => None,
        };
        let (action, reason) = (request.action.code(), &request.reason);
        finding.map(|(check, what)| (check, format!("{what}, by {action} on {node}: {reason}")))
    }

    fn running<'u>(
        &self,
        pods: impl IntoIterator<Item = &'u ebbtide_engine::model::Uid>,
    ) -> Vec<&Pod> {
        let states = pods.into_iter().filter_map(|uid| self.pods.get(uid));
        let running = states.filter(|state| matches!(state.stage, Stage::Running { .. }));
        running.map(|state| &*state.pod).filter(|pod| !pod.is_daemon()).collect()
    }

    fn harm_to(&self, node: &Name, pods: Vec<&Pod>, is_eviction: bool) -> Option<Finding> {
        let standing = self.auditor.as_ref()?.licences.of(node);
        let holds = |until: Option<Instant>| until >= Some(self.now);
        if standing.is_some_and(|standing| holds(standing.may_force)) {
            return None;
        }
        let may_evict = is_eviction && standing.is_some_and(|standing| holds(standing.may_drain));
        let is_wronged = |pod: &&&Pod| {
            let objects =
                pod.shape.rules.eviction.safe_to_evict.is_some_and(|safe| safe != SafeToEvict::Yes);
            objects || (pod.is_owned_by(OwnerKind::Job) && !may_evict)
        };
        if let Some(pod) = pods.iter().find(is_wronged) {
            return Some((
                "job_ended_early",
                format!("pod {} was ended before its deadline", pod.full_name()),
            ));
        }
        let budget = self.budget_broken_by(&pods)?;
        Some(("disruption_budget_broken", format!("disruption budget {budget} was broken")))
    }
}
