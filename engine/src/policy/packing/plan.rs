//! What goes into a plan for each group, and what comes out of it.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::headroom_target::HeadroomTarget;
use super::memory::{Depth, PlannedNode};
use super::offerings::Offerings;
use super::size::Size;
use crate::model::{Name, Price, Resources};
use crate::{Launch, NodeView, Purpose, Reason, Span};

/// What one group can add to a plan, and what it asks of the plan.
pub(super) struct GroupInput {
    pub position: usize,
    pub depth: Depth,
    pub priority: i32,
    pub price: Option<Price>,
    /// A new node in each zone. They are left out when the plan has nothing to place.
    pub templates: Arc<[NodeView]>,
    /// What a new node may turn out to be, if the templates may leave something out.
    pub possible: Arc<[NodeView]>,
    /// The free capacity of a new node.
    pub size: Size,
    /// What each starting node will be once it is usable, with the pods that it has already.
    pub starting_nodes: Vec<NodeView>,
    /// How many nodes are starting, even if the templates are left out.
    pub starting: u32,
    pub launching: u32,
    pub headroom: Option<HeadroomTarget>,
    pub may_untaint: u32,
    pub may_launch: u32,
    /// Why the group may launch no more than `may_launch`.
    pub limit: Limit,
    /// Schedulable nodes that are due to be replaced.
    pub expiring: Vec<Expiring>,
    /// Tainted nodes whose pods could be moved, and that may be untainted instead.
    pub to_consolidate: Vec<Name>,
    /// Those of `to_consolidate` that hold a pod which blocks their drain.
    pub blocked: BTreeSet<Name>,
    /// Nodes that are being replaced, and whose pods could be moved.
    pub being_replaced: Vec<Name>,
    /// Nodes that are being replaced, and may be untainted for a pod that no launch can serve.
    pub last_resort: Vec<Name>,
    pub min: u32,

    // These are for a group with instance types, which has no `templates` or `starting_nodes`.
    /// It is left out when the plan has nothing to place.
    pub types: Option<TypesInput>,
    /// These two are of all the group's machines, and are counted only if they have a cap.
    pub spending: Price,
    pub capacity: Resources,
    /// Nodes whose pods might move to cheaper capacity.
    pub dear_nodes: Vec<DearNode>,
    /// The most weight that a node can have and still suit the group's jobs.
    pub usual_node_weight: Option<i64>,
}

impl GroupInput {
    /// How many of the starting nodes the plan has as nodes of its own.
    pub(super) fn starting_in_plan(&self) -> u32 {
        if self.types.is_some() { self.starting } else { self.starting_nodes.len() as u32 }
    }

    /// The nodes for whose pods the plan is to look for other capacity.
    pub(super) fn nodes_to_empty(&self) -> impl Iterator<Item = &Name> {
        let expiring = self.expiring.iter().map(|own| &own.node);
        let dear = self.dear_nodes.iter().map(|own| &own.name);
        expiring.chain(dear).chain(&self.to_consolidate).chain(&self.being_replaced)
    }

    pub(super) fn is_backed_off(&self) -> bool {
        matches!(self.limit, Limit::BackedOff { .. })
    }
}

/// What is launched for a minimum or a headroom.
pub(super) struct Reserve {
    pub launch: Launch,
    pub free: Size,
    pub capacity: Resources,
}

/// What a group with instance types brings to a plan that may launch.
pub(super) struct TypesInput {
    pub offerings: Offerings,
    /// What each starting node and then each launching machine will be. They have no pods yet.
    pub coming: Vec<(PlannedNode, NodeView)>,
    pub reserve: Option<Reserve>,
}

/// A starting or launching node of a group of one machine shape.
#[derive(Clone, Copy, Debug)]
pub(super) struct ComingNode {
    /// In the table.
    pub index: usize,
    /// The index of the template of the zone in which it is expected.
    pub template: usize,
}

/// A node of a group with instance types that is not in service yet.
#[derive(Clone, Debug)]
pub(super) struct NewNode {
    pub planned: PlannedNode,
    /// In the table.
    pub index: usize,
    /// Set if this plan launches it.
    pub launch: Option<(Launch, Need)>,
}

#[derive(Clone)]
pub(super) struct DearNode {
    pub name: Name,
    pub price: Price,
    /// What moving its pods must save in an hour.
    pub least_saving: u64,
}

pub(super) struct Expiring {
    pub node: Name,
    /// The node has to go. Otherwise its replacement only saves money.
    pub is_too_old: bool,
    pub launches: Launches,
    pub reason: Reason,
}

/// What may be launched for an expiring node's pods.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Launches {
    Any,
    OnlySpot,
    None,
}

