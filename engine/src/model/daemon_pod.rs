//! A daemon's template, the resources that can override it, and the pods made from both.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Name, NodeTerm, Operator, Pod, Requirement, Resources, TaintEffect, Toleration};
use crate::WallTime;

pub const DAEMON_LABEL: &str = "extendeddaemonset.datadoghq.com/name";
pub const REVISION_LABEL: &str = "extendeddaemonsetreplicaset.datadoghq.com/name";
pub const CANARY_LABEL: &str = "extendeddaemonsetreplicaset.datadoghq.com/canary";
pub const SETTING_LABEL: &str = "extendeddaemonsetsetting.datadoghq.com/name";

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

/// What decisions need of a pod template. Its body stays in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonTemplate {
    pub hash: Name,
    /// Of its first container.
    pub image: Name,
    /// With the tolerations that every daemon pod gets.
    pub pod: Pod,
    pub containers: Overrides,
    /// What it requests while it runs, less its regular containers: sidecars and overhead.
    pub beside_containers: Resources,
    /// What it requests with no regular container.
    pub least: Resources,
}

/// By container.
pub type Overrides = BTreeMap<Name, Requirements>;

/// One container's `resources`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Requirements {
    /// These two are in thousandths.
    pub requests: Resources,
    pub limits: Resources,
    /// What the scheduler counts.
    pub needs: Resources,
    /// Of an override, to build a pod with.
    pub json: Name,
}

impl Requirements {
    pub(crate) fn equals(&self, other: &Self) -> bool {
        (&self.requests, &self.limits) == (&other.requests, &other.limits)
    }

    /// Whether it has every quantity that `listed` has.
    pub(crate) fn includes(&self, listed: &Self) -> bool {
        let has_all = |own: &Resources, listed: &Resources| {
            listed.iter().all(|(name, amount)| own.get(name) == amount)
        };
        has_all(&self.requests, &listed.requests) && has_all(&self.limits, &listed.limits)
    }
}

/// A Node's annotations for one daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeOverrides {
    pub hash: Name,
    /// Those that can be read.
    pub containers: Overrides,
    pub fault: Option<Name>,
}

/// What a rollout reads of a pod that has a daemon's label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DaemonPod {
    pub template_hash: Name,
    pub node_hash: Option<Name>,
    /// The overrides that it was built with, if we built it. Admission may have changed them since.
    pub overrides: Option<Overrides>,
    /// Its containers' resources, if we did not.
    pub containers: Overrides,
    pub ready_since: Option<WallTime>,
    /// Of the container with the most.
    pub restarts: u32,
    /// Why that container last ended, such as `OOMKilled`.
    pub last_exit: Option<Name>,
    pub last_restart: Option<WallTime>,
    /// Why containers are not running, such as `ErrImagePull`.
    pub waiting: Vec<Name>,
}

impl DaemonTemplate {
    pub fn requests(&self, overrides: &Overrides) -> Resources {
        if overrides.is_empty() {
            return self.pod.shape.requests.clone();
        }
        let mut requests = self.beside_containers.clone();
        for (name, own) in &self.containers {
            requests += &overrides.get(name).unwrap_or(own).needs;
        }
        requests.raise_to(&self.least);
        requests
    }
}

impl Toleration {
    /// Of any taint with this key and effect.
    pub fn of(key: &str, effect: TaintEffect) -> Self {
        Self { key: Some(key.into()), effect: Some(effect), ..Self::default() }
    }
}

impl NodeTerm {
    /// The term that matches only this node.
    pub fn naming(node: Name) -> Self {
        let named = Requirement {
            key: "metadata.name".into(),
            operator: Operator::In,
            values: [node].into(),
        };
        Self { name: super::Selector([named].into()), ..Self::default() }
    }
}

impl Pod {
    pub fn tolerate_as_daemon(&mut self) {
        let tolerations = DAEMON_TOLERATIONS.map(|(key, effect)| Toleration::of(key, effect));
        self.shape = self.shape.with_node_rules(|rules| rules.tolerations.extend(tolerations));
    }

    /// The node that it is bound to, or that its affinity names.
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
}
