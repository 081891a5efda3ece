//! A cloud group's list of machines, as the controller reads it.

use std::collections::BTreeSet;
use std::mem::take;

use ebbtide_engine::Event;
use ebbtide_engine::model::Name;

use crate::autoscaler::Input;

/// The machines, by provider ID. The changes are kept, so that a read does not cost a walk of all.
#[derive(Default)]
pub(super) struct Listing {
    machines: BTreeSet<Name>,
    added: Vec<Name>,
    removed: Vec<Name>,
    /// The number of the controller process that read it last.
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

    /// A process gets the whole list at its first read, and from then on the changes.
    pub(super) fn read(&mut self, cloud_group: Name, process: u32) -> Input {
        let mut added = take(&mut self.added);
        let removed = take(&mut self.removed);
        if self.read_by.replace(process) != Some(process) {
            return Input::Machines { cloud_group, machines: self.machines.clone() };
        }
        added.retain(|machine| self.machines.contains(machine));
        Input::Refresh(Event::Machines { cloud_group, added, removed })
    }
}
