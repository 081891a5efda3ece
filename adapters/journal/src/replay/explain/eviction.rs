//! Whether a pod was made to leave its node, and why.

use ebbtide_engine::model::{Pod, Taint, TaintEffect};
use ebbtide_engine::{Cluster, Event, Outcome, WallTime};

use super::timeline::ReplayState;
use crate::Recorded;
use crate::replay::time::rfc3339;

#[derive(Default)]
pub(super) struct EvictionHistory {
    /// The last request of this process to evict or delete the pod, with its time.
    request: Option<(WallTime, Recorded)>,
    /// Why that request was refused.
    refusal: Option<String>,
    /// When the pod was first seen Terminating, or gone.
    ended: Option<WallTime>,
    /// The cause of the pod's end, judged by its node. Others who evict, such as the scheduler or a node's agent,
    /// leave no decision in this history.
    by_another: Option<String>,
}

impl EvictionHistory {
    /// `pod` is as it was last seen, and `gone` is when it went.
    pub(super) fn follow(
        &mut self,
        replay: &ReplayState<'_>,
        event: Option<&Event>,
        pod: &Pod,
        gone: Option<WallTime>,
    ) {
        let is_own = |decision: &&Recorded| {
            !decision.dry_run && decision.eviction().is_some_and(|own| own.uid == pod.uid)
        };
        if let Some(decision) = replay.decisions.iter().find(is_own) {
            self.request = Some((replay.time, decision.clone()));
            self.refusal = None;
        }
        if let Some(Event::Outcome(
            id,
            Outcome::Failed(cause) | Outcome::Deferred(cause) | Outcome::Unknown(cause),
        )) = event
            && self.request.as_ref().is_some_and(|(_, request)| request.id == Some(id.0))
        {
            self.refusal = Some(cause.to_string());
        }
        self.ended = self.ended.or(gone).or(pod.terminating.then_some(replay.time));
        if let Some(ended) = self.ended
            && gone.is_none_or(|gone| gone == replay.time)
            && self.by_another.is_none()
            && !pod.is_finished()
        {
            self.by_another = end_by_another(replay.engine.cluster(), pod, ended);
        }
    }

    /// When the pod ended, if something made it leave.
    pub(super) fn time(&self) -> Option<WallTime> {
        let was_granted = self.request.is_some() && self.refusal.is_none();
        self.ended.filter(|_| was_granted || self.by_another.is_some())
    }

    /// A sentence about the pod, which it calls `subject`. `None` if nothing made it leave.
    pub(super) fn sentence(&self, subject: &str) -> Option<String> {
        let by_another = self.by_another.as_ref().map(|what| format!("{subject} {what}."));
        let Some((time, request)) = &self.request else { return by_another };
        let verb = if request.action == "evict" { "evicted" } else { "deleted" };
        let time = rfc3339(*time);
        let why = match request.daemon() {
            Some(daemon) => format!("in the rollout of {daemon}: {}", request.why),
            None => {
                let node = request.node.as_deref().unwrap_or_default();
                format!("in the drain of node {node}: {}", request.why)
            }
        };
        Some(match &self.refusal {
            None => format!("{subject} was {verb} at {time}, {why}."),
            Some(refusal) => {
                let refused = format!("{subject} was to be {verb} at {time}, {why}.");
                let later = by_another.map(|sentence| format!(" {sentence}")).unwrap_or_default();
                format!("{refused} That was refused: {refusal}.{later}")
            }
        })
    }
}

fn end_by_another(cluster: &Cluster, pod: &Pod, time: WallTime) -> Option<String> {
    let name = pod.node.as_ref()?;
    let time = rfc3339(time);
    let Some(node) = cluster.node(name).map(|view| view.node()) else {
        return Some(format!("ended at {time}, when its node {name} was lost or removed"));
    };
    // A pod that goes without having been Terminating has run to its end.
    if !pod.terminating {
        return None;
    }
    let rules = &pod.shape.rules;
    let preemptor = cluster
        .pods_where(|other| {
            other.nominated.as_ref() == Some(name) && other.shape.rules.priority > rules.priority
        })
        .next();
    let is_tolerated = |taint: &Taint| {
        rules.nodes.tolerations.iter().any(|own| own.matches(taint) && own.stay_for.is_none())
    };
    let evicts = |taint: &&Taint| taint.effect == TaintEffect::NoExecute && !is_tolerated(taint);
    let cause = if let Some(other) = preemptor {
        format!("when pod {} preempted pods on node {name}", other.full_name())
    } else if let Some(notice) = node.termination_notice() {
        format!("while node {name} had a {} notice", notice.kind.code().replace('_', " "))
    } else {
        let taint = node.taints.iter().find(evicts)?;
        format!("while node {name} had the taint {}:NoExecute", taint.key)
    };
    Some(format!("was evicted at {time}, {cause}"))
}
