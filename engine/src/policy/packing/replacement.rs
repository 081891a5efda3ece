//! Nodes that are replaced: old ones, fallbacks that are no longer needed, and NotReady ones.

use alloc::vec::Vec;

use super::plan::{Expiring, GroupInput, GroupPlan, Launches, Limit};
use super::{GroupRound, PackingGroup};
use crate::executor::Intent;
use crate::lifecycle::NodeState;
use crate::model::Name;
use crate::policy::common::FEWEST_FAILING_TOGETHER;
use crate::view::{count, names, workloads_on};
use crate::{Reason, Span};

/// At most one in so many of the schedulable nodes is being replaced at a time.
const REPLACED_SHARE: u32 = 10;
/// A fallback node is not replaced before it is this old.
pub(super) const FALLBACK_STAYS: Span = Span::from_secs(15 * 60);
/// How long a group that cannot launch does without a node that is being replaced, in the hope that
/// the node runs empty. A node that is then untainted stays for as long.
pub(super) const TIME_TO_RUN_EMPTY: Span = Span::from_secs(3600);

impl GroupRound<'_, '_> {
    pub(super) fn replace_expiring_nodes(&mut self, input: &GroupInput, plan: &GroupPlan) {
        for expiring in &input.expiring {
            self.step(|group| match group.may_replace_now(expiring, input, plan) {
                true => group.replace(&expiring.node, true, expiring.reason.clone()),
                false => Vec::new(),
            });
        }
        self.step(|group| group.replace_old_tainted_nodes(plan));
    }
}

