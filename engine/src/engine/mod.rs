//! The entry point. It routes each event to the view, the policies, the executor, the rollouts and
//! the agent, and decides nothing itself.

mod leaving;
mod objects;
mod outcomes;
mod saved;
mod status;

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use status::{GroupFigures, GroupStatus, Largest};

use crate::agent::AgentMemory;
use crate::executor::{Executor, ExecutorMemory, unattached_termination};
use crate::model::Name;
use crate::policy::{self, Change, NoticeSeen, Policies};
use crate::view::View;
use crate::{Action, Cluster, Config, Decision, Event, GroupConfig, Instant, Machines, Now};
use crate::{NodeState, Reason, Removals, Span, UnattachedMachines};

#[derive(Clone, Debug, Default)]
pub struct Engine {
    view: View,
    policies: Policies,
    executor: ExecutorMemory,
    agent: AgentMemory,
    next_scan: Option<Instant>,
    /// When a drain, a termination notice or the agent next needs a look.
    next_step: Option<Instant>,
}

/// The engine while it handles one event.
struct Handler<'a> {
    engine: &'a mut Engine,
    now: Now,
    decisions: Vec<Decision>,
}

impl Engine {
    /// Takes in one event. `now.instant` must never go back.
    pub fn handle(&mut self, now: Now, event: Event) -> Vec<Decision> {
        let earlier_timer = self.timer().filter(|_| !matches!(event, Event::Timer));
        let mut handler = Handler { engine: self, now, decisions: Vec::new() };
        handler.handle(event);
        let mut decisions = handler.decisions;
        if let Some(at) = self.timer().filter(|&at| Some(at) != earlier_timer) {
            let reason =
                if Some(at) == self.next_scan { Reason::NextScan } else { Reason::NextStep };
            decisions.push(Decision::new(None, Action::SetTimer(at), reason));
        }
        decisions
    }

    /// False if the event repeats what the engine knows, and so need not be sent.
    pub fn is_news(&self, event: &Event) -> bool {
        let view = &self.view;
        match event {
            Event::Seen(object) => view.cluster.get(&object.key()).as_ref() != Some(object),
            Event::Gone(key) => view.cluster.get(key).is_some(),
            Event::CloudGroup(group) => view.clouds.get(&group.name).is_none_or(|cloud| {
                cloud.reported != *group
                    || cloud.desired != group.desired
                    || cloud.requested.await_a_report()
            }),
            Event::Config(config) => view.config != *config,
            Event::Notices { source, notices } => self.agent.is_news(source, notices),
            Event::ViewStale => view.is_complete,
            Event::Restarted => {
                view.is_complete || self.agent.has_begun() || view.rollouts.has_begun()
            }
            Event::LoadBalancers(in_use) => self.executor.load_balancers.are_in_use != *in_use,
            Event::Schedules(schedules) => view.schedules != *schedules,
            Event::DaemonsInView(are_in_view) => view.rollouts.memory.is_view_stale == *are_in_view,
            Event::Machines { cloud_group, added, removed } => {
                !(added.is_empty() && removed.is_empty() && view.machines.knows(cloud_group))
            }
            Event::ViewComplete | Event::Timer | Event::Outcome(..) | Event::Unattached(_) => true,
        }
    }

    /// The event that brings the engine up to date with a cloud group's whole list of machines.
    pub fn machines_event(&self, cloud_group: &Name, machines: &BTreeSet<Name>) -> Event {
        self.view.machines.event(cloud_group, machines)
    }

    /// When [`Event::Timer`] is due.
    pub fn timer(&self) -> Option<Instant> {
        let rollouts = self.view.rollouts.memory.wake;
        Instant::earliest([self.next_scan, self.next_step, rollouts, self.policies.timer()])
    }

    /// Whether [`Event::Timer`] would scan the groups now, and not only advance a drain or a plan.
    pub fn is_scan_due(&self, now: Instant) -> bool {
        self.next_scan.is_some_and(|due| due <= now)
    }

    /// The nodes that are being drained or terminated, and what became of earlier ones.
    pub fn removals(&self, now: Instant) -> Removals {
        self.executor.removals_at(&self.view, now)
    }

    /// The requests that still wait for an outcome, the oldest first.
    pub fn unanswered(&self, now: Instant) -> impl Iterator<Item = &Decision> {
        self.executor.requests.unanswered(now)
    }

    pub fn cluster(&self) -> &Cluster {
        &self.view.cluster
    }

    /// The groups that the node belongs to. There are several only if it has the labels of several,
    /// or one of them is in dry mode.
    pub fn groups_of(&self, node: &str) -> impl Iterator<Item = &GroupConfig> {
        self.view.positions_of(node).map(|position| &self.view.config.groups[position])
    }

    /// The node's state in the first of its groups.
    pub fn state_of(&self, node: &str) -> Option<NodeState> {
        let rules = &self.view.indexes.rules[self.view.positions_of(node).next()?];
        self.view.node(node).map(|(view, record)| record.state(view.node(), rules))
    }

    pub fn machines(&self) -> &Machines {
        &self.view.machines
    }

    pub fn config(&self) -> &Config {
        &self.view.config
    }

    /// The daemons, as `namespace/name`, that have outdated pods and may delete none.
    pub fn stuck_rollouts(&self) -> impl Iterator<Item = &Name> {
        self.view.rollouts.stuck()
    }

    /// The termination that a report of unattached machines would lead to now.
    pub(crate) fn termination_for(&self, report: &UnattachedMachines) -> Option<Action> {
        unattached_termination(&self.view, report).map(|decision| decision.action)
    }

