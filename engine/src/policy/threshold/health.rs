//! Nodes that stay NotReady, and groups whose new nodes do.

use alloc::vec::Vec;

use super::ThresholdGroup;
use super::machine_kinds::{MachineKinds, SETTLED_AFTER};
use crate::executor::Intent;
use crate::model::Name;
use crate::policy::common::FEWEST_FAILING_TOGETHER;
use crate::view::{count, names};
use crate::{Reason, Span};

/// Longer than a kubelet's restart, and shorter than Kubernetes waits before it evicts the pods.
const DOWN_AFTER: Span = Span::from_secs(3 * 60);
/// A node that is down may come back, so it is not tainted before it has been NotReady this long.
const TAINTED_AFTER: Span = Span::from_secs(10 * 60);
const PAUSE_AFTER_FAILING_NODES: Span = Span::from_secs(3600);

impl<'a> ThresholdGroup<'a> {
    pub(super) fn machine_kinds(&self) -> MachineKinds<'a> {
        MachineKinds::new(self.group, self.memory())
    }

    fn unready_for(&self, name: &Name) -> Option<Span> {
        Some(self.now.instant - self.record(name).health.unready_since?)
    }

    fn was_never_ready(&self, name: &Name) -> bool {
        let record = self.record(name);
        record.health.unready_since.is_some_and(|since| since - record.born < Span::from_secs(60))
    }

    /// A node that is still starting has `node_join_timeout` to become Ready.
    pub(super) fn mark_nodes_down(&self) -> Vec<Intent> {
        let after = self.config.health_check.as_ref().map_or(DOWN_AFTER, |check| check.grace);
        let down = names(&self.index.unready).filter(|name| {
            !self.record(name).health.is_down
                && self.unready_for(name) >= Some(after)
                && (!self.was_never_ready(name) || self.age(name) >= self.config.join_timeout)
        });
        down.cloned().map(Intent::MarkDown).collect()
    }

    /// A device plugin advertises its resource some time after the node is Ready. Until then the
    /// node counts as launching, or the pods that need the device would cause launch after launch.
    pub(super) fn mark_nodes_awaiting_devices(&self) -> Vec<Intent> {
        let kinds = self.machine_kinds();
        let wanted = self.index.requests.others().map(|(name, _)| name);
        let wanted = Vec::from_iter(wanted.filter(|name| kinds.usual_amount(name) > 0));
        let is_young = |name: &Name| self.age(name) < SETTLED_AFTER;
        let newest = names(&self.index.schedulable).rev();
        let young = newest.take_while(|name| !wanted.is_empty() && is_young(name));
        let changes = young.chain(names(&self.index.launching)).filter_map(|name| {
            let allocatable = &self.node(name).node().allocatable;
            let awaits = is_young(name) && wanted.iter().any(|own| allocatable.get(own) == 0);
            (awaits != self.record(name).awaits_device())
                .then(|| Intent::SetAwaitsDevice(name.clone(), awaits))
        });
        changes.collect()
    }

    /// Set if the newest nodes never became Ready, so that further ones would not either.
    pub(super) fn new_nodes_failing(&self) -> Option<Reason> {
        let has_failed =
            |name: &&Name| self.record(name).health.is_down && self.was_never_ready(name);
        let mut newest = names(&self.index.all).rev().peekable();
        let age = self.age(newest.peek()?);
        let failed = newest.take_while(has_failed).count() as u32;
        (failed >= FEWEST_FAILING_TOGETHER && age < PAUSE_AFTER_FAILING_NODES).then(|| {
            let cause = alloc::format!("its newest {failed} nodes never became Ready").into();
            Reason::GroupBackedOff { remaining_ms: PAUSE_AFTER_FAILING_NODES - age, cause }
        })
    }

    /// Many nodes that fail at once point to a fault that may pass, and are left alone.
    pub(super) fn taint_nodes_that_are_down(&self) -> Vec<Intent> {
        let failed = names(&self.index.unready).filter(|name| !self.was_never_ready(name));
        let failed = failed.count() as u32;
        let are_many = failed >= FEWEST_FAILING_TOGETHER && 3 * failed > count(&self.index.all);
        if are_many || self.removals_paused() {
            return Vec::new();
        }
        let due = names(&self.index.down).filter_map(|name| {
            let unready_ms = self.unready_for(name)?;
            (unready_ms >= TAINTED_AFTER && self.may_change(name) && !self.is_exempt(name)).then(
                || Intent::taint(name, Reason::Unhealthy { unready_ms, grace_ms: TAINTED_AFTER }),
            )
        });
        due.collect()
    }

    /// How long the node has been NotReady, if both that and its age pass the health check's grace.
    pub(super) fn unhealthy_for(&self, name: &Name) -> Option<Span> {
        let grace = self.config.health_check.as_ref()?.grace;
        let unready = self.unready_for(name)?;
        let is_left_alone = self.record(name).is_left_alone(self.node(name).node(), self.rules);
        (unready > grace && self.age(name) > grace && !is_left_alone).then_some(unready)
    }

    /// Unhealthy nodes stop counting as capacity at once, whatever the minimum.
    pub(super) fn taint_unhealthy_nodes(&self) -> Vec<Intent> {
        let Some(check) = &self.config.health_check else { return Vec::new() };
        let unhealthy = names(&self.index.unready)
            .filter(|name| self.is_schedulable(name) && self.may_change(name))
            .filter_map(|name| {
                let unready_ms = self.unhealthy_for(name)?;
                Some(Intent::taint(name, Reason::Unhealthy { unready_ms, grace_ms: check.grace }))
            });
        unhealthy.collect()
    }

    /// Set if so many of the newest nodes are unhealthy that further ones would be too.
    pub(super) fn too_many_unhealthy(&self) -> Option<Reason> {
        let check = self.config.health_check.as_ref().filter(|_| !self.index.unready.is_empty())?;
        let newest = names(&self.index.all).rev();
        let old_enough = Vec::from_iter(newest.filter(|name| self.age(name) > check.grace));
        let sampled = (old_enough.len() as u32 * check.newest_percent.min(100)).div_ceil(100);
        let sample = old_enough.into_iter().take(sampled as usize);
        let unhealthy = sample.filter(|name| self.unhealthy_for(name).is_some()).count() as u32;
        let limit_percent = check.max_unhealthy_percent;
        ((100 * unhealthy).checked_div(sampled)? > limit_percent)
            .then_some(Reason::GroupUnhealthy { unhealthy, sampled, limit_percent })
    }
}
