//! The text of each [`Reason`]. A message appears alone in logs and Kubernetes Events, so it names
//! its subject.

use core::fmt;

use super::count::Count;
use super::{DrainTiming, Reason, Reuse, Usage};
use crate::model::{Amount, Quantity};
use crate::{Span, Verdict};

impl fmt::Display for Reuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let periods = Count(self.periods, "idle period");
        write!(f, "a pod came within that time in {} of the last {periods}", self.reused)?;
        f.write_str(if self.is_against_flapping {
            ", and a shorter time made the group flap"
        } else {
            ""
        })
    }
}

impl fmt::Display for DrainTiming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tainted_ms, after_ms, idle_percent } = self;
        write!(f, "it has been tainted for {tainted_ms}, and ")?;
        match idle_percent {
            Some(idle) => {
                write!(f, "at {idle}% idle, the evictions are worth a wait of {after_ms}")
            }
            None => write!(f, "drain_after is {after_ms}"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = |count: &u32| Count(*count, "node");
        let pods = |count: &u32| Count(*count, "pod");
        let schedulable_nodes = |count: &u32| Count(*count, "schedulable node");
        match self {
            Self::Foreign(reason) => f.write_str(&reason.message),
            Self::NextScan => write!(f, "the next scan is due"),
            Self::NextStep => write!(f, "the next step of a drain, a notice or a rollout is due"),

            Self::BelowMinimum { schedulable, min } => {
                write!(
                    f,
                    "the group has {}, below its minimum of {min}",
                    schedulable_nodes(schedulable)
                )
            }
            Self::AboveThreshold { usage, threshold_percent, schedulable, wanted } => write!(
                f,
                "{usage}, above {threshold_percent}%: the group has {} and needs {wanted} more",
                schedulable_nodes(schedulable)
            ),
            Self::FromZero { pods: count, wanted } => write!(
                f,
                "the group has no schedulable node, and needs {wanted} for {}",
                pods(count)
            ),
            Self::Starved { pod } => {
                write!(f, "pod {pod} fits no schedulable node, but would fit a new one")
            }
            Self::NodeTooOld { node, age_ms, max_age_ms } => {
                write!(f, "node {node} is {age_ms} old; max_node_age is {max_age_ms}")
            }
            Self::ReplacesInterrupted { node, usage } => {
                write!(f, "node {node} is interrupted; without it, {usage}")
            }

            Self::BelowThreshold { usage, threshold_percent, rate } => write!(
                f,
                "{usage}, below {threshold_percent}%: scaling down by up to {} per scan",
                nodes(rate)
            ),
            Self::AboveMaximum { schedulable, max } => {
                write!(
                    f,
                    "the group has {}, above its maximum of {max}",
                    schedulable_nodes(schedulable)
                )
            }
            Self::Unhealthy { unready_ms, grace_ms } => write!(
                f,
                "the node has been NotReady for {unready_ms}; the grace period is {grace_ms}"
            ),
            Self::UnreadableStamp { value } => write!(
                f,
                "the taint's value {value:?} is not a timestamp, so the node's grace periods start now"
            ),
            Self::PolicyChanged { to_packing: true } => write!(
                f,
                "the group now uses the packing policy, so the node's taint is updated and the hard grace period no longer applies"
            ),
            Self::PolicyChanged { to_packing: false } => write!(
                f,
                "the node was tainted under the packing policy, so its grace periods start now"
            ),
            Self::NoCapacityForDaemon { daemon, limit } => write!(
                f,
                "the node has no free capacity for daemon {daemon}; rotate_full_nodes is {limit}"
            ),

            Self::EmptyAfterGrace { tainted_ms, grace_ms } => write!(
                f,
                "the node is empty and has been tainted for {tainted_ms}; the soft grace period is {grace_ms}"
            ),
            Self::ForcedAndEmpty => write!(f, "the node is empty and tainted for forced removal"),
            Self::Drained => write!(f, "the node is drained"),
            Self::DrainTimedOut { pods: count } => {
                write!(f, "the drain timed out with {} left", pods(count))
            }
            Self::Interrupted { kind, pods: 0 } => {
                write!(f, "the node is empty and has a {} notice", kind.code())
            }
            Self::Interrupted { kind, pods: count } => {
                write!(f, "the node's {} is due, with {} left", kind.code(), pods(count))
            }

            Self::HardDeadline { tainted_ms, deadline_ms, pods: count } => write!(
                f,
                "the node still has {} after being tainted for {tainted_ms}; the hard grace period is {deadline_ms}",
                pods(count)
            ),
            Self::StillBusy { tainted_ms, after_ms, pods: count } => write!(
                f,
                "the node still has {} after being tainted for {tainted_ms}; drain_after is {after_ms}",
                pods(count)
            ),
            Self::EvictionRefused { cause, left_ms } => {
                write!(f, "the pod could not be evicted, and only {left_ms} is left: {cause}")
            }
            Self::DrainResumed => write!(f, "resuming a drain that an earlier process started"),
            Self::DrainEnded { verdict, cause } => {
                match verdict {
                    Verdict::Drained => write!(f, "the drain is complete")?,
                    _ => write!(f, "the drain ended as {}", verdict.code())?,
                }
                cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
            }
            Self::StrayDrain => write!(f, "the node has the drain taint, but is not draining"),
            Self::StrayExclusion => {
                write!(f, "the node is excluded from load balancers, but is not being removed")
            }
            Self::NewPods { pods: count } => {
                write!(f, "{} arrived on the node during the drain", pods(count))
            }

            Self::Notice { kind, urgency, source, left_ms } => {
                write!(f, "a {} notice (source: {source}) is {}", kind.code(), urgency.code())?;
                left_ms.map_or(Ok(()), |left| write!(f, ", with {left} left"))
            }
            Self::NoNotice => write!(f, "the node has no termination notice"),

            Self::UnfilledAndUnneeded { unfilled, cause } => write!(
                f,
                "{} could not be launched, and no pod needs more capacity: {cause}",
                nodes(unfilled)
            ),

            Self::ViewIncomplete => write!(f, "the view of the cluster is not complete"),
            Self::CloudGroupUnknown { cloud_group } => {
                write!(f, "cloud group {cloud_group} has not been read yet")
            }
            Self::NoNodesOrPods => write!(f, "the group has no nodes and no pods"),
            Self::NoDemand => write!(f, "the group has no schedulable node, and no pod needs one"),
            Self::NoCapacity { resource } => {
                write!(f, "the group's schedulable nodes have no allocatable {resource}")
            }
            Self::CoolingDown { remaining_ms } => {
                write!(f, "the group is cooling down after a scale-up, for another {remaining_ms}")
            }
            Self::WithinThresholds { usage, upper_percent, scale_up_percent } => {
                write!(f, "{usage}, between {upper_percent}% and {scale_up_percent}%")
            }
            Self::RemovalRateIsZero { usage, threshold_percent } => write!(
                f,
                "{usage}, below {threshold_percent}%, but the removal rate for that threshold is 0"
            ),
            Self::AtMinimum { schedulable, min } => {
                write!(
                    f,
                    "the group has {}, and its minimum is {min}",
                    schedulable_nodes(schedulable)
                )
            }
            Self::AtMaximum { size, max, short } => write!(
                f,
                "the group is {} short, but its size is {size} and its maximum is {max}",
                nodes(short)
            ),
            Self::EnoughLaunching { launching, wanted } => write!(
                f,
                "the group needs {}, and has {launching} launching already",
                Count(*wanted, "more node")
            ),
            Self::ScaleUpsUnfilled { scale_ups, desired, launched } => write!(
                f,
                "{} in a row launched nothing; the cloud group has {launched} of {desired} machines",
                Count(*scale_ups, "scale-up")
            ),
            Self::WouldReachThreshold { node, usage, .. } if usage.capacity == 0 => write!(
                f,
                "without node {node}, the group would have no {} for its pods",
                usage.resource
            ),
            Self::WouldReachThreshold { node, usage, threshold_percent } => {
                write!(f, "without node {node}, {usage}, which is not below {threshold_percent}%")
            }
            Self::VolumeSlotsNeeded { node, driver, used, left } => write!(
                f,
                "without node {node}, the group would have {left} attachment slots for {used} {driver} volumes"
            ),
            Self::LastNodeNeeded { pods: count } => {
                write!(f, "the group's last schedulable node is kept for {}", pods(count))
            }
            Self::GroupUnhealthy { unhealthy, sampled, limit_percent } => write!(
                f,
                "the group has {unhealthy} unhealthy among its newest {}, above the limit of {limit_percent}%",
                nodes(sampled)
            ),
            Self::FitsNoNewNode { pod, cause } => write!(
                f,
                "pod {pod} fits no schedulable node, and would not fit a new one: {cause}"
            ),
            Self::LaunchFailing { desired, launched, cause } => {
                write!(f, "the cloud has launched {launched} of {desired} machines: {cause}")
            }
            Self::RemovalsPaused => write!(f, "removals are paused by pause_removals"),

            Self::Protected => write!(f, "an annotation protects the node from removal"),
            Self::InGrace { tainted_ms, grace_ms } => write!(
                f,
                "the node is empty, but has been tainted for only {tainted_ms}; the soft grace period is {grace_ms}"
            ),
            Self::Busy { pods: count, tainted_ms, deadline_ms } => write!(
                f,
                "the node has {} and has been tainted for only {tainted_ms}; the hard grace period is {deadline_ms}",
                pods(count)
            ),
            Self::ForcedButBusy { pods: count } => {
                write!(f, "the node is tainted for forced removal, but still has {}", pods(count))
            }
            Self::AtCloudMinimum { desired, min } => write!(
                f,
                "the cloud group's minimum is {min}, and its size is {desired} once earlier removals finish"
            ),
            Self::Blocked { pod, cause } => write!(f, "pod {pod} blocks the drain: {cause}"),
            Self::NoCapacityElsewhere { pod } => {
                write!(f, "the node is kept, because pod {pod} would fit no other node")
            }
            Self::TooManyRemovals { underway, limit } => {
                write!(f, "{} in progress; max_parallel is {limit}", Count(*underway, "removal"))
            }
            Self::TooManyDrains { underway, limit } => write!(
                f,
                "{} in progress; max_parallel_drains is {limit}",
                Count(*underway, "drain")
            ),
            Self::NoticesFirst { nodes } => write!(
                f,
                "the drain waits for {} to be drained first",
                Count(*nodes, "interrupted node")
            ),
            Self::BackingOff { remaining_ms, cause } => write!(
                f,
                "backing off for {remaining_ms}, because the last attempt failed: {cause}"
            ),
            Self::DeletionDelayed { annotation } => {
                write!(f, "the annotation {annotation} delays the node's termination")
            }
            Self::LeavingLoadBalancers { remaining_ms } => write!(
                f,
                "waiting another {remaining_ms} for load balancers to stop sending traffic to the node"
            ),
            Self::ReplacementNotNeeded { usage } => {
                write!(f, "the node is interrupted, but needs no replacement: without it, {usage}")
            }

            Self::Agreed { action } => write!(f, "both autoscalers chose to {action}"),
            Self::OtherActed { action, instead } => {
                write!(f, "the other autoscaler chose to {action}; Ebbtide would {instead}")
            }
            Self::OtherDidNotAct { action, waited_ms } => {
                write!(f, "Ebbtide would {action}; after {waited_ms} the other autoscaler has not")
            }

            Self::PodsNeedCapacity { pod, pods: 1 } => {
                write!(f, "pod {pod} fits no schedulable node")
            }
            Self::PodsNeedCapacity { pod, pods } => {
                write!(f, "pod {pod} and {} more like it fit no schedulable node", pods - 1)
            }
            Self::PodsDisplaced { node, pods: count } => {
                write!(f, "{} from node {node} would fit no other node", pods(count))
            }
            Self::ReplacesOld { node } => write!(
                f,
                "node {node} is due for replacement, and its pods need capacity elsewhere first"
            ),
            Self::BelowFloor { nodes: count, min } => {
                write!(f, "the group has {}, and its minimum is {min}", nodes(count))
            }
            Self::HeadroomInPods { free_slots, pods: count } => write!(
                f,
                "the group's headroom is {}, and it has free capacity for {free_slots}",
                pods(count)
            ),
            Self::SpareCapacity { free_slots, pods: count } => write!(
                f,
                "to hold mean_wait_target, the group keeps capacity spare for {}, and it has that for {free_slots}",
                pods(count)
            ),
            Self::DemandExpected { free_slots, pods: count } => write!(
                f,
                "demand has risen at this time before, so the group wants free capacity for {}, and it has that for {free_slots}",
                pods(count)
            ),
            Self::HeadroomInPercent { percent } => {
                write!(f, "the group's headroom is {percent}% of what its pods request")
            }

            Self::Usable { waited_ms } => {
                write!(f, "the node became usable {waited_ms} after it joined")
            }
            Self::NotYetUsable { lacks } => {
                write!(f, "the node is still starting: it lacks {lacks}")
            }
            Self::NeverUsable { lacks, timeout_ms } => {
                write!(f, "the node did not become usable within {timeout_ms}: it lacks {lacks}")
            }
            Self::NeverJoined { machine, timeout_ms } => {
                write!(f, "machine {machine} did not register a Node within {timeout_ms}")
            }
            Self::NeverAttached { machine, machines, timeout_ms } => write!(
                f,
                "{}, such as {machine}, could not be attached to the cloud group within {timeout_ms}",
                Count(*machines, "machine")
            ),
            Self::LaunchFailed { unfilled, cause } => {
                write!(f, "{} could not be launched: {cause}", nodes(unfilled))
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

            Self::NotNeeded { pods: count, free_slots } => write!(
                f,
                "the node, with {}, is the least useful one, and the others have free capacity for {free_slots} more",
                pods(count)
            ),
            Self::Idle { empty_ms, after_ms: Span::ZERO, idle_periods: Some(_) } => write!(
                f,
                "the node has been empty for {empty_ms}, and keeping it is expected to cost more than a new launch"
            ),
            Self::Idle { empty_ms, after_ms, idle_periods: Some(reuse) } => {
                write!(
                    f,
                    "the node has been empty for {empty_ms}, and such a node is kept {after_ms}: {reuse}"
                )
            }
            Self::KeptEmpty { after_ms, idle_periods } => {
                write!(f, "the empty node is kept {after_ms}: {idle_periods}")
            }
            Self::Oversized { pods: count, time_to_empty_ms } => write!(
                f,
                "the node is too large for the group's usual pods, which would keep it running; with its {}, it should be empty in {time_to_empty_ms}",
                pods(count)
            ),
            Self::Overpriced { instance_type, saving_percent } => write!(
                f,
                "the group's usual jobs would keep the node running, and cost {saving_percent}% less on {instance_type}"
            ),
            Self::DearReserve { price, new_price } => write!(
                f,
                "the empty node costs {price} an hour, and one for {new_price} can be kept in its place"
            ),
            Self::Undersized => write!(
                f,
                "pods are pending and the group is at its maximum, so its smallest node makes way for a larger one"
            ),
            Self::Idle { empty_ms, after_ms, .. } => write!(
                f,
                "the node has been empty for {empty_ms}; remove_empty_after is {after_ms}"
            ),
            Self::FallbackNotNeeded { group } => write!(
                f,
                "the node was a fallback for group {group}, which has capacity for its pods again"
            ),
            Self::Consolidated { pods: count, timing } => {
                write!(
                    f,
                    "the node's {} can be evicted, and would fit on other nodes",
                    pods(count)
                )?;
                timing.iter().try_for_each(|timing| write!(f, "; {timing}"))
            }
            Self::ReplacedAndEmpty { stuck_pods: 0 } => {
                write!(f, "the node is being replaced, and is empty")
            }
            Self::ReplacedAndEmpty { stuck_pods } => {
                write!(f, "the node is empty except for {} stuck in Terminating", pods(stuck_pods))
            }

            Self::EnoughCapacity { schedulable, tainted, launching } => write!(
                f,
                "no change: {} schedulable, {tainted} tainted, {launching} launching",
                nodes(schedulable)
            ),
            Self::AwaitsNodes { pod, launching } => {
                write!(f, "pod {pod} is waiting for a new node; {launching} launching")
            }
            Self::CapacityIsComing { pod, free_in_ms } => write!(
                f,
                "running pods should free enough capacity for pod {pod} and the other pending pods within {free_in_ms}"
            ),
            Self::VolumeStuck { pod, volume, cause } => write!(
                f,
                "pod {pod} cannot start, because volume {volume} does not attach; the node's attachment limit may be too high: {cause}"
            ),
            Self::Unschedulable { pod, pods: 1, cause } => {
                write!(f, "no node is launched for unschedulable pod {pod}: {cause}")
            }
            Self::Unschedulable { pod, pods, cause } => write!(
                f,
                "no node is launched for unschedulable pod {pod} and {} more: {cause}",
                pods - 1
            ),
            Self::GroupBackedOff { remaining_ms: Span::ZERO, cause } => {
                write!(f, "the group launches one node at a time until one becomes usable: {cause}")
            }
            Self::GroupBackedOff { remaining_ms, cause } => {
                write!(f, "the group is in scale-up back-off for {remaining_ms}: {cause}")
            }
            Self::SpendCapped { spending, price, cap } => write!(
                f,
                "spending is {spending} an hour, another node costs {price}, and the cap is {cap}"
            ),
            Self::TooManyGroupDrains { underway, limit } => write!(
                f,
                "the group has {} in progress, and max_draining_percent allows {limit}",
                Count(*underway, "drain")
            ),
            Self::PlannedHere => {
                write!(f, "the node was launched for this pod, and is about to open")
            }
            Self::CheaperCapacity { nodes: count, price, new_price } => write!(
                f,
                "the pods of {} that cost {price} an hour can move to capacity that adds {new_price}",
                nodes(count)
            ),
            Self::SpotIsAvailable => {
                write!(f, "the node is on-demand, and spot is available again")
            }
            Self::Outdated { cause } => write!(f, "the node is outdated: {cause}"),
            Self::OfferingBackedOff { offering, remaining_ms, cause } => {
                write!(f, "{offering} is not launched for {remaining_ms}: {cause}")
            }
            Self::OfferingsUnavailable { pod, cause } => {
                write!(f, "every offering that pod {pod} fits is in back-off: {cause}")
            }
            Self::ResourcesCapped { resource, used, cap } => {
                let [used, cap] = [used, cap].map(|own| Quantity(resource, Amount::from(*own)));
                write!(f, "the group has {used} of {resource}, and max_resources allows {cap}")
            }
            Self::NotHandedOver { cause } => write!(f, "Ebbtide only watches the group: {cause}"),
            Self::FailingTogether { unready, nodes: count, limit_percent } => write!(
                f,
                "the group has {unready} of {} NotReady, above the limit of {limit_percent}%, so none is replaced",
                nodes(count)
            ),
            Self::RunsOut { pods: count } => {
                write!(f, "the node is being replaced, and waits for {} to finish", pods(count))
            }
            Self::DaemonMissing { pod, daemon } => write!(
                f,
                "pod {pod} has not started, and a taint would keep daemon {daemon} off its node"
            ),
            Self::StuckTerminating { pod, overdue_ms } => {
                write!(f, "pod {pod} is still Terminating {overdue_ms} after its grace period")
            }
            Self::PodsFitNowhereElse { pods: count } => {
                write!(f, "the node has {}, and not all would fit on other nodes", pods(count))
            }
            Self::Batching { pod } => {
                write!(f, "the scale-up for pod {pod} waits for the batching window to end")
            }
            Self::HeadroomFitsNoNode => {
                write!(f, "one pod of the group's headroom is larger than a new node")
            }

            Self::Rollout { step, .. } => step.fmt(f),
        }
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
