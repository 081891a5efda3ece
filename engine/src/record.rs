//! The one record of each node, which all concerns share.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{
    DRAINING_TAINT, Drivers, FORCED_TAINT, Name, Node, NoticeKind, PACKING_STAMP, SCALE_DOWN_TAINT,
    Uid, Urgency, stamp_time,
};
use crate::scaling::NodeUse;
use crate::{ActionId, Instant, NoticeConfig, Now, WallTime};

/// Where a node stands for scaling. Escalator calls the first two untainted and tainted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    Closed,
    Forced,
    Cordoned,
    Draining,
    /// Under a notice, so no room for anything.
    Doomed,
    Removing,
}

/// What the engine remembers of a node, beyond what the Node object says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub uid: Uid,
    /// Orders nodes by age.
    pub created: WallTime,
    /// `created` on the monotonic clock, for waits.
    pub born: Instant,
    pub unready_since: Option<Instant>,
    /// The closing taint, as last seen in the cluster.
    pub mark: Option<Mark>,
    /// A change that was asked for and is not yet seen. No other is asked for meanwhile.
    pub expected: Option<(ActionId, Change)>,
    /// The last change that dry mode pretended to make.
    pub pretended: Option<Change>,
    /// As last known. A restarting driver drops out of the CSINode, but its limit still holds.
    pub drivers: Drivers,
    pub last_failure: Option<Instant>,
    /// The code of the last hold reported, so that each is reported once.
    pub last_hold: Option<Name>,
    /// Whether the tracker has a drain for it.
    #[serde(default)]
    pub is_draining: bool,
    #[serde(default)]
    pub doom: Option<Doom>,
    #[serde(default)]
    pub setback: Option<Setback>,
    /// When an annotation first delayed its removal.
    #[serde(default)]
    pub delayed_since: Option<Instant>,
    /// It was closed for having no room for a daemon, and is not to be reopened.
    #[serde(default)]
    pub is_full: bool,
    #[serde(default, skip_serializing_if = "NodeUse::is_unused")]
    pub usage: NodeUse,
    /// The cloud group that last listed its provider id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_group: Option<Name>,
    /// It has been NotReady for so long that thresholds count it as no capacity.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub is_down: bool,
    /// It is new and lacks a resource that pods need, so thresholds count it as launching.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub awaits_device: bool,
    /// Pods that landed during a drain, past its taint. Their replacements would too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_past_the_taint: Vec<Uid>,
    /// When a scale-down last passed over it, since one of its pods fitted no other node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_over: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doom {
    pub kind: NoticeKind,
    pub urgency: Urgency,
    pub deadline: Option<Instant>,
    /// `deadline` as the Node has it.
    stamp: Option<WallTime>,
    pub drained: bool,
    /// The cloud has advised a rebalance, and launches the replacement by itself.
    #[serde(default)]
    is_being_rebalanced: bool,
}

impl Doom {
    /// Whether the node no longer fills a place in its cloud group's desired size.
    pub(crate) fn is_replaced_by_the_cloud(&self) -> bool {
        self.kind == NoticeKind::Termination || self.is_being_rebalanced
    }
}

/// Removals or drains that have failed in a row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setback {
    pub count: u32,
    pub until: Instant,
    pub cause: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub value: Name,
    /// `None` if the value is not a time.
    pub since: Option<Instant>,
    /// It was set under `packing`, which has no hard deadline, so none may be counted from it.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    pub is_packings: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Close(Mark),
    Reopen,
    Remove,
    Undrain,
}

impl Mark {
    pub(crate) fn read(value: &Name, now: Now) -> Self {
        Self {
            value: value.clone(),
            since: stamp_time(value).map(|stamp| now.instant_of(stamp)),
            is_packings: value.starts_with(PACKING_STAMP),
        }
    }
}

