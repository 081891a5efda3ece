//! Giving capacity back: close the oldest nodes, and remove them when their time has come.

use alloc::vec::Vec;

use super::index::size;
use super::load::Load;
use super::scan::{Scan, names};
use crate::Reason;
use crate::model::{Name, Resources};

impl Scan<'_> {
    pub(super) fn close_oldest(&mut self, count: u32, reason: &Reason) {
        if count == 0 {
            return;
        }
        if self.removals_paused() {
            return self.hold(Reason::RemovalsPaused);
        }
        let above_cloud_minimum = self.cloud().desired.saturating_sub(self.cloud().reported.min);
        let closable = |is_canary: bool| {
            let this = &*self;
            names(&this.index().open).filter(move |name| {
                this.may_change(name)
                    && this.view(name).node().exemption().is_none()
                    && this.engine.memory.rollouts.is_canary(name) == is_canary
            })
        };
        // A canary that is closed must be picked again, and its time starts again.
        let candidates = closable(false).chain(closable(true));
        let candidates: Vec<Name> = candidates.take(count as usize).cloned().collect();
        let mut demand = self.demand();
        for (closed, name) in (0..).zip(&candidates) {
            if let Some(excluded) = self.index().demand_by_node.get(name) {
                demand -= excluded;
            }
            let objection = if self.open() <= self.limits.min {
                Some(Reason::AtMinimum { open: self.open(), min: self.limits.min })
            } else if closed >= above_cloud_minimum {
                let (desired, min) = (self.cloud().desired, self.cloud().reported.min);
                Some(Reason::AtCloudMinimum { desired, min })
            } else if self.open() > self.limits.max {
                None
            } else {
                self.would_be_undone(name, &demand)
            };
            match objection {
                Some(objection) => return self.hold(objection),
                None => self.close(name, reason.clone()),
            }
        }
    }

    /// Whether the next scan would want the node back.
    fn would_be_undone(&self, name: &Name, demand: &Resources) -> Option<Reason> {
        let (thresholds, index) = (self.config.thresholds(), self.index());
        let mut capacity = index.capacity.clone();
        capacity -= &self.view(name).node().allocatable;
        let load = Load::highest_of_kinds(thresholds, demand, &capacity, &index.capacity);
        if !load.is_below(thresholds.scale_up_percent) {
            return Some(Reason::WouldReachThreshold {
                node: name.clone(),
                usage: load.usage(),
                threshold_percent: thresholds.scale_up_percent,
            });
        }
        if let Some(reason) = self.slots_needed(name) {
            return Some(reason);
        }
        // Pods that request nothing show in no load, but would buy the node back.
        let residents = self.view(name).residents().filter_map(|uid| self.engine.cluster.pod(uid));
        let own = residents.filter(|pod| self.config.has_pod(pod) && !pod.is_daemon());
        let pods = (self.open() == 1).then(|| size(&index.pending) + own.count() as u32)?;
        (pods > 0).then_some(Reason::LastNodeNeeded { pods })
    }

    pub(super) fn remove_forced_nodes(&mut self) {
        let forced: Vec<Name> = names(&self.index().forced).cloned().collect();
        for name in &forced {
            let view = self.view(name);
            match view.workload_pods() {
                _ if !self.may_change(name) => {}
                _ if view.node().protection().is_some() => self.hold_node(name, Reason::Protected),
                0 => self.remove(name, Reason::ForcedAndEmpty),
                pods => self.hold_node(name, Reason::ForcedButBusy { pods }),
            }
        }
    }

    /// Removes the closed nodes whose time has come.
    pub(super) fn reap(&mut self, only_unhealthy: bool) {
        let mut closed: Vec<Name> = names(&self.index().closed).cloned().collect();
        // One that cannot be removed must not use up the others' room above the cloud's minimum.
        closed.sort_by_key(|name| self.record(name).setback.is_some());
        for name in &closed {
            if !only_unhealthy || self.unhealthy_for(name).is_some() {
                self.reap_node(name);
            }
        }
    }

    fn reap_node(&mut self, name: &Name) {
        let Some(mark) = self.record(name).closing_mark(self.config.dry_mode) else { return };
        let Some(since) = mark.since else {
            return self.close(name, Reason::UnreadableStamp { value: mark.value.clone() });
        };
        let thresholds = self.config.thresholds();
        let (grace_ms, deadline_ms) = (thresholds.soft_grace, thresholds.hard_grace);
        let (view, closed_ms) = (self.view(name), self.now.instant - since);
        match view.workload_pods() {
            _ if view.node().protection().is_some() => self.hold_node(name, Reason::Protected),
            0 if closed_ms >= grace_ms => {
                self.remove(name, Reason::EmptyAfterGrace { closed_ms, grace_ms });
            }
            0 => self.hold_node(name, Reason::InGrace { closed_ms, grace_ms }),
            pods => match self.cause_to_drain(closed_ms, pods) {
                Some(reason) => self.drain(name, reason),
                None => self.hold_node(name, Reason::Busy { pods, closed_ms, deadline_ms }),
            },
        }
    }
}
