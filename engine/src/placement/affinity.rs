//! The InterPodAffinity filter.

use super::domains::{Domains, PeerSource};
use super::rejection::Rejection;
use crate::cluster::Hostnames;
use crate::model::{Labels, Name, Pod, PodTerm};
use crate::{Cluster, NodeView};

pub(super) struct Affinity<'a> {
    hostnames: &'a Hostnames,
    wanted_terms: &'a [PodTerm],
    /// The domains that have a pod matching all of `wanted_terms`.
    wanted: Domains<'a>,
    /// No matching pod exists yet and this pod matches its own terms, so it may go to any domain.
    is_first: bool,
    avoided: Domains<'a>,
    avoided_by: Domains<'a>,
}

/// Whether `term`, from a pod in the namespace `term_namespace`, matches a pod with these labels.
pub fn matches(
    cluster: &Cluster,
    term: &PodTerm,
    term_namespace: &Name,
    namespace: &Name,
    labels: &Labels,
) -> bool {
    term.selector.as_ref().is_some_and(|selector| selector.matches(labels))
        && match &term.namespace_selector {
            None if term.namespaces.is_empty() => namespace == term_namespace,
            _ if term.namespaces.contains(namespace) => true,
            None => false,
            Some(selector) => selector.matches(&*cluster.namespace_labels(namespace)),
        }
}

/// [`matches`], for a term of the pod that is being scheduled. For such a term kube-scheduler 1.34
/// also tests the namespace selector against an empty label set, so a selector with only `NotIn`
/// and `DoesNotExist` matches every namespace.
pub(super) fn own_term_matches(
    cluster: &Cluster,
    term: &PodTerm,
    term_namespace: &Name,
    namespace: &Name,
    labels: &Labels,
) -> bool {
    match (&term.selector, &term.namespace_selector) {
        (Some(pods), Some(namespaces)) if namespaces.matches(&Labels::default()) => {
            pods.matches(labels)
        }
        _ => matches(cluster, term, term_namespace, namespace, labels),
    }
}

/// Whether anti-affinity or a host port keeps the two pods from sharing a node.
pub(crate) fn repel_on_a_node(cluster: &Cluster, one: &Pod, other: &Pod) -> bool {
    let repels = |pod: &Pod, peer: &Pod| {
        let mut terms = pod.shape.rules.anti_affinity.iter();
        terms.any(|term| matches(cluster, term, &pod.namespace, &peer.namespace, &peer.labels))
    };
    let [ports, others] = [one, other].map(|pod| &pod.shape.rules.ports);
    repels(one, other)
        || repels(other, one)
        || ports.iter().any(|port| others.iter().any(|own| own.conflicts_with(port)))
}

impl<'a> Affinity<'a> {
    pub(super) fn new(cluster: &'a Cluster, source: PeerSource<'_, 'a>, pod: &'a Pod) -> Self {
        let peers = source.peers;
        let rules = &*pod.shape.rules;
        let term_matches = |term, namespace, labels| {
            own_term_matches(cluster, term, &pod.namespace, namespace, labels)
        };
        let mut wanted = Domains::default();
        let mut avoided = Domains::default();
        let mut avoided_by = Domains::default();
        let has_terms = !(rules.affinity.is_empty() && rules.anti_affinity.is_empty());
        for (peer, nodes) in peers.groups.iter().take_while(|_| has_terms) {
            if rules.affinity.iter().all(|term| term_matches(term, &peer.namespace, &peer.labels)) {
                rules
                    .affinity
                    .iter()
                    .for_each(|term| wanted.add(source, &term.topology_key, nodes));
            }
            for term in rules
                .anti_affinity
                .iter()
                .filter(|term| term_matches(term, &peer.namespace, &peer.labels))
            {
                avoided.add(source, &term.topology_key, nodes);
            }
        }
        for ((term, term_namespace), nodes) in &peers.anti_affinity_terms {
            if matches(cluster, term, term_namespace, &pod.namespace, &pod.labels) {
                avoided_by.add(source, &term.topology_key, nodes);
            }
        }
        let is_first = wanted.is_empty()
            && rules.affinity.iter().all(|term| term_matches(term, &pod.namespace, &pod.labels));
        Self {
            hostnames: cluster.hostnames(),
            wanted_terms: &rules.affinity,
            wanted,
            is_first,
            avoided,
            avoided_by,
        }
    }

    /// `beside_peer` says that a daemon pod expected on this node satisfies the pod's affinity.
    pub(super) fn run_filter<'v>(
        &'v self,
        view: &'v NodeView,
        beside_peer: bool,
    ) -> Result<(), Rejection<'v>> {
        for key in self.wanted_terms.iter().map(|term| &term.topology_key) {
            let may_start_here = (self.is_first || beside_peer) && view.domain(key).is_some();
            if !may_start_here
                && !self.wanted.holding(self.hostnames, view).any(|found| found == key)
            {
                return Err(Rejection::NoPeer(key));
            }
        }
        if let Some(key) = self.avoided.holding(self.hostnames, view).min() {
            return Err(Rejection::AvoidsPeer(key));
        }
        self.avoided_by
            .holding(self.hostnames, view)
            .min()
            .map_or(Ok(()), |key| Err(Rejection::AvoidedByPeer(key)))
    }
}

/// Checks the pod's anti-affinity against the daemon pods expected on a simulated node, and returns
/// whether one of them satisfies its affinity.
pub(super) fn check_expected_daemons<'v>(
    cluster: &Cluster,
    pod: &'v Pod,
    view: &'v NodeView,
) -> Result<bool, Rejection<'v>> {
    let rules = &*pod.shape.rules;
    let mut has_peer = false;
    for daemon in view.expected_daemons() {
        let applies = |term: &&PodTerm| view.domain(&term.topology_key).is_some();
        let matches_daemon = |term: &&PodTerm| {
            own_term_matches(cluster, term, &pod.namespace, &daemon.namespace, &daemon.labels)
        };
        if let Some(term) = rules.anti_affinity.iter().filter(applies).find(matches_daemon) {
            return Err(Rejection::AvoidsPeer(&term.topology_key));
        }
        let mut theirs = daemon.shape.rules.anti_affinity.iter().filter(applies);
        if let Some(term) = theirs
            .find(|term| matches(cluster, term, &daemon.namespace, &pod.namespace, &pod.labels))
        {
            return Err(Rejection::AvoidedByPeer(&term.topology_key));
        }
        has_peer |= rules.affinity.iter().all(|term| matches_daemon(&term));
    }
    Ok(has_peer)
}
