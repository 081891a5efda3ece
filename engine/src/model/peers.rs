//! A pod's rules about other pods.

use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, Selector};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Name,
    /// `None` means every address.
    pub address: Option<Name>,
}

impl HostPort {
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(address) = &self.address {
            write!(f, "{address}:")?;
        }
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

/// A `DoNotSchedule` topology spread constraint.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spread {
    pub topology_key: Name,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// `nodeAffinityPolicy: Ignore`.
    pub ignores_node_affinity: bool,
    /// `nodeTaintsPolicy: Honor`.
    pub honours_taints: bool,
}

impl Spread {
    /// Whether a pod with these labels is counted. An empty selector counts none.
    pub fn counts(&self, labels: &Labels) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| !selector.0.is_empty() && selector.matches(labels))
    }
}

/// A required term of pod affinity or anti-affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PodTerm {
    pub topology_key: Name,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// If this is empty and there is no `namespace_selector`, the term applies to its own pod's
    /// namespace.
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Namespace {
    pub name: Name,
    pub labels: Labels,
}
