//! Why a rollout acted or made no change.

use core::fmt;

use serde::{Deserialize, Serialize};

use super::count::Count;
use crate::Span;
use crate::model::Name;

/// The reason for a decision about an ExtendedDaemonSet. Variant names are the documented reason
/// codes and field names are JSON keys, so neither can be renamed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "code", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    // The progress of a rollout.
    NewTemplate {
        revision: Name,
        image: Name,
    },
    Activated {
        revision: Name,
    },
    CanaryBegan {
        revision: Name,
        wanted: u32,
    },
    CanaryChosen {
        restarts: u32,
    },
    CanaryLost {
        cause: Name,
    },
    CanaryPaused {
        cause: Name,
        detail: Name,
    },
    CanaryResumed,
    CanaryFailed {
        revision: Name,
        cause: Name,
        detail: Name,
    },
    CanaryDropped {
        revision: Name,
    },
    CanaryPassed {
        revision: Name,
        pods: u32,
        ready_ms: Span,
    },
    CanaryValidated {
        revision: Name,
    },
    RolloutComplete {
        revision: Name,
        nodes: u32,
    },
    RolledBack {
        revision: Name,
        nodes: u32,
    },
    /// An old replica set has no pods left, and is deleted.
    RevisionRetired {
        revision: Name,
    },
    /// A status, label or annotation in the cluster is out of date.
    Upkeep,

    // Why a pod is created or deleted.
    NodeLacksPod {
        revision: Name,
        allowed: u32,
    },
    CanaryNode {
        revision: Name,
    },
    Outdated {
        revision: Name,
        unavailable: u32,
        limit: u32,
    },
    OutdatedAndUnready {
        revision: Name,
    },
    /// The node has the driver taint, so its CSI driver's pod can be replaced.
    DriverGuarded {
        driver: Name,
    },
    /// The pod's node is gone, or the daemon should no longer run on it.
    NodeUnfit,
    DuplicatePod {
        kept: Name,
    },
    PodEnded {
        back_off_ms: Span,
    },
    FailedVersion {
        revision: Name,
    },
    CannotBind,

    // Why a CSI driver's taint is removed.
    /// The driver has registered on the node.
    DriverKnown {
        driver: Name,
    },
    /// No ExtendedDaemonSet runs the driver on the node.
    DriverUnclaimed,

    // Problems that a user should fix.
    InvalidSpec {
        cause: Name,
    },
    InvalidSetting {
        setting: Name,
        cause: Name,
    },
    InvalidOverride {
        cause: Name,
    },
    WriteRefused {
        cause: Name,
    },
    OldPodReturned,
    SelectsNoNode,
    /// The node lacks the free capacity for the pod.
    NoRoom {
        revision: Name,
        lacks: Name,
    },
    NoRoomOnNodes {
        revision: Name,
        nodes: u32,
    },
    TooFewCanaries {
        nodes: u32,
        wanted: u32,
    },

    // Why a rollout waits.
    CanaryNotReady {
        ready: u32,
        nodes: u32,
    },
    /// The canary pods are Ready, and must stay so for the canary's duration.
    CanaryUnderWatch {
        pods: u32,
        duration_ms: Span,
    },
    AwaitsValidation {
        revision: Name,
    },
    AwaitsRevision,
    BudgetSpent {
        outdated: u32,
        unavailable: u32,
        stuck: u32,
        limit: u32,
    },
    AwaitsPods {
        unavailable: u32,
    },
    RollingUpdatePaused,
    RolloutFrozen,
}

impl Step {
    /// The code in UpperCamelCase, as Kubernetes writes a reason.
    pub fn title(&self) -> Name {
        let words = <&str>::from(self).split('_').flat_map(|word| {
            let (first, rest) = word.split_at(1);
            [first.to_uppercase(), rest.into()]
        });
        alloc::string::String::from_iter(words).into()
    }

    /// Whether the step says what a rollout waits for. Warnings are left out, because they are
    /// reported as notes.
    pub(crate) fn is_a_wait(&self) -> bool {
        !self.is_warning() && *self != Self::AwaitsRevision
    }

