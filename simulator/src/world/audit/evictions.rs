//! Workloads that are evicted over and over.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{Name, OwnerKind, Uid};
use ebbtide_engine::{Decision, Span};

use super::permissions::Permissions;
use super::{Finding, settling};
use crate::world::view::View;

/// A drain can be called off and begun again, so a replica may have to leave one node this often.
const REPEATS_TOLERATED: usize = 4;
/// A drain with a deadline has to evict a replacement that tolerates its taint and returns at once.
const LATECOMER_AGE: Span = Span::from_secs(60);

#[derive(Default)]
pub(super) struct EvictionCheck {
    /// By namespace and owner.
    workloads: BTreeMap<(Name, Name), Evicted>,
}

#[derive(Default)]
struct Evicted {
    /// The most replicas that the workload has had at an eviction.
    replicas: usize,
    /// By node, the pods that drains with no deadline evicted.
    voluntary: BTreeMap<Name, BTreeSet<Uid>>,
    /// The pods that any drain evicted once nothing else changed.
    while_idle: BTreeSet<Uid>,
}

impl EvictionCheck {
    /// The request has taken effect.
    pub(super) fn after_effect(
        &mut self,
        world: &View<'_>,
        request: &Decision,
        permissions: &Permissions,
        settling: &settling::SettlingCheck,
    ) -> Option<Finding> {
        let eviction = request.action.eviction()?;
        let node = &eviction.node;
        // A job's retries bound its evictions, and `harm` judges each of them.
        let pod = world.cluster.pod(&eviction.uid);
        let pod = pod.filter(|pod| !pod.is_daemon() && !pod.is_owned_by(OwnerKind::Job))?;
        let owner = &pod.owner.as_ref()?.name;
        let has_deadline = permissions.has_deadline(node, world.now);
        if has_deadline && pod.created.is_some_and(|at| world.ctx.wall_time() - at < LATECOMER_AGE)
        {
            return None;
        }

        let evicted = self.workloads.entry((pod.namespace.clone(), owner.clone())).or_default();
        let others = world.cluster.pods_where(|other| {
            !other.terminating && other.namespace == pod.namespace && other.owner == pod.owner
        });
        evicted.replicas = evicted.replicas.max(others.count() + 1);
        let finding = |count: usize, how: String| {
            let workload = format!("{}/{owner}", pod.namespace);
            let what = format!("pods of {workload} were evicted {count} times {how}");
            ("evicted_over_and_over", format!("{what}: {}", request.reason))
        };

        if !has_deadline {
            let pods = evicted.voluntary.entry(node.clone()).or_default();
            pods.insert(pod.uid.clone());
            if pods.len() > evicted.replicas * REPEATS_TOLERATED {
                return Some(finding(pods.len(), format!("from node {node}")));
            }
        }
        // While a group shrinks, a replica may be moved off each of its nodes in turn.
        let nodes = settling.nodes_when_idle(world)?;
        evicted.while_idle.insert(pod.uid.clone());
        let count = evicted.while_idle.len();
        (count > evicted.replicas * (nodes + REPEATS_TOLERATED))
            .then(|| finding(count, "while nothing else changed".into()))
    }
}
