//! The autoscaler as a process in the world: what it receives, what it requests, and its crashes.
//!
//! Its requests always go through the event queue, so it never changes the cluster or the cloud
//! while it handles an input.

mod cloud_reads;
mod watches;

use ebbtide_engine::host::InheritedRequest;
use ebbtide_engine::model::{Name, Notice, NoticeKind};
use ebbtide_engine::{Action, ActionId, Decision, Event, Instant, Now, Outcome, Reason, Span};
use ebbtide_formats::manifests::Calendar;

use super::context::Context;
use super::events::WorldEvent;
use super::faults::Injected;
use super::pod::PodRecord;
use crate::autoscaler::{Autoscaler, Ebbtide, Input, Reaction};
use crate::observer::transcribe;
use crate::scenario::{FaultKind, Feed};
use crate::{Observer, Scenario, baselines};
use watches::Watch;

/// Trying to skip scans costs about as much as this many scans, and one more for every few objects.
const SHORTEST_SKIP: i64 = 16;
const OBJECTS_PER_SCAN: usize = 4;

pub(crate) struct Controller<'a> {
    autoscaler: Box<dyn Autoscaler + 'a>,
    observer: &'a mut dyn Observer,
    /// By [`Feed`].
    watches: [Watch; Feed::ALL.len()],
    /// False during the first list, whose objects arrive without delay.
    is_watching: bool,
    is_down: bool,
    /// How many processes came before this one.
    process: u32,
    timer: Option<Instant>,
    calendar: Calendar,
    calendar_due: Option<Instant>,
    events: u64,
    /// Since then the autoscaler has had only scans, which have said nothing new.
    quiet_since: Instant,
    /// What an audit has yet to check; `None` if there is no audit.
    log: Option<Vec<Exchange>>,
}

/// One input and what the autoscaler made of it.
pub(crate) struct Exchange {
    /// The request whose outcome the input was.
    pub answered: Option<ActionId>,
    pub decisions: Vec<Decision>,
}

