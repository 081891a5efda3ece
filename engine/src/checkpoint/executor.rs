//! What is stored of the executor.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{Name, Owner, Uid};
use crate::{ActionId, Decision, Instant, NodeRef, Reason, Span, Verdict, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ExecutorMemory {
    pub requests: Requests,
    pub removals: Tracker,
    pub drains: BTreeMap<Uid, Drain>,
    pub load_balancers: LoadBalancers,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoadBalancers {
    pub are_in_use: bool,
    pub excluded: BTreeMap<Name, Exclusion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exclusion {
    pub since: Instant,
    pub is_removal_due: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tracker {
    pub underway: BTreeMap<Uid, Removal>,
    pub results: Vec<(Instant, RemovalResult)>,
    pub totals: BTreeMap<Name, BTreeMap<Verdict, u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Removal {
    pub node: NodeRef,
    pub group: Option<Name>,
    pub since: WallTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RemovalResult {
    pub node: Name,
    pub uid: Uid,
    pub group: Option<Name>,
    pub time: WallTime,
    pub verdict: Verdict,
    pub cause: Option<Name>,
    pub pods: BTreeMap<Uid, PodResult>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Requests {
    pub issued: u64,
    pub open: BTreeMap<ActionId, Request>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Request {
    pub decision: Decision,
    pub answered: bool,
    pub sent: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub pod: Name,
    pub wave: Wave,
    pub state: State,
    pub since: Instant,
    pub refusal: Option<Name>,
    pub is_deleting: bool,
    pub owner: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    Waiting,
    Asked,
    Deferred,
    Refused,
    Accepted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub reason: Reason,
    pub mode: DrainMode,
    pub taint: Option<Name>,
    pub stage: Stage,
    pub since: Instant,
    pub evicting_since: Instant,
    pub timetable: Option<Timetable>,
    pub attempts: BTreeMap<Uid, Attempt>,
    pub volumes: BTreeSet<Name>,
    pub has_claims: bool,
    pub next_step: Option<Instant>,
    pub lets_pods_finish: bool,
    pub gone: u32,
    pub expects_pods_back: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DrainMode {
    Voluntary,
    Lenient,
    Forced(Instant),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Tainting,
    Settling,
    Evicting(Wave),
    Detaching,
    Finished,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wave {
    Regular,
    System,
    Daemons,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timetable {
    pub ends: [Instant; 3],
    pub half: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PodResult {
    pub pod: Name,
    pub timed_out: bool,
    pub error: Option<Name>,
}
