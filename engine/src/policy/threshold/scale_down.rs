//! Scaling down: taint the oldest nodes, and terminate or drain them when their grace periods end.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Scan, ThresholdGroup};
use crate::Reason;
use crate::executor::Intent;
use crate::executor::drain::DrainCause;
use crate::model::{Name, Resources};
use crate::view::{Load, names, workloads_on};

/// Which of a group's tainted nodes a step looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nodes {
    All,
    Unhealthy,
}

impl Scan<'_, '_> {
    /// Each taint changes what the next node is judged by, so they are executed one at a time.
    pub(super) fn taint_oldest(&mut self, count: u32, reason: &Reason) {
        if count == 0 {
            return;
        }
        if self.group().removals_paused() {
            return self.executor.execute([Intent::Hold(Reason::RemovalsPaused)]);
        }
        let mut demand = self.group().demand_with_tainted_replicas();
        let mut candidates = VecDeque::new();
        let mut tainted = 0;
        let mut passed_over = 0;
        while tainted < count {
            let group = self.group();
            if candidates.is_empty() {
                let wanted = ((count - tainted) as usize).max(passed_over);
                candidates.extend(group.candidates().skip(passed_over).take(wanted).cloned());
            }
            let Some(name) = candidates.pop_front() else { return };
            let demand_left = group.demand_once_tainted(&name, &demand);
            let is_voluntary = group.schedulable() <= group.limits().max;
            let objection = group
                .minimum_reached(tainted)
                .or_else(|| is_voluntary.then(|| group.would_be_undone(&name, &demand_left))?);
            if let Some(objection) = objection {
                return self.executor.execute([Intent::Hold(objection)]);
            }
            if let Some(pod) = is_voluntary.then(|| self.stranded_replica(&name)).flatten() {
                self.executor
                    .execute([Intent::hold_node(&name, Reason::NoCapacityElsewhere { pod })]);
                self.policy.passed_over.insert(name, self.executor.group().now.instant);
                passed_over += 1;
                continue;
            }
            self.executor.execute([Intent::scale_down(&name, reason.clone())]);
            demand = demand_left;
            tainted += 1;
        }
    }

    fn stranded_replica(&mut self, name: &Name) -> Option<Name> {
        let position = self.group().position;
        let excluded = self.excluded.get().expect("the demand has been worked out");
        self.executor.what_if().stranded_replica(position, name, &excluded.pods)
    }
}