impl<'a> Controller<'a> {
    pub(crate) fn new(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> Self {
        Self {
            autoscaler: baselines::model_of(scenario)
                .unwrap_or_else(|| Box::new(Ebbtide::watching(Feed::each(None)))),
            observer,
            watches: Default::default(),
            is_watching: false,
            is_down: false,
            process: 0,
            timer: None,
            calendar: Calendar::default(),
            calendar_due: None,
            events: 0,
            quiet_since: Instant::ZERO,
            log: None,
        }
    }

    pub(crate) fn observer(&mut self) -> &mut dyn Observer {
        self.observer
    }

    /// How many events its processes have handled.
    pub(crate) fn events(&self) -> u64 {
        self.events
    }

    pub(crate) fn is_down(&self) -> bool {
        self.is_down
    }

    pub(crate) fn is_current(&self, process: u32) -> bool {
        process == self.process
    }

    pub(crate) fn quiet_since(&self) -> Instant {
        self.quiet_since
    }

    pub(crate) fn timer(&self) -> Option<Instant> {
        self.timer
    }

    pub(crate) fn calendar_due(&self) -> Option<Instant> {
        self.calendar_due
    }

    pub(crate) fn start_log(&mut self) {
        self.log = Some(Vec::new());
    }

    /// The exchanges since the last call.
    pub(crate) fn take_log(&mut self) -> Vec<Exchange> {
        self.log.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The context has a new config.
    pub(crate) fn configure(&mut self, ctx: &mut Context<'_>) {
        for group in ctx.config.groups.iter().filter(|group| group.dry_mode) {
            let name = &group.name;
            ctx.recorder
                .notes
                .add(format!("Group {name} is in dry mode, so its nodes stay as they are."));
        }
        self.send(ctx, Input::Event(Event::Config(ctx.config.clone())));
        self.calendar = Calendar::of(&ctx.config);
        self.consult_calendar(ctx);
    }

    pub(crate) fn show_preferences(&mut self, record: &PodRecord) {
        if !record.runtime.preferences.is_empty() {
            self.autoscaler.learn_preferences(&record.pod.uid, &record.runtime.preferences);
        }
    }

    /// A message of Karpenter's interruption queue.
    pub(crate) fn send_interruption(
        &mut self,
        ctx: &mut Context<'_>,
        node: &Name,
        kind: NoticeKind,
    ) {
        let mut notice = Notice::default();
        notice.kind = kind;
        self.send(
            ctx,
            Input::Event(Event::Notices { source: node.clone(), notices: vec![notice] }),
        );
    }

    /// Tells the autoscaler which schedules are in force.
    pub(crate) fn consult_calendar(&mut self, ctx: &mut Context<'_>) {
        let wall = ctx.controller_wall_time();
        self.calendar_due = self.calendar.next_change(wall).map(|wait| ctx.now + wait);
        self.send(ctx, Input::Refresh(self.calendar.event(wall)));
    }

    fn send(&mut self, ctx: &mut Context<'_>, input: Input) {
        if self.is_down {
            return;
        }
        let answered = match &input {
            Input::Ended { outcome: Outcome::Unknown(_), .. } => None,
            Input::Ended { id, .. } => *id,
            _ => None,
        };
        let now = Now { instant: ctx.now, wall: ctx.controller_wall_time() };
        let reaction = self.autoscaler.handle(now, input, self.observer);
        if let Some(log) = self.log.as_mut().filter(|_| reaction.events > 0) {
            log.push(Exchange { answered, decisions: reaction.decisions.clone() });
        }
        self.take_reaction(ctx, reaction);
    }

    fn send_perhaps_twice(&mut self, ctx: &mut Context<'_>, input: Input) {
        if ctx.faults.is_active(&FaultKind::RepeatedEvents) {
            ctx.faults.count(Injected::RepeatedEvents);
            self.send(ctx, input.clone());
        }
        self.send(ctx, input);
    }

    fn take_reaction(&mut self, ctx: &mut Context<'_>, reaction: Reaction) {
        let Reaction { decisions, timer, inherited, scan, events } = reaction;
        self.events += events;
        self.timer = timer.or(self.timer);
        if events > 0 && (scan.is_none() || !decisions.is_empty()) {
            self.quiet_since = ctx.now;
        }
        for decision in decisions {
            record(ctx, &decision);
            transcribe(self.observer, ctx.elapsed(), &decision);
            if decision.id.is_some() {
                self.send_request(ctx, decision);
            }
        }
        if let Some(scan) = scan {
            ctx.recorder.scanned(scan.backed_off);
        }
        for InheritedRequest { request, outcome } in inherited {
            match outcome {
                Some(outcome) => {
                    let answer =
                        WorldEvent::AnswerArrives(Box::new((request, outcome)), self.process);
                    ctx.schedule_in(Span::ZERO, answer);
                }
                None => self.send_request(ctx, request),
            }
        }
    }

    fn send_request(&self, ctx: &mut Context<'_>, request: Decision) {
        let lag = ctx.scenario.settings.action_lag;
        let (arrival, answer_delay) = ctx.faults.draw_timing(&request, ctx.now, lag);
        let request = Box::new(request);
        ctx.queue.add(
            arrival,
            WorldEvent::RequestArrives { request, process: self.process, answer_delay },
        );
    }

    /// An answer to a process that has crashed is lost.
    pub(crate) fn answer(
        &mut self,
        ctx: &mut Context<'_>,
        request: &Decision,
        outcome: Outcome,
        process: u32,
    ) {
        if self.is_current(process) {
            self.send_perhaps_twice(ctx, Input::ended(request, outcome));
        }
    }

    pub(crate) fn crash(&mut self, ctx: &mut Context<'_>, has_journal: bool) {
        ctx.faults.count(match has_journal {
            true => Injected::ControllerCrash,
            false => Injected::ControllerCrashWithoutJournal,
        });
        self.autoscaler.crash(has_journal);
        self.is_down = true;
        self.timer = None;
        self.calendar_due = None;
        self.process += 1;
        self.watches.iter_mut().for_each(Watch::cut);
    }

    /// Keeps the autoscaler from hearing and doing anything more, so that a test can act for it.
    #[cfg(test)]
    pub(crate) fn freeze(&mut self) {
        self.is_down = true;
    }

    /// Skips the scans before `until` that would decide nothing. Returns the time of the last.
    pub(crate) fn skip_idle_scans(&mut self, ctx: &Context<'_>, until: Instant) -> Option<Instant> {
        // A recording has every scan.
        let timer = self.timer.filter(|_| !self.observer.wants_events())?;
        let first = Now { instant: timer, wall: ctx.scenario.start + (timer - Instant::ZERO) };
        let fewest = SHORTEST_SKIP + (ctx.api.pods_and_nodes() / OBJECTS_PER_SCAN) as i64;
        let Some(skipped) = self.autoscaler.skip_idle_scans(first, until, fewest) else {
            self.quiet_since = ctx.now;
            return None;
        };
        self.timer = Some(skipped.next_scan);
        self.events += skipped.scans;
        Some(skipped.last_scan)
    }
}

/// Keeps what the report needs of a decision.
fn record(ctx: &mut Context<'_>, decision: &Decision) {
    ctx.recorder.decided(decision, ctx.now);
    if let Action::Scale { cloud_group, from, to } = &decision.action
        && to > from
        && decision.id.is_some()
        && !matches!(decision.reason, Reason::ReplacesInterrupted { .. })
        && let Some(index) = ctx.cloud_group_index(cloud_group)
        && let Some(cool_down) = ctx.node_group(index).map(|group| group.cool_down())
    {
        ctx.recorder.backlogs[index].cool_down_ends = ctx.now + cool_down;
    }
}
