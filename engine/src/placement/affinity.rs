//! InterPodAffinity.

use super::domains::Domains;
use super::rejection::Rejection;
use crate::cluster::Peers;
use crate::model::{Labels, Name, Pod, PodTerm};
use crate::{Cluster, NodeView};

pub(super) struct Affinity<'a> {
    wanted_terms: &'a [PodTerm],
    /// Where the pods that match all of those are.
    wanted: Domains<'a>,
    /// No such pod exists yet and this is one, so it may start the group anywhere.
    is_first: bool,
    avoided: Domains<'a>,
    avoided_by: Domains<'a>,
}

/// Whether `term`, of a pod in the namespace `holder`, is about a pod with these labels.
pub(super) fn matches(
    cluster: &Cluster,
    term: &PodTerm,
    holder: &Name,
    namespace: &Name,
    labels: &Labels,
) -> bool {
    term.selector.as_ref().is_some_and(|selector| selector.matches(labels))
        && match &term.namespace_selector {
            None if term.namespaces.is_empty() => namespace == holder,
            _ if term.namespaces.contains(namespace) => true,
            None => false,
            Some(selector) => selector.matches(&*cluster.namespace_labels(namespace)),
        }
}

/// [`matches`], for a term of the pod that is being placed. There kube-scheduler 1.34 also holds
/// the namespace selector against no labels at all, so one of only `NotIn` and `DoesNotExist`
/// takes in every namespace.
pub(super) fn own_term_matches(
    cluster: &Cluster,
    term: &PodTerm,
    holder: &Name,
    namespace: &Name,
    labels: &Labels,
) -> bool {
    match (&term.selector, &term.namespace_selector) {
        (Some(pods), Some(namespaces)) if namespaces.matches(&Labels::default()) => {
            pods.matches(labels)
        }
        _ => matches(cluster, term, holder, namespace, labels),
    }
}

impl<'a> Affinity<'a> {
    pub(super) fn new(cluster: &'a Cluster, peers: &Peers, pod: &'a Pod) -> Self {
        let rules = &*pod.shape.rules;
        let is_about = |term, namespace, labels| {
            own_term_matches(cluster, term, &pod.namespace, namespace, labels)
        };
        let [mut wanted, mut avoided, mut avoided_by] = <[Domains<'a>; 3]>::default();
        let has_terms = !(rules.affinity.is_empty() && rules.anti_affinity.is_empty());
        for (peer, nodes) in peers.groups.iter().take_while(|_| has_terms) {
            if rules.affinity.iter().all(|term| is_about(term, &peer.namespace, &peer.labels)) {
                rules
                    .affinity
                    .iter()
                    .for_each(|term| wanted.add(cluster, &term.topology_key, nodes));
            }
            for term in rules
                .anti_affinity
                .iter()
                .filter(|term| is_about(term, &peer.namespace, &peer.labels))
            {
                avoided.add(cluster, &term.topology_key, nodes);
            }
        }
        for ((term, holder), nodes) in &peers.repelling {
            if matches(cluster, term, holder, &pod.namespace, &pod.labels) {
                avoided_by.add(cluster, &term.topology_key, nodes);
            }
        }
        let is_first = wanted.is_empty()
            && rules.affinity.iter().all(|term| is_about(term, &pod.namespace, &pod.labels));
        Self { wanted_terms: &rules.affinity, wanted, is_first, avoided, avoided_by }
    }

    /// `beside_peer` says that the node's own imagined daemons satisfy the pod's affinity.
    pub(super) fn judge<'v>(
        &'v self,
        view: &'v NodeView,
        beside_peer: bool,
    ) -> Result<(), Rejection<'v>> {
        for key in self.wanted_terms.iter().map(|term| &term.topology_key) {
            let may_start_here = (self.is_first || beside_peer) && view.domain(key).is_some();
            if !may_start_here && !self.wanted.holding(view).any(|found| found == key) {
                return Err(Rejection::NoPeer(key));
            }
        }
        if let Some(key) = self.avoided.holding(view).min() {
            return Err(Rejection::AvoidsPeer(key));
        }
        self.avoided_by.holding(view).min().map_or(Ok(()), |key| Err(Rejection::AvoidedByPeer(key)))
    }
}

/// Holds the pod against the daemons of an imagined node, and tells whether one of them is a peer
/// that it wants.
pub(super) fn judge_imagined_pods<'v>(
    cluster: &Cluster,
    pod: &'v Pod,
    view: &'v NodeView,
) -> Result<bool, Rejection<'v>> {
    let (rules, mut has_peer) = (&*pod.shape.rules, false);
    for daemon in view.imagined_pods() {
        let applies = |term: &&PodTerm| view.domain(&term.topology_key).is_some();
        let is_about_daemon = |term: &&PodTerm| {
            own_term_matches(cluster, term, &pod.namespace, &daemon.namespace, &daemon.labels)
        };
        if let Some(term) = rules.anti_affinity.iter().filter(applies).find(is_about_daemon) {
            return Err(Rejection::AvoidsPeer(&term.topology_key));
        }
        let mut theirs = daemon.shape.rules.anti_affinity.iter().filter(applies);
        if let Some(term) = theirs
            .find(|term| matches(cluster, term, &daemon.namespace, &pod.namespace, &pod.labels))
        {
            return Err(Rejection::AvoidedByPeer(&term.topology_key));
        }
        has_peer |= rules.affinity.iter().all(|term| is_about_daemon(&term));
    }
    Ok(has_peer)
}
