use serde::{Deserialize, Serialize};

use super::{Name, Pod, Selector};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    pub namespace: Name,
    pub name: Name,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// `status.disruptionsAllowed`.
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
