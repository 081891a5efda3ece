//! Consolidation by replacement: the pods of a few dear nodes move to free capacity and at most one
//! cheaper node. That node is launched first, and the old ones are then replaced as old nodes are.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::group::node_price;
use crate::lifecycle::NodeState;
use crate::model::{CAPACITY_TYPE_LABELS, CapacityType, Name, Price};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::batches::{Batch, Origin, alike};
use crate::policy::packing::node_entry::NodeEntry;
use crate::policy::packing::plan::{DearNode, Expiring, GroupInput, GroupPlan, Launches, Need};
use crate::policy::packing::planner::Planner;
use crate::policy::packing::replacement::FALLBACK_STAYS;
use crate::policy::packing::scale_down::EVICTION_COST;
use crate::view::workloads_on;
use crate::{Reason, Span};

const MOST_CANDIDATES: usize = 6;
/// The saving must pay for the time in which both nodes run. This is in thousandths of the old
/// nodes' price.
const LEAST_SAVING: u64 = 100;
const BETWEEN_SEARCHES: Span = Span::from_secs(60);
/// Unless `drain_after` says otherwise, a node's pods are left alone for this long.
const SHORTEST_REST: Span = Span::from_secs(60);

impl PackingGroup<'_> {
    /// The nodes whose pods have been left alone for `drain_after` and could all move.
    /// The one that wastes most comes first.
    pub(in crate::policy::packing) fn dear_nodes(&mut self) -> Vec<DearNode> {
        let now = self.now.instant;
        let memory = &self.own().types;
        let is_quiet = memory.next_search_for_cheaper <= now
            && memory.too_dear.is_empty()
            && self.launching() == 0
            && self.starting_nodes().next().is_none()
            && self.index.draining.is_empty();
        if !is_quiet || self.config.drain_after.is_none() {
            return Vec::new();
        }
        let after = self.config.stated_drain_after().unwrap_or(SHORTEST_REST);
        let movable =
            self.table.of_group(self.position).filter(|node| node.is_usable() && node.is_movable);
        let settled = movable.filter(|NodeEntry { name, .. }| {
            let memory = self.memory.node(name);
            self.age(name) >= after
                && memory.last_bound.is_none_or(|at| now >= at + after)
                && memory.next_move <= now
        });
        let mut nodes = Vec::from_iter(settled.filter_map(|node| {
            let price = node_price(self, self.node(&node.name))?;
            let whole = i128::from(node.free.weight() + node.used.weight());
            // An on-demand node that could be spot wastes most of its price, however full it is.
            let unused =
                if self.could_be_spot(&node.name) { whole } else { node.free.weight().into() };
            // The pods are expected to stay as long again as they have, and that must pay for their eviction.
            let last_bound = self.memory.node(&node.name).last_bound;
            let settled_for = last_bound.map_or(self.age(&node.name), |at| now - at);
            let for_evictions =
                EVICTION_COST.times(self.evictions_per_mille(node), settled_for.millis());
            let least_saving =
                price.0.saturating_mul(LEAST_SAVING + for_evictions.millis() as u64) / 1000;
            let waste = i128::from(price.0) * unused / whole;
            Some((Reverse(waste), DearNode { name: node.name.clone(), price, least_saving }))
        }));
        nodes.sort_by(|a, b| (a.0, &a.1.name).cmp(&(b.0, &b.1.name)));
        let nodes = nodes.into_iter().map(|(_, node)| node);
        let allowed =
            nodes.filter(|own| self.may_expire(&own.name) && self.blocker(&own.name).is_none());
        allowed.take(MOST_CANDIDATES).collect()
    }

    fn could_be_spot(&self, name: &Name) -> bool {
        let memory = &self.own().types;
        let is_spot = |own: CapacityType| own == CapacityType::Spot;
        self.packing.capacity_types_under(&self.requirements()).into_iter().any(is_spot)
            && !memory
                .active_back_offs(self.now.instant)
                .any(|own| is_spot(own.offering.capacity_type))
            && self
                .offering_of(self.node(name).node())
                .is_some_and(|own| !is_spot(own.capacity_type))
            && workloads_on(&self.view.cluster, name).all(|pod| {
                pod.shape
                    .rules
                    .nodes
                    .label_keys()
                    .all(|key| !CAPACITY_TYPE_LABELS.contains(&&**key))
            })
    }

    /// A node that the cloud calls outdated, or an on-demand node that keeps getting jobs although
    /// spot is back. One that gets none runs empty by itself.
    pub(in crate::policy::packing) fn expiring_for_its_offering(
        &self,
        name: &Name,
    ) -> Option<Expiring> {
        let outdated = self
            .offering_report()
            .and_then(|own| own.outdated.get(&self.node(name).node().provider_id));
        let node = name.clone();
        if let Some(cause) = outdated {
            let reason = Reason::Outdated { cause: cause.clone() };
            return Some(Expiring { node, is_too_old: true, launches: Launches::Any, reason });
        }
        let is_due = self.age(name) >= FALLBACK_STAYS
            && self.memory.node(name).has_recent_binding(self.now.instant)
            && self.could_be_spot(name)
            && workloads_on(&self.view.cluster, name).any(|pod| !pod.is_replica());
        let reason = Reason::SpotIsAvailable;
        is_due.then_some(Expiring { node, is_too_old: false, launches: Launches::OnlySpot, reason })
    }

    /// The nodes for which cheaper capacity has been found. They get no further launch.
    pub(in crate::policy::packing) fn too_dear_nodes(&mut self) -> Vec<Expiring> {
        let group = self.group;
        let too_dear = &mut self.own_mut().types.too_dear;
        too_dear.retain(|name, (until, _)| {
            *until > group.now.instant
                && group.view.node(name).is_some_and(|(_, own)| !own.is_being_replaced())
        });
        let nodes = too_dear.iter().filter(|(name, _)| group.may_change(name));
        let expiring = nodes.map(|(name, (_, reason))| Expiring {
            node: name.clone(),
            is_too_old: false,
            launches: Launches::None,
            reason: reason.clone(),
        });
        expiring.collect()
    }

    pub(in crate::policy::packing) fn remember_too_dear(
        &mut self,
        input: &GroupInput,
        plan: &GroupPlan,
    ) {
        let now = self.now.instant;
        if !input.dear_nodes.is_empty() {
            self.own_mut().types.next_search_for_cheaper = now + BETWEEN_SEARCHES;
        }
        let Some((nodes, reason)) = plan.too_dear.as_ref().filter(|_| !self.is_dry()) else {
            return;
        };
        let until = now + self.config.join_timeout;
        for name in nodes {
            self.own_mut().types.too_dear.insert(name.clone(), (until, reason.clone()));
            // If this try comes to nothing, the next is not soon.
            self.node_memory_mut(name).no_rotation_before = until + FALLBACK_STAYS;
        }
    }
}

