//! Steps that every policy takes at a scan.

use alloc::vec::Vec;

use crate::Reason;
use crate::executor::Intent;
use crate::model::Name;
use crate::view::{Group, names};

/// Fewer NotReady nodes than this are never taken for one common fault.
pub(super) const FEWEST_FAILING_TOGETHER: u32 = 3;

/// Terminates the empty nodes that somebody has tainted for forced removal.
pub(super) fn terminate_force_tainted_nodes(group: Group<'_>) -> Vec<Intent> {
    let nodes = names(&group.index.force_tainted).filter(|name| group.may_change(name));
    let intents = nodes.map(|name| match group.node(name).workload_pods() {
        _ if group.is_protected(name) => Intent::hold_node(name, Reason::Protected),
        0 => Intent::terminate_empty(name, Reason::ForcedAndEmpty),
        pods if group.holds_only_stuck_pods(name) => Intent::terminate_with_stuck_pods(name, pods),
        pods => Intent::hold_node(name, Reason::ForcedButBusy { pods }),
    });
    intents.collect()
}

/// `rotate_full_nodes`: replaces nodes whose pods leave no capacity for a daemon. Such a node is
/// never untainted, so the group launches another if it needs one.
pub(super) fn replace_nodes_that_block_a_daemon(group: Group<'_>) -> Vec<Intent> {
    let limit = group.config.rotate_full_nodes;
    if limit == 0 || group.removals_paused() {
        return Vec::new();
    }
    let index = group.index;
    let leaving = [&index.tainted, &index.draining, &index.terminating].into_iter().flat_map(names);
    let under_way = leaving.filter(|name| group.record(name).lacks_capacity_for_daemon()).count();
    let full = group.view.rollouts.full_nodes().filter(|(name, _)| {
        group.is_in(&index.schedulable, name) && group.may_change(name) && !group.is_protected(name)
    });
    let mut chosen: Vec<&Name> = Vec::new();
    let mut intents = Vec::new();
    for (name, daemon) in full.take((limit as usize).saturating_sub(under_way)) {
        // One node can be too full for several daemons.
        if !chosen.contains(&name) {
            chosen.push(name);
            let reason = Reason::NoCapacityForDaemon { daemon: daemon.clone(), limit };
            intents.extend([Intent::taint(name, reason), Intent::ReplaceForDaemon(name.clone())]);
        }
    }
    intents
}
