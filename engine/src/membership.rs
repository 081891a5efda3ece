//! Which node group a node belongs to.

use alloc::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Event;
use crate::model::Name;

/// The provider ids of each cloud group that has listed its machines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Machines(BTreeMap<Name, BTreeSet<Name>>);

impl Machines {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn knows(&self, cloud_group: &Name) -> bool {
        self.0.contains_key(cloud_group)
    }

    pub(crate) fn update(&mut self, cloud_group: &Name, added: &[Name], removed: &[Name]) {
        let listed = self.0.entry(cloud_group.clone()).or_default();
        for machine in removed {
            listed.remove(machine);
        }
        listed.extend(added.iter().cloned());
    }

    pub(crate) fn event(&self, cloud_group: &Name, machines: &BTreeSet<Name>) -> Event {
        let none = BTreeSet::new();
        let listed = self.0.get(cloud_group).unwrap_or(&none);
        Event::Machines {
            cloud_group: cloud_group.clone(),
            added: machines.difference(listed).cloned().collect(),
            removed: listed.difference(machines).cloned().collect(),
        }
    }
}
