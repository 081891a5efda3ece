//! Finds the labels that some rule reads. No other label is copied, because a label may hold any
//! text.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::PackingConfig;
use ebbtide_engine::model::{
    CAPACITY_TYPE_LABELS, HOSTNAME_LABEL, LOAD_BALANCER_EXCLUSION_LABEL, Labels, Name, Operator,
    PodTerm, Rules, Selector, Spread,
};

use crate::import::evidence::Evidence;
use crate::import::pools::{Pool, is_zone_label};

/// Labels that the engine reads, or that manifests added by a user are likely to select.
const USUAL_NODE_LABELS: [&str; 9] = [
    HOSTNAME_LABEL,
    LOAD_BALANCER_EXCLUSION_LABEL,
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/region",
    "node.kubernetes.io/instance-type",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
];

/// For each key, the values that matter. `None` means any value.
#[derive(Default)]
pub(super) struct Wanted(BTreeMap<Name, Option<BTreeSet<Name>>>);

impl Wanted {
    fn add_key(&mut self, key: &str) {
        self.0.insert(key.into(), None);
    }

    fn add_keys(&mut self, selector: &Selector) {
        for requirement in &selector.0 {
            self.add_key(&requirement.key);
        }
    }

    /// To `In` and `NotIn`, a value that they do not list is the same as no label.
    fn add_values(&mut self, selector: &Selector) {
        for requirement in &selector.0 {
            if !matches!(requirement.operator, Operator::In | Operator::NotIn) {
                self.add_key(&requirement.key);
            } else if let Some(values) =
                self.0.entry(requirement.key.clone()).or_insert(Some([].into()))
            {
                values.extend(requirement.values.iter().cloned());
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn among(&self, labels: &Labels) -> Labels {
        let wanted = labels.iter().filter(|(key, value)| {
            let values = self.0.get(*key);
            values.is_some_and(|values| values.as_ref().is_none_or(|all| all.contains(*value)))
        });
        wanted.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

#[derive(Default)]
pub(super) struct WantedLabels {
    pub of_nodes: Wanted,
    pub of_pods: Wanted,
    pub of_namespaces: Wanted,
}

impl WantedLabels {
    pub(super) fn of(evidence: &Evidence, pools: &[Pool]) -> Self {
        let mut wanted = Self::default();
        let templates = evidence.workloads.iter().map(|(_, workload)| &workload.template);
        let lifetimes =
            evidence.long_running.values().flat_map(|long_running| &long_running.lifetimes);
        let pods = (evidence.pods.iter().chain(templates.clone()).map(|manifest| &manifest.pod))
            .chain(lifetimes.map(|lifetime| &*lifetime.pod))
            .chain(evidence.daemon_templates.values().map(|pod| &**pod))
            .chain(evidence.jobs.iter().map(|job| &*job.pod));
        for pod in pods {
            wanted.add_rules(&pod.shape.rules);
        }
        for preferences in evidence.pods.iter().chain(templates).map(|own| &own.runtime.preferences)
        {
            let terms = preferences.affinity.iter().chain(&preferences.anti_affinity);
            wanted.add_rules_about_pods(&preferences.spread, terms.map(|(_, term)| term));
        }
        for selector in
            evidence.budgets.values().filter_map(|manifest| manifest.budget.selector.as_ref())
        {
            wanted.of_pods.add_values(selector);
        }
        wanted.of_pods.add_key(&PackingConfig::default().gang_label);
        for (_, config) in &evidence.configs {
            wanted.of_pods.add_key(&config.packing.gang_label);
        }

        let storage = &evidence.storage;
        let of_volumes = storage.volumes.values().flat_map(|volume| &volume.node_affinity);
        let of_classes = storage.classes.values().flat_map(|class| &class.allowed_topologies);
        let of_capacities = storage.capacities.values().flat_map(|capacity| &capacity.nodes);
        for selector in of_volumes.chain(of_classes).flatten().chain(of_capacities) {
            wanted.of_nodes.add_keys(selector);
        }
        let of_nodes = evidence.nodes.iter().flat_map(|seen| seen.node.labels.iter());
        let of_zones = of_nodes.map(|(key, _)| &**key).filter(|key| is_zone_label(key));
        let of_groups = pools.iter().flat_map(|pool| &pool.groups).map(|group| &*group.label_key);
        let of_pools = pools.iter().map(|pool| &*pool.label.0);
        // A NodePool that `plan` writes must still have its labels.
        let of_node_pools = evidence.autoscaler.machines.values().flat_map(|own| own.labels.iter());
        for key in of_zones
            .chain(of_node_pools.map(|(key, _)| &**key))
            .chain(of_groups)
            .chain(of_pools)
            .chain(USUAL_NODE_LABELS)
            .chain(CAPACITY_TYPE_LABELS)
        {
            wanted.of_nodes.add_key(key);
        }
        wanted
    }

    fn add_rules(&mut self, rules: &Rules) {
        for (key, _) in rules.nodes.selector.iter() {
            self.of_nodes.add_key(key);
        }
        let preferred = rules.nodes.preferred.iter().map(|(_, term)| term);
        for term in rules.nodes.required.iter().flatten().chain(preferred) {
            self.of_nodes.add_keys(&term.labels);
        }
        self.add_rules_about_pods(&rules.spread, rules.affinity.iter().chain(&rules.anti_affinity));
    }

    fn add_rules_about_pods<'a>(
        &mut self,
        spread: &'a [Spread],
        terms: impl Iterator<Item = &'a PodTerm> + Clone,
    ) {
        let of_terms = terms.clone().map(|term| (&term.topology_key, &term.selector));
        let of_spread = spread.iter().map(|spread| (&spread.topology_key, &spread.selector));
        for (topology_key, selector) in of_terms.chain(of_spread) {
            self.of_nodes.add_key(topology_key);
            if let Some(selector) = selector {
                self.of_pods.add_values(selector);
            }
        }
        for selector in terms.filter_map(|term| term.namespace_selector.as_ref()) {
            self.of_namespaces.add_values(selector);
        }
    }
}
