//! Freeing capacity for a pod by ending others of lower priority, as kube-scheduler does.

use std::cmp::Reverse;
use std::sync::Arc;

use ebbtide_engine::model::{OwnerKind, Pod, Uid};
use ebbtide_engine::placement::{Filters, Probe, Trial};
use ebbtide_engine::{Cluster, Instant, NodeId};

use super::Placement;

/// kube-scheduler also stops once it has about this many nodes to choose from.
const MAX_CANDIDATES: usize = 100;

/// When a resident started running.
pub(crate) type Started<'a> = &'a dyn Fn(&Uid) -> Instant;

fn priority(pod: &Pod) -> i32 {
    pod.shape.rules.priority
}

/// The node of `nodes` on which the least harm frees enough capacity.
pub(super) fn plan(
    cluster: &mut Cluster,
    pod: &Pod,
    nodes: &[NodeId],
    started: Started<'_>,
    rejected_by: &mut Filters,
) -> Option<Placement> {
    let plans = nodes
        .iter()
        .filter_map(|&node| Some((node, victims_on(cluster, pod, node, started, rejected_by)?)));
    let (node, victims) = plans.take(MAX_CANDIDATES).min_by_key(|(_, victims)| {
        // Shifted above zero, so that one victim more is always worse.
        let sum: i64 =
            victims.iter().map(|victim| i64::from(priority(victim)) - i64::from(i32::MIN)).sum();
        let first = victims.first();
        (
            first.map(|top| priority(top)),
            sum,
            victims.len(),
            first.map(|top| Reverse(started(&top.uid))),
        )
    })?;
    Some(Placement {
        pod: pod.uid.clone(),
        node,
        victims: victims.iter().map(|victim| victim.uid.clone()).collect(),
    })
}

/// Takes off all pods of lower priority, then puts back those that still fit, most important first.
fn victims_on(
    cluster: &mut Cluster,
    pod: &Pod,
    node: NodeId,
    started: Started<'_>,
    rejected_by: &mut Filters,
) -> Option<Vec<Arc<Pod>>> {
    let view = cluster.node_at(node).filter(|view| pod.shape.rules.nodes.admit(view))?;
    let residents = view.pod_uids().filter_map(|uid| cluster.pod(uid));
    let lower = residents.filter(|resident| {
        priority(resident) < priority(pod) && !resident.is_owned_by(OwnerKind::Node)
    });
    let mut victims: Vec<Arc<Pod>> = lower.cloned().collect();
    victims.sort_by_key(|victim| (Reverse(priority(victim)), started(&victim.uid)));
    victims.first()?;

    let check = |trial: &Trial<'_>| {
        Some(Probe::new(trial.cluster(), pod).check(trial.cluster().node_at(node)?))
    };
    let mut trial = Trial::new(cluster);
    victims.iter().for_each(|victim| trial.evict(&victim.uid));
    check(&trial)?.map_err(|filter| rejected_by.add(filter)).ok()?;
    victims.retain(|victim| {
        let without = trial.mark();
        trial.restore(victim.clone());
        let is_in_the_way = check(&trial) != Some(Ok(()));
        if is_in_the_way {
            trial.undo_to(without);
        }
        is_in_the_way
    });
    Some(victims)
}
