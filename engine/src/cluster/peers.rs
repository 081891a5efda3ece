//! An index of bound pods for spread and affinity rules. Pods are counted by node, in groups that
//! no rule in the cluster can tell apart.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, BTreeSet};

use super::NodeId;
use super::links::tally;
use crate::model::{Labels, Name, Pod, PodTerm, Rules};

pub(crate) type CountByNode = BTreeMap<NodeId, u32>;

/// A pod, with only the labels that some rule reads. Other labels, such as a Job's name, would give
/// each pod a group of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    pub namespace: Name,
    pub labels: Labels,
    pub terminating: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Peers {
    /// The label keys that rules read. `None` until a pod has such a rule, and until then nothing
    /// is counted.
    watched_labels: Option<BTreeSet<Name>>,
    pub groups: BTreeMap<Identity, CountByNode>,
    /// The bound pods' anti-affinity terms, each with its pod's namespace.
    pub anti_affinity_terms: BTreeMap<(PodTerm, Name), CountByNode>,
}

impl Peers {
    /// Whether the index has all the labels that these rules read.
    pub(crate) fn serves(&self, rules: &Rules) -> bool {
        !rules.reads_other_pods()
            || self
                .watched_labels
                .as_ref()
                .is_some_and(|watched| rules.pod_label_keys().all(|key| watched.contains(key)))
    }

    /// An empty index that watches the labels of `rules` in addition to this one's.
    pub(super) fn widened_for(&self, rules: &Rules) -> Self {
        let keys = self.watched_labels.iter().flatten().chain(rules.pod_label_keys());
        Self { watched_labels: Some(keys.cloned().collect()), ..Self::default() }
    }

    pub(crate) fn identity(&self, pod: &Pod) -> Identity {
        let is_watched =
            |key| self.watched_labels.as_ref().is_some_and(|watched| watched.contains(key));
        let labels = pod.labels.iter().filter(|(key, _)| is_watched(*key));
        Identity {
            namespace: pod.namespace.clone(),
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
            terminating: pod.terminating,
        }
    }

    pub(super) fn count(&mut self, pod: &Pod, node: NodeId, sign: i32) {
        if self.watched_labels.is_none() {
            return;
        }
        let identity = self.identity(pod);
        count_on(&mut self.groups, identity, node, sign);
        for term in &pod.shape.rules.anti_affinity {
            count_on(
                &mut self.anti_affinity_terms,
                (term.clone(), pod.namespace.clone()),
                node,
                sign,
            );
        }
    }
}

fn count_on<K: Ord>(counts: &mut BTreeMap<K, CountByNode>, key: K, node: NodeId, sign: i32) {
    match counts.entry(key) {
        Entry::Vacant(entry) => tally(entry.insert(CountByNode::new()), node, sign),
        Entry::Occupied(mut entry) => {
            tally(entry.get_mut(), node, sign);
            if entry.get().is_empty() {
                entry.remove();
            }
        }
    }
}
