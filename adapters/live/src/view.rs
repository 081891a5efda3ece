//! Turns the watches' changes into events, and knows when they add up to a whole view.

use std::collections::BTreeSet;

use ebbtide_cluster::{Change, Kind};
use ebbtide_engine::{Engine, Event};

pub(crate) struct View {
    unlisted: BTreeSet<Kind>,
    has_been_complete: bool,
    /// The kinds whose break has been logged.
    broken: BTreeSet<Kind>,
}

impl View {
    pub(crate) fn of(kinds: impl Iterator<Item = Kind>) -> Self {
        Self { unlisted: kinds.collect(), has_been_complete: false, broken: BTreeSet::new() }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.unlisted.is_empty()
    }

    pub(crate) fn has_been_complete(&self) -> bool {
        self.has_been_complete
    }

    pub(crate) fn events(&mut self, change: Change, engine: &Engine) -> Vec<Event> {
        match change {
            Change::Seen(object) => vec![Event::Seen(object)],
            Change::Gone(key) => vec![Event::Gone(key)],
            Change::Listed(kind, listed) => {
                let known = engine.cluster().objects().map(|object| object.key());
                let missed =
                    known.filter(|key| Kind::of(key) == Some(kind) && !listed.contains(key));
                let mut events: Vec<Event> = missed.map(Event::Gone).collect();
                self.broken.remove(&kind);
                if self.unlisted.remove(&kind) && self.is_complete() {
                    tracing::info!("the view of the cluster is complete");
                    self.has_been_complete = true;
                    events.push(Event::ViewComplete);
                }
                events
            }
            Change::Broken(kind, fault) => {
                self.unlisted.insert(kind);
                match self.broken.insert(kind) {
                    true => tracing::warn!(
                        kind = kind.name,
                        "a watch is broken, so the view is stale until a new list: {fault}"
                    ),
                    false => {
                        tracing::debug!(kind = kind.name, "the watch is still broken: {fault}")
                    }
                }
                vec![Event::ViewStale]
            }
        }
    }
}
