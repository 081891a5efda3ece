//! What a policy can ask for.

use alloc::collections::BTreeSet;

use crate::model::{Drivers, Name};
use crate::{AllowedPods, Launch, Nomination, Purpose, Reason};

/// A policy's proposal for one group. The executor may cut it down or refuse it, and then reports a
/// hold that says why.
#[derive(Clone, Debug)]
pub(crate) enum Intent {
    /// Launch up to `count` machines, as far as the maximum allows.
    Launch {
        count: u32,
        reason: Reason,
        purpose: Purpose,
    },
    /// The same for machines of one offering. The executor gives the launch its id.
    LaunchOffering {
        launch: Launch,
        reason: Reason,
        purpose: Purpose,
    },
    Nominate(Nomination),
    /// Lower the desired size by what the cloud has not launched.
    CancelLaunches(Reason),
    /// Set the scale-down taint with the current time, in place of any that the node has.
    Taint {
        node: Name,
        reason: Reason,
        purpose: Purpose,
    },
    /// Mark the node's scale-down taint as one without a hard deadline, and keep its time.
    ExemptTaintFromDeadline {
        node: Name,
        reason: Reason,
    },
    Untaint {
        node: Name,
        reason: Reason,
        purpose: Purpose,
    },
    RemoveStartupTaint {
        node: Name,
        reason: Reason,
    },
    /// Drain a tainted node, and terminate it afterwards. A forced drain overrides disruption
    /// budgets and annotations.
    Drain {
        node: Name,
        is_forced: bool,
        reason: Reason,
    },
    /// Terminate a tainted node that needs no drain.
    Terminate {
        node: Name,
        allowed_pods: AllowedPods,
        reason: Reason,
    },
    /// Terminate a node that the cloud is about to take anyway.
    TerminateInterrupted {
        node: Name,
        allowed_pods: AllowedPods,
        haste: Haste,
        reason: Reason,
    },
    /// Terminate a machine that never got a Node.
    TerminateMachine {
        machine: Name,
        reason: Reason,
    },

    // These change only what the engine holds of a node or of the group.
    /// The node goes from `Starting` to `Ready`.
    Admit(Name),
    SetAwaitsDevice(Name, bool),
    /// The node counts as no capacity until it is Ready again.
    MarkDown(Name),
    /// While the node is tainted, it is `BeingReplaced`.
    SetBeingReplaced(Name, bool),
    /// The same, for a node whose pods leave no capacity for a daemon.
    ReplaceForDaemon(Name),
    /// Placement is to assume these CSI drivers on the node, although they have not registered.
    ExpectDrivers(Name, Drivers),
    SetUsualDaemons(BTreeSet<Name>),
    /// See [`GroupFigures::delta`](crate::GroupFigures::delta).
    SetDelta(i64),
    /// Another autoscaler has scaled the group up by so many, beside a dry run.
    RecordScaleUp(u32),

    // These only report.
    Hold(Reason),
    /// It is reported only if the node's last hold had another reason code.
    HoldNode(Name, Reason),
    /// About the group, or about this node of it.
    Note(Option<Name>, Reason),
    /// Reports the group's machines that Ebbtide did not launch and that have no Node, whenever
    /// their number has changed.
    NoteForeignMachines,
}

/// What the termination of an interrupted node waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Haste {
    /// Nothing, since the cloud will not wait with a preemption either.
    AtOnce,
    AfterLoadBalancers,
    /// The budget of parallel removals, and then the load balancers.
    WithinBudget,
}

impl Intent {
    pub(crate) fn taint(node: &Name, reason: Reason) -> Self {
        Self::Taint { node: node.clone(), reason, purpose: Purpose::Routine }
    }

    /// Taints a node because the group does not need it.
    pub(crate) fn scale_down(node: &Name, reason: Reason) -> Self {
        Self::Taint { node: node.clone(), reason, purpose: Purpose::ScaleDown }
    }

    pub(crate) fn terminate_empty(node: &Name, reason: Reason) -> Self {
        Self::Terminate { node: node.clone(), allowed_pods: AllowedPods::Daemons, reason }
    }

    /// Terminates a node whose only workloads, if any, are `stuck_pods` that stay Terminating.
    pub(crate) fn terminate_with_stuck_pods(node: &Name, stuck_pods: u32) -> Self {
        let allowed_pods =
            if stuck_pods > 0 { AllowedPods::Terminating } else { AllowedPods::Daemons };
        let reason = Reason::ReplacedAndEmpty { stuck_pods };
        Self::Terminate { node: node.clone(), allowed_pods, reason }
    }

    pub(crate) fn hold_node(node: &Name, reason: Reason) -> Self {
        Self::HoldNode(node.clone(), reason)
    }
}
