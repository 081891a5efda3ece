//! What the policy remembers. A new leader can do without all of it.

mod carried;
mod instance_types;
mod timers;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

pub(super) use carried::{
    CarriedNode, CarriedPlan, CarriedShape, CarriedShortfall, LimitedGroups, Reservation,
};
pub(super) use instance_types::{OfferingBackOff, PlannedNode, TypesMemory};
pub(super) use timers::{Depth, Timers};

use super::history::{History, PodFlow, Timing};
use super::size::Size;
use crate::checkpoint::{self, stored_as};
use crate::lookup::Lookup;
use crate::model::{Name, NodeTemplate, Uid};
use crate::{Config, Instant, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PackingMemory {
    pub timers: Timers,
    pub groups: BTreeMap<Name, GroupMemory>,
    pub nodes: Lookup<Name, NodeMemory>,
    /// When the last pending pod was created.
    pub last_arrival: Option<Instant>,
    /// Since when each new pod has been pending, or bound and not yet running.
    pub waiting: Lookup<Uid, Instant>,
    /// By the first pod of each batch.
    pub pod_back_offs: BTreeMap<Uid, PodBackOff>,
    /// The unschedulable pods that a note has reported, as `namespace/name`.
    pub reported_unschedulable: BTreeSet<Name>,
    /// The VolumeAttachments that have begun to fail, and that no note has reported yet.
    pub failing_attachments: BTreeSet<Name>,
}
stored_as!(struct PackingMemory => checkpoint::packing::PackingMemory {
    timers, groups, nodes, last_arrival, waiting, pod_back_offs, reported_unschedulable,
    failing_attachments,
});

impl PackingMemory {
    /// Of the group at `position`, whose pods request what is `used`. `None` before its first round.
    pub(super) fn timing<'a>(
        &'a self,
        config: &'a Config,
        position: usize,
        used: Size,
        now: Instant,
    ) -> Option<Timing<'a>> {
        let group = &config.groups[position];
        let history = &self.groups.get(&group.name)?.history;
        Some(Timing { history, config, packing: group.packing()?, used, now })
    }

    pub(super) fn forget_plan_of(&mut self, group: &Name) {
        if let Some(own) = self.groups.get_mut(group) {
            own.carried = None;
        }
    }

    pub(super) fn forget_plans(&mut self) {
        for own in self.groups.values_mut() {
            own.carried = None;
        }
    }

    pub(super) fn node(&self, name: &Name) -> &NodeMemory {
        static EMPTY: NodeMemory = NodeMemory::EMPTY;
        self.nodes.get(name).unwrap_or(&EMPTY)
    }

    pub(super) fn node_mut(&mut self, name: &Name) -> &mut NodeMemory {
        self.nodes.get_or_insert_with(name.clone(), || NodeMemory::EMPTY)
    }
}

/// Signs that the scheduler or the cloud does not treat a pod as the plan expects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodBackOff {
    /// Since when the pod has seemed to fit an existing node, and has stayed Pending.
    pub fits_since: Option<Instant>,
    /// How often the pod has been backed off for that.
    pub times_not_scheduled: u32,
    /// New nodes that took no pod, and that this pod does not fit.
    pub wasted_nodes: BTreeSet<Name>,
    /// How many nodes were wasted before those in `wasted_nodes`.
    pub wasted_earlier: u32,
    /// How often the pod has been backed off for wasted nodes.
    pub wasted_rounds: u32,
    /// The pod is to move from its node, and so is only in some plans.
    pub is_running: bool,
    /// The pod fits only some of the group's zones, which further launches will reach.
    pub needs_a_zone: bool,
    /// Nothing is done for the pod until then, for this cause.
    pub until: Option<(Instant, Name)>,
}
stored_as!(struct PodBackOff => checkpoint::packing::PodBackOff {
    fits_since, times_not_scheduled, wasted_nodes, wasted_earlier, wasted_rounds, is_running,
    needs_a_zone, until,
});

