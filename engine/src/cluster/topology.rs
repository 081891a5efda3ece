//! Nodes, in classes that no spread or affinity rule in the cluster can tell apart. Where a rule is
//! about zones, it then costs the same however many nodes the zones have.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::{NodeId, NodeView};
use crate::model::{
    HOSTNAME_LABEL, Labels, Name, Node, Rules, SCALE_DOWN_TAINT, Taint, Toleration,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassId(u64);

/// The nodes that are equal in all that rules read, but for their names and host names.
#[derive(Clone, Debug)]
pub(crate) struct NodeClass {
    /// It has only what they share. If they have host names, it has an empty one.
    pub view: NodeView,
    nodes: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Topology {
    watched_labels: BTreeSet<Name>,
    watches_taints: bool,
    pub classes: BTreeMap<ClassId, NodeClass>,
    ids: BTreeMap<(Labels, Vec<Taint>), ClassId>,
    ids_issued: u64,
    /// By [`NodeId::index`].
    class_of: Vec<Option<ClassId>>,
}

fn label_keys(rules: &Rules) -> impl Iterator<Item = &Name> {
    let of_terms = rules.affinity.iter().chain(&rules.anti_affinity).map(|term| &term.topology_key);
    let selected = rules.nodes.label_keys().filter(|_| !rules.spread.is_empty());
    let keys = rules.spread.iter().map(|own| &own.topology_key).chain(of_terms).chain(selected);
    keys.filter(|key| **key != HOSTNAME_LABEL)
}

fn reads_taints(rules: &Rules) -> bool {
    rules.spread.iter().any(|own| own.honours_taints)
}

/// Whether spread under these rules may count one node of a class and not another.
pub(crate) fn splits_classes(rules: &Rules) -> bool {
    let names_a_time =
        |own: &Toleration| own.value.is_some() && own.key.as_deref() == Some(SCALE_DOWN_TAINT);
    rules.nodes.names_nodes()
        || rules.nodes.label_keys().any(|key| *key == HOSTNAME_LABEL)
        || (reads_taints(rules) && rules.nodes.tolerations.iter().any(names_a_time))
}

impl Topology {
    pub(super) fn serves(&self, rules: &Rules) -> bool {
        (self.watches_taints || !reads_taints(rules))
            && label_keys(rules).all(|key| self.watched_labels.contains(key))
    }

    /// One without nodes, that watches what `rules` read as well.
    pub(super) fn widened_for(&self, rules: &Rules) -> Self {
        Self {
            watched_labels: self.watched_labels.iter().chain(label_keys(rules)).cloned().collect(),
            watches_taints: self.watches_taints || reads_taints(rules),
            ..Self::default()
        }
    }

    pub(crate) fn class_of(&self, id: NodeId) -> Option<ClassId> {
        *self.class_of.get(id.index())?
    }

    fn key_of(&self, node: &Node) -> (Labels, Vec<Taint>) {
        let labels = node.labels.iter().filter_map(|(key, value)| match *key == HOSTNAME_LABEL {
            true => Some((key.clone(), Name::default())),
            false => self.watched_labels.contains(key).then(|| (key.clone(), value.clone())),
        });
        let taints = node.taints.iter().filter(|_| self.watches_taints).map(|taint| {
            // The time in its value would give each tainted node a class of its own.
            let value =
                if taint.key == SCALE_DOWN_TAINT { Name::default() } else { taint.value.clone() };
            Taint { value, ..taint.clone() }
        });
        (labels.collect(), taints.collect())
    }

    /// Returns the node's classes before and after.
    pub(super) fn replace_node(
        &mut self,
        id: NodeId,
        old: Option<&Node>,
        new: Option<&Node>,
    ) -> [Option<ClassId>; 2] {
        let before = self.class_of(id);
        let after = new.map(|node| self.count(node, 1));
        if let Some(node) = old {
            self.count(node, -1);
        }
        if self.class_of.len() <= id.index() {
            self.class_of.resize(id.index() + 1, None);
        }
        self.class_of[id.index()] = after;
        [before, after]
    }

    fn count(&mut self, node: &Node, sign: i32) -> ClassId {
        let key = self.key_of(node);
        let class_id = self.ids.get(&key).copied().unwrap_or_else(|| {
            self.ids_issued += 1;
            *self.ids.entry(key.clone()).or_insert(ClassId(self.ids_issued))
        });
        let class = self.classes.entry(class_id).or_insert_with(|| {
            let (labels, taints) = key.clone();
            NodeClass { view: NodeView::of(Node { labels, taints, ..Node::default() }), nodes: 0 }
        });
        class.nodes = class.nodes.saturating_add_signed(sign);
        if class.nodes == 0 {
            self.classes.remove(&class_id);
            self.ids.remove(&key);
        }
        class_id
    }
}
