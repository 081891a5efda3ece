//! The order of a round's steps.

use alloc::vec::Vec;

use super::capacity::CapacityTable;
use super::plan::{GroupInput, GroupPlan, Unschedulable};
use super::{GroupRound, PackingMemory, admission, batches, headroom, planner};
use crate::executor::{Executor, Intent};
use crate::policy::{common, interruption};
use crate::view::{count, names};
use crate::{Action, Instant, Reason, Span};

/// After a plan, events cause no other for this long for each pending pod.
const PAUSE_PER_PENDING_POD_MS: i64 = 5;
const LONGEST_PAUSE: Span = Span::from_secs(10);

/// How much a round does. Each depth includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    /// Starting nodes and failed launches.
    Check,
    /// Launches and untaints.
    Plan,
    /// Replacements and scale-downs.
    Review,
    /// Unhealthy and interrupted nodes, and a hold that says where each group stands.
    Scan,
}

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
    let needs_plan = || {
        table.as_ref().is_some_and(|table| !table.pending.is_empty())
            || config.groups.iter().any(headroom::may_have_headroom)
    };
    let due = take_due(memory, needs_plan, executor.now().instant);
    let Some((depth, table)) = is_scan.then_some(Depth::Scan).or(due).zip(table) else { return };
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
            let groups = config.groups.iter().enumerate();
            let own = groups.filter(|(_, own)| own.packing().is_some() && own.dry_mode == dry_mode);
            round.run(own.map(|(position, _)| position), depth);
        }
    }
}

fn take_due(
    memory: &mut PackingMemory,
    needs_plan: impl Fn() -> bool,
    now: Instant,
) -> Option<Depth> {
    let timers = &mut memory.timers;
    let take = |timer: &mut Option<Instant>| timer.take_if(|at| *at <= now).is_some();
    if take(&mut timers.next_plan_for_new_pods) && needs_plan() {
        timers.next_plan = Some(now);
    }
    let check = take(&mut timers.next_check).then_some(Depth::Check);
    let plan = take(&mut timers.next_plan).then_some(Depth::Plan);
    let review = take(&mut timers.next_review).then_some(Depth::Review);
    review.or(plan).or(check)
}

impl Round<'_, '_> {
    fn with_group<T>(
        &mut self,
        position: usize,
        work: impl FnOnce(&mut GroupRound<'_, '_>) -> T,
    ) -> Result<T, Reason> {
        self.table.refresh(self.executor.view(), self.memory, self.executor.now().instant);
        self.executor.with_group(position, |executor| {
            let name = &executor.group().config.name;
            if !self.memory.groups.contains_key(name) {
                self.memory.groups.insert(name.clone(), Default::default());
            }
            let memory = &mut *self.memory;
            work(&mut GroupRound { executor, memory, table: self.table, needs_plan: false })
        })
    }

    fn run(&mut self, positions: impl Iterator<Item = usize>, depth: Depth) {
        let mut needs_plan = depth >= Depth::Plan;
        let mut checked = Vec::new();
        for position in positions {
            match self.with_group(position, |group| group.check(depth)) {
                Ok(has_changed) => {
                    checked.push(position);
                    needs_plan |= has_changed;
                }
                Err(reason) if depth == Depth::Scan => {
                    let name = self.executor.view().config.groups[position].name.clone();
                    self.executor.report(Some(&name), Action::Hold(None), reason);
                }
                Err(_) => {}
            }
        }
        if needs_plan && !checked.is_empty() {
            self.plan(&checked, depth);
        }
    }

    fn plan(&mut self, positions: &[usize], depth: Depth) {
        let now = self.executor.now().instant;
        let inputs = self.inputs(positions, depth >= Depth::Review);
        self.table.refresh(self.executor.view(), self.memory, now);
        let mut plan = planner::plan(self.executor, self.memory, self.table, &inputs);
        let config = self.executor.view().config.clone();
        if inputs.iter().any(|input| !config.groups[input.position].dry_mode) {
            self.executor.release_pods(plan.released_pods);
        }
        for (input, own) in inputs.iter().zip(&mut plan.groups) {
            self.memory.delay_launch(&config, input.position, own, self.table.pending.len(), now);
        }
        self.report_unschedulable(plan.unschedulable);
        for (input, own) in inputs.iter().zip(&plan.groups) {
            let _ = self.with_group(input.position, |group| group.carry_out(input, own, depth));
        }
        let pause = Span::from_millis(self.table.pending.len() as i64 * PAUSE_PER_PENDING_POD_MS);
        self.memory.timers.no_plan_before = now + pause.min(LONGEST_PAUSE);
        if depth >= Depth::Review {
            self.memory.timers.last_review = now;
        }
    }

    fn inputs(&mut self, positions: &[usize], is_review: bool) -> Vec<GroupInput> {
        let input = |round: &mut GroupRound<'_, '_>| {
            let may_drain = is_review && round.executor.has_budget_for_a_drain();
            round.group().input(is_review, may_drain)
        };
        let inputs = positions.iter().filter_map(|&at| self.with_group(at, input).ok());
        let mut inputs = Vec::from_iter(inputs);
        // One group's pods may move to another group's new node.
        let has_pods_to_place = batches::any_pod_needs_a_node(self.executor.view(), self.table)
            || inputs.iter().any(|own| {
                !(own.expiring.is_empty()
                    && own.being_replaced.is_empty()
                    && own.dear_nodes.is_empty())
            });
        let config = self.executor.view().config.clone();
        let needs_new_nodes = |own: &&mut GroupInput| {
            let chooses_for_a_minimum =
                own.min > 0 && config.groups[own.position].has_instance_types();
            has_pods_to_place || own.headroom.is_some() || chooses_for_a_minimum
        };
        for input in inputs.iter_mut().filter(needs_new_nodes) {
            let _ = self.with_group(input.position, |round| round.group().add_new_nodes(input));
        }
        inputs
    }

    /// A pod is reported once for as long as it stays unschedulable.
    fn report_unschedulable(&mut self, unschedulable: Vec<Unschedulable>) {
        let earlier = core::mem::take(&mut self.memory.reported_unschedulable);
        for Unschedulable { pod, pods, cause } in unschedulable {
            self.memory.reported_unschedulable.insert(pod.clone());
            if !earlier.contains(&pod) {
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
                    self.memory.timers.plan_at(now);
                }
            }
            self.step(|group| common::terminate_force_tainted_nodes(**group));
            self.step(|group| group.replace_unready_nodes());
            self.step(|group| common::replace_nodes_that_block_a_daemon(**group));
            self.step(|group| group.untaint_for_missing_daemons());
            self.executor.execute([Intent::NoteForeignMachines]);
        }
        self.step(|group| group.give_up_on_unlaunched(depth == Depth::Scan));
        self.step(|group| group.give_up_on_unjoined());
        self.step(|group| group.count_reported_failures());
        self.step(|group| group.learn_template());
        if self.group().starting_nodes().next().is_some() {
            self.step(|group| group.admit_nodes());
            self.step(|group| group.learn_template());
        }
        self.needs_plan
    }

    fn carry_out(&mut self, input: &GroupInput, plan: &GroupPlan, depth: Depth) {
        self.group().remember_too_dear(input, plan);
        self.scale_up(input, plan, depth == Depth::Scan);
        self.step(|group| group.nominate());
        if depth >= Depth::Review {
            self.refresh_table();
            self.replace_expiring_nodes(input, plan);
            self.scale_down(input, plan);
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
