//! One pod, ready to be held against nodes.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use super::Binding;
use super::affinity::{Affinity, judge_imagined_pods};
use super::claims::Claims;
use super::rejection::{Filter, Objection, Rejection};
use super::spread::Skews;
use crate::model::{
    CPU, DRIVER_TAINT_PREFIX, MEMORY, Name, NodeTerm, Operator, Pod, SCALE_DOWN_TAINT, Taint,
};
use crate::{Cluster, NodeView};

/// A pod's standing in a cluster at one moment. The pod itself should not be a resident.
pub struct Probe<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    /// The scheduler's reason, if the pod can go nowhere.
    refusal: Option<Objection>,
    /// The only nodes that its affinity can match, if it names them.
    named_nodes: Option<BTreeSet<&'a Name>>,
    /// Each is absent for a pod that the filter skips, as most do.
    claims: Option<Box<Claims<'a>>>,
    skews: Option<Skews<'a>>,
    affinity: Option<Box<Affinity<'a>>>,
    overlooks_our_taints: bool,
}

impl<'a> Probe<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod) -> Self {
        let mut probe = Self::ignoring_other_pods(cluster, pod);
        let rules = &pod.shape.rules;
        if let Some(claims) = &mut probe.claims {
            claims.look_at_other_users(cluster);
        }
        if probe.refusal.is_none()
            && (rules.reads_other_pods() || !cluster.peers().repelling.is_empty())
        {
            let peers = cluster.peers_for(rules);
            probe.skews = Some(Skews::new(cluster, &peers, pod));
            probe.affinity = Some(Box::new(Affinity::new(cluster, &peers, pod)));
        }
        probe
    }

    /// For asking whether a pod could ever fit a node: it leaves out what only the pods on other
    /// nodes stand in the way of.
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
            overlooks_our_taints: false,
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

    /// For a plan, which can lift the taints that close a node, or wait for them to go.
    #[must_use]
    pub(crate) fn past_our_taints(self) -> Self {
        Self { overlooks_our_taints: true, ..self }
    }

    pub fn fits(&self, view: &NodeView) -> bool {
        self.judge(view).is_ok()
    }

    /// The first filter that rejects the node.
    pub fn check(&self, view: &NodeView) -> Result<(), Filter> {
        self.judge(view).map_err(Rejection::filter)
    }

    /// The reasons of the first filter that rejects the node; none if the pod fits.
    pub fn objections(&self, view: &NodeView) -> Vec<Objection> {
        self.judge(view)
            .err()
            .map(|rejection| rejection.objections(self.pod, view))
            .unwrap_or_default()
    }

    /// Whether no node at all can fit, whatever it is like.
    pub fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// What becomes of the pod's unbound claims if it goes to this node, which it fits.
    pub fn bindings(&self, view: &NodeView) -> Vec<Binding> {
        self.claims.as_ref().map(|claims| claims.binder.bindings(view)).unwrap_or_default()
    }

    pub(super) fn judge<'v>(&'v self, view: &'v NodeView) -> Result<(), Rejection<'v>> {
        let (node, kind, rules) = (&**view.node(), view.kind(), &*self.pod.shape.rules);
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
            .find(|taint| !(self.overlooks_our_taints && is_ours(taint)))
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
            return Err(Rejection::NoRoom);
        }
        if let Some(claims) = &self.claims {
            claims.judge(view)?;
        }
        match &self.skews {
            Some(skews) => skews.judge(view, self.overlooks_our_taints)?,
            None => super::spread::require_labels(&rules.spread, view)?,
        }
        let beside_peer = judge_imagined_pods(self.cluster, self.pod, view)?;
        self.affinity.as_ref().map_or(Ok(()), |affinity| affinity.judge(view, beside_peer))
    }
}

/// The resources of which the node has less free than the pod asks for.
pub(super) fn shortfalls<'a>(pod: &'a Pod, view: &'a NodeView) -> impl Iterator<Item = &'a str> {
    let (asked, used, all) = (&pod.shape.requests, view.requested(), &view.kind().allocatable);
    let lacks = |asked, used, all| {
        asked != 0 && asked + used > all && !(all == 0 && view.may_gain_resources())
    };
    let cpu = lacks(asked.cpu, used.cpu, all.cpu).then_some(CPU);
    let memory = lacks(asked.memory, used.memory, all.memory).then_some(MEMORY);
    let others =
        asked.others().filter(move |(name, amount)| lacks(*amount, used.get(name), all.get(name)));
    cpu.into_iter().chain(memory).chain(others.map(|(name, _)| &**name))
}

/// `None` unless every term has a `metadata.name In` field.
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
