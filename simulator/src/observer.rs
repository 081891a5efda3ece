//! Following a run from outside.

use ebbtide_engine::{Decision, Engine, Event, Now, Span};

use crate::transcript::ActionLine;

/// Follows a run as it goes.
pub trait Observer {
    /// Whether [`Self::action`] is wanted. Writing the lines takes time.
    fn wants_actions(&self) -> bool {
        false
    }

    /// An action of the engine, or a reason for holding back that is new.
    fn action(&mut self, _line: ActionLine) {}

    /// Whether [`Self::event`] and [`Self::model_event`] are wanted.
    fn wants_events(&self) -> bool {
        false
    }

    /// An event that `engine` has just handled, with all that it decided.
    fn event(&mut self, _now: Now, _event: &Event, _decisions: &[Decision], _engine: &Engine) {}

    /// An event that a model of another autoscaler has received.
    fn model_event(&mut self, _now: Now, _event: &Event) {}

    /// The controller has crashed, and the events that follow are handled by `engine`.
    fn restart(&mut self, _now: Now, _engine: &Engine) {}

    fn progress(&mut self, _progress: Progress) {}
}

/// Watches nothing.
impl Observer for () {}

/// Collects the transcript.
impl Observer for Vec<ActionLine> {
    fn wants_actions(&self) -> bool {
        true
    }

    fn action(&mut self, line: ActionLine) {
        self.push(line);
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    pub simulated: Span,
    /// The run's `duration`, or else about when its last job is submitted.
    pub expected: Span,
}

/// Shows the observer a decision, if it belongs in a transcript.
pub(crate) fn transcribe(observer: &mut dyn Observer, since_start: Span, decision: &Decision) {
    if observer.wants_actions() && !decision.action.is_upkeep() {
        observer.action(ActionLine::new(since_start, decision));
    }
}
