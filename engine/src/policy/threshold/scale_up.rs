//! Scaling up: untaint nodes first, and then launch what is not launching already.

use alloc::vec::Vec;

use super::target::Target;
use super::{Scan, ThresholdGroup};
use crate::executor::Intent;
use crate::view::names;
use crate::{Purpose, Reason};

impl Scan<'_, '_> {
    pub(super) fn scale_up(&mut self, wanted: u32, reason: &Reason) {
        let untaints = self.group().untaint_newest(wanted, reason, &Purpose::Routine);
        let short = wanted - untaints.len() as u32;
        self.executor.execute(untaints);
        self.step(|group| group.launch_what_is_missing(short, reason));
    }

    /// Demand may need more nodes than the minimum does, and the larger need wins.
    pub(super) fn scale_up_to_minimum(&mut self) {
        let group = self.group();
        // A launch in dry mode never counts as launching, so only the cool-down stops its repeat.
        if let Some(reason) = group.cool_down().filter(|_| group.config.dry_mode) {
            return self.executor.execute([Intent::Hold(reason)]);
        }
        let schedulable = group.schedulable();
        let min = group.limits().min;
        let follows_demand =
            group.reason_to_skip().is_none() && group.too_many_unhealthy().is_none();
        match follows_demand.then(|| group.target_by_utilisation()) {
            Some(Target::ScaleUp(count, reason)) if count > min - schedulable => {
                self.scale_up(count, &reason)
            }
            _ => self.scale_up(min - schedulable, &Reason::BelowMinimum { schedulable, min }),
        }
    }
}

impl ThresholdGroup<'_> {
    fn launch_what_is_missing(&self, short: u32, reason: &Reason) -> Option<Intent> {
        let launching = self.launching();
        if short > launching {
            return Some(self.launch(short - launching, reason, &Purpose::Routine));
        }
        let cloud = self.cloud();
        let hold = match cloud.launch_failure().cloned() {
            _ if short == 0 => return None,
            Some(cause) => Reason::LaunchFailing {
                desired: cloud.desired,
                launched: cloud.reported.launched,
                cause,
            },
            None => Reason::EnoughLaunching { launching, wanted: short },
        };
        Some(Intent::Hold(hold))
    }

    /// Makes up for one node that could not be untainted, or is interrupted. The launching nodes
    /// have been counted for other needs, so they do not cover this one.
    pub(super) fn add_one(&self, reason: &Reason, purpose: &Purpose) -> Option<Intent> {
        let untaint = self.untaint_newest(1, reason, purpose).pop();
        untaint.or_else(|| Some(self.launch(1, reason, purpose)))
    }

    pub(super) fn replace_one(&self, reason: &Reason) -> Option<Intent> {
        let unhealthy = self.too_many_unhealthy().map(Intent::Hold);
        unhealthy.or_else(|| self.add_one(reason, &Purpose::ReplaceInterrupted))
    }

    /// Takes back what the cloud cannot launch, so that it does not arrive hours after the need.
    /// This is only for a group that wants no more nodes.
    pub(super) fn cancel_failed_launches(&self) -> Option<Intent> {
        let cause = self.cloud().launch_failure()?.clone();
        // Another group that launches in the same cloud group may be waiting for these machines.
        let groups = self.view.config.groups.iter();
        let sharing = groups.filter(|group| group.cloud_group == self.config.cloud_group).count();
        let unfilled = self.cloud().cancellable();
        (sharing == 1)
            .then_some(Intent::CancelLaunches(Reason::UnfilledAndUnneeded { unfilled, cause }))
    }

    fn untaint_newest(&self, wanted: u32, reason: &Reason, purpose: &Purpose) -> Vec<Intent> {
        let usable = names(&self.index.tainted).rev().filter(|name| {
            let record = self.record(name);
            self.may_change(name)
                && self.unhealthy_for(name).is_none()
                && !record.health.is_down
                && !record.lacks_capacity_for_daemon()
        });
        let intents = usable.take(wanted.min(self.untaintable()) as usize).map(|name| {
            Intent::Untaint { node: name.clone(), reason: reason.clone(), purpose: purpose.clone() }
        });
        intents.collect()
    }

    /// A hold instead, if earlier launches show that another would not help.
    fn launch(&self, count: u32, reason: &Reason, purpose: &Purpose) -> Intent {
        let cloud = self.cloud();
        if self.config.max_unfilled_scale_ups.is_some_and(|max| cloud.unfilled_scale_ups >= max) {
            return Intent::Hold(Reason::ScaleUpsUnfilled {
                scale_ups: cloud.unfilled_scale_ups,
                desired: cloud.desired,
                launched: cloud.reported.launched,
            });
        }
        match self.new_nodes_failing() {
            Some(reason) => Intent::Hold(reason),
            None => Intent::Launch { count, reason: reason.clone(), purpose: purpose.clone() },
        }
    }
}
