//! The executor turns policies' [`Intent`]s into requests. Every safety rule stands here and binds
//! every policy: maximum sizes, removal budgets, pauses, back-offs, dry mode and dry runs.
//!
//! `group` carries out the intents for one group, within the `budgets`. `termination` and `drain`
//! see a node out, and `removals` records how that went. `requests` keeps what has been requested,
//! and `outcomes` takes back what was assumed of a request that failed.

mod budgets;
pub(crate) mod drain;
mod group;
mod intent;
mod load_balancers;
mod outcomes;
mod removals;
mod requests;
mod standby;
mod termination;
mod unattached;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

pub use drain::PodResult;
pub(crate) use intent::{Haste, Intent};
use load_balancers::LoadBalancers;
use removals::Tracker;
pub use removals::{RemovalResult, Removals, Underway};
use requests::Requests;
pub(crate) use unattached::unattached_termination;

use crate::checkpoint::{self, stored_as};
use crate::model::{Name, Uid};
use crate::rollout::RolloutIntent;
use crate::view::{Group, View, WhatIf};
use crate::{Action, ActionId, Decision, GroupConfig, Instant, Now, Purpose, Reason};

/// What the executor remembers between events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExecutorMemory {
    pub requests: Requests,
    pub removals: Tracker,
    /// By the node's UID. Each belongs to one of the `removals`.
    pub drains: BTreeMap<Uid, drain::Drain>,
    pub load_balancers: LoadBalancers,
}
stored_as!(struct ExecutorMemory => checkpoint::executor::ExecutorMemory {
    requests, removals, drains, load_balancers,
});

/// The executor during one event. Its fields are private, so intents are a policy's only way to
/// change anything.
pub(crate) struct Executor<'a> {
    view: &'a mut View,
    memory: &'a mut ExecutorMemory,
    decisions: &'a mut Vec<Decision>,
    now: Now,
}

/// The executor while it acts on one group, whose cloud group is known, on a complete view.
pub(crate) struct GroupExecutor<'a> {
    executor: Executor<'a>,
    config: &'a GroupConfig,
    position: usize,
    mode: Mode,
    /// The index in `decisions` of the first that was made for this group.
    first_decision: usize,
    /// The nodes that a dry run has assumed to be changed.
    assumed: Vec<Name>,
}

/// What becomes of a group's intents.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Live,
    /// Escalator's `dry_mode`: they take effect in memory, and stay there.
    InMemory,
    /// They take effect in memory, and only until the executor has finished with the group.
    DryRun,
}

impl<'a> Executor<'a> {
    pub(crate) fn new(
        view: &'a mut View,
        memory: &'a mut ExecutorMemory,
        decisions: &'a mut Vec<Decision>,
        now: Now,
    ) -> Self {
        Self { view, memory, decisions, now }
    }

    pub(crate) fn now(&self) -> Now {
        self.now
    }

    pub(crate) fn view(&self) -> &View {
        self.view
    }

    pub(crate) fn what_if(&mut self) -> WhatIf<'_> {
        self.view.what_if()
    }

    /// Lets `work` act on the group at `position`. The error says why nothing may be decided for
    /// that group now.
    pub(crate) fn with_group<T>(
        &mut self,
        position: usize,
        work: impl FnOnce(&mut GroupExecutor<'_>) -> T,
    ) -> Result<T, Reason> {
        let config = self.view.config.clone();
        let group = &config.groups[position];
        if !self.view.is_complete {
            return Err(Reason::ViewIncomplete);
        }
        if let Some(cause) = self.view.group(position, self.now).standby() {
            return Err(Reason::NotHandedOver { cause: cause.clone() });
        }
        let foreign = self.view.group(position, self.now).late_machines().foreign.len() as u32;
        let joined = self.view.indexes.joined(&group.cloud_group);
        let Some(cloud) = self.view.clouds.get_mut(&group.cloud_group) else {
            return Err(Reason::CloudGroupUnknown { cloud_group: group.cloud_group.clone() });
        };
        cloud.give_up_on_late_machines(joined, foreign, group.join_timeout, self.now.instant);
        let desired = cloud.desired;
        let mode = match (group.dry_mode, config.dry_run) {
            (true, _) => Mode::InMemory,
            (false, true) => Mode::DryRun,
            (false, false) => Mode::Live,
        };
        let mut executor = GroupExecutor {
            first_decision: self.decisions.len(),
            executor: Executor::new(self.view, self.memory, self.decisions, self.now),
            config: group,
            position,
            mode,
            assumed: Vec::new(),
        };
        let result = work(&mut executor);
        if mode == Mode::DryRun {
            executor.forget_assumptions(desired);
        }
        Ok(result)
    }

    /// Reports a hold or a note, which changes nothing.
    pub(crate) fn report(&mut self, group: Option<&Name>, action: Action, reason: Reason) {
        debug_assert!(!action.is_change(), "a change is requested through an intent");
        self.decisions.push(Decision::new(group.cloned(), action, reason));
    }

    /// Lets groups with another policy launch for these pending pods, in place of any named before.
    pub(crate) fn release_pods(&mut self, pods: BTreeSet<Uid>) {
        self.view.released_pods = pods;
    }

    /// A dry run requests nothing, and does not report writes of statuses and the like.
    pub(crate) fn execute_for_rollouts(&mut self, intents: Vec<RolloutIntent>) {
        for RolloutIntent { daemon, action, step } in intents {
            let purpose = Purpose::Rollout(daemon.clone());
            let reason = Reason::Rollout { daemon, step };
            let decision = Decision::new(None, action, reason).with_purpose(purpose);
            if !self.view.config.dry_run && decision.action.is_change() {
                self.request(decision);
            } else if !decision.action.is_upkeep() {
                self.decisions.push(decision);
            }
        }
    }

    /// For the agent, which races a cloud's deadline on its own node and is bound by no budget.
    pub(crate) fn execute_for_agent(&mut self, action: Action, reason: Reason, purpose: Purpose) {
        debug_assert!(self.view.config.agent.is_some() && action.cloud_group().is_none());
        self.request(Decision::new(None, action, reason).with_purpose(purpose));
    }

    fn request(&mut self, mut decision: Decision) -> ActionId {
        let id = self.memory.requests.issue(&mut decision, self.now.instant);
        self.decisions.push(decision);
        id
    }
}

impl GroupExecutor<'_> {
    pub(crate) fn group(&self) -> Group<'_> {
        self.executor.view.group(self.position, self.executor.now)
    }

    pub(crate) fn what_if(&mut self) -> WhatIf<'_> {
        self.executor.what_if()
    }

    /// What has been decided for the group since [`Executor::with_group`] was called.
    pub(crate) fn decisions(&self) -> &[Decision] {
        &self.executor.decisions[self.first_decision..]
    }

    /// Takes back the reports of a dry run whose only purpose was a comparison.
    pub(crate) fn take_decisions(&mut self) -> Vec<Decision> {
        assert!(self.mode == Mode::DryRun, "a request cannot be taken back");
        self.executor.decisions.split_off(self.first_decision)
    }

    fn now(&self) -> Instant {
        self.executor.now.instant
    }
}
