//! Scaling down without killing a job: move the pods that can be moved, terminate the nodes that
//! have long been empty, and taint those that are not needed.

use alloc::vec::Vec;

use super::memory::Depth;
use super::node_entry::NodeEntry;
use super::plan::{GroupInput, GroupPlan, Need};
use super::{GroupRound, LONGEST_KEEP, PackingGroup, REVIEW_INTERVAL};
use crate::executor::Intent;
use crate::lifecycle::NodeState;
use crate::model::{Name, PACKING_STAMP};
use crate::reason::DrainTiming;
use crate::view::{STUCK_AFTER, names};
use crate::{Instant, Reason, Span};

/// A binding that was made just before a taint may be seen this long after it.
const TIME_TO_SETTLE: Span = Span::from_secs(30);
/// How long a node is left alone after its pods could not be moved.
const MOVE_AGAIN_AFTER: Span = Span::from_secs(5 * 60);
/// The same where `drain_after` is learned. Other replicas are often about to go, and make room.
const LOOK_AGAIN_AFTER: Span = Span::from_secs(60);
/// An eviction counts as much as this long of an average pod's capacity.
pub(super) const EVICTION_COST: Span = Span::from_secs(15 * 60);
const MOST_MOVES_TRIED: usize = 10;
/// Each idle node is due at a time of its own, and a review reads them all. So reviews are at least
/// this far apart for each such node, and each deals with several.
const REVIEW_GAP_PER_NODE_MS: i64 = 20;

impl GroupRound<'_, '_> {
    pub(super) fn scale_down(&mut self, input: &GroupInput, plan: &GroupPlan) {
        if self.executor.group().removals_paused() {
            return;
        }
        let mut surplus = self.group().surplus(&plan.totals);
        let movable = input.to_consolidate.iter().chain(&input.being_replaced);
        for name in movable.filter(|name| !plan.needed.contains(*name)) {
            let is_being_replaced = input.being_replaced.contains(name);
            self.step(|group| group.move_pods(name, is_being_replaced, plan, &mut surplus));
        }
        self.step(|group| group.replace_nodes_of_stuck_pods(plan));
        self.refresh_table();
        let idle = self.group().nodes_by_rank(|node| {
            node.is(NodeState::BeingReplaced) || (node.is_usable() && node.is_empty())
        });
        self.step(|group| group.renew_unreadable_taints(&idle));
        let (replaced, empty) = idle.into_iter().partition(|own| own.is(NodeState::BeingReplaced));
        self.step(|group| group.terminate_replaced_nodes(replaced));
        self.step(|group| group.remove_empty_nodes(empty, plan));
        self.refresh_table();
        self.step(|group| group.taint_oversized_nodes(plan));
        self.refresh_table();
        self.taint_spare_nodes(plan);
        self.refresh_table();
        self.group().review_when_a_drain_is_due();
    }
}

