//! The Kubernetes Event for an action that has ended, or for a note. An agent's are those of Google's handler.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Meta, Uid};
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

/// Pods' UIDs by namespace and name.
type PodUids<'a> = BTreeMap<(&'a str, &'a str), &'a Uid>;

/// The Events for the notes among `decisions`. A note is a decision that requests nothing.
pub(crate) fn note_reports(decisions: &[Decision], cluster: &Cluster) -> Vec<Report> {
    let named = BTreeSet::from_iter(decisions.iter().filter_map(noted_pod));
    let mut uids = PodUids::new();
    // Pods have no index by name, so one look at them all serves every note.
    if !named.is_empty() {
        let pods = cluster.pods_where(|pod| named.contains(&(&pod.namespace, &pod.name)));
        uids.extend(pods.map(|pod| ((&*pod.namespace, &*pod.name), &pod.uid)));
    }
    decisions.iter().filter_map(|decision| note_report(decision, &uids, cluster)).collect()
}

/// The namespace and name of the pod that a note is about.
fn noted_pod(decision: &Decision) -> Option<(&str, &str)> {
    match (&decision.action, &decision.reason) {
        (Action::Note(_), Reason::Unschedulable { pod, .. } | Reason::VolumeStuck { pod, .. }) => {
            pod.split_once('/')
        }
        _ => None,
    }
}

fn note_report(decision: &Decision, uids: &PodUids<'_>, cluster: &Cluster) -> Option<Report> {
    let (regarding, reason) = match (&decision.action, &decision.reason) {
        _ if let Some((namespace, name)) = noted_pod(decision) => {
            let uid = *uids.get(&(namespace, name))?;
            let mut meta = Meta::default();
            (meta.namespace, meta.name, meta.uid) = (namespace.into(), name.into(), uid.clone());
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

#[cfg(test)]
mod tests {
    use ebbtide_engine::model::{Object, Pod};
    use serde_json::json;

    use super::*;

    #[test]
    fn each_note_of_a_pod_is_an_event_on_that_pod() {
        let mut cluster = Cluster::default();
        for (number, namespace) in [(1, "shop"), (2, "ci"), (3, "other")] {
            let mut pod = Pod::default();
            (pod.uid, pod.namespace, pod.name) =
                (Uid::numbered(number), namespace.into(), "web".into());
            cluster.put(Object::Pod(pod.into()));
        }
        let notes = ["ci/web", "ci/gone", "shop/web"].map(|pod| {
            let reason =
                Reason::Unschedulable { pod: pod.into(), pods: 1, cause: "too large".into() };
            serde_json::from_value(
                json!({"action": Action::Note(None), "purpose": "Routine", "reason": reason}),
            )
            .unwrap()
        });
        let uids =
            note_reports(&notes, &cluster).into_iter().map(|report| match report.regarding {
                Regarding::Object(_, meta) => meta.uid,
                _ => panic!("the Event is not on a pod"),
            });
        assert_eq!(Vec::from_iter(uids), [2, 1].map(Uid::numbered));
    }
}
