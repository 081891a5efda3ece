//! What the engine answers an event with, and what it is told of the result.

mod action;
mod daemon;
mod launch;

use alloc::format;
use alloc::string::{String, ToString};

use serde::{Deserialize, Serialize};

pub use action::{Action, Eviction, NodeRef};
pub use daemon::{Edit, NewPod, Write};
pub use launch::{Launch, Nomination};

use crate::model::{FORCED_TAINT, Name, Node, Pod, SCALE_DOWN_TAINT};
use crate::{Config, ForeignReason, Reason, Span};

/// This long after a request, the view is believed again, whatever was asked for. It covers a slow
/// cloud call and a lagging watch.
pub const REQUEST_TIMEOUT: Span = Span::from_secs(5 * 60);

/// Names a request, so that its outcome can be matched and a retry recognised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ActionId(pub u64);

/// An action, or a choice to hold back, with its reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Present on requests, which are to be carried out and answered. Holds, timers and what a
    /// group in dry mode would have done have none.
    pub id: Option<ActionId>,
    pub group: Option<Name>,
    pub action: Action,
    pub purpose: Purpose,
    /// For people. Whatever the engine or its host must know of the action is in `purpose`.
    pub reason: Reason,
}

/// What an action is for, where that changes how it is carried out or what follows if it fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Purpose {
    Routine,
    /// The action races a deadline, or gets capacity for pods that are being evicted.
    Urgent,
    /// A taint on a node that its group does not need. Another node will do as well.
    ScaleDown,
    /// A launch or an untaint in place of an interrupted node. It starts no cool-down.
    ReplaceInterrupted,
    /// The termination of a tainted node.
    Terminate(AllowedPods),
    /// The termination of a node that has a termination notice.
    TerminateInterrupted(AllowedPods),
    /// A step of the rollout of this daemon, named as `namespace/name`. The name is empty for a
    /// clean-up after a daemon that is gone.
    Rollout(Name),
}

/// Which pods may still be on a node when its machine is terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllowedPods {
    /// Daemons' pods, and pods that have finished.
    Daemons,
    /// Also Terminating pods, and those that a drain treats as daemons.
    Terminating,
    Any,
}

impl AllowedPods {
    fn allow(self, pod: &Pod) -> bool {
        match self {
            Self::Daemons => pod.is_finished() || pod.is_daemon(),
            Self::Terminating => pod.is_finished() || pod.terminating || pod.is_drained_as_daemon(),
            Self::Any => true,
        }
    }
}

/// What the caller knows of a request once its call has ended. What follows is the engine's decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    Done,
    /// The call had no effect, for the cause given.
    Failed(Name),
    /// The call had no effect, but a later one may succeed.
    Deferred(Name),
    /// The call may have gone through, as when its reply was lost.
    Unknown(Name),
}

impl Decision {
    pub(crate) fn new(group: Option<Name>, action: Action, reason: Reason) -> Self {
        Self { id: None, group, action, purpose: Purpose::Routine, reason }
    }

    /// A request of another autoscaler, which a simulator carries out as it does the engine's.
    pub fn foreign(id: ActionId, group: Name, action: Action, reason: ForeignReason) -> Self {
        Self { id: Some(id), ..Self::new(Some(group), action, Reason::Foreign(reason)) }
    }

    pub(crate) fn with_purpose(self, purpose: Purpose) -> Self {
        Self { purpose, ..self }
    }

    /// The reason as a sentence. For a launch it also says why that type was chosen.
    pub fn why(&self) -> String {
        match self.action.launch() {
            Some(launch) => format!("{}: {launch}", self.reason),
            None => self.reason.to_string(),
        }
    }

    /// Whether this is what would have been done, but for dry mode or a dry run.
    pub fn is_dry_run(&self) -> bool {
        self.id.is_none() && self.action.is_change()
    }

    /// Whether the action must wait for nothing, not even for the journal.
    pub fn is_urgent(&self) -> bool {
        matches!(
            self.purpose,
            Purpose::Urgent | Purpose::ReplaceInterrupted | Purpose::TerminateInterrupted(_)
        )
    }

    pub fn is_for_a_rollout(&self) -> bool {
        matches!(self.purpose, Purpose::Rollout(_))
    }

    /// The answer to a request that an earlier process left open, if it is not to be made again.
    /// Its cause may be over, and the engine asks anew if it is not.
    pub fn outcome_if_inherited(&self) -> Option<Outcome> {
        let dropped = || Some(Outcome::Deferred("an earlier process stopped first".into()));
        match &self.action {
            _ if self.is_for_a_rollout() => dropped(),
            Action::Evict(_) | Action::DeletePod(_) => dropped(),
            Action::Approve { .. } | Action::Announce { .. } | Action::Nominate(_) => dropped(),
            // The taint's time is old by now, and would shorten the node's grace periods.
            Action::Taint(_, taint) if taint.key == SCALE_DOWN_TAINT => dropped(),
            // A reboot that works is never answered.
            Action::Reboot(_) => Some(Outcome::Done),
            _ => None,
        }
    }

    /// Why the termination of a machine that never joined must not go ahead after all.
    pub fn objection_to_removing_machine(
        config: &Config,
        has_node: bool,
        is_own_launch: bool,
    ) -> Option<&'static str> {
        if has_node {
            Some("it has joined")
        } else if !is_own_launch {
            Some("it is not recorded as a launch for this cluster")
        } else {
            config.pause_removals.then_some("removals have been paused")
        }
    }

    /// Why a termination must not go ahead after all, given the config, the node and its pods as
    /// they are now. Watches lag, and a termination cannot be undone.
    pub fn objection_to_removal(
        &self,
        config: &Config,
        node: &Node,
        pods: &[Pod],
    ) -> Option<&'static str> {
        let (is_interrupted, allowed) = match self.purpose {
            Purpose::TerminateInterrupted(allowed) => (true, allowed),
            Purpose::Terminate(allowed) => (false, allowed),
            _ => (false, AllowedPods::Daemons),
        };
        let is_tainted = node.taint(SCALE_DOWN_TAINT).or(node.taint(FORCED_TAINT)).is_some();
        if config.pause_removals {
            Some("removals have been paused")
        } else if is_interrupted && node.termination_notice().is_none() {
            Some("the notice is withdrawn")
        } else if !is_interrupted && !is_tainted {
            Some("the node is no longer tainted")
        } else if node.cordoned {
            Some("the node has been cordoned")
        } else if node.protection().is_some() {
            Some("the node has been protected")
        } else if !pods.iter().all(|pod| allowed.allow(pod)) {
            Some("the node is no longer empty")
        } else {
            None
        }
    }
}