impl PackingGroup<'_> {
    /// Taints the node, unless it is tainted already, and keeps plans from untainting it.
    pub(super) fn replace(&mut self, name: &Name, is_healthy: bool, reason: Reason) -> Vec<Intent> {
        self.node_memory_mut(name).is_replaced_while_healthy = is_healthy;
        let taint = self.is_schedulable(name).then(|| Intent::taint(name, reason));
        taint.into_iter().chain([Intent::SetBeingReplaced(name.clone(), true)]).collect()
    }

    /// The fullest first. The emptiest is left out for a while, or a group at its maximum would
    /// never replace a node.
    pub(super) fn last_resort_nodes(&self) -> Vec<Name> {
        if self.table.sums(self.position).being_replaced == 0 {
            return Vec::new();
        }
        let mut nodes = self.nodes_by_rank(|node| {
            node.is(NodeState::BeingReplaced)
                && !node.is_empty()
                && self.memory.node(&node.name).is_replaced_while_healthy
                && !self.record(&node.name).lacks_capacity_for_daemon()
                && self.node(&node.name).node().ready
        });
        if nodes.first().is_some_and(|node| self.tainted_for(&node.name) < Some(TIME_TO_RUN_EMPTY))
        {
            nodes.remove(0);
        }
        nodes.into_iter().rev().map(|node| node.name).collect()
    }

    fn too_old(&self, name: &Name) -> Option<Reason> {
        let max_age_ms = self.config.max_node_age?;
        let age_ms = self.age(name);
        (age_ms > max_age_ms).then(|| Reason::NodeTooOld { node: name.clone(), age_ms, max_age_ms })
    }

    /// Set if the group that the node is a fallback for can launch again, as far as is known.
    fn needless_fallback(&self, name: &Name) -> Option<Reason> {
        let node = self.memory.node(name);
        let group = node.fallback_for.clone()?;
        let preferred = self.memory.groups.get(&group)?;
        let now = self.now.instant;
        let can_launch = !preferred.is_backed_off(now) && !preferred.launches_one_at_a_time();
        // Any other node runs empty by itself.
        let is_in_use = node.has_recent_binding(now)
            || workloads_on(&self.view.cluster, name).any(|pod| pod.is_replica());
        (can_launch && is_in_use && self.age(name) >= FALLBACK_STAYS)
            .then_some(Reason::FallbackNotNeeded { group })
    }

    pub(super) fn may_expire(&self, name: &Name) -> bool {
        self.may_change(name)
            && self.record(name).admitted().is_some()
            && !self.is_protected(name)
            && self.memory.node(name).no_rotation_before <= self.now.instant
            && !self.view.rollouts.is_canary(name)
    }

    /// The oldest first.
    pub(super) fn expiring_nodes(&mut self) -> Vec<Expiring> {
        let has_types = self.packing.has_instance_types();
        let may_have_fallbacks = self.memory.groups.values().any(|own| own.back_off.is_some());
        if !(has_types || self.config.max_node_age.is_some() || may_have_fallbacks)
            || self.removals_paused()
        {
            return Vec::new();
        }
        let too_dear = self.too_dear_nodes();
        if !too_dear.is_empty() {
            return too_dear;
        }
        // At its minimum the group must launch first, and its maximum may leave no way to do so.
        let cannot_launch = self.launchable() + self.launching() == 0;
        let is_at_both_limits = cannot_launch && self.schedulable() <= self.limits().min;
        if is_at_both_limits && !self.index.tainted.is_empty() {
            return Vec::new();
        }
        if has_types && let Some(node) = self.node_of_the_wrong_size() {
            return Vec::from([node]);
        }
        let due = names(&self.index.schedulable).filter_map(|name| {
            let expiring = |is_too_old, reason| Expiring {
                node: name.clone(),
                is_too_old,
                launches: Launches::Any,
                reason,
            };
            let due = (self.too_old(name).map(|reason| expiring(true, reason)))
                .or_else(|| self.needless_fallback(name).map(|reason| expiring(false, reason)))
                .or_else(|| has_types.then(|| self.expiring_for_its_offering(name))?);
            // Only a node that has to go may go before its replacement is there.
            due.filter(|own| (own.is_too_old || !is_at_both_limits) && self.may_expire(name))
        });
        // The capacity that was found for these nodes' pods is still free, and must not count twice.
        let handing_over = names(&self.index.tainted).filter(|name| {
            let node = self.memory.node(name);
            self.record(name).is_being_replaced()
                && node.empty_since.is_none()
                && node.has_recent_binding(self.now.instant)
        });
        let share = (self.schedulable() / REPLACED_SHARE).max(1) as usize;
        due.take(share.saturating_sub(handing_over.count())).collect()
    }

    fn may_replace_now(&self, expiring: &Expiring, input: &GroupInput, plan: &GroupPlan) -> bool {
        // A tainted node does not count toward the minimum.
        let is_tainted = !self.is_schedulable(&expiring.node);
        let usable = self.schedulable().saturating_sub(input.starting) + u32::from(is_tainted);
        let has_replacement =
            !plan.unreplaced.contains(&expiring.node) && usable > self.limits().min;
        // At its maximum or at the cap on spending a group cannot launch first, so it terminates
        // one old node at a time.
        let is_capped = plan.affordable == Some(0)
            || plan.is_capped
            || (input.may_launch == 0 && matches!(input.limit, Limit::AtMaximum { .. }));
        let must_go_first = is_capped
            && expiring.is_too_old
            && plan.launch + input.launching + input.starting == 0
            && self.index.tainted.is_empty()
            && self.index.draining.is_empty();
        (has_replacement || must_go_first) && self.may_change(&expiring.node)
    }

    fn replace_old_tainted_nodes(&mut self, plan: &GroupPlan) -> Vec<Intent> {
        if self.config.max_node_age.is_none() {
            return Vec::new();
        }
        let nodes = self.table.not_in_service(self.position);
        let old = nodes
            .filter(|node| node.is(NodeState::Tainted) && !plan.needed.contains(&node.name))
            // The successors of its jobs may need it, since nothing has been launched for them.
            .filter(|node| !self.memory.node(&node.name).has_recent_binding(self.now.instant))
            .filter_map(|node| Some((node.name.clone(), self.too_old(&node.name)?)));
        let old = Vec::from_iter(old);
        old.into_iter().flat_map(|(name, reason)| self.replace(&name, true, reason)).collect()
    }

    /// Many nodes that fail at once point to a fault that new nodes would have too, and that may pass.
    pub(super) fn replace_unready_nodes(&mut self) -> Vec<Intent> {
        let group = self.group;
        let failed = Vec::from_iter(names(&group.index.unready).filter(|name| {
            let record = group.record(name);
            record.interruption.is_none()
                && (record.admitted().is_some() || record.taint().is_some())
                && !record.is_being_replaced()
        }));
        let unready = failed.len() as u32;
        let nodes = count(&group.index.all);
        let limit_percent = self.packing.max_unready_percent;
        if unready >= FEWEST_FAILING_TOGETHER && 100 * unready > limit_percent * nodes {
            let reason = Reason::FailingTogether { unready, nodes, limit_percent };
            return Vec::from([Intent::Hold(reason)]);
        }
        let grace_ms = self.packing.unready_after;
        let now = group.now.instant;
        let mut intents = Vec::new();
        for name in failed {
            let unready_ms = now - group.record(name).health.unready_since.unwrap_or(now);
            if unready_ms >= grace_ms && group.may_change(name) && !group.node(name).node().cordoned
            {
                intents.extend(self.replace(
                    name,
                    false,
                    Reason::Unhealthy { unready_ms, grace_ms },
                ));
            }
        }
        intents
    }
}
