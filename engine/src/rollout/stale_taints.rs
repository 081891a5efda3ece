//! Removes the taints of CSI drivers that no daemon runs any more.

use super::reconcile::RETRY_AFTER;
use super::{RolloutController, RolloutInputs, RolloutIntent};
use crate::model::{DRIVER_TAINT_PREFIX, Name, Node};
use crate::{Action, Cluster, Instant, Step};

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

impl RolloutController<'_> {
    pub(super) fn remove_stale_taints(&mut self, now: Instant) {
        let RolloutInputs { cluster, config, .. } = self.inputs;
        for node in cluster.nodes().map(|(_, view)| &**view.node()) {
            for key in stale_taints(cluster, node) {
                self.intents.push(RolloutIntent {
                    daemon: Name::default(),
                    action: Action::Untaint(node.into(), key.clone()),
                    step: Step::DriverUnclaimed,
                });
                let retry = (!config.dry_run).then_some(now + RETRY_AFTER);
                self.rollouts.memory.next_taint_cleanup = retry;
            }
        }
    }
}
