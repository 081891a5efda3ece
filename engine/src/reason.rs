//! Why the engine acted or held back, with the numbers.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Amount, Name, NoticeKind, Price, Quantity, Urgency};
use crate::{Span, Step, Verdict};

/// Field names are part of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    NextScan,
    NextStep,

    // To grow.
    BelowMinimum { open: u32, min: u32 },
    AboveThreshold { usage: Usage, threshold_percent: u32, open: u32, wanted: u32 },
    FromZero { pods: u32, wanted: u32 },
    Starved { pod: Name },
    NodeTooOld { node: Name, age_ms: Span, max_age_ms: Span },
    ReplacesDoomed { node: Name, usage: Usage },

    // To close a node.
    BelowThreshold { usage: Usage, threshold_percent: u32, rate: u32 },
    AboveMaximum { open: u32, max: u32 },
    Unhealthy { unready_ms: Span, grace_ms: Span },
    UnreadableStamp { value: Name },
    PolicyChanged { to_packing: bool },
    NoRoomForDaemon { daemon: Name, limit: u32 },

    // To remove a node.
    EmptyAfterGrace { closed_ms: Span, grace_ms: Span },
    ForcedAndEmpty,
    Drained,
    DrainTimedOut { pods: u32 },
    Doomed { kind: NoticeKind, pods: u32 },

    // About a drain.
    HardDeadline { closed_ms: Span, deadline_ms: Span, pods: u32 },
    StillBusy { closed_ms: Span, after_ms: Span, pods: u32 },
    EvictionRefused { cause: Name, left_ms: Span },
    DrainResumed,
    DrainEnded { verdict: Verdict, cause: Option<Name> },
    StrayDrain,
    StrayExclusion,
    NewPods { pods: u32 },

    // For all that an agent does.
    Notice { kind: NoticeKind, urgency: Urgency, source: Name, left_ms: Option<Span> },
    NoNotice,

    // To cancel a purchase.
    UnfilledAndUnneeded { unfilled: u32, cause: Name },

    // To leave a group alone.
    ViewIncomplete,
    CloudGroupUnknown { cloud_group: Name },
    NoNodesOrPods,
    NoDemand,
    NoCapacity { resource: Name },
    CoolingDown { remaining_ms: Span },
    WithinThresholds { usage: Usage, upper_percent: u32, scale_up_percent: u32 },
    RemovalRateIsZero { usage: Usage, threshold_percent: u32 },
    AtMinimum { open: u32, min: u32 },
    AtMaximum { size: u32, max: u32, short: u32 },
    OnOrder { on_order: u32, wanted: u32 },
    PurchasesUnfilled { purchases: u32, desired: u32, launched: u32 },
    WouldReachThreshold { node: Name, usage: Usage, threshold_percent: u32 },
    VolumeSlotsNeeded { node: Name, driver: Name, used: u32, left: u32 },
    LastNodeNeeded { pods: u32 },
    GroupUnhealthy { unhealthy: u32, sampled: u32, limit_percent: u32 },
    FitsNoNewNode { pod: Name, cause: Name },
    LaunchFailing { desired: u32, launched: u32, cause: Name },
    RemovalsPaused,

    // To keep a closed node.
    Protected,
    InGrace { closed_ms: Span, grace_ms: Span },
    Busy { pods: u32, closed_ms: Span, deadline_ms: Span },
    ForcedButBusy { pods: u32 },
    AtCloudMinimum { desired: u32, min: u32 },
    Blocked { pod: Name, cause: Name },
    NoRoomElsewhere { pod: Name },
    TooManyRemovals { underway: u32, limit: u32 },
    TooManyDrains { underway: u32, limit: u32 },
    NoticesFirst { nodes: u32 },
    BackingOff { remaining_ms: Span, cause: Name },
    DeletionDelayed { annotation: Name },
    LeavingLoadBalancers { remaining_ms: Span },
    ReplacementNotNeeded { usage: Usage },

    // To compare a dry run with another autoscaler.
    Agreed { deed: Name },
    OtherActed { deed: Name, instead: Name },
    OtherDidNotAct { deed: Name, waited_ms: Span },

    // Under `packing`: to reopen or buy.
    PodsNeedRoom { pod: Name, pods: u32 },
    PodsDisplaced { node: Name, pods: u32 },
    ReplacesOld { node: Name },
    BelowFloor { nodes: u32, min: u32 },
    HeadroomInPods { room: u32, pods: u32 },
    HeadroomInPercent { percent: u32 },

    // To admit a node, or give up on one.
    Usable { waited_ms: Span },
    NotYetUsable { lacks: Name },
    NeverUsable { lacks: Name, timeout_ms: Span },
    NeverJoined { machine: Name, timeout_ms: Span },
    LaunchFailed { unfilled: u32, cause: Name },
    ForeignMachines { machine: Name, machines: u32 },
    MostLaunchesFailed { kept: u32, unjoined: u32, nodes: u32 },

    // To close, drain or remove one.
    NotNeeded { pods: u32, room_left: u32 },
    Idle { empty_ms: Span, after_ms: Span },
    StandInNotNeeded { group: Name },
    Consolidated { pods: u32 },
    RetiredAndEmpty { stuck_pods: u32 },

    // To hold back.
    RoomEnough { open: u32, closed: u32, on_order: u32 },
    AwaitsNodes { pod: Name, on_order: u32 },
    RoomIsComing { pod: Name, room_ms: Span },
    VolumeStuck { pod: Name, volume: Name, cause: Name },
    Unserved { pod: Name, pods: u32, cause: Name },
    GroupBackedOff { remaining_ms: Span, cause: Name },
    SpendCapped { spending: Price, price: Price, cap: Price },
    FailingTogether { unready: u32, nodes: u32, limit_percent: u32 },
    RunsOut { pods: u32 },
    DaemonMissing { pod: Name, daemon: Name },
    StuckTerminating { pod: Name, overdue_ms: Span },
    PodsFitNowhereElse { pods: u32 },
    Batching { pod: Name },
    HeadroomFitsNoNode,

    // For all that is done about a daemon, which is named as `namespace/name`.
    Rollout { daemon: Name, step: Step },
}

