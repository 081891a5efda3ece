//! Giving capacity back: close the oldest nodes, and remove them when their time has come.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::load::Load;
use super::relocation::workloads_on;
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
        let (mut demand, mut closed, mut passed_over) = (self.demand(), 0, 0);
        if self.config.thresholds().exclude_tainted_node_pods {
            names(&self.index().closed).for_each(|name| demand += &self.requests_of_replicas(name));
        }
        let mut candidates = VecDeque::new();
        while closed < count {
            if candidates.is_empty() {
                let wanted = ((count - closed) as usize).max(passed_over);
                candidates.extend(self.closable_nodes().skip(passed_over).take(wanted).cloned());
            }
            let Some(name) = candidates.pop_front() else { return };
            let mut demand_left = demand.clone();
            if let Some(excluded) = self.index().demand_by_node.get(&name) {
                demand_left -= excluded;
                demand_left += &self.requests_of_replicas(&name);
            }
            let is_by_choice = self.open() <= self.limits.max;
            let objection = if self.open() <= self.limits.min {
                Some(Reason::AtMinimum { open: self.open(), min: self.limits.min })
            } else if closed >= above_cloud_minimum {
                let (desired, min) = (self.cloud().desired, self.cloud().reported.min);
                Some(Reason::AtCloudMinimum { desired, min })
            } else {
                is_by_choice.then(|| self.would_be_undone(&name, &demand_left)).flatten()
            };
            if let Some(objection) = objection {
                return self.hold(objection);
            }
            if let Some(pod) = is_by_choice.then(|| self.replica_without_room(&name)).flatten() {
                self.hold_node(&name, Reason::NoRoomElsewhere { pod });
                if let Some(record) = self.engine.memory.records.get_mut(&name) {
                    record.passed_over = Some(self.now.instant);
                }
                passed_over += 1;
                continue;
            }
            self.close(&name, reason.clone());
            (demand, closed) = (demand_left, closed + 1);
        }
    }

    /// `exclude_tainted_node_pods` leaves them out, but they are demand again once they have moved.
    fn requests_of_replicas(&self, node: &Name) -> Resources {
        let mut requests = Resources::default();
        for pod in workloads_on(&self.engine.cluster, node) {
            if pod.is_replica() && self.config.has_pod(pod) {
                requests += &pod.shape.requests;
            }
        }
        requests
    }

    /// The oldest first. A canary that is tainted must be picked again, and its time starts again.
    fn closable_nodes(&self) -> impl Iterator<Item = &Name> {
        let closable = move |is_canary: bool| {
            names(&self.index().open).filter(move |name| {
                self.may_change(name)
                    && self.view(name).node().exemption().is_none()
                    && self.engine.memory.rollouts.is_canary(name) == is_canary
            })
        };
        closable(false).chain(closable(true))
    }

    /// Whether the next scan would want the node back.
    fn would_be_undone(&self, name: &Name, demand: &Resources) -> Option<Reason> {
        let (thresholds, index) = (self.config.thresholds(), self.index());
        let mut capacity = index.capacity.clone();
        capacity -= &self.view(name).node().allocatable;
        // A node that is NotReady may never take the place of one that is.
        let unready = index.unready.intersection(&index.open).filter(|(_, other)| other != name);
        for (_, other) in unready {
            capacity -= &self.view(other).node().allocatable;
        }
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
        let pods = (self.open() == 1).then(|| self.pending_pods() + own.count() as u32)?;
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
                stuck_pods if self.holds_only_stuck_pods(name) => {
                    self.remove(name, Reason::RetiredAndEmpty { stuck_pods });
                }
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
            if !only_unhealthy || self.unhealthy_for(name).is_some() || self.record(name).is_down {
                self.reap_node(name);
            }
        }
    }

    fn reap_node(&mut self, name: &Name) {
        let Some(mark) = self.record(name).closing_mark(self.config.dry_mode) else { return };
        let Some(closed_ms) = self.age_of(mark) else {
            let reason = match mark.is_packings {
                true => Reason::PolicyChanged { to_packing: false },
                false => Reason::UnreadableStamp { value: mark.value.clone() },
            };
            return self.close(name, reason);
        };
        let thresholds = self.config.thresholds();
        let (grace_ms, deadline_ms) = (thresholds.soft_grace, thresholds.hard_grace);
        let view = self.view(name);
        match view.workload_pods() {
            _ if view.node().protection().is_some() => self.hold_node(name, Reason::Protected),
            0 if closed_ms >= grace_ms => {
                self.remove(name, Reason::EmptyAfterGrace { closed_ms, grace_ms });
            }
            0 => self.hold_node(name, Reason::InGrace { closed_ms, grace_ms }),
            stuck_pods if closed_ms >= grace_ms && self.holds_only_stuck_pods(name) => {
                self.remove(name, Reason::RetiredAndEmpty { stuck_pods });
            }
            pods => match self.cause_to_drain(closed_ms, pods) {
                Some(reason) => self.drain(name, reason),
                None => self.hold_node(name, Reason::Busy { pods, closed_ms, deadline_ms }),
            },
        }
    }
}