impl NodeRecord {
    pub(crate) fn new(node: &Node, now: Now) -> Self {
        let created = node.created.unwrap_or(now.wall);
        // With no time on its condition, a node that is first seen unready has never been Ready.
        let unready_since = (!node.ready).then(|| node.ready_changed.unwrap_or(created));
        let mut record = Self {
            uid: node.uid.clone(),
            created,
            born: now.instant_of(created),
            unready_since: unready_since.map(|since| now.instant_of(since)),
            mark: None,
            expected: None,
            pretended: None,
            drivers: Drivers::new(),
            last_failure: None,
            last_hold: None,
            is_draining: false,
            doom: None,
            setback: None,
            delayed_since: None,
            is_full: false,
            usage: NodeUse::default(),
            cloud_group: None,
            is_down: false,
            awaits_device: false,
            pods_past_the_taint: Vec::new(),
            passed_over: None,
        };
        record.observe(node, now);
        record
    }

    pub(crate) fn observe(&mut self, node: &Node, now: Now) {
        self.unready_since = (!node.ready).then(|| self.unready_since.unwrap_or(now.instant));
        self.is_down &= !node.ready;
        let value = node.taint(SCALE_DOWN_TAINT).map(|taint| &taint.value);
        if value != self.mark.as_ref().map(|mark| &mark.value) {
            self.mark = value.map(|value| self.read_mark(value, now));
            (self.last_hold, self.delayed_since) = (None, None);
            if value.is_none() {
                self.is_full = false;
                self.usage.unretire();
            }
        }
        let arrived = match &self.expected {
            Some((_, Change::Close(own))) => self
                .mark
                .as_ref()
                .is_some_and(|mark| mark.since.is_some() && mark.is_packings == own.is_packings),
            Some((_, Change::Reopen)) => self.mark.is_none(),
            Some((_, Change::Undrain)) => node.taint(DRAINING_TAINT).is_none(),
            Some((_, Change::Remove)) | None => false,
        };
        if arrived {
            self.expected = None;
        }
    }

    pub(crate) fn heed_notices(
        &mut self,
        node: &Node,
        config: &NoticeConfig,
        replaces_on_advice: bool,
        now: Now,
    ) {
        let notice =
            node.termination_notice().filter(|_| config.enabled && config.early_replacement);
        let earlier = self.doom.take();
        self.doom = notice.map(|notice| Doom {
            kind: notice.kind,
            urgency: notice.urgency,
            // The preemption that follows the advice has its replacement already.
            is_being_rebalanced: replaces_on_advice
                && node.notices.iter().any(|own| {
                    own.kind == NoticeKind::Rebalance && own.urgency >= Urgency::Advisory
                }),
            deadline: match earlier {
                Some(earlier) if earlier.stamp == notice.deadline => earlier.deadline,
                _ => notice.deadline.map(|deadline| now.instant_at(deadline)),
            },
            stamp: notice.deadline,
            drained: notice.drained,
        });
    }

    fn read_mark(&self, value: &Name, now: Now) -> Mark {
        match &self.expected {
            Some((_, Change::Close(own))) if own.value == *value => own.clone(),
            _ => Mark::read(value, now),
        }
    }

    pub(crate) fn is_being_removed(&self) -> bool {
        matches!(self.expected, Some((_, Change::Remove)))
    }

    /// In dry mode, real taints and cordons are disregarded.
    pub(crate) fn phase(&self, node: &Node, dry_mode: bool) -> Phase {
        let change = match dry_mode {
            true => Some(self.pretended.as_ref().unwrap_or(&Change::Reopen)),
            false => self.expected.as_ref().map(|(_, change)| change),
        };
        match change {
            Some(Change::Remove) => Phase::Removing,
            _ if !dry_mode && (self.is_draining || node.taint(DRAINING_TAINT).is_some()) => {
                Phase::Draining
            }
            _ if !dry_mode && self.doom.is_some() => Phase::Doomed,
            _ if !dry_mode && node.cordoned => Phase::Cordoned,
            _ if !dry_mode && node.taint(FORCED_TAINT).is_some() => Phase::Forced,
            Some(Change::Close(_)) => Phase::Closed,
            None | Some(Change::Undrain) if self.mark.is_some() => Phase::Closed,
            Some(Change::Reopen | Change::Undrain) | None => Phase::Open,
        }
    }

    /// The mark that closes the node, once it is known to be in force.
    pub(crate) fn closing_mark(&self, dry_mode: bool) -> Option<&Mark> {
        match (dry_mode, &self.pretended) {
            (true, Some(Change::Close(mark))) => Some(mark),
            (true, _) => None,
            (false, _) => self.mark.as_ref().filter(|_| self.expected.is_none()),
        }
    }
}
