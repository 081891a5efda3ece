use alloc::format;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Claim, DaemonPod, Labels, Name, Shape, Shared, Uid, Volume};
use crate::WallTime;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pod {
    pub uid: Uid,
    pub namespace: Name,
    pub name: Name,
    pub created: Option<WallTime>,
    pub labels: Shared<Labels>,
    pub owner: Option<Owner>,
    pub shape: Shared<Shape>,
    /// The node that it is bound to.
    pub node: Option<Name>,
    /// The node on which it has preempted others, and holds room until it is bound.
    pub nominated: Option<Name>,
    pub phase: PodPhase,
    pub terminating: bool,
    /// When its grace period ends, if it is terminating.
    pub grace_ends: Option<WallTime>,
    pub started: Option<WallTime>,
    pub ready: bool,
    pub daemon: Option<Arc<DaemonPod>>,
}

impl Pod {
    /// `namespace/name`.
    pub fn full_name(&self) -> Name {
        format!("{}/{}", self.namespace, self.name).into()
    }

    /// The `namespace/name` of the claim behind one of its volumes.
    pub fn claim_key(&self, volume: &Volume) -> Option<Name> {
        match volume {
            Volume::Claim(name) => Some(Claim::key_of(&self.namespace, name)),
            Volume::Ephemeral { name, .. } => {
                Some(format!("{}/{}-{name}", self.namespace, self.name).into())
            }
            Volume::Inline { .. } => None,
        }
    }

    /// The claim that Kubernetes makes for one of its ephemeral volumes.
    pub fn ephemeral_claim(&self, volume: &Volume) -> Option<Claim> {
        let Volume::Ephemeral { spec, .. } = volume else { return None };
        let key = self.claim_key(volume)?;
        Some(Claim {
            uid: (*key).into(),
            key,
            spec: spec.clone(),
            owner: Some(self.uid.clone()),
            ..Claim::default()
        })
    }

    pub fn is_owned_by(&self, kind: OwnerKind) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// A daemon set's pod or a static one: there for its node, so no reason to keep that node.
    pub fn is_daemon(&self) -> bool {
        self.is_of_a_daemon_set() || self.is_owned_by(OwnerKind::Node)
    }

    /// Native or extended.
    pub fn is_of_a_daemon_set(&self) -> bool {
        self.is_owned_by(OwnerKind::DaemonSet) || self.is_owned_by(OwnerKind::Revision)
    }

    /// Whether it is a replica of a service: it never ends by itself, and its controller makes it
    /// again elsewhere with no work lost.
    pub(crate) fn is_replica(&self) -> bool {
        self.is_owned_by(OwnerKind::ReplicaSet) || self.is_owned_by(OwnerKind::StatefulSet)
    }

    /// The pod that will take this one's place. Its ephemeral volumes will be new ones.
    pub(crate) fn successor(&self) -> Self {
        let mut pod =
            Self { node: None, terminating: false, phase: PodPhase::Pending, ..self.clone() };
        let is_ephemeral = |volume: &Volume| matches!(volume, Volume::Ephemeral { .. });
        if pod.shape.rules.volumes.iter().any(is_ephemeral) {
            pod.shape =
                pod.shape.with_rules(|rules| rules.volumes.retain(|volume| !is_ephemeral(volume)));
        }
        pod
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// The node on which it takes room.
    pub fn host(&self) -> Option<&Name> {
        self.node.as_ref().filter(|_| !self.is_finished())
    }

    /// Whether it is waiting for a scheduler to find it a node.
    pub fn wants_node(&self) -> bool {
        self.node.is_none() && !self.is_finished() && !self.terminating && !self.shape.rules.gated
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

/// The controller of a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub kind: OwnerKind,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OwnerKind {
    Other,
    Job,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    /// A static pod, which its kubelet runs from a file.
    Node,
    /// An ExtendedDaemonSetReplicaSet.
    Revision,
}
