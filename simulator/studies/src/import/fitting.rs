//! Checks whether a pod could run on an empty node, from those two objects alone.

use ebbtide_engine::model::{Node, NodeRules, NodeTerm, Resources, TaintEffect};

/// Whether the node selector and the required affinity accept the node.
pub(crate) fn selects(rules: &NodeRules, node: &Node) -> bool {
    let matches = |term: &NodeTerm| {
        *term != NodeTerm::default()
            && term.labels.matches(&node.labels)
            && term.name.0.iter().all(|requirement| requirement.accepts(Some(&node.name)))
    };
    rules.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && rules.required.as_ref().is_none_or(|terms| terms.iter().any(matches))
}

/// Whether the pod selects the node and tolerates its taints. Transient taints, such as a drain's,
/// are ignored.
pub(crate) fn admits(rules: &NodeRules, node: &Node) -> bool {
    let lasting = node.taints.iter().filter(|taint| !taint.is_transient());
    let mut hard = lasting.filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    selects(rules, node) && hard.all(|taint| rules.tolerates(taint))
}

pub(crate) fn has_capacity_for(capacity: &Resources, requests: &Resources) -> bool {
    requests.iter().all(|(name, amount)| amount <= capacity.get(name))
}
