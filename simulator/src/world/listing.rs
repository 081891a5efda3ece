//! The controller's reads of the cloud groups. No watch delays them.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use ebbtide_engine::Event;
use ebbtide_engine::model::Name;

use super::World;
use crate::autoscaler::Input;

/// A cloud group's machines, by provider ID. The changes are kept, so that a read does not cost a
/// walk of all machines.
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

    /// A process gets the whole list at its first read, and from then on the changes.
    fn read(&mut self, cloud_group: Name, life: u32) -> Input {
        let mut added = take(&mut self.added);
        let removed = take(&mut self.removed);
        if self.read_by.replace(life) != Some(life) {
            return Input::Machines { cloud_group, machines: self.machines.clone() };
        }
        added.retain(|machine| self.machines.contains(machine));
        Input::Refresh(Event::Machines { cloud_group, added, removed })
    }
}

impl World<'_> {
    /// For a group that has just changed, or been written to.
    pub(super) fn report_cloud_group(&mut self, group: usize) {
        if self.can_read_cloud() {
            self.read_cloud_group(group, Input::Event);
        }
    }

    pub(super) fn report_cloud_groups(&mut self) {
        self.read_cloud_groups(Input::Event);
    }

    /// Reads groups that may not have changed.
    pub(super) fn poll_cloud_groups(&mut self) {
        self.read_cloud_groups(Input::Refresh);
    }

    fn can_read_cloud(&self) -> bool {
        !self.faults.refuses_cloud_calls() && !self.controller.is_down
    }

    fn read_cloud_groups(&mut self, as_input: fn(Event) -> Input) {
        if self.can_read_cloud() {
            for group in 0..self.cloud.len() {
                self.read_cloud_group(group, as_input);
            }
            self.send_input(Input::CloudReadEnded);
        }
    }

    fn read_cloud_group(&mut self, group: usize, as_input: fn(Event) -> Input) {
        let report = self.cloud_report(group);
        let machines = self.cloud[group].listing.read(report.name.clone(), self.controller.life);
        self.send_input(Input::CloudReadBegan);
        self.send_input(machines);
        self.send_input(as_input(Event::CloudGroup(Arc::new(report))));
    }
}
