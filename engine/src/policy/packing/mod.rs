//! The `packing` policy: launch for the pods, and taint the nodes that they do not need.
//! `docs/reference/packing-policy.md` describes it.
//!
//! `triggers` says when a `round` is due, and `scope` which groups take part. A round has three
//! parts. First each group checks its starting nodes (`admission`) and its `launch_failures`. Then
//! one `planner` places `batches` of pods on the free `capacity` of all groups, and on new nodes,
//! `carrying` over the shapes that are `untouched`. Last, each group carries out its part of the
//! `plan` and keeps its `headroom`; at a review it also looks for nodes that need a `replacement`,
//! and does its `scale_down`. `instance_types` adds what a group needs that chooses among several.
//! `learning` keeps each group's `history`, from which its timers follow.

mod admission;
mod batches;
mod capacity;
mod carrying;
mod consolidation;
mod first_node;
mod group_choice;
mod headroom;
mod headroom_target;
mod history;
mod index_set;
mod input;
mod instance_types;
mod launch_delay;
mod launch_failures;
mod learning;
mod memory;
mod new_node_views;
mod node_entry;
mod offerings;
mod other_groups;
mod pause;
mod pending;
mod placing;
mod plan;
mod planner;
mod pod_back_off;
mod removal;
mod replacement;
mod round;
mod scale_down;
mod scale_up;
mod scope;
mod shortfall;
mod shortlist;
mod shortlisting;
mod size;
mod spare;
mod templates;
mod triggers;
mod unplaced;
mod untouched;

use alloc::vec::Vec;
use core::ops::Deref;

use capacity::CapacityTable;
use history::Timing;
pub use history::{LONGEST_KEEP, Learned};
pub use instance_types::OfferingFigures;
pub(crate) use memory::PackingMemory;
use memory::{Depth, GroupMemory, NodeMemory};
pub use offerings::common_part;

use super::{Change, NoticeSeen, Policy, Summary, interruption};
use crate::executor::{Executor, GroupExecutor, Intent};
use crate::lifecycle::GroupRules;
use crate::model::{Name, NoticeKind, Offering};
use crate::view::{Group, View, is_same_group};
use crate::{Action, Config, Decision, Instant, Now, Packing, Span};

/// How often nodes are reviewed for a scale-down, while pods come and go.
const REVIEW_INTERVAL: Span = Span::from_secs(20);
/// A node that is new or has been untainted is not tainted for this long.
const SHORTEST_STAY: Span = Span::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(crate) struct PackingPolicy {
    pub memory: PackingMemory,
    /// Derived from the view and from `memory`. `None` while no group has this policy.
    table: Option<CapacityTable>,
}

pub(super) fn rules(packing: &Packing) -> GroupRules {
    GroupRules {
        requires_admission: true,
        spares_jobs: true,
        terminates_failed_launches: true,
        nominates_pods: packing.has_instance_types(),
        max_draining_percent: Some(packing.max_draining_percent),
        schedules: packing.schedules.clone(),
        ..GroupRules::default()
    }
}

/// What the policy's steps work with for one group: the view, and the policy's own memory.
struct PackingGroup<'a> {
    group: Group<'a>,
    packing: &'a Packing,
    memory: &'a mut PackingMemory,
    table: &'a mut CapacityTable,
    /// A step sets this when the nodes that are on their way have changed.
    needs_plan: &'a mut bool,
}

/// Runs the steps for one group, and hands each step's intents to the executor.
struct GroupRound<'a, 'e> {
    executor: &'a mut GroupExecutor<'e>,
    memory: &'a mut PackingMemory,
    table: &'a mut CapacityTable,
    needs_plan: bool,
}

impl<'a> Deref for PackingGroup<'a> {
    type Target = Group<'a>;

    fn deref(&self) -> &Group<'a> {
        &self.group
    }
}

impl PackingGroup<'_> {
    fn own(&self) -> &GroupMemory {
        &self.memory.groups[&self.config.name]
    }

    fn timing(&self) -> Timing<'_> {
        let used = self.table.sums(self.position).used;
        let timing = self.memory.timing(&self.view.config, self.position, used, self.now.instant);
        timing.expect("a round gives each of its groups a memory")
    }

    fn set_timer(&mut self, depth: Depth, at: Instant) {
        self.memory.timers.set(&self.group.config.name, depth, at);
    }

    fn check_at(&mut self, at: Instant) {
        self.set_timer(Depth::Check, at);
    }

    fn plan_at(&mut self, at: Instant) {
        self.set_timer(Depth::Plan, at);
    }

    fn own_mut(&mut self) -> &mut GroupMemory {
        let own = self.memory.groups.get_mut(&self.group.config.name);
        own.expect("a round gives each of its groups a memory")
    }

    /// The node's entry in the table is worked out again at the next refresh.
    fn node_memory_mut(&mut self, name: &Name) -> &mut NodeMemory {
        if let Some(id) = self.group.view.cluster.node_id(name) {
            self.table.invalidate(id);
        }
        self.memory.node_mut(name)
    }
}

