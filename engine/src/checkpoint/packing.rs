//! What is stored of the `packing` policy.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::history::{History, PodFlow};
use crate::model::{Name, NodeTemplate, Offering, Uid};
use crate::{Instant, Reason, Span};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PackingMemory {
    pub timers: Timers,
    pub groups: BTreeMap<Name, GroupMemory>,
    pub nodes: BTreeMap<Name, NodeMemory>,
    pub last_arrival: Option<Instant>,
    pub waiting: BTreeMap<Uid, Instant>,
    pub pod_back_offs: BTreeMap<Uid, PodBackOff>,
    pub reported_unschedulable: BTreeSet<Name>,
    pub failing_attachments: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timers {
    pub of_all: RoundTimes,
    pub by_group: BTreeMap<Name, RoundTimes>,
    pub next_of_any_group: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RoundTimes {
    pub next_check: Option<Instant>,
    pub next_plan_for_pods: Option<Instant>,
    pub next_plan: Option<Instant>,
    pub next_review: Option<Instant>,
    pub last_review: Instant,
    #[serde(default, rename = "plan_stands_until")]
    pub no_plan_before: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PodBackOff {
    pub fits_since: Option<Instant>,
    pub times_not_scheduled: u32,
    pub wasted_nodes: BTreeSet<Name>,
    pub wasted_earlier: u32,
    pub wasted_rounds: u32,
    pub is_running: bool,
    pub needs_a_zone: bool,
    pub until: Option<(Instant, Name)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupMemory {
    pub learned: Option<(NodeTemplate, Instant)>,
    pub must_relearn: bool,
    pub has_unconfirmed_taints: bool,
    pub zones: BTreeSet<Name>,
    pub described: Option<(NodeTemplate, Instant)>,
    pub back_off: Option<(Instant, Name)>,
    pub back_offs: u32,
    pub bad_nodes: u32,
    pub short_since: Option<Instant>,
    pub failed_launches: BTreeMap<Name, Instant>,
    pub keeps_failed_launches: bool,
    pub fallback_for: Option<Name>,
    pub last_hold: Option<Name>,
    pub delayed_since: Option<Instant>,
    pub turnover: PodFlow,
    #[serde(default)]
    pub carried: Option<CarriedPlan>,
    pub history: Option<History>,
    pub types: Option<TypesMemory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CarriedPlan {
    pub shapes: BTreeMap<Uid, CarriedShape>,
    pub nodes: Vec<CarriedNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CarriedNode {
    pub template: usize,
    pub rank: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CarriedShape {
    pub newest: Uid,
    pub pods: u32,
    pub reservations: Vec<Reservation>,
    pub shortfall: Option<CarriedShortfall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub group: usize,
    pub node: usize,
    pub pods: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CarriedShortfall {
    Unschedulable,
    Limited(LimitedGroups),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LimitedGroups {
    pub preferred: usize,
    pub short: u32,
    pub all: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TypesMemory {
    pub observed: BTreeMap<Name, Arc<NodeTemplate>>,
    pub has_startup_taint: Option<bool>,
    pub planned: Vec<PlannedNode>,
    pub opening: BTreeMap<Name, Option<Instant>>,
    #[serde(default)]
    pub cleared_nominations: BTreeSet<Uid>,
    pub back_offs: Vec<OfferingBackOff>,
    pub no_spot_before: Instant,
    pub failures: u32,
    pub counted_failures: Vec<Name>,
    pub too_dear: BTreeMap<Name, (Instant, Reason)>,
    pub next_search_for_cheaper: Instant,
    #[serde(default)]
    pub overpriced: BTreeMap<Name, (Name, u32)>,
    #[serde(default)]
    pub must_compare_prices: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PlannedNode {
    pub offering: Offering,
    pub node: Option<Name>,
    pub pods: Vec<Uid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OfferingBackOff {
    pub offering: Offering,
    pub until: Instant,
    pub times: u32,
    pub cause: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeMemory {
    pub starting_since: Option<Instant>,
    pub next_untaint: Instant,
    pub native_taints: Vec<Name>,
    pub empty_since: Option<Instant>,
    pub has_had_pods: bool,
    pub last_bound: Option<Instant>,
    pub no_taint_before: Instant,
    pub is_replaced_while_healthy: bool,
    pub no_rotation_before: Instant,
    pub fallback_for: Option<Name>,
    pub next_move: Instant,
    pub move_attempts: u32,
    pub time_to_empty: Option<Span>,
    pub kept_until: Option<Instant>,
}
