//! Pods that were evicted lately, so that capacity is kept for their replacements.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::model::{Name, Pod};
use crate::{Cluster, Instant, Span};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecentEviction {
    pub pod: Arc<Pod>,
    pub at: Instant,
    /// Whether the pod's owner has created a pod since.
    pub replaced: bool,
}
stored_as!(struct RecentEviction => checkpoint::view::RecentEviction { pod, at, replaced });

/// By the name of the pods' owner, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecentEvictions(BTreeMap<Name, Vec<RecentEviction>>);
stored_as!(struct RecentEvictions(BTreeMap<Name, Vec<checkpoint::view::RecentEviction>>));

impl RecentEvictions {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &RecentEviction> {
        self.0.values().flatten()
    }

    pub(crate) fn unreplaced(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.iter().filter(|eviction| !eviction.replaced).map(|eviction| &eviction.pod)
    }

    pub(crate) fn add(&mut self, pod: &Arc<Pod>, now: Instant) {
        if pod.is_drained_as_daemon() {
            return;
        }
        let owner = pod.owner.as_ref().map(|owner| owner.name.clone()).unwrap_or_default();
        let of_owner = self.0.entry(owner).or_default();
        if of_owner.iter().all(|earlier| earlier.pod.uid != pod.uid) {
            of_owner.push(RecentEviction { pod: pod.clone(), at: now, replaced: false });
        }
    }

    /// Takes a new pod for the replacement of its owner's oldest evicted pod.
    pub(crate) fn note_new_pod(&mut self, pod: &Pod) {
        let of_owner = pod.owner.as_ref().and_then(|owner| self.0.get_mut(&owner.name));
        let replaced = of_owner.into_iter().flatten().find(|eviction| {
            let old = &eviction.pod;
            !eviction.replaced
                && (&old.namespace, &old.owner) == (&pod.namespace, &pod.owner)
                && old.uid != pod.uid
        });
        if let Some(eviction) = replaced {
            eviction.replaced = true;
        }
    }

    /// A pod that is slow to stop is remembered until it has stopped, so that it never counts
    /// beside its replacement.
    pub(crate) fn forget_older_than(&mut self, lifetime: Span, cluster: &Cluster, now: Instant) {
        self.0.retain(|_, of_owner| {
            of_owner.retain(|eviction| {
                now - eviction.at < lifetime
                    || (eviction.replaced && cluster.pod(&eviction.pod.uid).is_some())
            });
            !of_owner.is_empty()
        });
    }
}
