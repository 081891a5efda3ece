//! What users do to nodes, without the controller's knowledge.

use ebbtide_engine::model::{
    DRAINING_TAINT, DRIVER_TAINT_PREFIX, FORCED_TAINT, NOTICE_TAINT, Name, Node, SCALE_DOWN_TAINT,
    STARTING_TAINT, Taint, TaintEffect,
};
use ebbtide_engine::{Cluster, WallTime};

use crate::chance::Stream;
use crate::scenario::NodeEdit;

const FOREIGN_TAINT: &str = "example.com/under-repair";
const NO_DELETE: &str = "atlassian.com/no-delete";

/// Whether a taint with this key is one that Ebbtide adds or removes.
pub(crate) fn is_ours(key: &str) -> bool {
    [SCALE_DOWN_TAINT, DRAINING_TAINT, NOTICE_TAINT, STARTING_TAINT].contains(&key)
        || key.starts_with(DRIVER_TAINT_PREFIX)
}

/// As with `kubectl apply`, what the manifest leaves out stays.
pub(crate) fn apply_manifest(node: &mut Node, applied: &Node) {
    for (key, value) in applied.labels.iter() {
        node.labels.set(key.clone(), value.clone());
    }
    node.annotations = applied.annotations.clone();
    node.overrides = applied.overrides.clone();
    node.taints.retain(|taint| is_ours(&taint.key) && applied.taint(&taint.key).is_none());
    node.taints.extend(applied.taints.iter().cloned());
    node.cordoned = applied.cordoned;
    node.ready = applied.ready;
    if applied.allocatable.cpu > 0 {
        node.allocatable = applied.allocatable.clone();
        node.max_pods = applied.max_pods;
    }
}

/// Prefers a node that the controller has tainted, since an edit tests the most there.
pub(crate) fn draw_node(cluster: &Cluster, edit: NodeEdit, chance: &mut Stream) -> Option<Name> {
    let prefers_tainted = edit == NodeEdit::Untaint || chance.uniform() < 0.5;
    let ranked = cluster.nodes().map(|(_, view)| {
        let is_tainted = view.node().taints.iter().any(|taint| is_ours(&taint.key));
        (prefers_tainted && is_tainted, chance.bits(), &view.node().name)
    });
    ranked.max().map(|(.., name)| name.clone())
}

pub(crate) fn make(node: &mut Node, edit: NodeEdit, now: WallTime) {
    let (key, value) = match edit {
        NodeEdit::Taint => (FOREIGN_TAINT, Name::default()),
        NodeEdit::Force => (FORCED_TAINT, Name::default()),
        NodeEdit::Close => (SCALE_DOWN_TAINT, (now.millis() / 1000).to_string().into()),
        NodeEdit::Untaint => return node.taints.retain(|taint| !is_ours(&taint.key)),
        NodeEdit::Cordon => return node.cordoned = true,
        NodeEdit::Protect => return node.annotations.set(NO_DELETE, "true"),
    };
    if node.taint(key).is_none() {
        node.taints.push(Taint { key: key.into(), value, effect: TaintEffect::NoSchedule });
    }
}

pub(crate) fn undo(node: &mut Node, edit: NodeEdit) {
    match edit {
        NodeEdit::Taint => node.taints.retain(|taint| taint.key != FOREIGN_TAINT),
        NodeEdit::Cordon => node.cordoned = false,
        NodeEdit::Protect => node.annotations.remove(NO_DELETE),
        NodeEdit::Untaint | NodeEdit::Close | NodeEdit::Force => {}
    }
}
