//! The controller's process ending, and another taking over.

use ebbtide_engine::{Action, Decision, Engine, Event, Outcome};

use super::World;
use super::events::WorldEvent;
use super::faults::Injected;
use super::watches::Watch;

/// What a process leaves to the next.
pub(super) fn remains_of(engine: &Engine, has_journal: bool) -> Engine {
    if has_journal { Engine::restore(engine.checkpoint()) } else { Engine::default() }
}

impl World<'_> {
    pub(super) fn crash_controller(&mut self, has_journal: bool) {
        self.faults.count(match has_journal {
            true => Injected::ControllerCrash,
            false => Injected::ControllerCrashWithoutJournal,
        });
        let controller = &mut self.controller;
        controller.engine = remains_of(&controller.engine, has_journal);
        (controller.is_down, controller.timer, controller.calendar_due) = (true, None, None);
        controller.life += 1;
        self.watches.iter_mut().for_each(Watch::cut);
        self.audit_crash(has_journal);
    }

    /// In the order of the live host.
    pub(super) fn restart_controller(&mut self) {
        let inherited = Vec::from_iter(self.controller.engine.unanswered(self.now).cloned());
        self.controller.is_down = false;
        self.observer.restart(self.controller_clock(), &self.controller.engine);
        self.tell_now(Event::Restarted);
        self.tell_if_news(Event::Config(self.controller.config.clone()));
        self.consult_calendar();
        self.report_cloud_groups();
        self.mend_watches();
        inherited.into_iter().for_each(|request| self.take_over(request));
        self.controller.timer = self.controller.engine.timer().map(|due| due.max(self.now));
    }

    fn take_over(&mut self, request: Decision) {
        let outcome = match &request.action {
            // Later writes may have brought the size back to where this one starts from.
            Action::Scale { cloud_group, to, .. } => {
                let pool = self.cloud_position(cloud_group).map(|group| &self.cloud[group]);
                Some(match pool.is_some_and(|pool| pool.desired == *to) {
                    true => Outcome::Done,
                    false => Outcome::Failed("an earlier process stopped first".into()),
                })
            }
            _ => request.outcome_if_inherited(),
        };
        match outcome {
            Some(outcome) => {
                let answer = Box::new((request, outcome));
                self.queue.add(self.now, WorldEvent::AnswerArrives(answer, self.controller.life));
            }
            None => self.send_request(request),
        }
    }
}
