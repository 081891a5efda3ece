//! Word from a cloud that it will take a machine away.

use serde::{Deserialize, Serialize};

use super::Name;
use crate::{Span, WallTime};

/// As a metadata server tells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The same at every poll, and unique within its source.
    pub id: Name,
    pub kind: NoticeKind,
    pub due: Due,
    /// The cloud waits to be told that the node is drained.
    pub awaits_approval: bool,
    /// The cloud goes on listing it after the reboot that it announced.
    pub lingers: bool,
    /// The longer time that takes the place of [`Due::Within`]'s on a node with accelerators.
    pub with_accelerators: Option<Span>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// A spot machine is reclaimed. Its group counts it until then.
    #[default]
    Preemption,
    /// The machine is stopped, rebooted or moved, and may come back.
    Maintenance,
    /// Its group has let it go already.
    Termination,
    /// Advice that a preemption has become likely.
    Rebalance,
    /// A pause of seconds.
    Freeze,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Due {
    #[default]
    Unknown,
    At(WallTime),
    /// This long after it is first heard of.
    Within(Span),
}

impl NoticeKind {
    pub fn code(self) -> &'static str {
        self.into()
    }
}

/// A notice as the node's agent has written it on the Node: for the controller, and for itself
/// after a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Announcement {
    pub source: Name,
    pub id: Name,
    pub kind: NoticeKind,
    pub urgency: Urgency,
    pub since: WallTime,
    pub deadline: Option<WallTime>,
    /// The machine's, when the notice was last found imminent.
    pub boot_id: Name,
    pub drained: bool,
    /// Set before the reboot, so that it happens once.
    pub rebooted: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Urgency {
    /// The cloud still lists it, but it has happened or run out.
    Over,
    #[default]
    Distant,
    /// The node is closed and replaced, but no budget or protection is overridden.
    Advisory,
    Imminent,
}

impl Announcement {
    pub(crate) fn predates_boot(&self, boot_id: &Name) -> bool {
        !self.boot_id.is_empty() && !boot_id.is_empty() && self.boot_id != *boot_id
    }
}

impl Urgency {
    pub fn code(self) -> &'static str {
        self.into()
    }
}
