//! The PodTopologySpread filter.

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::domains::PeerSource;
use super::rejection::Rejection;
use crate::cluster::{CountByNode, Hostnames, splits_classes};
use crate::model::{HOSTNAME_LABEL, Labelled, Name, Pod, Rules, Spread};
use crate::{Cluster, NodeId, NodeView};

pub(super) struct Skews<'a>(Vec<Skew<'a>>);

/// How one constraint's pods are spread now.
struct Skew<'a> {
    constraint: &'a Spread,
    rules: &'a Rules,
    hostnames: &'a Hostnames,
    matching: Vec<Cow<'a, CountByNode>>,
    /// `None` if each node is a domain.
    by_domain: Option<BTreeMap<Name, u32>>,
    /// The pods in the emptiest domain. Once that is 0, further `domains` may go uncounted.
    fewest: u32,
    domains: u32,
    counts_itself: bool,
}

impl<'a> Skews<'a> {
    pub(super) fn new(cluster: &'a Cluster, source: PeerSource<'_, 'a>, pod: &'a Pod) -> Self {
        let constraints = pod.shape.rules.spread.iter();
        Self(constraints.map(|constraint| Skew::new(cluster, source, pod, constraint)).collect())
    }

    /// `untaints` says that the node will be untainted first, so that it counts too.
    pub(super) fn run_filter<'v>(
        &'v self,
        view: &'v NodeView,
        untaints: bool,
    ) -> Result<(), Rejection<'v>> {
        self.0.iter().try_for_each(|skew| skew.run_filter(view, untaints))
    }

    /// Whether a domain that is wider than a host rules out the node, and so all others in it.
    pub(super) fn rule_out_domains_of(&self, view: &NodeView) -> bool {
        let mut wide = self.0.iter().filter(|skew| skew.constraint.topology_key != HOSTNAME_LABEL);
        wide.any(|skew| skew.run_filter(view, false).is_err())
    }
}

impl<'a> Skew<'a> {
    fn new(
        cluster: &'a Cluster,
        source: PeerSource<'_, 'a>,
        pod: &'a Pod,
        constraint: &'a Spread,
    ) -> Self {
        let matching = source.peers.groups.iter().filter(|(peer, _)| {
            !peer.terminating && peer.namespace == pod.namespace && constraint.counts(&peer.labels)
        });
        let matching = Vec::from_iter(matching.map(|(_, pods)| pods));
        let mut skew = Self {
            constraint,
            rules: &pod.shape.rules,
            hostnames: cluster.hostnames(),
            matching: matching.iter().map(|pods| (source.keep)(&pods.by_node)).collect(),
            by_domain: None,
            fewest: u32::MAX,
            domains: 0,
            counts_itself: constraint
                .selector
                .as_ref()
                .is_some_and(|own| own.matches(&*pod.labels)),
        };
        let is_by_host = constraint.topology_key == HOSTNAME_LABEL;
        if is_by_host && cluster.hostnames().are_unique() {
            skew.find_emptiest_node(cluster);
        } else if is_by_host || splits_classes(skew.rules) {
            let nodes = cluster.nodes().map(|(id, view)| (view, skew.pods_on(id)));
            skew.set_domains(skew.sum_by_domain(nodes));
        } else {
            let classes = source.peers.topology.classes.iter().map(|(id, class)| {
                (&class.view, matching.iter().filter_map(|pods| pods.by_class.get(id)).sum())
            });
            skew.set_domains(skew.sum_by_domain(classes));
        }
        skew
    }

    fn find_emptiest_node(&mut self, cluster: &Cluster) {
        for (id, view) in cluster.nodes() {
            if self.counts(view) {
                self.fewest = self.fewest.min(self.pods_on(id));
                self.domains += 1;
            }
            if self.fewest == 0 {
                break;
            }
        }
    }

    fn sum_by_domain<'v>(
        &self,
        nodes: impl Iterator<Item = (&'v NodeView, u32)>,
    ) -> BTreeMap<Name, u32> {
        let mut sums = BTreeMap::new();
        for (view, pods) in nodes.filter(|(view, _)| self.counts(view)) {
            if let Some(domain) = view.domain(&self.constraint.topology_key) {
                *sums.entry(domain.clone()).or_default() += pods;
            }
        }
        sums
    }

    fn set_domains(&mut self, by_domain: BTreeMap<Name, u32>) {
        self.fewest = by_domain.values().copied().fold(u32::MAX, u32::min);
        self.domains = by_domain.len() as u32;
        self.by_domain = Some(by_domain);
    }

    fn pods_on(&self, id: NodeId) -> u32 {
        self.matching.iter().filter_map(|pods| pods.get(&id)).sum()
    }

    fn counts_once_untainted(&self, view: &NodeView) -> bool {
        require_labels(&self.rules.spread, view).is_ok()
            && (self.constraint.ignores_node_affinity || self.rules.nodes.selects(view))
    }

    fn is_left_out_for_taints(&self, view: &NodeView) -> bool {
        self.constraint.honours_taints && self.rules.nodes.blocking_taint(view).is_some()
    }

    fn counts(&self, view: &NodeView) -> bool {
        self.counts_once_untainted(view) && !self.is_left_out_for_taints(view)
    }

    fn run_filter<'v>(&'v self, view: &'v NodeView, untaints: bool) -> Result<(), Rejection<'v>> {
        let Spread { topology_key: key, max_skew, .. } = self.constraint;
        let domain = view.domain(key).ok_or(Rejection::SpreadLabelMissing(key))?;
        let (mut fewest, mut domains) = (self.fewest, self.domains);
        let known = self.by_domain.as_ref().and_then(|own| own.get(domain).copied());
        let mut here = known.unwrap_or(0);
        if self.by_domain.is_none() && !self.is_left_out_for_taints(view) {
            here = self.hostnames.like(view).iter().map(|&id| self.pods_on(id)).sum();
        }
        if let Some(id) = view.id.filter(|_| untaints && self.is_left_out_for_taints(view))
            && self.counts_once_untainted(view)
        {
            here += self.pods_on(id);
            domains += u32::from(known.is_none());
            fewest = self.by_domain.as_ref().map_or(fewest.min(here), |all| {
                let others = all.iter().filter(|(own, _)| *own != domain);
                others.map(|(_, pods)| *pods).fold(here, u32::min)
            });
        }
        let least = if domains >= self.constraint.min_domains.max(1) { fewest } else { 0 };
        here += u32::from(self.counts_itself);
        match here.saturating_sub(least) > *max_skew {
            true => Err(Rejection::Skew { key, here, least, max_skew: *max_skew }),
            false => Ok(()),
        }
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
