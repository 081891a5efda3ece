//! What is stored of a node's agent.

use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Announcement, Name, Notice};
use crate::{Action, Instant, WallTime};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AgentMemory {
    pub notices: Notices,
    pub marks: Marks,
    pub has_begun: bool,
    pub planned_for: Option<Instant>,
    pub late_drain_for: Option<Instant>,
    pub last_approval: Option<Instant>,
    pub wake: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub has_had_a_notice: bool,
    pub flag: Option<bool>,
    pub last_announcement: Option<(Action, Instant)>,
    pub last_taint: Option<(Action, Instant)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notices {
    pub known: BTreeMap<Name, KnownNotice>,
    pub last_change: BTreeMap<Name, WallTime>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KnownNotice {
    pub announced: Announcement,
    pub reported: Option<Notice>,
    pub since: Instant,
    pub deadline: Option<Instant>,
    pub is_noted: bool,
    pub is_approved: bool,
    pub reboot_by: Option<Instant>,
}
