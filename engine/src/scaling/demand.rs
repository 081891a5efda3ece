//! The demand that thresholds are held against.

use super::index::{GroupIndex, size};
use super::pending::Excluded;
use super::scan::Scan;
use crate::model::Resources;
use crate::{Engine, GroupConfig};

/// An evicted pod counts once: until its replacement is there, even if it is gone, and no longer,
/// even if it is not.
pub(super) fn demand(
    engine: &Engine,
    config: &GroupConfig,
    index: &GroupIndex,
    excluded: &Excluded,
) -> Resources {
    let mut demand = index.counted_demand();
    demand -= &excluded.requests;
    for eviction in engine.memory.tracker.evictions() {
        let pod = &eviction.pod;
        if !(config.has_pod(pod) && index.is_demand(pod)) {
            continue;
        }
        match (
            engine.cluster.pod(&pod.uid).filter(|pod| index.counts(config, pod)),
            eviction.replaced,
        ) {
            (Some(pod), true) => demand -= &pod.shape.requests,
            (None, false) if pod.owner.is_some() => demand.add_times(&pod.shape.requests, 1),
            _ => {}
        }
    }
    demand
}

impl Scan<'_> {
    pub(super) fn take_pending_pods(&mut self, excluded: Excluded) {
        let is_shared = self.engine.groups.membership.with_same_label(self.position).len() > 1;
        let own = self.index().pending.difference(&excluded.pods).take_while(|_| is_shared);
        self.memory_mut().assigned_pods = own.cloned().collect();
        self.excluded = excluded.into();
    }

    pub(super) fn excluded(&self) -> &Excluded {
        self.excluded.get_or_init(|| Excluded::of(self.engine, self.position, self.now.instant))
    }

    pub(super) fn demand(&self) -> Resources {
        demand(self.engine, self.config, self.index(), self.excluded())
    }

    /// Those that are its demand.
    pub(super) fn pending_pods(&self) -> u32 {
        size(&self.index().pending) - size(&self.excluded().pods)
    }
}
