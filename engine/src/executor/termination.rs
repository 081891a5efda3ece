//! Terminating a machine, which cannot be undone.

use super::intent::Haste;
use super::{GroupExecutor, Mode};
use crate::lifecycle::NodeChange;
use crate::model::Name;
use crate::{Action, AllowedPods, Instant, Purpose, Reason, Span};

const LONGEST_DELETION_DELAY: Span = Span::from_secs(2 * 60);
/// Machines that never joined are terminated a few at a time, this far apart.
const BETWEEN_MACHINE_TERMINATIONS: Span = Span::from_secs(60);

impl GroupExecutor<'_> {
    pub(super) fn terminate(&mut self, name: &Name, allowed_pods: AllowedPods, reason: Reason) {
        if self.group().is_protected(name) {
            self.hold_node(name, Reason::Protected);
        } else if let Some(objection) = self.objection_to_termination(name) {
            self.hold_node(name, objection);
        } else if self.delay_termination(name).is_none() {
            self.request_termination(name, reason, Purpose::Terminate(allowed_pods));
        }
    }

    pub(super) fn terminate_interrupted(
        &mut self,
        name: &Name,
        allowed_pods: AllowedPods,
        haste: Haste,
        reason: Reason,
    ) {
        let is_kept = self.group().node(name).node().cordoned || self.group().is_protected(name);
        if is_kept || (haste == Haste::WithinBudget && self.too_many_removals().is_some()) {
            return;
        }
        if let Some(objection) = self.objection_to_any_termination() {
            self.hold_node(name, objection);
        } else if haste == Haste::AtOnce || self.await_load_balancers(name).is_none() {
            self.request_termination(name, reason, Purpose::TerminateInterrupted(allowed_pods));
        }
    }

    pub(super) fn terminate_machine(&mut self, machine: Name, reason: Reason) {
        if self.mode != Mode::Live || self.objection_to_any_termination().is_some() {
            return;
        }
        let next = self.now() + BETWEEN_MACHINE_TERMINATIONS;
        self.cloud_mut().begin_write(-1);
        self.cloud_mut().next_termination = next;
        let cloud_group = self.config.cloud_group.clone();
        self.request(self.decision(Action::RemoveMachine { machine, cloud_group }, reason));
    }

    /// For a node whose termination is due: until when an annotation or a load balancer delays it.
    pub(super) fn delay_termination(&mut self, name: &Name) -> Option<Instant> {
        self.await_deletion_delay(name).or_else(|| self.await_load_balancers(name))
    }

    fn await_deletion_delay(&mut self, name: &Name) -> Option<Instant> {
        let now = self.now();
        let annotation = self.group().node(name).node().deletion_delay()?.clone();
        let attempts = &mut self.executor.view.records.get_mut(name)?.attempts;
        let end = *attempts.delayed_since.get_or_insert(now) + LONGEST_DELETION_DELAY;
        if end <= now {
            return None;
        }
        self.hold_node(name, Reason::DeletionDelayed { annotation });
        Some(end)
    }

    pub(super) fn request_termination(&mut self, name: &Name, reason: Reason, purpose: Purpose) {
        debug_assert!(self.objection_to_any_termination().is_none(), "the caller has checked");
        let node = self.node_ref(name);
        match self.mode {
            Mode::Live => {
                self.cloud_mut().begin_write(-1);
                let group = Some(self.config.name.clone());
                self.executor.memory.removals.begin(node.clone(), group, self.executor.now);
            }
            Mode::DryRun => self.cloud_mut().desired -= 1,
            Mode::InMemory => {}
        }
        let action = Action::RemoveNode { node, cloud_group: self.config.cloud_group.clone() };
        let decision = self.decision(action, reason).with_purpose(purpose);
        self.change_node(name, NodeChange::Terminate, decision);
    }
}