impl GroupRound<'_, '_> {
    fn group(&mut self) -> PackingGroup<'_> {
        let group = self.executor.group();
        PackingGroup {
            group,
            packing: group.config.packing().expect("a round has only packing groups"),
            memory: self.memory,
            table: self.table,
            needs_plan: &mut self.needs_plan,
        }
    }

    fn step<I: IntoIterator<Item = Intent>>(
        &mut self,
        step: impl FnOnce(&mut PackingGroup<'_>) -> I,
    ) {
        let intents = step(&mut self.group());
        self.executor.execute(intents);
    }

    fn refresh_table(&mut self) {
        let group = self.executor.group();
        self.table.refresh(group.view, self.memory, group.now);
    }
}

impl PackingPolicy {
    pub(crate) fn restore(memory: PackingMemory) -> Self {
        Self { memory, table: None }
    }
}

impl Policy for PackingPolicy {
    fn configure(&mut self, old: &Config, view: &View) {
        self.memory.groups.retain(|name, _| is_same_group(old, &view.config, name));
        if *old != *view.config {
            self.memory.forget_plans();
            for own in self.memory.groups.values_mut() {
                own.types.must_compare_prices = !own.types.observed.is_empty();
            }
        }
        self.memory.timers.retain_groups(|name| view.position_of_group(Some(name)).is_some());
    }

    fn rebuild(&mut self, view: &View) {
        let is_in_use = view.config.groups.iter().any(|group| group.packing().is_some());
        self.table = is_in_use.then(|| CapacityTable::build(view));
    }

    fn observe(&mut self, change: Change<'_>, view: &View, now: Now) {
        if let Change::NodeForgotten(name) = change {
            self.memory.nodes.remove(name);
        } else if let Some(table) = &mut self.table {
            triggers::Triggers { memory: &mut self.memory, table, view, now }.observe(change);
        }
    }

    fn timer(&self) -> Option<Instant> {
        self.memory.timers.earliest()
    }

    fn on_timer(&mut self, executor: &mut Executor<'_>, is_scan: bool) {
        round::run(&mut self.memory, self.table.as_mut(), executor, is_scan);
    }

    /// The next plan launches what the node's pods need.
    fn on_interruption(
        &mut self,
        executor: &mut GroupExecutor<'_>,
        node: &Name,
        seen: Option<NoticeSeen>,
    ) {
        let group = executor.group();
        let notice = group.record(node).interruption.as_ref().map(|own| own.kind);
        if seen == Some(NoticeSeen::JustNow)
            && notice == Some(NoticeKind::Preemption)
            && self.memory.groups.contains_key(&group.config.name)
            && let Some(table) = &mut self.table
        {
            let mut round =
                GroupRound { executor, memory: &mut self.memory, table, needs_plan: false };
            round.step(|group| group.back_off_node(node, "is being reclaimed"));
        }
        if interruption::terminate_if_due(executor, node) || seen.is_some() {
            let group = executor.group();
            self.memory.timers.set(&group.config.name, Depth::Plan, group.now.instant);
        }
    }

    fn on_refused_launch(
        &mut self,
        executor: &mut Executor<'_>,
        position: usize,
        offering: Option<&Offering>,
        cause: &Name,
    ) {
        let now = executor.now().instant;
        let name = executor.view().config.groups[position].name.clone();
        let memory = self.memory.groups.entry(name.clone()).or_default();
        match offering {
            None => memory.back_off_after_refusal(cause.clone(), now),
            Some(offering) => {
                if let Some(reason) = memory.count_failed_launch(offering, cause, now) {
                    executor.report(Some(&name), Action::Note(None), reason);
                }
            }
        }
        self.memory.timers.set(&name, Depth::Plan, now);
    }

    fn summary(&self, group: Group<'_>) -> Summary {
        let sums = self.table.as_ref().map(|table| table.sums(group.position)).unwrap_or_default();
        let timing =
            self.memory.timing(&group.view.config, group.position, sums.used, group.now.instant);
        let learned = timing.map(|own| own.learned());
        Summary { learned, serves_any_pod: true, ..Summary::default() }
    }

    fn offerings(&self, group: Group<'_>) -> Vec<OfferingFigures> {
        let memory = self
            .memory
            .groups
            .get(&group.config.name)
            .filter(|_| group.config.has_instance_types());
        memory.map(|own| instance_types::figures(group, &own.types)).unwrap_or_default()
    }

    fn on_refused_change(&mut self, executor: &mut Executor<'_>, position: usize, _: &Decision) {
        let config = &executor.view().config;
        let soon = executor.now().instant + config.packing.batch_window;
        self.memory.timers.set_after_pause(&config.groups[position].name, Depth::Plan, soon);
    }
}
