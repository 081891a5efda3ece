//! The rules that hold back a termination or a drain, whichever policy asks for it.

use super::GroupExecutor;
use crate::Reason;
use crate::model::Name;
use crate::view::count;

impl GroupExecutor<'_> {
    /// Whether one more drain could begin, so that it is worth planning one.
    pub(crate) fn has_budget_for_a_drain(&self) -> bool {
        !self.group().removals_paused()
            && self.too_many_drains().or_else(|| self.too_many_group_drains()).is_none()
    }

    /// These hold even for a node that the cloud is about to take.
    pub(super) fn objection_to_any_termination(&self) -> Option<Reason> {
        let group = self.group();
        let (desired, min) = (group.cloud().desired, group.cloud().reported.min);
        let at_minimum = (desired <= min).then_some(Reason::AtCloudMinimum { desired, min });
        at_minimum.or(group.removals_paused().then_some(Reason::RemovalsPaused))
    }

    pub(super) fn objection_to_termination(&self, name: &Name) -> Option<Reason> {
        self.back_off(name)
            .or_else(|| self.objection_to_any_termination())
            .or_else(|| self.too_many_removals())
    }

    /// These hold even for a forced drain.
    pub(super) fn objection_to_drain(&self, name: &Name) -> Option<Reason> {
        let group = self.group();
        if group.removals_paused() {
            return Some(Reason::RemovalsPaused);
        }
        // Each drain under way will lower the desired size when it ends.
        let memory = &self.executor.memory;
        let drains = memory.drains.keys().filter_map(|uid| memory.removals.get(uid));
        let own = drains.filter(|removal| removal.group.as_ref() == Some(&self.config.name));
        let unfinished = own.filter(|own| !group.record(&own.node.name).has_pending_change());
        let desired = group.cloud().desired.saturating_sub(unfinished.count() as u32);
        let min = group.cloud().reported.min;
        self.back_off(name)
            .or((desired <= min).then_some(Reason::AtCloudMinimum { desired, min }))
            .or_else(|| self.too_many_drains())
    }

    /// A voluntary drain begins only if it can finish, and its pods have somewhere to go.
    pub(super) fn objection_to_voluntary_drain(&mut self, name: &Name) -> Option<Reason> {
        let nodes = self.executor.view.urgent_drains(self.now());
        if nodes > 0 {
            return Some(Reason::NoticesFirst { nodes });
        }
        self.too_many_group_drains().or_else(|| self.group().blocker(name)).or_else(|| {
            self.what_if().stranded_pod(name).map(|pod| Reason::NoCapacityElsewhere { pod })
        })
    }

    fn back_off(&self, name: &Name) -> Option<Reason> {
        let back_off = self.group().record(name).attempts.back_off.as_ref()?;
        (back_off.until > self.now()).then(|| Reason::BackingOff {
            remaining_ms: back_off.until - self.now(),
            cause: back_off.cause.clone(),
        })
    }

    pub(super) fn too_many_removals(&self) -> Option<Reason> {
        let limit = self.executor.view.config.removal.max_parallel?;
        let underway = self.executor.memory.removals.count();
        (underway >= limit).then_some(Reason::TooManyRemovals { underway, limit })
    }

    fn too_many_group_drains(&self) -> Option<Reason> {
        let group = self.group();
        let limit = (count(&group.index.all) * group.rules.max_draining_percent?).div_ceil(100);
        let underway = count(&group.index.draining);
        (underway >= limit.max(1)).then_some(Reason::TooManyGroupDrains { underway, limit })
    }

    /// A drain counts against both budgets.
    fn too_many_drains(&self) -> Option<Reason> {
        self.too_many_removals().or_else(|| {
            let limit = self.executor.view.config.removal.max_parallel_drains?;
            let underway = self.executor.memory.drains.len() as u32;
            (underway >= limit).then_some(Reason::TooManyDrains { underway, limit })
        })
    }
}
