//! A node's state, and every transition between states.
//!
//! ```text
//! Launching ─► Starting ─► Ready ◄─► Tainted ─► Draining ─► Terminating
//!                            │          ▼          ▲
//!                            └──► BeingReplaced ───┘
//! ```
//!
//! An empty node skips `Draining`, and a failed drain or termination returns the node to the state
//! before. Other people can put a node in `ForceTainted` or `Cordoned`, and take it out again.

use alloc::vec::Vec;

use super::{GroupRules, Interruption};
use crate::checkpoint::{self, stored_as};
use crate::model::{
    DRAINING_TAINT, Drivers, FORCED_TAINT, Name, Node, PACKING_STAMP, SCALE_DOWN_TAINT, Uid,
    stamp_time,
};
use crate::{ActionId, Instant, Now, WallTime};

/// A node's health and its [`Interruption`] stand beside its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// Its machine has been requested. If it has a Node, a device that pods need has not appeared.
    Launching,
    /// It has joined the cluster, and its group's policy has not yet found it usable.
    Starting,
    Schedulable,
    /// It has the scale-down taint, which is removed again if pods need the node.
    Tainted,
    /// It has the scale-down taint, and is to be terminated even if pods need capacity.
    BeingReplaced,
    /// Somebody has tainted it to be terminated as soon as it is empty.
    ForceTainted,
    Cordoned,
    Draining,
    /// Its termination has been requested, and its Node is still there.
    Terminating,
}

/// The one name that users see for each state.
impl core::fmt::Display for NodeState {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(match self {
            Self::Launching => "launching",
            Self::Starting => "starting",
            Self::Schedulable => "schedulable",
            Self::Tainted => "tainted",
            Self::BeingReplaced => "being replaced",
            Self::ForceTainted => "force-tainted",
            Self::Cordoned => "cordoned",
            Self::Draining => "draining",
            Self::Terminating => "terminating",
        })
    }
}

impl NodeState {
    pub(crate) fn is_untainted(self) -> bool {
        matches!(self, Self::Launching | Self::Starting | Self::Schedulable)
    }

    pub(crate) fn is_tainted(self) -> bool {
        matches!(self, Self::Tainted | Self::BeingReplaced)
    }
}

/// What the engine remembers of a node, beyond what its Node object says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeRecord {
    pub uid: Uid,
    /// Orders nodes by age.
    pub created: WallTime,
    /// `created` on the monotonic clock, on which waits are measured.
    pub born: Instant,
    /// The cloud group that last listed the node's provider ID.
    pub cloud_group: Option<Name>,
    /// The CSI drivers last known. A restarting driver drops out of the CSINode, but its limit holds.
    pub drivers: Drivers,
    pub health: Health,
    pub interruption: Option<Interruption>,
    pub attempts: Attempts,
    progress: Progress,
}
stored_as!(struct NodeRecord => checkpoint::lifecycle::NodeRecord {
    uid, created, born, cloud_group, drivers, health, interruption, attempts, progress,
});

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Health {
    pub unready_since: Option<Instant>,
    /// The node has been NotReady for so long that it counts as no capacity.
    pub is_down: bool,
}
stored_as!(struct Health => checkpoint::lifecycle::Health { unready_since, is_down });

/// How the executor's attempts to change the node have gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Attempts {
    /// When a change to the node was last refused.
    pub last_refusal: Option<Instant>,
    /// The reason code of the last hold that was reported, so that each is reported once.
    pub last_hold: Option<Name>,
    pub back_off: Option<BackOff>,
    /// When an annotation first delayed the node's termination.
    pub delayed_since: Option<Instant>,
    /// Pods that were bound to the node during a drain, despite its taint. Their replacements
    /// would be too.
    pub pods_bound_during_drain: Vec<Uid>,
}
stored_as!(struct Attempts => checkpoint::lifecycle::Attempts {
    last_refusal, last_hold, back_off, delayed_since, pods_bound_during_drain,
});

/// Drains or terminations of one node that have failed in a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BackOff {
    pub failures: u32,
    pub until: Instant,
    pub cause: Name,
}
stored_as!(struct BackOff => checkpoint::lifecycle::BackOff { failures, until, cause });

