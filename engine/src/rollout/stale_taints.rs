//! Removes the taints of CSI drivers that no daemon runs any more.

use alloc::vec::Vec;

use super::reconcile::{Outbox, RETRY_AFTER};
use crate::model::{DRIVER_TAINT_PREFIX, Name, Node};
use crate::{Action, Cluster, Decision, Engine, Instant, Step};

pub(super) fn stale_taints<'a>(
    cluster: &'a Cluster,
    node: &'a Node,
) -> impl Iterator<Item = &'a Name> {
    let is_claimed =
        |driver: &str| cluster.daemons().any(|d| d.switches.csi_driver.as_deref() == Some(driver));
    let keys = node.taints.iter().map(|taint| &taint.key);
    keys.filter(move |key| {
        key.strip_prefix(DRIVER_TAINT_PREFIX).is_some_and(|driver| !is_claimed(driver))
    })
}

impl Engine {
    pub(super) fn remove_stale_taints(&mut self, now: Instant, decisions: &mut Vec<Decision>) {
        let memory = &mut self.memory;
        let mut outbox = Outbox {
            requests: &mut memory.requests,
            decisions,
            is_dry_run: memory.config.dry_run,
            now,
        };
        for node in self.cluster.nodes().map(|(_, view)| &**view.node()) {
            for key in stale_taints(&self.cluster, node) {
                outbox.send(
                    &Name::default(),
                    Action::Untaint(node.into(), key.clone()),
                    Step::DriverUnclaimed,
                );
                memory.rollouts.next_taint_cleanup =
                    Some(now + RETRY_AFTER).filter(|_| !outbox.is_dry_run);
            }
        }
    }
}
