use alloc::format;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Claim, DaemonPod, Labels, Name, Operator, Shape, Shared, Uid, Volume};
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
    /// `spec.nodeName`.
    pub node: Option<Name>,
    /// `status.nominatedNodeName`: the node on which the pod has preempted others, and on which
    /// capacity is reserved for it.
    pub nominated: Option<Name>,
    pub phase: PodPhase,
    pub terminating: bool,
    /// When the grace period ends, if the pod is terminating.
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

    /// The `namespace/name` of the claim behind one of the pod's volumes.
    pub fn claim_key(&self, volume: &Volume) -> Option<Name> {
        match volume {
            Volume::Claim(name) => Some(Claim::key_of(&self.namespace, name)),
            Volume::Ephemeral { name, .. } => {
                Some([&*self.namespace, "/", &self.name, "-", name].concat().into())
            }
            Volume::Inline { .. } => None,
        }
    }

    /// The claim that Kubernetes creates for one of the pod's ephemeral volumes.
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

    /// Whether a drain leaves the pod for last, or leaves it altogether.
    pub(crate) fn is_drained_as_daemon(&self) -> bool {
        self.is_daemon() || self.shape.rules.eviction.acts_as_daemon
    }

    /// Whether this is a DaemonSet's pod or a static pod. Such a pod is no reason to keep its node.
    pub fn is_daemon(&self) -> bool {
        self.is_of_a_daemon_set() || self.is_owned_by(OwnerKind::Node)
    }

    /// Whether a DaemonSet or an ExtendedDaemonSet owns the pod.
    pub fn is_of_a_daemon_set(&self) -> bool {
        self.is_owned_by(OwnerKind::DaemonSet) || self.is_owned_by(OwnerKind::Revision)
    }

    /// Whether the pod is a replica of a service: it never finishes by itself, and its controller
    /// recreates it elsewhere with no work lost.
    pub fn is_replica(&self) -> bool {
        self.is_owned_by(OwnerKind::ReplicaSet) || self.is_owned_by(OwnerKind::StatefulSet)
    }

    /// The pod that will replace this one. Its ephemeral volumes will be new ones.
    pub fn successor(&self) -> Self {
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

    /// The node whose capacity the pod is using.
    pub fn host(&self) -> Option<&Name> {
        self.node.as_ref().filter(|_| !self.is_finished())
    }

    /// The node that the pod is bound to, or that its node affinity names.
    pub fn destination(&self) -> Option<&Name> {
        self.node.as_ref().or_else(|| {
            let terms = self.shape.rules.nodes.required.iter().flatten();
            let mut named = terms.flat_map(|term| &term.name.0);
            named.find(|wanted| wanted.operator == Operator::In)?.values.first()
        })
    }

    pub(crate) fn daemon_details(&self) -> Option<&DaemonPod> {
        self.daemon.as_ref().map(Arc::as_ref)
    }

    /// Whether the pod is waiting to be scheduled.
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
