//! Infers which nodes get a daemon from where its pods ran, if no source has its DaemonSet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::model::{
    Name, NodeTerm, Operator, Owner, OwnerKind, Pod, Requirement, Selector, Toleration,
};
use ebbtide_formats::manifests::{Controls, PodManifest};

use super::Writer;
use super::pool_rules::term_for;
use super::start::{Start, workload};
use crate::import::evidence::{Place, WorkloadKey, is_pinned, overlap};
use crate::import::fitting::admits;

pub(super) struct Daemon {
    key: WorkloadKey,
    /// The daemon's pod, without its affinity to one node.
    pub pod: Pod,
    /// The indexes of the pools whose new nodes get the daemon, if its rules admit them.
    pub pools: BTreeSet<usize>,
    place: Place,
    /// The nodes of those pools that lack the daemon.
    lacking: BTreeSet<Name>,
    /// The nodes of other pools that have the daemon.
    only_on: BTreeSet<Name>,
    /// Whether the objects in `cluster` already give the daemon to the right nodes.
    is_implied: bool,
}

impl Daemon {
    fn everywhere(key: WorkloadKey, pod: Pod, pool_count: usize) -> Self {
        Self {
            key,
            pod,
            pools: (0..pool_count).collect(),
            place: Place::Stated,
            lacking: BTreeSet::new(),
            only_on: BTreeSet::new(),
            is_implied: false,
        }
    }
}

fn by_name(operator: Operator, names: &BTreeSet<Name>, nodes: &BTreeSet<Name>) -> Selector {
    let values = Vec::from_iter(names.intersection(nodes).cloned());
    let requirement = Requirement { key: "metadata.name".into(), operator, values };
    Selector(Vec::from_iter(Some(requirement).filter(|requirement| !requirement.values.is_empty())))
}

