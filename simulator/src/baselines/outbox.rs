//! A model's requests that are yet to be sent, answered or retried.

use std::collections::BTreeMap;

use ebbtide_engine::model::Name;
use ebbtide_engine::{ActionId, Decision, ForeignReason, Instant};

#[derive(Default)]
pub(super) struct Outbox {
    pub unsent: Vec<Decision>,
    pub issued: u64,
    pub unanswered_launches: Vec<ActionId>,
    /// By provider ID, the machines without a Node that are to be terminated.
    pub abandoned: BTreeMap<Name, Abandoned>,
}

pub(super) struct Abandoned {
    pub pool: usize,
    pub reason: ForeignReason,
    pub next_try: Instant,
}

impl Outbox {
    pub(super) fn take(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.unsent)
    }

    pub(super) fn answered(&mut self, request: ActionId) {
        self.unanswered_launches.retain(|own| *own != request);
    }

    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.abandoned.values().map(|own| own.next_try).min()
    }

    /// Both programs decide nothing more until the cloud has answered.
    pub(super) fn awaits_a_launch(&self) -> bool {
        !self.unanswered_launches.is_empty()
    }
}