    /// Whether the step needs a user's attention.
    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::CanaryPaused { .. }
                | Self::CanaryFailed { .. }
                | Self::RolledBack { .. }
                | Self::InvalidSpec { .. }
                | Self::InvalidSetting { .. }
                | Self::InvalidOverride { .. }
                | Self::WriteRefused { .. }
                | Self::OldPodReturned
                | Self::SelectsNoNode
                | Self::NoRoomOnNodes { .. }
                | Self::TooFewCanaries { .. }
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |count: &u32, what| Count(*count, what);
        match self {
            Self::NewTemplate { revision, image } => {
                write!(
                    f,
                    "the template changed, and becomes revision {revision} with image {image}"
                )
            }
            Self::Activated { revision } => write!(f, "{revision} is active, with no canary"),
            Self::CanaryBegan { revision, wanted } => {
                write!(f, "canary {revision} is starting on {}", count(wanted, "node"))
            }
            Self::CanaryChosen { restarts } => {
                write!(f, "the node is a canary; its pod has had {}", count(restarts, "restart"))
            }
            Self::CanaryLost { cause } => write!(f, "the node is no longer a canary: {cause}"),
            Self::CanaryPaused { cause, detail } => {
                write!(f, "the canary is paused ({cause}): {detail}")
            }
            Self::CanaryResumed => write!(f, "the canary is unpaused"),
            Self::CanaryFailed { revision, cause, detail } => {
                write!(f, "canary {revision} failed ({cause}): {detail}")
            }
            Self::CanaryDropped { revision } => {
                write!(
                    f,
                    "canary {revision} is cancelled, because the spec is back at the active template"
                )
            }
            Self::CanaryPassed { revision, pods, ready_ms } => write!(
                f,
                "{revision} is promoted: {} stayed Ready for {ready_ms}",
                count(pods, "canary pod")
            ),
            Self::CanaryValidated { revision } => {
                write!(f, "{revision} is promoted, because a user validated it")
            }
            Self::RolloutComplete { revision, nodes } => {
                write!(f, "{revision} is rolled out, and Ready on {}", count(nodes, "node"))
            }
            Self::RolledBack { revision, nodes } => {
                write!(
                    f,
                    "the daemon is rolled back to {revision}, which is Ready on {}",
                    count(nodes, "node")
                )
            }
            Self::RevisionRetired { revision } => {
                write!(f, "old revision {revision} has no pods left")
            }
            Self::Upkeep => write!(f, "the rollout's state in the cluster is out of date"),
            Self::NodeLacksPod { revision, allowed } => {
                write!(
                    f,
                    "the node needs a pod of {revision}; slow start allows {allowed} at a time"
                )
            }
            Self::CanaryNode { revision } => write!(f, "the node is a canary of {revision}"),
            Self::Outdated { revision, unavailable, limit } => write!(
                f,
                "the pod is being replaced by {revision}; {unavailable} unavailable, and the limit is {limit}"
            ),
            Self::OutdatedAndUnready { revision } => {
                write!(f, "the pod is not Ready, and is being replaced by {revision}")
            }
            Self::DriverGuarded { driver } => {
                write!(f, "the node is tainted, so driver {driver} can be replaced")
            }
            Self::NodeUnfit => write!(f, "the pod's node is gone, or no longer eligible"),
            Self::DuplicatePod { kept } => write!(f, "the pod duplicates {kept} on the same node"),
            Self::PodEnded { back_off_ms } => {
                write!(f, "the pod has terminated; the back-off for the next one is {back_off_ms}")
            }
            Self::FailedVersion { revision } => {
                write!(f, "the pod belongs to failed canary {revision}")
            }
            Self::CannotBind => write!(f, "the pod cannot be scheduled on its node"),
            Self::DriverKnown { driver } => write!(f, "driver {driver} is registered on the node"),
            Self::DriverUnclaimed => write!(f, "no daemon runs the taint's driver on the node"),
            Self::InvalidSpec { cause } => write!(f, "the daemon's spec is invalid: {cause}"),
            Self::InvalidSetting { setting, cause } => {
                write!(f, "Setting {setting} is not applied: {cause}")
            }
            Self::InvalidOverride { cause } => write!(f, "an override is not applied: {cause}"),
            Self::WriteRefused { cause } => write!(f, "the cluster refused: {cause}"),
            Self::OldPodReturned => write!(
                f,
                "the old DaemonSet has recreated its pod; keep it off the node with a taint that it does not tolerate"
            ),
            Self::SelectsNoNode => {
                write!(
                    f,
                    "the daemon's selector matches no node; spec.selector selects nodes, not pods"
                )
            }
            Self::NoRoom { revision, lacks } => {
                write!(f, "the node has no free capacity for {revision}: it lacks {lacks}")
            }
            Self::NoRoomOnNodes { revision, nodes } => {
                write!(f, "{revision} does not fit on {}", count(nodes, "node"))
            }
            Self::TooFewCanaries { nodes, wanted } => {
                write!(
                    f,
                    "the canary found only {}, and needs {wanted}",
                    count(nodes, "eligible node")
                )
            }
            Self::CanaryNotReady { ready, nodes } => {
                write!(f, "the new pod is Ready on {ready} of {}", count(nodes, "canary node"))
            }
            Self::CanaryUnderWatch { pods, duration_ms } => {
                write!(f, "{} must stay Ready for {duration_ms}", count(pods, "canary pod"))
            }
            Self::AwaitsValidation { revision } => {
                write!(f, "canary {revision} is waiting for manual validation")
            }
            Self::AwaitsRevision => write!(f, "the daemon's template has no replica set yet"),
            Self::BudgetSpent { outdated, unavailable, stuck, limit } => {
                write!(f, "{} to replace; ", count(outdated, "pod"))?;
                write!(f, "{unavailable} unavailable, and maxUnavailable is {limit}")?;
                match stuck {
                    0 => Ok(()),
                    _ => write!(f, "; {stuck} stuck, which maxPodSchedulerFailure would allow for"),
                }
            }
            Self::AwaitsPods { unavailable } => {
                write!(f, "{} without a Ready pod", count(unavailable, "node"))
            }
            Self::RollingUpdatePaused => write!(f, "the rolling update is paused"),
            Self::RolloutFrozen => write!(f, "the rollout is frozen"),
        }
    }
}
