//! Tainting the nodes that a group does not need. The scheduler spreads pods over all schedulable
//! nodes, so none of them would empty by itself.

use alloc::collections::{BTreeMap, BTreeSet, BinaryHeap};
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::node_entry::NodeEntry;
use super::plan::{GroupPlan, Need};
use super::size::Size;
use super::{GroupRound, PackingGroup};
use crate::executor::Intent;
use crate::lifecycle::NodeState;
use crate::model::{Name, PodPhase};
use crate::view::workloads_on;
use crate::{Reason, Span};

/// From this many nodes on, capacity is left for the successors of half of a tainted node's jobs.
const LARGE_GROUP: u32 = 100;
/// A larger group also leaves room for the jobs of so long a time, since most taints would otherwise
/// be taken back within seconds. That is at most one job for each so many further nodes.
const RESERVED_FOR: Span = Span::from_secs(30);
const NODES_PER_RESERVED_SLOT: u32 = 6;

impl GroupRound<'_, '_> {
    /// A node that could not be emptied stays schedulable, so that others can be drained onto it.
    pub(super) fn taint_spare_nodes(&mut self, plan: &GroupPlan) {
        let mut may_find_more = true;
        while core::mem::take(&mut may_find_more) {
            let mut spare = self.group().spare_nodes(plan);
            if spare.is_empty() {
                spare.extend(self.group().node_that_other_groups_can_hold(plan));
            }
            for (name, reason) in spare {
                let group = self.executor.group();
                let is_voluntary = group.schedulable() <= group.maximum();
                match is_voluntary.then(|| self.objection_to_emptying(&name)).flatten() {
                    Some(objection) => {
                        self.step(|group| [group.put_off_moving(&name, objection)]);
                        may_find_more = true;
                    }
                    None => self.executor.execute([Intent::scale_down(&name, reason)]),
                }
            }
            self.refresh_table();
        }
    }

    /// Running jobs end by themselves, so of the running pods only replicas can object.
    fn objection_to_emptying(&mut self, name: &Name) -> Option<Reason> {
        if let Some(reason) = self.group().missing_daemon(name) {
            return Some(reason);
        }
        let group = self.executor.group();
        group.config.drain_after?;
        let workloads = Vec::from_iter(workloads_on(&group.view.cluster, name));
        workloads.iter().find(|pod| pod.is_replica())?;
        if group.is_protected(name) {
            return Some(Reason::Protected);
        }
        if let Some(blocker) = group.blocker_among(name, true, |pod| pod.is_replica()) {
            return Some(blocker);
        }
        let pods = workloads.len() as u32;
        let position = group.position;
        let is_stranded = workloads.iter().all(|pod| pod.is_replica())
            && self.executor.what_if().stranded_replica(position, name, &BTreeSet::new()).is_some();
        is_stranded.then_some(Reason::PodsFitNowhereElse { pods })
    }
}

