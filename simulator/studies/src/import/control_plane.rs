//! Removes the control plane's nodes and pods from the evidence, because no node group scales them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{Name, Node, NodeRules, Operator, OwnerKind, Pod, Resources};

use crate::import::evidence::Evidence;
use crate::import::fitting::{admits, has_capacity_for};

/// The label and taint keys that kubeadm, kOps, RKE and MicroK8s give control plane nodes.
pub(crate) const ROLE_KEYS: [&str; 5] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/etcd",
    "node.kubernetes.io/microk8s-controlplane",
];
const STATIC_PODS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];

fn has_role(node: &Node) -> bool {
    let is_set = |key| node.labels.get(key).is_some_and(|value| value != "false");
    ROLE_KEYS.into_iter().any(|key| is_set(key) || node.taint(key).is_some())
        || node.labels.get("kubernetes.io/role").is_some_and(|role| role == "master")
}

fn is_component(pod: &Pod) -> bool {
    pod.is_owned_by(OwnerKind::Node) && STATIC_PODS.iter().any(|name| pod.name.starts_with(name))
}

/// Whether the rules allow only control plane nodes.
fn selects_control_plane(rules: &NodeRules) -> bool {
    let in_affinity = rules.required.as_ref().is_some_and(|terms| {
        terms.iter().all(|term| {
            term.labels.0.iter().any(|requirement| {
                ROLE_KEYS.contains(&&*requirement.key)
                    && matches!(requirement.operator, Operator::In | Operator::Exists)
            })
        })
    });
    in_affinity || ROLE_KEYS.iter().any(|key| rules.selector.get(key).is_some())
}

fn all_pods(evidence: &Evidence) -> impl Iterator<Item = &Pod> {
    let lifetimes = evidence.long_running.values().flat_map(|long_running| &long_running.lifetimes);
    let watched =
        lifetimes.map(|lifetime| &*lifetime.pod).chain(evidence.jobs.iter().map(|job| &*job.pod));
    evidence.pods.iter().map(|manifest| &manifest.pod).chain(watched)
}

struct ControlPlane<'a> {
    nodes: BTreeMap<Name, Arc<Node>>,
    workers: Vec<Arc<Node>>,
    evidence: &'a Evidence,
}

impl<'a> ControlPlane<'a> {
    fn of(evidence: &'a Evidence) -> Self {
        let components = all_pods(evidence).filter(|pod| is_component(pod));
        let hosts = BTreeSet::from_iter(components.filter_map(|pod| pod.node.as_ref()));
        let all = evidence.nodes.iter().map(|seen| seen.node.clone());
        let (nodes, workers): (Vec<_>, _) =
            all.partition(|node| has_role(node) || hosts.contains(&node.name));
        let nodes = nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
        Self { nodes, workers, evidence }
    }

    fn fits_a_worker(&self, pod: &Pod) -> bool {
        let storage = &self.evidence.storage;
        let volumes = Vec::from_iter(pod.shape.rules.volumes.iter().filter_map(|volume| {
            storage.volumes.get(storage.claims.get(&pod.claim_key(volume)?)?.volume.as_ref()?)
        }));
        self.workers.iter().any(|node| {
            admits(&pod.shape.rules.nodes, node)
                && has_capacity_for(&node.allocatable, &pod.shape.requests)
                && volumes.iter().all(|volume| volume.reaches(&node.labels))
        })
    }

    /// The control plane nodes that also run ordinary pods which no other node could take.
    fn needed_nodes(&self) -> BTreeSet<Name> {
        if self.workers.is_empty() {
            let untainted = self.nodes.values().filter(|node| takes_any_pod(node));
            return untainted.map(|node| node.name.clone()).collect();
        }
        let stranded = all_pods(self.evidence).filter(|pod| {
            let host = pod.node.as_ref().and_then(|name| self.nodes.get(name));
            host.is_some_and(|host| is_ordinary_pod(pod, host))
                && pod.namespace != "kube-system"
                && !self.fits_a_worker(pod)
        });
        stranded.filter_map(|pod| pod.node.clone()).collect()
    }
}

fn takes_any_pod(node: &Node) -> bool {
    admits(&NodeRules::default(), node)
}

/// Whether this is an ordinary pod that the scheduler happened to put on a control plane node.
fn is_ordinary_pod(pod: &Pod, host: &Node) -> bool {
    takes_any_pod(host) && !pod.is_daemon() && !selects_control_plane(&pod.shape.rules.nodes)
}

pub(crate) fn leave_out(evidence: &mut Evidence) {
    let plane = ControlPlane::of(evidence);
    let needed = plane.needed_nodes();
    let mut nodes = plane.nodes.clone();
    nodes.retain(|name, _| !needed.contains(name));
    let control_plane_node = |pod: &Pod| pod.destination().and_then(|name| nodes.get(name));
    let ordinary_pods = all_pods(evidence)
        .filter(|pod| control_plane_node(pod).is_some_and(|host| is_ordinary_pod(pod, host)))
        .filter(|pod| plane.fits_a_worker(pod));
    let ordinary_pods = BTreeSet::from_iter(ordinary_pods.map(Pod::full_name));
    let is_control_plane_pod = |pod: &Pod| match control_plane_node(pod) {
        Some(_) => !ordinary_pods.contains(&pod.full_name()),
        None if needed.is_empty() => {
            selects_control_plane(&pod.shape.rules.nodes) || is_component(pod)
        }
        None => is_component(pod),
    };
    reserve_for_components(&needed, evidence);

    evidence.nodes.retain(|seen| !nodes.contains_key(&seen.node.name));
    evidence.remarks.leave_out("nodes of the control plane", nodes.len());
    let mut count = evidence.remove_pods(is_control_plane_pod);
    evidence.workloads.retain(|(_, workload)| !is_control_plane_pod(&workload.template.pod));
    for long_running in evidence.long_running.values_mut() {
        count += long_running
            .lifetimes
            .extract_if(.., |lifetime| is_control_plane_pod(&lifetime.pod))
            .count();
    }
    count += evidence.jobs.extract_if(.., |job| is_control_plane_pod(&job.pod)).count();
    evidence.remarks.leave_out("pods of the control plane", count);

    if !ordinary_pods.is_empty() {
        evidence.remarks.guess("ordinary pods that ran on the control plane run on other nodes");
    }
    evidence.move_pods(|pod| control_plane_node(pod).is_some());
}

/// Subtracts the control plane's static pods from the allocatable of the nodes that are kept.
fn reserve_for_components(needed: &BTreeSet<Name>, evidence: &mut Evidence) {
    let mut requests = BTreeMap::<Name, BTreeMap<Name, Resources>>::new();
    for pod in all_pods(evidence).filter(|pod| is_component(pod)) {
        let of_node = requests.entry(pod.node.clone().unwrap_or_default()).or_default();
        of_node.insert(pod.name.clone(), pod.shape.requests.clone());
    }
    for seen in evidence.nodes.iter_mut().filter(|seen| needed.contains(&seen.node.name)) {
        evidence
            .remarks
            .guess("nodes of the control plane stay if no other node can run their pods");
        let node = Arc::make_mut(&mut seen.node);
        let taken = requests.get(&node.name).into_iter().flat_map(BTreeMap::values);
        for (name, amount) in taken.flat_map(Resources::iter) {
            node.allocatable.set(name, (node.allocatable.get(name) - amount).max(0));
        }
        seen.is_control_plane = true;
    }
}
