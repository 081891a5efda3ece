//! The controller's process ending, and another taking over.

use ebbtide_engine::Event;

use super::World;
use super::faults::Injected;
use super::watches::Watch;
use crate::autoscaler::Input;

impl World<'_> {
    pub(super) fn crash_controller(&mut self, has_journal: bool) {
        self.faults.count(match has_journal {
            true => Injected::ControllerCrash,
            false => Injected::ControllerCrashWithoutJournal,
        });
        let controller = &mut self.controller;
        controller.autoscaler.crash(has_journal);
        controller.is_down = true;
        controller.timer = None;
        controller.calendar_due = None;
        controller.life += 1;
        self.watches.iter_mut().for_each(Watch::cut);
        self.audit_crash(has_journal);
    }

    pub(super) fn restart_controller(&mut self) {
        self.controller.is_down = false;
        self.send_input(Input::Started);
        self.send_input(Input::Refresh(Event::Config(self.controller.config.clone())));
        self.consult_calendar();
        self.report_cloud_groups();
        self.mend_watches();
        let reaction = self.controller.autoscaler.take_over_at_once(self.now);
        self.take_reaction(reaction);
    }
}