impl PackingGroup<'_> {
    /// Of the nodes that are not both ready and in use. The least useful comes first.
    pub(super) fn nodes_by_rank(&self, is_wanted: impl Fn(&NodeEntry) -> bool) -> Vec<NodeEntry> {
        let nodes = self.table.not_in_service(self.position).filter(|node| is_wanted(node));
        let mut nodes = Vec::from_iter(nodes.cloned());
        nodes.sort_unstable_by(|a, b| (a.rank, &a.name).cmp(&(b.rank, &b.name)));
        nodes
    }

    pub(super) fn review_at(&mut self, at: Instant) {
        let nodes = self.table.count_not_in_service(self.position) as i64;
        let gap = Span::from_millis(nodes * REVIEW_GAP_PER_NODE_MS).min(REVIEW_INTERVAL);
        self.set_timer(Depth::Review, at.max(self.now.instant + gap));
    }

    pub(super) fn time_to_settle(&self) -> Span {
        self.packing.empty_after.unwrap_or_default().clamp(Span::from_secs(5), TIME_TO_SETTLE)
    }

    /// The share of the node that its pods would fill if they were of the group's mean size, in thousandths.
    pub(super) fn evictions_per_mille(&self, node: &NodeEntry) -> i64 {
        let mean = self.table.sums(self.position).used.per_pod().unwrap_or_default();
        (node.used.pods().saturating_mul(mean.weight()).saturating_mul(1000) / node.weight())
            .min(2000)
    }

    /// A tainted node is drained once what its pods would not need elsewhere has cost as much as
    /// their eviction.
    fn drain_after(&self, node: &NodeEntry) -> Span {
        let learned = || {
            let share = self.evictions_per_mille(node);
            EVICTION_COST.times(share, 1000 - share).clamp(REVIEW_INTERVAL, LONGEST_KEEP)
        };
        self.config.stated_drain_after().unwrap_or_else(learned)
    }

    fn drain_timing(&self, name: &Name) -> Option<DrainTiming> {
        let node = &self.table.nodes[self.node(name).id?.index()];
        let idle_percent = (1000 - self.evictions_per_mille(node)).max(0) as u32 / 10;
        Some(DrainTiming {
            tainted_ms: self.tainted_for(name)?,
            after_ms: self.drain_after(node),
            idle_percent: self.config.stated_drain_after().is_none().then_some(idle_percent),
        })
    }

    /// The tainted nodes whose pods may be moved now: those that could be untainted instead, and
    /// those that are being replaced.
    pub(super) fn nodes_whose_pods_can_move(&self) -> (Vec<Name>, Vec<Name>) {
        if self.config.drain_after.is_none() {
            return Default::default();
        }
        let mut nodes = self
            .nodes_by_rank(|node| node.is_movable && node.state.is_some_and(NodeState::is_tainted));
        nodes.retain(|node| {
            let is_due = |tainted_for| {
                tainted_for >= self.drain_after(node) || node.is(NodeState::BeingReplaced)
            };
            self.tainted_for(&node.name).is_some_and(is_due)
                && self.memory.node(&node.name).next_move <= self.now.instant
                && self.node(&node.name).node().ready
                && !self.is_protected(&node.name)
        });
        nodes.truncate(MOST_MOVES_TRIED);
        // No launch is made for the pods of a node whose drain is blocked.
        let (to_consolidate, being_replaced): (Vec<_>, Vec<_>) = nodes
            .into_iter()
            .partition(|node| node.is(NodeState::Tainted) || self.blocker(&node.name).is_some());
        let names = |nodes: Vec<NodeEntry>| nodes.into_iter().map(|node| node.name).collect();
        (names(to_consolidate), names(being_replaced))
    }

    fn review_when_a_drain_is_due(&mut self) {
        let tainted = self
            .table
            .not_in_service(self.position)
            .filter(|node| node.is_movable && node.is(NodeState::Tainted));
        let waits = tainted
            .map(|node| self.drain_after(node) - self.tainted_for(&node.name).unwrap_or_default());
        let next = waits.filter(|wait| *wait > Span::ZERO).min();
        if let Some(wait) = next.filter(|_| self.config.drain_after.is_some()) {
            self.review_at(self.now.instant + wait);
        }
    }

    fn renew_unreadable_taints(&self, nodes: &[NodeEntry]) -> Vec<Intent> {
        let unreadable = nodes.iter().filter(|node| node.is_empty()).filter_map(|node| {
            let taint = self.taint_in_force(&node.name).filter(|taint| taint.since.is_none())?;
            Some(Intent::taint(&node.name, Reason::UnreadableStamp { value: taint.value.clone() }))
        });
        unreadable.collect()
    }

    /// Drains the node if the plan has found capacity for its pods. `surplus` is as
    /// [`Self::surplus`] gives it, less the nodes that this review has drained.
    fn move_pods(
        &mut self,
        name: &Name,
        is_being_replaced: bool,
        plan: &GroupPlan,
        (surplus, reserve): &mut (i64, Reason),
    ) -> Vec<Intent> {
        // A disruption budget may allow the drain later, but other blockers stay.
        let may_untaint = !self.record(name).is_being_replaced() && self.untaintable() > 0;
        if may_untaint && let Some(blocker) = self.blocker_among(name, false, |_| true) {
            let mut intents = self.untaint(name, &Need::Other(blocker.clone()));
            intents.push(self.put_off_moving(name, blocker));
            return intents;
        }
        let pods = self.node(name).workload_pods();
        let consolidated = plan.consolidated.iter().find(|(own, _)| own == name);
        let objection = match (self.blocker(name), consolidated) {
            (Some(blocker), _) => blocker,
            // The nodes that its pods go to are still being untainted.
            (None, Some((_, false))) => {
                self.review_at(self.now.instant + TIME_TO_SETTLE);
                return Vec::new();
            }
            (None, Some((_, true))) if *surplus < 0 => reserve.clone(),
            (None, None) if !is_being_replaced => Reason::PodsFitNowhereElse { pods },
            _ => {
                *surplus -= i64::from(!is_being_replaced);
                let timing = self.drain_timing(name).filter(|_| !is_being_replaced);
                let reason = Reason::Consolidated { pods, timing };
                return Vec::from([Intent::Drain { node: name.clone(), is_forced: false, reason }]);
            }
        };
        Vec::from([self.put_off_moving(name, objection)])
    }

    pub(super) fn put_off_moving(&mut self, name: &Name, objection: Reason) -> Intent {
        let is_learned = self.config.stated_drain_after().is_none();
        let again = self.now.instant + if is_learned { LOOK_AGAIN_AFTER } else { MOVE_AGAIN_AFTER };
        let node = self.node_memory_mut(name);
        node.next_move = node.next_move.max(again);
        Intent::hold_node(name, objection)
    }

    /// A busy node that was tainted under another policy must not meet that policy's hard deadline
    /// if the group goes back to it, or to Escalator.
    pub(super) fn exempt_inherited_taints(&self) -> Vec<Intent> {
        let inherited = names(&self.index.tainted).filter(|name| {
            let taint = self.taint_in_force(name).filter(|_| !self.is_dry());
            taint.is_some_and(|own| own.since.is_some() && !own.value.starts_with(PACKING_STAMP))
                && self.may_change(name)
                && self.node(name).workload_pods() > 0
        });
        let intents = inherited.map(|name| Intent::ExemptTaintFromDeadline {
            node: name.clone(),
            reason: Reason::PolicyChanged { to_packing: true },
        });
        intents.collect()
    }

    /// A pod that stays Terminating, say for a finalizer, would keep its node for ever.
    fn replace_nodes_of_stuck_pods(&mut self, plan: &GroupPlan) -> Vec<Intent> {
        let (mut surplus, _) = self.surplus(&plan.totals);
        let mut intents = Vec::new();
        for name in self.nodes_with_overdue_pods() {
            let stuck = self.stuck_pod(&name).filter(|_| !self.record(&name).is_being_replaced());
            let Some((pod, overdue_ms)) = stuck else { continue };
            let reason = Reason::StuckTerminating { pod, overdue_ms };
            let may_go = overdue_ms >= STUCK_AFTER
                && surplus > 0
                && self.may_change(&name)
                && !plan.needed.contains(&name)
                && !self.is_protected(&name);
            if may_go {
                surplus -= 1;
                intents.extend(self.replace(&name, false, reason));
            } else {
                intents.push(Intent::HoldNode(name, reason));
            }
        }
        intents
    }

    /// Whether a node's taint has been in force for long enough that no binding can still be
    /// unseen. If not, a review is due when it has.
    pub(super) fn has_settled(&mut self, name: &Name) -> bool {
        let left = self.time_to_settle() - self.tainted_for(name).unwrap_or_default();
        if left > Span::ZERO {
            self.review_at(self.now.instant + left);
        }
        left <= Span::ZERO && self.may_change(name)
    }

    fn terminate_replaced_nodes(&mut self, nodes: Vec<NodeEntry>) -> Vec<Intent> {
        let intents = nodes.into_iter().filter_map(|NodeEntry { name, is_movable, .. }| {
            let view = self.node(&name);
            let pods = view.workload_pods();
            // On a NotReady node, no kubelet is there to say that the pods have stopped.
            let is_abandoned =
                !view.node().ready && self.eviction_rules().workloads_left(view) == 0;
            if pods == 0 || is_abandoned || self.holds_only_stuck_pods(&name) {
                return self
                    .has_settled(&name)
                    .then(|| Intent::terminate_with_stuck_pods(&name, pods));
            }
            // If its pods can move, the attempt to move them gives the hold.
            let can_move = is_movable && view.node().ready && self.config.drain_after.is_some();
            (!can_move).then_some(Intent::HoldNode(name, Reason::RunsOut { pods }))
        });
        intents.collect()
    }
}
