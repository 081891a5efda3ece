//! What the engine knows of the cluster and the cloud: only what decisions need.
//!
//! Structs here will grow, so build them from `default()` and set their fields.

mod labels;
mod name;
mod node;
mod pod;
mod resources;
mod shape;
mod shared;
mod taint;

use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

pub use labels::{Labels, Operator, Requirement, Selector};
pub use name::{Name, Uid};
pub use node::{CloudGroup, HOSTNAME_LABEL, Node, NodeTemplate, ZONE_LABEL};
pub use pod::{Owner, OwnerKind, Pod, PodPhase};
pub use resources::{Amount, CPU, MEMORY, Quantity, Resources};
pub use shape::{NodeRules, NodeTerm, Rules, Shape};
pub(crate) use shared::Interner;
pub use shared::Shared;
pub use taint::{CLOSED_TAINT, FORCED_TAINT, Taint, TaintEffect, Toleration};

/// A cluster object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
}

/// What names an [`Object`] once it is gone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ObjectKey {
    Node(Name),
    Pod(Uid),
}

impl Object {
    pub fn key(&self) -> ObjectKey {
        match self {
            Self::Node(node) => ObjectKey::Node(node.name.clone()),
            Self::Pod(pod) => ObjectKey::Pod(pod.uid.clone()),
        }
    }
}
