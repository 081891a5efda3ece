//! What an action would do to pods, and to users' taints and cordons, that it has no permission for.

use ebbtide_engine::model::{Name, OwnerKind, Pod, SafeToEvict, Taint, Uid};
use ebbtide_engine::{Action, Decision, Eviction, NodeView, Span};

use super::Finding;
use super::permissions::Permissions;
use crate::world::node_edits::is_ours;
use crate::world::pod::Stage;
use crate::world::view::View;

/// Under a notice, a job may be ended this long before its grace period must begin. That covers
/// what a drain keeps back for system pods, volumes and a reboot.
const NOTICE_MARGIN: Span = Span::from_secs(10 * 60);

pub(super) struct HarmCheck<'w> {
    pub world: &'w View<'w>,
    pub permissions: &'w Permissions,
}

impl HarmCheck<'_> {
    pub(super) fn harm_of(&self, request: &Decision) -> Option<Finding> {
        let node = request.action.node()?;
        let view = self.world.cluster.node(node)?;
        let finding = match &request.action {
            Action::Taint(_, Taint { key, .. })
            | Action::Drain(_, Some(Taint { key, .. }))
            | Action::Untaint(_, key) => (!is_ours(key) && view.node().taint(key).is_some())
                .then(|| ("mark_undone", format!("somebody else's taint {key} was changed"))),
            Action::Evict(pod) | Action::DeletePod(pod) => self
                .harm_to(node, &self.running([&pod.uid]), &request.action)
                .or_else(|| self.grace_withheld(pod)),
            Action::RemoveNode { .. }
                if view.node().cordoned || view.node().protection().is_some() =>
            {
                Some(("mark_undone", "a node that was cordoned or protected was removed".into()))
            }
            Action::RemoveNode { .. } => self
                .harm_to(node, &self.running(view.pod_uids()), &request.action)
                .or_else(|| self.grace_ended_with_machine(view)),
            _ => None,
        };
        let (action, reason) = (request.action.code(), &request.reason);
        finding.map(|(check, what)| (check, format!("{what}, by {action} on {node}: {reason}")))
    }

    fn running<'u>(&self, pods: impl IntoIterator<Item = &'u Uid>) -> Vec<&Pod> {
        let records = pods.into_iter().filter_map(|uid| self.world.ctx.api.pods.get(uid));
        let running = records.filter(|record| matches!(record.stage, Stage::Running { .. }));
        running.map(|record| &*record.pod).filter(|pod| !pod.is_daemon()).collect()
    }

    fn harm_to(&self, node: &Name, pods: &[&Pod], action: &Action) -> Option<Finding> {
        if self.permissions.is_past_hard_deadline(node, self.world.now) {
            return None;
        }
        let may_evict =
            matches!(action, Action::Evict(_)) && self.permissions.may_drain(node, self.world.now);
        let is_protected_job = |pod: &Pod| pod.is_owned_by(OwnerKind::Job) && !may_evict;
        if let Some(notice) = self.permissions.notice(node, self.world.now) {
            // The controller reads a notice's deadline by its own wall clock.
            if matches!(action, Action::RemoveNode { .. })
                && self.permissions.clock_was_ahead(notice.since)
            {
                return None;
            }
            let left = notice.deadline - self.world.now;
            let pod = pods.iter().find(|pod| {
                let terms = &pod.shape.rules.eviction;
                let is_job = is_protected_job(pod) && terms.safe_to_evict != Some(SafeToEvict::Yes);
                (is_job || self.is_annotated_to_stay(pod)) && left > terms.grace + NOTICE_MARGIN
            })?;
            let what = format!("pod {} was ended with {left} of its notice left", pod.full_name());
            return Some(("job_ended_with_time_left", what));
        }
        let must_stay = |pod: &Pod| {
            is_protected_job(pod) || self.is_annotated_to_stay(pod) || would_be_lost(pod)
        };
        if let Some(pod) = pods.iter().find(|pod| must_stay(pod)) {
            return Some((
                "job_ended_early",
                format!("pod {} was ended before its deadline", pod.full_name()),
            ));
        }
        let budget =
            self.world.budgets.broken_by(&self.world.ctx.api, self.world.workloads, pods)?;
        Some(("disruption_budget_broken", format!("disruption budget {budget} was broken")))
    }

    fn is_annotated_to_stay(&self, pod: &Pod) -> bool {
        let terms = &pod.shape.rules.eviction;
        let age = pod
            .started
            .map_or(Span::ZERO, |started| self.world.ctx.controller_wall_time() - started);
        terms.safe_to_evict.is_some_and(|safe| safe != SafeToEvict::Yes)
            || terms.undisturbed_for.is_some_and(|period| age < period)
    }

    /// The grace period that a drain with no deadline owes the pod. Only a `max_grace_period` that
    /// the user has chosen shortens it.
    fn grace_owed(&self, pod: &Pod) -> Span {
        let own = pod.shape.rules.eviction.grace;
        self.world.config.removal.max_grace.map_or(own, |cap| own.min(cap))
    }

    fn grace_withheld(&self, eviction: &Eviction) -> Option<Finding> {
        let owed = self.grace_owed(self.running([&eviction.uid]).first()?);
        let given = Span::from_secs(eviction.grace_seconds.into());
        (given < owed && !self.permissions.has_deadline(&eviction.node, self.world.now)).then(
            || {
                let what = format!("pod {} got {given} of its {owed}", eviction.pod());
                ("grace_period_cut_short", what)
            },
        )
    }

    fn grace_ended_with_machine(&self, view: &NodeView) -> Option<Finding> {
        if self.permissions.has_deadline(&view.node().name, self.world.now) {
            return None;
        }
        let mut records = view.pod_uids().filter_map(|uid| self.world.ctx.api.pods.get(uid));
        let record = records.find(|record| match (record.stage, record.pod.grace_ends) {
            _ if record.pod.is_daemon() => false,
            (Stage::Running { .. }, _) => true,
            // The controller tells by its own wall clock that a terminating pod is overdue.
            (Stage::Terminating, Some(end)) => {
                let end = self.world.now + (end - self.world.ctx.wall_time());
                end > self.world.now
                    && !self
                        .permissions
                        .clock_was_ahead(end - record.pod.shape.rules.eviction.grace)
            }
            _ => false,
        })?;
        let what = format!("pod {} was ended with its machine", record.pod.full_name());
        Some(("grace_period_cut_short", what))
    }
}

/// Whether nothing would replace the pod, or its data is on the node's own disk.
fn would_be_lost(pod: &Pod) -> bool {
    let terms = &pod.shape.rules.eviction;
    // cluster-autoscaler's rules let these go before they look at owners and volumes.
    let is_exempt = terms.safe_to_evict == Some(SafeToEvict::Yes)
        || terms.acts_as_daemon
        || pod.namespace == "kube-system";
    !is_exempt && (pod.owner.is_none() || terms.local_volume.is_some())
}