impl Planner<'_> {
    /// Tries each dear node alone, and the first few together.
    pub(in crate::policy::packing) fn find_cheaper_capacity(&mut self, at: usize) {
        let plan = &self.plans[at];
        if plan.launch > 0 || !plan.untaint.is_empty() || !plan.consolidated.is_empty() {
            return;
        }
        let nodes =
            self.inputs[at].dear_nodes.iter().filter(|own| !plan.needed.contains(&own.name));
        let nodes = Vec::from_iter(nodes.cloned());
        let sets = nodes.chunks(1).chain((2..=nodes.len()).map(|count| &nodes[..count]));
        let gains =
            sets.filter_map(|set| Some((self.on_trial(|planner| planner.replace(at, set))?, set)));
        if let Some((_, set)) = gains.max_by_key(|(gain, _)| *gain) {
            self.replace(at, set);
        }
    }

    /// Returns what the saving is worth beyond the disruption, if it is worth anything.
    fn replace(&mut self, at: usize, nodes: &[DearNode]) -> Option<u64> {
        let mut batches: Vec<Batch> = Vec::new();
        for DearNode { name, .. } in nodes {
            let cluster = self.trial.cluster();
            let pods = workloads_on(cluster, name).map(|pod| Arc::new(pod.successor()));
            batches.extend(alike(cluster, pods, &Origin::Expiring(name.clone())));
            self.set_state(name, None);
        }
        for batch in &batches {
            batch.pods[0].shape.rules.unmodelled.is_empty().then_some(())?;
            self.evict(&batch.pods);
        }
        batches.sort_by_key(|batch| Reverse(batch.need.weight()));
        for batch in &mut batches {
            let is_kept = |node: &NodeEntry| {
                node.is(NodeState::Schedulable) && (node.group.is_none() || !node.is_empty())
            };
            let kept = self.candidates_for(batch, is_kept);
            let mut left = core::mem::take(&mut batch.pods);
            left.retain(|pod| !self.place_on_first(pod, batch, &kept));
            batch.pods = left;
        }
        batches.retain(|batch| !batch.pods.is_empty());
        let spending = self.spending;
        let input = &self.inputs[at];
        let is_whole = self.launch_for(batches, 1).is_empty()
            && self.plans.iter().all(|plan| plan.untaint.is_empty())
            && self.totals(at).suffice(input.min, input.headroom);
        let price = Price(nodes.iter().map(|own| own.price.0).sum());
        let new_price = Price(self.spending.0 - spending.0);
        let disruption = nodes.iter().map(|own| own.least_saving).fold(0, u64::saturating_add);
        let gain = price
            .0
            .checked_sub(new_price.0.saturating_add(disruption))
            .filter(|&gain| is_whole && gain > 0)?;
        let reason = Reason::CheaperCapacity { nodes: nodes.len() as u32, price, new_price };
        for node in self.plans.iter_mut().flat_map(|plan| &mut plan.nodes) {
            if let Some((_, need @ Need::Expiring { .. })) = &mut node.launch
                && need
                    .source_node()
                    .is_some_and(|source| nodes.iter().any(|own| own.name == *source))
            {
                *need = Need::Other(reason.clone());
            }
        }
        self.plans[at].needed.extend(nodes.iter().map(|own| own.name.clone()));
        self.plans[at].too_dear =
            Some((nodes.iter().map(|own| own.name.clone()).collect(), reason));
        Some(gain)
    }
}
