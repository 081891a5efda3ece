//! How many nodes a group should gain or lose.

use super::ThresholdGroup;
use crate::lifecycle::Interruption;
use crate::model::{CPU, MEMORY, Name};
use crate::policy::NoticeSeen;
use crate::view::{Load, count, names};
use crate::{Reason, Span, Usage};

const ONE_DAY: Span = Span::from_secs(24 * 3600);

pub(super) enum Target {
    ScaleUp(u32, Reason),
    ScaleDown(u32, Reason),
    Stay(Reason),
    /// The group has no schedulable node, and no pod needs one.
    StayAtZero,
}

impl Target {
    pub(super) fn delta(&self) -> i64 {
        match *self {
            Self::ScaleUp(count, _) => count.into(),
            Self::ScaleDown(count, _) => -i64::from(count),
            Self::Stay(_) | Self::StayAtZero => 0,
        }
    }
}

impl ThresholdGroup<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.index.all.is_empty() && self.index.pods == 0
    }

    /// Why the group's utilisation is not looked at in this scan.
    pub(super) fn reason_to_skip(&self) -> Option<Reason> {
        if self.is_empty() {
            return Some(Reason::NoNodesOrPods);
        }
        let lacking = [CPU, MEMORY].into_iter().find(|name| self.index.capacity.get(name) == 0);
        if let Some(resource) = lacking.filter(|_| self.schedulable() > 0) {
            return Some(Reason::NoCapacity { resource: resource.into() });
        }
        self.cool_down()
    }

    pub(super) fn cool_down(&self) -> Option<Reason> {
        let until = self.group_record()?.last_scale_up? + self.thresholds.cool_down;
        let remaining_ms = until - self.now.instant;
        (remaining_ms > Span::ZERO).then_some(Reason::CoolingDown { remaining_ms })
    }

    pub(super) fn target_by_utilisation(&self) -> Target {
        let thresholds = self.thresholds;
        let schedulable = self.schedulable();
        if schedulable == 0 {
            return self.target_from_zero();
        }
        let load = self.load(&self.demand(), &self.index.capacity);
        let usage = load.usage();
        let bands = [
            (thresholds.lower_percent, thresholds.fast_rate),
            (thresholds.upper_percent, thresholds.slow_rate),
        ];
        match bands.into_iter().find(|(percent, _)| load.is_below(*percent)) {
            Some((threshold_percent, 0)) => {
                Target::Stay(Reason::RemovalRateIsZero { usage, threshold_percent })
            }
            Some((threshold_percent, rate)) => {
                Target::ScaleDown(rate, Reason::BelowThreshold { usage, threshold_percent, rate })
            }
            None if load.is_above(thresholds.scale_up_percent) => {
                let threshold_percent = thresholds.scale_up_percent;
                let wanted =
                    load.nodes_for(threshold_percent, schedulable).saturating_sub(schedulable);
                let reason =
                    Reason::AboveThreshold { usage, threshold_percent, schedulable, wanted };
                Target::ScaleUp(wanted, reason)
            }
            None => Target::Stay(Reason::WithinThresholds {
                usage,
                upper_percent: thresholds.upper_percent,
                scale_up_percent: thresholds.scale_up_percent,
            }),
        }
    }

    fn target_from_zero(&self) -> Target {
        let demand = self.demand();
        let wanted = match &self.memory().template {
            Some(node) => {
                self.load(&demand, &node.allocatable).nodes_for(self.thresholds.scale_up_percent, 1)
            }
            // Any capacity will do to tell whether there is demand.
            None => u32::from(!self.load(&demand, &demand).is_zero()),
        };
        // Pods that request nothing still need a node.
        match wanted.max(self.pending_pods().min(1)) {
            0 => Target::StayAtZero,
            wanted => {
                let pods = self.index.pods - count(&self.excluded().pods);
                Target::ScaleUp(wanted, Reason::FromZero { pods, wanted })
            }
        }
    }

    /// A group at its minimum never scales down, so it needs one more node to lose an old one.
    pub(super) fn overdue_rotation(&self) -> Option<Reason> {
        let max_age_ms = self.config.max_node_age?;
        // A launch for a node that a scale-down would pass over is only terminated again.
        let oldest = names(&self.index.schedulable).find(|name| {
            let passed_over = self.policy.passed_over.get(*name);
            !self.is_exempt(name)
                && passed_over.is_none_or(|&at| self.now.instant - at > max_age_ms.max(ONE_DAY))
        })?;
        let age_ms = self.age(oldest);
        let is_at_minimum = self.schedulable() == self.limits().min;
        (is_at_minimum && self.index.tainted.is_empty() && age_ms > max_age_ms)
            .then(|| Reason::NodeTooOld { node: oldest.clone(), age_ms, max_age_ms })
    }

    /// The utilisation without an interrupted node, and whether that node needs a replacement.
    /// `None` if it needs one only if one of its pods would fit no other node.
    pub(super) fn need_for_replacement(
        &self,
        name: &Name,
        seen: NoticeSeen,
    ) -> (Usage, Option<bool>) {
        let allocatable = &self.node(name).node().allocatable;
        let mut capacity = self.index.capacity.clone();
        capacity.add_times(allocatable, i32::try_from(self.launching()).unwrap_or(i32::MAX));
        let extra = &self.thresholds.extra_resources;
        let load = Load::highest_of_kinds(extra, &self.demand(), &capacity, allocatable);
        let nodes = self.schedulable().saturating_add(self.launching());
        let pods = self.node(name).workload_pods() + self.pending_pods();
        // If the cloud replaces the node, that replacement counts as launching already.
        let interruption = self.record(name).interruption.as_ref();
        let may_be_replaced = seen == NoticeSeen::Earlier
            || interruption.is_some_and(Interruption::is_replaced_by_the_cloud);
        let is_needed = if nodes < self.limits().min || (nodes == 0 && pods > 0) {
            Some(true)
        } else if may_be_replaced {
            Some(load.is_above(self.thresholds.scale_up_percent))
        } else {
            (!load.is_below(self.thresholds.upper_percent)).then_some(true)
        };
        (load.usage(), is_needed)
    }
}
