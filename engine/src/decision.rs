use crate::Outcome;
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::model::{Announcement, FORCED_TAINT, Name, Node, Pod, SCALE_DOWN_TAINT, Taint, Uid};
use crate::removal::is_drained_as_daemon;
use crate::{Config, Instant, NewPod, Reason, Write};

/// Names a request, so that its outcome can be matched and a retry recognised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ActionId(pub u64);

/// An action, or a choice to hold back, with its grounds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Present on requests, which are to be carried out and answered. Holds, timers and what a
    /// group in dry mode would have done have none.
    pub id: Option<ActionId>,
    pub group: Option<Name>,
    pub action: Action,
    pub reason: Reason,
}

impl Decision {
    /// Whether this is what would have been done, but for dry mode or a dry run.
    pub fn is_dry_run(&self) -> bool {
        self.id.is_none()
            && !matches!(self.action, Action::Hold(_) | Action::Note(_) | Action::SetTimer(_))
    }

    /// The answer to a request that an earlier process left open, if it is not to be made again.
    /// What called for it may be over, and the engine asks anew if it is not.
    pub fn outcome_if_inherited(&self) -> Option<Outcome> {
        let is_dropped = self.reason.is_for_a_rollout()
            || matches!(
                self.action,
                Action::Evict(_)
                    | Action::DeletePod(_)
                    | Action::Approve { .. }
                    | Action::Announce { .. }
            );
        let dropped = || Some(Outcome::Deferred("an earlier process stopped first".into()));
        match &self.action {
            _ if is_dropped => dropped(),
            // Its stamp is old by now, and would shorten the node's grace periods.
            Action::Taint(_, taint) if taint.key == SCALE_DOWN_TAINT => dropped(),
            // A reboot that works is never answered.
            Action::Reboot(_) => Some(Outcome::Done),
            _ => None,
        }
    }

    /// Why a removal must not go ahead after all, given the config, the node and its pods as they now are.
    /// Watches lag, and a removal cannot be undone.
    pub fn objection_to_removal(
        &self,
        config: &Config,
        node: &Node,
        pods: &[Pod],
    ) -> Option<&'static str> {
        let holds_the_node = |pod: &Pod| match self.reason {
            Reason::DrainTimedOut { .. } | Reason::Doomed { pods: 1.., .. } => false,
            Reason::Drained | Reason::RetiredAndEmpty { stuck_pods: 1.. } => {
                !(pod.is_finished() || pod.terminating || is_drained_as_daemon(pod))
            }
            _ => !(pod.is_finished() || pod.is_daemon()),
        };
        let is_doomed = matches!(self.reason, Reason::Doomed { .. });
        if config.pause_removals {
            Some("removals have been paused")
        } else if is_doomed && node.termination_notice().is_none() {
            Some("the notice is withdrawn")
        } else if !is_doomed && node.taint(SCALE_DOWN_TAINT).or(node.taint(FORCED_TAINT)).is_none()
        {
            Some("the node is no longer tainted")
        } else if node.cordoned {
            Some("the node has been cordoned")
        } else if node.protection().is_some() {
            Some("the node has been protected")
        } else if pods.iter().any(holds_the_node) {
            Some("the node is no longer empty")
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Set the taint, in place of any with its key.
    Taint(NodeRef, Taint),
    /// Remove the taints with this key.
    Untaint(NodeRef, Name),
    /// Change a cloud group's desired size, only if it is `from`: a retry buys nothing twice.
    /// Lowering it cancels machines that were never launched, and must end no other.
    Scale {
        cloud_group: Name,
        from: u32,
        to: u32,
    },
    /// Terminate the machine, lowering the desired size, then delete the Node.
    RemoveNode {
        node: NodeRef,
        cloud_group: Name,
    },
    /// Send [`Event::Timer`](crate::Event::Timer) then, in place of any earlier timer.
    SetTimer(Instant),
    /// Nothing is done about the group, or about this node of it.
    Hold(Option<Name>),
    /// Something worth knowing about the group, or about this node of it.
    Note(Option<Name>),
    /// A drain begins. Set its taint, if it has one of its own.
    Drain(NodeRef, Option<Taint>),
    /// Through the Eviction API. A pod that is gone, or whose name is another's, is done.
    Evict(Eviction),
    /// Past any disruption budget.
    DeletePod(Eviction),
    /// Write the notices on the Node, and give an annotation the value `flag`.
    Announce {
        node: NodeRef,
        notices: Vec<Announcement>,
        flag: Option<(Name, bool)>,
    },
    /// Tell the cloud that it may go ahead.
    Approve {
        node: Name,
        source: Name,
        id: Name,
    },
    Reboot(Name),
    /// Set our exclusion label, unless the node has that label already.
    ExcludeFromLoadBalancers(NodeRef),
    /// Remove the exclusion label if it is ours, unless the node is being drained.
    IncludeInLoadBalancers(NodeRef),
    /// A pod that is there already under this name is done.
    CreatePod(Box<NewPod>),
    Write(Box<Write>),
    /// Terminate a machine by its provider id, lowering the desired size, unless it has a Node by now.
    RemoveMachine {
        machine: Name,
        cloud_group: Name,
    },
    /// Terminate machines that are outside their cloud group, except those that are in a group or
    /// have a Node by now.
    RemoveUnattached {
        machines: Vec<Name>,
        cloud_group: Name,
    },
}

impl Action {
    /// The name in transcripts, such as `remove_node`.
    pub fn code(&self) -> &'static str {
        if let Self::Write(write) = self { (&write.edit).into() } else { self.into() }
    }

