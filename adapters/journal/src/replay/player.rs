//! Feeds a history to an engine.

use std::ops::ControlFlow;

use ebbtide_engine::{Engine, Now, WallTime};
use ebbtide_formats::input::BadInput;

use crate::replay::time::rfc3339;
use crate::{Cause, Entry, History};

/// Wall times, both included. An absent end is the history's own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range {
    pub from: Option<WallTime>,
    pub to: Option<WallTime>,
}

#[derive(Default)]
pub(crate) struct Player {
    pub engine: Engine,
    /// The version that made the decisions that are being read.
    pub recorded_by: String,
    /// The time of the last entry played; `None` before the first.
    pub now: Option<Now>,
    /// Whether the engine holds the state that the next routine checkpoint has.
    pub is_in_step: bool,
}

impl Player {
    /// Returns what the engine decides now, which for a checkpoint is nothing.
    pub(crate) fn play(&mut self, entry: Entry) -> Vec<ebbtide_engine::Decision> {
        self.now = Some(entry.now());
        match entry {
            Entry::Event { now, event, .. } => return self.engine.handle(now, event),
            Entry::Checkpoint { cause, engine_version, state, .. } => {
                if !(self.is_in_step && cause == Cause::Routine) {
                    self.engine = Engine::restore(*state);
                }
                self.recorded_by = engine_version;
                self.is_in_step = true;
            }
        }
        Vec::new()
    }

    /// Plays what comes before `range`, and hands each entry within it to `visit`, to play.
    /// Gaps within the range become warnings, and a range with no entry is an error.
    pub(crate) fn run(
        &mut self,
        history: &History,
        range: Range,
        warnings: &mut Vec<BadInput>,
        mut visit: impl FnMut(&mut Self, Entry) -> ControlFlow<()>,
    ) -> Result<(), BadInput> {
        let start = rfc3339(history.start());
        match (range.from, range.to) {
            (None, _) if history.has_lost_its_start() => {
                return Err(BadInput::new(
                    "the journal",
                    format_args!("is not whole; --from {start} reads what is left"),
                ));
            }
            (Some(from), Some(to)) if from > to => {
                return Err(BadInput::new("--from", "is later than --to"));
            }
            _ => {}
        }
        let first = range.from.map_or(0, |from| history.segment_at(from));
        let mut has_begun = false;
        let mut gaps = Vec::new();
        history.read(first..history.segment_count(), warnings, |entry| {
            let time = entry.now().wall;
            if range.to.is_some_and(|to| time > to) {
                return ControlFlow::Break(());
            }
            has_begun |= range.from.is_none_or(|from| time >= from);
            if !has_begun {
                self.play(entry);
                return ControlFlow::Continue(());
            }
            gaps.extend(gap_in(&entry));
            visit(self, entry)
        })?;
        warnings.extend(gaps);
        if has_begun { Ok(()) } else { Err(nothing_in_range(history)) }
    }
}

pub(crate) fn gap_in(entry: &Entry) -> Option<BadInput> {
    let Entry::Checkpoint { now, cause: Cause::Gap { lost_events }, .. } = entry else {
        return None;
    };
    Some(BadInput::new(
        rfc3339(now.wall),
        format_args!("a gap ends here; events that were never written: {lost_events}"),
    ))
}

pub(crate) fn nothing_in_range(history: &History) -> BadInput {
    let cause =
        format!("the history, which begins at {}, has nothing there", rfc3339(history.start()));
    BadInput::new("the time asked for", cause)
}
