//! Carries out the intents for one group, or in dry mode and in a dry run only assumes them.

use super::intent::Intent;
use super::{GroupExecutor, Mode};
use crate::lifecycle::{NodeChange, NodeRecord, ScaleDownTaint};
use crate::model::{Name, PACKING_STAMP, SCALE_DOWN_TAINT, STARTING_TAINT, Taint, stamp};
use crate::view::{CloudGroupState, GroupRecord};
use crate::{Action, ActionId, Decision, Launch, NodeRef, Purpose, Reason};

impl GroupExecutor<'_> {
    /// Each intent meets the state that those before it have left.
    pub(crate) fn execute(&mut self, intents: impl IntoIterator<Item = Intent>) {
        for intent in intents {
            self.execute_one(intent);
        }
    }

    fn execute_one(&mut self, intent: Intent) {
        let now = self.now();
        match intent {
            Intent::Launch { count, reason, purpose } => {
                self.launch(count, None, reason, purpose);
            }
            Intent::LaunchOffering { launch, reason, purpose } => {
                self.launch(launch.count, Some(launch), reason, purpose);
            }
            Intent::Nominate(nomination) => {
                self.request(self.decision(Action::Nominate(nomination), Reason::PlannedHere));
            }
            Intent::CancelLaunches(reason) => self.cancel_launches(reason),
            Intent::Taint { node, reason, purpose } => self.taint(&node, reason, purpose),
            Intent::ExemptTaintFromDeadline { node, reason } => self.exempt_taint(&node, reason),
            Intent::Untaint { node, reason, purpose } => {
                let action = Action::Untaint(self.node_ref(&node), SCALE_DOWN_TAINT.into());
                let decision = self.decision(action, reason).with_purpose(purpose);
                self.change_node(&node, NodeChange::Untaint, decision);
            }
            Intent::RemoveStartupTaint { node, reason } => {
                let action = Action::Untaint(self.node_ref(&node), STARTING_TAINT.into());
                self.request(self.decision(action, reason));
            }
            Intent::Drain { node, is_forced, reason } => self.drain(&node, is_forced, reason),
            Intent::Terminate { node, allowed_pods, reason } => {
                self.terminate(&node, allowed_pods, reason);
            }
            Intent::TerminateInterrupted { node, allowed_pods, haste, reason } => {
                self.terminate_interrupted(&node, allowed_pods, haste, reason);
            }
            Intent::TerminateMachine { machine, reason } => self.terminate_machine(machine, reason),

            Intent::Admit(node) => self.update_node(&node, |record| record.admit(now)),
            Intent::SetAwaitsDevice(node, awaits) => {
                self.update_node(&node, |record| record.set_awaits_device(awaits));
            }
            Intent::MarkDown(node) => {
                self.update_node(&node, |record| record.health.is_down = true)
            }
            Intent::SetBeingReplaced(node, is_being_replaced) => {
                self.update_node(&node, |record| record.set_being_replaced(is_being_replaced));
            }
            Intent::ReplaceForDaemon(node) => {
                self.update_node(&node, NodeRecord::replace_for_daemon)
            }
            Intent::ExpectDrivers(node, drivers) => {
                self.executor.view.remember_drivers(&node, &drivers);
            }
            Intent::SetUsualDaemons(daemons) => self.record_mut().usual_daemons = daemons,
            Intent::SetDelta(delta) => self.record_mut().delta = delta,
            Intent::RecordScaleUp(count) => self.record_scale_up(count),

            Intent::Hold(reason) => self.report(Action::Hold(None), reason),
            Intent::HoldNode(node, reason) => self.hold_node(&node, reason),
            Intent::Note(node, reason) => self.report(Action::Note(node), reason),
            Intent::NoteForeignMachines => self.note_foreign_machines(),
        }
    }

    fn launch(&mut self, wanted: u32, launch: Option<Launch>, reason: Reason, purpose: Purpose) {
        debug_assert!(wanted > 0, "a launch is for at least one machine");
        let (size, max) = self.group().size_and_maximum();
        let count = wanted.min(max.saturating_sub(size));
        if count > 0 {
            // A replacement adds no capacity, and a cool-down after each would freeze the group.
            if self.mode != Mode::DryRun && purpose != Purpose::ReplaceInterrupted {
                self.record_scale_up(count);
            }
            match launch {
                Some(launch) => self.launch_offering(Launch { count, ..launch }, reason, purpose),
                None => self.resize(count.into(), reason, purpose),
            }
        }
        if count < wanted {
            let reason = Reason::AtMaximum { size: size + count, max, short: wanted - count };
            self.report(Action::Hold(None), reason);
        }
    }

    fn launch_offering(&mut self, mut launch: Launch, reason: Reason, purpose: Purpose) {
        // A new leader counts requests from 1 again, so the time keeps its ids apart.
        let number = self.executor.memory.requests.next_id().0;
        launch.id = alloc::format!("{:x}-{number}", self.executor.now.wall.millis()).into();
        if self.mode == Mode::Live {
            self.cloud_mut().begin_write(launch.count.into());
            self.cloud_mut().requested.begin(&launch);
        }
        let cloud_group = self.config.cloud_group.clone();
        let action = Action::Launch { cloud_group, launch: launch.into() };
        self.request(self.decision(action, reason).with_purpose(purpose));
    }

    fn record_scale_up(&mut self, count: u32) {
        let now = self.now();
        let record = self.record_mut();
        record.last_scale_up = Some(now);
        record.delta = count.into();
    }

    fn cancel_launches(&mut self, reason: Reason) {
        let count = self.group().cloud().cancellable();
        if count > 0 && !self.group().removals_paused() {
            self.resize(-i64::from(count), reason, Purpose::Routine);
        }
    }

    fn resize(&mut self, change: i64, reason: Reason, purpose: Purpose) {
        let from = self.group().cloud().desired;
        let to = u32::try_from(i64::from(from) + change).expect("the limits bound the change");
        if self.mode == Mode::Live {
            self.cloud_mut().begin_write(change);
        }
        let action = Action::Scale { cloud_group: self.config.cloud_group.clone(), from, to };
        self.request(self.decision(action, reason).with_purpose(purpose));
    }

    fn taint(&mut self, name: &Name, reason: Reason, purpose: Purpose) {
        if purpose == Purpose::ScaleDown && self.group().removals_paused() {
            return self.report(Action::Hold(None), Reason::RemovalsPaused);
        }
        let has_no_deadline = self.group().rules.hard_deadline.is_none();
        let prefix = if has_no_deadline { PACKING_STAMP } else { "" };
        let value = alloc::format!("{prefix}{}", stamp(self.executor.now.wall)).into();
        let taint = ScaleDownTaint { value, since: Some(self.now()), has_no_deadline };
        self.set_taint(name, taint, reason, purpose);
    }

    fn exempt_taint(&mut self, name: &Name, reason: Reason) {
        let Some(old) = self.group().taint_in_force(name) else { return };
        let value = alloc::format!("{PACKING_STAMP}{}", old.value).into();
        let taint = ScaleDownTaint { value, since: old.since, has_no_deadline: true };
        self.set_taint(name, taint, reason, Purpose::Routine);
    }

    fn set_taint(&mut self, name: &Name, taint: ScaleDownTaint, reason: Reason, purpose: Purpose) {
        let written = Taint {
            key: SCALE_DOWN_TAINT.into(),
            value: taint.value.clone(),
            effect: self.config.taint_effect,
        };
        let decision = self.decision(Action::Taint(self.node_ref(name), written), reason);
        self.change_node(name, NodeChange::Taint(taint), decision.with_purpose(purpose));
    }

    fn note_foreign_machines(&mut self) {
        let foreign = self.group().late_machines().foreign;
        let machines = foreign.len() as u32;
        let reported = core::mem::replace(&mut self.record_mut().foreign_machines, machines);
        if let Some((_, first)) = foreign.first().filter(|_| machines != reported) {
            let reason = Reason::ForeignMachines { machine: first.clone(), machines };
            self.report(Action::Note(None), reason);
        }
    }

    /// Requests a change of the node's state, and assumes it until it is seen or fails.
    pub(super) fn change_node(&mut self, name: &Name, change: NodeChange, decision: Decision) {
        debug_assert!(!self.group().record(name).is_terminating(), "a termination is final");
        let id = self.request(decision);
        match self.mode {
            Mode::InMemory => {
                self.update_node(name, |record| record.set_dry_mode_change(Some(change)))
            }
            Mode::Live | Mode::DryRun => {
                self.update_node(name, |record| record.request(id.unwrap_or_default(), change));
            }
        }
        if self.mode == Mode::DryRun {
            self.assumed.push(name.clone());
        }
    }

    /// The one way in which a group's decision becomes a request. Unless the group is live, the
    /// decision is only reported.
    pub(super) fn request(&mut self, decision: Decision) -> Option<ActionId> {
        if self.mode == Mode::Live {
            return Some(self.executor.request(decision));
        }
        self.executor.decisions.push(decision);
        None
    }

    /// Ends a dry run's work on the group. `desired` is the cloud group's size before that.
    pub(super) fn forget_assumptions(&mut self, desired: u32) {
        self.cloud_mut().desired = desired;
        for name in core::mem::take(&mut self.assumed) {
            self.update_node(&name, NodeRecord::abandon_request);
        }
    }

    /// Says why a node is kept, unless that was said last time.
    pub(super) fn hold_node(&mut self, name: &Name, reason: Reason) {
        if let Some(record) = self.executor.view.records.get_mut(name)
            && record.attempts.last_hold.as_deref() != Some(reason.code())
        {
            record.attempts.last_hold = Some(reason.code().into());
            self.report(Action::Hold(Some(name.clone())), reason);
        }
    }

    pub(super) fn report(&mut self, action: Action, reason: Reason) {
        self.executor.report(Some(&self.config.name), action, reason);
    }

    pub(super) fn decision(&self, action: Action, reason: Reason) -> Decision {
        Decision::new(Some(self.config.name.clone()), action, reason)
    }

    pub(super) fn node_ref(&self, name: &str) -> NodeRef {
        self.group().node(name).node().as_ref().into()
    }

    pub(super) fn update_node(&mut self, name: &str, transition: impl FnOnce(&mut NodeRecord)) {
        self.executor.view.update_node(name, transition);
    }

    pub(super) fn cloud_mut(&mut self) -> &mut CloudGroupState {
        let cloud = self.executor.view.clouds.get_mut(&self.config.cloud_group);
        cloud.expect("the executor acts on a group only once its cloud is known")
    }

    fn record_mut(&mut self) -> &mut GroupRecord {
        self.executor.view.group_records.entry(self.config.name.clone()).or_default()
    }
}
