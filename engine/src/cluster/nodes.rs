//! Storage for node views, by name and by a small number.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::NodeView;
use super::node_view::NodeKind;
use crate::lookup::Lookup;
use crate::model::{Interner, Name, Node};

/// A node's place in one [`Cluster`](super::Cluster), valid while the node exists. Places are
/// reused and depend on history, so they must never break a tie in a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(u32);

impl NodeId {
    /// A small number, to index a table by.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Nodes {
    ids: Lookup<Name, NodeId>,
    in_order: BTreeMap<Name, NodeId>,
    slots: Vec<Slot>,
    free: Vec<NodeId>,
    kinds: Interner<NodeKind>,
}

#[derive(Clone, Debug)]
struct Slot {
    view: NodeView,
    /// False while only other objects speak of the node.
    exists: bool,
    /// The objects that need this place: the Node, its residents, attachments and CSINode.
    holds: u32,
}

impl Nodes {
    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, &NodeView)> {
        self.in_order.values().filter_map(|&id| Some((id, self.get(id)?)))
    }

    pub(super) fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied().filter(|id| self.slots[id.index()].exists)
    }

    pub(super) fn get(&self, id: NodeId) -> Option<&NodeView> {
        self.slots.get(id.index()).filter(|slot| slot.exists).map(|slot| &slot.view)
    }

    pub(super) fn view_mut(&mut self, id: NodeId) -> &mut NodeView {
        &mut self.slots[id.index()].view
    }

    /// Also of the nodes that have not been seen.
    pub(super) fn all_views(&self) -> impl Iterator<Item = &NodeView> {
        self.in_order.values().map(|id| &self.slots[id.index()].view)
    }

    pub(super) fn held_id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(super) fn held_view(&self, name: &str) -> Option<&NodeView> {
        self.held_id(name).map(|id| &self.slots[id.index()].view)
    }

    /// Keeps a place for `name`, whether or not the node has been seen, until [`Self::release`].
    pub(super) fn hold(&mut self, name: &Name) -> NodeId {
        if let Some(id) = self.held_id(name) {
            self.slots[id.index()].holds += 1;
            return id;
        }
        self.add(NodeView::of(Node { name: name.clone(), ..Node::default() }), false)
    }

    /// No place may be held for its name.
    pub(super) fn add(&mut self, mut view: NodeView, exists: bool) -> NodeId {
        let id = self.free.pop().unwrap_or(NodeId(self.slots.len() as u32));
        view.id = Some(id);
        let (name, slot) = (view.node().name.clone(), Slot { view, exists, holds: 1 });
        match self.slots.get_mut(id.index()) {
            Some(old) => *old = slot,
            None => self.slots.push(slot),
        }
        self.ids.insert(name.clone(), id);
        self.in_order.insert(name, id);
        id
    }

    pub(super) fn release(&mut self, id: NodeId) {
        let slot = &mut self.slots[id.index()];
        slot.holds -= 1;
        if slot.holds == 0 {
            self.ids.remove(&slot.view.node().name);
            self.in_order.remove(&slot.view.node().name);
            self.free.push(id);
        }
    }

    pub(super) fn put(&mut self, node: Arc<Node>) -> Option<Arc<Node>> {
        let id = self.id(&node.name).unwrap_or_else(|| self.hold(&node.name));
        let slot = &mut self.slots[id.index()];
        let old = slot.view.set_node(node, |kind| self.kinds.replacement(kind));
        core::mem::replace(&mut slot.exists, true).then_some(old)
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Node>> {
        let id = self.id(name)?;
        let slot = &mut self.slots[id.index()];
        slot.exists = false;
        let old = slot.view.node().clone();
        self.release(id);
        Some(old)
    }

    /// One more than the highest [`NodeId::index`].
    pub(super) fn places(&self) -> usize {
        self.slots.len()
    }
}
