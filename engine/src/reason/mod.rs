//! Why the engine acted or made no change, with the numbers behind the decision.

mod count;
mod messages;
mod rollout;
mod usage;
mod verdict;

use serde::{Deserialize, Serialize};

use crate::Span;
use crate::model::{Name, NoticeKind, Offering, Price, Urgency};

pub use rollout::Step;
pub use usage::Usage;
pub use verdict::Verdict;

/// The reason for a decision. Its serialized names are the documented reason codes and JSON keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    NextScan,
    NextStep,

    // Why a `threshold` group scales up.
    BelowMinimum {
        #[serde(rename = "open")]
        schedulable: u32,
        min: u32,
    },
    AboveThreshold {
        usage: Usage,
        threshold_percent: u32,
        #[serde(rename = "open")]
        schedulable: u32,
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
    #[serde(rename = "ReplacesDoomed")]
    #[strum(serialize = "replaces_doomed")]
    ReplacesInterrupted {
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
        #[serde(rename = "open")]
        schedulable: u32,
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
    #[serde(rename = "NoRoomForDaemon")]
    #[strum(serialize = "no_room_for_daemon")]
    NoCapacityForDaemon {
        daemon: Name,
        limit: u32,
    },

    // Why a node is terminated.
    EmptyAfterGrace {
        #[serde(rename = "closed_ms")]
        tainted_ms: Span,
        grace_ms: Span,
    },
    ForcedAndEmpty,
    Drained,
    DrainTimedOut {
        pods: u32,
    },
    /// The node is interrupted: it has a termination notice.
    #[serde(rename = "Doomed")]
    #[strum(serialize = "doomed")]
    Interrupted {
        kind: NoticeKind,
        pods: u32,
    },

    // Why a drain starts, changes or ends.
    HardDeadline {
        #[serde(rename = "closed_ms")]
        tainted_ms: Span,
        deadline_ms: Span,
        pods: u32,
    },
    StillBusy {
        #[serde(rename = "closed_ms")]
        tainted_ms: Span,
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
        #[serde(rename = "open")]
        schedulable: u32,
        min: u32,
    },
    AtMaximum {
        size: u32,
        max: u32,
        short: u32,
    },
    /// Enough nodes are launching already.
    #[serde(rename = "OnOrder")]
    #[strum(serialize = "on_order")]
    EnoughLaunching {
        #[serde(rename = "on_order")]
        launching: u32,
        wanted: u32,
    },
    /// Several scale-ups in a row launched nothing.
    #[serde(rename = "PurchasesUnfilled")]
    #[strum(serialize = "purchases_unfilled")]
    ScaleUpsUnfilled {
        #[serde(rename = "purchases")]
        scale_ups: u32,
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
        #[serde(rename = "closed_ms")]
        tainted_ms: Span,
        grace_ms: Span,
    },
    Busy {
        pods: u32,
        #[serde(rename = "closed_ms")]
        tainted_ms: Span,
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
    #[serde(rename = "NoRoomElsewhere")]
    #[strum(serialize = "no_room_elsewhere")]
    NoCapacityElsewhere {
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

    // How a dry run compares with another autoscaler. `action` is an action in words, such as
    // "taint node-1".
    Agreed {
        #[serde(rename = "deed")]
        action: Name,
    },
    OtherActed {
        #[serde(rename = "deed")]
        action: Name,
        instead: Name,
    },
    OtherDidNotAct {
        #[serde(rename = "deed")]
        action: Name,
        waited_ms: Span,
    },

    // Why a `packing` group untaints or launches a node.
    /// Pending pods fit no schedulable node.
    #[serde(rename = "PodsNeedRoom")]
    #[strum(serialize = "pods_need_room")]
    PodsNeedCapacity {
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
    /// The group has free capacity for `free_slots` headroom pods, and wants it for `pods`.
    HeadroomInPods {
        #[serde(rename = "room")]
        free_slots: u32,
        pods: u32,
    },
    HeadroomInPercent {
        percent: u32,
    },
    SpareCapacity {
        free_slots: u32,
        pods: u32,
    },
    DemandExpected {
        free_slots: u32,
        pods: u32,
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
    /// The other nodes have free capacity for `free_slots` more pods.
    NotNeeded {
        pods: u32,
        #[serde(rename = "room_left")]
        free_slots: u32,
    },
    Idle {
        empty_ms: Span,
        after_ms: Span,
        /// Set if `after_ms` is learned.
        #[serde(skip_serializing_if = "Option::is_none")]
        idle_periods: Option<Reuse>,
    },
    /// The node is far larger than the group's usual pods can fill.
    Oversized {
        pods: u32,
        time_to_empty_ms: Span,
    },
    /// The group's usual jobs cost so much less on this instance type.
    Overpriced {
        instance_type: Name,
        saving_percent: u32,
    },
    /// A cheaper node can keep the group's minimum or headroom.
    DearReserve {
        price: Price,
        new_price: Price,
    },
    /// The group is at its maximum, and the node takes the place of a larger one.
    Undersized,
    /// The node was launched as a fallback for `group`, which can take its pods again.
    #[serde(rename = "StandInNotNeeded")]
    #[strum(serialize = "stand_in_not_needed")]
    FallbackNotNeeded {
        group: Name,
    },
    Consolidated {
        pods: u32,
        /// Left out for a node that is being replaced, since that is drained as soon as it can be.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        timing: Option<DrainTiming>,
    },
    /// The node is being replaced, and has no pods but those stuck in Terminating.
    #[serde(rename = "RetiredAndEmpty")]
    #[strum(serialize = "retired_and_empty")]
    ReplacedAndEmpty {
        stuck_pods: u32,
    },

    // Why a `packing` group makes no change.
    /// The group has enough capacity.
    #[serde(rename = "RoomEnough")]
    #[strum(serialize = "room_enough")]
    EnoughCapacity {
        #[serde(rename = "open")]
        schedulable: u32,
        #[serde(rename = "closed")]
        tainted: u32,
        #[serde(rename = "on_order")]
        launching: u32,
    },
    AwaitsNodes {
        pod: Name,
        #[serde(rename = "on_order")]
        launching: u32,
    },
    /// Running pods are expected to free enough capacity within `free_in_ms`.
    #[serde(rename = "RoomIsComing")]
    #[strum(serialize = "room_is_coming")]
    CapacityIsComing {
        pod: Name,
        #[serde(rename = "room_ms")]
        free_in_ms: Span,
    },
    VolumeStuck {
        pod: Name,
        volume: Name,
        cause: Name,
    },
    /// The pods are unschedulable, and no node is launched for them.
    #[serde(rename = "Unserved")]
    #[strum(serialize = "unserved")]
    Unschedulable {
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
    KeptEmpty {
        after_ms: Span,
        idle_periods: Reuse,
    },
    TooManyGroupDrains {
        underway: u32,
        limit: u32,
    },

    // Why a group with instance types acts, or does not.
    PlannedHere,
    /// The pods of `nodes` nodes that cost `price` fit on capacity that adds `new_price`.
    CheaperCapacity {
        nodes: u32,
        price: Price,
        new_price: Price,
    },
    SpotIsAvailable,
    Outdated {
        cause: Name,
    },
    OfferingBackedOff {
        offering: Offering,
        remaining_ms: Span,
        cause: Name,
    },
    /// Every offering that the pod fits is backed off.
    OfferingsUnavailable {
        pod: Name,
        cause: Name,
    },
    ResourcesCapped {
        resource: Name,
        used: i64,
        cap: i64,
    },
    NotHandedOver {
        cause: Name,
    },

    /// Any decision about an ExtendedDaemonSet, which `daemon` names as `namespace/name`.
    Rollout {
        daemon: Name,
        step: Step,
    },

    /// The engine never gives this reason, so no journal has it.
    #[serde(skip)]
    Foreign(ForeignReason),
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
        match self {
            Self::Rollout { step, .. } => step.into(),
            Self::Foreign(reason) => reason.code,
            _ => self.into(),
        }
    }
}

/// Why a tainted node is drained now, and not earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainTiming {
    pub tainted_ms: Span,
    pub after_ms: Span,
    /// Of the node, if `after_ms` follows from that. `None` if the config sets `drain_after`.
    pub idle_percent: Option<u32>,
}

/// In how many of the last idle periods a pod came within some time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reuse {
    pub reused: u32,
    pub periods: u32,
    pub is_against_flapping: bool,
}

/// Why a model of another autoscaler acted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignReason {
    pub code: &'static str,
    pub message: Name,
}