/// What a group's nodes are like, and how its launches have gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupMemory {
    /// The template from a usable node, with when that node was created.
    pub learned: Option<(NodeTemplate, Instant)>,
    pub must_relearn: bool,
    /// The learned taints are those of one node that was admitted late, and may be a person's.
    pub has_unconfirmed_taints: bool,
    /// The zones in which the group's nodes have been seen.
    pub zones: BTreeSet<Name>,
    /// What the config or the cloud says of the group's machines, and since when.
    pub described: Option<(NodeTemplate, Instant)>,
    /// The group launches nothing until then, for this cause.
    pub back_off: Option<(Instant, Name)>,
    /// The back-offs since a new node was last admitted.
    pub back_offs: u32,
    /// The nodes that never joined or never became usable, since a new node was last admitted.
    pub bad_nodes: u32,
    /// Since when the cloud has launched less than it was asked for.
    pub short_since: Option<Instant>,
    /// The failed launches that have been counted, and from when each may be terminated.
    pub failed_launches: BTreeMap<Name, Instant>,
    /// Whether `most_launches_failed` has been reported, and still holds.
    pub keeps_failed_launches: bool,
    /// The group that the last launch would have been in, had that group not been backed off.
    pub fallback_for: Option<Name>,
    /// The reason code of the last plan's hold.
    pub last_hold: Option<Name>,
    /// Since when a launch that pods need has been delayed.
    pub delayed_since: Option<Instant>,
    /// The pods that have left the group's nodes.
    pub turnover: PodFlow,
    /// `None` once an event has touched the whole group, so that its next plan starts afresh.
    pub carried: Option<CarriedPlan>,
    pub history: Box<History>,
    pub types: Box<TypesMemory>,
}
stored_as!(struct GroupMemory => checkpoint::packing::GroupMemory {
    learned, must_relearn, has_unconfirmed_taints, zones, described, back_off, back_offs, bad_nodes,
    short_since, failed_launches, keeps_failed_launches, fallback_for, last_hold, delayed_since,
    turnover, carried, history, types,
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeMemory {
    /// When the node's admission timeout began, if it is known not to have been usable before.
    pub starting_since: Option<Instant>,
    /// When the removal of the node's start-up taint may be requested again.
    pub next_untaint: Instant,
    /// The keys of the taints that the node has had since its admission. Any other taint says
    /// nothing of the group's next node.
    pub native_taints: Vec<Name>,
    /// Since when the node has been empty, or since it was last kept for a minimum or a headroom.
    pub empty_since: Option<Instant>,
    pub has_had_pods: bool,
    /// When a pod was last bound to the node.
    pub last_bound: Option<Instant>,
    pub no_taint_before: Instant,
    /// The node is being replaced although it works, so it may be untainted as a last resort.
    pub is_replaced_while_healthy: bool,
    /// Rotation skips the node until then, because it was untainted for a pending pod, or because
    /// moving its pods keeps failing.
    pub no_rotation_before: Instant,
    /// The node was launched in place of one of this group, which was backed off.
    pub fallback_for: Option<Name>,
    /// The node's pods could not be moved, and that is not tried again before then.
    pub next_move: Instant,
    /// How often nodes have been launched or untainted for the pods that are still on this node.
    pub move_attempts: u32,
    /// How long the node's jobs are likely to run. `None` until that is next estimated.
    pub time_to_empty: Option<Span>,
    /// Until then, the empty node awaits the successors of jobs on a node that is being replaced.
    pub kept_until: Option<Instant>,
}
stored_as!(struct NodeMemory => checkpoint::packing::NodeMemory {
    starting_since, next_untaint, native_taints, empty_since, has_had_pods, last_bound,
    no_taint_before, is_replaced_while_healthy, no_rotation_before, fallback_for, next_move,
    move_attempts, time_to_empty, kept_until,
});

impl NodeMemory {
    pub(super) const EMPTY: Self = Self {
        starting_since: None,
        next_untaint: Instant::ZERO,
        native_taints: Vec::new(),
        empty_since: None,
        has_had_pods: false,
        last_bound: None,
        no_taint_before: Instant::ZERO,
        is_replaced_while_healthy: false,
        no_rotation_before: Instant::ZERO,
        fallback_for: None,
        next_move: Instant::ZERO,
        move_attempts: 0,
        time_to_empty: None,
        kept_until: None,
    };

    /// If a pod was bound to the node lately, its pods are likely to have successors.
    pub(super) fn has_recent_binding(&self, now: Instant) -> bool {
        self.last_bound.is_some_and(|bound| now < bound + Span::from_secs(10 * 60))
    }
}
