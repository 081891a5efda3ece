//! ExtendedDaemonSet's three resources. `docs/reference/rollouts.md` describes them.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{DAEMON_LABEL, Owner, OwnerKind, Pod};
use super::{DaemonStatus, DaemonTemplate, Labels, Name, Overrides, RevisionStatus, Selector, Uid};
use crate::{Span, WallTime};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Meta {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    /// The `resourceVersion`.
    pub version: Name,
    pub generation: u64,
    pub created: Option<WallTime>,
    pub terminating: bool,
    pub labels: Labels,
}

impl Meta {
    /// `namespace/name`.
    pub fn key(&self) -> Name {
        format!("{}/{}", self.namespace, self.name).into()
    }
}

/// An ExtendedDaemonSet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Daemon {
    pub meta: Meta,
    pub template: Arc<DaemonTemplate>,
    /// Selects nodes, not pods.
    pub selector: Selector,
    pub strategy: Strategy,
    /// Why the spec is invalid. Fields that could not be read have their defaults.
    pub fault: Option<Name>,
    pub lacks_defaults: bool,
    pub switches: Switches,
    pub status: DaemonStatus,
}

impl Daemon {
    /// Whether this daemon manages the pod.
    pub fn has_member(&self, pod: &Pod) -> bool {
        pod.namespace == self.meta.namespace
            && match &pod.owner {
                Some(owner) if owner.kind == OwnerKind::DaemonSet => {
                    self.switches.predecessor.as_ref() == Some(&owner.name)
                }
                Some(owner) if owner.kind != OwnerKind::Revision => false,
                _ => pod.labels.get(DAEMON_LABEL) == Some(&self.meta.name),
            }
    }
}

/// A daemon's control annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Switches {
    /// The revision that a user has validated.
    pub valid: Option<Name>,
    /// The reason for the pause, if the canary is paused.
    pub canary_paused: Option<Name>,
    pub canary_unpaused: bool,
    /// Whether any annotation that pauses or unpauses a canary is present.
    pub speak_of_a_canary: bool,
    pub paused: bool,
    pub frozen: bool,
    /// The native DaemonSet whose pods this daemon replaces.
    pub predecessor: Option<Name>,
    /// The CSI driver that the daemon's pods run.
    pub csi_driver: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Strategy {
    /// `reconcileFrequency`: the shortest time between two reconciles.
    pub frequency: Span,
    pub max_unavailable: Allowance,
    pub max_stuck: Allowance,
    pub max_creations: u32,
    pub slow_start_interval: Span,
    pub slow_start_increase: Allowance,
    pub canary: Option<CanaryRules>,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            frequency: Span::from_secs(10),
            max_unavailable: Allowance::Count(1),
            max_stuck: Allowance::Count(0),
            max_creations: 250,
            slow_start_interval: Span::from_secs(60),
            slow_start_increase: Allowance::Count(1),
            canary: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CanaryRules {
    pub replicas: Allowance,
    pub selector: Selector,
    pub spread_keys: Vec<Name>,
    /// Whether `validationMode` is `manual`. If `None`, the config decides.
    pub is_manual: Option<bool>,
    /// This and `quiet_duration` have defaults only under automatic validation.
    pub duration: Option<Span>,
    pub quiet_duration: Option<Span>,
    pub auto_pause: bool,
    pub pause_restarts: u32,
    pub max_slow_start: Option<Span>,
    pub auto_fail: bool,
    pub fail_restarts: u32,
    pub max_restarts_duration: Option<Span>,
    pub timeout: Option<Span>,
}

impl Default for CanaryRules {
    fn default() -> Self {
        Self {
            replicas: Allowance::Count(1),
            selector: Selector::default(),
            spread_keys: Vec::new(),
            is_manual: None,
            duration: None,
            quiet_duration: None,
            auto_pause: true,
            pause_restarts: 2,
            max_slow_start: None,
            auto_fail: true,
            fail_restarts: 5,
            max_restarts_duration: None,
            timeout: None,
        }
    }
}

impl CanaryRules {
    pub fn duration(&self) -> Span {
        self.duration.unwrap_or(Span::from_secs(600))
    }

    /// `noRestartsDuration`.
    pub fn quiet_duration(&self) -> Span {
        self.quiet_duration.unwrap_or(Span::from_secs(300))
    }

    /// Why these settings contradict each other, if they do.
    pub(crate) fn conflict(&self, is_manual: bool) -> Option<&'static str> {
        let is_too_soon = self.timeout.is_some_and(|timeout| timeout <= self.duration());
        if self.auto_fail && self.auto_pause && self.fail_restarts < self.pause_restarts {
            Some("the canary's autoFail.maxRestarts is less than its autoPause.maxRestarts")
        } else if self.auto_fail && !is_manual && is_too_soon {
            Some("the canary's autoFail.canaryTimeout is not longer than its duration")
        } else if is_manual && (self.duration.is_some() || self.quiet_duration.is_some()) {
            Some(
                "a canary with validationMode manual can have no duration or noRestartsDuration; set both to null, as they may have been written as defaults",
            )
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allowance {
    Count(u32),
    Percent(u32),
}

impl Allowance {
    pub fn rounded_up(self, total: u32) -> u32 {
        self.of(total, 99)
    }

    pub fn rounded_down(self, total: u32) -> u32 {
        self.of(total, 0)
    }

    fn of(self, total: u32, rounding: u64) -> u32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => {
                u32::try_from((u64::from(total) * u64::from(percent) + rounding) / 100)
                    .unwrap_or(u32::MAX)
            }
        }
    }
}

/// An ExtendedDaemonSetReplicaSet: one template of a daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Revision {
    pub meta: Meta,
    /// The name of the revision's daemon.
    pub daemon: Name,
    pub owner: Option<Uid>,
    /// The template hash on the revision's pods. Another controller may compute a different hash
    /// than Ebbtide.
    pub hash: Name,
    pub template: Arc<DaemonTemplate>,
    pub selector: Selector,
    pub status: RevisionStatus,
}

impl Revision {
    /// False for a revision that an earlier daemon of the same name left behind.
    pub fn belongs_to(&self, daemon: &Daemon) -> bool {
        (&self.meta.namespace, &self.daemon) == (&daemon.meta.namespace, &daemon.meta.name)
            && self.owner.as_ref().is_none_or(|owner| *owner == daemon.meta.uid)
            && !self.meta.terminating
    }

    pub fn has_template_of(&self, daemon: &Daemon) -> bool {
        self.template.hash == daemon.template.hash || self.hash == daemon.template.hash
    }
}

/// An ExtendedDaemonsetSetting: overrides the resources of a daemon's containers on some nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonSetting {
    pub meta: Meta,
    /// The name of the Setting's daemon.
    pub daemon: Name,
    pub selector: Selector,
    pub containers: Overrides,
    pub fault: Option<Name>,
    /// The error in the Setting's status, which is empty if the status is `valid`.
    pub status: Option<Name>,
}

/// A native DaemonSet, from which the daemon pods of a new node are predicted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonSet {
    /// `namespace/name`.
    pub key: Name,
    /// A pod as the DaemonSet controller would create it, except for its node affinity.
    pub pod: Arc<Pod>,
}

impl DaemonSet {
    pub fn new(name: &Name, template: &Pod) -> Self {
        let mut pod = template.clone();
        pod.name = name.clone();
        pod.owner = Some(Owner { kind: OwnerKind::DaemonSet, name: name.clone() });
        pod.tolerate_as_daemon();
        Self { key: pod.full_name(), pod: Arc::new(pod) }
    }
}
