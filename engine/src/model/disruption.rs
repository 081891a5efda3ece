//! What has a say in whether a pod may be evicted.

use serde::{Deserialize, Serialize};

use super::{Name, Pod, Selector};
use crate::Span;

/// What a pod's own spec and annotations say about its eviction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvictionTerms {
    pub grace: Span,
    /// `cluster-autoscaler.kubernetes.io/safe-to-evict`.
    pub safe_to_evict: Option<SafeToEvict>,
    /// `karpenter.sh/do-not-disrupt`, as a time from the pod's start. `true` is for ever.
    pub undisturbed_for: Option<Span>,
    /// A `hostPath`, or an `emptyDir` on disk, that is not declared safe to lose.
    pub local_volume: Option<Name>,
    /// It is annotated to be drained as a DaemonSet's pod is.
    pub acts_as_daemon: bool,
    /// As a daemon, it is to be left running until the machine ends.
    pub stays_to_the_end: bool,
}

impl Default for EvictionTerms {
    fn default() -> Self {
        Self {
            grace: Span::from_secs(30),
            safe_to_evict: None,
            undisturbed_for: None,
            local_volume: None,
            acts_as_daemon: false,
            stays_to_the_end: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    pub namespace: Name,
    pub name: Name,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// How many more of its Ready pods may be evicted now.
    pub allowed: u32,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub frees_unready: bool,
}

impl Budget {
    /// `namespace/name`.
    pub fn key(&self) -> Name {
        alloc::format!("{}/{}", self.namespace, self.name).into()
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        pod.namespace == self.namespace
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&*pod.labels))
    }
}
