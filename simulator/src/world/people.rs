//! What people do to nodes behind the controller's back.

use ebbtide_engine::model::{
    DRAINING_TAINT, DRIVER_TAINT_PREFIX, FORCED_TAINT, NOTICE_TAINT, Name, SCALE_DOWN_TAINT,
    STARTING_TAINT, Taint, TaintEffect,
};

use super::World;
use super::faults::Injected;
use crate::scenario::NodeEdit;

const FOREIGN_TAINT: &str = "example.com/under-repair";
const NO_DELETE: &str = "atlassian.com/no-delete";

/// Whether a taint with this key is one that Ebbtide sets or lifts.
pub(super) fn is_ours(key: &str) -> bool {
    [SCALE_DOWN_TAINT, DRAINING_TAINT, NOTICE_TAINT, STARTING_TAINT].contains(&key)
        || key.starts_with(DRIVER_TAINT_PREFIX)
}

impl World<'_> {
    /// Returns the node, if there is one.
    pub(super) fn edit_node(&mut self, named: Option<&Name>, edit: NodeEdit) -> Option<Name> {
        let name = named.cloned().or_else(|| self.draw_node(edit))?;
        let stamp = Name::from((self.clock().wall.millis() / 1000).to_string());
        let exists = self.update_node(&name, |node| {
            let (key, value) = match edit {
                NodeEdit::Taint => (FOREIGN_TAINT, Name::default()),
                NodeEdit::Force => (FORCED_TAINT, Name::default()),
                NodeEdit::Close => (SCALE_DOWN_TAINT, stamp),
                NodeEdit::Untaint => return node.taints.retain(|taint| !is_ours(&taint.key)),
                NodeEdit::Cordon => return node.cordoned = true,
                NodeEdit::Protect => return node.annotations.set(NO_DELETE, "true"),
            };
            if node.taint(key).is_none() {
                node.taints.push(Taint { key: key.into(), value, effect: TaintEffect::NoSchedule });
            }
        });
        self.note_unless(exists, format_args!("edits node {name}"));
        exists.then(|| self.faults.count(Injected::NodeEdit))?;
        Some(name)
    }

    /// An edit says most on a node that the controller is at work on.
    fn draw_node(&mut self, edit: NodeEdit) -> Option<Name> {
        let prefers_marked = edit == NodeEdit::Untaint || self.faults.chance.uniform() < 0.5;
        let nodes = self.cluster.nodes().map(|(_, view)| view.node());
        let ranked = nodes.map(|node| {
            let is_marked = node.taints.iter().any(|taint| is_ours(&taint.key));
            (prefers_marked && is_marked, self.faults.chance.bits(), &node.name)
        });
        ranked.max().map(|(.., name)| name.clone())
    }

    pub(super) fn take_back_edit(&mut self, name: &Name, edit: NodeEdit) {
        self.update_node(name, |node| match edit {
            NodeEdit::Taint => node.taints.retain(|taint| taint.key != FOREIGN_TAINT),
            NodeEdit::Cordon => node.cordoned = false,
            NodeEdit::Protect => node.annotations.remove(NO_DELETE),
            NodeEdit::Untaint | NodeEdit::Close | NodeEdit::Force => {}
        });
    }
}
