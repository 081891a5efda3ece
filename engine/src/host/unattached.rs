//! Passes a report of unattached machines on to the engine only if it leads to a new termination.

use alloc::collections::BTreeMap;

use crate::model::Name;
use crate::{Action, Engine, Instant, Span, UnattachedMachines};

/// Polls come every second while machines are unattached, and a termination can keep failing.
const RETRY_AFTER: Span = Span::from_secs(60);

/// By cloud group, the last termination that a report led to, and when.
#[derive(Clone, Debug, Default)]
pub(super) struct Terminations(BTreeMap<Name, (Action, Instant)>);

impl Terminations {
    /// Whether the report leads to a request, and not to one that has only just been made.
    pub(super) fn admit(
        &mut self,
        report: &UnattachedMachines,
        engine: &Engine,
        now: Instant,
    ) -> bool {
        let Some(action) = engine.termination_for(report) else { return false };
        let last = self.0.get(&report.cloud_group);
        if last.is_some_and(|(earlier, at)| *earlier == action && now - *at < RETRY_AFTER) {
            return false;
        }
        self.0.insert(report.cloud_group.clone(), (action, now));
        true
    }
}
