//! The `threshold` policy: Escalator's scan, without its known defects. It keeps a group's requests
//! between two percentages of its capacity. `docs/reference/threshold-policy.md` describes it.
//!
//! `scan` has the order of the steps. `target` works out how many nodes the group should gain or
//! lose, and `scale_up` and `scale_down` choose the nodes.

mod dry_run;
mod health;
mod machine_kinds;
mod memory;
mod pending;
mod scale_down;
mod scale_up;
mod scan;
mod starvation;
mod target;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ops::Deref;

pub use memory::Comparison;
use memory::GroupMemory;
use pending::Excluded;

use super::{Change, NoticeSeen, Policy, Summary};
use crate::checkpoint::{self, stored_as};
use crate::executor::{Executor, GroupExecutor, Intent};
use crate::lifecycle::GroupRules;
use crate::model::{Name, Resources, SCALE_DOWN_TAINT};
use crate::view::{Group, Load, View, count, is_same_group};
use crate::{Action, Config, Decision, Event, Instant, Now, Purpose, Thresholds};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ThresholdPolicy {
    groups: BTreeMap<Name, GroupMemory>,
    /// When a scale-down last passed over each node, because one of its pods fitted no other node.
    passed_over: BTreeMap<Name, Instant>,
}
stored_as!(struct ThresholdPolicy => checkpoint::threshold::ThresholdPolicy {
    groups, passed_over,
});

pub(super) fn rules(thresholds: &Thresholds) -> GroupRules {
    GroupRules {
        hard_deadline: Some(thresholds.hard_grace),
        excludes_pods_on_tainted_nodes: thresholds.exclude_tainted_node_pods,
        ..GroupRules::default()
    }
}

/// What the policy's steps read of one group.
#[derive(Clone, Copy)]
struct ThresholdGroup<'a> {
    group: Group<'a>,
    thresholds: &'a Thresholds,
    policy: &'a ThresholdPolicy,
    excluded: &'a OnceCell<Excluded>,
}

/// Runs the steps for one group, and hands each step's intents to the executor.
struct Scan<'a, 'e> {
    executor: &'a mut GroupExecutor<'e>,
    policy: &'a mut ThresholdPolicy,
    /// Worked out once, so that what the scan itself does cannot change it.
    excluded: OnceCell<Excluded>,
}

impl<'a> Deref for ThresholdGroup<'a> {
    type Target = Group<'a>;

    fn deref(&self) -> &Group<'a> {
        &self.group
    }
}

impl<'a> ThresholdGroup<'a> {
    fn memory(&self) -> &'a GroupMemory {
        self.policy.memory(&self.config.name)
    }

    fn excluded(&self) -> &'a Excluded {
        self.excluded.get_or_init(|| Excluded::of(self.policy, self.group))
    }

    fn demand(&self) -> Resources {
        self.group.demand(&self.excluded().requests)
    }

    /// How many pending pods are the group's demand.
    fn pending_pods(&self) -> u32 {
        count(&self.index.pending) - count(&self.excluded().pods)
    }

    fn load(&self, demand: &Resources, capacity: &Resources) -> Load<'a> {
        Load::highest(&self.thresholds.extra_resources, demand, capacity)
    }
}

impl<'a, 'e> Scan<'a, 'e> {
    fn new(policy: &'a mut ThresholdPolicy, executor: &'a mut GroupExecutor<'e>) -> Self {
        Self { executor, policy, excluded: OnceCell::new() }
    }

    fn group(&self) -> ThresholdGroup<'_> {
        let group = self.executor.group();
        let thresholds = group.config.thresholds().expect("only threshold groups are scanned");
        ThresholdGroup { group, thresholds, policy: self.policy, excluded: &self.excluded }
    }

    fn memory_mut(&mut self) -> &mut GroupMemory {
        self.policy.groups.entry(self.executor.group().config.name.clone()).or_default()
    }

    fn step<I: IntoIterator<Item = Intent>>(&mut self, step: impl FnOnce(ThresholdGroup<'_>) -> I) {
        let intents = step(self.group());
        self.executor.execute(intents);
    }
}

impl ThresholdPolicy {
    fn memory(&self, group: &Name) -> &GroupMemory {
        static EMPTY: GroupMemory = GroupMemory::EMPTY;
        self.groups.get(group).unwrap_or(&EMPTY)
    }
}

impl Policy for ThresholdPolicy {
    fn configure(&mut self, old: &Config, view: &View) {
        self.groups.retain(|name, _| is_same_group(old, &view.config, name));
    }

    fn observe(&mut self, change: Change<'_>, _: &View, _: Now) {
        if let Change::NodeForgotten(name) = change {
            self.passed_over.remove(name);
        }
    }

    fn compare(&mut self, event: &Event, executor: &mut Executor<'_>) {
        dry_run::compare(self, event, executor);
    }

    fn scan(&mut self, executor: &mut Executor<'_>) {
        // Before any group acts, so that groups with one label agree on whose demand each pod is.
        let groups = executor.view().groups(executor.now());
        let own = groups.filter(|group| group.config.thresholds().is_some());
        let own = Vec::from_iter(own.map(|group| (group.position, Excluded::of(self, group))));
        for (position, excluded) in own {
            let scanned = executor.with_group(position, |executor| {
                let mut scan = Scan::new(self, executor);
                scan.assign_pending_pods(excluded);
                scan.run();
                if scan.group().view.config.dry_run && !scan.group().config.dry_mode {
                    scan.report_unmatched_actions();
                }
            });
            if let Err(reason) = scanned {
                let name = executor.view().config.groups[position].name.clone();
                executor.report(Some(&name), Action::Hold(None), reason);
            }
        }
    }

    fn on_interruption(
        &mut self,
        executor: &mut GroupExecutor<'_>,
        node: &Name,
        seen: Option<NoticeSeen>,
    ) {
        let mut scan = Scan::new(self, executor);
        if let Some(seen) = seen {
            scan.replace_interrupted(node, seen);
        }
        scan.terminate_interrupted(node);
    }

    /// The next candidate takes the place of a node that refused its taint or untaint.
    fn on_refused_change(
        &mut self,
        executor: &mut Executor<'_>,
        position: usize,
        request: &Decision,
    ) {
        // If nothing may be decided now, the next scan makes up for the node.
        let _ = executor.with_group(position, |executor| {
            let mut scan = Scan::new(self, executor);
            match &request.action {
                Action::Taint(..) if request.purpose == Purpose::ScaleDown => {
                    scan.taint_oldest(1, &request.reason);
                }
                Action::Untaint(_, key) if key == SCALE_DOWN_TAINT => {
                    scan.step(|group| group.add_one(&request.reason, &request.purpose));
                }
                _ => {}
            }
        });
    }

    fn summary(&self, group: Group<'_>) -> Summary {
        let Some(thresholds) = group.config.thresholds() else { return Summary::default() };
        let memory = self.memory(&group.config.name);
        let is_compared = group.view.config.dry_run && !group.config.dry_mode;
        Summary {
            serves_any_pod: false,
            learned: None,
            excluded_requests: Excluded::of(self, group).requests,
            extra_resources: thresholds.extra_resources.clone(),
            is_unhealthy: memory.is_unhealthy,
            cool_down: thresholds.cool_down,
            comparison: is_compared.then_some(memory.comparison),
        }
    }
}
