//! The NodeAffinity, TaintToleration and NodeUnschedulable filters.

use crate::NodeView;
use crate::model::{Labelled, Name, NodeRules, NodeTerm, Taint, TaintEffect};

impl NodeRules {
    /// Whether the node selector and the required affinity accept `node`.
    pub fn selects(&self, node: &NodeView) -> bool {
        self.selector
            .iter()
            .all(|(key, value)| node.label(key) == Some(value) || node.may_gain(key))
            && self.required.as_ref().is_none_or(|terms| terms.iter().any(|t| t.matches(node)))
    }

    /// [`Self::selects`] for a node that has no name yet.
    pub fn selects_labels(&self, node: &impl Labelled) -> bool {
        let matches = |term: &NodeTerm| !term.labels.0.is_empty() && term.labels.matches(node);
        self.selector
            .iter()
            .all(|(key, value)| node.label(key) == Some(value) || node.may_gain(key))
            && self.required.as_ref().is_none_or(|terms| terms.iter().any(matches))
    }

    /// Whether the required affinity reads a node's name.
    pub(crate) fn names_nodes(&self) -> bool {
        self.required.iter().flatten().any(|term| !term.name.0.is_empty())
    }

    /// The keys of the node labels that the selector and the required affinity read.
    pub(crate) fn label_keys(&self) -> impl Iterator<Item = &Name> {
        let of_terms = self.required.iter().flatten().flat_map(|term| &term.labels.0);
        self.selector.iter().map(|(key, _)| key).chain(of_terms.map(|wanted| &wanted.key))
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

impl NodeTerm {
    /// An empty term matches no node.
    pub fn matches(&self, node: &NodeView) -> bool {
        !(self.labels.0.is_empty() && self.name.0.is_empty())
            && self.labels.matches(node)
            && self.name.0.iter().all(|requirement| requirement.accepts(Some(&node.node().name)))
    }
}