impl PackingGroup<'_> {
    /// A pod that tolerates the taint can be bound to a node whose daemons a failed drain has
    /// evicted. It may wait for one of them, such as a CSI driver, and hold the node for ever.
    pub(super) fn untaint_for_missing_daemons(&mut self) -> Vec<Intent> {
        let cluster = &self.view.cluster;
        if cluster.daemon_sets().next().is_none() && cluster.daemons().next().is_none() {
            return Vec::new();
        }
        let tainted = self.table.not_in_service(self.position).filter(|node| {
            let is_healthy = || self.memory.node(&node.name).is_replaced_while_healthy;
            node.is(NodeState::Tainted) || (node.is(NodeState::BeingReplaced) && is_healthy())
        });
        let lacking = tainted
            .filter(|node| self.may_change(&node.name))
            .filter_map(|node| Some((node.name.clone(), self.missing_daemon(&node.name)?)));
        let chosen = BTreeMap::from_iter(lacking).into_iter().take(self.untaintable() as usize);
        chosen.flat_map(|(name, reason)| self.untaint(&name, &Need::Other(reason))).collect()
    }

    fn missing_daemon(&self, name: &Name) -> Option<Reason> {
        let mut pods = workloads_on(&self.view.cluster, name);
        let pod = pods.find(|pod| pod.phase == PodPhase::Pending)?.full_name();
        let view = self.node(name);
        let daemon = self.daemon_without_a_pod(&view.emptied(), &self.daemon_pods_of(view))?;
        Some(Reason::DaemonMissing { pod, daemon })
    }

    /// The group's ready nodes, the least useful first and canaries last. `lowest` is the one
    /// with the lowest rank.
    fn ready_nodes_by_rank<'s>(
        &'s self,
        lowest: Option<&'s NodeEntry>,
    ) -> impl Iterator<Item = &'s NodeEntry> {
        let ready =
            self.table.of_group(self.position).filter(|node| node.is(NodeState::Schedulable));
        let is_canary = |node: &NodeEntry| self.view.rollouts.is_canary(&node.name);
        // Most reviews stop at the first node, so the others are sorted only if need be.
        let first = lowest.filter(|node| !is_canary(node));
        let rest = core::iter::once_with(move || {
            let others = ready.filter(|node| first.is_none_or(|first| first.id != node.id));
            let mut ranked = BinaryHeap::from_iter(others.filter_map(|node| {
                Some(Reverse((is_canary(node), node.rank, &node.name, node.id?.index())))
            }));
            core::iter::from_fn(move || ranked.pop()).map(|Reverse((.., at))| &self.table.nodes[at])
        });
        first.into_iter().chain(rest.flatten())
    }

    /// Free capacity is counted in pods of the group's average size.
    fn spare_nodes(&self, plan: &GroupPlan) -> Vec<(Name, Reason)> {
        let mut schedulable = self.schedulable();
        let max = self.maximum();
        let min = self.limits().min.max(1);
        let now = self.now.instant;
        let Some(typical) = plan.totals.used.per_pod().or((schedulable > max).then(Size::default))
        else {
            return Vec::new();
        };
        let mut ready = 0u32;
        let mut free_slots = 0;
        let mut lowest: Option<&NodeEntry> = None;
        for node in
            self.table.of_group(self.position).filter(|node| node.is(NodeState::Schedulable))
        {
            ready += 1;
            free_slots += node.free.copies_of(&typical);
            if lowest.is_none_or(|low| (node.rank, &node.name) < (low.rank, &low.name)) {
                lowest = Some(node);
            }
        }
        let mut spare = Vec::new();
        if free_slots == 0 && schedulable <= max {
            return spare;
        }
        let was_over_maximum = schedulable > max;
        let (arrived, time) = self.own().history.arrivals.lately(now);
        let arriving = RESERVED_FOR.times(arrived.pods(), time.millis()).millis();
        let mut reserved_slots =
            arriving.min((ready.saturating_sub(LARGE_GROUP) / NODES_PER_RESERVED_SLOT).into());
        for node in self.ready_nodes_by_rank(lowest) {
            let name = &node.name;
            let memory = self.memory.node(name);
            if !was_over_maximum && memory.next_move > now && !node.is_empty() {
                continue;
            }
            // Replicas must move. Jobs stay, and the node is untainted if their successors need it.
            // In a large group that would be within seconds, so some capacity is left for them.
            let successors = match node.is_movable {
                true => (node.used.weight() + typical.weight() - 1) / typical.weight(),
                false => {
                    node.used.pods() * i64::from(ready.min(LARGE_GROUP))
                        / i64::from(2 * LARGE_GROUP)
                }
            };
            free_slots -= node.free.copies_of(&typical);
            reserved_slots += successors;
            if schedulable <= max && (ready <= min || free_slots <= reserved_slots) {
                break;
            }
            let is_in_use = plan.needed.contains(name)
                || plan.unreplaced.contains(name)
                || memory.no_taint_before > now;
            if !self.may_change(name) || self.is_exempt(name) || (schedulable <= max && is_in_use) {
                continue;
            }
            let reason = match schedulable > max {
                true => Reason::AboveMaximum { schedulable, max },
                false => Reason::NotNeeded {
                    pods: node.used.pods() as u32,
                    free_slots: free_slots.try_into().unwrap_or(u32::MAX),
                },
            };
            spare.push((name.clone(), reason));
            ready -= 1;
            schedulable -= 1;
        }
        spare
    }
}
