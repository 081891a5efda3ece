use serde::{Deserialize, Serialize};

use crate::model::{CLOSED_TAINT, FORCED_TAINT, Name, Node, Pod, Taint, Uid};
use crate::{Config, Instant, Reason};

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

    /// Why a removal must not go ahead after all, given the config, the node and its pods as they now are.
    /// Watches lag, and a removal cannot be undone.
    pub fn objection_to_removal(
        &self,
        config: &Config,
        node: &Node,
        pods: &[Pod],
    ) -> Option<&'static str> {
        let may_end_pods = matches!(self.reason, Reason::HardDeadline { .. });
        if config.pause_removals {
            Some("removals have been paused")
        } else if node.taint(CLOSED_TAINT).or(node.taint(FORCED_TAINT)).is_none() {
            Some("the node is no longer tainted")
        } else if node.cordoned {
            Some("the node has been cordoned")
        } else if node.is_protected() {
            Some("the node has been protected")
        } else if !may_end_pods && pods.iter().any(|pod| !pod.is_finished() && !pod.is_daemon()) {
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
    Scale { cloud_group: Name, from: u32, to: u32 },
    /// Terminate the machine, lowering the desired size, then delete the Node.
    RemoveNode { node: NodeRef, cloud_group: Name },
    /// Send [`Event::Timer`](crate::Event::Timer) then, in place of any earlier timer.
    SetTimer(Instant),
    /// Nothing is done about the group, or about this node of it.
    Hold(Option<Name>),
    /// Something worth knowing about the group, or about this node of it.
    Note(Option<Name>),
}

impl Action {
    /// The name in transcripts, such as `remove_node`.
    pub fn code(&self) -> &'static str {
        self.into()
    }

    pub fn nodes_added(&self) -> Option<i64> {
        if let Self::Scale { from, to, .. } = self {
            Some(i64::from(*to) - i64::from(*from))
        } else {
            None
        }
    }

    pub fn node(&self) -> Option<&Name> {
        match self {
            Self::Taint(node, _) | Self::Untaint(node, _) | Self::RemoveNode { node, .. } => {
                Some(&node.name)
            }
            Self::Hold(node) | Self::Note(node) => node.as_ref(),
            Self::Scale { .. } | Self::SetTimer(_) => None,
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
