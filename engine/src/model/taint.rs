use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;
use crate::{Span, WallTime};

/// Keeps new pods off a node that is to be scaled down. Its value is the Unix time in seconds when
/// it was set. Escalator uses the same key, so either program can take over from the other.
pub const SCALE_DOWN_TAINT: &str = "atlassian.com/escalator";
/// The prefix of the scale-down taint's value under `packing`. Packing leaves busy nodes tainted
/// for hours, and Escalator would read a bare timestamp as a hard deadline that has long passed.
pub const PACKING_STAMP: &str = "packing-";
/// Set by users or other tools, to have a node removed as soon as it is empty.
pub const FORCED_TAINT: &str = "atlassian.com/escalator-force";
/// Marks a node that the controller is draining. Its value is the Unix second when that began.
pub const DRAINING_TAINT: &str = "ebbtide.io/draining";
/// The default taint that an agent sets on an interrupted node.
pub const NOTICE_TAINT: &str = "ebbtide.io/impending-termination";
/// A node that registers with this taint gets no workload pods until it is usable.
pub const STARTING_TAINT: &str = "ebbtide.io/starting";
/// Followed by a CSI driver's name, keeps pods off a node while that driver is replaced.
pub const DRIVER_TAINT_PREFIX: &str = "csi.ebbtide.io/";

/// The value of one of Ebbtide's taints that is set at `time`.
pub(crate) fn stamp(time: WallTime) -> Name {
    alloc::format!("{}", time.millis().div_euclid(1000)).into()
}

/// The timestamp in the value of one of Ebbtide's taints.
pub fn stamp_time(value: &str) -> Option<WallTime> {
    let seconds = value.strip_prefix(PACKING_STAMP).unwrap_or(value).parse().ok()?;
    Some(WallTime::ZERO + Span::from_secs(seconds))
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum TaintEffect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Taint {
    pub key: Name,
    #[serde(default)]
    #[schemars(length(min = 0))]
    pub value: Name,
    pub effect: TaintEffect,
}

impl Taint {
    /// Whether the taint reflects one node's current state, so that a new node would not keep it.
    pub fn is_transient(&self) -> bool {
        const PREFIXES: [&str; 8] = [
            DRIVER_TAINT_PREFIX,
            STARTING_TAINT,
            "karpenter.sh/unregistered",
            "startup-taint.cluster-autoscaler.kubernetes.io/",
            "ignore-taint.cluster-autoscaler.kubernetes.io/",
            "node.kubernetes.io/",
            "node.cloudprovider.kubernetes.io/",
            "DeletionCandidateOfClusterAutoscaler",
        ];
        self.key == SCALE_DOWN_TAINT
            || self.key == FORCED_TAINT
            || self.key.ends_with("/agent-not-ready")
            || self.marks_a_drain()
            || PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }

    /// Whether Ebbtide, or a tool that can run beside it, sets this taint on a node that it is
    /// draining.
    pub fn marks_a_drain(&self) -> bool {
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
    /// `tolerationSeconds`. `None` means forever.
    pub stay_for: Option<Span>,
}

impl Toleration {
    /// A toleration of any taint with this key and effect.
    pub fn of(key: &str, effect: TaintEffect) -> Self {
        Self { key: Some(key.into()), effect: Some(effect), ..Self::default() }
    }

    pub fn matches(&self, taint: &Taint) -> bool {
        self.matches_parts(&taint.key, &taint.value, taint.effect)
    }

    pub(crate) fn matches_parts(&self, key: &str, value: &str, effect: TaintEffect) -> bool {
        self.effect.is_none_or(|tolerated| tolerated == effect)
            && self.key.as_ref().is_none_or(|tolerated| tolerated == key)
            && self.value.as_ref().is_none_or(|tolerated| tolerated == value)
    }
}
