//! What the engine makes of a call whose effect is not known.

use crate::{ActionId, Engine, Instant, Outcome};

impl Engine {
    /// The outcome to act on. `None` leaves the request open until its effect is seen or it times
    /// out, since a write that may have gone through must keep counting against every budget.
    pub(crate) fn resolve_outcome(
        &self,
        id: ActionId,
        outcome: Outcome,
        now: Instant,
    ) -> Option<Outcome> {
        let Outcome::Unknown(cause) = outcome else { return Some(outcome) };
        let request = self.unanswered(now).find(|request| request.id == Some(id))?;
        // An eviction is safe to repeat, and a drain may have a deadline. A rollout's deletion keeps
        // its place among the unavailable pods instead.
        let is_part_of_a_drain =
            request.action.eviction().is_some() && !request.reason.is_for_a_rollout();
        is_part_of_a_drain.then_some(Outcome::Deferred(cause))
    }
}
