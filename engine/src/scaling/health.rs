//! Nodes that stay unready, and groups whose new nodes do.

use alloc::vec::Vec;

use super::index::size;
use super::machine_kinds::{MachineKinds, SETTLED_AFTER};
use super::scan::{Scan, names};
use crate::model::Name;
use crate::record::Phase;
use crate::{Reason, Span};

/// Longer than a kubelet's restart, and shorter than Kubernetes waits before it evicts the pods.
const DOWN_AFTER: Span = Span::from_secs(3 * 60);
/// A node that is down may come back, so it is not tainted before then.
const TAINTED_AFTER: Span = Span::from_secs(10 * 60);
/// Fewer unready nodes than this are never taken for one common fault.
pub(super) const FEWEST_FAILING_TOGETHER: u32 = 3;
const PAUSE_AFTER_FAILING_NODES: Span = Span::from_secs(3600);

impl Scan<'_> {
    /// A node that is still starting has `node_join_timeout` to become Ready.
    pub(super) fn mark_nodes_down(&mut self) {
        let now = self.now.instant;
        let after = self.config.health_check.as_ref().map_or(DOWN_AFTER, |check| check.grace);
        let down = names(&self.index().unready).filter(|name| {
            let record = self.record(name);
            !record.is_down
                && record.unready_since.is_some_and(|since| now - since >= after)
                && (!self.was_never_ready(name) || now - record.born >= self.config.join_timeout)
        });
        for name in Vec::from_iter(down.cloned()) {
            self.engine.change_record(&name, |record| record.is_down = true);
        }
    }

    /// A device plugin advertises its resource some time after the node is Ready. Until then the
    /// node counts as launching, or the pods that need the device would call for more and more.
    pub(super) fn mark_nodes_awaiting_devices(&mut self) {
        let (index, now) = (self.index(), self.now.instant);
        let kinds = MachineKinds::of(self.engine, self.position, now);
        let wanted = index.demand.others().map(|(name, _)| name);
        let wanted = Vec::from_iter(wanted.filter(|name| kinds.usual_amount(name) > 0));
        let is_young = |name: &&Name| now - self.record(name).born < SETTLED_AFTER;
        let young =
            names(&index.open).rev().take_while(|name| !wanted.is_empty() && is_young(name));
        let changed = young.chain(names(&index.starting)).filter(|name| {
            let allocatable = &self.view(name).node().allocatable;
            let awaits = is_young(name) && wanted.iter().any(|own| allocatable.get(own) == 0);
            awaits != self.record(name).awaits_device
        });
        for name in Vec::from_iter(changed.cloned()) {
            self.engine.change_record(&name, |record| record.awaits_device = !record.awaits_device);
        }
    }

    fn was_never_ready(&self, name: &Name) -> bool {
        let record = self.record(name);
        record.unready_since.is_some_and(|since| since - record.born < Span::from_secs(60))
    }

    /// Whether the newest nodes never became Ready, so that more would not either.
    pub(super) fn new_nodes_failing(&self) -> Option<Reason> {
        let has_failed = |name: &&Name| self.record(name).is_down && self.was_never_ready(name);
        let mut newest = names(&self.index().all).rev().peekable();
        let age = self.now.instant - self.record(newest.peek()?).born;
        let failed = newest.take_while(has_failed).count() as u32;
        (failed >= FEWEST_FAILING_TOGETHER && age < PAUSE_AFTER_FAILING_NODES).then(|| {
            let cause = alloc::format!("its newest {failed} nodes never became Ready").into();
            Reason::GroupBackedOff { remaining_ms: PAUSE_AFTER_FAILING_NODES - age, cause }
        })
    }

    /// Many at once point to a fault that may pass, and are left alone.
    pub(super) fn close_nodes_that_are_down(&mut self) {
        let index = self.index();
        let failed =
            names(&index.unready).filter(|name| !self.was_never_ready(name)).count() as u32;
        if self.removals_paused()
            || (failed >= FEWEST_FAILING_TOGETHER && 3 * failed > size(&index.all))
        {
            return;
        }
        let due = names(&index.down).filter_map(|name| {
            let unready_ms = self.now.instant - self.record(name).unready_since?;
            let may_close = self.may_change(name) && self.view(name).node().exemption().is_none();
            (may_close && unready_ms >= TAINTED_AFTER).then(|| (name.clone(), unready_ms))
        });
        for (name, unready_ms) in Vec::from_iter(due) {
            self.close(&name, Reason::Unhealthy { unready_ms, grace_ms: TAINTED_AFTER });
        }
    }

    /// How long the node has been unready, if both that and its age pass the grace period.
    pub(super) fn unhealthy_for(&self, name: &Name) -> Option<Span> {
        let grace = self.config.health_check.as_ref()?.grace;
        let record = self.record(name);
        let unready = self.now.instant - record.unready_since?;
        let cordoned = self.phase(name) == Phase::Cordoned;
        (unready > grace && self.now.instant - record.born > grace && !cordoned).then_some(unready)
    }

    fn phase(&self, name: &Name) -> Phase {
        self.record(name).phase(self.view(name).node(), self.config.dry_mode)
    }

    /// They stop counting as capacity at once, whatever the minimum.
    pub(super) fn close_unhealthy_nodes(&mut self) {
        let Some(check) = &self.config.health_check else { return };
        let unhealthy: Vec<(Name, Span)> = names(&self.index().unready)
            .filter(|name| self.phase(name) == Phase::Open && self.may_change(name))
            .filter_map(|name| Some((name.clone(), self.unhealthy_for(name)?)))
            .collect();
        for (name, unready_ms) in unhealthy {
            self.close(&name, Reason::Unhealthy { unready_ms, grace_ms: check.grace });
        }
    }

    /// Whether so many of the newest nodes are unhealthy that more would be too.
    pub(super) fn group_sickness(&self) -> Option<Reason> {
        let (check, index) = (self.config.health_check.as_ref()?, self.index());
        if index.unready.is_empty() {
            return None;
        }
        let settled: Vec<&Name> = names(&index.all)
            .rev()
            .filter(|name| self.now.instant - self.record(name).born > check.grace)
            .collect();
        let sampled = (settled.len() as u32 * check.newest_percent.min(100)).div_ceil(100);
        let sample = settled.into_iter().take(sampled as usize);
        let unhealthy = sample.filter(|name| self.unhealthy_for(name).is_some()).count() as u32;
        let limit_percent = check.max_unhealthy_percent;
        ((100 * unhealthy).checked_div(sampled)? > limit_percent)
            .then_some(Reason::GroupUnhealthy { unhealthy, sampled, limit_percent })
    }
}
