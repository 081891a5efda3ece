//! What the policy remembers. A new leader can do without all of it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::patience::{Turnover, WaitBudget};
use crate::model::{Name, NodeTemplate, Uid};
use crate::{Instant, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PackingMemory {
    pub(super) next_check: Option<Instant>,
    pub(super) next_plan: Option<Instant>,
    /// A plan that is dropped if the new pods have been scheduled by then.
    pub(super) arrivals_due: Option<Instant>,
    pub(super) next_review: Option<Instant>,
    pub(super) rests_until: Instant,
    pub(super) last_review: Instant,
    /// Of a pending pod.
    pub(super) last_arrival: Option<Instant>,
    pub(super) wait_budget: WaitBudget,
    /// By the first of some pods that are alike.
    pub(super) doubts: BTreeMap<Uid, Doubt>,
    /// The unserved pods that have been told of.
    pub(super) told: BTreeSet<Name>,
    /// Attachments that have begun to fail, and have not been told of.
    pub(super) stuck: BTreeSet<Name>,
    /// Those in force, as `group/name`.
    pub schedules: Vec<Name>,
    /// Pending pods that got no node, and that a group with thresholds may serve instead.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub left_to_thresholds: BTreeSet<Uid>,
}

impl PackingMemory {
    pub(crate) fn wake(&self) -> Option<Instant> {
        [self.next_check, self.next_plan, self.arrivals_due, self.next_review]
            .into_iter()
            .flatten()
            .min()
    }
}

/// Signs that what we make of a pod is not what the scheduler or the cloud does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Doubt {
    /// It has seemed to fit an open node ever since.
    pub has_room_since: Option<Instant>,
    /// New nodes that took no pod, and that it does not fit.
    pub wasted: BTreeSet<Name>,
    /// It is to move from its node, and so is only in some plans.
    pub is_running: bool,
    /// It fits only some of the group's zones, which further launches will get to.
    pub needs_a_zone: bool,
    /// Nothing is done for it until then, for this cause.
    pub shunned: Option<(Instant, Name)>,
    pub shuns: u32,
    /// The nodes that were launched for it in vain before those in `wasted`, and in how many rounds.
    pub wasted_earlier: u32,
    pub wasted_rounds: u32,
}

/// How a group's purchases have gone, and what they bring.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Supply {
    /// From a usable node, with when that was born.
    pub(super) learned: Option<(NodeTemplate, Instant)>,
    pub(super) must_relearn: bool,
    /// Its taints are those of one node that was admitted late, and may have been a person's.
    pub(super) has_doubtful_taints: bool,
    pub(super) zones: BTreeSet<Name>,
    /// What the config or the cloud says of its machines, and since when.
    pub(super) described: Option<(NodeTemplate, Instant)>,
    pub(super) back_off: Option<(Instant, Name)>,
    /// Back-offs, and bad nodes, since a node was last admitted.
    pub(super) strikes: u32,
    pub(super) bad_nodes: u32,
    /// Since when the cloud has launched less than it was asked for.
    pub(super) short_since: Option<Instant>,
    /// The failed launches that have been counted, and from when each may be terminated.
    pub(super) unjoined: BTreeMap<Name, Instant>,
    /// Whether `most_launches_failed` has been reported, and still holds.
    pub(super) keeps_failed_launches: bool,
    /// The group that its last purchase would have come from, had that not been backed off.
    pub(super) stands_in_for: Option<Name>,
    pub(super) last_hold: Option<Name>,
    /// Since when a purchase has been called for, and not made.
    pub(super) put_off_since: Option<Instant>,
    pub(super) turnover: Turnover,
}

/// The policy's part of a node's record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeUse {
    pub(super) admitted: Option<Instant>,
    /// When its admission timeout began, if it is known not to have been usable before.
    pub(super) starting_since: Option<Instant>,
    /// The keys of the taints that it has had ever since. Any other is no part of its kind.
    pub(super) native_taints: Vec<Name>,
    /// Or since when it has last been wanted as a reserve.
    pub(super) empty_since: Option<Instant>,
    pub(super) has_served: bool,
    pub(super) last_bound: Option<Instant>,
    pub(super) stays_open_until: Instant,
    /// It is not to be reopened.
    pub(super) is_retired: bool,
    /// It is retired though nothing is wrong with it, so it may be reopened as a last resort.
    pub(super) is_sound: bool,
    /// It has been, and is not retired again before then.
    pub(super) reprieved_until: Instant,
    pub(super) stands_in_for: Option<Name>,
    /// Its pods could not be moved, and are not tried elsewhere again before then.
    pub(super) next_move: Instant,
    /// How often nodes have been launched or untainted for its pods, which are still on it.
    pub(super) move_attempts: u32,
    /// When its start-up taint may again be asked to go.
    pub(super) next_untaint: Instant,
}

impl NodeUse {
    pub(crate) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    /// It has been given a pod lately, so its pods are likely to have successors.
    pub(super) fn is_lively(&self, now: Instant) -> bool {
        self.last_bound.is_some_and(|bound| now < bound + Span::from_secs(10 * 60))
    }

    /// Somebody has opened the node.
    pub(crate) fn unretire(&mut self) {
        self.is_retired = false;
    }
}
