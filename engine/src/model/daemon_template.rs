//! A daemon's pod template.

use serde::{Deserialize, Serialize};

use super::{Name, Overrides, Pod, Resources, TaintEffect, Toleration};

/// What every daemon pod tolerates, whether Kubernetes or Ebbtide made it.
pub const DAEMON_TOLERATIONS: [(&str, TaintEffect); 7] = [
    ("node.kubernetes.io/not-ready", TaintEffect::NoExecute),
    ("node.kubernetes.io/unreachable", TaintEffect::NoExecute),
    ("node.kubernetes.io/disk-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/memory-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/pid-pressure", TaintEffect::NoSchedule),
    ("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule),
    ("node.kubernetes.io/network-unavailable", TaintEffect::NoSchedule),
];

/// The parts of a pod template that decisions depend on. The full template stays in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonTemplate {
    pub hash: Name,
    /// The first container's image.
    pub image: Name,
    /// A pod of this template, with the tolerations that every daemon pod gets.
    pub pod: Pod,
    pub containers: Overrides,
    /// What a running pod requests in addition to its regular containers: sidecars and overhead.
    pub beside_containers: Resources,
    /// What the pod would request with no regular container, which is a lower bound.
    pub least: Resources,
}

impl DaemonTemplate {
    pub fn requests(&self, overrides: &Overrides) -> Resources {
        if overrides.is_empty() {
            return self.pod.shape.requests.clone();
        }
        let mut requests = self.beside_containers.clone();
        for (name, default) in &self.containers {
            requests += &overrides.get(name).unwrap_or(default).needs;
        }
        requests.raise_to(&self.least);
        requests
    }
}

impl Pod {
    pub fn tolerate_as_daemon(&mut self) {
        let tolerations = DAEMON_TOLERATIONS.map(|(key, effect)| Toleration::of(key, effect));
        self.shape = self.shape.with_node_rules(|rules| rules.tolerations.extend(tolerations));
    }
}
