//! The API server's store. Every change goes through here, to reach the scheduler and the watch.

use ebbtide_engine::Event;
use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_engine::placement::Change;

use super::World;

impl World<'_> {
    pub(super) fn store(&mut self, object: Object) {
        if let Object::Pod(pod) = &object {
            self.budgets.follow_pod(pod, true);
        }
        self.rollouts.follow(&object);
        self.store_untold(object.clone());
        self.tell(Event::Seen(object));
    }

    /// For what only the scheduler knows so far.
    pub(super) fn store_untold(&mut self, object: Object) {
        let new = self.scheduler.has_parked_pods().then(|| object.clone());
        let old = self.cluster.put(object);
        if new.is_some() {
            self.scheduler.notice(&self.cluster, Change { old: old.as_ref(), new: new.as_ref() });
        }
    }

    pub(super) fn erase(&mut self, key: ObjectKey) -> Option<Object> {
        let old = self.cluster.remove(&key)?;
        self.rollouts.follow(&old);
        match &old {
            Object::Pod(pod) => {
                self.budgets.follow_pod(pod, false);
                self.daemons.forget(pod);
            }
            Object::Budget(budget) => self.budgets.forget(&budget.key()),
            _ => {}
        }
        if self.scheduler.has_parked_pods() {
            self.scheduler.notice(&self.cluster, Change { old: Some(&old), new: None });
        }
        self.tell(Event::Gone(key));
        Some(old)
    }
}
