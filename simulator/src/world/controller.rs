//! The autoscaler as a process in the world: what it hears, and what becomes of its actions.

use std::sync::Arc;

use ebbtide_engine::host::InheritedRequest;
use ebbtide_engine::model::Name;
use ebbtide_engine::{Config, Decision, Event, Instant, Now, Outcome, Reason, Span};
use ebbtide_formats::manifests::Calendar;

use super::World;
use super::events::WorldEvent;
use crate::autoscaler::{Autoscaler, Ebbtide, Input, Reaction};
use crate::scenario::Feed;
use crate::{ActionLine, Observer};

pub(super) struct Controller {
    pub autoscaler: Box<dyn Autoscaler>,
    /// The scenario's config, or the last one of its timeline.
    pub config: Arc<Config>,
    pub timer: Option<Instant>,
    calendar: Calendar,
    pub calendar_due: Option<Instant>,
    pub events: u64,
    /// False during the first list, whose objects arrive without delay.
    pub watching: bool,
    /// The node groups that the last scan reported as backed off.
    pub backed_off: Vec<Name>,
    /// Since then the autoscaler has had only scans, which have said nothing new.
    pub quiet_since: Instant,
    pub is_down: bool,
    /// How many processes came before this one.
    pub life: u32,
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            autoscaler: Box::new(Ebbtide::watching(Feed::each(None))),
            config: Arc::default(),
            timer: None,
            calendar: Calendar::default(),
            calendar_due: None,
            events: 0,
            watching: false,
            backed_off: Vec::new(),
            quiet_since: Instant::ZERO,
            is_down: false,
            life: 0,
        }
    }
}

impl World<'_> {
    pub(super) fn start_controller(&mut self) {
        self.report_cloud_groups();
        if let Some(config) = &self.scenario.config {
            self.configure(config);
        }
        for feed in Feed::each(None) {
            self.send_input(Input::CaughtUp(feed));
        }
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
        self.send_input(Input::Event(Event::Config(config.clone())));
        self.controller.calendar = Calendar::of(config);
        self.consult_calendar();
        self.rejudge_waiting_jobs();
    }

    pub(super) fn consult_calendar(&mut self) {
        let (calendar, wall) = (&self.controller.calendar, self.controller_clock().wall);
        let event = calendar.event(wall);
        self.controller.calendar_due = calendar.next_change(wall).map(|wait| self.now + wait);
        self.send_input(Input::Refresh(event));
    }

    pub(super) fn send_input(&mut self, input: Input) {
        if self.controller.is_down {
            return;
        }
        let answered = match &input {
            Input::Ended { outcome: Outcome::Unknown(_), .. } => None,
            Input::Ended { id, .. } => *id,
            _ => None,
        };
        let now = self.controller_clock();
        let observer: &mut dyn Observer = match &mut self.auditor {
            Some(auditor) => auditor.observer(),
            None => self.observer,
        };
        let reaction = self.controller.autoscaler.handle(now, input, observer);
        if self.auditor.is_some() && reaction.events > 0 {
            self.audit_decisions(answered, &reaction.decisions);
        }
        self.take_reaction(reaction);
    }

    /// The controller's wall clock may be wrong.
    pub(super) fn controller_clock(&self) -> Now {
        let now = self.clock();
        Now { wall: now.wall + self.faults.skew(), ..now }
    }

    pub(super) fn wake_controller(&mut self) {
        // Without faults, every change is reported as it happens and polling would add nothing.
        if self.faults.are_scripted {
            self.poll_cloud_groups();
            self.controller.timer = None;
        }
        self.send_input(Input::Event(Event::Timer));
    }

    pub(super) fn take_reaction(&mut self, reaction: Reaction) {
        let Reaction { decisions, timer, inherited, scan, events } = reaction;
        self.controller.events += events;
        self.controller.timer = timer.or(self.controller.timer);
        if events > 0 && (scan.is_none() || !decisions.is_empty()) {
            self.controller.quiet_since = self.now;
        }
        for decision in decisions {
            self.take_decision(decision);
        }
        if let Some(scan) = scan {
            self.controller.backed_off = scan.backed_off;
            self.waiting.note_scan();
        }
        for InheritedRequest { request, outcome } in inherited {
            match outcome {
                Some(outcome) => self.send_answer(request, outcome, Span::ZERO),
                None => self.send_request(request),
            }
        }
    }

    fn take_decision(&mut self, decision: Decision) {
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

    fn send_request(&mut self, request: Decision) {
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
            Some(outcome) => self.send_answer(request, outcome, way_back),
        }
    }

    fn send_answer(&mut self, request: Decision, outcome: Outcome, delay: Span) {
        let answer = Box::new((request, outcome));
        self.after(delay, WorldEvent::AnswerArrives(answer, self.controller.life));
    }

    pub(super) fn answer(&mut self, request: &Decision, outcome: Outcome, life: u32) {
        if life == self.controller.life {
            self.send_perhaps_twice(Input::ended(request, outcome));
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
