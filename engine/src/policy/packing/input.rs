//! Works out what a group can add to a plan, and what it asks of it.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::PackingGroup;
use super::memory::Depth;
use super::plan::{GroupInput, Limit};
use super::size::Size;
use crate::model::{Name, NodeRules, NodeTemplate, Price, Resources, Shared, ZONE_LABEL};
use crate::view::CloudGroupState;
use crate::{GroupConfig, NodeView, Span};

/// `None` for a group with instance types, whose nodes each have their own.
pub(super) fn price_of_a_node(
    group: &GroupConfig,
    cloud: Option<&CloudGroupState>,
) -> Option<Price> {
    let stated = group.packing().and_then(|own| own.price);
    stated.or_else(|| cloud?.reported.price).filter(|_| !group.has_instance_types())
}

impl PackingGroup<'_> {
    /// Only a review replaces nodes, and it moves pods only if `may_drain`.
    pub(super) fn input(&mut self, depth: Depth, may_drain: bool) -> GroupInput {
        let unlaunched = self.launch_failure_cause().map_or(0, |_| self.cloud().unlaunched());
        let has_types = self.packing.has_instance_types();
        if has_types {
            self.select_types();
        }
        let known = if has_types { self.launching_offerings().len() as u32 } else { 0 };
        let launching = self.launching().saturating_sub(unlaunched).max(known);
        let starting = self.starting_nodes().count() as u32;
        let (may_launch, limit) = self.launch_limit(launching + starting);
        let (to_consolidate, being_replaced) =
            if may_drain { self.nodes_whose_pods_can_move() } else { Default::default() };
        let blocked = to_consolidate.iter().filter(|name| self.blocker(name).is_some());
        let blocked = blocked.cloned().collect();
        let is_capped = self.view.config.packing.max_hourly_spend.is_some()
            || self.packing.max_resources != Resources::default();
        let (spending, capacity) =
            if has_types && is_capped { self.spending_and_capacity() } else { Default::default() };
        let expiring = if depth >= Depth::Review { self.expiring_nodes() } else { Vec::new() };
        let may_search = has_types && may_drain && expiring.is_empty() && being_replaced.is_empty();
        GroupInput {
            depth,
            min: self.limits().min,
            types: None,
            spending,
            capacity,
            dear_nodes: if may_search { self.dear_nodes() } else { Vec::new() },
            usual_node_weight: self.usual_node_weight(),
            position: self.position,
            priority: self.packing.priority,
            price: price_of_a_node(self.config, self.known_cloud()),
            size: Size::default(),
            templates: Arc::default(),
            possible: Arc::default(),
            starting_nodes: Vec::new(),
            starting,
            launching,
            // What is learned changes slowly, so it is left to the reviews.
            headroom: if depth >= Depth::Review { self.headroom() } else { self.stated_headroom() },
            may_untaint: self
                .maximum()
                .saturating_sub(self.schedulable().saturating_add(launching)),
            may_launch,
            limit,
            expiring,
            blocked,
            to_consolidate,
            being_replaced,
            last_resort: self.last_resort_nodes(),
        }
    }

    /// How many nodes the group may launch beside those that are `on_their_way`, and why no more.
    fn launch_limit(&mut self, on_their_way: u32) -> (u32, Limit) {
        let (size, max) = self.size_and_maximum();
        match self.own().back_off.clone() {
            Some((until, cause)) if until > self.now.instant => {
                self.plan_at(until);
                (0, Limit::BackedOff { remaining: until - self.now.instant, cause })
            }
            Some((_, cause)) if self.own().launches_one_at_a_time() && size < max => {
                (u32::from(on_their_way == 0), Limit::BackedOff { remaining: Span::ZERO, cause })
            }
            _ => {
                (max.saturating_sub(size), Limit::AtMaximum { size: max.max(size), max, short: 0 })
            }
        }
    }

    pub(super) fn starting_nodes(&self) -> impl Iterator<Item = &Name> {
        let from_here = self.table.starting.range((self.position, Name::default())..);
        from_here.take_while(|(group, _)| *group == self.position).map(|(_, name)| name)
    }

    /// Adds what the group's new nodes are like, which most plans do not need.
    /// `pods` are the node rules of those that the plan is to place.
    pub(super) fn add_new_nodes(
        &mut self,
        input: &mut GroupInput,
        pods: &BTreeSet<Shared<NodeRules>>,
    ) {
        if self.packing.has_instance_types() {
            let types = self.types_input(input.headroom.is_some() || input.min > 0, pods);
            input.size = types.reserve.as_ref().map(|own| own.free).unwrap_or_default();
            input.price = types.reserve.as_ref().map(|own| own.launch.price);
            input.types = Some(types);
            let now = self.now.instant;
            let back_offs = self.own().types.active_back_offs(now).map(|own| own.until);
            if let Some(end) = back_offs.min() {
                self.plan_at(end);
            }
            return;
        }
        let new = self.new_node_views();
        let fresh = |template: NodeTemplate| NodeView::fresh(&self.view.cluster, &template);
        let starting =
            self.starting_nodes().filter_map(|name| self.once_usable(name, &new.templates));
        input.starting_nodes = starting.map(fresh).collect();
        input.possible = new.possible.clone();
        input.templates = new.views.clone();
        input.size = input.templates.first().map(Size::free_on_fresh).unwrap_or_default();
    }

    /// What a starting node will be, with the pods that it has already.
    fn once_usable(&self, name: &Name, templates: &[NodeTemplate]) -> Option<NodeTemplate> {
        let view = self.node(name);
        let zone = view.node().labels.get(ZONE_LABEL);
        let in_zone = templates.iter().find(|template| template.labels.get(ZONE_LABEL) == zone);
        let mut template = in_zone.or(templates.first())?.clone();
        let pods = view.pod_uids().filter_map(|uid| self.view.cluster.pod(uid));
        template.daemons.extend(pods.filter(|pod| !pod.is_daemon()).cloned());
        Some(template)
    }
}
