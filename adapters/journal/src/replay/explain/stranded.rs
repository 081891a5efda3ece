//! Which pod of a node fits no other node, and by what constraint.

use std::sync::Arc;

use ebbtide_engine::model::{DRAINING_TAINT, FORCED_TAINT, Name, Pod, SCALE_DOWN_TAINT};
use ebbtide_engine::placement::{Immovable, Probe, Trial};
use ebbtide_engine::{Cluster, NodeView};

use crate::Recorded;

const MOST_CONSTRAINTS: usize = 4;

/// The nodes that reject a pod for one reason.
struct Constraint {
    reason: String,
    nodes: usize,
    /// One of those nodes, with its numbers.
    example: String,
}

/// Explains a hold that keeps `node` for a pod that fits nowhere else. It is worked out from
/// the cluster, so that it works for any recording. Empty for any other decision.
pub(super) fn explain_hold(cluster: &Cluster, node: &str, hold: &Recorded) -> Vec<String> {
    let is_about_fit = matches!(&*hold.reason, "no_room_elsewhere" | "pods_fit_nowhere_else");
    let Some(view) = cluster.node(node).filter(|_| is_about_fit) else { return Vec::new() };
    stranded_pod(cluster, view, hold.named("pod").as_deref()).unwrap_or_else(|| {
        vec![
            "Its pods would fit other nodes now, unless pending pods take that capacity."
                .to_owned(),
        ]
    })
}

/// Names a pod of the node that fits no other, with the constraints. `None` if all could move.
/// The `suspect` is tried first.
pub(super) fn stranded_pod(
    cluster: &Cluster,
    view: &NodeView,
    suspect: Option<&str>,
) -> Option<Vec<String>> {
    let node = &*view.node().name;
    let mut own = movable_pods(cluster, view);
    own.sort_by_key(|pod| suspect != Some(&*pod.full_name()));
    let others = cluster.nodes().map(|(_, view)| view).filter(|other| *other.node().name != *node);
    let being_removed = Vec::from_iter(others.filter(|other| is_being_removed(other)));
    let stays = |id| cluster.node_at(id).is_some_and(|view| !is_being_removed(view));

    let mut copy = cluster.clone();
    let mut trial = Trial::new(&mut copy);
    let start = trial.mark();
    for pod in &own {
        if let Err(cause) = trial.relocate(&pod.uid, stays) {
            return Some(describe(&mut trial, pod, &cause, ""));
        }
        trial.undo_to(start);
    }
    // Each fits alone, so they are short of capacity together. As in the engine, the pods of
    // nodes that are already being removed come first.
    for pod in being_removed.into_iter().flat_map(|view| movable_pods(cluster, view)) {
        let _ = trial.relocate(&pod.uid, |id| stays(id) && Some(id) != cluster.node_id(node));
    }
    for pod in &own {
        if let Err(cause) = trial.relocate(&pod.uid, stays) {
            return Some(describe(&mut trial, pod, &cause, ", once the pods before it have moved"));
        }
    }
    None
}

fn movable_pods(cluster: &Cluster, view: &NodeView) -> Vec<Arc<Pod>> {
    let bound_pods = view.pod_uids().filter_map(|uid| cluster.pod(uid));
    let is_daemon = |pod: &Pod| pod.is_daemon() || pod.shape.rules.eviction.acts_as_daemon;
    bound_pods.filter(|pod| !is_daemon(pod) && !pod.terminating).cloned().collect()
}

fn is_being_removed(view: &NodeView) -> bool {
    let node = view.node();
    node.termination_notice().is_some()
        || [SCALE_DOWN_TAINT, FORCED_TAINT, DRAINING_TAINT]
            .iter()
            .any(|key| node.taint(key).is_some())
}

fn describe(trial: &mut Trial<'_>, pod: &Pod, cause: &Immovable, when: &str) -> Vec<String> {
    let name = pod.full_name();
    if let Immovable::NotModelled(constraint) = cause {
        return vec![format!("Pod {name} is not moved, since its {constraint} is not modelled.")];
    }
    trial.evict(&pod.uid);
    let mut unbound = pod.clone();
    let own_node = unbound.node.take();
    let mut constraints = constraints(trial.cluster(), &unbound, own_node.as_ref());
    if constraints.is_empty() {
        return vec![format!("Pod {name} fits no other node, since there is none.")];
    }
    constraints.sort_by_key(|constraint| std::cmp::Reverse(constraint.nodes));
    let more = constraints.len().saturating_sub(MOST_CONSTRAINTS);
    let mut lines = vec![format!("Pod {name} fits no other node{when}:")];
    for Constraint { reason, nodes, example } in constraints.into_iter().take(MOST_CONSTRAINTS) {
        lines.push(format!("  {nodes} {reason} ({example})"));
    }
    lines.extend((more > 0).then(|| format!("  and other constraints: {more}")));
    lines
}

fn constraints(cluster: &Cluster, pod: &Pod, own_node: Option<&Name>) -> Vec<Constraint> {
    let probe = Probe::new(cluster, pod);
    let mut all: Vec<Constraint> = Vec::new();
    let mut count =
        |reason: String, example: String| match all.iter_mut().find(|known| known.reason == reason)
        {
            Some(known) => known.nodes += 1,
            None => all.push(Constraint { reason, nodes: 1, example }),
        };
    for (_, view) in cluster.nodes().filter(|(_, view)| Some(&view.node().name) != own_node) {
        let node = &view.node().name;
        let objections = probe.objections(view);
        if objections.is_empty() {
            count("node(s) were being removed".to_owned(), node.to_string());
        }
        for objection in objections {
            count(objection.reason, format!("{node}: {}", objection.detail));
        }
    }
    all
}
