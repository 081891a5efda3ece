//! Turns the watches' changes into events, and knows when they add up to a whole view.

use std::collections::BTreeSet;

use ebbtide_engine::{Engine, Event};
use ebbtide_kube::{Change, Kind};

pub(crate) struct View {
    unlisted: BTreeSet<Kind>,
    /// Only rollouts wait for these.
    unlisted_of_rollouts: BTreeSet<Kind>,
    has_been_complete: bool,
    /// The kinds whose break has been logged.
    broken: BTreeSet<Kind>,
}

impl View {
    pub(crate) fn of(kinds: impl Iterator<Item = Kind>) -> Self {
        Self {
            unlisted: kinds.collect(),
            unlisted_of_rollouts: Kind::OF_ROLLOUTS.into(),
            has_been_complete: false,
            broken: BTreeSet::new(),
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.unlisted.is_empty()
    }

    pub(crate) fn has_daemons(&self) -> bool {
        self.unlisted_of_rollouts.is_empty()
    }

    pub(crate) fn has_been_complete(&self) -> bool {
        self.has_been_complete
    }

    fn note_caught_up(&mut self, kind: Kind) -> Vec<Event> {
        let mut events = Vec::new();
        self.broken.remove(&kind);
        if self.unlisted_of_rollouts.remove(&kind) && self.has_daemons() {
            tracing::info!("the view of the daemons is complete");
            events.push(Event::DaemonsInView(true));
        }
        if self.unlisted.remove(&kind) && self.is_complete() {
            tracing::info!("the view of the cluster is complete");
            self.has_been_complete = true;
            events.push(Event::ViewComplete);
        }
        events
    }

    pub(crate) fn events(&mut self, change: Change, engine: &Engine) -> Vec<Event> {
        match change {
            Change::Seen(object) => vec![Event::Seen(object)],
            Change::Gone(key) => vec![Event::Gone(key)],
            Change::Listed(kind, listed) => {
                let known = engine.cluster().objects().map(|object| object.key());
                let missed =
                    known.filter(|key| Kind::of(key) == Some(kind) && !listed.contains(key));
                missed.map(Event::Gone).chain(self.note_caught_up(kind)).collect()
            }
            Change::Resumed(kind) => self.note_caught_up(kind),
            Change::Broken(kind, fault) if Kind::OF_ROLLOUTS.contains(&kind) => {
                self.unlisted_of_rollouts.insert(kind);
                let cause = match fault.status {
                    Some(404) => {
                        "the cluster has no such CRD; `ebbtide rollout crds` prints it".to_owned()
                    }
                    _ => fault.to_string(),
                };
                if self.broken.insert(kind) {
                    tracing::warn!(
                        kind = kind.name,
                        "rollouts wait, since a watch is broken: {cause}"
                    );
                }
                vec![Event::DaemonsInView(false)]
            }
            Change::Broken(kind, fault) => {
                self.unlisted.insert(kind);
                match self.broken.insert(kind) {
                    true => tracing::warn!(
                        kind = kind.name,
                        "a watch is broken, so the view is stale until it has caught up: {fault}"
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
