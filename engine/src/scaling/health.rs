//! Nodes that stay unready, and groups whose new nodes do.

use alloc::vec::Vec;

use super::scan::{Scan, names};
use crate::model::Name;
use crate::record::Phase;
use crate::{Reason, Span};

impl Scan<'_> {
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
