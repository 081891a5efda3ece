//! How many nodes of one group the pending pods need: first fit, the largest pods first.

use std::sync::Arc;

use ebbtide_engine::model::{Amount, Pod, Resources};
use ebbtide_engine::{NodeId, NodeView};

use crate::baselines::pool::Load;
use crate::baselines::snapshot::Snapshot;

pub(super) struct Estimate {
    pub nodes: u32,
    /// The pods that those nodes hold.
    pub placed: Load,
}

struct NewNode {
    load: Load,
    /// Its node in the snapshot, where the pods' ports, volumes and topology need one.
    id: Option<NodeId>,
}

/// Each of the `bundles` is pods with equal needs, which suit the `template`. At most `limit` nodes
/// are opened.
pub(super) fn estimate(
    snapshot: &mut Snapshot<'_>,
    template: &NodeView,
    mut bundles: Vec<&[Arc<Pod>]>,
    limit: u32,
) -> Estimate {
    let node = template.node();
    let allocatable = Load { resources: node.allocatable.clone(), pods: node.max_pods };
    let daemons = Load { resources: template.requested().clone(), pods: template.pods() };
    let size = |bundle: &[Arc<Pod>]| share(&bundle[0].shape.requests, &node.allocatable);
    bundles.sort_by(|a, b| size(b).total_cmp(&size(a)));
    let needs_snapshot = bundles.iter().any(|bundle| !snapshot.is_plain(&bundle[0]));
    let start = snapshot.mark();
    let mut nodes: Vec<NewNode> = Vec::new();
    let mut placed = Load::default();
    let mut add = |snapshot: &mut Snapshot<'_>, node: &mut NewNode, pod: &Arc<Pod>| {
        let mut load = node.load.clone();
        load.add(pod);
        let fits = allocatable.holds(&load)
            && node.id.is_none_or(|id| snapshot.place_on_first(pod, [id]).is_some());
        if fits {
            node.load = load;
            placed.add(pod);
        }
        fits
    };
    for bundle in bundles {
        // The nodes before this one have refused the bundle.
        let mut first = 0;
        for pod in bundle {
            first += nodes[first..]
                .iter_mut()
                .position(|node| add(snapshot, node, pod))
                .unwrap_or(nodes.len() - first);
            if first < nodes.len() {
                continue;
            }
            let before = snapshot.mark();
            let id = needs_snapshot.then(|| snapshot.trial.add_copy(template).0);
            let mut node = NewNode { load: daemons.clone(), id };
            if nodes.len() >= limit as usize || !add(snapshot, &mut node, pod) {
                snapshot.undo_to(before);
                break;
            }
            nodes.push(node);
        }
    }
    snapshot.undo_to(start);
    Estimate { nodes: nodes.len() as u32, placed }
}

/// The share of the CPU and the share of the memory, added up.
pub(super) fn share(part: &Resources, whole: &Resources) -> f64 {
    let ratio = |part: Amount, whole: Amount| part as f64 / whole.max(1) as f64;
    ratio(part.cpu, whole.cpu) + ratio(part.memory, whole.memory)
}
