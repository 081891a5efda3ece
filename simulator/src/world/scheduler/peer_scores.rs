//! kube-scheduler's scores that depend on other pods: PodTopologySpread, with its default
//! constraints for replicas, and InterPodAffinity.

use std::collections::BTreeMap;

use ebbtide_engine::model::{
    HOSTNAME_LABEL, Labelled, Labels, Name, Owner, Pod, PodTerm, Shared, Uid, ZONE_LABEL,
};
use ebbtide_engine::placement::term_matches;
use ebbtide_engine::{Cluster, NodeId};
use ebbtide_formats::manifests::Preferences;
use foldhash::{HashMap, HashSet};

const WEIGHT: f64 = 2.0;
/// The topology keys and skews that replicas with no constraint of their own are spread by.
const DEFAULT_CONSTRAINTS: [(&str, u32); 2] = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)];

/// Pods that every score treats alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    namespace: Name,
    /// Only a replica has one here.
    owner: Option<Owner>,
    labels: Shared<Labels>,
    preferences: Option<Shared<Preferences>>,
    required_affinity: Vec<PodTerm>,
}

#[derive(Default)]
pub(super) struct PeerScores {
    preferences: HashMap<Uid, Shared<Preferences>>,
    /// By kind and node, how many pods have a node. It is kept only once some pod is scored by it.
    residents: Option<BTreeMap<Kind, BTreeMap<NodeId, i64>>>,
    /// How many of those have a term that can score another pod.
    residents_with_terms: i64,
    spreads_by_default: bool,
}

impl PeerScores {
    pub(super) fn new(spreads_by_default: bool) -> Self {
        Self { spreads_by_default, ..Self::default() }
    }

    pub(super) fn pod_created(&mut self, pod: &Uid, preferences: &Shared<Preferences>) {
        if !preferences.is_empty() {
            self.preferences.insert(pod.clone(), preferences.clone());
        }
    }

    pub(super) fn pod_gone(&mut self, pod: &Uid) {
        if !self.preferences.is_empty() {
            self.preferences.remove(pod);
        }
    }

    /// `pod` has come onto the node (`sign` 1) or left it (-1).
    pub(super) fn count_pod(&mut self, node: NodeId, pod: &Pod, sign: i64) {
        let preferences = self.preferences.get(&pod.uid);
        let required = &pod.shape.rules.affinity;
        let has_terms = preferences
            .is_some_and(|own| !(own.affinity.is_empty() && own.anti_affinity.is_empty()));
        self.residents_with_terms += sign * i64::from(has_terms || !required.is_empty());
        let Some(residents) = &mut self.residents else { return };
        let kind = Kind {
            namespace: pod.namespace.clone(),
            owner: pod.owner.clone().filter(|_| pod.is_replica()),
            labels: pod.labels.clone(),
            preferences: preferences.cloned(),
            required_affinity: required.clone(),
        };
        let nodes = residents.entry(kind.clone()).or_default();
        *nodes.entry(node).or_default() += sign;
        if nodes[&node] == 0 {
            nodes.remove(&node);
        }
        if nodes.is_empty() {
            residents.remove(&kind);
        }
    }

    fn is_spread_by_default(&self, pod: &Pod) -> bool {
        self.spreads_by_default
            && pod.is_replica()
            && pod.shape.rules.spread.is_empty()
            && self.preferences.get(&pod.uid).is_none_or(|own| own.spread.is_empty())
    }

    /// Whether [`Self::scores`] can tell nodes apart for this pod.
    pub(super) fn apply_to(&mut self, cluster: &Cluster, pod: &Pod) -> bool {
        let is_own = self.is_spread_by_default(pod) || self.preferences.contains_key(&pod.uid);
        if !is_own && self.residents_with_terms == 0 {
            return false;
        }
        if self.residents.is_none() {
            self.residents = Some(BTreeMap::new());
            self.residents_with_terms = 0;
            for (id, view) in cluster.nodes() {
                view.pod_uids()
                    .filter_map(|uid| cluster.pod(uid))
                    .for_each(|pod| self.count_pod(id, pod, 1));
            }
        }
        is_own || self.terms_of_others(cluster, pod).next().is_some()
    }

    /// For each of the feasible `nodes`, on the scale on which a whole score of weight 1 is 1.
    pub(super) fn scores(&self, cluster: &Cluster, pod: &Pod, nodes: &[NodeId]) -> Vec<f64> {
        let spread = self.spread_scores(cluster, pod, nodes);
        let affinity = self.affinity_scores(cluster, pod, nodes);
        spread
            .into_iter()
            .zip(affinity)
            .map(|(spread, affinity)| WEIGHT * (spread + affinity))
            .collect()
    }

    fn kinds(&self) -> impl Iterator<Item = (&Kind, &BTreeMap<NodeId, i64>)> {
        self.residents.iter().flatten()
    }

