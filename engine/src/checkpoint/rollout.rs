//! What is stored of rollouts.

use alloc::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{DaemonStatus, Name, RevisionStatus, Uid};
use crate::{Instant, Span, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RolloutMemory {
    pub is_view_stale: bool,
    pub wake: Option<Instant>,
    pub daemons: BTreeMap<Name, DaemonMemory>,
    pub next_settings_review: Option<Instant>,
    pub next_taint_cleanup: Option<Instant>,
    pub setting_errors: BTreeMap<Name, Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DaemonMemory {
    pub next_reconcile: Option<Instant>,
    pub throttled_until: Instant,
    pub progress: Option<Progress>,
    pub status: DaemonStatus,
    pub revisions: BTreeMap<Name, RevisionStatus>,
    pub creations: (Instant, u32),
    pub nodes: BTreeMap<Name, NodeMemory>,
    pub writes: BTreeMap<Name, (Name, Instant)>,
    pub refusal: Option<Name>,
    pub pod_template_hash: Name,
    pub depends_on_capacity: bool,
    pub is_stuck: bool,
    pub reported: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeMemory {
    pub expected_pod: Option<(Name, Instant)>,
    pub expected_taint: Option<(bool, Instant)>,
    pub deleted: BTreeMap<Uid, Instant>,
    pub relabelled: BTreeMap<Uid, Instant>,
    pub stuck_at: BTreeMap<Uid, Instant>,
    pub back_off: Option<BackOff>,
    pub is_new: bool,
    pub needs_replacement: bool,
    pub reported_no_capacity: Option<Name>,
    pub is_full: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BackOff {
    pub revision: Name,
    pub delay: Span,
    pub until: Instant,
    pub refusal: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub active: Option<Name>,
    pub active_since: Option<Instant>,
    pub canary: Option<Canary>,
    pub failure: Option<Failure>,
    pub began: Instant,
    pub is_complete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub revision: Name,
    pub cause: Name,
    pub detail: Name,
    pub at: Instant,
    pub is_reverted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Canary {
    pub revision: Name,
    pub began: Instant,
    pub base: u32,
    pub nodes: BTreeMap<Name, Option<CanaryPod>>,
    pub pause: Option<((Name, Name), Instant)>,
    pub counts_from: Option<Instant>,
    pub restarts: Option<(WallTime, WallTime)>,
    pub last_restart: Option<Instant>,
    pub cannot_start: Option<(Name, Name)>,
    pub has_observed_pods: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CanaryPod {
    pub pod: Uid,
    pub started: Instant,
    pub readiness: (u32, Option<WallTime>),
    pub ready_since: Option<Instant>,
}
