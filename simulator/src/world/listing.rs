//! A cloud group's list of machines, as the controller reads it.

use std::collections::BTreeSet;
use std::mem::take;

use ebbtide_engine::Event;
use ebbtide_engine::model::Name;

use super::controller::Controller;

/// By provider id. The changes are kept, so that a read does not cost a walk of all machines.
#[derive(Default)]
pub(super) struct Listing {
    machines: BTreeSet<Name>,
    added: Vec<Name>,
    removed: Vec<Name>,
    /// The life of the controller that read it last.
    read_by: Option<u32>,
}

impl Listing {
    pub(super) fn add(&mut self, provider_id: Name) {
        self.machines.insert(provider_id.clone());
        self.added.push(provider_id);
    }

    pub(super) fn remove(&mut self, provider_id: &Name) {
        self.machines.remove(provider_id);
        self.removed.push(provider_id.clone());
    }

    pub(super) fn news(&mut self, cloud_group: &Name, controller: &Controller) -> Option<Event> {
        let (mut added, removed) = (take(&mut self.added), take(&mut self.removed));
        added.retain(|machine| self.machines.contains(machine));
        let event = if self.read_by.replace(controller.life) == Some(controller.life) {
            Event::Machines { cloud_group: cloud_group.clone(), added, removed }
        } else {
            controller.engine.machines_event(cloud_group, &self.machines)
        };
        controller.engine.is_news(&event).then_some(event)
    }
}
