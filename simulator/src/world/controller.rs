//! The engine as a process in the world: what it hears, and what becomes of its actions.

use std::sync::Arc;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Action, Config, Decision, Engine, Event, Instant, Reason, Span};
use ebbtide_manifests::Calendar;

use super::World;
use super::agenda::Happening;
use crate::ActionLine;

#[derive(Default)]
pub(super) struct Controller {
    pub engine: Engine,
    pub config: Arc<Config>,
    pub timer: Option<Instant>,
    calendar: Calendar,
    pub calendar_due: Option<Instant>,
    pub events: u64,
    /// Until then it is listing, and hears everything at once.
    pub watching: bool,
    /// The groups' holds at the last scan, so that the transcript has only new ones.
    pub standing_holds: Vec<(Name, &'static str)>,
    /// Since then it has had only scans, which have said nothing new.
    pub quiet_since: Instant,
}

impl World<'_> {
    pub(super) fn start_controller(&mut self) {
        for group in 0..self.cloud.len() {
            self.report_cloud_group(group);
        }
        if let Some(config) = &self.scenario.config {
            self.configure(config);
        }
        self.tell_now(Event::ViewComplete);
        self.controller.watching = true;
    }

    pub(super) fn configure(&mut self, config: &Arc<Config>) {
        for group in config.groups.iter().filter(|group| group.dry_mode) {
            self.notes.add(format!(
                "Group {} is in dry mode, so its nodes stay as they are.",
                group.name
            ));
        }
        self.controller.config = config.clone();
        self.tell_now(Event::Config(config.clone()));
        self.controller.calendar = Calendar::of(config);
        self.consult_calendar();
        self.rejudge_waiting_jobs();
    }

    pub(super) fn consult_calendar(&mut self) {
        let (calendar, wall) = (&self.controller.calendar, self.clock().wall);
        let event =
            Some(calendar.event(wall)).filter(|event| self.controller.engine.is_news(event));
        self.controller.calendar_due = calendar.next_change(wall).map(|wait| self.now + wait);
        event.into_iter().for_each(|event| self.tell_now(event));
    }

    /// Sends an event down the watch.
    pub(super) fn tell(&mut self, event: Event) {
        self.tell_agents(&event);
        match self.scenario.settings.watch_lag {
            lag if lag > Span::ZERO && self.controller.watching => {
                self.after(lag, Happening::ControllerHears(Box::new(event)));
            }
            _ => self.tell_now(event),
        }
    }

    pub(super) fn tell_now(&mut self, event: Event) {
        for decision in self.ask_engine(event) {
            self.take_decision(decision);
        }
    }

    pub(super) fn wake_controller(&mut self) {
        if !self.controller.engine.is_scan_due(self.now) {
            return self.tell_now(Event::Timer);
        }
        let decisions = self.ask_engine(Event::Timer);
        if !decisions.iter().all(|decision| self.is_old_news(decision)) {
            self.controller.quiet_since = self.now;
        }
        let earlier_holds = std::mem::take(&mut self.controller.standing_holds);
        for decision in decisions {
            if let (Action::Hold(None), Some(group)) = (&decision.action, &decision.group) {
                let hold = (group.clone(), decision.reason.code());
                let is_old = earlier_holds.contains(&hold);
                self.controller.standing_holds.push(hold);
                if is_old {
                    continue;
                }
            }
            self.take_decision(decision);
        }
        self.waiting.note_scan();
    }

    fn ask_engine(&mut self, event: Event) -> Vec<Decision> {
        self.controller.events += 1;
        let (now, copy) = (self.clock(), self.observer.wants_events().then(|| event.clone()));
        if !(matches!(event, Event::Timer) && self.controller.engine.is_scan_due(self.now)) {
            self.controller.quiet_since = self.now;
        }
        let decisions = self.controller.engine.handle(now, event);
        if let Some(event) = copy {
            self.observer.event(now, &event, &decisions, &self.controller.engine);
        }
        decisions
    }

    fn take_decision(&mut self, decision: Decision) {
        if let Action::SetTimer(at) = decision.action {
            self.controller.timer = Some(at);
            return;
        }
        self.waiting.has_seen_back_off |= matches!(decision.reason, Reason::GroupBackedOff { .. });
        if let Reason::Unserved { .. } = decision.reason {
            self.note_unserved(&decision.reason);
        }
        self.rollouts.note(&decision, self.now);
        self.transcribe(&decision);
        if decision.id.is_some() {
            self.note_purchase(&decision);
            self.after(
                self.scenario.settings.action_lag,
                Happening::ActionLands(Box::new(decision)),
            );
        }
    }

    pub(super) fn transcribe(&mut self, decision: &Decision) {
        if self.observer.wants_actions() && !decision.action.is_upkeep() {
            self.observer.action(ActionLine::new(self.now - Instant::ZERO, decision));
        }
    }

    pub(super) fn controller_acts(&mut self, decision: &Decision) {
        let outcome = self.carry_out(decision);
        if let Some(id) = decision.id {
            self.tell_now(Event::Outcome(id, outcome));
        }
        if let Some(group) =
            decision.action.cloud_group().and_then(|name| self.cloud_position(name))
        {
            self.report_cloud_group(group);
        }
    }
}
