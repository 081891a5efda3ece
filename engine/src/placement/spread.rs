//! PodTopologySpread.

use alloc::vec;
use alloc::vec::Vec;

use super::rejection::Rejection;
use crate::cluster::{Domain, Peers};
use crate::lookup::Lookup;
use crate::model::{Labelled, Pod, Spread};
use crate::{Cluster, NodeView};

pub(super) struct Skews<'a>(Vec<Skew<'a>>);

/// How one constraint's pods are spread now.
struct Skew<'a> {
    constraint: &'a Spread,
    /// For each domain, its position in `counts`.
    domains: Lookup<Domain<'a>, usize>,
    counts: Vec<u32>,
    least: u32,
    counts_itself: bool,
}

impl<'a> Skews<'a> {
    pub(super) fn new(cluster: &'a Cluster, peers: &Peers, pod: &'a Pod) -> Self {
        Self(
            pod.shape
                .rules
                .spread
                .iter()
                .map(|constraint| Skew::new(cluster, peers, pod, constraint))
                .collect(),
        )
    }

    pub(super) fn judge<'v>(&'v self, view: &'v NodeView) -> Result<(), Rejection<'v>> {
        for Skew { constraint, domains, counts, least, counts_itself } in &self.0 {
            let key = &constraint.topology_key;
            let domain = view.domain(key).ok_or(Rejection::SpreadLabelMissing(key))?;
            let here = domains.get(&domain).map_or(0, |&at| counts[at]) + u32::from(*counts_itself);
            if here.saturating_sub(*least) > constraint.max_skew {
                return Err(Rejection::Skew {
                    key,
                    here,
                    least: *least,
                    max_skew: constraint.max_skew,
                });
            }
        }
        Ok(())
    }
}

impl<'a> Skew<'a> {
    fn new(cluster: &'a Cluster, peers: &Peers, pod: &Pod, constraint: &'a Spread) -> Self {
        let mut on_node = vec![0; cluster.node_places()];
        for (peer, nodes) in &peers.groups {
            if !peer.terminating
                && peer.namespace == pod.namespace
                && constraint.counts(&peer.labels)
            {
                nodes.iter().for_each(|(id, count)| on_node[id.index()] += count);
            }
        }
        let rules = &*pod.shape.rules;
        let (mut domains, mut counts) = (Lookup::default(), Vec::new());
        for (id, node) in cluster.nodes() {
            if let Some(domain) = node.domain(&constraint.topology_key)
                && (rules.spread.len() == 1 || require_labels(&rules.spread, node).is_ok())
                && (constraint.ignores_node_affinity || rules.nodes.selects(node))
                && (!constraint.honours_taints || rules.nodes.blocking_taint(node).is_none())
            {
                let at = domains.get(&domain).copied().unwrap_or_else(|| {
                    domains.insert(domain, counts.len());
                    counts.push(0);
                    counts.len() - 1
                });
                counts[at] += on_node[id.index()];
            }
        }
        let has_enough_domains = counts.len() >= constraint.min_domains as usize;
        let least = counts.iter().copied().min().filter(|_| has_enough_domains).unwrap_or(0);
        let counts_itself =
            constraint.selector.as_ref().is_some_and(|selector| selector.matches(&*pod.labels));
        Self { constraint, domains, counts, least, counts_itself }
    }
}

pub(super) fn require_labels<'a>(
    constraints: &'a [Spread],
    node: &NodeView,
) -> Result<(), Rejection<'a>> {
    let mut keys = constraints.iter().map(|constraint| &constraint.topology_key);
    keys.find(|key| node.label(key).is_none())
        .map_or(Ok(()), |key| Err(Rejection::SpreadLabelMissing(key)))
}
