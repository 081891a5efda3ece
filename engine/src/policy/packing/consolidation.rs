//! Whether the pods of a tainted node would all fit elsewhere.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::node_entry::NodeEntry;
use super::plan::Need;
use super::planner::Planner;
use super::size::Size;
use crate::lifecycle::NodeState;
use crate::model::Name;
use crate::view::workloads_on;

impl Planner<'_> {
    /// Looks for capacity for all pods of a tainted node, on nodes that would be kept anyway.
    pub(super) fn consolidate(&mut self, at: usize, name: &Name) {
        let Some(id) = self.trial.cluster().node_id(name) else { return };
        let NodeEntry { state: Some(NodeState::Tainted), rank, .. } = self.table.nodes[id.index()]
        else {
            return;
        };
        let pods = workloads_on(self.trial.cluster(), name).map(|pod| Arc::new(pod.successor()));
        let pods = Vec::from_iter(pods);
        let untaints =
            |planner: &Self| planner.plans.iter().map(|p| p.untaint.len()).sum::<usize>();
        let untaints_before = untaints(self);
        let is_kept = |node: &NodeEntry| {
            (node.is(NodeState::Schedulable) || (node.is(NodeState::Tainted) && node.rank >= rank))
                && (node.group.is_none() || !node.is_empty())
        };
        let moved = self.all_or_nothing(|planner| {
            planner.set_state(name, None);
            planner.evict(&pods);
            pods.iter().try_for_each(|pod| {
                let size = Size::of(pod);
                let nodes = planner.candidates(&size, is_kept);
                let found = planner.first_fit(pod, &size, &nodes, 0);
                let found = found.filter(|_| pod.shape.rules.unmodelled.is_empty()).ok_or(())?;
                let need = || Need::Displaced { node: name.clone(), pods: pods.len() as u32 };
                planner.place(pod, &size, nodes[found], need).then_some(()).ok_or(())
            })
        });
        if moved.is_ok() {
            let is_ready = untaints(self) == untaints_before;
            self.plans[at].consolidated.push((name.clone(), is_ready));
        }
    }
}
