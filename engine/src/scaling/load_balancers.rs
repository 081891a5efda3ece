//! Takes a node out of external load balancers before its machine is terminated.
//!
//! A load balancer sends to every node, also to an empty one, which forwards the traffic. The label
//! that stops this comes and goes with a drain's taint and with an imminent notice. This module
//! asks for it on an empty node, gives it time to work, and removes one that is left over.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::scan::{Mode, Scan, decision};
use crate::model::{FORCED_TAINT, LOAD_BALANCER_EXCLUSION_LABEL, Name, Node, SCALE_DOWN_TAINT};
use crate::{Action, Decision, Engine, Instant, NodeView, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoadBalancers {
    pub are_in_use: bool,
    /// The nodes that have our label, or for which it has been requested.
    excluded: BTreeMap<Name, Exclusion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Exclusion {
    since: Instant,
    /// Whether the node's removal has been due since the last scan.
    is_removal_due: bool,
}

impl LoadBalancers {
    pub(crate) fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn observe(&mut self, old: Option<&Node>, new: &Node, now: Instant) {
        if new.has_our_exclusion_label() {
            let exclusion = Exclusion { since: now, is_removal_due: false };
            self.excluded.entry(new.name.clone()).or_insert(exclusion);
        } else if old.is_some_and(Node::has_our_exclusion_label) {
            self.excluded.remove(&new.name);
        }
    }
}

impl Scan<'_> {
    /// For a node whose removal is due: until when load balancers may still be sending to it.
    pub(super) fn await_load_balancers(&mut self, name: &Name) -> Option<Instant> {
        let node = self.view(name).node().clone();
        let now = self.now.instant;
        let memory = &mut self.engine.memory;
        let is_labelled = node.labels.get(LOAD_BALANCER_EXCLUSION_LABEL).is_some();
        if !memory.load_balancers.are_in_use
            || self.mode != Mode::Act
            || !node.ready
            || (is_labelled && !node.has_our_exclusion_label())
        {
            return None;
        }
        // The wait counts from the request, so a label that is refused does not keep the machine.
        let earlier = memory.load_balancers.excluded.get(name).map(|exclusion| exclusion.since);
        let since = earlier.unwrap_or(now);
        let exclusion = Exclusion { since, is_removal_due: true };
        memory.load_balancers.excluded.insert(name.clone(), exclusion);
        let end = since + memory.config.removal.load_balancer_delay;
        if end <= now {
            return None;
        }
        let reason = Reason::LeavingLoadBalancers { remaining_ms: end - now };
        if earlier.is_some() {
            self.hold_node(name, reason);
        } else {
            let action = Action::ExcludeFromLoadBalancers(node.as_ref().into());
            let mut request = decision(self.config, action, reason);
            self.engine.memory.requests.issue(&mut request, now);
            self.push(request);
        }
        Some(end)
    }
}

/// After each scan, removes our label from the nodes that are staying, whichever process set it.
pub(crate) fn undo_stray_exclusions(
    engine: &mut Engine,
    now: Instant,
    decisions: &mut Vec<Decision>,
) {
    if !engine.memory.view_complete || engine.memory.config.dry_run {
        return;
    }
    let mut excluded = core::mem::take(&mut engine.memory.load_balancers.excluded);
    excluded.retain(|name, exclusion| {
        let Some(view) = engine.cluster.node(name) else { return false };
        if core::mem::take(&mut exclusion.is_removal_due) || is_leaving(engine, view, now) {
            return true;
        }
        let node = view.node();
        if node.has_our_exclusion_label() {
            let action = Action::IncludeInLoadBalancers(node.as_ref().into());
            let reason = Reason::StrayExclusion;
            let mut request = Decision { id: None, group: None, action, reason };
            engine.memory.requests.issue(&mut request, now);
            decisions.push(request);
        }
        node.has_our_exclusion_label()
    });
    engine.memory.load_balancers.excluded = excluded;
}

/// An empty tainted node that only waits for its turn keeps the label, so that the label does not flap.
fn is_leaving(engine: &Engine, view: &NodeView, now: Instant) -> bool {
    let node = view.node();
    let Some(record) = engine.memory.records.get(&node.name) else { return false };
    let is_tainted = node.taint(SCALE_DOWN_TAINT).or(node.taint(FORCED_TAINT)).is_some();
    let is_kept = engine.memory.config.pause_removals
        || node.cordoned
        || node.protection().is_some()
        || record.setback.as_ref().is_some_and(|setback| setback.until > now);
    node.is_being_drained()
        || record.is_being_removed()
        || (is_tainted && !is_kept && view.workload_pods() == 0)
}
