//! Brings each pending shape's shortlist up to date. For a shape that no event has touched, a plan
//! looks at no other node. A shortlist that is made afresh is the same, so none is stored.

use alloc::vec::Vec;
use core::cell::LazyCell;

use super::batches::{Batch, Origin};
use super::capacity::CapacityTable;
use super::shortlist::{FewNodes, Shortlist};
use super::size::Size;
use crate::Cluster;
use crate::placement::Probe;

/// A shape that fits more nodes than this has no shortlist. A plan soon finds a node for such a pod.
const LONGEST: usize = 32;

impl CapacityTable {
    /// Gives each batch of pending pods its shortlist, if it has one. Returns the indexes of the only
    /// nodes, of these `groups` or of none, on which the plan may place a pod. `smallest` fits
    /// wherever any of the plan's pods does, and `moves_pods` says that some of those are in no batch.
    pub(super) fn nodes_for_a_plan(
        &mut self,
        cluster: &Cluster,
        batches: &mut [Batch],
        groups: &[usize],
        smallest: &Size,
        moves_pods: bool,
    ) -> Vec<usize> {
        let mut pending = core::mem::take(&mut self.pending);
        let all = LazyCell::new(|| self.that_may_hold(smallest, groups));
        let members = self.count_members(groups);
        for batch in batches.iter_mut().filter(|batch| batch.origin == Origin::Pending) {
            let Some(own) = pending.with_shape_mut(&batch.pods[0].shape) else { continue };
            let carried = own.shortlist.take().filter(|last| *last.groups == *groups);
            let carried = carried.and_then(|last| {
                let changed = self.changes.since(last.changes_seen)?;
                (changed.len() <= members).then_some((last.nodes, changed))
            });
            batch.shortlist = match carried {
                Some((last, changed)) => {
                    self.fitting(cluster, batch, groups, last.iter().chain(changed))
                }
                None => self.fitting(cluster, batch, groups, all.iter()),
            };
            own.shortlist = batch.shortlist.clone().map(|nodes| Shortlist {
                groups: groups.into(),
                changes_seen: self.changes.len(),
                nodes,
            });
        }
        let nodes = if moves_pods || batches.iter().any(|batch| batch.shortlist.is_none()) {
            all.clone()
        } else {
            let listed = batches.iter().flat_map(|batch| batch.shortlist.iter().flatten());
            let mut nodes = Vec::from_iter(listed.copied());
            nodes.sort_unstable();
            nodes.dedup();
            nodes
        };
        self.pending = pending;
        nodes
    }

    /// Those of `nodes` that any pod of the batch's shape may fit, wherever other pods are. `None` if
    /// they are too many.
    fn fitting<'n>(
        &self,
        cluster: &Cluster,
        batch: &Batch,
        groups: &[usize],
        nodes: impl Iterator<Item = &'n usize>,
    ) -> Option<FewNodes> {
        let pod = &batch.pods[0];
        // What volumes allow changes without a change to the node.
        let probe = LazyCell::new(|| {
            let has_volumes = !pod.shape.rules.volumes.is_empty();
            (!has_volumes).then(|| Probe::ignoring_other_pods(cluster, pod).past_our_taints())
        });
        let mut fitting = FewNodes::new();
        for &index in nodes {
            let node = &self.nodes[index];
            let may_fit = node.free.may_hold(&batch.need)
                && node.state.is_some()
                && node.group.is_none_or(|own| groups.binary_search(&own).is_ok())
                && !fitting.contains(&index)
                && probe.as_ref().is_none_or(|probe| {
                    node.id.and_then(|id| cluster.node_at(id)).is_some_and(|view| probe.fits(view))
                });
            if may_fit {
                (fitting.len() < LONGEST).then(|| fitting.push(index))?;
            }
        }
        Some(fitting)
    }
}
