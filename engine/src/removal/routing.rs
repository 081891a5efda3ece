//! Brings an event to the nodes that are leaving, if it touches one. An agent needs none of this:
//! it looks at its one node after every event.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::model::{Name, Pod, Urgency};
use crate::record::Doom;
use crate::scaling::{self, Tidings};
use crate::{Decision, Engine, Instant, Now};

impl Engine {
    fn is_leaving(&self, name: &Name) -> bool {
        let is_quiet = self.memory.tracker.is_idle() && self.groups.doomed.is_empty();
        !is_quiet
            && self.memory.config.agent.is_none()
            && self
                .memory
                .records
                .get(name)
                .is_some_and(|record| record.is_draining || record.doom.is_some())
    }

    fn dooms(&self) -> impl Iterator<Item = &Doom> {
        self.groups.doomed.iter().filter_map(|name| self.memory.records.get(name)?.doom.as_ref())
    }

    /// The nodes that an agent is draining against a deadline.
    pub(crate) fn notices_being_served(&self, now: Instant) -> u32 {
        let is_served = |doom: &&Doom| {
            doom.urgency == Urgency::Imminent && !doom.drained && doom.deadline > Some(now)
        };
        self.dooms().filter(is_served).count() as u32
    }

    pub(crate) fn follow_pod(
        &mut self,
        old: Option<&Pod>,
        new: Option<&Arc<Pod>>,
        now: Now,
        decisions: &mut Vec<Decision>,
    ) {
        if let (None, Some(new)) = (old, new) {
            self.memory.tracker.note_new_pod(new);
        }
        let node = new.map(|pod| &**pod).or(old).and_then(|pod| pod.node.as_ref());
        let Some(node) = node.filter(|node| self.is_leaving(node)) else { return };
        // This is how the controller learns of an agent's evictions.
        if let Some(pod) = new.filter(|new| {
            new.terminating && old.is_some_and(|old| !old.terminating && !old.is_finished())
        }) {
            self.memory.tracker.register_eviction(pod, now.instant);
        }
        self.attend_to(node, Tidings::None, now, decisions);
    }

    pub(crate) fn attend_to(
        &mut self,
        name: &Name,
        tidings: Tidings,
        now: Now,
        decisions: &mut Vec<Decision>,
    ) {
        let Some(record) = self.memory.records.get(name).filter(|_| self.is_leaving(name)) else {
            return;
        };
        match record.is_draining {
            true => scaling::advance_drain(self, &record.uid.clone(), now, decisions),
            false => scaling::serve_doomed(self, name, tidings, now, decisions),
        }
        self.plan_next_step(now.instant);
    }

    pub(crate) fn attend_to_drains(&mut self, now: Now, decisions: &mut Vec<Decision>) {
        for name in
            Vec::from_iter(self.memory.tracker.draining().map(|removal| removal.node.name.clone()))
        {
            self.attend_to(&name, Tidings::None, now, decisions);
        }
    }

    pub(crate) fn attend_to_all_leaving(
        &mut self,
        tidings: Tidings,
        now: Now,
        decisions: &mut Vec<Decision>,
    ) {
        for name in self.groups.doomed.clone() {
            self.attend_to(&name, tidings, now, decisions);
        }
        self.attend_to_drains(now, decisions);
        self.plan_next_step(now.instant);
    }

    pub(crate) fn plan_next_step(&mut self, now: Instant) {
        let deadlines =
            self.dooms().filter_map(|doom| doom.deadline).filter(|&deadline| deadline > now);
        let others = [self.memory.tracker.next_wake(), self.memory.agent.wake];
        self.memory.next_step = deadlines.chain(others.into_iter().flatten()).min();
    }
}
