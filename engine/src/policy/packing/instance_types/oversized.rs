//! A node that was launched for a large pod or a burst must not be kept running by the small jobs
//! that follow. It is tainted, and those jobs get smaller nodes. Nor are long jobs planned onto the
//! nodes of short ones.

use alloc::vec::Vec;

use super::choice::Problem;
use crate::executor::Intent;
use crate::lifecycle::NodeState;
use crate::model::{Offering, Pod};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::batches::{Batch, Origin};
use crate::policy::packing::node_entry::NodeEntry;
use crate::policy::packing::offerings::usual_load;
use crate::policy::packing::plan::GroupPlan;
use crate::policy::packing::planner::Planner;
use crate::view::workloads_on;
use crate::{Reason, Span};

/// Jobs get separate nodes if some are expected to run so many times longer than the others.
const LONG_OVER_SHORT: i64 = 10;

/// The part of `amount` that a job of this run time is likely to add to a node's life.
pub(super) fn added_share(amount: i64, run_time: Span, node: &NodeEntry) -> i64 {
    Span::from_millis(amount)
        .times(run_time.millis(), (run_time + node.time_to_empty).millis())
        .millis()
}

impl PackingGroup<'_> {
    /// The most weight that a node can have and still suit the group's jobs. `None` if the group
    /// has no choice of size, or no jobs to go by.
    pub(in crate::policy::packing) fn usual_node_weight(&self) -> Option<i64> {
        let history = &self.own().history;
        let pod = history
            .recent_jobs
            .mean_weight()
            .filter(|_| self.packing.has_instance_types() && self.packing.empty_after.is_none())?;
        let load = usual_load(history, &self.table.sums(self.position).used, self.now.instant);
        // What a node leaves over, and what it overshoots by, balance at about the root of these two.
        let best =
            2 * pod.saturating_mul(load.max(pod)).isqrt() * self.timing().node_size_percent() / 100;
        // The dearer a launch is, the larger a node may be to save one.
        let run_time = history.run_times.mean();
        let weight =
            (run_time + self.timing().cost_of_a_launch()).times(best, run_time.millis()).millis();
        let smallest = self.table.selections.get(&self.position)?.smallest_weight;
        Some(weight.max(smallest.saturating_mul(2)))
    }

    /// Whether the node is too large for the group's jobs, even with this much `further` weight to hold.
    pub(in crate::policy::packing) fn is_oversized(&self, node: &NodeEntry, further: i64) -> bool {
        self.usual_node_weight()
            .is_some_and(|usual| node.weight() > usual.saturating_add(further.saturating_mul(2)))
    }

    /// And overpriced ones.
    pub(in crate::policy::packing) fn taint_oversized_nodes(
        &mut self,
        plan: &GroupPlan,
    ) -> Vec<Intent> {
        let Some(usual) = self.usual_node_weight().filter(|_| self.launchable() > 0) else {
            return Vec::new();
        };
        let run_time = self.own().history.run_times.mean();
        let nodes = self.table.of_group(self.position).filter(|node| {
            node.is(NodeState::Schedulable)
                && !node.is_movable
                && (node.is_overpriced || added_share(node.weight(), run_time, node) > usual)
                && !plan.needed.contains(&node.name)
                && self.memory.node(&node.name).no_taint_before <= self.now.instant
                && self.may_change(&node.name)
                && !self.is_exempt(&node.name)
                && !self.view.rollouts.is_canary(&node.name)
                && !workloads_on(&self.view.cluster, &node.name).any(|pod| pod.is_replica())
        });
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_by_key(|node| (node.rank, &node.name));
        nodes.truncate(self.schedulable().saturating_sub(self.limits().min) as usize);
        let intents = nodes.into_iter().map(|node| {
            let reason = self.cheaper_type_for(node).unwrap_or(Reason::Oversized {
                pods: node.used.pods() as u32,
                time_to_empty_ms: node.time_to_empty,
            });
            Intent::scale_down(&node.name, reason)
        });
        intents.collect()
    }
}

impl Planner<'_> {
    /// By the history of the group that the pod asks for, or else of the first. `None` for a replica.
    fn run_time_of(&self, pod: &Pod) -> Option<Span> {
        let mut groups = self.inputs.iter().map(|input| &self.config.groups[input.position]);
        let group = groups.clone().find(|group| group.has_pod(pod)).or(groups.next())?;
        let run_times = &self.memory.groups.get(&group.name)?.history.run_times;
        (!pod.is_replica()).then(|| run_times.of_new(pod))
    }

    /// A node that is sized for both would stay, mostly idle, for as long as the long jobs run.
    pub(super) fn keep_long_and_short_jobs_apart(&self, batches: &[Batch], problem: &mut Problem) {
        let times = Vec::from_iter(
            problem.pods.iter().map(|own| self.run_time_of(&batches[own[0].0].pods[0])),
        );
        for (item, long) in times.iter().enumerate() {
            for (other, short) in times.iter().enumerate() {
                if long
                    .zip(*short)
                    .is_some_and(|(long, short)| long > short.times(LONG_OVER_SHORT, 1))
                {
                    problem.items[item].conflicts.push(other);
                    problem.items[other].conflicts.push(item);
                }
            }
        }
    }

    /// Takes those tainted nodes out of `nodes` that would cost more to keep running for the
    /// batch than new nodes would.
    pub(in crate::policy::packing) fn leave_out_oversized(
        &self,
        nodes: &mut Vec<usize>,
        batch: &Batch,
    ) {
        let pod = &batch.pods[0];
        if batch.origin != Origin::Pending || pod.is_replica() {
            return;
        }
        self.leave_out_overpriced(nodes, batch);
        let mut bid = None;
        nodes.retain(|&index| {
            let node = &self.table.nodes[index];
            let input = self
                .input_of(node)
                .map(|at| &self.inputs[at])
                .filter(|_| node.is(NodeState::Tainted));
            let Some((input, usual)) = input.and_then(|own| Some((own, own.usual_node_weight?)))
            else {
                return true;
            };
            let history = &self.memory.groups[&self.config.groups[input.position].name].history;
            let run_time = history.run_times.of_new(pod);
            let allowed = usual.saturating_add(self.pods_weight.saturating_mul(2));
            if added_share(node.weight(), run_time, node) <= allowed {
                return true;
            }
            // The pod may be tied to such a node, by a selector or a limit.
            let count = batch.pods.len() as u32;
            let bid = *bid.get_or_insert_with(|| self.best_bid(batch, count));
            let labels = node
                .id
                .and_then(|id| self.trial.cluster().node_at(id))
                .map(|view| &view.node().labels);
            let price = labels.and_then(Offering::of).and_then(|own| {
                Some(self.config.catalog_types.get(&own.instance_type)?.price_as(own.capacity_type))
            });
            bid.zip(price).is_none_or(|((_, bid), price)| {
                added_share(price.0 as i64, run_time, node) as u64
                    <= bid.0.saturating_mul(2 * u64::from(count))
            })
        });
    }
}
