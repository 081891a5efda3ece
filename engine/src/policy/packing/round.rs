//! The order of a round's steps.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::capacity::CapacityTable;
use super::memory::Depth;
use super::pause::Pause;
use super::plan::{GroupInput, GroupPlan};
use super::scope::Scope;
use super::unplaced::{MOST_UNSCHEDULABLE, Unschedulable};
use super::{GroupRound, PackingMemory, admission, batches, planner};
use crate::executor::{Executor, Intent};
use crate::model::Uid;
use crate::policy::{common, interruption};
use crate::view::{count, names, workloads_on};
use crate::{Action, Reason};

/// The groups in dry mode have a round of their own, so that they take no pod from the others.
struct Round<'a, 'e> {
    executor: &'a mut Executor<'e>,
    memory: &'a mut PackingMemory,
    table: &'a mut CapacityTable,
}

/// Does what is due.
pub(super) fn run(
    memory: &mut PackingMemory,
    table: Option<&mut CapacityTable>,
    executor: &mut Executor<'_>,
    is_scan: bool,
) {
    let config = executor.view().config.clone();
    let now = executor.now().instant;
    let mut timers = Vec::new();
    memory.timers.take_due(is_scan, now, |name, depth| {
        let positions = match name {
            Some(_) => executor.view().position_of_group(name).map_or(0..0, |own| own..own + 1),
            None => 0..config.groups.len(),
        };
        let has_pods = |own| table.as_ref().is_some_and(|table| table.pending.has_pods_for(own));
        let positions = positions.filter(|&own| depth != Depth::PlanForPods || has_pods(own));
        timers.extend(positions.map(|position| (position, depth)));
    });
    let mut due = BTreeMap::new();
    for (position, depth) in timers {
        let name = &config.groups[position].name;
        if depth == Depth::PlanForPods && memory.timers.no_plan_before(name) > now {
            memory.timers.set_after_pause(name, depth, now);
        } else {
            due.entry(position).and_modify(|own| *own = depth.max(*own)).or_insert(depth);
        }
    }
    let Some(table) = table.filter(|_| !due.is_empty()) else { return };
    for attachment in core::mem::take(&mut memory.failing_attachments) {
        if let Some((node, reason)) = admission::stuck_volume(&executor.view().cluster, &attachment)
        {
            executor.report(None, Action::Note(Some(node)), reason);
        }
    }
    let mut round = Round { executor, memory, table };
    for dry_mode in [false, true] {
        // A launch that is not requested never counts as launching, so each round would repeat it.
        if is_scan || !(dry_mode || config.dry_run) {
            round.run(&due, Scope::new(&config, dry_mode));
        }
    }
}

impl Round<'_, '_> {
    fn with_group<T>(
        &mut self,
        position: usize,
        work: impl FnOnce(&mut GroupRound<'_, '_>) -> T,
    ) -> Result<T, Reason> {
        self.table.refresh(self.executor.view(), self.memory, self.executor.now());
        let done = self.executor.with_group(position, |executor| {
            let name = &executor.group().config.name;
            if !self.memory.groups.contains_key(name) {
                self.memory.groups.insert(name.clone(), Default::default());
            }
            let memory = &mut *self.memory;
            work(&mut GroupRound { executor, memory, table: self.table, needs_plan: false })
        });
        // Plans that are made without the group say nothing of what it could do.
        done.inspect_err(|_| {
            self.memory.forget_plan_of(&self.executor.view().config.groups[position].name);
        })
    }

    fn run(&mut self, due: &BTreeMap<usize, Depth>, mut scope: Scope<'_>) {
        let mut planned = Vec::new();
        let mut checked = Vec::new();
        let mut has_stranded_pods = false;
        for (&position, &depth) in due {
            if !scope.may_have(position) {
                continue;
            }
            match self.with_group(position, |group| group.check(depth)) {
                Ok(false) if depth == Depth::Check => checked.push(position),
                Ok(_) => planned.push((position, depth)),
                Err(reason) if depth == Depth::Scan => {
                    let name = self.executor.view().config.groups[position].name.clone();
                    self.executor.report(Some(&name), Action::Hold(None), reason);
                }
                // Other groups may serve its pods.
                Err(_) => has_stranded_pods |= depth >= Depth::PlanForPods && scope.add(position),
            }
        }
        if planned.is_empty() && !has_stranded_pods {
            return;
        }
        planned.retain(|(position, _)| scope.add(*position));
        let view = self.executor.view();
        let mut joining = scope.widen(batches::pods_that_must_move(view), &self.table.pending);
        let mut inputs = Vec::new();
        while !(planned.is_empty() && joining.is_empty()) {
            for position in joining {
                if checked.contains(&position)
                    || self.with_group(position, |group| group.check(Depth::Plan)).is_ok()
                {
                    planned.push((position, Depth::Plan));
                }
            }
            let known = inputs.len();
            inputs.extend(planned.drain(..).filter_map(|(at, depth)| self.input(at, depth)));
            // One group's pods may move to another group.
            let nodes = inputs[known..].iter().flat_map(GroupInput::nodes_to_empty);
            let cluster = &self.executor.view().cluster;
            let moving = nodes.flat_map(|own| workloads_on(cluster, own)).map(|pod| &**pod);
            joining = scope.widen(moving, &self.table.pending);
        }
        inputs.sort_by_key(|input| input.position);
        if !inputs.is_empty() {
            self.plan(inputs, scope);
        }
    }

