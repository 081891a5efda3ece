//! The rollout controller's in-memory state. A new process starts without it: progress is read back
//! from the statuses, and a relist shows every write that succeeded.

use alloc::collections::{BTreeMap, BTreeSet};

use super::progress::Progress;
use crate::checkpoint::{self, stored_as};
use crate::model::{DaemonStatus, Name, RevisionStatus, Uid};
use crate::time::earlier;
use crate::{Instant, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RolloutMemory {
    /// The watches of daemons, revisions or Settings may be missing changes.
    pub is_view_stale: bool,
    /// When the earliest queued reconcile, review of Settings or taint clean-up is due.
    pub wake: Option<Instant>,
    /// By `namespace/name`.
    pub(super) daemons: BTreeMap<Name, DaemonMemory>,
    pub(super) next_settings_review: Option<Instant>,
    pub(super) next_taint_cleanup: Option<Instant>,
    /// The error of each Setting that is not applied, by `namespace/name`.
    pub(super) setting_errors: BTreeMap<Name, Name>,
}
stored_as!(struct RolloutMemory => checkpoint::rollout::RolloutMemory {
    is_view_stale, wake, daemons, next_settings_review, next_taint_cleanup, setting_errors,
});

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct DaemonMemory {
    pub next_reconcile: Option<Instant>,
    /// `reconcileFrequency` after the last reconcile that made a request.
    pub throttled_until: Instant,
    /// `None` until the first reconcile has read the status.
    pub progress: Option<Progress>,
    /// The status as last computed, which the watch may not show yet.
    pub status: DaemonStatus,
    pub revisions: BTreeMap<Name, RevisionStatus>,
    /// The end of the current slow start window, and how many pods were created in it.
    pub creations: (Instant, u32),
    pub nodes: BTreeMap<Name, NodeMemory>,
    /// Recent writes, by edit and object: the `resourceVersion` that each was based on, and when it
    /// may be repeated.
    pub writes: BTreeMap<Name, (Name, Instant)>,
    /// Why the API server refused to create the latest revision.
    pub refusal: Option<Name>,
    /// The hash of the template that was last copied into the daemon's PodTemplate.
    pub pod_template_hash: Name,
    /// Whether other pods can decide if the newest revision fits on some node.
    pub depends_on_capacity: bool,
    /// There are outdated pods, and `maxUnavailable` allows none to be deleted.
    pub is_stuck: bool,
    /// The conditions that were reported and still hold, so that each is reported once.
    pub reported: BTreeSet<Name>,
}
stored_as!(struct DaemonMemory => checkpoint::rollout::DaemonMemory {
    next_reconcile, throttled_until, progress, status, revisions, creations, nodes, writes, refusal,
    pod_template_hash, depends_on_capacity, is_stuck, reported,
});

/// One daemon's state on one node. It is dropped when it equals the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct NodeMemory {
    /// A pod of this revision was requested, and is assumed to exist until then.
    pub expected_pod: Option<(Name, Instant)>,
    /// The CSI driver's taint was added (`true`) or removed, which is assumed to hold until then.
    pub expected_taint: Option<(bool, Instant)>,
    /// Pods whose deletion was requested, each with when the request expires.
    pub deleted: BTreeMap<Uid, Instant>,
    /// Pods whose canary label is being removed, each with when the request expires.
    pub relabelled: BTreeMap<Uid, Instant>,
    /// When an unbound or terminating pod counts as stuck.
    pub stuck_at: BTreeMap<Uid, Instant>,
    pub back_off: Option<BackOff>,
    /// The node joined after the rollout began, and has not had a Ready pod yet.
    pub is_new: bool,
    /// The rollout deleted the node's pod, so it gets another even if it has been tainted since.
    pub needs_replacement: bool,
    /// The revision that was reported not to fit on the node.
    pub reported_no_capacity: Option<Name>,
    /// The node's pod is stuck for lack of free capacity, and would fit on a new node.
    pub is_full: bool,
}
stored_as!(struct NodeMemory => checkpoint::rollout::NodeMemory {
    expected_pod, expected_taint, deleted, relabelled, stuck_at, back_off, is_new,
    needs_replacement, reported_no_capacity, is_full,
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BackOff {
    pub revision: Name,
    pub delay: Span,
    pub until: Instant,
    /// Why the API server refused a write. `None` if the back-off is for a terminated pod.
    pub refusal: Option<Name>,
}
stored_as!(struct BackOff => checkpoint::rollout::BackOff { revision, delay, until, refusal });

impl BackOff {
    const INITIAL: Span = Span::from_secs(10);
    const MAX: Span = Span::from_secs(15 * 60);

    pub(super) fn forgotten_at(&self) -> Instant {
        self.until + Self::MAX + Self::MAX
    }
}

impl NodeMemory {
    /// Starts or doubles the back-off, and returns the new delay.
    pub(super) fn back_off(
        &mut self,
        revision: &Name,
        refusal: Option<Name>,
        now: Instant,
    ) -> Span {
        let earlier =
            self.back_off.take().filter(|b| b.revision == *revision && now < b.forgotten_at());
        let delay = earlier.map_or(BackOff::INITIAL, |b| (b.delay + b.delay).min(BackOff::MAX));
        self.back_off =
            Some(BackOff { revision: revision.clone(), delay, until: now + delay, refusal });
        delay
    }
}

impl DaemonMemory {
    pub(super) fn enqueue(&mut self, at: Instant) {
        earlier(&mut self.next_reconcile, at.max(self.throttled_until));
    }

    pub(super) fn node(&mut self, name: &Name) -> &mut NodeMemory {
        self.nodes.entry(name.clone()).or_default()
    }
}

impl RolloutMemory {
    pub(super) fn update_wake(&mut self) {
        let passes = self.daemons.values().filter_map(|memory| memory.next_reconcile);
        self.wake = passes.chain(self.next_settings_review).chain(self.next_taint_cleanup).min();
    }
}
