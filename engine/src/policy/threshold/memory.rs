//! What the policy remembers of a group.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::Serialize;

use crate::Instant;
use crate::checkpoint::{self, stored_as};
use crate::model::{Name, NodeTemplate, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupMemory {
    /// From the newest node seen. It outlives that node, to size a scale-up from zero.
    pub template: Option<NodeTemplate>,
    /// From the last node seen that had been up for long enough to have all its labels and devices.
    pub settled_template: Option<NodeTemplate>,
    /// The keys of the taints that several of the group's nodes have kept.
    pub lasting_taints: Vec<Name>,
    /// Whether the last scan found too many of the newest nodes unhealthy.
    pub is_unhealthy: bool,
    /// Whether the last scan found a pod that fits no schedulable node, but would fit a new one.
    pub is_starved: bool,
    /// Starved workloads that scaling up to the maximum did not help, and until when each is ignored.
    pub launched_in_vain: BTreeMap<Name, Instant>,
    /// The pending pods that were the group's demand at the last scan, if other groups have its label.
    pub assigned_pods: BTreeSet<Uid>,
    /// In a dry run: what the last scan would have done, and the other autoscaler has not done yet.
    pub intended: Vec<IntendedAction>,
    pub comparison: Comparison,
}
stored_as!(struct GroupMemory => checkpoint::threshold::GroupMemory {
    template, settled_template, lasting_taints, is_unhealthy, is_starved, launched_in_vain,
    assigned_pods, intended, comparison,
});

impl GroupMemory {
    pub(super) const EMPTY: Self = Self {
        template: None,
        settled_template: None,
        lasting_taints: Vec::new(),
        is_unhealthy: false,
        is_starved: false,
        launched_in_vain: BTreeMap::new(),
        assigned_pods: BTreeSet::new(),
        intended: Vec::new(),
        comparison: Comparison { agreed: 0, disagreed: 0 },
    };
}

/// How often a dry run and the autoscaler beside it did the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    pub agreed: u64,
    pub disagreed: u64,
}
stored_as!(struct Comparison => checkpoint::threshold::Comparison { agreed, disagreed });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct IntendedAction {
    pub action: ScalingAction,
    /// The first of the scans in a row that intended it.
    pub since: Instant,
    /// Whether a note has said that the other autoscaler did not do it.
    pub is_reported: bool,
    /// The text of the decision's reason.
    pub why: Name,
}
stored_as!(struct IntendedAction => checkpoint::threshold::IntendedAction {
    action, since, is_reported, why,
});

/// An action as it can be observed of any autoscaler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ScalingAction {
    Taint(Name),
    Untaint(Name),
    Terminate(Name),
    Launch(u32),
}
stored_as!(enum ScalingAction => checkpoint::threshold::ScalingAction {
    Taint(value), Untaint(value), Terminate(value), Launch(value),
});