/// What [`NodeRecord::state`] is worked out from. Only the transitions in this file change it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Progress {
    awaits_device: bool,
    admitted: Option<Instant>,
    /// As last seen in the cluster.
    taint: Option<ScaleDownTaint>,
    /// The node is too old, unhealthy or otherwise not to be used again.
    is_being_replaced: bool,
    /// The node was tainted because its pods leave no capacity for a daemon.
    lacks_capacity_for_daemon: bool,
    is_draining: bool,
    /// A change that has been requested and not yet seen. No other is requested meanwhile.
    requested: Option<(ActionId, NodeChange)>,
    /// The last change that a group in dry mode made in memory.
    dry_mode_change: Option<NodeChange>,
}
stored_as!(struct Progress => checkpoint::lifecycle::Progress {
    awaits_device, admitted, taint, is_being_replaced, lacks_capacity_for_daemon, is_draining,
    requested, dry_mode_change,
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ScaleDownTaint {
    pub value: Name,
    /// `None` if the value is not a time.
    pub since: Option<Instant>,
    /// The taint was set while the group had no hard deadline, so none may be counted from it.
    pub has_no_deadline: bool,
}
stored_as!(struct ScaleDownTaint => checkpoint::lifecycle::ScaleDownTaint {
    value, since, has_no_deadline,
});

impl ScaleDownTaint {
    fn read(value: &Name, now: Now) -> Self {
        Self {
            value: value.clone(),
            since: stamp_time(value).map(|stamp| now.instant_of(stamp)),
            has_no_deadline: value.starts_with(PACKING_STAMP),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum NodeChange {
    Taint(ScaleDownTaint),
    Untaint,
    RemoveDrainTaint,
    Terminate,
}
stored_as!(enum NodeChange => checkpoint::lifecycle::NodeChange {
    Taint(value), Untaint, RemoveDrainTaint, Terminate,
});

/// The state.
impl NodeRecord {
    /// A requested change counts as made. A node can be in a group in dry mode and in one that
    /// acts, so the state depends on the group's rules.
    pub(crate) fn state(&self, node: &Node, rules: &GroupRules) -> NodeState {
        let progress = &self.progress;
        let is_real = !rules.dry_mode;
        let change = if is_real {
            progress.requested.as_ref().map(|(_, change)| change)
        } else {
            Some(progress.dry_mode_change.as_ref().unwrap_or(&NodeChange::Untaint))
        };
        let is_tainted = match change {
            Some(NodeChange::Terminate) => return NodeState::Terminating,
            Some(NodeChange::Taint(_)) => true,
            Some(NodeChange::Untaint) => false,
            Some(NodeChange::RemoveDrainTaint) | None => progress.taint.is_some(),
        };
        if is_real && (progress.is_draining || node.taint(DRAINING_TAINT).is_some()) {
            NodeState::Draining
        } else if is_real && node.cordoned {
            NodeState::Cordoned
        } else if is_real && node.taint(FORCED_TAINT).is_some() {
            NodeState::ForceTainted
        } else if is_tainted && (progress.is_being_replaced || progress.lacks_capacity_for_daemon) {
            NodeState::BeingReplaced
        } else if is_tainted {
            NodeState::Tainted
        } else if rules.requires_admission && progress.admitted.is_none() {
            NodeState::Starting
        } else if !rules.requires_admission && progress.awaits_device {
            NodeState::Launching
        } else {
            NodeState::Schedulable
        }
    }

    /// A group in dry mode disregards notices.
    pub(crate) fn is_interrupted(&self, rules: &GroupRules) -> bool {
        self.interruption.is_some() && !rules.dry_mode
    }

    /// Whether the node is untainted and has no termination notice.
    pub(crate) fn is_schedulable(&self, node: &Node, rules: &GroupRules) -> bool {
        self.state(node, rules).is_untainted() && !self.is_interrupted(rules)
    }

    /// Whether the node is cordoned and has no termination notice, and so is left to its owner.
    pub(crate) fn is_left_alone(&self, node: &Node, rules: &GroupRules) -> bool {
        self.state(node, rules) == NodeState::Cordoned && !self.is_interrupted(rules)
    }

    /// The scale-down taint as last seen in the cluster.
    pub(crate) fn taint(&self) -> Option<&ScaleDownTaint> {
        self.progress.taint.as_ref()
    }

    /// The scale-down taint, once it has been seen and while no change to the node is pending.
    pub(crate) fn taint_in_force(&self, rules: &GroupRules) -> Option<&ScaleDownTaint> {
        match &self.progress.dry_mode_change {
            _ if !rules.dry_mode => self.taint().filter(|_| !self.has_pending_change()),
            Some(NodeChange::Taint(taint)) => Some(taint),
            _ => None,
        }
    }

    pub(crate) fn awaits_device(&self) -> bool {
        self.progress.awaits_device
    }

    pub(crate) fn admitted(&self) -> Option<Instant> {
        self.progress.admitted
    }

    pub(crate) fn is_being_replaced(&self) -> bool {
        self.progress.is_being_replaced
    }

    pub(crate) fn lacks_capacity_for_daemon(&self) -> bool {
        self.progress.lacks_capacity_for_daemon
    }

    /// Whether this engine is running a drain of the node. A drain's taint can outlast that.
    pub(crate) fn has_drain(&self) -> bool {
        self.progress.is_draining
    }

    pub(crate) fn has_pending_change(&self) -> bool {
        self.progress.requested.is_some()
    }

    pub(crate) fn awaits(&self, request: ActionId) -> bool {
        self.progress.requested.as_ref().is_some_and(|(id, _)| *id == request)
    }

    pub(crate) fn is_terminating(&self) -> bool {
        matches!(self.progress.requested, Some((_, NodeChange::Terminate)))
    }
}

/// The transitions. Call them through `View::update_node`, which keeps the indexes true.
impl NodeRecord {
    pub(crate) fn new(node: &Node, now: Now) -> Self {
        let created = node.created.unwrap_or(now.wall);
        // With no time on its condition, a node that is first seen NotReady has never been Ready.
        let unready_since = (!node.ready).then(|| node.ready_changed.unwrap_or(created));
        let unready_since = unready_since.map(|since| now.instant_of(since));
        Self {
            uid: node.uid.clone(),
            created,
            born: now.instant_of(created),
            cloud_group: None,
            drivers: Drivers::new(),
            health: Health { unready_since, is_down: false },
            interruption: None,
            attempts: Attempts::default(),
            progress: Progress::default(),
        }
    }

    /// Takes in a new version of the Node.
    pub(crate) fn observe(&mut self, node: &Node, now: Now) {
        debug_assert_eq!(self.uid, node.uid, "a reused name gets a new record");
        if node.ready {
            self.health = Health::default();
        } else {
            self.health.unready_since.get_or_insert(now.instant);
        }
        let progress = &mut self.progress;
        let value = node.taint(SCALE_DOWN_TAINT).map(|taint| &taint.value);
        if value != progress.taint.as_ref().map(|taint| &taint.value) {
            progress.taint = value.map(|value| match &progress.requested {
                Some((_, NodeChange::Taint(own))) if own.value == *value => own.clone(),
                _ => ScaleDownTaint::read(value, now),
            });
            self.attempts.last_hold = None;
            self.attempts.delayed_since = None;
            if value.is_none() {
                progress.lacks_capacity_for_daemon = false;
                progress.is_being_replaced = false;
            }
        }
        progress.requested.take_if(|(_, change)| match change {
            NodeChange::Taint(own) => progress.taint.as_ref().is_some_and(|seen| {
                seen.since.is_some() && seen.has_no_deadline == own.has_no_deadline
            }),
            NodeChange::Untaint => progress.taint.is_none(),
            NodeChange::RemoveDrainTaint => node.taint(DRAINING_TAINT).is_none(),
            NodeChange::Terminate => false,
        });
    }

    pub(crate) fn set_awaits_device(&mut self, awaits: bool) {
        self.progress.awaits_device = awaits;
    }

    pub(crate) fn admit(&mut self, now: Instant) {
        self.progress.admitted = Some(now);
        self.attempts.last_hold = None;
    }

    pub(crate) fn set_being_replaced(&mut self, is_being_replaced: bool) {
        self.progress.is_being_replaced = is_being_replaced;
    }

    pub(crate) fn replace_for_daemon(&mut self) {
        self.progress.lacks_capacity_for_daemon = true;
    }

    pub(crate) fn exempt_taint_from_deadline(&mut self) {
        if let Some(taint) = &mut self.progress.taint {
            taint.has_no_deadline = true;
        }
    }

    pub(crate) fn begin_drain(&mut self) {
        self.progress.is_draining = true;
        self.attempts.last_hold = None;
    }

    pub(crate) fn end_drain(&mut self) {
        self.progress.is_draining = false;
    }

    pub(crate) fn request(&mut self, id: ActionId, change: NodeChange) {
        self.progress.requested = Some((id, change));
    }

    /// The request has failed or timed out, so the node is again what the cluster shows.
    pub(crate) fn abandon_request(&mut self) {
        self.progress.requested = None;
    }

    pub(crate) fn set_dry_mode_change(&mut self, change: Option<NodeChange>) {
        self.progress.dry_mode_change = change;
    }
}
