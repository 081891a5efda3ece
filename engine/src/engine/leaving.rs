//! Brings an event to the draining and interrupted nodes that it touches. An agent needs none of
//! this, since it looks at its one node after every event.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::Handler;
use crate::model::{Name, Pod};
use crate::policy::NoticeSeen;

impl Handler<'_> {
    fn is_leaving(&self, name: &Name) -> bool {
        let view = &self.engine.view;
        (view.indexes.drains.contains(name) || view.indexes.interrupted.contains(name))
            && view.config.agent.is_none()
    }

    pub(super) fn follow_evictions(&mut self, old: Option<&Pod>, new: Option<&Arc<Pod>>) {
        if let (None, Some(new)) = (old, new) {
            self.engine.view.evictions.note_new_pod(new);
        }
        let node = new.map(Arc::as_ref).or(old).and_then(|pod| pod.node.as_ref());
        let Some(node) = node.filter(|node| self.is_leaving(node)) else { return };
        // This is how the controller learns of an agent's evictions.
        if let Some(pod) = new.filter(|pod| pod.terminating)
            && old.is_some_and(|old| !old.terminating && !old.is_finished())
        {
            self.engine.view.evictions.add(pod, self.now.instant);
        }
        self.advance_if_leaving(node, None);
    }

    pub(super) fn advance_if_leaving(&mut self, name: &Name, notice_seen: Option<NoticeSeen>) {
        let record = self.engine.view.records.get(name);
        let Some(record) = record.filter(|_| self.is_leaving(name)) else { return };
        if record.has_drain() {
            let uid = record.uid.clone();
            self.executor().advance_drain(&uid);
        } else {
            self.advance_interrupted(name, notice_seen);
        }
        self.schedule_next_step();
    }

    fn advance_interrupted(&mut self, name: &Name, notice_seen: Option<NoticeSeen>) {
        let config = self.engine.view.config.clone();
        let positions = Vec::from_iter(self.engine.view.positions_of(name));
        let (mut executor, policies) = self.executor_and_policies();
        for position in positions.into_iter().filter(|&at| !config.groups[at].dry_mode) {
            let policy = policies.of_mut(&config.groups[position]);
            // If nothing may be decided now, the complete view or the next scan brings the node up.
            let _ = executor
                .with_group(position, |group| policy.on_interruption(group, name, notice_seen));
        }
    }

    pub(super) fn advance_drains(&mut self) {
        for name in Vec::from_iter(self.engine.executor.draining_nodes().cloned()) {
            self.advance_if_leaving(&name, None);
        }
    }

    pub(super) fn advance_leaving_nodes(&mut self, notices_seen: Option<NoticeSeen>) {
        for name in self.engine.view.indexes.interrupted.clone() {
            self.advance_if_leaving(&name, notices_seen);
        }
        self.advance_drains();
        self.schedule_next_step();
    }

    pub(super) fn schedule_next_step(&mut self) {
        let engine = &mut *self.engine;
        let deadlines =
            engine.view.interruptions().filter_map(|interruption| interruption.deadline);
        let deadlines = deadlines.filter(|&deadline| deadline > self.now.instant);
        let others = [engine.executor.next_drain_step(), engine.agent.wake];
        engine.next_step = deadlines.chain(others.into_iter().flatten()).min();
    }
}
