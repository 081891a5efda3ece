//! What follows when a request is answered or times out, and when a removal ends.

use super::Executor;
use crate::lifecycle::{BackOff, NodeChange, NodeRecord};
use crate::model::{DRAINING_TAINT, Name, Uid};
use crate::{Action, Decision, Purpose, Reason, Span, Verdict};

/// Each failure in a row doubles a node's back-off, at most this often.
const MAX_DOUBLINGS: u32 = 4;
/// After the cloud has refused to terminate a machine that never joined.
const PAUSE_AFTER_A_REFUSED_TERMINATION: Span = Span::from_secs(10 * 60);

impl Executor<'_> {
    /// The view is believed again for each request that has had its time.
    pub(crate) fn expire_requests(&mut self) {
        for request in self.memory.requests.take_timed_out(self.now.instant) {
            let was_awaited = self.abandon_node_change(&request.decision);
            if !request.answered {
                self.end_cloud_write(&request.decision, false);
            }
            if let (Action::RemoveNode { node, .. }, true) = (&request.decision.action, was_awaited)
            {
                let cause = Some("the cloud did not answer".into());
                self.end_removal(&node.uid, Verdict::FailedToDelete, cause);
            }
        }
        let lifetime = self.view.config.removal.eviction_lifetime;
        self.memory.removals.forget_old_results(self.now.instant);
        self.view.evictions.forget_older_than(lifetime, &self.view.cluster, self.now.instant);
    }

    /// If the request changes a cloud group's size and `has_failed`, takes back what was assumed of it.
    pub(crate) fn end_cloud_write(&mut self, request: &Decision, has_failed: bool) {
        let (cloud_group, change) = match &request.action {
            Action::Scale { cloud_group, from, to } => {
                (cloud_group, i64::from(*to) - i64::from(*from))
            }
            Action::Launch { cloud_group, launch } => (cloud_group, launch.count.into()),
            Action::RemoveNode { cloud_group, .. } | Action::RemoveMachine { cloud_group, .. } => {
                (cloud_group, -1)
            }
            _ => return,
        };
        if let Some(cloud) = self.view.clouds.get_mut(cloud_group) {
            cloud.end_write(has_failed.then_some(change));
            if let Some(launch) = request.action.launch() {
                cloud.requested.end(&launch.id, has_failed);
            }
            if has_failed && matches!(request.action, Action::RemoveMachine { .. }) {
                cloud.next_termination = self.now.instant + PAUSE_AFTER_A_REFUSED_TERMINATION;
            }
        }
        // Only a scale-up that went through starts a cool-down.
        if has_failed
            && change > 0
            && request.purpose != Purpose::ReplaceInterrupted
            && let Some(group) = &request.group
            && let Some(record) = self.view.group_records.get_mut(group)
        {
            record.last_scale_up = None;
        }
    }

    /// Returns whether the failed request was the pending change of a node. That node then gets no
    /// other change before the next scan.
    pub(crate) fn refuse_node_change(&mut self, request: &Decision) -> bool {
        let was_awaited = self.abandon_node_change(request);
        let node = request.action.node().filter(|_| was_awaited);
        if let Some(record) = node.and_then(|name| self.view.records.get_mut(name)) {
            record.attempts.last_refusal = Some(self.now.instant);
        }
        was_awaited
    }

    /// Returns whether the request's node was still waiting to show the request's effect.
    fn abandon_node_change(&mut self, request: &Decision) -> bool {
        let Some((name, id)) = request.action.node().zip(request.id) else { return false };
        let is_awaited = self.view.records.get(name).is_some_and(|record| record.awaits(id));
        if is_awaited {
            self.view.update_node(name, NodeRecord::abandon_request);
            // No event will tell the rollouts that the node is as it was.
            self.view.rollouts.recheck_node(name, self.now.instant);
        }
        is_awaited
    }

    /// Records how a removal ended. A node that stays is backed off, and loses its drain's taint.
    pub(crate) fn end_removal(&mut self, uid: &Uid, verdict: Verdict, cause: Option<Name>) {
        let Some((removal, drain)) = self.record_result(uid, verdict, cause.clone()) else {
            return;
        };
        let name = &removal.node.name;
        let now = self.now.instant;
        let stays = !matches!(verdict, Verdict::Removed | Verdict::Vanished);
        // A drain that has moved a pod has not failed in the same way again.
        let has_progressed = verdict == Verdict::FailedToEvict
            && drain.as_ref().is_some_and(|drain| drain.has_progressed());
        let retry_after = self.view.config.removal.retry_after;
        self.view.update_node(name, |record| {
            record.end_drain();
            if stays {
                let earlier = record.attempts.back_off.as_ref().filter(|_| !has_progressed);
                let failures = earlier.map_or(0, |back_off| back_off.failures);
                // An empty node gets a second try at the next scan, since that disturbs no pod.
                let doublings = failures.checked_sub(u32::from(drain.is_none()));
                let factor = doublings.map_or(0, |doublings| 1 << doublings.min(MAX_DOUBLINGS));
                record.attempts.back_off = Some(BackOff {
                    failures: failures.saturating_add(1),
                    until: now + Span::from_millis(retry_after.millis().saturating_mul(factor)),
                    cause: cause.clone().unwrap_or_default(),
                });
            }
        });
        if drain.is_none() {
            return;
        }
        self.view.rollouts.recheck_node(name, now);
        let reason = Reason::DrainEnded { verdict, cause };
        let node = self.view.cluster.node(name);
        let has_taint = node.is_some_and(|view| view.node().taint(DRAINING_TAINT).is_some());
        if stays && has_taint && !self.view.config.dry_run {
            let action = Action::Untaint(removal.node.clone(), DRAINING_TAINT.into());
            let id = self.request(Decision::new(removal.group, action, reason));
            self.view.update_node(name, |record| record.request(id, NodeChange::RemoveDrainTaint));
        } else {
            self.report(removal.group.as_ref(), Action::Note(Some(name.clone())), reason);
        }
    }
}
