//! The Kubernetes Event for an action that has ended, or for a note. An agent's are those of Google's handler.

use ebbtide_engine::model::Meta;
use ebbtide_engine::{Action, Cluster, Decision, Reason, Step};
use ebbtide_kube::{Kind, Regarding, Report};

pub(crate) fn report(
    request: &Decision,
    is_agent: bool,
    message: String,
    has_failed: bool,
) -> Option<Report> {
    const IMPENDING: (&str, bool) = ("ImpendingNodeTermination", true);
    const SPARED: (&str, bool) = ("NoImpendingNodeTermination", false);
    // A daemon's pods come and go by the thousand, and its status tells of them.
    if request.is_for_a_rollout() {
        return None;
    }
    let is_undoing = matches!(request.reason, Reason::DrainEnded { .. });
    let ((reason, is_warning), if_failed) = match (&request.action, is_agent) {
        (Action::Taint(..) | Action::Announce { flag: Some((_, true)), .. }, true) => {
            (IMPENDING, "TaintFailed")
        }
        (Action::Untaint(..) | Action::Announce { flag: Some((_, false)), .. }, true) => {
            (SPARED, "UntaintFailed")
        }
        // A refusal is repeated every few seconds, and ends in a deletion or a failed drain.
        (Action::Evict(_) | Action::DeletePod(_), _) if has_failed => return None,
        (Action::Evict(_) | Action::DeletePod(_), true) => (("NodeTermination", true), ""),
        (Action::Evict(_) | Action::DeletePod(_), false) => (("Drained", false), ""),
        (Action::Taint(..), _) => (("Tainted", false), "TaintFailed"),
        (Action::Untaint(..), _) if is_undoing => (("DrainFailed", true), "UntaintFailed"),
        (Action::Untaint(..), _) => (("Untainted", false), "UntaintFailed"),
        (Action::Drain(_, Some(_)), _) => (("Draining", false), "DrainFailed"),
        (
            Action::RemoveNode { .. }
            | Action::RemoveMachine { .. }
            | Action::RemoveUnattached { .. },
            _,
        ) => (("Removed", false), "RemovalFailed"),
        (Action::Scale { .. } | Action::Launch { .. }, _) => (("Scaled", false), "ScaleFailed"),
        _ => return None,
    };
    let regarding = match &request.action {
        Action::Taint(node, _)
        | Action::Untaint(node, _)
        | Action::Drain(node, _)
        | Action::RemoveNode { node, .. }
        | Action::Announce { node, .. } => Regarding::Node(node.clone()),
        Action::Evict(pod) | Action::DeletePod(pod) => Regarding::Pod(pod.clone()),
        _ => Regarding::NodeGroup(request.group.clone()?),
    };
    let component = if is_agent { "NodeTerminationHandler" } else { "ebbtide" };
    let reason = if has_failed { if_failed } else { reason }.into();
    Some(Report { regarding, component, is_warning: is_warning || has_failed, reason, message })
}

/// The Event for a note, which is a decision that requests nothing.
pub(crate) fn note_report(decision: &Decision, cluster: &Cluster) -> Option<Report> {
    let (regarding, reason) = match (&decision.action, &decision.reason) {
        (Action::Note(_), Reason::Unschedulable { pod, .. } | Reason::VolumeStuck { pod, .. }) => {
            let (namespace, name) = pod.split_once('/')?;
            let pod = cluster.pods().find(|pod| pod.name == name && pod.namespace == namespace)?;
            let mut meta = Meta::default();
            (meta.namespace, meta.name, meta.uid) =
                (namespace.into(), name.into(), pod.uid.clone());
            let is_unschedulable = matches!(decision.reason, Reason::Unschedulable { .. });
            (
                Regarding::Object(Kind::POD, meta),
                if is_unschedulable { "Unserved" } else { "VolumeStuck" },
            )
        }
        (Action::Note(_), Reason::GroupBackedOff { .. } | Reason::OfferingBackedOff { .. }) => {
            (Regarding::NodeGroup(decision.group.clone()?), "BackedOff")
        }
        _ => return rollout_report(decision, cluster),
    };
    let (reason, message) = (reason.into(), decision.why());
    Some(Report { regarding, component: "ebbtide", is_warning: true, reason, message })
}

fn rollout_report(decision: &Decision, cluster: &Cluster) -> Option<Report> {
    let (Action::Note(node), Reason::Rollout { daemon, step }) =
        (&decision.action, &decision.reason)
    else {
        return None;
    };
    let regarding = match (step, node) {
        (Step::InvalidSetting { setting, .. }, _) => {
            let (namespace, _) = daemon.split_once('/')?;
            let found = cluster
                .settings()
                .find(|s| s.meta.namespace == namespace && s.meta.name == *setting)?;
            Regarding::Object(Kind::SETTING, found.meta.clone())
        }
        (Step::InvalidOverride { .. }, Some(node)) => {
            Regarding::Node(cluster.node(node)?.node().as_ref().into())
        }
        (_, Some(_)) if !step.is_warning() => return None,
        _ => Regarding::Object(Kind::DAEMON, cluster.daemon(daemon)?.meta.clone()),
    };
    let (reason, message) = (step.title(), step.to_string());
    Some(Report { regarding, component: "ebbtide", is_warning: step.is_warning(), reason, message })
}