impl Reason {
    /// Whether the decision races a deadline that is not ours, and so must wait for nothing.
    pub fn serves_a_notice(&self) -> bool {
        matches!(
            self,
            Self::Notice { .. }
                | Self::EvictionRefused { .. }
                | Self::ReplacesDoomed { .. }
                | Self::PodsDisplaced { .. }
                | Self::Doomed { .. }
        )
    }

    pub fn is_for_a_rollout(&self) -> bool {
        matches!(self, Self::Rollout { .. })
    }

    /// The daemon that it is about, as `namespace/name`.
    pub fn daemon(&self) -> Option<&Name> {
        if let Self::Rollout { daemon, .. } = self {
            Some(daemon).filter(|name| !name.is_empty())
        } else {
            None
        }
    }

    /// Whether a dry run and the autoscaler beside it did different things.
    pub fn is_disagreement(&self) -> bool {
        matches!(self, Self::OtherActed { .. } | Self::OtherDidNotAct { .. })
    }

    /// The name in transcripts, such as `above_threshold`.
    pub fn code(&self) -> &'static str {
        if let Self::Rollout { step, .. } = self { step.into() } else { self.into() }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = |count: &u32| Count(*count, "node");
        let pods = |count: &u32| Count(*count, "pod");
        match self {
            Self::NextScan => write!(f, "the next scan is due then"),
            Self::NextStep => write!(f, "a drain, a notice or a rollout needs a look then"),
            Self::PodsNeedRoom { pod, pods: 1 } => write!(f, "pod {pod} fits no open node"),
            Self::PodsNeedRoom { pod, pods } => {
                write!(f, "pod {pod} and {} more like it fit no open node", pods - 1)
            }
            Self::PodsDisplaced { node, pods: count } => {
                write!(f, "there is no other room for {} of node {node}", pods(count))
            }
            Self::ReplacesOld { node } => {
                write!(f, "node {node} is to be closed once there is other room for its load")
            }
            Self::BelowFloor { nodes: count, min } => {
                write!(f, "it has {}, and the minimum is {min}", nodes(count))
            }
            Self::HeadroomInPods { room, pods: count } => {
                write!(f, "its headroom is {}, and it has room for {room}", pods(count))
            }
            Self::HeadroomInPercent { percent } => {
                write!(f, "its headroom is {percent}% of what its pods request")
            }
            Self::Usable { waited_ms } => write!(f, "it is usable, {waited_ms} after it joined"),
            Self::NotYetUsable { lacks } => {
                write!(f, "it counts as on order, since it lacks {lacks}")
            }
            Self::NeverUsable { lacks, timeout_ms } => {
                write!(f, "after {timeout_ms} it still lacks {lacks}")
            }
            Self::NeverJoined { machine, timeout_ms } => {
                write!(f, "machine {machine} has no Node after {timeout_ms}")
            }
            Self::ForeignMachines { machine, machines } => write!(
                f,
                "the cloud group has {} with no Node in this cluster, such as {machine}; Ebbtide is not known to have launched them and leaves them alone; check the kubeconfig's context and cloud_provider_group_name",
                Count(*machines, "machine")
            ),
            Self::MostLaunchesFailed { kept, unjoined, nodes: count } => write!(
                f,
                "the cloud group has {} with no Node, and {}; {} that never joined will not be terminated until a new one joins",
                Count(*unjoined, "machine"),
                nodes(count),
                Count(*kept, "launched machine")
            ),
            Self::PolicyChanged { to_packing: true } => {
                write!(f, "its taint is marked as packing's, so no hard deadline counts from it")
            }
            Self::PolicyChanged { to_packing: false } => {
                write!(f, "it was tainted under packing, so its grace periods start now")
            }
            Self::DaemonMissing { pod, daemon } => {
                write!(f, "pod {pod} has not started, and a taint would keep daemon {daemon} away")
            }
            Self::StuckTerminating { pod, overdue_ms } => {
                write!(f, "pod {pod} is still Terminating {overdue_ms} after its grace period")
            }
            Self::LaunchFailed { unfilled, cause } => {
                write!(f, "{} could not be launched: {cause}", nodes(unfilled))
            }
            Self::NotNeeded { pods: count, room_left } => write!(
                f,
                "with {} it is the least useful open node, and the others have room for {room_left} more",
                pods(count)
            ),
            Self::Idle { empty_ms, after_ms } => {
                write!(f, "empty for {empty_ms}; remove_empty_after is {after_ms}")
            }
            Self::StandInNotNeeded { group } => {
                write!(f, "it stood in for group {group}, which has room for its load again")
            }
            Self::Consolidated { pods: count } => {
                write!(f, "its {} can move, and would fit on other nodes", pods(count))
            }
            Self::RetiredAndEmpty { stuck_pods: 0 } => write!(f, "empty, and closed for good"),
            Self::RetiredAndEmpty { stuck_pods } => {
                write!(f, "empty but for {} whose grace period is over", pods(stuck_pods))
            }
            Self::RoomEnough { open, closed, on_order } => write!(
                f,
                "nothing is called for, with {open} open, {closed} closed and {on_order} on order"
            ),
            Self::Batching { pod } => {
                write!(f, "the purchase for pod {pod} waits for the rest of its burst")
            }
            Self::HeadroomFitsNoNode => {
                f.write_str("one pod of its headroom is more than a new node holds")
            }
            Self::AwaitsNodes { pod, on_order } => {
                write!(f, "pod {pod} waits for one of {} on order", nodes(on_order))
            }
            Self::RoomIsComing { pod, room_ms } => write!(
                f,
                "at the rate at which pods end, there is room for pod {pod} and the rest in {room_ms}"
            ),
            Self::VolumeStuck { pod, volume, cause } => write!(
                f,
                "pod {pod} cannot start, since volume {volume} does not attach; the node's limit may be too high: {cause}"
            ),
            Self::Unserved { pod, pods: 1, cause } => {
                write!(f, "nothing is bought for pod {pod}: {cause}")
            }
            Self::Unserved { pod, pods, cause } => {
                write!(f, "nothing is bought for pod {pod} and {} more: {cause}", pods - 1)
            }
            Self::GroupBackedOff { remaining_ms: Span::ZERO, cause } => {
                write!(f, "it buys one node at a time until one is good: {cause}")
            }
            Self::GroupBackedOff { remaining_ms, cause } => {
                write!(f, "it buys nothing for {remaining_ms}: {cause}")
            }
            Self::SpendCapped { spending, price, cap } => write!(
                f,
                "{spending} an hour is being spent, a node costs {price}, and the cap is {cap}"
            ),
            Self::FailingTogether { unready, nodes: count, limit_percent } => write!(
                f,
                "{unready} of {} not Ready, which is over {limit_percent}%, so none is replaced",
                nodes(count)
            ),
            Self::RunsOut { pods: count } => {
                write!(f, "closed for good, and kept for its {}", pods(count))
            }
            Self::PodsFitNowhereElse { pods: count } => {
                write!(f, "not all of its {} would fit on other nodes", pods(count))
            }
            Self::Rollout { step, .. } => step.fmt(f),
            Self::NoRoomForDaemon { daemon, limit } => write!(
                f,
                "its pods leave no room for daemon {daemon}; rotate_full_nodes is {limit}"
            ),
            Self::BelowMinimum { open, min } => {
                write!(f, "{} untainted, under the minimum of {min}", nodes(open))
            }
            Self::AboveThreshold { usage, threshold_percent, open, wanted } => write!(
                f,
                "{usage}, over {threshold_percent}%: {wanted} more wanted beside {}",
                nodes(open)
            ),
            Self::FromZero { pods: count, wanted } => {
                write!(f, "{} and no untainted node: {} wanted", pods(count), nodes(wanted))
            }
            Self::Starved { pod } => {
                write!(f, "pod {pod} fits no untainted node, but would fit a new one")
            }
            Self::NodeTooOld { node, age_ms, max_age_ms } => {
                write!(f, "node {node} is {age_ms} old, over max_node_age of {max_age_ms}")
            }
            Self::BelowThreshold { usage, threshold_percent, rate } => {
                write!(f, "{usage}, under {threshold_percent}%: up to {} a scan", nodes(rate))
            }
            Self::AboveMaximum { open, max } => {
                write!(f, "{} untainted, over the maximum of {max}", nodes(open))
            }
            Self::Unhealthy { unready_ms, grace_ms } => {
                write!(f, "not Ready for {unready_ms}; the grace period is {grace_ms}")
            }
            Self::UnreadableStamp { value } => {
                write!(f, "its taint's value {value:?} is no time, so its grace periods start now")
            }
            Self::EmptyAfterGrace { closed_ms, grace_ms } => {
                write!(f, "empty, and tainted for {closed_ms}; the soft grace period is {grace_ms}")
            }
            Self::HardDeadline { closed_ms, deadline_ms, pods: count } => write!(
                f,
                "tainted for {closed_ms}; the hard grace period of {deadline_ms} is over for {}",
                pods(count)
            ),
            Self::ForcedAndEmpty => write!(f, "empty, and tainted for forced removal"),
            Self::UnfilledAndUnneeded { unfilled, cause } => {
                write!(
                    f,
                    "{} could not be launched, and no pod needs more: {cause}",
                    nodes(unfilled)
                )
            }
            Self::ViewIncomplete => write!(f, "the view of the cluster is not complete"),
            Self::CloudGroupUnknown { cloud_group } => {
                write!(f, "nothing is known yet of cloud group {cloud_group}")
            }
            Self::NoNodesOrPods => write!(f, "it has no nodes and no pods"),
            Self::NoDemand => write!(f, "it has no untainted node, and no pod needs one"),
            Self::NoCapacity { resource } => write!(f, "its untainted nodes offer no {resource}"),
            Self::CoolingDown { remaining_ms } => {
                write!(f, "cooling down after a purchase, for another {remaining_ms}")
            }
            Self::WithinThresholds { usage, upper_percent, scale_up_percent } => {
                write!(f, "{usage}, between {upper_percent}% and {scale_up_percent}%")
            }
            Self::RemovalRateIsZero { usage, threshold_percent } => {
                write!(f, "{usage}, under {threshold_percent}%, but that removal rate is 0")
            }
            Self::AtMinimum { open, min } => {
                write!(f, "{} untainted, and the minimum is {min}", nodes(open))
            }
            Self::AtMaximum { size, max, short } => {
                write!(f, "{} short, but its size is {size} and the maximum is {max}", nodes(short))
            }
            Self::OnOrder { on_order, wanted } => {
                write!(f, "{} wanted, and {on_order} on order already", nodes(wanted))
            }
            Self::PurchasesUnfilled { purchases, desired, launched } => write!(
                f,
                "{} in a row launched nothing; the cloud has {launched} of {desired} machines",
                Count(*purchases, "purchase")
            ),
            Self::WouldReachThreshold { node, usage, threshold_percent } => match usage.capacity {
                0 => write!(
                    f,
                    "without node {node} there would be no {} for its pods",
                    usage.resource
                ),
                _ => write!(
                    f,
                    "without node {node}, {usage}, which is not under {threshold_percent}%"
                ),
            },
            Self::VolumeSlotsNeeded { node, driver, used, left } => write!(
                f,
                "without node {node} there would be {left} slots for {used} {driver} volumes"
            ),
            Self::LastNodeNeeded { pods: count } => {
                write!(f, "the last untainted node stays for {}", pods(count))
            }
            Self::GroupUnhealthy { unhealthy, sampled, limit_percent } => write!(
                f,
                "{unhealthy} of the newest {} unhealthy, over the limit of {limit_percent}%",
                nodes(sampled)
            ),
            Self::FitsNoNewNode { pod, cause } => {
                write!(f, "pod {pod} fits no untainted node, and would not fit a new one: {cause}")
            }
            Self::LaunchFailing { desired, launched, cause } => {
                write!(f, "the cloud has launched {launched} of {desired} machines: {cause}")
            }
            Self::RemovalsPaused => write!(f, "removals are paused by pause_removals"),
            Self::Protected => write!(f, "an annotation forbids its removal"),
            Self::InGrace { closed_ms, grace_ms } => {
                write!(f, "empty, but tainted for only {closed_ms} of the soft {grace_ms}")
            }
            Self::Busy { pods: count, closed_ms, deadline_ms } => write!(
                f,
                "it holds {}; tainted for {closed_ms} of the hard {deadline_ms}",
                pods(count)
            ),
            Self::ForcedButBusy { pods: count } => {
                write!(f, "tainted for forced removal, but it holds {}", pods(count))
            }
            Self::AtCloudMinimum { desired, min } => {
                write!(
                    f,
                    "the cloud group cannot go under {min}, and has {desired} once earlier removals are done"
                )
            }
            Self::ReplacesDoomed { node, usage } => {
                write!(f, "node {node} is doomed, and without it {usage}")
            }
            Self::ReplacementNotNeeded { usage } => {
                write!(f, "it is doomed, but needs no replacement: without it {usage}")
            }
            Self::Drained => write!(f, "it is drained"),
            Self::DrainTimedOut { pods: count } => {
                write!(f, "its drain's time is up, with {} left", pods(count))
            }
            Self::Doomed { kind, pods: 0 } => {
                write!(f, "empty, and under a {} notice", kind.code())
            }
            Self::Doomed { kind, pods: count } => {
                write!(f, "its {} is due, with {} left", kind.code(), pods(count))
            }
            Self::StillBusy { closed_ms, after_ms, pods: count } => {
                write!(
                    f,
                    "it still holds {} after {closed_ms} tainted; drain_after is {after_ms}",
                    pods(count)
                )
            }
            Self::EvictionRefused { cause, left_ms } => {
                write!(f, "only {left_ms} is left, and it was not evicted: {cause}")
            }
            Self::DrainResumed => write!(f, "a drain that an earlier process began goes on"),
            Self::DrainEnded { verdict, cause } => {
                match verdict {
                    Verdict::Drained => write!(f, "its drain is complete")?,
                    _ => write!(f, "its drain ended as {}", verdict.code())?,
                }
                cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
            }
            Self::StrayDrain => write!(f, "it has a drain's taint, but no drain is called for"),
            Self::StrayExclusion => write!(f, "it is excluded from load balancers, but is staying"),
            Self::NewPods { pods: count } => write!(f, "{} came during the drain", pods(count)),
            Self::Notice { kind, urgency, source, left_ms } => {
                write!(f, "a {} notice (source: {source}) is {}", kind.code(), urgency.code())?;
                left_ms.map_or(Ok(()), |left| write!(f, ", with {left} left"))
            }
            Self::NoNotice => write!(f, "no notice stands"),
            Self::Blocked { pod, cause } => write!(f, "pod {pod} blocks the drain: {cause}"),
            Self::NoRoomElsewhere { pod } => {
                write!(f, "it is kept, since pod {pod} would fit no other node")
            }
            Self::TooManyRemovals { underway, limit } => {
                write!(f, "{} under way, and max_parallel is {limit}", Count(*underway, "removal"))
            }
            Self::TooManyDrains { underway, limit } => {
                write!(
                    f,
                    "{} under way, and max_parallel_drains is {limit}",
                    Count(*underway, "drain")
                )
            }
            Self::NoticesFirst { nodes: count } => {
                write!(f, "its drain waits for the drain of {} under notice", nodes(count))
            }
            Self::BackingOff { remaining_ms, cause } => {
                write!(f, "the next try is in {remaining_ms}; the last one failed: {cause}")
            }
            Self::LeavingLoadBalancers { remaining_ms } => {
                write!(f, "load balancers have {remaining_ms} left to stop sending to it")
            }
            Self::DeletionDelayed { annotation } => {
                write!(f, "the annotation {annotation} asks for time")
            }
            Self::Agreed { deed } => write!(f, "both autoscalers chose to {deed}"),
            Self::OtherActed { deed, instead } => {
                write!(f, "the other autoscaler chose to {deed}; Ebbtide would {instead}")
            }
            Self::OtherDidNotAct { deed, waited_ms } => {
                write!(f, "Ebbtide would {deed}; for {waited_ms} the other autoscaler has not")
            }
        }
    }
}

pub(crate) struct Count(pub u32, pub &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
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

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (demand, capacity) = (Amount::from(self.demand), Amount::from(self.capacity));
        let amount = |amount| Quantity(&self.resource, amount);
        write!(f, "{} requests are {} of {}", self.resource, amount(demand), amount(capacity))?;
        match (demand * 1000).checked_div(capacity) {
            Some(tenths) => write!(f, " ({}.{}%)", tenths / 10, tenths % 10),
            None => Ok(()),
        }
    }
}
