//! How long empty nodes are kept, and which of them go.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::PackingGroup;
use super::headroom_target::HeadroomSource;
use super::node_entry::NodeEntry;
use super::plan::GroupPlan;
use crate::executor::Intent;
use crate::lifecycle::NodeState;
use crate::{Reason, Span};

/// The node that has replaced another awaits its first job for this long.
const TIME_FOR_SUCCESSORS: Span = Span::from_secs(5 * 60);

impl PackingGroup<'_> {
    /// The dearest nodes go first, and of those the ones that have been empty for longest. One that
    /// the minimum or the headroom needs starts its time again.
    pub(super) fn remove_empty_nodes(
        &mut self,
        mut empty: Vec<NodeEntry>,
        plan: &GroupPlan,
    ) -> Vec<Intent> {
        let now = self.now.instant;
        for node in
            empty.iter().filter(|own| plan.has_successors && plan.needed.contains(&own.name))
        {
            self.memory.node_mut(&node.name).kept_until = Some(now + TIME_FOR_SUCCESSORS);
        }
        empty.retain(|node| !plan.needed.contains(&node.name) && !self.is_exempt(&node.name));
        if empty.is_empty() {
            return Vec::new();
        }
        let rollouts = &self.group.view.rollouts;
        let (mut surplus, reserve) = self.surplus(&plan.totals);
        let has_busy_nodes = self.table.sums(self.position).used.pods() > 0
            && self
                .table
                .of_group(self.position)
                .any(|own| own.is(NodeState::Schedulable) && !own.is_empty());
        empty.sort_by_key(|node| (rollouts.is_canary(&node.name), Reverse(node.price)));
        let mut over_maximum = self.index.machines().saturating_sub(self.maximum());
        // The minimum is of schedulable nodes, so a tainted one must not be kept in place of one.
        let mut over_minimum = self.schedulable().saturating_sub(self.limits().min);
        let mut totals = plan.totals.clone();
        let headroom = self.headroom();
        let keeps = self.times_to_keep(&empty);
        let mut intents = Vec::new();
        for (node, keep) in empty.into_iter().zip(keeps) {
            // A smaller node can be launched for what a learned headroom lacks.
            let headroom = headroom.filter(|own| {
                own.source == HeadroomSource::Config
                    || !self.is_oversized(&node, own.pod.weight().saturating_mul(own.pods.into()))
            });
            let headroom = headroom.filter(|own| node.counts_toward(own));
            let rest = totals.without(&node.free, headroom);
            // Nodes of different types cannot be counted off against each other.
            let is_surplus = match self.packing.has_instance_types() {
                true => rest.suffice(self.limits().min, headroom),
                false => surplus > 0,
            };
            let is_tainted = node.is(NodeState::Tainted);
            let is_kept = (rollouts.is_canary(&node.name) && has_busy_nodes)
                || (!is_tainted && over_minimum == 0);
            if !is_surplus || is_kept {
                if self.packing.empty_after.is_some() {
                    self.node_memory_mut(&node.name).empty_since = Some(now);
                }
                intents.extend(is_tainted.then(|| Intent::HoldNode(node.name, reserve.clone())));
                continue;
            }
            let memory = self.memory.node(&node.name);
            let awaited = memory.kept_until.zip(memory.empty_since).map(|(end, since)| end - since);
            let keep = (over_maximum == 0).then(|| keep.max(awaited.unwrap_or_default()));
            intents.extend(self.remove_when_due(&node, keep));
            surplus -= 1;
            totals = rest;
            over_minimum -= u32::from(!is_tainted);
            over_maximum = over_maximum.saturating_sub(1);
        }
        intents
    }

    /// For each of the nodes. The last is the cheapest, and the one that was last in use.
    fn times_to_keep(&self, empty: &[NodeEntry]) -> Vec<Span> {
        if let Some(stated) = self.packing.empty_after {
            return alloc::vec![stated; empty.len()];
        }
        // An empty node that no pending pod fits may be what keeps a group from launching for them.
        let is_in_the_way = self.memory.groups.values().any(|own| {
            own.history.limited_at == self.now.instant && !own.is_backed_off(self.now.instant)
        });
        let timing = self.timing();
        let keep = if is_in_the_way { Span::ZERO } else { timing.keep() };
        let mut keeps = alloc::vec![keep; empty.len()];
        if let Some((last, time)) = keeps.last_mut().zip(timing.keep_against_flapping())
            && !is_in_the_way
            && empty.last().is_some_and(|node| !self.is_oversized(node, 0))
        {
            *last = time.max(*last);
        }
        keeps
    }

    /// An empty node is tainted shortly before its time is up, and terminated then. With no time to
    /// `keep` it, it goes at once.
    fn remove_when_due(&mut self, node: &NodeEntry, keep: Option<Span>) -> Option<Intent> {
        let name = &node.name;
        let is_tainted = node.is(NodeState::Tainted);
        let now = self.now.instant;
        let after_ms = keep.or(self.packing.empty_after).unwrap_or_default();
        let since = self.memory.node(name).empty_since.unwrap_or(now);
        let end = keep.map_or(now, |keep| since + keep);
        let due = if is_tainted { end } else { end - self.time_to_settle() };
        let idle_periods = self.timing().reuse_within(after_ms);
        let reason = Reason::Idle { empty_ms: now - since, after_ms, idle_periods };
        if now < due {
            self.review_at(due);
            idle_periods.map(|idle_periods| {
                Intent::hold_node(name, Reason::KeptEmpty { after_ms, idle_periods })
            })
        } else if is_tainted {
            self.has_settled(name).then(|| {
                if !self.is_dry() {
                    self.history_mut().idle_periods.count_termination(since, node.weight(), now);
                }
                Intent::terminate_empty(name, reason)
            })
        } else if self.may_change(name) {
            self.review_at(now + self.time_to_settle());
            Some(Intent::scale_down(name, reason))
        } else {
            None
        }
    }
}
