//! What the engine can ask its host to do.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::daemon::{NewPod, Write};
use super::launch::{Launch, Nomination};
use crate::Instant;
use crate::model::{Announcement, Name, Node, Pod, Taint, Uid};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Set the taint, in place of any with its key.
    Taint(NodeRef, Taint),
    /// Remove the taints with this key.
    Untaint(NodeRef, Name),
    /// Change a cloud group's desired size, only if it is `from`: a retry launches nothing twice.
    /// Lowering it cancels machines that were never launched, and must terminate no other.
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
    /// A drain begins. Set the drain's taint, if it has one of its own.
    Drain(NodeRef, Option<Taint>),
    /// Evict the pod through the Eviction API. It is done if the pod is gone, or its name is reused.
    Evict(Eviction),
    /// Delete the pod, whatever its disruption budget says.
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
    /// It is done if a pod of this name exists already.
    CreatePod(Box<NewPod>),
    Write(Box<Write>),
    /// Terminate a machine by its provider ID, lowering the desired size, unless it has a Node by now.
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
    /// Launch machines of one offering, and raise the desired size by as many.
    #[strum(serialize = "scale")]
    Launch {
        cloud_group: Name,
        launch: Box<Launch>,
    },
    /// It is done if the pod is gone or bound.
    Nominate(Nomination),
}

impl Action {
    /// The name in transcripts, such as `remove_node`.
    pub fn code(&self) -> &'static str {
        if let Self::Write(write) = self { (&write.edit).into() } else { self.into() }
    }

    /// False for a hold, a note and a timer.
    pub fn is_change(&self) -> bool {
        !matches!(self, Self::Hold(_) | Self::Note(_) | Self::SetTimer(_))
    }

    /// Whether the action only keeps a rollout's objects up to date, and so is no news to a person.
    pub fn is_upkeep(&self) -> bool {
        matches!(self, Self::Write(write) if write.edit.is_upkeep())
    }

    /// The pod that the action creates, nominates, evicts or deletes, as `namespace/name`.
    pub fn pod(&self) -> Option<Name> {
        match self {
            Self::CreatePod(pod) => Some(pod.pod()),
            Self::Nominate(pod) => Some(alloc::format!("{}/{}", pod.namespace, pod.name).into()),
            _ => self.eviction().map(Eviction::pod),
        }
    }

    pub fn nodes_added(&self) -> Option<i64> {
        match self {
            Self::Scale { from, to, .. } => Some(i64::from(*to) - i64::from(*from)),
            _ => self.launch().map(|launch| launch.count.into()),
        }
    }

    pub fn launch(&self) -> Option<&Launch> {
        if let Self::Launch { launch, .. } = self { Some(launch) } else { None }
    }

    /// The cloud group that the action writes to.
    pub fn cloud_group(&self) -> Option<&Name> {
        if let Self::Scale { cloud_group, .. }
        | Self::Launch { cloud_group, .. }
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
            | Self::Nominate(Nomination { node, .. })
            | Self::Approve { node, .. }
            | Self::Reboot(node) => Some(node),
            Self::Hold(node) | Self::Note(node) => node.as_ref(),
            Self::CreatePod(pod) => Some(&pod.node),
            Self::Scale { .. }
            | Self::Launch { .. }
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
    pub successor: Option<Arc<NewPod>>,
}

impl Eviction {
    pub fn new(pod: &Pod, node: Name, grace_seconds: u32) -> Self {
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