    fn rebuild_policies(&mut self) {
        for policy in self.policies.all() {
            policy.rebuild(&self.view);
        }
    }

    fn scan_interval(&self) -> Span {
        self.view.config.scan_interval.max(Span::from_millis(1))
    }
}

impl Handler<'_> {
    fn executor(&mut self) -> Executor<'_> {
        self.executor_and_policies().0
    }

    fn executor_and_policies(&mut self) -> (Executor<'_>, &mut Policies) {
        let Engine { view, executor, policies, .. } = &mut *self.engine;
        (Executor::new(view, executor, &mut self.decisions, self.now), policies)
    }

    fn tell_policies(&mut self, change: Change<'_>) {
        for policy in self.engine.policies.all() {
            policy.observe(change, &self.engine.view, self.now);
        }
    }

    fn handle(&mut self, event: Event) {
        if self.engine.view.config.dry_run {
            let (mut executor, policies) = self.executor_and_policies();
            for policy in policies.all() {
                policy.compare(&event, &mut executor);
            }
        }
        self.route(event);
        if self.engine.view.config.agent.is_some() {
            let Engine { view, executor, agent, .. } = &mut *self.engine;
            agent.reconcile(&mut Executor::new(view, executor, &mut self.decisions, self.now));
            self.schedule_next_step();
        }
        if !self.engine.view.changed_nodes.recent().is_empty() {
            self.tell_policies(Change::NodeStates);
            self.engine.view.changed_nodes.forget_all_but(0);
        }
    }

    fn route(&mut self, event: Event) {
        let now = self.now;
        let view = &mut self.engine.view;
        match event {
            Event::Seen(object) => self.put_object(object),
            Event::Gone(key) => self.remove_object(&key),
            Event::CloudGroup(group) => {
                let name = group.name.clone();
                view.clouds.entry(name.clone()).or_default().report(group, now);
                view.reread_notices(now);
                self.tell_policies(Change::CloudGroup(&name));
            }
            Event::Machines { cloud_group, added, removed } => {
                self.list_machines(&cloud_group, &added, &removed);
            }
            Event::Unattached(report) => self.executor().terminate_unattached(&report),
            Event::ViewStale => view.is_complete = false,
            Event::Restarted => {
                view.is_complete = false;
                view.rollouts.forget_progress();
                self.engine.agent.await_a_view();
            }
            Event::ViewComplete => {
                view.is_complete = true;
                self.look_at_everything(Some(NoticeSeen::Earlier));
            }
            Event::Config(config) => {
                self.configure(config);
                self.look_at_everything(None);
            }
            Event::Schedules(schedules) => {
                view.schedules = schedules;
                self.tell_policies(Change::Schedules);
            }
            Event::DaemonsInView(are_in_view) => {
                view.rollouts.memory.is_view_stale = !are_in_view;
                view.rollout_controller().enqueue_all(now.instant);
            }
            Event::LoadBalancers(are_in_use) => {
                self.engine.executor.load_balancers.are_in_use = are_in_use;
            }
            Event::Timer => self.on_timer(),
            Event::Outcome(id, outcome) => self.on_outcome(id, outcome),
            Event::Notices { source, notices } => self.engine.agent.receive(&source, notices, now),
        }
    }

    fn configure(&mut self, config: Arc<Config>) {
        let engine = &mut *self.engine;
        let old = engine.view.config.clone();
        let rules = policy::rules(&config);
        engine.view.configure(config, rules, self.now);
        for policy in engine.policies.all() {
            policy.configure(&old, &engine.view);
        }
        engine.rebuild_policies();
    }

    /// After a relist or a change of config, when anything may be different.
    fn look_at_everything(&mut self, notices_seen: Option<NoticeSeen>) {
        let now = self.now.instant;
        let engine = &mut *self.engine;
        // The first scan is due at once, and a later one within an interval that has been shortened.
        if !engine.view.config.groups.is_empty() {
            engine.next_scan = match engine.next_scan {
                None => engine.view.is_complete.then_some(now),
                Some(next) => Some(next.min(now + engine.scan_interval())),
            };
        }
        self.advance_leaving_nodes(notices_seen);
        self.engine.view.rollout_controller().enqueue_all(now);
    }

    fn on_timer(&mut self) {
        let now = self.now;
        self.executor().expire_requests();
        let is_scan = self.engine.is_scan_due(now.instant);
        if is_scan {
            self.scan();
        }
        self.advance_leaving_nodes(None);
        let intents = self.engine.view.rollout_controller().reconcile_due(now);
        let (mut executor, policies) = self.executor_and_policies();
        executor.execute_for_rollouts(intents);
        for policy in policies.all() {
            policy.on_timer(&mut executor, is_scan);
        }
        if is_scan {
            executor.undo_stray_exclusions();
        }
        self.schedule_next_step();
    }

    fn scan(&mut self) {
        let now = self.now.instant;
        let interval = self.engine.scan_interval();
        // Scans keep their beat, unless a whole interval has been missed.
        let next = self.engine.next_scan.map(|due| due + interval).filter(|&next| next > now);
        self.engine.next_scan = next.or(Some(now + interval));
        self.engine.view.last_scan = Some(now);
        let (mut executor, policies) = self.executor_and_policies();
        executor.resume_or_undo_drains();
        executor.untaint_standby_groups();
        for policy in policies.all() {
            policy.scan(&mut executor);
        }
    }
}
