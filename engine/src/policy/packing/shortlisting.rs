//! Brings each pending shape's shortlist up to date. For a shape that no event has touched, a plan
//! looks at no other node. A shortlist that is made afresh is the same, so none is stored.

use alloc::vec::Vec;
use core::cell::{LazyCell, OnceCell};

use super::batches::{Batch, Origin};
use super::capacity::CapacityTable;
use super::pending::PodsOfAShape;
use super::shortlist::{FewNodes, Shortlist};
use super::size::Size;
use crate::Cluster;
use crate::model::Pod;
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
        let shortlister = Shortlister::new(self, cluster, groups, *smallest);
        for batch in batches.iter_mut().filter(|batch| batch.origin == Origin::Pending) {
            let own = pending.with_shape_mut(&batch.pods[0].shape);
            batch.shortlist = own.and_then(|own| shortlister.update(own)).cloned();
        }
        let nodes = if moves_pods || batches.iter().any(|batch| batch.shortlist.is_none()) {
            shortlister.all().to_vec()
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
}

pub(super) struct Shortlister<'a> {
    table: &'a CapacityTable,
    cluster: &'a Cluster,
    /// The positions of the plan's groups.
    groups: &'a [usize],
    members: usize,
    /// It fits wherever any of the shapes does.
    smallest: Size,
    all: OnceCell<Vec<usize>>,
}

impl<'a> Shortlister<'a> {
    pub(super) fn new(
        table: &'a CapacityTable,
        cluster: &'a Cluster,
        groups: &'a [usize],
        smallest: Size,
    ) -> Self {
        let members = table.count_members(groups);
        Self { table, cluster, groups, members, smallest, all: OnceCell::new() }
    }

    fn all(&self) -> &[usize] {
        self.all.get_or_init(|| self.table.that_may_hold(&self.smallest, self.groups))
    }

    /// `None` if the shape may fit too many nodes.
    pub(super) fn update<'s>(&self, shape: &'s mut PodsOfAShape) -> Option<&'s FewNodes> {
        let pod = shape.pods.front()?;
        let last = shape.shortlist.take().filter(|last| *last.groups == *self.groups);
        let last = last.and_then(|last| {
            let changed = self.table.changes.since(last.changes_seen)?;
            (changed.len() <= self.members).then_some((last.nodes, changed))
        });
        let nodes = match last {
            Some((last, changed)) => self.fitting(pod, last.iter().chain(changed)),
            None => self.fitting(pod, self.all().iter()),
        }?;
        let changes_seen = self.table.changes.count();
        let shortlist = Shortlist { groups: self.groups.into(), changes_seen, nodes };
        Some(&shape.shortlist.insert(shortlist).nodes)
    }

    /// Those of `nodes` that any pod of this one's shape may fit, wherever other pods are. `None` if
    /// they are too many.
    fn fitting<'n>(&self, pod: &Pod, nodes: impl Iterator<Item = &'n usize>) -> Option<FewNodes> {
        let Self { table, cluster, groups, .. } = *self;
        let need = Size::of(pod);
        // What volumes allow changes without a change to the node.
        let probe = LazyCell::new(|| {
            let has_volumes = !pod.shape.rules.volumes.is_empty();
            (!has_volumes).then(|| Probe::ignoring_other_pods(cluster, pod).past_our_taints())
        });
        let mut fitting = FewNodes::new();
        for &index in nodes {
            let node = &table.nodes[index];
            let may_fit = node.free.may_hold(&need)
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
