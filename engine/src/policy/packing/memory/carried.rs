//! What a plan has done for the shapes of pending pods, which later plans keep until an event touches them.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::checkpoint::{self, stored_as};
use crate::model::Uid;

/// One group's part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CarriedPlan {
    /// Those for which this is the first group, by their oldest pods.
    pub shapes: BTreeMap<Uid, CarriedShape>,
    /// The nodes that were not usable yet, the starting ones first. Empty for a group with instance types.
    pub nodes: Vec<CarriedNode>,
}
stored_as!(struct CarriedPlan => checkpoint::packing::CarriedPlan { shapes, nodes });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CarriedNode {
    /// The index of the template of the zone in which the node was expected.
    pub template: usize,
    /// Among the nodes of all the plan's groups, the highest was filled first.
    pub rank: i64,
}
stored_as!(struct CarriedNode => checkpoint::packing::CarriedNode { template, rank });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CarriedShape {
    /// While this and the count are the same, so are the pods.
    pub newest: Uid,
    pub pods: u32,
    pub reservations: Vec<Reservation>,
    /// Why the pods beyond those have no node.
    pub shortfall: Option<CarriedShortfall>,
}
stored_as!(struct CarriedShape => checkpoint::packing::CarriedShape {
    newest, pods, reservations, shortfall,
});

/// Capacity for some of a shape's pods on a node that is not usable yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reservation {
    /// The group's position.
    pub group: usize,
    /// Among the group's [`CarriedPlan::nodes`].
    pub node: usize,
    pub pods: u32,
}
stored_as!(struct Reservation => checkpoint::packing::Reservation { group, node, pods });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CarriedShortfall {
    Unschedulable,
    Limited(LimitedGroups),
}
stored_as!(enum CarriedShortfall => checkpoint::packing::CarriedShortfall {
    Unschedulable, Limited(groups),
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LimitedGroups {
    /// The position of the group that would have launched.
    pub preferred: usize,
    /// How many more nodes it would have launched.
    pub short: u32,
    /// The positions of all groups that could launch no more.
    pub all: Vec<usize>,
}
stored_as!(struct LimitedGroups => checkpoint::packing::LimitedGroups { preferred, short, all });
