//! Takes a node out of external load balancers before its machine is terminated.
//!
//! A load balancer sends to every node, also to an empty one, which forwards the traffic. The label
//! that stops this comes and goes with a drain's taint and with an imminent notice. This module
//! asks for it on an empty node, gives it time to work, and removes one that is left over.

use alloc::collections::BTreeMap;

use super::{Executor, GroupExecutor, Mode};
use crate::checkpoint::{self, stored_as};
use crate::model::{FORCED_TAINT, LOAD_BALANCER_EXCLUSION_LABEL, Name, Node, SCALE_DOWN_TAINT};
use crate::{Action, Decision, Instant, NodeView, Reason};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LoadBalancers {
    pub are_in_use: bool,
    /// The nodes that have our label, or for which it has been requested.
    excluded: BTreeMap<Name, Exclusion>,
}
stored_as!(struct LoadBalancers => checkpoint::executor::LoadBalancers { are_in_use, excluded });

#[derive(Clone, Debug, PartialEq, Eq)]
struct Exclusion {
    since: Instant,
    /// Whether the node's removal has been due since the last scan.
    is_removal_due: bool,
}
stored_as!(struct Exclusion => checkpoint::executor::Exclusion { since, is_removal_due });

impl LoadBalancers {
    pub(crate) fn observe(&mut self, old: Option<&Node>, new: &Node, now: Instant) {
        if new.has_our_exclusion_label() {
            let exclusion = Exclusion { since: now, is_removal_due: false };
            self.excluded.entry(new.name.clone()).or_insert(exclusion);
        } else if old.is_some_and(Node::has_our_exclusion_label) {
            self.excluded.remove(&new.name);
        }
    }
}

impl GroupExecutor<'_> {
    /// For a node whose termination is due: until when load balancers may still be sending to it.
    pub(super) fn await_load_balancers(&mut self, name: &Name) -> Option<Instant> {
        let node = self.group().node(name).node().clone();
        let now = self.now();
        let load_balancers = &mut self.executor.memory.load_balancers;
        let is_labelled = node.labels.get(LOAD_BALANCER_EXCLUSION_LABEL).is_some();
        if !load_balancers.are_in_use
            || self.mode != Mode::Live
            || !node.ready
            || (is_labelled && !node.has_our_exclusion_label())
        {
            return None;
        }
        // The wait counts from the request, so a label that is refused does not keep the machine.
        let earlier = load_balancers.excluded.get(name).map(|exclusion| exclusion.since);
        let since = earlier.unwrap_or(now);
        load_balancers.excluded.insert(name.clone(), Exclusion { since, is_removal_due: true });
        let end = since + self.executor.view.config.removal.load_balancer_delay;
        if end <= now {
            return None;
        }
        let reason = Reason::LeavingLoadBalancers { remaining_ms: end - now };
        if earlier.is_some() {
            self.hold_node(name, reason);
        } else {
            let action = Action::ExcludeFromLoadBalancers(node.as_ref().into());
            self.request(self.decision(action, reason));
        }
        Some(end)
    }
}

impl Executor<'_> {
    /// After each scan, removes our label from the nodes that are staying, whichever process set it.
    pub(crate) fn undo_stray_exclusions(&mut self) {
        if !self.view.is_complete || self.view.config.dry_run {
            return;
        }
        let mut excluded = core::mem::take(&mut self.memory.load_balancers.excluded);
        excluded.retain(|name, exclusion| {
            let Some(view) = self.view.cluster.node(name) else { return false };
            if core::mem::take(&mut exclusion.is_removal_due) || self.is_leaving(view) {
                return true;
            }
            let has_label = view.node().has_our_exclusion_label();
            if has_label {
                let action = Action::IncludeInLoadBalancers(view.node().as_ref().into());
                self.request(Decision::new(None, action, Reason::StrayExclusion));
            }
            has_label
        });
        self.memory.load_balancers.excluded = excluded;
    }

    /// An empty tainted node that only waits for its turn keeps the label, so that it does not flap.
    fn is_leaving(&self, view: &NodeView) -> bool {
        let node = view.node();
        let Some(record) = self.view.records.get(&node.name) else { return false };
        let is_tainted = node.taint(SCALE_DOWN_TAINT).or(node.taint(FORCED_TAINT)).is_some();
        let is_kept = self.view.config.pause_removals
            || node.cordoned
            || node.protection().is_some()
            || record.attempts.back_off.as_ref().is_some_and(|own| own.until > self.now.instant);
        node.is_being_drained()
            || record.is_terminating()
            || (is_tainted && !is_kept && view.workload_pods() == 0)
    }
}
