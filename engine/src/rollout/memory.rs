//! What the concern remembers. A new process forgets it all: what matters is read back from the
//! statuses, and a new list shows every write that went through.

use alloc::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::course::Course;
use crate::model::{DaemonStatus, Name, RevisionStatus, Uid};
use crate::time::earlier;
use crate::{Instant, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rollouts {
    /// Changes to daemons, revisions or Settings may be going unseen.
    pub is_blind: bool,
    /// The earliest of the times below.
    pub wake: Option<Instant>,
    /// By `namespace/name`.
    pub(super) daemons: BTreeMap<Name, DaemonMemory>,
    pub(super) next_settings_review: Option<Instant>,
    pub(super) next_sweep: Option<Instant>,
    /// By `namespace/name`, the Settings that apply nowhere, and why.
    pub(super) setting_errors: BTreeMap<Name, Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct DaemonMemory {
    pub next_pass: Option<Instant>,
    /// `reconcileFrequency` after the last pass that asked for anything.
    pub rests_until: Instant,
    /// `None` until the first pass has read the status.
    pub course: Option<Course>,
    /// As last worked out, which the watch may not show yet.
    pub status: DaemonStatus,
    pub revisions: BTreeMap<Name, RevisionStatus>,
    /// Until when slow start counts creations together, and how many there have been.
    pub creations: (Instant, u32),
    pub nodes: BTreeMap<Name, NodeMemory>,
    /// By edit and object, the version that it was asked for on, and when it may be again.
    pub writes: BTreeMap<Name, (Name, Instant)>,
    /// The last refusal of a write.
    pub refusal: Option<Name>,
    /// The hash of the template that the PodTemplate has.
    pub mirrored: Name,
    /// Whether other pods' comings and goings can change a node's room for the newest version.
    pub watches_room: bool,
    pub is_stuck: bool,
    /// What has been said and still stands, so that each is said once.
    pub told: BTreeSet<Name>,
}

/// Kept only for nodes of which there is something to remember.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NodeMemory {
    /// A pod of this revision was asked for, and counts as there until then.
    pub awaited_pod: Option<(Name, Instant)>,
    /// The CSI driver's taint was asked to come, or to go.
    pub awaited_taint: Option<(bool, Instant)>,
    /// Pods that were asked to go, or to lose their canary label.
    pub deleted: BTreeMap<Uid, Instant>,
    pub relabelled: BTreeMap<Uid, Instant>,
    /// When an unbound or terminating pod counts as stuck.
    pub overdue: BTreeMap<Uid, Instant>,
    pub back_off: Option<BackOff>,
    /// It joined after the rollout began, and has had no Ready pod.
    pub is_newcomer: bool,
    /// We took its pod away, so it gets another even if it has been closed since.
    pub is_owed_a_pod: bool,
    /// The revision that it was said to have no room for.
    pub told_no_room: Option<Name>,
    /// Its pod has been stuck for want of room that a new node would have.
    pub is_crowded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BackOff {
    pub revision: Name,
    pub delay: Span,
    pub until: Instant,
    /// Set if a write was refused, and not if a pod ended.
    pub refusal: Option<Name>,
}

impl BackOff {
    const FIRST: Span = Span::from_secs(10);
    const LONGEST: Span = Span::from_secs(15 * 60);

    pub(super) fn forgotten_at(&self) -> Instant {
        self.until + Self::LONGEST + Self::LONGEST
    }
}

impl NodeMemory {
    /// Returns the new delay.
    pub(super) fn back_off(
        &mut self,
        revision: &Name,
        refusal: Option<Name>,
        now: Instant,
    ) -> Span {
        let earlier =
            self.back_off.take().filter(|b| b.revision == *revision && now < b.forgotten_at());
        let delay = earlier.map_or(BackOff::FIRST, |b| (b.delay + b.delay).min(BackOff::LONGEST));
        self.back_off =
            Some(BackOff { revision: revision.clone(), delay, until: now + delay, refusal });
        delay
    }
}

impl DaemonMemory {
    pub(super) fn call_for_pass(&mut self, at: Instant) {
        earlier(&mut self.next_pass, at.max(self.rests_until));
    }

    pub(super) fn node(&mut self, name: &Name) -> &mut NodeMemory {
        self.nodes.entry(name.clone()).or_default()
    }
}

impl Rollouts {
    pub(crate) fn is_canary(&self, node: &str) -> bool {
        let mut canaries = self.daemons.values().filter_map(|m| m.course.as_ref()?.canary.as_ref());
        canaries.any(|canary| canary.nodes.contains_key(node))
    }

    /// The nodes that have long had no room for a daemon, each with that daemon.
    pub(crate) fn crowded(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.daemons.iter().flat_map(|(daemon, memory)| {
            let nodes = memory.nodes.iter().filter(|(_, node)| node.is_crowded);
            nodes.map(move |(node, _)| (node, daemon))
        })
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.daemons.values().any(|memory| memory.course.is_some())
    }

    pub(super) fn plan_wake(&mut self) {
        let passes = self.daemons.values().filter_map(|memory| memory.next_pass);
        self.wake = passes.chain(self.next_settings_review).chain(self.next_sweep).min();
    }
}
