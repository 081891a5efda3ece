//! Adding capacity: reopen closed nodes, then buy what is not on order already.

use alloc::vec::Vec;

use super::CloudAccount;
use super::scan::{Scan, names, on_order};
use crate::model::Name;
use crate::{Engine, Limits, Reason};

/// The size and the maximum of the group or of its cloud group, whichever allows fewer launches.
pub(super) fn tighter_bound(
    engine: &Engine,
    position: usize,
    cloud: &CloudAccount,
    limits: Limits,
) -> (u32, u32) {
    let launching = on_order(engine, &engine.memory.config.groups[position], cloud);
    let own_size =
        (engine.groups.indexes[position].machines() + cloud.lost).saturating_add(launching);
    let room = |&(size, max): &(u32, u32)| max.saturating_sub(size);
    core::cmp::min_by_key((own_size, limits.max), (cloud.desired, cloud.reported.max), room)
}

impl Scan<'_> {
    pub(super) fn grow(&mut self, wanted: u32, reason: &Reason) {
        let short = wanted - self.reopen_newest(wanted, reason);
        let on_order = self.on_order();
        if short > on_order {
            self.buy_within_limits(short - on_order, reason);
        } else if short > 0 {
            let (desired, launched) = (self.cloud().desired, self.cloud().reported.launched);
            self.hold(match self.cloud().launch_failure().cloned() {
                Some(cause) => Reason::LaunchFailing { desired, launched, cause },
                None => Reason::OnOrder { on_order, wanted: short },
            });
        }
    }

    /// Takes back what the cloud cannot launch, lest it arrive hours after the need. Call it only
    /// when the group wants no more nodes.
    pub(super) fn cancel_unfilled(&mut self) {
        let (cloud, groups) = (self.cloud(), &self.engine.memory.config.groups);
        let Some(cause) = cloud.launch_failure().cloned() else { return };
        // Another group may be waiting for these machines.
        let sharers = groups.iter().filter(|group| group.cloud_group == self.config.cloud_group);
        let to = cloud.reported.launched.max(cloud.reported.min);
        if to < cloud.desired && sharers.count() == 1 && !self.removals_paused() {
            self.resize(to, Reason::UnfilledAndUnneeded { unfilled: cloud.desired - to, cause });
        }
    }

    /// Makes up for one node that could not be reopened, or is doomed. The caller has counted the
    /// nodes on order, so they do not cover this one too.
    pub(super) fn add_one(&mut self, reason: &Reason) {
        if self.reopen_newest(1, reason) == 0 {
            self.buy_within_limits(1, reason);
        }
    }

    pub(super) fn max(&self) -> u32 {
        self.limits.max.min(self.cloud().reported.max)
    }

    /// Returns how many were reopened.
    fn reopen_newest(&mut self, wanted: u32, reason: &Reason) -> u32 {
        let room = self.max().saturating_sub(self.open().saturating_add(self.on_order()));
        let candidates = names(&self.index().closed).rev();
        let chosen: Vec<Name> = candidates
            .filter(|name| self.may_change(name) && self.unhealthy_for(name).is_none())
            .filter(|name| !self.record(name).is_full && !self.record(name).is_down)
            .take(wanted.min(room) as usize)
            .cloned()
            .collect();
        for name in &chosen {
            self.reopen(name, reason.clone());
        }
        chosen.len() as u32
    }

    pub(super) fn tighter_bound(&self) -> (u32, u32) {
        tighter_bound(self.engine, self.position, self.cloud(), self.limits)
    }

    pub(super) fn room_to_buy(&self) -> u32 {
        let (size, max) = self.tighter_bound();
        max.saturating_sub(size)
    }

    fn buy_within_limits(&mut self, wanted: u32, reason: &Reason) {
        let cloud = self.cloud();
        if self.config.max_unfilled_purchases.is_some_and(|max| cloud.unfilled_purchases >= max) {
            return self.hold(Reason::PurchasesUnfilled {
                purchases: cloud.unfilled_purchases,
                desired: cloud.desired,
                launched: cloud.reported.launched,
            });
        }
        if let Some(reason) = self.new_nodes_failing() {
            return self.hold(reason);
        }
        let (size, max) = self.tighter_bound();
        let count = wanted.min(self.room_to_buy());
        if count > 0 {
            self.buy(count, reason.clone());
        }
        if count < wanted {
            self.hold(Reason::AtMaximum { size: size + count, max, short: wanted - count });
        }
    }
}
