//! A second engine that hears all that the controller does, and is saved and restored as it goes.

use ebbtide_engine::{Decision, Engine, Event, Instant, Now};

use super::{Finding, Violation};
use crate::Observer;

/// A restore costs as much as this many events, beside one for each object.
const SHORTEST_GAP: usize = 40;
/// One restore in so many goes through JSON, as a journal's does.
const STORED_ONE_IN: u32 = 8;

#[derive(Default)]
pub(crate) struct Twin {
    engine: Engine,
    events_left: usize,
    restores: u32,
    /// The first difference between the two engines.
    violation: Option<Violation>,
}

impl Observer for Twin {
    fn wants_events(&self) -> bool {
        true
    }

    fn event(&mut self, now: Now, event: &Event, decisions: &[Decision], _: &Engine) {
        if self.violation.is_none()
            && let Some((check, detail)) = self.follow(now, event.clone(), decisions)
        {
            self.violation = Some(Violation::new(check, now.instant - Instant::ZERO, detail));
        }
    }

    fn restart(&mut self, _: Now, engine: &Engine) {
        self.engine = engine.clone();
    }
}

impl Twin {
    pub(crate) fn into_violation(self) -> Option<Violation> {
        self.violation
    }

    fn follow(&mut self, now: Now, event: Event, decisions: &[Decision]) -> Option<Finding> {
        if self.events_left == 0
            && let Err(error) = self.save_and_restore()
        {
            return Some((
                "restored_engine_differs",
                format!("its checkpoint is unreadable: {error}"),
            ));
        }
        self.events_left -= 1;
        let own = self.engine.handle(now, event);
        let at =
            (0..own.len().max(decisions.len())).find(|&at| own.get(at) != decisions.get(at))?;
        let [own, original] = [own.get(at), decisions.get(at)].map(|decision| {
            decision.map_or("nothing".into(), |d| format!("{:?}, as {}", d.action, d.reason))
        });
        Some((
            "restored_engine_differs",
            format!("it decided {own}; the original decided {original}"),
        ))
    }

    fn save_and_restore(&mut self) -> serde_json::Result<()> {
        let mut checkpoint = self.engine.checkpoint();
        self.restores += 1;
        if self.restores.is_multiple_of(STORED_ONE_IN) {
            checkpoint.memory = serde_json::from_slice(&serde_json::to_vec(&checkpoint.memory)?)?;
        }
        self.events_left = SHORTEST_GAP + 2 * checkpoint.objects.len();
        self.engine = Engine::restore(checkpoint);
        Ok(())
    }
}