    /// Whether it only keeps a rollout's books, and so is no news to a person.
    pub fn is_upkeep(&self) -> bool {
        matches!(self, Self::Write(write) if write.edit.is_upkeep())
    }

    /// The pod that it creates, evicts or deletes, as `namespace/name`.
    pub fn pod(&self) -> Option<Name> {
        if let Self::CreatePod(pod) = self {
            Some(pod.pod())
        } else {
            self.eviction().map(Eviction::pod)
        }
    }

    pub fn nodes_added(&self) -> Option<i64> {
        if let Self::Scale { from, to, .. } = self {
            Some(i64::from(*to) - i64::from(*from))
        } else {
            None
        }
    }

    /// The cloud group that it writes to.
    pub fn cloud_group(&self) -> Option<&Name> {
        if let Self::Scale { cloud_group, .. }
        | Self::RemoveNode { cloud_group, .. }
        | Self::RemoveMachine { cloud_group, .. }
        | Self::RemoveUnattached { cloud_group, .. } = self
        {
            Some(cloud_group)
        } else {
            None
        }
    }

    pub fn eviction(&self) -> Option<&Eviction> {
        if let Self::Evict(eviction) | Self::DeletePod(eviction) = self {
            Some(eviction)
        } else {
            None
        }
    }

    pub fn node(&self) -> Option<&Name> {
        match self {
            Self::Taint(node, _)
            | Self::Untaint(node, _)
            | Self::Drain(node, _)
            | Self::ExcludeFromLoadBalancers(node)
            | Self::IncludeInLoadBalancers(node)
            | Self::RemoveNode { node, .. }
            | Self::Announce { node, .. } => Some(&node.name),
            Self::Evict(Eviction { node, .. })
            | Self::DeletePod(Eviction { node, .. })
            | Self::Approve { node, .. }
            | Self::Reboot(node) => Some(node),
            Self::Hold(node) | Self::Note(node) => node.as_ref(),
            Self::CreatePod(pod) => Some(&pod.node),
            Self::Scale { .. }
            | Self::SetTimer(_)
            | Self::Write(_)
            | Self::RemoveMachine { .. }
            | Self::RemoveUnattached { .. } => None,
        }
    }
}

/// The node that an action is meant for. One with the same name and another UID is not it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeRef {
    pub name: Name,
    pub uid: Uid,
    pub provider_id: Name,
}

impl From<&Node> for NodeRef {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            uid: node.uid.clone(),
            provider_id: node.provider_id.clone(),
        }
    }
}

/// A pod that is to leave its node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Eviction {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    pub node: Name,
    /// Never 0.
    pub grace_seconds: u32,
    /// The pod stays if the cluster would refuse this one in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<Arc<NewPod>>,
}

impl Eviction {
    pub(crate) fn new(pod: &Pod, node: Name, grace_seconds: u32) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            node,
            grace_seconds,
            successor: None,
        }
    }

    /// `namespace/name`.
    pub fn pod(&self) -> Name {
        alloc::format!("{}/{}", self.namespace, self.name).into()
    }
}