/// What a plan asks of one group.
#[derive(Clone, Debug, Default)]
pub(super) struct GroupPlan {
    pub untaint: Vec<(Name, Need)>,
    pub launch: u32,
    /// What the first of those launches is for.
    pub launch_for: Option<Need>,
    /// Some of the launches are for displaced pods, so none is delayed.
    pub is_urgent: bool,
    /// The weight of the pods that the plan has placed on nodes that are not there yet.
    pub waiting_weight: i64,
    /// Only the wait for ending pods keeps the group from launching.
    pub is_delayed: bool,
    /// The group that would have launched instead, had it not been backed off.
    pub fallback_for: Option<Name>,
    /// How many of the launching nodes the plan has filled.
    pub claimed: u32,
    /// The starting nodes, and then the launching ones that the plan has filled.
    pub coming: Vec<ComingNode>,
    /// What kept pods from getting a node.
    pub limit: Option<Reason>,
    /// Set if pods wait for nodes that are launching.
    pub awaited: Option<Reason>,
    /// The nodes on which the plan has placed a pod.
    pub needed: BTreeSet<Name>,
    /// Some of those may be for the successors of the jobs on an expiring node.
    pub has_successors: bool,
    /// Expiring nodes whose replacement is not there yet.
    pub unreplaced: BTreeSet<Name>,
    /// Nodes whose pods all fit on others. The flag is false while those have yet to be untainted.
    pub consolidated: Vec<(Name, bool)>,
    pub totals: Totals,
    /// The same without the consolidations, which are never a reason for a launch.
    pub totals_before_moves: Totals,
    /// How many more nodes the cap on spending allows.
    pub affordable: Option<u32>,

    // These are for a group with instance types.
    pub nodes: Vec<NewNode>,
    /// A cap on spending or resources has kept a replacement from being launched.
    pub is_capped: bool,
    pub launched_capacity: Resources,
    /// The nodes for which the plan has found cheaper capacity.
    pub too_dear: Option<(Vec<Name>, Reason)>,
}

/// What a group has once a plan is carried out.
#[derive(Clone, Debug, Default)]
pub(super) struct Totals {
    pub nodes: i64,
    /// Of those, the ones that are schedulable or will be.
    pub schedulable: i64,
    /// Counted only if the group has a headroom.
    pub free: Size,
    pub used: Size,
    /// How many of the headroom's pods would fit.
    pub headroom_pods: i64,
    /// The free capacity of one new node.
    pub per_node: Size,
}

/// What a launch or an untaint is for.
#[derive(Clone, Debug)]
pub(super) enum Need {
    Pending {
        pod: Name,
        pods: u32,
    },
    /// Pods that have to leave this node.
    Displaced {
        node: Name,
        pods: u32,
    },
    /// The load of this expiring node.
    Expiring {
        node: Name,
    },
    /// One node, to learn what the group's machines are like.
    FirstNode {
        pods: u32,
    },
    /// A minimum, a headroom, or a pod that can use no other node.
    Other(Reason),
}

impl Need {
    pub(super) fn reason(&self) -> Reason {
        match self.clone() {
            Self::Pending { pod, pods } => Reason::PodsNeedCapacity { pod, pods },
            Self::Displaced { node, pods } => Reason::PodsDisplaced { node, pods },
            Self::Expiring { node } => Reason::ReplacesOld { node },
            Self::FirstNode { pods } => Reason::FromZero { pods, wanted: 1 },
            Self::Other(reason) => reason,
        }
    }

    pub(super) fn purpose(&self) -> Purpose {
        if matches!(self, Self::Displaced { .. }) { Purpose::Urgent } else { Purpose::Routine }
    }

    /// The node whose pods need the capacity.
    pub(super) fn source_node(&self) -> Option<&Name> {
        match self {
            Self::Displaced { node, .. } | Self::Expiring { node } => Some(node),
            Self::Pending { .. } | Self::FirstNode { .. } | Self::Other(_) => None,
        }
    }
}

/// Why a group launches no further node.
#[derive(Clone, Debug)]
pub(super) enum Limit {
    /// `short` is 0 until a plan has counted the nodes that are missing.
    AtMaximum {
        size: u32,
        max: u32,
        short: u32,
    },
    BackedOff {
        remaining: Span,
        cause: Name,
    },
    SpendCapped {
        spending: Price,
        price: Price,
        cap: Price,
    },
    ResourcesCapped {
        resource: Name,
        used: i64,
        cap: i64,
    },
    OfferingsUnavailable {
        pod: Name,
        cause: Name,
    },
    /// One of `nodes` that are on their way will show whether the pod fits the group's machines.
    AwaitsFirstNode {
        pod: Name,
        nodes: u32,
    },
}

impl Limit {
    pub(super) fn reason(self) -> Reason {
        match self {
            Self::AtMaximum { size, max, short } => Reason::AtMaximum { size, max, short },
            Self::BackedOff { remaining, cause } => {
                Reason::GroupBackedOff { remaining_ms: remaining, cause }
            }
            Self::SpendCapped { spending, price, cap } => {
                Reason::SpendCapped { spending, price, cap }
            }
            Self::ResourcesCapped { resource, used, cap } => {
                Reason::ResourcesCapped { resource, used, cap }
            }
            Self::OfferingsUnavailable { pod, cause } => {
                Reason::OfferingsUnavailable { pod, cause }
            }
            Self::AwaitsFirstNode { pod, nodes } => Reason::AwaitsNodes { pod, launching: nodes },
        }
    }
}
