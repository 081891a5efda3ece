//! Which round each change makes due, and what the policy notes of the change.

use alloc::collections::BTreeSet;

use super::capacity::CapacityTable;
use super::headroom::may_have_headroom;
use super::memory::{Depth, NodeMemory};
use super::node_entry::packing_group_of;
use super::pending::AlikePods;
use super::size::Size;
use super::{PackingMemory, REVIEW_INTERVAL};
use crate::cluster::StoredPod;
use crate::model::{HOSTNAME_LABEL, Name, Node, Object, Pod};
use crate::policy::Change;
use crate::view::View;
use crate::view::templates::has_same_owner;
use crate::{Instant, NodeView, Now, Span};

/// A node that has become empty brings the next review forward, but not closer than this to the last.
const BETWEEN_REVIEWS: Span = Span::from_secs(10);

pub(super) struct Triggers<'a> {
    pub memory: &'a mut PackingMemory,
    pub table: &'a mut CapacityTable,
    pub view: &'a View,
    pub now: Now,
}

impl Triggers<'_> {
    pub(super) fn observe(&mut self, change: Change<'_>) {
        match change {
            Change::Pod { old, new } => self.pod_changed(old, new),
            Change::Node { old, new } => {
                if old.zip(new).is_some_and(|(old, new)| old.allocatable != new.allocatable) {
                    self.relearn_templates();
                }
                match (old, new) {
                    (_, Some(node)) => self.node_changed(&node.name),
                    (Some(gone), None) => self.node_gone(gone),
                    (None, None) => {}
                }
            }
            Change::NodeListed(name) => self.node_changed(name),
            Change::Object { old, new } => self.object_changed(old, new),
            Change::CloudGroup(name) => {
                for &position in self.view.indexes.membership.in_cloud_group(name) {
                    self.set_timer(position, Depth::Check, self.now.instant);
                }
            }
            Change::Schedules => self.memory.timers.set_for_all(Depth::Review, self.now.instant),
            Change::NodeStates => self.table.invalidate_changed_nodes(self.view),
            Change::NodeForgotten(_) => {}
        }
    }

    fn set_timer(&mut self, position: usize, depth: Depth, at: Instant) {
        let group = &self.view.config.groups[position];
        if group.packing().is_some() {
            self.memory.timers.set(&group.name, depth, at);
        }
    }

    fn soon(&self) -> Instant {
        self.now.instant + self.view.config.packing.batch_window
    }

    fn plan_after_pause(&mut self, position: usize, depth: Depth, soonest: Instant) {
        let group = &self.view.config.groups[position];
        if group.packing().is_some() {
            self.memory.timers.set_after_pause(&group.name, depth, soonest);
        }
    }

    fn plan_soon(&mut self, position: usize) {
        self.plan_after_pause(position, Depth::Plan, self.soon());
    }

    /// Something has changed that a pending pod may have been waiting for, in one group or anywhere.
    fn plan_for_pending_pods(&mut self, position: Option<usize>) {
        match position {
            _ if self.table.pending.is_empty() => {}
            Some(position) => self.plan_after_pause(position, Depth::PlanForPods, self.soon()),
            None => self.memory.timers.set_for_all(Depth::PlanForPods, self.soon()),
        }
    }

    /// For a change that may alter what any pod finds on a new node.
    fn plan_afresh_for_pending_pods(&mut self) {
        self.memory.forget_plans();
        self.plan_for_pending_pods(None);
    }

    /// For a change that concerns only some node rules' pods.
    fn plan_for(&mut self, is_touched: impl Fn(&AlikePods) -> bool) {
        let touched = self.table.pending.by_rules().filter(|(_, own)| is_touched(own));
        let groups = BTreeSet::from_iter(touched.flat_map(|(_, own)| &own.groups).copied());
        for position in groups {
            self.plan_for_pending_pods(Some(position));
        }
    }

    /// A tainted node is untainted only for a shape that it can hold.
    fn capacity_freed_on_tainted(&mut self, node: &NodeView, group: Option<usize>) {
        let Some(position) = group else { return };
        let free = Size::free_on(node, 0);
        let is_touched =
            |own: &AlikePods| own.shapes().any(|pods| free.may_hold(&Size::of(&pods[0])));
        if self.table.pending.alike_for_group(position).any(is_touched) {
            self.plan_for_pending_pods(group);
        }
    }

    pub(super) fn group_of(&self, node: &Name) -> Option<usize> {
        self.table.group_of(self.view, self.view.cluster.node(node)?)
    }

    fn relearn_templates(&mut self) {
        for group in self.memory.groups.values_mut() {
            group.must_relearn = true;
        }
    }

    /// The node has changed, or something that it needs before it is usable.
    fn node_changed(&mut self, name: &Name) {
        let Some((view, record)) = self.view.node(name) else {
            return self.plan_for_pending_pods(None);
        };
        if let Some(id) = view.id {
            self.table.invalidate(id);
        }
        if let Some(node) = self.memory.nodes.get_mut(name) {
            let lifted = node.native_taints.extract_if(.., |key| view.node().taint(key).is_none());
            if lifted.count() > 0 {
                self.relearn_templates();
            }
        }
        match packing_group_of(self.view, view, record) {
            // A node that was tainted before a takeover has not been admitted, yet is not starting.
            Some(position) if record.admitted().is_none() && record.taint().is_none() => {
                self.set_timer(position, Depth::Check, self.now.instant)
            }
            position => self.plan_for_pending_pods(position),
        }
    }

    /// What it leaves of a cloud group's size, the cap on spending or a domain may help other groups.
    fn node_gone(&mut self, node: &Node) {
        let membership = &self.view.indexes.membership;
        for position in membership.with_label_of(node) {
            self.memory.forget_plan_of(&self.view.config.groups[position].name);
            self.plan_soon(position);
            for &other in membership.in_cloud_group(&self.view.config.groups[position].cloud_group)
            {
                self.plan_for_pending_pods(Some(other));
            }
        }
        match self.view.config.packing.max_hourly_spend {
            Some(_) => self.plan_afresh_for_pending_pods(),
            None => self.plan_for(|pods| pods.with_peer_rules > 0),
        }
    }

    /// The scheduler gives out what is freed on an untainted node by itself.
    fn pod_left(&mut self, pod: &Pod, node: Option<&NodeView>, group: Option<usize>) {
        let rules = &pod.shape.rules;
        if rules.anti_affinity.iter().any(|term| term.topology_key != HOSTNAME_LABEL) {
            // It may have kept any pod off any group's new nodes.
            return self.plan_afresh_for_pending_pods();
        }
        if rules.reads_other_pods() {
            self.plan_for(|pods| pods.with_peer_rules > 0);
        }
        if let Some(node) = node
            && self.view.records.get(&node.node().name).is_some_and(|own| own.taint().is_some())
        {
            self.capacity_freed_on_tainted(node, group);
        }
    }

    fn object_changed(&mut self, old: Option<&Object>, new: Option<&Object>) {
        // The pods of a DaemonSet that has changed or gone no longer tell what a new node gets.
        if let Some(Object::DaemonSet(set)) = old {
            for (template, _) in self.memory.groups.values_mut().flat_map(|own| &mut own.learned) {
                template.daemons.retain(|own| !has_same_owner(own, &set.pod));
            }
        }
        let was_failing = matches!(old, Some(Object::Attachment(old)) if old.error.is_some());
        if let Some(Object::Attachment(attachment)) = new
            && attachment.error.is_some()
            && !was_failing
        {
            self.memory.failing_attachments.insert(attachment.name.clone());
            self.memory.timers.set_for_all(Depth::Check, self.now.instant);
        }
        match new.or(old) {
            Some(Object::CsiNode(csi_node)) => self.node_changed(&csi_node.name),
            Some(Object::Capacity(_)) => {
                self.memory.timers.set_for_all(Depth::Check, self.now.instant);
                self.plan_for(|pods| pods.with_volumes > 0);
            }
            Some(Object::Claim(_) | Object::Volume(_) | Object::Attachment(_)) => {
                self.plan_for(|pods| pods.with_volumes > 0);
            }
            // It limits evictions, which no pending pod waits for.
            Some(Object::Budget(_)) => {}
            _ => self.plan_afresh_for_pending_pods(),
        }
    }

    fn pod_changed(&mut self, old: Option<&StoredPod>, new: Option<&StoredPod>) {
        self.table.replace_pod(self.view, old, new);
        let [old_host, new_host] = [old, new].map(|own| own?.host);
        let [old, new] = [old, new].map(|own| own.map(|own| &*own.pod));
        let Some(pod) = new.or(old) else { return };
        let [was_pending, is_pending] = [old, new].map(|pod| pod.is_some_and(Pod::wants_node));
        let has_arrived = is_pending && !was_pending && !pod.is_daemon();
        let has_moved = old_host != new_host;
        if pod.is_daemon() {
            if let Some(node) = pod.destination() {
                self.node_changed(node);
                if has_moved {
                    self.relearn_templates();
                }
            }
            return;
        }
        let [old_node, new_node] =
            [old_host.filter(|_| has_moved), new_host].map(|host| self.view.cluster.node_at(host?));
        let [old_group, new_group] = [old_node, new_node]
            .map(|node| node.and_then(|own| self.table.group_of(self.view, own)));
        self.learn_from(old, new, if new_host.is_some() { new_group } else { old_group });
        for (node, group, sign) in [(old_node, old_group, -1), (new_node, new_group, 1)] {
            if let Some(node) = node.filter(|_| has_moved) {
                self.workloads_changed(node, group, (pod, sign));
            }
        }
        if is_pending {
            self.observe_nomination(old, pod);
        }
        if has_arrived {
            // A pod in a list may have been pending for long, so it is no sign of a burst.
            if self.view.is_complete {
                self.memory.last_arrival = Some(self.now.instant);
            }
            // The plan takes in the pod's other groups.
            let alike = self.table.pending.with_rules(&pod.shape.rules.nodes);
            let free_to_plan = |position: usize| {
                let name = &self.view.config.groups[position].name;
                self.memory.timers.no_plan_before(name).max(self.now.instant)
            };
            let groups = alike.into_iter().flat_map(|own| &own.groups).copied();
            if let Some(first) =
                groups.reduce(|a, b| core::cmp::min_by_key(a, b, |&own| free_to_plan(own)))
            {
                let due = self.now.instant + self.table.window_for_new_pods;
                self.plan_after_pause(first, Depth::PlanForPods, due);
            }
        } else if has_moved && old_host.is_some() && !self.table.pending.is_empty() {
            self.pod_left(pod, old_node, old_group);
        }
    }

    /// A pod has been bound to the node (`sign` 1), or has left it (-1). `group` is the node's.
    fn workloads_changed(
        &mut self,
        view: &NodeView,
        group: Option<usize>,
        (pod, sign): (&Pod, i64),
    ) {
        let is_bound = sign > 0;
        let config = &self.view.config;
        let soonest = self.now.instant + config.packing.batch_window;
        let Some(position) = group else {
            // A group's replicas may now fit on this node.
            return self.memory.timers.review_all_after(REVIEW_INTERVAL, soonest);
        };
        let gap = if view.workload_pods() == 0 { BETWEEN_REVIEWS } else { REVIEW_INTERVAL };
        self.memory.timers.review_after(&config.groups[position].name, gap, soonest);
        if is_bound && may_have_headroom(&config.groups[position]) {
            self.plan_soon(position);
        }
        let history = self.memory.groups.get(&config.groups[position].name).map(|own| &own.history);
        let node =
            self.memory.nodes.get_or_insert_with(view.node().name.clone(), || NodeMemory::EMPTY);
        node.has_had_pods = true;
        let others = view.workload_pods() - u32::from(is_bound);
        let is_running_job = !pod.is_replica() && !pod.terminating && !pod.is_drained_as_daemon();
        node.time_to_empty =
            node.time_to_empty.zip(history).filter(|_| is_running_job).and_then(|(before, own)| {
                own.run_times.time_until_all_end_after(before, (pod, sign), others, self.now.wall)
            });
        node.empty_since = (view.workload_pods() == 0).then_some(self.now.instant);
        // A list shows every pod as new.
        if is_bound && self.view.is_complete {
            node.last_bound = Some(self.now.instant);
        }
    }
}
