//! What a pod needs of a node. Pods with equal needs share one [`Shape`].

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{EvictionTerms, HostPort, PodTerm, Spread, Volume};
use super::{
    Labels, Name, Operator, Requirement, Resources, Selector, Shared, Taint, TaintEffect,
    Toleration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// The requests as the scheduler counts them, with sidecars, init containers and overhead.
    pub requests: Resources,
    /// Shared separately from the requests, because jobs of many sizes often have the same rules.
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
    /// Whether the pod has an affinity section of any kind, even an empty one. Such a pod does not
    /// belong to the group named `default`.
    pub declares_affinity: bool,
    /// The pod has a scheduling gate.
    pub gated: bool,
    /// Constraints that placement does not check, by their Kubernetes names. If there are any, a
    /// node that passes the filters may still not fit.
    pub unmodelled: Vec<Name>,
    pub eviction: EvictionTerms,
}

impl Rules {
    /// Whether the pod has spread constraints, pod affinity or anti-affinity.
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

/// The rules that depend only on a node, not on its pods.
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
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.matches(taint))
    }

    pub fn tolerates_cordon(&self) -> bool {
        const KEY: &str = "node.kubernetes.io/unschedulable";
        self.tolerations.iter().any(|t| t.matches_parts(KEY, "", TaintEffect::NoSchedule))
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
    /// The term that matches only this node.
    pub fn naming(node: Name) -> Self {
        let named = Requirement {
            key: "metadata.name".into(),
            operator: Operator::In,
            values: [node].into(),
        };
        Self { name: Selector([named].into()), ..Self::default() }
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
