//! `scheduler.order: back_off`: the order in which kube-scheduler tries waiting pods again.
//!
//! New room gives every waiting pod a try. Those whose back-off is over come first, and the others
//! as theirs will end. Each try doubles it, so on a busy pool new pods overtake old ones.

use ebbtide_engine::model::Uid;
use ebbtide_engine::{Instant, Span};

use super::World;
use super::pods::Stage;

const FIRST_BACK_OFF_MS: i64 = 1000;
const LONGEST_BACK_OFF: Span = Span::from_secs(10);

pub(super) struct Tried {
    pod: Uid,
    count: u32,
    last: Instant,
}

impl Tried {
    pub(super) fn once(pod: Uid, now: Instant) -> Self {
        Self { pod, count: 1, last: now }
    }

    /// In whole seconds, as kube-scheduler rounds it. `None` if it is over.
    fn back_off_end(&self, now: Instant) -> Option<i64> {
        let length =
            Span::from_millis(FIRST_BACK_OFF_MS << (self.count - 1).min(8)).min(LONGEST_BACK_OFF);
        Some((self.last + length).millis() / 1000).filter(|&end| end >= now.millis() / 1000)
    }
}

impl World<'_> {
    /// This costs a look at every waiting pod.
    pub(super) fn reorder_the_queue(&mut self) {
        let is_queued = |pod: &Uid| {
            self.pods.get(pod).is_some_and(|state| matches!(state.stage, Stage::Queued(_)))
        };
        let tried = std::mem::take(&mut self.tried).into_iter();
        let mut tried = Vec::from_iter(tried.filter(|tried| is_queued(&tried.pod)));
        tried.sort_by_key(|tried| tried.back_off_end(self.now));
        for Tried { pod, count, .. } in tried {
            self.queue_again(&pod);
            self.tried.push(Tried { pod, count: count.saturating_add(1), last: self.now });
        }
    }
}
