use serde::{Deserialize, Serialize};

use super::Name;
use crate::{Span, WallTime};

/// Closes a node to new pods. Its value is the Unix second when it was set. Escalator uses the
/// same key, so either program can take over from the other.
pub const SCALE_DOWN_TAINT: &str = "atlassian.com/escalator";
/// Under `packing` that value begins with this. Packing leaves busy nodes tainted for hours, and
/// Escalator would read a bare number as a hard deadline that is long past.
pub const PACKING_STAMP: &str = "packing-";
/// Set by others, to have a node removed as soon as it is empty.
pub const FORCED_TAINT: &str = "atlassian.com/escalator-force";
/// Marks a node that the controller is draining. Its value is the Unix second when that began.
pub const DRAINING_TAINT: &str = "ebbtide.io/draining";
/// What an agent sets under a notice, unless it is given another.
pub const NOTICE_TAINT: &str = "ebbtide.io/impending-termination";
/// A node that registers with this gets no jobs until it is usable.
pub const STARTING_TAINT: &str = "ebbtide.io/starting";
/// With a CSI driver's name after it, keeps pods off a node while that driver is replaced.
pub const DRIVER_TAINT_PREFIX: &str = "csi.ebbtide.io/";

/// The time in the value of one of our taints.
pub fn stamp_time(value: &str) -> Option<WallTime> {
    let seconds = value.strip_prefix(PACKING_STAMP).unwrap_or(value).parse().ok()?;
    Some(WallTime::ZERO + Span::from_secs(seconds))
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum TaintEffect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: TaintEffect,
}

impl Taint {
    /// Whether this taint tells of one node's state, so that a fresh node would not keep it.
    pub fn is_transient(&self) -> bool {
        const PREFIXES: [&str; 7] = [
            DRIVER_TAINT_PREFIX,
            STARTING_TAINT,
            "startup-taint.cluster-autoscaler.kubernetes.io/",
            "ignore-taint.cluster-autoscaler.kubernetes.io/",
            "node.kubernetes.io/",
            "node.cloudprovider.kubernetes.io/",
            "DeletionCandidateOfClusterAutoscaler",
        ];
        self.key == SCALE_DOWN_TAINT
            || self.key == FORCED_TAINT
            || self.key.ends_with("/agent-not-ready")
            || self.tells_of_an_end()
            || PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }

    /// Whether it is how Ebbtide, or a tool that it can run beside, marks a node that it is emptying.
    pub fn tells_of_an_end(&self) -> bool {
        const PREFIXES: [&str; 6] = [
            DRAINING_TAINT,
            NOTICE_TAINT,
            "cloud.google.com/impending-node-termination",
            "aws-node-termination-handler/",
            "ToBeDeletedByClusterAutoscaler",
            "karpenter.sh/disrupted",
        ];
        PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }
}

/// In each field, `None` matches any taint.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<TaintEffect>,
    /// How long the pod may stay under a `NoExecute` taint; `None` is for ever.
    pub stay_for: Option<Span>,
}

impl Toleration {
    pub fn matches(&self, taint: &Taint) -> bool {
        self.matches_parts(&taint.key, &taint.value, taint.effect)
    }

    pub(crate) fn matches_parts(&self, key: &str, value: &str, effect: TaintEffect) -> bool {
        self.effect.is_none_or(|own| own == effect)
            && self.key.as_ref().is_none_or(|own| own == key)
            && self.value.as_ref().is_none_or(|own| own == value)
    }
}
