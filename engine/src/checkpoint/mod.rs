//! What a journal stores of an engine: plain data, apart from the engine's private types.
//!
//! These types are a file format, so their names and fields follow the rules in the journal crate's
//! docs. Each mirrors a private type, which documents the fields and has a `stored_as!` beside it.
//! The private type can then be renamed or rearranged, and only that conversion changes.

pub(crate) mod agent;
mod convert;
pub(crate) mod executor;
pub(crate) mod history;
pub(crate) mod lifecycle;
pub(crate) mod packing;
pub(crate) mod rollout;
pub(crate) mod threshold;
pub(crate) mod view;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

pub(crate) use self::convert::{Store, stored_as};
use crate::model::{Name, Object, Uid};
use crate::{Config, Instant};

/// The version of all that journals and recordings store. The journal crate says when to raise it.
pub const FORMAT_VERSION: u32 = 2;

/// The objects that an engine has seen and its memory, never its indexes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub objects: Vec<Object>,
    pub memory: Memory,
}

/// All that cannot be worked out again from the objects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub(crate) config: Arc<Config>,
    pub(crate) is_view_complete: bool,
    pub(crate) last_scan: Option<Instant>,
    pub(crate) next_scan: Option<Instant>,
    pub(crate) next_step: Option<Instant>,
    pub(crate) records: BTreeMap<Name, lifecycle::NodeRecord>,
    pub(crate) group_records: BTreeMap<Name, view::GroupRecord>,
    pub(crate) clouds: BTreeMap<Name, view::CloudGroupState>,
    pub(crate) machines: BTreeMap<Name, BTreeSet<Name>>,
    pub(crate) schedules: Vec<Name>,
    pub(crate) evictions: BTreeMap<Name, Vec<view::RecentEviction>>,
    pub(crate) released_pods: BTreeSet<Uid>,
    pub(crate) rollouts: rollout::RolloutMemory,
    pub(crate) executor: executor::ExecutorMemory,
    pub(crate) agent: agent::AgentMemory,
    pub(crate) threshold: threshold::ThresholdPolicy,
    pub(crate) packing: packing::PackingMemory,
}
