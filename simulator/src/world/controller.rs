//! The engine as a process in the world: what it hears, and what becomes of its actions.

use ebbtide_engine::{Now, Outcome};
use std::sync::Arc;

use ebbtide_engine::model::Name;
use ebbtide_engine::{Action, Config, Decision, Engine, Event, Instant, Reason, Span};
use ebbtide_formats::manifests::Calendar;

use super::World;
use super::events::WorldEvent;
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
    pub is_down: bool,
    /// How many processes came before this one.
    pub life: u32,
}

impl World<'_> {
    pub(super) fn start_controller(&mut self) {
        self.report_cloud_groups();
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
        let (calendar, wall) = (&self.controller.calendar, self.controller_clock().wall);
        let event = calendar.event(wall);
        self.controller.calendar_due = calendar.next_change(wall).map(|wait| self.now + wait);
        self.tell_if_news(event);
    }

    pub(super) fn tell_if_news(&mut self, event: Event) {
        if self.controller.engine.is_news(&event) {
            self.tell_now(event);
        }
    }

    pub(super) fn tell_now(&mut self, event: Event) {
        if !self.controller.is_down {
            self.ask_engine(event).into_iter().for_each(|decision| self.take_decision(decision));
        }
    }

    /// By its own wall clock.
    pub(super) fn controller_clock(&self) -> Now {
        let now = self.clock();
        Now { wall: now.wall + self.faults.skew(), ..now }
    }

    pub(super) fn wake_controller(&mut self) {
        // Without faults, every change is reported as it happens and polling would add nothing.
        if self.faults.are_scripted {
            let reports = (0..self.cloud.len()).flat_map(|group| self.cloud_report(group));
            Vec::from_iter(reports).into_iter().for_each(|report| self.tell_if_news(report));
            self.controller.timer = None;
        }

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
        let wants_copy = self.observer.wants_events() || self.auditor.is_some();
        let (now, copy) = (self.controller_clock(), wants_copy.then(|| event.clone()));
        if !(matches!(event, Event::Timer) && self.controller.engine.is_scan_due(self.now)) {
            self.controller.quiet_since = self.now;
        }
        let decisions = self.controller.engine.handle(now, event);
        if let Some(event) = copy {
            self.observer.event(now, &event, &decisions, &self.controller.engine);
            self.audit_decisions(now, event, &decisions);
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
            self.send_request(decision);
        }
    }

    pub(super) fn send_request(&mut self, request: Decision) {
        let (lands, way_back) =
            self.faults.timetable(&request, self.now, self.scenario.settings.action_lag);
        let life = self.controller.life;
        self.queue
            .add(lands, WorldEvent::ActionLands { request: Box::new(request), life, way_back });
    }

    pub(super) fn transcribe(&mut self, decision: &Decision) {
        if self.observer.wants_actions() && !decision.action.is_upkeep() {
            self.observer.action(ActionLine::new(self.now - Instant::ZERO, decision));
        }
    }

    pub(super) fn controller_acts(&mut self, request: Decision, life: u32, way_back: Span) {
        if life != self.controller.life {
            // A call that has reached a cloud goes on without its caller.
            if self.controller.is_down || request.action.cloud_group().is_some() {
                self.perhaps_carry_out(&request);
            }
            return self.reread_cloud(&request);
        }
        match self.attempt(&request) {
            None => self.reread_cloud(&request),
            Some(outcome) if way_back == Span::ZERO => self.answer(&request, outcome, life),
            Some(outcome) => {
                self.after(way_back, WorldEvent::AnswerArrives(Box::new((request, outcome)), life))
            }
        }
    }

    pub(super) fn answer(&mut self, request: &Decision, outcome: Outcome, life: u32) {
        if let Some(id) = request.id.filter(|_| life == self.controller.life) {
            self.tell_perhaps_twice(Event::Outcome(id, outcome));
        }
        self.reread_cloud(request);
    }

    fn reread_cloud(&mut self, request: &Decision) {
        if let Some(group) = request.action.cloud_group().and_then(|name| self.cloud_position(name))
        {
            self.report_cloud_group(group);
        }
    }
}
