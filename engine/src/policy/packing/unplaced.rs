//! The pods for which a plan has found no node.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::plan::Limit;
use crate::model::{Name, NodeRules, Pod, Shared, Uid};

/// No plan reports more unschedulable batches than this.
pub(super) const MOST_UNSCHEDULABLE: usize = 20;

pub(super) type CountByRules = BTreeMap<Shared<NodeRules>, usize>;

/// Why a pod has no node.
pub(super) enum Shortfall {
    /// The group with this index among the inputs would have launched, but for a limit.
    Limited(usize, Limit),
    Unschedulable(Name),
}

impl Shortfall {
    pub(super) fn awaits_first_node(&self) -> bool {
        matches!(self, Self::Limited(_, Limit::AwaitsFirstNode { .. }))
    }
}

/// Pods that fit no node, and for which none is launched.
pub(super) struct Unschedulable {
    /// The first of them, as `namespace/name`.
    pub pod: Name,
    pub pods: u32,
    pub cause: Name,
}

#[derive(Default)]
pub(super) struct UnplacedPods {
    /// The shapes that are carried over are not among them.
    pub to_report: Vec<Unschedulable>,
    /// How many pending pods fit no node.
    pub unschedulable_pods: CountByRules,
    /// Pending pods that got no node, and that a group with another policy may serve instead.
    pub released_pods: BTreeSet<Uid>,
}

impl UnplacedPods {
    pub(super) fn count_unschedulable(&mut self, first: &Pod, pods: u32) {
        *self.unschedulable_pods.entry(first.shape.rules.nodes.clone()).or_default() +=
            pods as usize;
    }
}
