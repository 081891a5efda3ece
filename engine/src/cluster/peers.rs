//! An index of bound pods for spread and affinity rules. Pods are counted by node and by class of
//! node, in groups that no rule in the cluster can tell apart.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, BTreeSet};

use super::NodeId;
use super::links::tally;
use super::topology::{ClassId, Topology};
use crate::model::{Labels, Name, Node, Pod, PodTerm, Rules};

pub(crate) type CountByNode = BTreeMap<NodeId, u32>;

/// Where the pods of one group are.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodCounts {
    pub by_node: CountByNode,
    /// Without the pods whose Node has not been seen.
    pub by_class: BTreeMap<ClassId, u32>,
}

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
    pub groups: BTreeMap<Identity, PodCounts>,
    /// The bound pods' anti-affinity terms, each with its pod's namespace.
    pub anti_affinity_terms: BTreeMap<(PodTerm, Name), PodCounts>,
    pub topology: Topology,
}

impl Peers {
    /// Whether the index has all the labels that these rules read.
    pub(crate) fn serves(&self, rules: &Rules) -> bool {
        !rules.reads_other_pods()
            || self
                .watched_labels
                .as_ref()
                .is_some_and(|watched| rules.pod_label_keys().all(|key| watched.contains(key)))
                && self.topology.serves(rules)
    }

    /// An empty index that watches the labels of `rules` in addition to this one's.
    pub(super) fn widened_for(&self, rules: &Rules) -> Self {
        let keys = self.watched_labels.iter().flatten().chain(rules.pod_label_keys());
        Self {
            watched_labels: Some(keys.cloned().collect()),
            topology: self.topology.widened_for(rules),
            ..Self::default()
        }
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

    pub(super) fn is_counting(&self) -> bool {
        self.watched_labels.is_some()
    }

    pub(super) fn count(&mut self, pod: &Pod, node: NodeId, sign: i32) {
        if self.is_counting() {
            let class = self.topology.class_of(node);
            self.change_counts_of(pod, |counts| {
                tally(&mut counts.by_node, node, sign);
                class.inspect(|&class| tally(&mut counts.by_class, class, sign));
            });
        }
    }

    /// `pods` are those that are counted on the node.
    pub(super) fn replace_node<'a>(
        &mut self,
        id: NodeId,
        [old, new]: [Option<&Node>; 2],
        pods: impl Iterator<Item = &'a Pod>,
    ) {
        let [before, after] = self.topology.replace_node(id, old, new);
        for pod in pods.take_while(|_| before != after) {
            self.change_counts_of(pod, |counts| {
                before.inspect(|&class| tally(&mut counts.by_class, class, -1));
                after.inspect(|&class| tally(&mut counts.by_class, class, 1));
            });
        }
    }

    fn change_counts_of(&mut self, pod: &Pod, change: impl Fn(&mut PodCounts)) {
        let identity = self.identity(pod);
        change_entry(&mut self.groups, identity, &change);
        for term in &pod.shape.rules.anti_affinity {
            change_entry(
                &mut self.anti_affinity_terms,
                (term.clone(), pod.namespace.clone()),
                &change,
            );
        }
    }
}

fn change_entry<K: Ord>(
    counts: &mut BTreeMap<K, PodCounts>,
    key: K,
    change: impl Fn(&mut PodCounts),
) {
    match counts.entry(key) {
        Entry::Vacant(entry) => change(entry.insert(PodCounts::default())),
        Entry::Occupied(mut entry) => {
            change(entry.get_mut());
            if entry.get().by_node.is_empty() {
                entry.remove();
            }
        }
    }
}
