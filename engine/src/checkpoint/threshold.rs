//! What is stored of the `threshold` policy.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::model::{Name, NodeTemplate, Uid};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupMemory {
    pub template: Option<NodeTemplate>,
    pub settled_template: Option<NodeTemplate>,
    pub lasting_taints: Vec<Name>,
    pub is_unhealthy: bool,
    pub is_starved: bool,
    pub launched_in_vain: BTreeMap<Name, Instant>,
    pub assigned_pods: BTreeSet<Uid>,
    pub intended: Vec<IntendedAction>,
    pub comparison: Comparison,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct IntendedAction {
    pub action: ScalingAction,
    pub since: Instant,
    pub is_reported: bool,
    pub why: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ScalingAction {
    Taint(Name),
    Untaint(Name),
    Terminate(Name),
    Launch(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ThresholdPolicy {
    pub groups: BTreeMap<Name, GroupMemory>,
    pub passed_over: BTreeMap<Name, Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Comparison {
    pub agreed: u64,
    pub disagreed: u64,
}
