//! What a pod needs of a node. Pods with equal needs share one [`Shape`].

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{EvictionTerms, HostPort, PodTerm, Spread, Volume};
use super::{Labelled, Labels, Name, Resources, Selector, Shared, Taint, TaintEffect, Toleration};
use crate::NodeView;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// As the scheduler counts them: with sidecars, init containers and overhead.
    pub requests: Resources,
    /// Apart from the requests, because jobs of many sizes often have the same rules.
    pub rules: Shared<Rules>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rules {
    pub nodes: Shared<NodeRules>,
    pub ports: Vec<HostPort>,
    pub volumes: Vec<Volume>,
    pub spread: Vec<Spread>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub priority: i32,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// Whether the pod has an affinity section of any kind, even an empty one. That keeps it out
    /// of the group named `default`.
    pub declares_affinity: bool,
    /// Held back from the scheduler by a scheduling gate.
    pub gated: bool,
    /// Constraints that placement does not check, by their Kubernetes names. With any, a node that
    /// passes may still not fit.
    pub unmodelled: Vec<Name>,
    pub eviction: EvictionTerms,
}

impl Rules {
    /// Whether it has spread constraints, pod affinity or anti-affinity.
    pub fn reads_other_pods(&self) -> bool {
        !(self.spread.is_empty() && self.affinity.is_empty() && self.anti_affinity.is_empty())
    }

    /// The keys of other pods' labels that those rules read.
    pub(crate) fn pod_label_keys(&self) -> impl Iterator<Item = &Name> {
        let of_terms = self.affinity.iter().chain(&self.anti_affinity).map(|term| &term.selector);
        let selectors = self.spread.iter().map(|spread| &spread.selector).chain(of_terms);
        selectors.flatten().flat_map(|selector| &selector.0).map(|requirement| &requirement.key)
    }
}

/// The rules that depend on a node alone, not on the pods that it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeRules {
    pub selector: Labels,
    /// Required node affinity: any one term must match.
    pub required: Option<Vec<NodeTerm>>,
    /// Preferred node affinity, with weights.
    pub preferred: Vec<(u32, NodeTerm)>,
    pub tolerations: Vec<Toleration>,
}

impl NodeRules {
    /// Whether the node selector and the required affinity accept `node`.
    pub fn selects(&self, node: &NodeView) -> bool {
        self.selector
            .iter()
            .all(|(key, value)| node.label(key) == Some(value) || node.may_gain(key))
            && self.required.as_ref().is_none_or(|terms| terms.iter().any(|t| t.matches(node)))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.matches(taint))
    }

    pub fn tolerates_cordon(&self) -> bool {
        const KEY: &str = "node.kubernetes.io/unschedulable";
        self.tolerations.iter().any(|t| t.matches_parts(KEY, "", TaintEffect::NoSchedule))
    }

    /// The first taint that keeps the pod off `node`.
    pub fn blocking_taint<'a>(&self, node: &'a NodeView) -> Option<&'a Taint> {
        self.blocking_taints(node).next()
    }

    pub(crate) fn blocking_taints<'a>(
        &self,
        node: &'a NodeView,
    ) -> impl Iterator<Item = &'a Taint> {
        let hard = node.kind().taints.iter().filter(|t| t.effect != TaintEffect::PreferNoSchedule);
        hard.filter(|taint| !self.tolerates(taint))
    }

    /// Whether these rules, taken together, let the pod onto `node`.
    pub fn admit(&self, node: &NodeView) -> bool {
        (!node.kind().cordoned || self.tolerates_cordon())
            && self.blocking_taint(node).is_none()
            && self.selects(node)
    }
}

/// A node selector term.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeTerm {
    pub labels: Selector,
    /// `matchFields`, whose only key is `metadata.name`.
    pub name: Selector,
}

impl NodeTerm {
    /// An empty term matches no node.
    pub fn matches(&self, node: &NodeView) -> bool {
        !(self.labels.0.is_empty() && self.name.0.is_empty())
            && self.labels.matches(node)
            && self.name.0.iter().all(|requirement| requirement.accepts(Some(&node.node().name)))
    }
}

impl Shared<Shape> {
    /// A copy with changed rules.
    #[must_use]
    pub fn with_rules(&self, change: impl FnOnce(&mut Rules)) -> Self {
        self.with(|shape| shape.rules = shape.rules.with(change))
    }

    /// A copy with changed node rules.
    #[must_use]
    pub fn with_node_rules(&self, change: impl FnOnce(&mut NodeRules)) -> Self {
        self.with_rules(|rules| rules.nodes = rules.nodes.with(change))
    }
}
