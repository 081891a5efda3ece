//! Consolidation across groups: a node whose replicas fit the nodes of other groups is not needed.
//!
//! The scheduler decides where an evicted replica goes, and the replica then keeps that node running.
//! So nothing moves unless every node that could take it would be a good home.

use alloc::collections::BTreeSet;

use super::PackingGroup;
use super::input::price_of_a_node;
use super::instance_types::node_price;
use super::node_entry::NodeEntry;
use super::pending::groups_for;
use super::plan::GroupPlan;
use crate::Reason;
use crate::lifecycle::NodeState;
use crate::model::{Name, Price};
use crate::view::{Group, workloads_on};

/// Replicas move to capacity that costs at most this much of what theirs does.
const DEAREST_PERCENT: i128 = 125;

fn price_of(group: &Group<'_>, node: &NodeEntry) -> Option<Price> {
    match group.config.has_instance_types() {
        true => node_price(group, group.node(&node.name)),
        false => price_of_a_node(group.config, group.known_cloud()),
    }
}

impl PackingGroup<'_> {
    /// It may be the group's last node.
    pub(super) fn node_that_other_groups_can_hold(
        &self,
        plan: &GroupPlan,
    ) -> Option<(Name, Reason)> {
        let config = &self.view.config;
        let node = self.least_useful_node_of_replicas(plan)?;
        let pods = workloads_on(&self.view.cluster, &node.name);
        let rules = BTreeSet::from_iter(pods.map(|pod| &pod.shape.rules.nodes));
        let mut positions =
            BTreeSet::from_iter(rules.iter().flat_map(|own| groups_for(config, own)));
        positions.retain(|&position| !config.groups[position].dry_mode);
        (positions.len() > 1).then_some(())?;
        let typical = node.used.per_pod()?;
        let mut free_slots = 0;
        for position in positions {
            let group = self.view.group(position, self.now);
            for other in self.table.of_group(position).filter(|other| other.id != node.id) {
                let slots = other.free.copies_of(&typical);
                if other.is(NodeState::Schedulable) && slots > 0 {
                    let view = group.node(&other.name);
                    let admitting = rules.iter().filter(|own| own.admit(view)).count();
                    (admitting == 0 || self.is_a_good_home(node, &group, other)).then_some(())?;
                    free_slots += if admitting == rules.len() { slots } else { 0 };
                } else if other.is(NodeState::Tainted) && other.is_movable {
                    free_slots -= other.used.weight() / typical.weight();
                }
            }
        }
        let free_slots = u32::try_from(free_slots).ok()?;
        let pods = node.used.pods() as u32;
        (free_slots > pods).then(|| (node.name.clone(), Reason::NotNeeded { pods, free_slots }))
    }

    fn least_useful_node_of_replicas(&self, plan: &GroupPlan) -> Option<&NodeEntry> {
        let may_taint = self.view.config.groups.len() > 1
            && self.config.drain_after.is_some()
            && !self.is_dry()
            && self.schedulable() > self.limits().min
            && self.stated_headroom().is_none();
        let now = self.now.instant;
        let movable = may_taint.then(|| self.table.of_group(self.position))?.filter(|node| {
            node.is_movable
                && node.is(NodeState::Schedulable)
                && self.memory.node(&node.name).next_move <= now
        });
        movable.min_by_key(|node| (node.rank, &node.name)).filter(|NodeEntry { name, .. }| {
            !plan.needed.contains(name)
                && self.memory.node(name).no_taint_before <= now
                && !self.view.rollouts.is_canary(name)
                && self.may_change(name)
                && !self.is_exempt(name)
        })
    }

    /// Whether `other`, of `group`, would stay anyway, and is no worse a place than `node`.
    fn is_a_good_home(&self, node: &NodeEntry, group: &Group<'_>, other: &NodeEntry) -> bool {
        let has_accelerators =
            |own: &NodeEntry| own.free.accelerators() + own.used.accelerators() > 0;
        let is_dear =
            price_of(self, node).zip(price_of(group, other)).is_some_and(|(own, theirs)| {
                100 * i128::from(theirs.0) * i128::from(node.weight())
                    > DEAREST_PERCENT * i128::from(own.0) * i128::from(other.weight())
            });
        other.is_movable
            && !is_dear
            && (has_accelerators(node) || !has_accelerators(other))
            && group.config.packing().is_some_and(|own| own.priority >= self.packing.priority)
    }
}
