//! Why a rollout acted or held back.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::Span;
use crate::model::Name;
use crate::reason::Count;

/// Field names are part of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "code", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    // The course of a rollout.
    NewTemplate { revision: Name, image: Name },
    Activated { revision: Name },
    CanaryBegan { revision: Name, wanted: u32 },
    CanaryChosen { restarts: u32 },
    CanaryLost { cause: Name },
    CanaryPaused { cause: Name, detail: Name },
    CanaryResumed,
    CanaryFailed { revision: Name, cause: Name, detail: Name },
    CanaryDropped { revision: Name },
    CanaryPassed { revision: Name, pods: u32, ready_ms: Span },
    CanaryValidated { revision: Name },
    RolloutComplete { revision: Name, nodes: u32 },
    RolledBack { revision: Name, nodes: u32 },
    RevisionRetired { revision: Name },
    Upkeep,

    // To create or delete a pod.
    NodeLacksPod { revision: Name, allowed: u32 },
    CanaryNode { revision: Name },
    Outdated { revision: Name, unavailable: u32, limit: u32 },
    OutdatedAndUnready { revision: Name },
    DriverGuarded { driver: Name },
    NodeUnfit,
    DuplicatePod { kept: Name },
    PodEnded { back_off_ms: Span },
    FailedVersion { revision: Name },
    CannotBind,

    // To lift a CSI driver's taint.
    DriverKnown { driver: Name },
    DriverUnclaimed,

    // What is wrong.
    InvalidSpec { cause: Name },
    InvalidSetting { setting: Name, cause: Name },
    InvalidOverride { cause: Name },
    WriteRefused { cause: Name },
    OldPodReturned,
    SelectsNoNode,
    NoRoom { revision: Name, lacks: Name },
    NoRoomOnNodes { revision: Name, nodes: u32 },
    TooFewCanaries { nodes: u32, wanted: u32 },

    // To wait.
    CanaryNotReady { ready: u32, nodes: u32 },
    CanaryUnderWatch { pods: u32, duration_ms: Span },
    AwaitsValidation { revision: Name },
    AwaitsRevision,
    BudgetSpent { outdated: u32, unavailable: u32, stuck: u32, limit: u32 },
    AwaitsPods { unavailable: u32 },
    RollingUpdatePaused,
    RolloutFrozen,
}

impl Step {
    /// Its code in UpperCamelCase, as Kubernetes writes a reason.
    pub fn title(&self) -> Name {
        let words = <&str>::from(self).split('_').flat_map(|word| {
            let (first, rest) = word.split_at(1);
            [first.to_uppercase(), rest.into()]
        });
        alloc::string::String::from_iter(words).into()
    }

    /// Whether it says what a rollout waits for, and has not been said in a note.
    pub(super) fn is_a_wait(&self) -> bool {
        !self.is_warning() && *self != Self::AwaitsRevision
    }

    /// Whether a person should look.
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
                write!(f, "its template, with image {image}, is new and becomes {revision}")
            }
            Self::Activated { revision } => write!(f, "{revision} is active, with no canary"),
            Self::CanaryBegan { revision, wanted } => {
                write!(f, "{revision} is tried on {} first", count(wanted, "node"))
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
                write!(f, "canary {revision} is dropped, since the spec has the active template")
            }
            Self::CanaryPassed { revision, pods, ready_ms } => write!(
                f,
                "{revision} is promoted: {} stayed Ready for {ready_ms}",
                count(pods, "canary pod")
            ),
            Self::CanaryValidated { revision } => {
                write!(f, "{revision} is promoted, since it was validated by hand")
            }
            Self::RolloutComplete { revision, nodes } => {
                write!(f, "{revision} is rolled out, and Ready on {}", count(nodes, "node"))
            }
            Self::RolledBack { revision, nodes } => {
                write!(f, "it is back at {revision}, which is Ready on {}", count(nodes, "node"))
            }
            Self::RevisionRetired { revision } => write!(f, "{revision} is old and has no pod"),
            Self::Upkeep => write!(f, "the cluster's record is out of date"),
            Self::NodeLacksPod { revision, allowed } => {
                write!(f, "the node gets {revision}; slow start allows {allowed} in a pass")
            }
            Self::CanaryNode { revision } => write!(f, "the node is a canary of {revision}"),
            Self::Outdated { revision, unavailable, limit } => write!(
                f,
                "the pod makes way for {revision}; {unavailable} unavailable, and the limit is {limit}"
            ),
            Self::OutdatedAndUnready { revision } => {
                write!(f, "the pod is not Ready, and makes way for {revision}")
            }
            Self::DriverGuarded { driver } => {
                write!(f, "the node is tainted, so driver {driver} can be replaced")
            }
            Self::NodeUnfit => write!(f, "the pod's node is gone, or no longer fit"),
            Self::DuplicatePod { kept } => write!(f, "the node has pod {kept} too"),
            Self::PodEnded { back_off_ms } => {
                write!(f, "the pod has ended; another that does would stay for {back_off_ms}")
            }
            Self::FailedVersion { revision } => write!(f, "the pod is of {revision}, which failed"),
            Self::CannotBind => write!(f, "the pod cannot be scheduled on its node"),
            Self::DriverKnown { driver } => write!(f, "driver {driver} is in place"),
            Self::DriverUnclaimed => write!(f, "no daemon runs the taint's driver there"),
            Self::InvalidSpec { cause } => write!(f, "its spec is invalid: {cause}"),
            Self::InvalidSetting { setting, cause } => {
                write!(f, "Setting {setting} is not applied: {cause}")
            }
            Self::InvalidOverride { cause } => write!(f, "an override is not applied: {cause}"),
            Self::WriteRefused { cause } => write!(f, "the cluster refused: {cause}"),
            Self::OldPodReturned => write!(
                f,
                "the old DaemonSet has made its pod again; keep it off with a taint that it does not tolerate"
            ),
            Self::SelectsNoNode => {
                write!(f, "its selector matches no node; it selects nodes, and not pods")
            }
            Self::NoRoom { revision, lacks } => {
                write!(f, "the node has no room for {revision}: it lacks {lacks}")
            }
            Self::NoRoomOnNodes { revision, nodes } => {
                write!(f, "{revision} has no room on {}", count(nodes, "node"))
            }
            Self::TooFewCanaries { nodes, wanted } => {
                write!(f, "only {} of {wanted} can be found", count(nodes, "canary node"))
            }
            Self::CanaryNotReady { ready, nodes } => {
                write!(f, "the new pod is Ready on {ready} of {}", count(nodes, "canary node"))
            }
            Self::CanaryUnderWatch { pods, duration_ms } => {
                write!(f, "{} must stay Ready for {duration_ms}", count(pods, "canary pod"))
            }
            Self::AwaitsValidation { revision } => {
                write!(f, "canary {revision} waits to be validated by hand")
            }
            Self::AwaitsRevision => write!(f, "its template has no revision yet"),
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
