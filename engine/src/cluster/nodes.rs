//! Stores the node views, by name and by index.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::node_view::NodeKind;
use super::{NodeId, NodeView};
use crate::lookup::Lookup;
use crate::model::{Interner, Name, Node};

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
    /// False while other objects refer to the node but the Node itself has not been seen.
    exists: bool,
    /// How many objects need this slot: the Node, its pods, its attachments and its CSINode.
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

    /// Includes the nodes that are only referred to by other objects.
    pub(super) fn all_views(&self) -> impl Iterator<Item = &NodeView> {
        self.in_order.values().map(|id| &self.slots[id.index()].view)
    }

    pub(super) fn held_id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(super) fn held_view(&self, name: &str) -> Option<&NodeView> {
        self.held_id(name).map(|id| &self.slots[id.index()].view)
    }

    /// Keeps a slot for `name`, whether or not the node has been seen, until [`Self::release`].
    pub(super) fn hold(&mut self, name: &Name) -> NodeId {
        if let Some(id) = self.held_id(name) {
            self.slots[id.index()].holds += 1;
            return id;
        }
        self.add(NodeView::of(Node { name: name.clone(), ..Node::default() }), false)
    }

    /// The node's name must not have a slot yet.
    pub(super) fn add(&mut self, view: NodeView, exists: bool) -> NodeId {
        let name = view.node().name.clone();
        let id = self.add_unlisted(view, exists);
        self.ids.insert(name.clone(), id);
        self.in_order.insert(name, id);
        id
    }

    /// The node can be found only by its id.
    pub(super) fn add_unlisted(&mut self, mut view: NodeView, exists: bool) -> NodeId {
        let id = self.free.pop().unwrap_or(NodeId(self.slots.len() as u32));
        view.id = Some(id);
        let slot = Slot { view, exists, holds: 1 };
        match self.slots.get_mut(id.index()) {
            Some(old) => *old = slot,
            None => self.slots.push(slot),
        }
        id
    }

    pub(super) fn remove_unlisted(&mut self, id: NodeId) {
        self.slots[id.index()].exists = false;
        self.free.push(id);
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

    pub(super) fn put(&mut self, node: Arc<Node>) -> (NodeId, Option<Arc<Node>>) {
        let id = self.id(&node.name).unwrap_or_else(|| self.hold(&node.name));
        let slot = &mut self.slots[id.index()];
        let old = slot.view.set_node(node, |kind| self.kinds.replacement(kind));
        (id, core::mem::replace(&mut slot.exists, true).then_some(old))
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<(NodeId, Arc<Node>)> {
        let id = self.id(name)?;
        let slot = &mut self.slots[id.index()];
        slot.exists = false;
        let old = slot.view.node().clone();
        self.release(id);
        Some((id, old))
    }
}
