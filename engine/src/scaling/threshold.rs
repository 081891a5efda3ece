//! The `threshold` policy: Escalator's scan, without its known defects.
//! `docs/reference/threshold-policy.md` lists the steps and the differences.

use super::load::Load;
use super::machine_kinds::MachineKinds;
use super::scan::{Scan, names};
use crate::model::{CPU, MEMORY};
use crate::{Reason, Span};

const ONE_DAY: Span = Span::from_secs(24 * 3600);

/// What a group's numbers call for.
pub(super) enum Wish {
    Grow(u32, Reason),
    Shrink(u32, Reason),
    Stay(Reason),
}

impl Scan<'_> {
    pub(super) fn apply_thresholds(&mut self) {
        self.remember_newest_node();
        self.mark_nodes_down();
        self.mark_nodes_awaiting_devices();
        self.close_unhealthy_nodes();
        self.close_full_nodes();
        let (open, min, max) = (self.open(), self.limits.min, self.limits.max);
        if open < min {
            // Nodes that cannot be reopened may be all that keeps the group at its maximum.
            if self.room_to_buy() == 0 {
                self.close_nodes_that_are_down();
                self.remove_forced_nodes();
                self.reap(true);
            }
            return self.grow_to_minimum();
        }
        if self.cool_down().is_none() {
            self.memory_mut().delta = 0;
        }
        if let Some(reason) = self.reason_to_skip() {
            if reason == Reason::NoNodesOrPods {
                self.cancel_unfilled();
            }
            return self.hold(reason);
        }
        let excess = open.saturating_sub(max);
        let (wish, sickness) = (self.wish(), self.group_sickness());
        self.memory_mut().sick = sickness.is_some();
        self.memory_mut().delta = match wish {
            Wish::Grow(count, _) => count.into(),
            Wish::Shrink(count, _) => -i64::from(count),
            Wish::Stay(_) => 0,
        };
        if !matches!(wish, Wish::Grow(..)) {
            self.cancel_unfilled();
        }
        self.remove_forced_nodes();
        if let Some(reason) = sickness {
            self.reap(true);
            return self.hold(reason);
        }
        match wish {
            Wish::Grow(count, reason) if excess == 0 => {
                // At the maximum no closed node can be reopened, so none is worth keeping.
                if open == max {
                    self.reap(false);
                } else if self.room_to_buy() == 0 {
                    self.close_nodes_that_are_down();
                    self.reap(true);
                }
                self.grow(count, &reason);
            }
            wish => {
                self.reap(false);
                self.close_oldest(excess, &Reason::AboveMaximum { open, max });
                match wish {
                    Wish::Shrink(count, reason) => {
                        self.close_nodes_that_are_down();
                        self.close_oldest(count.saturating_sub(excess), &reason);
                    }
                    Wish::Stay(reason) if excess == 0 => {
                        if reason == Reason::NoDemand {
                            self.close_nodes_that_are_down();
                        }
                        self.hold(reason);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Demand may call for more than the minimum does; the larger need wins.
    fn grow_to_minimum(&mut self) {
        let (open, min) = (self.open(), self.limits.min);
        // A pretended purchase is never on order, so only the cool-down stops its repeat.
        if let Some(reason) = self.cool_down().filter(|_| self.config.dry_mode) {
            return self.hold(reason);
        }
        let may_follow_demand = self.reason_to_skip().is_none() && self.group_sickness().is_none();
        match may_follow_demand.then(|| self.wish_by_load()) {
            Some(Wish::Grow(count, reason)) if count > min - open => self.grow(count, &reason),
            _ => self.grow(min - open, &Reason::BelowMinimum { open, min }),
        }
    }

    fn reason_to_skip(&self) -> Option<Reason> {
        let index = self.index();
        if index.all.is_empty() && index.pods == 0 {
            return Some(Reason::NoNodesOrPods);
        }
        let lacking = [CPU, MEMORY].into_iter().find(|name| index.capacity.get(name) == 0);
        if let Some(resource) = lacking.filter(|_| !index.open.is_empty()) {
            return Some(Reason::NoCapacity { resource: resource.into() });
        }
        self.cool_down()
    }

    fn cool_down(&self) -> Option<Reason> {
        let until = self.memory().last_purchase? + self.config.thresholds().cool_down;
        let remaining_ms = until - self.now.instant;
        (remaining_ms > Span::ZERO).then_some(Reason::CoolingDown { remaining_ms })
    }

    fn wish(&mut self) -> Wish {
        if let Some(reason) = self.excluded().unschedulable.clone() {
            self.hold(reason);
        }
        match self.wish_by_load() {
            wish @ Wish::Grow(..) => wish,
            wish => {
                let reason = self.starvation().or_else(|| self.overdue_rotation());
                reason.map_or(wish, |reason| Wish::Grow(1, reason))
            }
        }
    }

    fn wish_by_load(&self) -> Wish {
        let (thresholds, open) = (self.config.thresholds(), self.open());
        if open == 0 {
            return self.wish_from_zero();
        }
        let load = Load::highest(thresholds, &self.demand(), &self.index().capacity);
        let usage = load.usage();
        let bands = [
            (thresholds.lower_percent, thresholds.fast_rate),
            (thresholds.upper_percent, thresholds.slow_rate),
        ];
        match bands.into_iter().find(|(percent, _)| load.is_below(*percent)) {
            Some((threshold_percent, 0)) => {
                Wish::Stay(Reason::RemovalRateIsZero { usage, threshold_percent })
            }
            Some((threshold_percent, rate)) => {
                Wish::Shrink(rate, Reason::BelowThreshold { usage, threshold_percent, rate })
            }
            None if load.is_above(thresholds.scale_up_percent) => {
                let threshold_percent = thresholds.scale_up_percent;
                let wanted = load.nodes_for(threshold_percent, open).saturating_sub(open);
                Wish::Grow(
                    wanted,
                    Reason::AboveThreshold { usage, threshold_percent, open, wanted },
                )
            }
            None => Wish::Stay(Reason::WithinThresholds {
                usage,
                upper_percent: thresholds.upper_percent,
                scale_up_percent: thresholds.scale_up_percent,
            }),
        }
    }

    fn wish_from_zero(&self) -> Wish {
        let (thresholds, index) = (self.config.thresholds(), self.index());
        let demand = self.demand();
        let wanted = match &self.memory().template {
            Some(node) => Load::highest(thresholds, &demand, &node.allocatable)
                .nodes_for(thresholds.scale_up_percent, 1),
            // Any capacity will do to tell whether there is demand.
            None => u32::from(!Load::highest(thresholds, &demand, &demand).is_zero()),
        };
        // Pods that request nothing still need a node.
        match wanted.max(self.pending_pods().min(1)) {
            0 => Wish::Stay(Reason::NoDemand),
            wanted => Wish::Grow(
                wanted,
                Reason::FromZero { pods: index.pods - self.excluded().pods.len() as u32, wanted },
            ),
        }
    }

    /// A group at its minimum never shrinks, so it takes one more node to retire an old one.
    fn overdue_rotation(&self) -> Option<Reason> {
        let (max_age_ms, index) = (self.config.max_node_age?, self.index());
        // A launch for a node that a scale-down would pass over is only terminated again.
        let oldest = names(&index.open).find(|name| {
            let passed_over = self.record(name).passed_over;
            self.view(name).node().exemption().is_none()
                && passed_over.is_none_or(|at| self.now.instant - at > max_age_ms.max(ONE_DAY))
        })?;
        let age_ms = self.now.instant - self.record(oldest).born;
        (self.open() == self.limits.min && index.closed.is_empty() && age_ms > max_age_ms)
            .then(|| Reason::NodeTooOld { node: oldest.clone(), age_ms, max_age_ms })
    }

    fn remember_newest_node(&mut self) {
        let kinds = MachineKinds::of(self.engine, self.position, self.now.instant);
        let Some(newest) = kinds.nodes().next() else { return };
        let mut template = newest.template(&self.engine.cluster);
        let settled = kinds.nodes().find(|view| kinds.is_settled(view));
        let settled = settled.map(|view| view.template(&self.engine.cluster));
        let lasting_taints = kinds.lasting_taints();
        let usual_daemons = kinds.usual_daemons();
        let memory = self.memory_mut();
        if let Some(daemons) = usual_daemons {
            memory.usual_daemons = daemons;
        }
        memory.settled_template = settled.or(memory.settled_template.take());
        memory.lasting_taints = lasting_taints;
        // The newest node's drivers may not have registered yet.
        let remembered = &mut self.memory_mut().template;
        if let Some(earlier) = remembered.take().filter(|_| template.drivers.is_empty()) {
            template.drivers = earlier.drivers;
        }
        *remembered = Some(template);
    }
}
