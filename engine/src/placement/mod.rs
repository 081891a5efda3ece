//! Does this pod fit that node? The engine and the simulated scheduler both ask here.

use crate::NodeView;
use crate::model::Pod;

/// Whether `pod` passes the node's taints, labels, pod count and free resources.
pub fn fits(pod: &Pod, view: &NodeView) -> bool {
    let (node, asked, used) = (view.node(), &pod.shape.requests, view.requested());
    let has_room = |asked, used, allocatable| asked == 0 || asked + used <= allocatable;
    view.pods() < node.max_pods
        && has_room(asked.cpu, used.cpu, node.allocatable.cpu)
        && has_room(asked.memory, used.memory, node.allocatable.memory)
        && asked.others().all(|(name, n)| has_room(n, used.get(name), node.allocatable.get(name)))
        && pod.shape.rules.nodes.admit(node)
}
