//! What a policy lays down for a group. Shared code reads these rules, and so never needs to know
//! which policy a group has.

use alloc::vec::Vec;

use crate::{Schedule, Span};

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupRules {
    /// Changes are made in memory only, and the node's real taints and cordon are disregarded.
    pub dry_mode: bool,
    /// A new node is `Starting` until the policy admits it. The policy then judges the node's
    /// health itself, so the node is never counted as down or as waiting for a device.
    pub requires_admission: bool,
    /// A node is drained by force once it has been tainted for this long. Without a deadline, a
    /// drain begins only when the policy asks for one, and is never forced.
    pub hard_deadline: Option<Span>,
    /// No annotation allows a drain to evict a Job's pod.
    pub spares_jobs: bool,
    /// Pods on tainted and cordoned nodes do not count as the group's demand.
    pub excludes_pods_on_tainted_nodes: bool,
    /// Machines that Ebbtide launched and that never joined are terminated.
    pub terminates_failed_launches: bool,
    /// The policy nominates pods to the group's new nodes.
    pub nominates_pods: bool,
    /// The share of the group's nodes that may be in a voluntary drain at once, rounded up.
    pub max_draining_percent: Option<u32>,
    /// These override the group's limits while they are in force.
    pub schedules: Vec<Schedule>,
}
