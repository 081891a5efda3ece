//! What a plan notes when a batch does not get all the nodes that it needs.

use alloc::format;

use super::batches::{Batch, Origin};
use super::plan::Limit;
use super::planner::Planner;
use super::unplaced::{MOST_UNSCHEDULABLE, Shortfall, Unschedulable};
use crate::lifecycle::NodeState;
use crate::model::{Name, Pod};

impl Planner<'_> {
    /// `left` pods of the unit's one batch got no node, or none of several batches did.
    pub(super) fn record_shortfall(&mut self, unit: &[Batch], left: u32, shortfall: Shortfall) {
        let Batch { origin, gang, pods, .. } = &unit[0];
        self.mark_unreplaced(origin);
        // The node stays, so no minimum or headroom needs another in its place.
        if let Some(name) = origin.expiring() {
            let is_tainted = self.records.get(name).is_some_and(|own| own.taint().is_some());
            self.set_state(
                name,
                Some(if is_tainted { NodeState::Tainted } else { NodeState::Schedulable }),
            );
        }
        let left =
            if gang.is_some() { unit.iter().map(|b| b.pods.len() as u32).sum() } else { left };
        if *origin == Origin::Pending
            && !shortfall.awaits_first_node()
            && self.may_be_released(&pods[0])
        {
            let unplaced = unit.iter().flat_map(|batch| &batch.pods).rev().take(left as usize);
            self.unplaced.released_pods.extend(unplaced.map(|pod| pod.uid.clone()));
        }
        let cause = match shortfall {
            Shortfall::Limited(at, limit) => {
                self.plans[at].is_capped |= origin.expiring().is_some()
                    && self.inputs[at].types.is_some()
                    && matches!(limit, Limit::SpendCapped { .. } | Limit::ResourcesCapped { .. });
                // A replacement that has to wait is no news, unless the cap on spending is why.
                if origin.expiring().is_some() && !matches!(limit, Limit::SpendCapped { .. }) {
                    return;
                }
                let reason = limit.reason();
                let cause = gang.as_ref().map(|gang| {
                    Name::from(format!("not all of gang {gang} can have a node: {reason}"))
                });
                self.plans[at].limit.get_or_insert(reason);
                cause
            }
            Shortfall::Unschedulable(cause) => {
                if *origin == Origin::Pending {
                    self.unplaced.count_unschedulable(&pods[0], left);
                }
                Some(cause)
            }
        };
        if let Some(cause) = cause
            && *origin == Origin::Pending
            && self.unplaced.to_report.len() < MOST_UNSCHEDULABLE
        {
            let pod = pods[0].full_name();
            self.unplaced.to_report.push(Unschedulable { pod, pods: left, cause });
        }
    }

    /// Whether a group with another policy would serve the pod if this plan does not.
    pub(super) fn may_be_released(&self, pod: &Pod) -> bool {
        self.config.groups.iter().any(|group| group.packing().is_none() && group.has_pod(pod))
    }
}
