//! How long a plan stands before events cause another.

use alloc::collections::BTreeMap;

use super::REVIEW_INTERVAL;
use super::memory::GroupMemory;
use super::pending::PendingPods;
use super::plan::GroupPlan;
use super::scope::Scope;
use super::unplaced::CountByRules;
use crate::{Reason, Span};

/// Every plan stands this long for each pending pod, so that a long queue cannot take all the CPU.
const LEAST_PER_POD: Span = Span::from_millis(5);
/// So many pods that fit no node count as one, since a plan turns them down by the batch.
const UNSCHEDULABLE_PER_POD: usize = 25;
const LONGEST_FOR_THE_CPU: Span = Span::from_secs(10);
/// A pod that joins a queue for new nodes, or for ending pods, waits for those anyway. So a plan
/// that leaves such a queue stands this long for each pod in it.
const PER_QUEUED_POD: Span = Span::from_millis(100);
const PLANS_IN_A_BOOT_TIME: i64 = 25;

pub(super) struct Pause {
    least: Span,
    for_a_queue: Span,
}

impl Pause {
    /// For groups that share pending pods. `plans` are by the group's position.
    pub(super) fn after(
        scope: &Scope<'_>,
        plans: &BTreeMap<usize, &GroupPlan>,
        pending: &PendingPods,
        unschedulable: &CountByRules,
    ) -> Self {
        let unschedulable = scope.rules.iter().filter_map(|rules| unschedulable.get(rules)).sum();
        let waiting = scope.count(pending).saturating_sub(unschedulable);
        let counted = waiting + unschedulable / UNSCHEDULABLE_PER_POD;
        let has_untainted =
            scope.groups().filter_map(|at| plans.get(&at)).any(|own| !own.untaint.is_empty());
        Self {
            least: LEAST_PER_POD.times(counted as i64, 1).min(LONGEST_FOR_THE_CPU),
            for_a_queue: PER_QUEUED_POD.times(if has_untainted { 0 } else { waiting as i64 }, 1),
        }
    }

    /// A group on which nothing may be decided has no part in the plan.
    pub(super) fn for_group(&self, part: Option<(&GroupPlan, &GroupMemory)>) -> Span {
        let Some((plan, memory)) = part else { return self.least };
        let is_full = matches!(plan.limit, Some(Reason::AtMaximum { .. }))
            && plan.totals.schedulable == plan.totals.nodes;
        let longest = match is_full {
            true => REVIEW_INTERVAL,
            false if plan.awaited.is_none() => Span::ZERO,
            false => memory.history.boot_time().times(1, PLANS_IN_A_BOOT_TIME),
        };
        self.for_a_queue.min(longest).max(self.least)
    }
}
