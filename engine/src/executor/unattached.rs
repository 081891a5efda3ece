//! Machines that were launched outside their cloud group, as an EC2 fleet's are, and that the cloud
//! has not let into it. They cost money and count in the group's size, so they are terminated.

use alloc::vec::Vec;

use super::Executor;
use crate::view::View;
use crate::{Action, Decision, Reason, UnattachedMachines};

/// The request that the report leads to, without its id.
pub(crate) fn unattached_termination(view: &View, report: &UnattachedMachines) -> Option<Decision> {
    if view.config.dry_run || !view.is_complete {
        return None;
    }
    let mut groups = view.config.groups.iter();
    let group = groups.find(|own| own.cloud_group == report.cloud_group && !own.dry_mode)?;
    // A machine that has registered a Node may have pods.
    let late = report
        .ages
        .iter()
        .filter(|(machine, age)| **age > report.timeout && view.indexes.node_of(machine).is_none());
    let machines = Vec::from_iter(late.map(|(machine, _)| machine.clone()));
    let reason = Reason::NeverAttached {
        machine: machines.first()?.clone(),
        machines: machines.len() as u32,
        timeout_ms: report.timeout,
    };
    let action = Action::RemoveUnattached { machines, cloud_group: report.cloud_group.clone() };
    Some(Decision::new(Some(group.name.clone()), action, reason))
}

impl Executor<'_> {
    pub(crate) fn terminate_unattached(&mut self, report: &UnattachedMachines) {
        if let Some(decision) = unattached_termination(self.view, report) {
            self.request(decision);
        }
    }
}