impl Writer<'_> {
    pub(super) fn daemons(&self, start: &Start) -> Vec<Daemon> {
        let mut daemons = Vec::new();
        let mut dumped = BTreeMap::<WorkloadKey, Vec<&Pod>>::new();
        for pod in start.pods.iter().map(|manifest| &manifest.pod).filter(|pod| pod.is_daemon()) {
            dumped.entry(WorkloadKey::of(pod)).or_default().push(pod);
        }
        for (_, set) in start.workloads.iter().filter(|(_, workload)| workload.object().is_some()) {
            let key = WorkloadKey::of_workload(set);
            dumped.remove(&key);
            let daemon = Daemon::everywhere(key, set.template.pod.clone(), self.pools.len());
            daemons.push(Daemon { is_implied: true, ..daemon });
        }
        let nodes = start.node_names();
        for (key, pods) in dumped {
            let Some(example) = pods.iter().find(|pod| pod.node.is_some()).or(pods.first()) else {
                continue;
            };
            let hosts = pods.iter().filter_map(|pod| pod.destination()).collect();
            let mut daemon = self.infer_from_hosts(key, example, &hosts, Some(&nodes));
            // The simulator infers a daemon from a pod, and gives it to all nodes of that pod's
            // pool.
            let seen_in =
                hosts.iter().filter_map(|name| self.pool_of.get(*name).copied()).collect();
            daemon.is_implied = match example.is_of_a_daemon_set() {
                true => {
                    daemon.pools == seen_in
                        && daemon.lacking.is_empty()
                        && example.is_owned_by(OwnerKind::DaemonSet)
                }
                false => daemon.pools.is_empty(),
            };
            daemons.push(daemon);
        }
        for (key, long_running) in
            self.evidence.long_running.iter().filter(|(key, _)| key.is_daemon)
        {
            let is_in_time = long_running
                .lifetimes
                .iter()
                .any(|lifetime| overlap(&lifetime.time, &self.window) > 0);
            let Some(latest) = long_running.latest().filter(|_| is_in_time) else { continue };
            let mut pod = Pod::clone(latest);
            let template = self.evidence.daemon_templates.get(key);
            if let Some(template) = template {
                let required = template.shape.rules.nodes.required.clone();
                pod.shape = pod.shape.with_node_rules(|rules| rules.required = required);
            }
            let has_rules = long_running.place == Place::Stated && pod.is_of_a_daemon_set();
            if has_rules && (template.is_some() || !is_pinned(&pod)) {
                daemons.push(Daemon::everywhere(key.clone(), pod, self.pools.len()));
                continue;
            }
            let hosts = long_running
                .lifetimes
                .iter()
                .filter_map(|lifetime| lifetime.pod.destination())
                .collect();
            if long_running.place == Place::Host {
                pod.shape = pod
                    .shape
                    .with_node_rules(|rules| rules.tolerations.push(Toleration::default()));
            }
            let daemon = self.infer_from_hosts(key.clone(), &pod, &hosts, None);
            daemons.push(Daemon { place: long_running.place.clone(), ..daemon });
        }
        daemons
    }

    /// A pool's new nodes get the daemon if most of its nodes had it. `among` limits which nodes
    /// count.
    fn infer_from_hosts(
        &self,
        key: WorkloadKey,
        example: &Pod,
        hosts: &BTreeSet<&Name>,
        among: Option<&BTreeSet<Name>>,
    ) -> Daemon {
        let is_static = !example.is_of_a_daemon_set();
        let mut daemon = Daemon::everywhere(key, example.clone(), 0);
        daemon.pod.shape = example.shape.with_node_rules(|rules| {
            rules.required = None;
            // A kubelet runs its static pods whatever the node's taints.
            rules.tolerations.extend(is_static.then(Toleration::default));
        });
        let rules = &daemon.pod.shape.rules.nodes;
        for (at, pool) in self.pools.iter().enumerate() {
            let seen = pool.nodes.iter().map(|&at| &self.evidence.nodes[at]);
            let seen = seen.filter(|seen| among.is_none_or(|all| all.contains(&seen.node.name)));
            let mut having = BTreeSet::new();
            let mut lacking = BTreeSet::new();
            let mut is_small = true;
            let mut is_empty = true;
            for node in seen.map(|seen| &seen.node) {
                is_empty = false;
                let is_schedulable = among.is_none()
                    || node
                        .taints
                        .iter()
                        .all(|taint| !taint.is_transient() || rules.tolerates(taint));
                if hosts.contains(&node.name) {
                    having.insert(node.name.clone());
                } else if admits(rules, node) && is_schedulable {
                    lacking.insert(node.name.clone());
                    let requests = &example.shape.requests;
                    is_small &= requests
                        .iter()
                        .all(|(name, quantity)| quantity * 10 <= node.allocatable.get(name));
                }
            }
            let is_usual = match having.len() {
                // A pool with no nodes is no evidence either way.
                0 => is_empty && !is_static,
                // A static pod seen on only one node may be specific to that node.
                1 if is_static => false,
                count => count > lacking.len() || (count == lacking.len() && is_small),
            };
            if is_usual {
                daemon.pools.insert(at);
                daemon.lacking.append(&mut lacking);
            } else {
                daemon.only_on.append(&mut having);
            }
        }
        daemon
    }

    /// Writes a DaemonSet for each daemon that needs one, and makes it the owner of the daemon's
    /// pods.
    pub(super) fn add_daemons(&mut self, daemons: Vec<Daemon>, start: &mut Start) {
        let nodes = start.node_names();
        let mut written = BTreeSet::new();
        for daemon in daemons.into_iter().filter(|daemon| !daemon.is_implied) {
            let only_on = by_name(Operator::In, &daemon.only_on, &nodes);
            let lacking = by_name(Operator::NotIn, &daemon.lacking, &nodes);
            self.evidence.remarks.leave_out(
                "daemons and static pods on new nodes, where most nodes lacked them",
                usize::from(!daemon.only_on.is_empty()),
            );
            let mut pod = daemon.pod;
            if daemon.pools.len() < self.pools.len() || !lacking.0.is_empty() {
                let of_pools = daemon.pools.iter().map(|&at| term_for(&self.pools[at]));
                let mut terms =
                    Vec::from_iter(of_pools.map(|term| NodeTerm { name: lacking.clone(), ..term }));
                terms.extend(
                    (!only_on.0.is_empty())
                        .then(|| NodeTerm { name: only_on, ..NodeTerm::default() }),
                );
                if terms.is_empty() {
                    continue;
                }
                pod.shape = pod.shape.with_node_rules(|rules| rules.required = Some(terms));
            }
            let disks = self.ephemeral_disks(&pod);
            pod.shape = pod.shape.with_rules(|rules| rules.volumes = disks);
            let mut template = PodManifest::default();
            template.pod = pod;
            template.runtime = Arc::new(self.runtime_for(&daemon.place));
            start
                .workloads
                .push(("DaemonSet".into(), workload(&daemon.key, Controls::DaemonSet, template)));
            written.insert(daemon.key);
        }
        for PodManifest { pod, .. } in
            start.pods.iter_mut().filter(|manifest| manifest.pod.is_daemon())
        {
            let key = WorkloadKey::of(pod);
            if written.contains(&key) {
                pod.owner = Some(Owner { kind: OwnerKind::DaemonSet, name: key.name });
            }
        }
    }
}
