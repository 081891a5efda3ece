//! Why the engine acted or made no change, with the numbers behind the decision.

mod count;
mod messages;
mod rollout;

use serde::{Deserialize, Serialize};

use crate::Span;
use crate::model::{Amount, Name, NoticeKind, Price, Urgency};

pub use rollout::Step;

/// The reason for a decision. Variant names are the documented reason codes and field names are
/// JSON keys, so neither can be renamed.
///
/// In field names, `open` counts schedulable nodes, `closed` tainted ones and `on_order` launching
/// ones. `closed_ms` is how long a node has been tainted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    NextScan,
    NextStep,

    // Why a `threshold` group scales up.
    BelowMinimum {
        open: u32,
        min: u32,
    },
    AboveThreshold {
        usage: Usage,
        threshold_percent: u32,
        open: u32,
        wanted: u32,
    },
    FromZero {
        pods: u32,
        wanted: u32,
    },
    /// A pending pod fits no schedulable node, although the group is under its threshold.
    Starved {
        pod: Name,
    },
    NodeTooOld {
        node: Name,
        age_ms: Span,
        max_age_ms: Span,
    },
    /// A node is launched to replace one that has a termination notice.
    ReplacesDoomed {
        node: Name,
        usage: Usage,
    },

    // Why a node is tainted.
    BelowThreshold {
        usage: Usage,
        threshold_percent: u32,
        rate: u32,
    },
    AboveMaximum {
        open: u32,
        max: u32,
    },
    Unhealthy {
        unready_ms: Span,
        grace_ms: Span,
    },
    /// The taint's value is not a timestamp.
    UnreadableStamp {
        value: Name,
    },
    PolicyChanged {
        to_packing: bool,
    },
    /// The node lacks the free capacity for an ExtendedDaemonSet's pod.
    NoRoomForDaemon {
        daemon: Name,
        limit: u32,
    },

    // Why a node is terminated.
    EmptyAfterGrace {
        closed_ms: Span,
        grace_ms: Span,
    },
    ForcedAndEmpty,
    Drained,
    DrainTimedOut {
        pods: u32,
    },
    /// The node is interrupted: it has a termination notice.
    Doomed {
        kind: NoticeKind,
        pods: u32,
    },

    // Why a drain starts, changes or ends.
    HardDeadline {
        closed_ms: Span,
        deadline_ms: Span,
        pods: u32,
    },
    StillBusy {
        closed_ms: Span,
        after_ms: Span,
        pods: u32,
    },
    EvictionRefused {
        cause: Name,
        left_ms: Span,
    },
    DrainResumed,
    DrainEnded {
        verdict: Verdict,
        cause: Option<Name>,
    },
    /// The node has the drain taint, but is not draining.
    StrayDrain,
    /// The node is excluded from load balancers, but is not being removed.
    StrayExclusion,
    NewPods {
        pods: u32,
    },

    // Why the node agent acts.
    Notice {
        kind: NoticeKind,
        urgency: Urgency,
        source: Name,
        left_ms: Option<Span>,
    },
    NoNotice,

    // Why a launch is cancelled.
    /// The cloud did not launch `unfilled` nodes, and they are no longer needed.
    UnfilledAndUnneeded {
        unfilled: u32,
        cause: Name,
    },

    // Why a group is not scaled.
    ViewIncomplete,
    CloudGroupUnknown {
        cloud_group: Name,
    },
    NoNodesOrPods,
    NoDemand,
    NoCapacity {
        resource: Name,
    },
    CoolingDown {
        remaining_ms: Span,
    },
    WithinThresholds {
        usage: Usage,
        upper_percent: u32,
        scale_up_percent: u32,
    },
    RemovalRateIsZero {
        usage: Usage,
        threshold_percent: u32,
    },
    AtMinimum {
        open: u32,
        min: u32,
    },
    AtMaximum {
        size: u32,
        max: u32,
        short: u32,
    },
    /// Enough nodes are launching already.
    OnOrder {
        on_order: u32,
        wanted: u32,
    },
    /// Several scale-ups in a row launched nothing.
    PurchasesUnfilled {
        purchases: u32,
        desired: u32,
        launched: u32,
    },
    WouldReachThreshold {
        node: Name,
        usage: Usage,
        threshold_percent: u32,
    },
    VolumeSlotsNeeded {
        node: Name,
        driver: Name,
        used: u32,
        left: u32,
    },
    LastNodeNeeded {
        pods: u32,
    },
    GroupUnhealthy {
        unhealthy: u32,
        sampled: u32,
        limit_percent: u32,
    },
    FitsNoNewNode {
        pod: Name,
        cause: Name,
    },
    LaunchFailing {
        desired: u32,
        launched: u32,
        cause: Name,
    },
    RemovalsPaused,

    // Why a tainted or interrupted node is kept.
    Protected,
    InGrace {
        closed_ms: Span,
        grace_ms: Span,
    },
    Busy {
        pods: u32,
        closed_ms: Span,
        deadline_ms: Span,
    },
    ForcedButBusy {
        pods: u32,
    },
    AtCloudMinimum {
        desired: u32,
        min: u32,
    },
    Blocked {
        pod: Name,
        cause: Name,
    },
    /// A pod would fit no other node.
    NoRoomElsewhere {
        pod: Name,
    },
    TooManyRemovals {
        underway: u32,
        limit: u32,
    },
    TooManyDrains {
        underway: u32,
        limit: u32,
    },
    /// Interrupted nodes are drained before any other.
    NoticesFirst {
        nodes: u32,
    },
    BackingOff {
        remaining_ms: Span,
        cause: Name,
    },
    DeletionDelayed {
        annotation: Name,
    },
    LeavingLoadBalancers {
        remaining_ms: Span,
    },
    ReplacementNotNeeded {
        usage: Usage,
    },

    // How a dry run compares with another autoscaler. `deed` is an action in words, such as
    // "taint node-1".
    Agreed {
        deed: Name,
    },
    OtherActed {
        deed: Name,
        instead: Name,
    },
    OtherDidNotAct {
        deed: Name,
        waited_ms: Span,
    },

    // Why a `packing` group untaints or launches a node.
    /// Pending pods fit no schedulable node.
    PodsNeedRoom {
        pod: Name,
        pods: u32,
    },
    /// The pods of a node that is interrupted or being replaced fit no other node.
    PodsDisplaced {
        node: Name,
        pods: u32,
    },
    ReplacesOld {
        node: Name,
    },
    /// The group has fewer nodes than its minimum.
    BelowFloor {
        nodes: u32,
        min: u32,
    },
    /// The group has free capacity for `room` headroom pods, and wants it for `pods`.
    HeadroomInPods {
        room: u32,
        pods: u32,
    },
    HeadroomInPercent {
        percent: u32,
    },

    // Why a new node counts as usable, or its launch as failed.
    Usable {
        waited_ms: Span,
    },
    NotYetUsable {
        lacks: Name,
    },
    NeverUsable {
        lacks: Name,
        timeout_ms: Span,
    },
    NeverJoined {
        machine: Name,
        timeout_ms: Span,
    },
    NeverAttached {
        machine: Name,
        machines: u32,
        timeout_ms: Span,
    },
    LaunchFailed {
        unfilled: u32,
        cause: Name,
    },
    ForeignMachines {
        machine: Name,
        machines: u32,
    },
    MostLaunchesFailed {
        kept: u32,
        unjoined: u32,
        nodes: u32,
    },

    // Why a `packing` group taints, drains or terminates a node.
    /// The other nodes have free capacity for `room_left` more pods.
    NotNeeded {
        pods: u32,
        room_left: u32,
    },
    Idle {
        empty_ms: Span,
        after_ms: Span,
    },
    /// The node was launched as a fallback for `group`, which can take its pods again.
    StandInNotNeeded {
        group: Name,
    },
    Consolidated {
        pods: u32,
    },
    /// The node is being replaced, and has no pods but those stuck in Terminating.
    RetiredAndEmpty {
        stuck_pods: u32,
    },

    // Why a `packing` group makes no change.
    /// The group has enough capacity.
    RoomEnough {
        open: u32,
        closed: u32,
        on_order: u32,
    },
    AwaitsNodes {
        pod: Name,
        on_order: u32,
    },
    /// Running pods are expected to free enough capacity within `room_ms`.
    RoomIsComing {
        pod: Name,
        room_ms: Span,
    },
    VolumeStuck {
        pod: Name,
        volume: Name,
        cause: Name,
    },
    /// The pods are unschedulable, and no node is launched for them.
    Unserved {
        pod: Name,
        pods: u32,
        cause: Name,
    },
    GroupBackedOff {
        remaining_ms: Span,
        cause: Name,
    },
    SpendCapped {
        spending: Price,
        price: Price,
        cap: Price,
    },
    FailingTogether {
        unready: u32,
        nodes: u32,
        limit_percent: u32,
    },
    /// The node is being replaced, and is kept until its pods finish.
    RunsOut {
        pods: u32,
    },
    DaemonMissing {
        pod: Name,
        daemon: Name,
    },
    StuckTerminating {
        pod: Name,
        overdue_ms: Span,
    },
    PodsFitNowhereElse {
        pods: u32,
    },
    Batching {
        pod: Name,
    },
    HeadroomFitsNoNode,

    /// Any decision about an ExtendedDaemonSet, which `daemon` names as `namespace/name`.
    Rollout {
        daemon: Name,
        step: Step,
    },
}

