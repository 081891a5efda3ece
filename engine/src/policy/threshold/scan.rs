//! The order of a scan's steps.

use alloc::vec::Vec;

use super::Scan;
use super::pending::Excluded;
use super::scale_down::Nodes;
use super::target::Target;
use crate::Reason;
use crate::executor::Intent;
use crate::model::Name;
use crate::policy::{NoticeSeen, common, interruption};
use crate::view::names;

impl Scan<'_, '_> {
    pub(super) fn assign_pending_pods(&mut self, excluded: Excluded) {
        let group = self.group();
        let is_shared = group.view.indexes.membership.with_same_label(group.position).len() > 1;
        let own = group.index.pending.difference(&excluded.pods).take_while(|_| is_shared);
        self.memory_mut().assigned_pods = own.cloned().collect();
        self.excluded = excluded.into();
    }

    pub(super) fn run(&mut self) {
        for name in Vec::from_iter(names(&self.group().index.interrupted).cloned()) {
            self.terminate_interrupted(&name);
            self.step(|group| interruption::drain_at_hard_deadline(*group, &name));
        }
        self.learn_templates();
        self.step(|group| group.mark_nodes_down());
        self.step(|group| group.mark_nodes_awaiting_devices());
        self.step(|group| group.taint_unhealthy_nodes());
        self.step(|group| common::replace_nodes_that_block_a_daemon(*group));
        if self.group().schedulable() < self.group().limits().min {
            self.restore_minimum();
        } else {
            self.follow_demand();
        }
        self.executor.execute([Intent::NoteForeignMachines]);
    }

    fn restore_minimum(&mut self) {
        // Nodes that cannot be untainted may be all that keeps the group at its maximum.
        if self.group().launchable() == 0 {
            self.step(|group| group.taint_nodes_that_are_down());
            self.step(|group| common::terminate_force_tainted_nodes(*group));
            self.step(|group| group.remove_tainted(Nodes::Unhealthy));
        }
        self.scale_up_to_minimum();
    }

    fn follow_demand(&mut self) {
        if self.group().cool_down().is_none() {
            self.executor.execute([Intent::SetDelta(0)]);
        }
        if let Some(reason) = self.group().reason_to_skip() {
            self.step(|group| group.cancel_failed_launches().filter(|_| group.is_empty()));
            return self.executor.execute([Intent::Hold(reason)]);
        }
        let schedulable = self.group().schedulable();
        let max = self.group().limits().max;
        let excess = schedulable.saturating_sub(max);
        let target = self.target();
        let unhealthy = self.group().too_many_unhealthy();
        self.memory_mut().is_unhealthy = unhealthy.is_some();
        self.executor.execute([Intent::SetDelta(target.delta())]);
        if !matches!(target, Target::ScaleUp(..)) {
            self.step(|group| group.cancel_failed_launches());
        }
        self.step(|group| common::terminate_force_tainted_nodes(*group));
        if let Some(reason) = unhealthy {
            self.step(|group| group.remove_tainted(Nodes::Unhealthy));
            return self.executor.execute([Intent::Hold(reason)]);
        }
        if let (Target::ScaleUp(count, reason), 0) = (&target, excess) {
            // At the maximum no tainted node can be untainted, so none is worth keeping.
            if schedulable == max {
                self.step(|group| group.remove_tainted(Nodes::All));
            } else if self.group().launchable() == 0 {
                self.step(|group| group.taint_nodes_that_are_down());
                self.step(|group| group.remove_tainted(Nodes::Unhealthy));
            }
            return self.scale_up(*count, reason);
        }
        self.step(|group| group.remove_tainted(Nodes::All));
        self.taint_oldest(excess, &Reason::AboveMaximum { schedulable, max });
        match target {
            Target::ScaleDown(count, reason) => {
                self.step(|group| group.taint_nodes_that_are_down());
                self.taint_oldest(count.saturating_sub(excess), &reason);
            }
            Target::StayAtZero => {
                self.step(|group| group.taint_nodes_that_are_down());
                self.executor.execute([Intent::Hold(Reason::NoDemand)]);
            }
            Target::Stay(reason) if excess == 0 => self.executor.execute([Intent::Hold(reason)]),
            Target::Stay(_) | Target::ScaleUp(..) => {}
        }
    }

    /// A starved pod or an overdue node asks for one more node, whatever the utilisation.
    fn target(&mut self) -> Target {
        self.step(|group| group.excluded().unschedulable.clone().map(Intent::Hold));
        let target = self.group().target_by_utilisation();
        if matches!(target, Target::ScaleUp(..)) {
            return target;
        }
        let reason = self.starvation().or_else(|| self.group().overdue_rotation());
        reason.map_or(target, |reason| Target::ScaleUp(1, reason))
    }

    pub(super) fn terminate_interrupted(&mut self, name: &Name) {
        if interruption::terminate_if_due(self.executor, name) {
            self.replace_interrupted(name, NoticeSeen::Earlier);
        }
    }

    /// Makes up for one node, whatever the cool-down, unless the group would only scale down again.
    pub(super) fn replace_interrupted(&mut self, name: &Name, seen: NoticeSeen) {
        let (usage, is_needed) = self.group().need_for_replacement(name, seen);
        let is_needed =
            is_needed.unwrap_or_else(|| self.executor.what_if().stranded_pod(name).is_some());
        if is_needed {
            let reason = Reason::ReplacesInterrupted { node: name.clone(), usage };
            self.step(|group| group.replace_one(&reason));
        } else {
            self.executor
                .execute([Intent::hold_node(name, Reason::ReplacementNotNeeded { usage })]);
        }
    }

    fn learn_templates(&mut self) {
        let kinds = self.group().machine_kinds();
        let cluster = &self.group().view.cluster;
        let Some(newest) = kinds.nodes().next() else { return };
        let mut template = newest.template(cluster);
        let settled = kinds.nodes().find(|view| kinds.is_settled(view));
        let settled = settled.map(|view| view.template(cluster));
        let lasting_taints = kinds.lasting_taints();
        let usual_daemons = kinds.usual_daemons();
        self.executor.execute(usual_daemons.map(Intent::SetUsualDaemons));
        let memory = self.memory_mut();
        memory.settled_template = settled.or(memory.settled_template.take());
        memory.lasting_taints = lasting_taints;
        // The newest node's drivers may not have registered yet.
        if let Some(earlier) = memory.template.take().filter(|_| template.drivers.is_empty()) {
            template.drivers = earlier.drivers;
        }
        memory.template = Some(template);
    }
}
