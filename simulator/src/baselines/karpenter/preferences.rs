//! Karpenter starts a pod's preferences as requirements, and drops one after each failure.

use std::cmp::Reverse;
use std::sync::Arc;

use ebbtide_engine::model::{NodeTerm, Pod};
use ebbtide_formats::manifests::Preferences;

/// The pod with all its preferences required, then with fewer and fewer. The pod itself is left out.
pub(super) fn stricter_forms(pod: &Pod, of_peers: Option<&Preferences>) -> Vec<Arc<Pod>> {
    let mut of_nodes = pod.shape.rules.nodes.preferred.clone();
    if of_nodes.is_empty() && of_peers.is_none() {
        return Vec::new();
    }
    of_nodes.sort_by_key(|(weight, _)| Reverse(*weight));
    let mut left = of_peers.cloned().unwrap_or_default();
    let mut forms = Vec::new();
    while !(left.is_empty() && of_nodes.is_empty()) {
        forms.push(Arc::new(requiring(pod, &left, of_nodes.first().map(|(_, term)| term))));
        if !left.affinity.is_empty() {
            left.affinity.remove(0);
        } else if !left.anti_affinity.is_empty() {
            left.anti_affinity.remove(0);
        } else if !of_nodes.is_empty() {
            of_nodes.remove(0);
        } else {
            left.spread.remove(0);
        }
    }
    forms
}

/// Of the preferred node affinity, only the heaviest term counts.
fn requiring(pod: &Pod, preferences: &Preferences, node_term: Option<&NodeTerm>) -> Pod {
    let mut pod = pod.clone();
    pod.shape = pod.shape.with_rules(|rules| {
        rules.spread.extend(preferences.spread.iter().cloned());
        rules.affinity.extend(preferences.affinity.iter().map(|(_, term)| term.clone()));
        rules.anti_affinity.extend(preferences.anti_affinity.iter().map(|(_, term)| term.clone()));
    });
    if let Some(preferred) = node_term {
        pod.shape = pod.shape.with_node_rules(|rules| {
            for term in rules.required.get_or_insert_with(|| vec![NodeTerm::default()]) {
                term.labels.0.extend(preferred.labels.0.iter().cloned());
            }
        });
    }
    pod
}
