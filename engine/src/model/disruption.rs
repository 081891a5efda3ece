//! A pod's own settings that control whether it may be evicted.

use serde::{Deserialize, Serialize};

use super::Name;
use crate::Span;

/// What a pod's own spec and annotations say about its eviction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvictionTerms {
    pub grace: Span,
    /// `cluster-autoscaler.kubernetes.io/safe-to-evict`.
    pub safe_to_evict: Option<SafeToEvict>,
    /// `karpenter.sh/do-not-disrupt`, as a time from the pod's start. `true` means forever.
    pub undisturbed_for: Option<Span>,
    /// A `hostPath`, or an `emptyDir` on disk, that is not declared safe to lose.
    pub local_volume: Option<Name>,
    /// The pod is annotated to be drained like a DaemonSet's pod.
    pub acts_as_daemon: bool,
    /// A daemon pod with this set is left running until the machine is terminated.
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