    fn plan(&mut self, mut inputs: Vec<GroupInput>, scope: Scope<'_>) {
        let now = self.executor.now().instant;
        self.add_new_nodes(&mut inputs, &scope);
        self.table.refresh(self.executor.view(), self.memory, self.executor.now());
        let mut plan = planner::plan(self.executor, self.memory, self.table, &scope, &inputs);
        let config = self.executor.view().config.clone();
        if inputs.iter().any(|input| !config.groups[input.position].dry_mode) {
            let view = self.executor.view();
            let is_left_out =
                |uid: &&Uid| view.cluster.pod(uid).is_some_and(|pod| scope.leaves_out(pod));
            let released = &mut plan.unplaced.released_pods;
            released.extend(view.released_pods.iter().filter(is_left_out).cloned());
            self.executor.release_pods(core::mem::take(released));
        }
        for (input, own) in inputs.iter().zip(&mut plan.groups) {
            self.memory.delay_launch(&config, input.position, own, now);
        }
        let is_whole = scope.count(&self.table.pending) == self.table.pending.len();
        self.report_unschedulable(plan.unplaced.to_report, is_whole && !plan.has_carried_shapes);
        for (input, own) in inputs.iter().zip(&plan.groups) {
            let _ = self.with_group(input.position, |group| group.carry_out(input, own));
        }
        let plans = BTreeMap::from_iter(inputs.iter().map(|own| own.position).zip(&plan.groups));
        for part in scope.into_independent_parts(&self.table.pending) {
            let pause =
                Pause::after(&part, &plans, &self.table.pending, &plan.unplaced.unschedulable_pods);
            for position in part.groups() {
                let name = &config.groups[position].name;
                let own = plans.get(&position).copied().zip(self.memory.groups.get(name));
                let until = now + pause.for_group(own);
                self.memory.timers.pause_plans(name, until);
            }
        }
    }

    fn input(&mut self, position: usize, depth: Depth) -> Option<GroupInput> {
        let input = |round: &mut GroupRound<'_, '_>| {
            let may_drain = depth >= Depth::Review && round.executor.has_budget_for_a_drain();
            round.group().input(depth, may_drain)
        };
        self.with_group(position, input).ok()
    }

    fn add_new_nodes(&mut self, inputs: &mut [GroupInput], scope: &Scope<'_>) {
        let has_pods_to_place =
            !scope.rules.is_empty() || inputs.iter().any(|own| !own.expiring.is_empty());
        let config = self.executor.view().config.clone();
        let needs_new_nodes = |own: &&mut GroupInput| {
            let chooses_for_a_minimum =
                own.min > 0 && config.groups[own.position].has_instance_types();
            has_pods_to_place || own.headroom.is_some() || chooses_for_a_minimum
        };
        for input in inputs.iter_mut().filter(needs_new_nodes) {
            let _ = self.with_group(input.position, |round| {
                round.group().add_new_nodes(input, &scope.rules)
            });
        }
    }

    /// A pod is reported once for as long as it stays unschedulable. Only a plan that `is_whole`
    /// shows which pods no longer are.
    fn report_unschedulable(&mut self, unschedulable: Vec<Unschedulable>, is_whole: bool) {
        let reported = &mut self.memory.reported_unschedulable;
        reported.retain(|pod| !is_whole || unschedulable.iter().any(|own| own.pod == *pod));
        for Unschedulable { pod, pods, cause } in unschedulable {
            if reported.len() < MOST_UNSCHEDULABLE && reported.insert(pod.clone()) {
                self.executor.report(
                    None,
                    Action::Note(None),
                    Reason::Unschedulable { pod, pods, cause },
                );
            }
        }
    }
}

impl GroupRound<'_, '_> {
    /// Returns whether the nodes that are on their way have changed.
    fn check(&mut self, depth: Depth) -> bool {
        if depth == Depth::Scan {
            let group = self.executor.group();
            let now = group.now.instant;
            for name in Vec::from_iter(names(&group.index.interrupted).cloned()) {
                if interruption::terminate_if_due(self.executor, &name) {
                    self.group().plan_at(now);
                }
            }
            self.step(|group| common::terminate_force_tainted_nodes(**group));
            self.step(|group| group.replace_unready_nodes());
            self.step(|group| common::replace_nodes_that_block_a_daemon(**group));
            self.step(|group| group.untaint_for_missing_daemons());
            self.executor.execute([Intent::NoteForeignMachines]);
        }
        if depth >= Depth::Review {
            self.group().look_ahead();
            self.group().compare_prices();
        }
        self.step(|group| group.give_up_on_unlaunched(depth == Depth::Scan));
        self.step(|group| group.give_up_on_unjoined());
        self.step(|group| group.count_reported_failures());
        self.step(|group| group.learn_template());
        if self.group().starting_nodes().next().is_some() {
            self.step(|group| group.repeat_cleared_nominations());
            self.step(|group| group.admit_nodes());
            self.step(|group| group.learn_template());
        }
        if self.needs_plan || depth == Depth::Scan {
            self.group().own_mut().carried = None;
        }
        self.needs_plan
    }

    fn carry_out(&mut self, input: &GroupInput, plan: &GroupPlan) {
        let depth = input.depth;
        self.group().remember_too_dear(input, plan);
        self.scale_up(input, plan, depth == Depth::Scan);
        self.step(|group| group.nominate());
        if depth >= Depth::Review {
            self.refresh_table();
            self.replace_expiring_nodes(input, plan);
            self.scale_down(input, plan);
        }
        if depth == Depth::Scan {
            self.step(|group| group.exempt_inherited_taints());
        }
        let mut decisions = self.executor.decisions().iter();
        if depth == Depth::Scan && decisions.all(|own| matches!(own.action, Action::Hold(Some(_))))
        {
            self.step(|group| {
                let (schedulable, tainted) = (group.schedulable(), count(&group.index.tainted));
                [Intent::Hold(Reason::EnoughCapacity {
                    schedulable,
                    tainted,
                    launching: group.launching(),
                })]
            });
        }
    }
}
