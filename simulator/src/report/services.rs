//! How long pods other than jobs and daemons waited for a node, and replicas were missing.

use ebbtide_engine::model::{Name, Pod};
use ebbtide_engine::{Instant, Span};

use super::level::Level;

#[derive(Debug, Default)]
pub(crate) struct ServiceWaits {
    pub(super) waits: Vec<Span>,
    longest: Option<(Span, Name)>,
    pub(super) missing: Level,
}

impl ServiceWaits {
    pub(crate) fn add(&mut self, pod: &Pod, wait: Span) {
        self.waits.push(wait);
        if self.longest.as_ref().is_none_or(|(longest, _)| wait >= *longest) {
            // Names break ties, since pods are added in no fixed order at the end of a run.
            self.longest = self.longest.take().max(Some((wait, pod.full_name())));
        }
    }

    pub(crate) fn count_missing(&mut self, change: i64, now: Instant) {
        self.missing.change(change.into(), now);
    }

    /// The longest wait, and the pod that had it.
    pub(crate) fn longest(&self) -> Option<&(Span, Name)> {
        self.longest.as_ref()
    }
}
