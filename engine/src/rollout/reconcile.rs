//! One reconcile of one daemon: the state that its steps read, and how they request changes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::daemon_node::NodeInputs;
use super::index::NodeIndex;
use super::memory::{DaemonMemory, NodeMemory};
use super::plan::{Plan, Version, sort_newest_first};
use super::progress::Progress;
use super::{RolloutController, RolloutInputs, RolloutIntent};
use crate::lifecycle::NodeRecord;
use crate::lookup::Lookup;
use crate::model::{Condition, Daemon, Meta, Name, Revision};
use crate::time::earlier;
use crate::{Action, Cluster, Config, Edit, Instant, Now, Span, Step, ValidationMode, Write};

/// A write is retried if its effect has not been observed after this long.
pub(super) const RETRY_AFTER: Span = Span::from_secs(30);
/// The shortest time between reconciles. Without it, a write and the event that it causes could
/// loop forever at one instant.
const MIN_INTERVAL: Span = Span::from_millis(100);

pub(super) struct Reconcile<'a> {
    pub key: &'a Name,
    pub daemon: &'a Daemon,
    /// Oldest first.
    pub revisions: Vec<&'a Revision>,
    pub cluster: &'a Cluster,
    pub records: &'a Lookup<Name, NodeRecord>,
    pub config: &'a Config,
    setting_errors: &'a BTreeMap<Name, Name>,
    pub memory: &'a mut DaemonMemory,
    /// Put back into `memory` when the pass ends.
    pub progress: Progress,
    pub index: &'a mut NodeIndex,
    intents: &'a mut Vec<RolloutIntent>,
    pub now: Now,
    /// Why the spec is invalid.
    pub fault: Option<Name>,
    /// What the rollout is waiting for.
    pub hold: Option<Step>,
    pub has_created: bool,
    pub has_deleted: bool,
    has_requested: bool,
    wake: Option<Instant>,
    /// The conditions passed to `report_once` in this reconcile.
    reported: BTreeSet<Name>,
}

impl<'a> Reconcile<'a> {
    /// `None` if the daemon is gone, is being deleted, or is in a namespace that is not managed.
    pub(super) fn begin(
        controller: &'a mut RolloutController<'_>,
        key: &'a Name,
        now: Now,
    ) -> Option<Self> {
        let RolloutController { inputs, rollouts, intents } = controller;
        let RolloutInputs { cluster, records, config, .. } = *inputs;
        let daemon = cluster.daemon(key).filter(|daemon| {
            !daemon.meta.terminating && config.rollouts.covers(&daemon.meta.namespace)
        })?;
        let mut revisions: Vec<&Revision> = cluster.revisions_of(daemon).map(Arc::as_ref).collect();
        revisions.sort_by_key(|revision| revision.meta.created);
        let memory = rollouts.memory.daemons.get_mut(key)?;
        let progress = memory.progress.take().unwrap_or_else(|| {
            memory.status = daemon.status.clone();
            Progress::read(daemon, &revisions, now)
        });
        let mut reconcile = Self {
            key,
            daemon,
            revisions,
            cluster,
            records,
            config,
            setting_errors: &rollouts.memory.setting_errors,
            memory,
            progress,
            index: rollouts
                .indexes
                .entry(key.clone())
                .or_insert_with(|| NodeIndex::build(daemon, cluster)),
            intents,
            now,
            fault: None,
            hold: None,
            has_created: false,
            has_deleted: false,
            has_requested: false,
            wake: None,
            reported: BTreeSet::new(),
        };
        let conflict =
            daemon.strategy.canary.as_ref().and_then(|c| c.conflict(reconcile.is_manual()));
        reconcile.fault = daemon.fault.clone().or(conflict.map(Name::from));
        Some(reconcile)
    }

