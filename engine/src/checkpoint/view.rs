//! What is stored of node groups, cloud groups and evictions.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Instant;
use crate::model::{CloudGroup, Name, Offering, Pod};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CloudGroupState {
    pub reported: Arc<CloudGroup>,
    pub desired: u32,
    pub unanswered_writes: u32,
    pub unfilled_scale_ups: u32,
    pub unjoined: Option<(u32, Instant)>,
    pub given_up: u32,
    pub unjoined_since: BTreeMap<Name, Instant>,
    pub next_termination: Instant,
    pub requested: Option<BTreeMap<Name, RequestedLaunch>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RequestedLaunch {
    pub offering: Offering,
    pub count: u32,
    pub shown: u32,
    pub is_done: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecentEviction {
    pub pod: Arc<Pod>,
    pub at: Instant,
    pub replaced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupRecord {
    pub last_scale_up: Option<Instant>,
    pub delta: i64,
    pub usual_daemons: BTreeSet<Name>,
    pub foreign_machines: u32,
}
