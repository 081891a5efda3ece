//! The status of a daemon and of its revisions, as the cluster stores it.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Name;
use crate::WallTime;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PodCounts {
    pub desired: u32,
    pub current: u32,
    pub ready: u32,
    /// `ignoredUnresponsiveNodes`.
    pub stuck: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonStatus {
    pub counts: PodCounts,
    pub up_to_date: u32,
    /// Such as `Running` or `Canary Paused`.
    pub state: Name,
    pub reason: Name,
    pub active: Option<Name>,
    pub canary: Option<Name>,
    pub canary_nodes: Vec<Name>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RevisionStatus {
    /// `active`, `canary`, `canary-failed` or `unknown`.
    pub role: Name,
    pub counts: PodCounts,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Condition {
    pub kind: Name,
    pub is_true: bool,
    pub reason: Name,
    pub message: Name,
    /// `lastTransitionTime`, in whole seconds as the API server stores it.
    pub changed: WallTime,
    pub updated: WallTime,
}

impl Condition {
    pub const ACTIVE: &str = "Active";
    pub const CANARY: &str = "Canary";
    pub const CANARY_PAUSED: &str = "Canary-Paused";
    pub const CANARY_FAILED: &str = "Canary-Failed";
    pub const RESTARTING: &str = "PodRestarting";
    pub const ERROR: &str = "ReconcileError";
    pub const NO_ROOM: &str = "NoRoom";
    /// Whether a daemon's latest rollout is complete. Its reason is a [`Stage`].
    pub const COMPLETE: &str = "RolloutComplete";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[non_exhaustive]
pub enum Stage {
    Invalid,
    Canary,
    RollingUpdate,
    Complete,
    RollingBack,
    RolledBack,
}

impl DaemonStatus {
    /// `None` unless Ebbtide wrote the status.
    pub fn stage(&self) -> Option<Stage> {
        self.conditions.get(Condition::COMPLETE)?.reason.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    /// The condition, if it is true.
    pub fn holding(&self, kind: &str) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.is_true)
    }

    /// Sets the condition to true with a reason and a message, or to false for `None`. A condition
    /// is added when it first becomes true, and keeps its text when it becomes false.
    pub fn set(&mut self, kind: &str, text: Option<(&str, &str)>, now: WallTime) {
        match (text, self.get(kind).cloned()) {
            (Some(text), _) => self.put(kind, true, text, now),
            (None, Some(old)) => self.put(kind, false, (&old.reason, &old.message), now),
            (None, None) => {}
        }
    }

    pub(crate) fn put(&mut self, kind: &str, is_true: bool, text: (&str, &str), now: WallTime) {
        let same = self.get(kind).filter(|old| old.is_true == is_true);
        if same.is_none_or(|old| (&*old.reason, &*old.message) != text) {
            let changed = same.map_or(now, |old| old.changed);
            self.put_with_times(kind, is_true, text, (changed, now));
        }
    }

    /// Updates a condition that records when something last happened.
    pub(crate) fn touch(&mut self, kind: &str, message: &str, now: WallTime) {
        let changed = self.holding(kind).map_or(now, |old| old.changed);
        self.put_with_times(kind, true, ("", message), (changed, now));
    }

    pub(crate) fn put_with_times(
        &mut self,
        kind: &str,
        is_true: bool,
        (reason, message): (&str, &str),
        (changed, updated): (WallTime, WallTime),
    ) {
        let whole = |time: WallTime| WallTime::from_millis(time.millis().div_euclid(1000) * 1000);
        let new = Condition {
            kind: kind.into(),
            is_true,
            reason: reason.into(),
            message: message.into(),
            changed: whole(changed),
            updated: whole(updated),
        };
        match self.0.iter_mut().find(|old| old.kind == new.kind) {
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }
}