    pub(super) fn run(mut self) {
        self.adopt_revision_statuses();
        match self.fault.clone() {
            Some(cause) => self.hold = Some(Step::InvalidSpec { cause }),
            None => self.follow_spec(),
        }
        if self.progress.active.is_some() {
            self.check_canary();
            self.update_pods();
        }
        self.write_statuses();
        self.memory.reported = core::mem::take(&mut self.reported);
        self.memory.writes.retain(|_, (_, until)| *until > self.now.instant);
        if self.has_requested {
            self.memory.throttled_until = self.now.instant + self.interval();
        }
        let review = self.index.reviews.first().filter(|_| self.progress.active.is_some());
        if let Some(&(at, _)) = review {
            self.wake_at(at);
        }
        self.end();
    }

    pub(super) fn end(self) {
        self.memory.depends_on_capacity =
            self.index.capacity_dependents > 0 && self.progress.active.is_some();
        if let Some(at) = self.wake {
            self.memory.enqueue(at);
        }
        self.memory.progress = Some(self.progress);
    }

    pub(super) fn interval(&self) -> Span {
        self.daemon.strategy.frequency.max(MIN_INTERVAL)
    }

    pub(super) fn is_manual(&self) -> bool {
        let stated = self.daemon.strategy.canary.as_ref().and_then(|canary| canary.is_manual);
        stated.unwrap_or(self.config.rollouts.validation_mode == ValidationMode::Manual)
    }

