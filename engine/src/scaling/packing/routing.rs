//! What each event calls for.

use super::REVIEW_INTERVAL;
use super::rooms::Size;
use crate::model::{Name, Object, Pod};
use crate::record::NodeRecord;
use crate::time::earlier;
use crate::{Engine, Instant};

impl Engine {
    /// After the batching window, and the rest that the last plan has earned.
    fn time_for_a_plan(&self, now: Instant) -> Instant {
        (now + self.memory.config.packing.batch_window).max(self.memory.packing.rests_until)
    }

    pub(crate) fn call_for_plan(&mut self, now: Instant) {
        self.call_for_plan_now(self.time_for_a_plan(now));
    }

    pub(crate) fn call_for_plan_now(&mut self, now: Instant) {
        if self.groups.rooms.is_some() {
            earlier(&mut self.memory.packing.next_plan, now);
        }
    }

    pub(crate) fn call_for_review_now(&mut self, now: Instant) {
        if self.groups.rooms.is_some() {
            earlier(&mut self.memory.packing.next_review, now);
        }
    }

    pub(crate) fn call_for_check(&mut self, now: Instant) {
        if self.groups.rooms.is_some() {
            earlier(&mut self.memory.packing.next_check, now);
        }
    }

    /// Something has changed that a pending pod may have been waiting for.
    fn offer_change(&mut self, now: Instant) {
        if self.groups.rooms.as_ref().is_some_and(|rooms| !rooms.pending.is_empty()) {
            self.call_for_plan(now);
        }
    }

    fn call_for_review(&mut self, now: Instant) {
        let memory = &mut self.memory.packing;
        earlier(
            &mut memory.next_review,
            (memory.last_review + REVIEW_INTERVAL)
                .max(now + self.memory.config.packing.batch_window),
        );
    }

    /// The node, or something that it needs before it is usable, has changed.
    pub(crate) fn pack_node(&mut self, name: &Name, now: Instant) {
        let Some(rooms) = &mut self.groups.rooms else { return };
        self.cluster.node_id(name).into_iter().for_each(|id| rooms.touch(id));
        if let Some((view, record)) = self.cluster.node(name).zip(self.memory.records.get_mut(name))
            && record
                .usage
                .native_taints
                .extract_if(.., |key| view.node().taint(key).is_none())
                .count()
                > 0
        {
            self.learn_templates_again();
        }
        match self.cluster.node(name).zip(self.memory.records.get(name)) {
            Some((view, record))
                if record.usage.admitted.is_none()
                    && self.groups.membership.packing_group_of(view.node(), record).is_some() =>
            {
                self.call_for_check(now)
            }
            Some(_) => self.offer_change(now),
            None => self.call_for_plan(now),
        }
    }

    /// For any object but a node or a pod.
    pub(crate) fn pack_object(&mut self, old: Option<&Object>, new: Option<&Object>, now: Instant) {
        if self.groups.rooms.is_none() {
            return;
        }
        if let Some(Object::DaemonSet(set)) = old {
            self.forget_overhead(&set.pod);
        }
        let is_stuck = |object: Option<&Object>| matches!(object, Some(Object::Attachment(a)) if a.error.is_some());
        if let Some(Object::Attachment(attachment)) =
            new.filter(|_| is_stuck(new) && !is_stuck(old))
        {
            self.memory.packing.stuck.insert(attachment.name.clone());
            self.call_for_check(now);
        }
        match new.or(old) {
            Some(Object::CsiNode(csi_node)) => self.pack_node(&csi_node.name, now),
            Some(Object::Capacity(_)) => {
                self.call_for_check(now);
                self.offer_change(now);
            }
            _ => self.offer_change(now),
        }
    }

    /// The view has the change already.
    pub(crate) fn pack_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>, now: Instant) {
        let Some(rooms) = &mut self.groups.rooms else { return };
        let [wanted, wants] = [old, new].map(|pod| pod.is_some_and(Pod::wants_node));
        let has_arrival = wants && !wanted && new.is_some_and(|pod| !pod.is_daemon());
        if wanted != wants {
            let (budget, config) =
                (&mut self.memory.packing.wait_budget, &self.memory.config.packing);
            budget.settle(rooms.pending.len(), has_arrival, config, now);
        }
        old.into_iter().for_each(|pod| rooms.count_pod(pod, false));
        new.into_iter().for_each(|pod| rooms.count_pod(pod, true));
        let hosts = [old, new].map(|pod| pod.and_then(Pod::host));
        let takes_the_same = hosts[0] == hosts[1]
            && old
                .zip(new)
                .is_some_and(|(old, new)| old.shape == new.shape && old.owner == new.owner);
        for (pod, sign) in [(old, -1), (new, 1)].into_iter().filter(|_| !takes_the_same) {
            if let Some((pod, id)) =
                pod.and_then(|pod| Some((pod, self.cluster.node_id(pod.host()?)?)))
            {
                rooms.count_resident(id, pod, sign);
            }
        }
        let Some(pod) = new.or(old) else { return };
        if pod.is_daemon() {
            return pod
                .destination()
                .into_iter()
                .for_each(|node| self.pack_daemon_pod(node, hosts[0] != hosts[1], now));
        }
        for host in hosts.into_iter().flatten() {
            let Some(view) = self.cluster.node(host).filter(|_| hosts[0] != hosts[1]) else {
                continue;
            };
            if hosts[1].is_none()
                && let Some(record) = self.memory.records.get(host)
                && let Some(position) = self.groups.membership.packing_group_of(view.node(), record)
                && let Some(memory) =
                    self.memory.groups.get_mut(&self.memory.config.groups[position].name)
            {
                memory.supply.turnover.count(Size::of(pod).worth(), now);
            }
            if let Some(NodeRecord { usage, .. }) = self.memory.records.get_mut(host) {
                usage.has_served = true;
                usage.empty_since = (view.workload_pods() == 0).then_some(now);
                // A list shows every pod as new.
                if hosts[1].is_some() && self.memory.view_complete {
                    usage.last_bound = Some(now);
                }
            }
        }
        if has_arrival {
            let due = self.time_for_a_plan(now);
            // A pod in a list may have been pending for long, so it is no sign of a burst.
            if self.memory.view_complete {
                self.memory.packing.last_arrival = Some(now);
            }
            earlier(&mut self.memory.packing.arrivals_due, due);
        } else if hosts[0] != hosts[1] {
            self.call_for_review(now);
            if hosts[0].is_some() {
                self.offer_change(now);
            }
        }
    }

    fn pack_daemon_pod(&mut self, node: &Name, changes_overhead: bool, now: Instant) {
        self.pack_node(node, now);
        if changes_overhead {
            self.learn_templates_again();
        }
    }
}