    fn spread_scores(&self, cluster: &Cluster, pod: &Pod, nodes: &[NodeId]) -> Vec<f64> {
        let stated = self.preferences.get(&pod.uid).map_or(&[][..], |own| &own.spread);
        let by_default = DEFAULT_CONSTRAINTS.into_iter().filter(|_| self.is_spread_by_default(pod));
        let constraints = stated.iter().map(|own| (&*own.topology_key, own.max_skew, Some(own)));
        // `None` is a node that lacks the key of a stated constraint, and scores nothing.
        let mut crowding = Vec::from_iter(nodes.iter().map(|id| {
            stated
                .iter()
                .all(|own| domain(cluster, *id, &own.topology_key).is_some())
                .then_some(0.0)
        }));
        for (key, max_skew, stated) in
            constraints.chain(by_default.map(|(key, skew)| (key, skew, None)))
        {
            let is_counted = |kind: &Kind| {
                kind.namespace == pod.namespace
                    && stated.map_or(kind.owner == pod.owner, |own| own.counts(&kind.labels))
            };
            let mut counts = HashMap::default();
            for (_, residents) in self.kinds().filter(|(kind, _)| is_counted(kind)) {
                add_by_domain(&mut counts, cluster, key, residents, 1);
            }
            let domains =
                HashSet::from_iter(nodes.iter().filter_map(|id| domain(cluster, *id, key)));
            let weight = libm::log(domains.len() as f64 + 2.0);
            for (id, crowding) in nodes.iter().zip(&mut crowding) {
                if let Some((value, crowding)) = domain(cluster, *id, key).zip(crowding.as_mut()) {
                    let count = counts.get(&(key, value)).copied().unwrap_or(0);
                    *crowding += count as f64 * weight + f64::from(max_skew - 1);
                }
            }
        }
        let rounded = crowding.iter().map(|own| own.map(libm::round));
        let least = rounded.clone().flatten().fold(f64::MAX, f64::min);
        let most = rounded.clone().flatten().fold(0.0, f64::max);
        rounded
            .map(|own| {
                own.map_or(0.0, |own| if most == 0.0 { 1.0 } else { (most + least - own) / most })
            })
            .collect()
    }

    /// The terms of pods with a node that match `pod`, each with its weight and where those pods are.
    fn terms_of_others<'s>(
        &'s self,
        cluster: &'s Cluster,
        pod: &'s Pod,
    ) -> impl Iterator<Item = (i64, &'s PodTerm, &'s BTreeMap<NodeId, i64>)> {
        self.kinds().flat_map(move |(kind, residents)| {
            let required = kind.required_affinity.iter().map(|term| (1, term));
            let terms = kind.preferences.iter().flat_map(|own| weighted_terms(own)).chain(required);
            let matching = terms.filter(|(_, term)| {
                term_matches(cluster, term, &kind.namespace, &pod.namespace, &pod.labels)
            });
            matching.map(move |(weight, term)| (weight, term, residents))
        })
    }

    fn affinity_scores(&self, cluster: &Cluster, pod: &Pod, nodes: &[NodeId]) -> Vec<f64> {
        let own = self.preferences.get(&pod.uid).into_iter().flat_map(|own| weighted_terms(own));
        let own = own.flat_map(|(weight, term)| {
            let matching = self.kinds().filter(|(kind, _)| {
                term_matches(cluster, term, &pod.namespace, &kind.namespace, &kind.labels)
            });
            matching.map(move |(_, residents)| (weight, term, residents))
        });
        let mut weights = HashMap::default();
        let mut keys = HashSet::default();
        for (weight, term, residents) in own.chain(self.terms_of_others(cluster, pod)) {
            keys.insert(&*term.topology_key);
            add_by_domain(&mut weights, cluster, &term.topology_key, residents, weight);
        }
        let sums = Vec::from_iter(nodes.iter().map(|id| {
            keys.iter()
                .filter_map(|key| weights.get(&(*key, domain(cluster, *id, key)?)))
                .sum::<i64>()
        }));
        let least = sums.iter().copied().min().unwrap_or(0);
        let range = sums.iter().map(|sum| sum - least).fold(1, i64::max);
        sums.iter().map(|sum| (sum - least) as f64 / range as f64).collect()
    }
}

/// Anti-affinity weighs against a domain.
fn weighted_terms(preferences: &Preferences) -> impl Iterator<Item = (i64, &PodTerm)> {
    let against =
        preferences.anti_affinity.iter().map(|(weight, term)| (-i64::from(*weight), term));
    preferences.affinity.iter().map(|(weight, term)| (i64::from(*weight), term)).chain(against)
}

fn domain<'c>(cluster: &'c Cluster, node: NodeId, key: &str) -> Option<&'c Name> {
    cluster.node_at(node)?.label(key)
}

fn add_by_domain<'c>(
    sums: &mut HashMap<(&'c str, &'c Name), i64>,
    cluster: &'c Cluster,
    key: &'c str,
    residents: &BTreeMap<NodeId, i64>,
    weight: i64,
) {
    for (node, count) in residents {
        if let Some(value) = domain(cluster, *node, key) {
            *sums.entry((key, value)).or_default() += weight * count;
        }
    }
}
