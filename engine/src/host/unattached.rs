//! Machines that were launched outside their cloud group, as an EC2 fleet's are, and that the cloud
//! has not let into it. They cost money and count in the group's size, so they are terminated.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::model::Name;
use crate::{Action, Decision, Engine, Instant, Reason, Span, UnattachedMachines};

/// Polls come every second while machines are unattached, and a termination can keep failing.
const RETRY_AFTER: Span = Span::from_secs(60);

impl Engine {
    /// The request that the report calls for, without its id.
    fn termination_of(&self, report: &UnattachedMachines) -> Option<Decision> {
        let config = self.config();
        if config.dry_run || !self.memory.view_complete {
            return None;
        }
        let mut groups = config.groups.iter();
        let group = groups.find(|own| own.cloud_group == report.cloud_group && !own.dry_mode)?;
        let mut machines = Vec::new();
        for (machine, age) in &report.ages {
            // A machine that has registered a Node may have pods.
            if *age > report.timeout && self.groups.node_of(machine).is_none() {
                machines.push(machine.clone());
            }
        }
        let reason = Reason::NeverAttached {
            machine: machines.first()?.clone(),
            machines: machines.len() as u32,
            timeout_ms: report.timeout,
        };
        let action = Action::RemoveUnattached { machines, cloud_group: report.cloud_group.clone() };
        Some(Decision { id: None, group: Some(group.name.clone()), action, reason })
    }

    pub(crate) fn terminate_unattached(
        &mut self,
        report: &UnattachedMachines,
        now: Instant,
        decisions: &mut Vec<Decision>,
    ) {
        if let Some(mut request) = self.termination_of(report) {
            self.memory.requests.issue(&mut request, now);
            decisions.push(request);
        }
    }
}

/// By cloud group, the last termination that a report led to, and when.
#[derive(Clone, Debug, Default)]
pub(super) struct Terminations(BTreeMap<Name, (Action, Instant)>);

impl Terminations {
    /// Whether the report leads to a request, and not to one that has only just been made.
    pub(super) fn admit(
        &mut self,
        report: &UnattachedMachines,
        engine: &Engine,
        now: Instant,
    ) -> bool {
        let Some(Decision { action, .. }) = engine.termination_of(report) else { return false };
        let last = self.0.get(&report.cloud_group);
        if last.is_some_and(|(earlier, at)| *earlier == action && now - *at < RETRY_AFTER) {
            return false;
        }
        self.0.insert(report.cloud_group.clone(), (action, now));
        true
    }
}
