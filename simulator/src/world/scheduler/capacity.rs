//! Nodes and pods as the few numbers that the search trees hold.

use ebbtide_engine::NodeView;
use ebbtide_engine::model::{Amount, Pod, Resources};

use super::fit_tree::Capacity;

pub(super) fn narrow(amount: Amount) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

/// Devices such as GPUs share one dimension: their sum is still a bound.
fn devices(resources: &Resources) -> impl Iterator<Item = (&str, Amount)> {
    resources
        .others()
        .map(|(name, amount)| (&**name, amount))
        .filter(|(name, _)| name.contains('/'))
}

pub(super) fn free_on(view: &NodeView) -> Capacity {
    let (node, used) = (view.node(), view.requested());
    let free_devices = devices(&node.allocatable).map(|(name, all)| (all - used.get(name)).max(0));
    [
        narrow(node.allocatable.cpu - used.cpu),
        narrow(node.allocatable.memory - used.memory),
        i64::from(node.max_pods.saturating_sub(view.pods())),
        narrow(free_devices.sum()),
    ]
}

pub(super) fn needed_by(pod: &Pod) -> Capacity {
    let asked = &pod.shape.requests;
    [narrow(asked.cpu), narrow(asked.memory), 1, narrow(devices(asked).map(|(_, n)| n).sum())]
}
