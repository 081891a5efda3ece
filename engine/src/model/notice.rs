//! Termination notices: a cloud's warning that it will interrupt a machine.

use serde::{Deserialize, Serialize};

use super::Name;
use crate::{Span, WallTime};

/// A notice as a metadata server reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The same at every poll, and unique within its source.
    pub id: Name,
    pub kind: NoticeKind,
    pub due: Due,
    /// The cloud waits to be told that the node is drained.
    pub awaits_approval: bool,
    /// The cloud keeps listing the notice after the reboot that it announced.
    pub lingers: bool,
    /// The longer time that replaces that of [`Due::Within`] on a node with accelerators.
    pub with_accelerators: Option<Span>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// A spot machine will be reclaimed. Its cloud group counts it until then.
    #[default]
    Preemption,
    /// The machine is stopped, rebooted or moved, and may come back.
    Maintenance,
    /// The machine's cloud group has already decided to terminate it.
    Termination,
    /// A rebalance recommendation: a preemption has become likely.
    Rebalance,
    /// The machine will be paused for a few seconds.
    Freeze,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Due {
    #[default]
    Unknown,
    At(WallTime),
    /// This long after the notice is first seen.
    Within(Span),
}

impl NoticeKind {
    pub fn code(self) -> &'static str {
        self.into()
    }
}

/// A notice as the node's agent has written it on the Node. The controller reads it, and so does
/// the agent after a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Announcement {
    pub source: Name,
    pub id: Name,
    pub kind: NoticeKind,
    pub urgency: Urgency,
    pub since: WallTime,
    pub deadline: Option<WallTime>,
    /// The machine's boot id when the notice was last seen to be imminent.
    pub boot_id: Name,
    pub drained: bool,
    /// Set before the reboot, so that the node is rebooted only once.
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
    /// The cloud still lists the notice, but the event has happened or expired.
    Over,
    #[default]
    Distant,
    /// The node is tainted and replaced, but no disruption budget or protection is overridden.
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
