//! Runs the scheduler's filters for one pod.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use super::Binding;
use super::affinity::{Affinity, check_expected_daemons};
use super::claims::Claims;
use super::domains::PeerSource;
use super::rejection::{Filter, Objection, Rejection, shortfalls};
use super::spread::Skews;
use crate::model::{DRIVER_TAINT_PREFIX, Name, NodeTerm, Operator, Pod, SCALE_DOWN_TAINT, Taint};
use crate::{Cluster, NodeView};

/// The PreFilter state of one pod, valid until the cluster changes. The pod should not be bound in
/// that cluster.
pub struct Probe<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    /// The scheduler's reason, if PreFilter rejects the pod for every node.
    refusal: Option<Objection>,
    /// The only nodes that the pod's node affinity can match, if it lists them by name.
    named_nodes: Option<BTreeSet<&'a Name>>,
    /// This and the next two are `None` if their filter skips the pod, as it does most pods.
    claims: Option<Box<Claims<'a>>>,
    skews: Option<Skews<'a>>,
    affinity: Option<Box<Affinity<'a>>>,
    ignores_our_taints: bool,
}

impl<'a> Probe<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let mut probe = Self::ignoring_other_pods(cluster, pod);
        let rules = &pod.shape.rules;
        if let Some(claims) = &mut probe.claims {
            claims.check_exclusive_claims(cluster);
        }
        if probe.refusal.is_none()
            && (rules.reads_other_pods() || !cluster.peers().anti_affinity_terms.is_empty())
        {
            match cluster.peers_for(rules) {
                Cow::Borrowed(peers) => probe.read(PeerSource { peers, keep: Cow::Borrowed }),
                Cow::Owned(peers) => {
                    probe.read(PeerSource { peers: &peers, keep: |own| Cow::Owned(own.clone()) })
                }
            }
        }
        probe
    }

    fn read(&mut self, source: PeerSource<'_, 'a>) {
        self.skews = Some(Skews::new(self.cluster, source, self.pod));
        self.affinity = Some(Box::new(Affinity::new(self.cluster, source, self.pod)));
    }

    /// A probe for whether the pod could ever fit a node. It skips the filters that depend on pods
    /// on other nodes.
    pub fn ignoring_other_pods(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let rules = &pod.shape.rules;
        let named_nodes = rules.nodes.required.as_deref().and_then(named_nodes);
        let mut probe = Self {
            cluster,
            pod,
            refusal: None,
            named_nodes,
            claims: None,
            skews: None,
            affinity: None,
            ignores_our_taints: false,
        };
        if probe.named_nodes.as_ref().is_some_and(BTreeSet::is_empty) {
            probe.refusal = Some(String::from("pod affinity terms conflict").into());
        } else if !rules.volumes.is_empty() {
            match Claims::new(cluster, pod) {
                Ok(claims) => probe.claims = Some(Box::new(claims)),
                Err(refusal) => probe.refusal = Some(refusal),
            }
        }
        probe
    }

    /// Ignores the scale-down and driver taints, which a plan can remove or wait out.
    #[must_use]
    pub(crate) fn past_our_taints(self) -> Self {
        Self { ignores_our_taints: true, ..self }
    }

    pub fn fits(&self, view: &NodeView) -> bool {
        self.run_filters(view).is_ok()
    }

    /// Whether spread rules out every node that differs from this one only in its host name.
    pub fn skew_rules_out_zone_of(&self, view: &NodeView) -> bool {
        self.skews.as_ref().is_some_and(|skews| skews.rule_out_domains_of(view))
    }

    /// The first filter that rejects the node.
    pub fn check(&self, view: &NodeView) -> Result<(), Filter> {
        self.run_filters(view).map_err(Rejection::filter)
    }

    /// The reasons of the first filter that rejects the node; none if the pod fits.
    pub fn objections(&self, view: &NodeView) -> Vec<Objection> {
        self.run_filters(view)
            .err()
            .map(|rejection| rejection.objections(self.pod, view))
            .unwrap_or_default()
    }

    /// Whether PreFilter rejects the pod, so that no node can fit.
    pub fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// How the pod's unbound claims are bound if it goes to this node, which it must fit.
    pub fn bindings(&self, view: &NodeView) -> Vec<Binding> {
        self.claims.as_ref().map(|claims| claims.binder.bindings(view)).unwrap_or_default()
    }

    pub(super) fn run_filters<'v>(&'v self, view: &'v NodeView) -> Result<(), Rejection<'v>> {
        let node = &**view.node();
        let kind = view.kind();
        let rules = &*self.pod.shape.rules;
        if let Some(refusal) = &self.refusal {
            return Err(Rejection::Everywhere(refusal));
        }
        if self.named_nodes.as_ref().is_some_and(|named| !named.contains(&node.name)) {
            return Err(Rejection::NotNamed);
        }
        if kind.cordoned && !rules.nodes.tolerates_cordon() {
            return Err(Rejection::Cordoned);
        }
        if let Some(own) = self.pod.node.as_ref().filter(|own| **own != node.name) {
            return Err(Rejection::BoundElsewhere(own));
        }
        let is_ours = |taint: &Taint| {
            taint.key == SCALE_DOWN_TAINT || taint.key.starts_with(DRIVER_TAINT_PREFIX)
        };
        if let Some(taint) = rules
            .nodes
            .blocking_taints(view)
            .find(|taint| !(self.ignores_our_taints && is_ours(taint)))
        {
            return Err(Rejection::Taint(taint));
        }
        if !rules.nodes.selects(view) {
            return Err(Rejection::NotSelected);
        }
        if let Some(port) = rules
            .ports
            .iter()
            .find(|port| view.ports().iter().any(|used| port.conflicts_with(used)))
        {
            return Err(Rejection::PortInUse(port));
        }
        if view.pods() >= kind.max_pods || shortfalls(self.pod, view).next().is_some() {
            return Err(Rejection::InsufficientResources);
        }
        if let Some(claims) = &self.claims {
            claims.run_filter(view)?;
        }
        match &self.skews {
            Some(skews) => skews.run_filter(view, self.ignores_our_taints)?,
            None => super::spread::require_labels(&rules.spread, view)?,
        }
        let beside_peer = check_expected_daemons(self.cluster, self.pod, view)?;
        self.affinity.as_ref().map_or(Ok(()), |affinity| affinity.run_filter(view, beside_peer))
    }
}

/// The nodes that `terms` list by name. `None` unless every term has a `metadata.name In` field.
fn named_nodes(terms: &[NodeTerm]) -> Option<BTreeSet<&Name>> {
    let mut named = None;
    for term in terms {
        let lists = || term.name.0.iter().filter(|wanted| wanted.operator == Operator::In);
        let in_all = lists()
            .next()?
            .values
            .iter()
            .filter(|name| lists().all(|list| list.values.contains(name)));
        named.get_or_insert_with(BTreeSet::new).extend(in_all);
    }
    named
}
