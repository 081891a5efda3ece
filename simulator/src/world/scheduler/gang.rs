//! Finds a node for every pod of a gang, or for none, as a gang scheduler does.

use std::sync::Arc;

use ebbtide_engine::model::{Pod, Uid};
use ebbtide_engine::placement::Trial;
use ebbtide_engine::{Cluster, NodeId};

use super::{Placement, Scheduler};

impl Scheduler {
    /// The placements in reverse order; none unless all pods fit. Nothing is left changed.
    pub(super) fn place_gang(
        &mut self,
        cluster: &mut Cluster,
        gang: &[Uid],
        class: usize,
    ) -> Vec<Placement> {
        let mut trial = Trial::new(cluster);
        let placed =
            Vec::from_iter(gang.iter().map_while(|uid| self.try_pod(&mut trial, uid, class)));
        drop(trial);
        for (pod, node) in &placed {
            self.nodes.count_pod(cluster, *node, pod, -1);
        }
        if placed.len() < gang.len() {
            return Vec::new();
        }
        let placement =
            |(pod, node): (Arc<Pod>, _)| Placement { pod: pod.uid.clone(), node, victims: vec![] };
        placed.into_iter().rev().map(placement).collect()
    }

    fn try_pod(
        &mut self,
        trial: &mut Trial<'_>,
        uid: &Uid,
        class: usize,
    ) -> Option<(Arc<Pod>, NodeId)> {
        let pod = trial.cluster().pod(uid)?.clone();
        let node = self.choose(trial.cluster(), &pod, class, false)?;
        let name = trial.cluster().node_at(node)?.node().name.clone();
        trial.place(&pod, &name).ok()?;
        self.nodes.count_pod(trial.cluster(), node, &pod, 1);
        Some((pod, node))
    }
}
