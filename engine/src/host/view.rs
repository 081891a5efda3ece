//! Knows when the watches add up to a complete view.

use alloc::collections::BTreeSet;

use crate::Event;
use crate::model::ObjectKey;

/// Names one of a driver's watches.
pub trait Watch: Copy + Ord {
    /// Whether the object is one that this watch lists.
    fn covers(self, key: &ObjectKey) -> bool;

    /// Whether only rollouts need its objects. A cluster may lack their CRDs, so nothing else waits.
    fn is_for_rollouts(self) -> bool;
}

#[derive(Clone, Debug)]
pub(super) struct View<W> {
    watches: BTreeSet<W>,
    /// The watches that have not been listed yet, or have broken since.
    stale: BTreeSet<W>,
    has_been_complete: bool,
}

impl<W: Watch> View<W> {
    pub(super) fn of(watches: impl IntoIterator<Item = W>) -> Self {
        let watches = BTreeSet::from_iter(watches);
        Self { stale: watches.clone(), watches, has_been_complete: false }
    }

    pub(super) fn watches(&self) -> impl Iterator<Item = W> {
        self.watches.iter().copied()
    }

    pub(super) fn includes_rollouts(&self) -> bool {
        self.watches().any(W::is_for_rollouts)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.stale.iter().all(|watch| watch.is_for_rollouts())
    }

    pub(super) fn has_been_complete(&self) -> bool {
        self.has_been_complete
    }

    pub(super) fn has_daemons(&self) -> bool {
        self.includes_rollouts() && !self.stale.iter().any(|watch| watch.is_for_rollouts())
    }

    /// Returns the event that says what is now out of view.
    pub(super) fn mark_stale(&mut self, watch: W) -> Event {
        self.stale.insert(watch);
        if watch.is_for_rollouts() { Event::DaemonsInView(false) } else { Event::ViewStale }
    }

    /// Returns an event if this was the last stale watch of the cluster, or of the rollouts.
    pub(super) fn mark_current(&mut self, watch: W) -> Option<Event> {
        if !self.stale.remove(&watch) {
            return None;
        }
        if watch.is_for_rollouts() {
            return self.has_daemons().then_some(Event::DaemonsInView(true));
        }
        self.has_been_complete |= self.is_complete();
        self.is_complete().then_some(Event::ViewComplete)
    }
}
