//! Models of Karpenter and Cluster Autoscaler, held to recordings of the real programs.
//!
//! A model knows what its program could know: watch events, the cloud's reports, and the cloud's
//! list of instance types. [`State`] keeps that, and a [`Program`] decides.
//!
//! Invariants:
//! - Where the real program's choice is arbitrary or unknown, the model takes no worse a one.
//! - A model sleeps through loops that could decide nothing, and keeps their rhythm.

mod cluster_autoscaler;
mod karpenter;
mod machine;
mod outbox;
mod pool;
mod requests;
mod snapshot;
mod state;

use ebbtide_engine::model::{Shared, Uid};
use ebbtide_engine::{ActionId, Event, Instant, Now, Outcome, Span};
use ebbtide_formats::manifests::Preferences;

use crate::autoscaler::{Autoscaler, Input, Reaction};
use crate::scenario::AutoscalerKind;
use crate::{Observer, Scenario};
use state::{Change, State};

/// `None` if the scenario runs Ebbtide.
pub(crate) fn model_of(scenario: &Scenario) -> Option<Box<dyn Autoscaler + '_>> {
    match scenario.autoscaler.kind {
        AutoscalerKind::Ebbtide => None,
        AutoscalerKind::Karpenter => {
            Some(Box::new(Model::<karpenter::Karpenter<'_>>::new(scenario)))
        }
        AutoscalerKind::ClusterAutoscaler => {
            Some(Box::new(Model::<cluster_autoscaler::ClusterAutoscaler<'_>>::new(scenario)))
        }
    }
}

trait Program<'a> {
    /// The taint that it puts on a node which it is removing.
    const DELETION_TAINT: &'static str;

    fn new(scenario: &'a Scenario) -> Self;

    fn observe(&mut self, state: &mut State<'a>, change: Change);

    fn answered(&mut self, state: &mut State<'a>, request: ActionId, outcome: Outcome);

    /// Does all that is due.
    fn run(&mut self, state: &mut State<'a>);

    fn next_run(&self, state: &State<'a>) -> Option<Instant>;
}

struct Model<'a, P> {
    scenario: &'a Scenario,
    state: State<'a>,
    program: P,
    has_run: bool,
}

impl<'a, P: Program<'a>> Model<'a, P> {
    fn new(scenario: &'a Scenario) -> Self {
        Self { scenario, state: State::new(scenario), program: P::new(scenario), has_run: false }
    }

    fn apply(&mut self, now: Now, event: Event, observer: &mut dyn Observer) {
        if observer.wants_events() {
            observer.model_event(now, &event);
        }
        self.state.apply(event);
    }

    fn run(&mut self) {
        self.state.prepare_pools();
        if !std::mem::replace(&mut self.has_run, true) {
            self.state.untaint_all(P::DELETION_TAINT);
        }
        self.program.run(&mut self.state);
        self.state.terminate_abandoned_machines();
    }
}

impl<'a, P: Program<'a>> Autoscaler for Model<'a, P> {
    fn handle(&mut self, now: Now, input: Input, observer: &mut dyn Observer) -> Reaction {
        self.state.now = now.instant;
        self.state.wall = now.wall;
        match input {
            Input::Event(Event::Timer) if self.state.is_synced() => self.run(),
            Input::Event(event) | Input::Refresh(event) => self.apply(now, event, observer),
            Input::CaughtUp(feed) => self.state.mark_synced(feed),
            Input::Listed(feed, keys) => {
                for key in self.state.keys_missing_from(feed, &keys) {
                    self.apply(now, Event::Gone(key), observer);
                }
                self.state.mark_synced(feed);
            }
            Input::Machines { cloud_group, machines } => {
                let event = self.state.difference_to(cloud_group, &machines);
                self.apply(now, event, observer);
            }
            Input::Ended { id: Some(id), outcome, .. } => {
                self.state.requests.answered(id);
                self.program.answered(&mut self.state, id, outcome);
            }
            _ => {}
        }
        while let Some(change) = self.state.changes.pop_front() {
            self.program.observe(&mut self.state, change);
        }
        let next_run = || {
            Instant::earliest([
                self.program.next_run(&self.state),
                self.state.requests.next_retry(),
            ])
        };
        let next_run = self.state.is_synced().then(next_run).flatten();
        Reaction {
            decisions: self.state.requests.take(),
            timer: next_run.map(|at| at.max(now.instant)),
            events: 1,
            ..Reaction::default()
        }
    }

    fn crash(&mut self, _has_journal: bool) {
        let preferences = std::mem::take(&mut self.state.preferences);
        *self = Self::new(self.scenario);
        self.state.preferences = preferences;
    }

    fn learn_preferences(&mut self, pod: &Uid, preferences: &Shared<Preferences>) {
        self.state.preferences.insert(pod.clone(), preferences.clone());
    }
}

/// A loop that pauses for `interval`, and that sleeps on while nothing could come of a round.
struct Rhythm {
    interval: Span,
    due: Instant,
    /// The version of the state that the last round found nothing in, and when that may change.
    idle: Option<(u64, Option<Instant>)>,
}

impl Rhythm {
    fn every(interval: Span) -> Self {
        Self { interval, due: Instant::ZERO, idle: None }
    }

    fn next(&self, state: &State<'_>) -> Option<Instant> {
        let wanted = match self.idle {
            Some((version, until)) if version == state.version => until?.max(state.now),
            _ => state.now,
        };
        let late = (wanted - self.due).millis().max(0).unsigned_abs();
        let rounds = late.div_ceil(self.interval.millis().unsigned_abs()) as i64;
        Some(self.due + Span::from_millis(rounds * self.interval.millis()))
    }

    fn is_due(&self, state: &State<'_>) -> bool {
        self.next(state).is_some_and(|at| at <= state.now)
    }

    fn run_at(&mut self, time: Instant) {
        self.due = time;
        self.idle = None;
    }

    /// Until the state changes, no round before `until` can come to anything.
    fn sleep(&mut self, state: &State<'_>, until: Option<Instant>) {
        self.due = state.now + self.interval;
        self.idle = Some((state.version, until));
    }
}

/// The earliest of the times that are still to come, at which a decision may turn out otherwise.
struct Alarm {
    now: Instant,
    earliest: Option<Instant>,
}

impl Alarm {
    fn new(now: Instant) -> Self {
        Self { now, earliest: None }
    }

    /// Whether `time` is still to come. If so, the alarm is set for it.
    fn awaits(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.earliest = Instant::earliest([self.earliest, Some(time)]);
        }
        time > self.now
    }
}
