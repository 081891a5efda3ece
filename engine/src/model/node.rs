use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Drivers, Labels, Name, Pod, Resources, Taint, Uid};
use crate::WallTime;

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

const NO_DELETE_ANNOTATION: &str = "atlassian.com/no-delete";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Node {
    pub name: Name,
    pub uid: Uid,
    pub provider_id: Name,
    pub created: Option<WallTime>,
    pub labels: Labels,
    /// Only those that pass [`Node::reads_annotation`].
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub allocatable: Resources,
    pub max_pods: u32,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_changed: Option<WallTime>,
}

impl Node {
    /// Whether any decision depends on this annotation. Adapters leave the others out.
    pub fn reads_annotation(key: &str) -> bool {
        key == NO_DELETE_ANNOTATION
    }

    pub fn taint(&self, key: &str) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == key)
    }

    /// What another node like it would be, as far as the Node alone tells.
    pub fn template(&self) -> NodeTemplate {
        let mut labels = self.labels.clone();
        labels.remove(HOSTNAME_LABEL);
        NodeTemplate {
            labels,
            taints: self.taints.iter().filter(|taint| !taint.is_transient()).cloned().collect(),
            allocatable: self.allocatable.clone(),
            max_pods: self.max_pods,
            ..NodeTemplate::default()
        }
    }

    /// As in Escalator, any value but the empty one protects, even `false`.
    pub(crate) fn is_protected(&self) -> bool {
        self.annotations.get(NO_DELETE_ANNOTATION).is_some_and(|value| !value.is_empty())
    }
}

/// A node that does not exist yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeTemplate {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub max_pods: u32,
    pub drivers: Drivers,
    /// Pods like those that it will get before any other.
    pub daemons: Vec<Arc<Pod>>,
}

impl NodeTemplate {
    /// A Ready node of this kind, with no pods.
    pub fn node(&self, name: Name) -> Node {
        let mut labels = self.labels.clone();
        labels.set(HOSTNAME_LABEL, name.clone());
        Node {
            name,
            labels,
            taints: self.taints.clone(),
            allocatable: self.allocatable.clone(),
            max_pods: self.max_pods,
            ready: true,
            ..Node::default()
        }
    }
}

/// A cloud's group of machines, as the cloud describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CloudGroup {
    pub name: Name,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    /// Machines that exist and are not being terminated, whether or not they have joined.
    pub launched: u32,
    /// Why the last launch failed, in the cloud's words, while machines are missing.
    #[serde(default)]
    pub launch_failure: Option<Name>,
    /// What the group launches, one for each zone. Empty if the cloud does not say.
    pub templates: Vec<NodeTemplate>,
}