impl ThresholdGroup<'_> {
    /// `exclude_tainted_node_pods` leaves replicas out, but they are demand again once they move.
    fn demand_with_tainted_replicas(&self) -> Resources {
        let mut demand = self.demand();
        if self.thresholds.exclude_tainted_node_pods {
            for name in names(&self.index.tainted) {
                demand += &self.requests_of_replicas(name);
            }
        }
        demand
    }

    fn demand_once_tainted(&self, name: &Name, demand: &Resources) -> Resources {
        let mut demand = demand.clone();
        if let Some(excluded) = self.index.requests_by_node.get(name) {
            demand -= excluded;
            demand += &self.requests_of_replicas(name);
        }
        demand
    }

    fn requests_of_replicas(&self, node: &Name) -> Resources {
        let mut requests = Resources::default();
        for pod in workloads_on(&self.view.cluster, node) {
            if pod.is_replica() && self.config.has_pod(pod) {
                requests += &pod.shape.requests;
            }
        }
        requests
    }

    /// The oldest first. Canaries come last, since tainting one starts its canary period again.
    fn candidates(&self) -> impl Iterator<Item = &Name> {
        let nodes = move |is_canary: bool| {
            names(&self.index.schedulable).filter(move |name| {
                self.may_change(name)
                    && !self.is_exempt(name)
                    && self.view.rollouts.is_canary(name) == is_canary
            })
        };
        nodes(false).chain(nodes(true))
    }

    /// Why no further node may be tainted, when this scale-down has `tainted` some already.
    fn minimum_reached(&self, tainted: u32) -> Option<Reason> {
        let cloud = self.cloud();
        if self.schedulable() <= self.limits().min {
            Some(Reason::AtMinimum { schedulable: self.schedulable(), min: self.limits().min })
        } else {
            (tainted >= cloud.above_minimum()).then_some(Reason::AtCloudMinimum {
                desired: cloud.desired,
                min: cloud.reported.min,
            })
        }
    }

    /// Why the next scan would want the node back.
    fn would_be_undone(&self, name: &Name, demand: &Resources) -> Option<Reason> {
        let index = self.index;
        let mut capacity = index.capacity.clone();
        capacity -= &self.node(name).node().allocatable;
        // A NotReady node may never be able to take the place of a Ready one.
        for (_, other) in index.unready.intersection(&index.schedulable) {
            if other != name {
                capacity -= &self.node(other).node().allocatable;
            }
        }
        let extra = &self.thresholds.extra_resources;
        let load = Load::highest_of_kinds(extra, demand, &capacity, &index.capacity);
        let threshold_percent = self.thresholds.scale_up_percent;
        if !load.is_below(threshold_percent) {
            let usage = load.usage();
            return Some(Reason::WouldReachThreshold {
                node: name.clone(),
                usage,
                threshold_percent,
            });
        }
        if let Some(reason) = self.volume_slots_needed(name) {
            return Some(reason);
        }
        // Pods that request nothing show in no utilisation, but would launch the last node again.
        let pods = self.eviction_rules().pods_on(self.node(name));
        let own = pods.filter(|pod| self.config.has_pod(pod) && !pod.is_daemon());
        let pods = (self.schedulable() == 1).then(|| self.pending_pods() + own.count() as u32)?;
        (pods > 0).then_some(Reason::LastNodeNeeded { pods })
    }

    /// Terminates or drains the tainted nodes whose grace periods are over.
    pub(super) fn remove_tainted(&self, which: Nodes) -> Vec<Intent> {
        let mut tainted = Vec::from_iter(names(&self.index.tainted).filter(|name| {
            which == Nodes::All
                || self.unhealthy_for(name).is_some()
                || self.record(name).health.is_down
        }));
        // A node whose removal keeps failing must not use up what the cloud's minimum allows.
        tainted.sort_by_key(|name| self.record(name).attempts.back_off.is_some());
        tainted.into_iter().filter_map(|name| self.remove_if_due(name)).collect()
    }

    fn remove_if_due(&self, name: &Name) -> Option<Intent> {
        let taint = self.taint_in_force(name)?;
        let Some(tainted_ms) = self.age_of(taint) else {
            let reason = match taint.has_no_deadline {
                true => Reason::PolicyChanged { to_packing: false },
                false => Reason::UnreadableStamp { value: taint.value.clone() },
            };
            return Some(Intent::taint(name, reason));
        };
        let grace_ms = self.thresholds.soft_grace;
        let deadline_ms = self.thresholds.hard_grace;
        Some(match self.node(name).workload_pods() {
            _ if self.is_protected(name) => Intent::hold_node(name, Reason::Protected),
            0 if tainted_ms >= grace_ms => {
                Intent::terminate_empty(name, Reason::EmptyAfterGrace { tainted_ms, grace_ms })
            }
            0 => Intent::hold_node(name, Reason::InGrace { tainted_ms, grace_ms }),
            pods if tainted_ms >= grace_ms && self.holds_only_stuck_pods(name) => {
                Intent::terminate_with_stuck_pods(name, pods)
            }
            pods => match DrainCause::of(self, tainted_ms, pods) {
                Some(DrainCause { is_forced, reason }) => {
                    Intent::Drain { node: name.clone(), is_forced, reason }
                }
                None => Intent::hold_node(name, Reason::Busy { pods, tainted_ms, deadline_ms }),
            },
        })
    }
}