    pub(super) fn revision(&self, name: Option<&Name>) -> Option<&'a Revision> {
        self.revisions.iter().copied().find(|revision| Some(&revision.meta.name) == name)
    }

    pub(super) fn failure_of(&self, revision: &Name) -> Option<&Condition> {
        self.memory.revisions.get(revision)?.conditions.holding(Condition::CANARY_FAILED)
    }

    /// Whether the spec asks for this revision.
    pub(super) fn is_wanted(&self, revision: &Revision) -> bool {
        self.fault.is_none() && revision.has_template_of(self.daemon)
    }

    /// A revision that the spec no longer asks for keeps its own selector, so that a narrower
    /// selector takes effect only after its canary.
    fn version(&self, name: Option<&Name>) -> Option<Version> {
        let revision = self.revision(name)?;
        let selector =
            if self.is_wanted(revision) { &self.daemon.selector } else { &revision.selector };
        Some(Version::new(revision, selector))
    }

    /// Evaluates every stale node, and returns the plan. `None` if there is no active revision.
    pub(super) fn refresh(&mut self) -> Option<Arc<Plan>> {
        let active = self.version(self.progress.active.as_ref())?;
        let names = self.revisions.iter().map(|revision| &revision.meta.name);
        let failed = names.filter(|name| **name != active.name && self.failure_of(name).is_some());
        let (invalid, mut settings): (Vec<_>, Vec<_>) = self
            .cluster
            .settings_in(&self.daemon.meta.namespace)
            .cloned()
            .partition(|setting| self.setting_errors.contains_key(&setting.meta.key()));
        settings
            .retain(|setting| setting.daemon == self.daemon.meta.name && setting.fault.is_none());
        sort_newest_first(&mut settings);
        let plan = Plan {
            daemon: self.key.clone(),
            canary: self.version(self.progress.canary.as_ref().map(|canary| &canary.revision)),
            failed: failed.cloned().collect(),
            active,
            settings,
            invalid_settings: invalid.iter().map(|setting| setting.meta.name.clone()).collect(),
            driver: self.daemon.switches.csi_driver.clone(),
            began: self.progress.began,
        };
        let plan = match self.index.plan.clone().filter(|old| **old == plan) {
            Some(same) => same,
            None => {
                let nodes = self
                    .records
                    .sorted()
                    .map(|(name, _)| name)
                    .chain(self.index.pods.keys())
                    .chain(self.index.states.keys());
                self.index.stale.extend(nodes.cloned());
                self.index.plan.insert(Arc::new(plan)).clone()
            }
        };
        let due = self.index.reviews.iter().take_while(|(at, _)| *at <= self.now.instant);
        self.index.stale.extend(due.map(|(_, name)| name.clone()));
        while let Some(name) = self.index.stale.pop_first() {
            self.evaluate_node(&plan, &name);
        }
        Some(plan)
    }

    fn evaluate_node(&mut self, plan: &Plan, name: &Name) {
        let pods = self.index.pods.get(name).into_iter().flatten();
        let pods: Vec<_> = pods.filter_map(|uid| self.cluster.pod(uid)).collect();
        let node = self.cluster.node(name).zip(self.records.get(name));
        let mut memory = self.memory.nodes.remove(name).unwrap_or_default();
        let is_canary = self.progress.canary.as_ref().is_some_and(|c| c.nodes.contains_key(name));
        let state = (node.is_some() || !pods.is_empty()).then(|| {
            NodeInputs { plan, is_canary, node, pods, memory: &mut memory, now: self.now }
                .evaluate()
        });
        if let Some(state) = &state {
            memory
                .reported_no_capacity
                .take_if(|_| state.lacks.is_none() && !state.depends_on_capacity);
            if memory != NodeMemory::default() {
                self.memory.nodes.insert(name.clone(), memory);
            }
        }
        self.index.put(name, state);
    }

    /// The node's memory, for changing. The node is evaluated again afterwards.
    pub(super) fn node_memory(&mut self, name: &Name) -> &mut NodeMemory {
        self.index.stale.insert(name.clone());
        self.memory.node(name)
    }

    fn propose(&mut self, action: Action, step: Step) {
        self.intents.push(RolloutIntent { daemon: self.key.clone(), action, step });
    }

    pub(super) fn wake_at(&mut self, at: Instant) {
        earlier(&mut self.wake, at);
    }

    /// Whether `time` has come. If not, queues a reconcile for then.
    pub(super) fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now.instant {
            self.wake_at(time);
        }
        time <= self.now.instant
    }

    pub(super) fn request(&mut self, action: Action, step: Step) {
        self.has_requested |= !action.is_upkeep();
        self.propose(action, step);
    }

    pub(super) fn note(&mut self, node: Option<&Name>, step: Step) {
        self.propose(Action::Note(node.cloned()), step);
    }

    /// Reports a condition, unless the last reconcile reported the same one about `topic`.
    pub(super) fn report_once(&mut self, topic: &str, action: Action, step: Step) {
        let topic = Name::from(format!("{} {topic}", <&str>::from(&step)));
        if !self.memory.reported.contains(&topic) {
            self.propose(action, step);
        }
        self.reported.insert(topic);
    }

    /// Requests an edit, unless it was requested recently and the object has not changed since.
    pub(super) fn write(&mut self, meta: &Meta, edit: Edit, step: Step) {
        let write = Write::new(meta, edit);
        let (key, version) = write.retry_key();
        let last = self.memory.writes.get(&key).filter(|(last, _)| *last == version);
        if last.map(|(_, until)| *until).is_some_and(|until| !self.has_come(until)) {
            return;
        }
        // A dry run changes nothing, so there is no need to retry soon.
        let until = self.now.instant
            + if self.config.dry_run { Span::from_secs(3600) } else { RETRY_AFTER };
        self.memory.writes.insert(key, (version, until));
        if !self.config.dry_run {
            self.wake_at(until);
        }
        self.has_requested |= matches!(write.edit, Edit::DaemonStatus(_) | Edit::RevisionStatus(_))
            && self.progress.active.is_some();
        self.propose(Action::Write(write.into()), step);
    }
}

impl Write {
    /// The key and version that identify a retry of this write.
    fn retry_key(&self) -> (Name, Name) {
        let key = format!("{} {}", <&str>::from(&self.edit), self.uid).into();
        match &self.edit {
            Edit::CreateRevision { hash, .. } | Edit::RollBack { from_hash: hash, .. } => {
                (key, hash.clone())
            }
            _ => (key, self.version.clone()),
        }
    }
}
