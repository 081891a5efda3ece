//! Turns the watches' changes into the host's inputs, and logs the watches that break.

use std::collections::BTreeSet;

use ebbtide_engine::Event;
use ebbtide_engine::host::{Input, Watch};
use ebbtide_engine::model::ObjectKey;
use ebbtide_kube::{Change, Kind};
use ebbtide_remote::Fault;

/// The watch of one kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KindWatch(pub Kind);

impl Watch for KindWatch {
    fn covers(self, key: &ObjectKey) -> bool {
        Kind::of(key) == Some(self.0)
    }

    fn is_for_rollouts(self) -> bool {
        Kind::OF_ROLLOUTS.contains(&self.0)
    }
}

#[derive(Default)]
pub(crate) struct Watches {
    /// The kinds whose break has been logged.
    broken: BTreeSet<Kind>,
}

impl Watches {
    pub(crate) fn input(&mut self, change: Change) -> Input<KindWatch> {
        match change {
            Change::Seen(object) => Input::Refresh(Event::Seen(object)),
            Change::Gone(key) => Input::Refresh(Event::Gone(key)),
            Change::Listed(kind, keys) => {
                self.broken.remove(&kind);
                Input::Listed(KindWatch(kind), keys)
            }
            Change::Resumed(kind) => {
                self.broken.remove(&kind);
                Input::CaughtUp(KindWatch(kind))
            }
            Change::Broken(kind, fault) => {
                self.log_break(kind, &fault);
                Input::WatchBroke(KindWatch(kind))
            }
        }
    }

    fn log_break(&mut self, kind: Kind, fault: &Fault) {
        if !self.broken.insert(kind) {
            tracing::debug!(kind = kind.name, "the watch is still broken: {fault}");
        } else if KindWatch(kind).is_for_rollouts() {
            let cause = match fault.status {
                Some(404) => "the cluster has no such CRD; `ebbtide rollout crds` prints it".into(),
                _ => fault.to_string(),
            };
            tracing::warn!(kind = kind.name, "rollouts wait, since a watch is broken: {cause}");
        } else {
            tracing::warn!(
                kind = kind.name,
                "a watch is broken, so the view is stale until it has caught up: {fault}"
            );
        }
    }
}
