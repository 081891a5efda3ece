//! What is stored of each node.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{Drivers, Name, NoticeKind, Uid, Urgency};
use crate::{ActionId, Instant, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Interruption {
    pub kind: NoticeKind,
    pub urgency: Urgency,
    pub deadline: Option<Instant>,
    pub wall_deadline: Option<WallTime>,
    pub is_drained: bool,
    pub is_being_rebalanced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub uid: Uid,
    pub created: WallTime,
    pub born: Instant,
    pub cloud_group: Option<Name>,
    pub drivers: Drivers,
    pub health: Health,
    pub interruption: Option<Interruption>,
    pub attempts: Attempts,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Health {
    pub unready_since: Option<Instant>,
    pub is_down: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempts {
    pub last_refusal: Option<Instant>,
    pub last_hold: Option<Name>,
    pub back_off: Option<BackOff>,
    pub delayed_since: Option<Instant>,
    pub pods_bound_during_drain: Vec<Uid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BackOff {
    pub failures: u32,
    pub until: Instant,
    pub cause: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub awaits_device: bool,
    pub admitted: Option<Instant>,
    pub taint: Option<ScaleDownTaint>,
    pub is_being_replaced: bool,
    pub lacks_capacity_for_daemon: bool,
    pub is_draining: bool,
    pub requested: Option<(ActionId, NodeChange)>,
    pub dry_mode_change: Option<NodeChange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScaleDownTaint {
    pub value: Name,
    pub since: Option<Instant>,
    pub has_no_deadline: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NodeChange {
    Taint(ScaleDownTaint),
    Untaint,
    RemoveDrainTaint,
    Terminate,
}
