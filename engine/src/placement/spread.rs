//! The PodTopologySpread filter.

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
    /// The matching pods on each node that is excluded because of its taints, by
    /// [`NodeId::index`](crate::NodeId::index). Empty unless the constraint honours taints.
    on_tainted_node: Vec<Option<u32>>,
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

    /// `untaints` says that the node will be untainted first, so that it counts too.
    pub(super) fn run_filter<'v>(
        &'v self,
        view: &'v NodeView,
        untaints: bool,
    ) -> Result<(), Rejection<'v>> {
        for skew in &self.0 {
            let Spread { topology_key: key, max_skew, .. } = skew.constraint;
            let domain = view.domain(key).ok_or(Rejection::SpreadLabelMissing(key))?;
            let position = skew.domains.get(&domain).copied();
            let mut here = position.map_or(0, |at| skew.counts[at]);
            let mut least = skew.least;
            let left_out = view.id.and_then(|id| *skew.on_tainted_node.get(id.index())?);
            if let Some(pods) = left_out.filter(|_| untaints) {
                here += pods;
                least = skew.least_with(position, here);
            }
            here += u32::from(skew.counts_itself);
            if here.saturating_sub(least) > *max_skew {
                return Err(Rejection::Skew { key, here, least, max_skew: *max_skew });
            }
        }
        Ok(())
    }
}

impl<'a> Skew<'a> {
    fn new(cluster: &'a Cluster, peers: &Peers, pod: &Pod, constraint: &'a Spread) -> Self {
        let mut on_node = vec![0; cluster.node_slots()];
        for (peer, nodes) in &peers.groups {
            if !peer.terminating
                && peer.namespace == pod.namespace
                && constraint.counts(&peer.labels)
            {
                nodes.iter().for_each(|(id, count)| on_node[id.index()] += count);
            }
        }
        let rules = &*pod.shape.rules;
        let mut domains = Lookup::default();
        let mut counts = Vec::new();
        let mut on_tainted_node =
            vec![None; if constraint.honours_taints { on_node.len() } else { 0 }];
        for (id, node) in cluster.nodes() {
            if let Some(domain) = node.domain(&constraint.topology_key)
                && (rules.spread.len() == 1 || require_labels(&rules.spread, node).is_ok())
                && (constraint.ignores_node_affinity || rules.nodes.selects(node))
            {
                if constraint.honours_taints && rules.nodes.blocking_taint(node).is_some() {
                    on_tainted_node[id.index()] = Some(on_node[id.index()]);
                    continue;
                }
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
        Self { constraint, domains, counts, least, counts_itself, on_tainted_node }
    }

    /// The global minimum if the domain at `position`, or a new domain for `None`, had `count`
    /// pods.
    fn least_with(&self, position: Option<usize>, count: u32) -> u32 {
        let domains = self.counts.len() + usize::from(position.is_none());
        if domains < self.constraint.min_domains as usize {
            return 0;
        }
        let others = self.counts.iter().enumerate().filter(|(at, _)| Some(*at) != position);
        others.map(|(_, count)| *count).fold(count, u32::min)
    }
}

pub(super) fn require_labels<'a>(
    constraints: &'a [Spread],
    node: &NodeView,
) -> Result<(), Rejection<'a>> {
    let mut keys = constraints.iter().map(|constraint| &constraint.topology_key);
    keys.find(|key| node.label(key).is_none() && !node.may_gain(key))
        .map_or(Ok(()), |key| Err(Rejection::SpreadLabelMissing(key)))
}
