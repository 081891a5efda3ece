//! `rotate_full_nodes`: closing nodes whose pods leave no room for a daemon.

use alloc::vec::Vec;

use super::scan::{Scan, names};
use crate::Reason;

impl Scan<'_> {
    /// Such a node is not reopened, so the next scan buys another if the group needs it.
    pub(super) fn close_full_nodes(&mut self) {
        if self.config.rotate_full_nodes == 0 || self.removals_paused() {
            return;
        }
        let (index, limit) = (self.index(), self.config.rotate_full_nodes);
        let leaving = [&index.closed, &index.draining, &index.removing].into_iter().flat_map(names);
        let under_way = leaving.filter(|name| self.record(name).is_full).count();
        let crowded = self.engine.memory.rollouts.full_nodes().filter(|(name, _)| {
            self.engine
                .memory
                .records
                .get(*name)
                .is_some_and(|r| index.open.contains(&(r.created, (*name).clone())))
                && self.may_change(name)
                && self.view(name).node().protection().is_none()
        });
        let chosen = crowded.take((limit as usize).saturating_sub(under_way));
        for (name, daemon) in
            Vec::from_iter(chosen.map(|(name, daemon)| (name.clone(), daemon.clone())))
        {
            if self.may_change(&name) {
                self.close(&name, Reason::NoRoomForDaemon { daemon, limit });
                self.engine.change_record(&name, |record| record.is_full = true);
            }
        }
    }
}
