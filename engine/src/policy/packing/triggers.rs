//! Which round each change makes due, and what the policy notes of the change.

use super::capacity::{CapacityTable, packing_group_of};
use super::size::Size;
use super::{PackingMemory, REVIEW_INTERVAL};
use crate::model::{Name, Object, Pod};
use crate::policy::Change;
use crate::time::earlier;
use crate::view::View;
use crate::view::templates::has_same_owner;
use crate::{Instant, Span};

/// Nominations that show within this time are looked at in one round.
const NOMINATIONS_TOGETHER: Span = Span::from_millis(20);

pub(super) struct Triggers<'a> {
    pub memory: &'a mut PackingMemory,
    pub table: &'a mut CapacityTable,
    pub view: &'a View,
    pub now: Instant,
}

impl Triggers<'_> {
    pub(super) fn observe(&mut self, change: Change<'_>) {
        match change {
            Change::Pod { old, new } => self.pod_changed(old, new),
            Change::Node { old, new } => {
                if old.zip(new).is_some_and(|(old, new)| old.allocatable != new.allocatable) {
                    self.relearn_templates();
                }
                if let Some(node) = new.or(old) {
                    self.node_changed(&node.name);
                }
            }
            Change::NodeListed(name) => self.node_changed(name),
            Change::Object { old, new } => self.object_changed(old, new),
            Change::CloudGroup => self.memory.timers.check_at(self.now),
            Change::Schedules => self.memory.timers.review_at(self.now),
            Change::NodeStates => self.table.invalidate_changed_nodes(self.view),
            Change::NodeForgotten(_) => {}
        }
    }

    fn plan_soon(&mut self) {
        self.memory.timers.plan_soon(&self.view.config.packing, self.now);
    }

    /// Something has changed that a pending pod may have been waiting for.
    fn plan_for_pending_pods(&mut self) {
        if !self.table.pending.is_empty() {
            self.plan_soon();
        }
    }

    fn review_soon(&mut self) {
        let timers = &mut self.memory.timers;
        let after_window = self.now + self.view.config.packing.batch_window;
        timers.review_at((timers.last_review + REVIEW_INTERVAL).max(after_window));
    }

    fn relearn_templates(&mut self) {
        for group in self.memory.groups.values_mut() {
            group.must_relearn = true;
        }
    }

    /// The node has changed, or something that it needs before it is usable.
    fn node_changed(&mut self, name: &Name) {
        let Some((view, record)) = self.view.node(name) else { return self.plan_soon() };
        if let Some(id) = view.id {
            self.table.invalidate(id);
        }
        if let Some(node) = self.memory.nodes.get_mut(name) {
            let lifted = node.native_taints.extract_if(.., |key| view.node().taint(key).is_none());
            if lifted.count() > 0 {
                self.relearn_templates();
            }
        }
        if record.admitted().is_none() && packing_group_of(self.view, view, record).is_some() {
            self.memory.timers.check_at(self.now);
        } else {
            self.plan_for_pending_pods();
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
            self.memory.timers.check_at(self.now);
        }
        match new.or(old) {
            Some(Object::CsiNode(csi_node)) => self.node_changed(&csi_node.name),
            Some(Object::Capacity(_)) => {
                self.memory.timers.check_at(self.now);
                self.plan_for_pending_pods();
            }
            _ => self.plan_for_pending_pods(),
        }
    }

    fn pod_changed(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let Some(pod) = new.or(old) else { return };
        let config = &self.view.config.packing;
        let [was_pending, is_pending] = [old, new].map(|pod| pod.is_some_and(Pod::wants_node));
        let has_arrived = is_pending && !was_pending && !pod.is_daemon();
        if was_pending != is_pending {
            self.memory.wait_budget.settle(self.table.pending.len(), has_arrived, config, self.now);
        }
        self.table.replace_pod(&self.view.cluster, old, new);
        let [old_host, new_host] = [old, new].map(|pod| pod.and_then(Pod::host));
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
        for host in [old_host, new_host].into_iter().flatten().filter(|_| has_moved) {
            self.workloads_changed(host, pod, new_host.is_some());
        }
        if is_pending
            && pod.nominated.is_some()
            && self.memory.groups.values().any(|own| !own.types.opening.is_empty())
        {
            self.memory.timers.check_at(self.now + NOMINATIONS_TOGETHER);
        }
        if has_arrived {
            // A pod in a list may have been pending for long, so it is no sign of a burst.
            if self.view.is_complete {
                self.memory.last_arrival = Some(self.now);
            }
            let due = self.memory.timers.after_batch_window(config, self.now);
            earlier(&mut self.memory.timers.next_plan_for_new_pods, due);
        } else if has_moved {
            self.review_soon();
            if old_host.is_some() {
                self.plan_for_pending_pods();
            }
        }
    }

    /// The pod has been bound to `host`, or has left it.
    fn workloads_changed(&mut self, host: &Name, pod: &Pod, is_bound: bool) {
        let Some(view) = self.view.cluster.node(host) else { return };
        if !is_bound
            && let Some(record) = self.view.records.get(host)
            && let Some(position) = packing_group_of(self.view, view, record)
        {
            let name = self.view.config.groups[position].name.clone();
            let group = self.memory.groups.entry(name).or_default();
            group.turnover.count(Size::of(pod).weight(), self.now);
            if self.view.config.groups[position].has_instance_types() && !pod.is_replica() {
                group.types.count_ended_pod(pod, self.now);
            }
        }
        let node = self.memory.node_mut(host);
        node.has_had_pods = true;
        node.empty_since = (view.workload_pods() == 0).then_some(self.now);
        // A list shows every pod as new.
        if is_bound && self.view.is_complete {
            node.last_bound = Some(self.now);
        }
    }
}