impl Reason {
    /// The daemon that it is about, as `namespace/name`.
    pub fn daemon(&self) -> Option<&Name> {
        if let Self::Rollout { daemon, .. } = self {
            Some(daemon).filter(|name| !name.is_empty())
        } else {
            None
        }
    }

    /// Whether a dry run and the other autoscaler did different things.
    pub fn is_disagreement(&self) -> bool {
        matches!(self, Self::OtherActed { .. } | Self::OtherDidNotAct { .. })
    }

    /// The reason code, such as `above_threshold`.
    pub fn code(&self) -> &'static str {
        if let Self::Rollout { step, .. } = self { step.into() } else { self.into() }
    }
}

/// How a node's removal ended.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The cloud has accepted the machine's termination. The machine may still be running.
    Removed,
    /// An agent has emptied its node.
    Drained,
    /// The node was deleted before Ebbtide could terminate it.
    Vanished,
    /// The removal was called off, or a pod blocked it.
    Abandoned,
    /// The drain's taint could not be set.
    FailedToMark,
    FailedToEvict,
    FailedToDelete,
}

impl Verdict {
    pub fn code(self) -> &'static str {
        self.into()
    }
}

/// Requests against capacity for one resource, in millicores, bytes or units.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    pub resource: Name,
    pub demand: i64,
    pub capacity: i64,
}

impl Usage {
    pub(crate) fn new(resource: &str, demand: Amount, capacity: Amount) -> Self {
        let clamp = |amount| i64::try_from(amount).unwrap_or(i64::MAX);
        Self { resource: resource.into(), demand: clamp(demand), capacity: clamp(capacity) }
    }
}
