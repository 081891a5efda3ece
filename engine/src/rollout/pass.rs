//! One look at one daemon: what its steps read, and how they ask for a change.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::course::Course;
use super::fleet::Fleet;
use super::memory::{DaemonMemory, NodeMemory};
use super::plan::{Plan, Version};
use super::seat::Survey;
use super::{Edit, Step, Write};
use crate::lookup::Lookup;
use crate::model::{Condition, Daemon, Meta, Name, Revision};
use crate::record::NodeRecord;
use crate::requests::Requests;
use crate::time::earlier;
use crate::{Action, Cluster, Config, Decision, Engine, Instant, Now, Reason, Span};

/// A write whose effect has not shown by then is made again.
pub(super) const REPEAT_AFTER: Span = Span::from_secs(30);
/// With none, a write and the event that it causes could follow each other for ever in one instant.
const SHORTEST_GAP: Span = Span::from_millis(100);

pub(super) struct Outbox<'a> {
    pub requests: &'a mut Requests,
    pub decisions: &'a mut Vec<Decision>,
    pub is_dry: bool,
    pub now: Instant,
}

impl Outbox<'_> {
    pub(super) fn send(&mut self, daemon: &Name, action: Action, step: Step) {
        let reason = Reason::Rollout { daemon: daemon.clone(), step };
        let mut decision = Decision { id: None, group: None, action, reason };
        if self.is_dry && decision.action.is_upkeep() {
            return;
        }
        if !self.is_dry && decision.is_dry_run() {
            self.requests.issue(&mut decision, self.now);
        }
        self.decisions.push(decision);
    }
}

pub(super) struct Pass<'a> {
    pub key: &'a Name,
    pub daemon: &'a Daemon,
    /// The oldest first.
    pub revisions: Vec<&'a Revision>,
    pub cluster: &'a Cluster,
    pub records: &'a Lookup<Name, NodeRecord>,
    pub config: &'a Config,
    setting_errors: &'a BTreeMap<Name, Name>,
    pub memory: &'a mut DaemonMemory,
    /// Put back into `memory` when the pass ends.
    pub course: Course,
    pub fleet: &'a mut Fleet,
    outbox: Outbox<'a>,
    pub now: Now,
    /// Why the spec cannot be followed.
    pub fault: Option<Name>,
    /// What the rollout is waiting for.
    pub hold: Option<Step>,
    pub has_created: bool,
    pub has_deleted: bool,
    has_asked: bool,
    wake: Option<Instant>,
    /// What `tell_once` has been given.
    standing: BTreeSet<Name>,
}

impl<'a> Pass<'a> {
    /// `None` for a daemon that is not to be looked at.
    pub(super) fn begin(
        engine: &'a mut Engine,
        key: &'a Name,
        now: Now,
        decisions: &'a mut Vec<Decision>,
    ) -> Option<Self> {
        let Engine { cluster, memory: all, fleets, .. } = engine;
        let daemon = cluster.daemon(key).filter(|daemon| {
            !daemon.meta.terminating && all.config.rollouts.covers(&daemon.meta.namespace)
        })?;
        let mut revisions: Vec<&Revision> = cluster.revisions_of(daemon).map(Arc::as_ref).collect();
        revisions.sort_by_key(|revision| revision.meta.created);
        let memory = all.rollouts.daemons.get_mut(key)?;
        let course = memory.course.take().unwrap_or_else(|| {
            memory.status = daemon.status.clone();
            Course::read(daemon, &revisions, now)
        });
        let mut pass = Self {
            key,
            daemon,
            revisions,
            cluster,
            records: &all.records,
            config: &all.config,
            setting_errors: &all.rollouts.setting_errors,
            memory,
            course,
            fleet: fleets.entry(key.clone()).or_insert_with(|| Fleet::build(daemon, cluster)),
            outbox: Outbox {
                requests: &mut all.requests,
                decisions,
                is_dry: all.config.dry_run,
                now: now.instant,
            },
            now,
            fault: None,
            hold: None,
            has_created: false,
            has_deleted: false,
            has_asked: false,
            wake: None,
            standing: BTreeSet::new(),
        };
        let conflict = daemon.strategy.canary.as_ref().and_then(|c| c.conflict(pass.is_manual()));
        pass.fault = daemon.fault.clone().or(conflict.map(Name::from));
        Some(pass)
    }

    pub(super) fn run(mut self) {
        self.adopt_revision_statuses();
        match self.fault.clone() {
            Some(cause) => self.hold = Some(Step::InvalidSpec { cause }),
            None => self.follow_the_spec(),
        }
        if self.course.active.is_some() {
            self.tend_canary();
            self.tend_pods();
        }
        self.write_statuses();
        self.memory.told = core::mem::take(&mut self.standing);
        self.memory.writes.retain(|_, (_, until)| *until > self.now.instant);
        if self.has_asked {
            self.memory.rests_until = self.now.instant + self.gap();
        }
        let review = self.fleet.reviews.first().filter(|_| self.course.active.is_some());
        self.wake = self.wake.into_iter().chain(review.map(|(at, _)| *at)).min();
        self.end();
    }

    pub(super) fn end(self) {
        self.memory.watches_room = self.fleet.room_watchers > 0 && self.course.active.is_some();
        self.wake.into_iter().for_each(|at| self.memory.call_for_pass(at));
        self.memory.course = Some(self.course);
    }

    pub(super) fn gap(&self) -> Span {
        self.daemon.strategy.frequency.max(SHORTEST_GAP)
    }

    pub(super) fn is_manual(&self) -> bool {
        let own = self.daemon.strategy.canary.as_ref().and_then(|canary| canary.is_manual);
        own.unwrap_or(self.config.rollouts.manual_validation)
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

    /// A revision that the spec has left keeps its selector, so that a narrower one waits for its canary.
    fn version(&self, name: Option<&Name>) -> Option<Version> {
        let revision = self.revision(name)?;
        let selector =
            if self.is_wanted(revision) { &self.daemon.selector } else { &revision.selector };
        Some(Version::new(revision, selector))
    }

    /// Brings the seats up to date, and returns what they follow. `None` with no active revision.
    pub(super) fn refresh(&mut self) -> Option<Arc<Plan>> {
        let active = self.version(self.course.active.as_ref())?;
        let names = self.revisions.iter().map(|revision| &revision.meta.name);
        let failed = names.filter(|name| **name != active.name && self.failure_of(name).is_some());
        let (invalid, mut settings): (Vec<_>, Vec<_>) = self
            .cluster
            .settings_in(&self.daemon.meta.namespace)
            .cloned()
            .partition(|setting| self.setting_errors.contains_key(&setting.meta.key()));
        settings
            .retain(|setting| setting.daemon == self.daemon.meta.name && setting.fault.is_none());
        super::settings::sort_newest_first(&mut settings);
        let plan = Plan {
            daemon: self.key.clone(),
            canary: self.version(self.course.canary.as_ref().map(|canary| &canary.revision)),
            failed: failed.cloned().collect(),
            active,
            settings,
            invalid_settings: invalid.iter().map(|setting| setting.meta.name.clone()).collect(),
            driver: self.daemon.switches.csi_driver.clone(),
            began: self.course.began,
        };
        let plan = match self.fleet.plan.clone().filter(|old| **old == plan) {
            Some(same) => same,
            None => {
                let nodes = self
                    .records
                    .sorted()
                    .map(|(name, _)| name)
                    .chain(self.fleet.pods.keys())
                    .chain(self.fleet.seats.keys());
                self.fleet.stale.extend(nodes.cloned());
                self.fleet.plan.insert(Arc::new(plan)).clone()
            }
        };
        let due = self.fleet.reviews.iter().take_while(|(at, _)| *at <= self.now.instant);
        self.fleet.stale.extend(due.map(|(_, name)| name.clone()));
        while let Some(name) = self.fleet.stale.pop_first() {
            self.survey(&plan, &name);
        }
        Some(plan)
    }

    fn survey(&mut self, plan: &Plan, name: &Name) {
        let pods = self.fleet.pods.get(name).into_iter().flatten();
        let pods: Vec<_> = pods.filter_map(|uid| self.cluster.pod(uid)).collect();
        let node = self.cluster.node(name).zip(self.records.get(name));
        let mut memory = self.memory.nodes.remove(name).unwrap_or_default();
        let is_canary = self.course.canary.as_ref().is_some_and(|c| c.nodes.contains_key(name));
        let seat = (node.is_some() || !pods.is_empty()).then(|| {
            Survey { plan, is_canary, node, pods, memory: &mut memory, now: self.now }.seat()
        });
        if let Some(seat) = &seat {
            memory.told_no_room.take_if(|_| seat.lacks.is_none() && !seat.watches_room);
            if memory != NodeMemory::default() {
                self.memory.nodes.insert(name.clone(), memory);
            }
        }
        self.fleet.put(name, seat);
    }

    /// What is remembered of a node, to change it.
    pub(super) fn node_memory(&mut self, name: &Name) -> &mut NodeMemory {
        self.fleet.stale.insert(name.clone());
        self.memory.node(name)
    }

    pub(super) fn wake_at(&mut self, at: Instant) {
        earlier(&mut self.wake, at);
    }

    /// Whether the time has come. If not, there will be a pass when it has.
    pub(super) fn has_come(&mut self, time: Instant) -> bool {
        if time > self.now.instant {
            self.wake_at(time);
        }
        time <= self.now.instant
    }

    pub(super) fn ask(&mut self, action: Action, step: Step) {
        self.has_asked |= !action.is_upkeep();
        self.outbox.send(self.key, action, step);
    }

    pub(super) fn note(&mut self, node: Option<&Name>, step: Step) {
        self.outbox.send(self.key, Action::Note(node.cloned()), step);
    }

    /// Says nothing if the last pass said the same about `topic`.
    pub(super) fn tell_once(&mut self, topic: &str, action: Action, step: Step) {
        let topic = Name::from(format!("{} {topic}", <&str>::from(&step)));
        if !self.memory.told.contains(&topic) {
            self.outbox.send(self.key, action, step);
        }
        self.standing.insert(topic);
    }

    /// Asks for an edit, unless that was done lately and the object has not changed since.
    pub(super) fn write(&mut self, meta: &Meta, edit: Edit, step: Step) {
        let write = Write::new(meta, edit);
        let (key, version) = write.repeat_key();
        let last = self.memory.writes.get(&key).filter(|(last, _)| *last == version);
        if last.map(|(_, until)| *until).is_some_and(|until| !self.has_come(until)) {
            return;
        }
        // A dry run changes nothing, so there is no cause to look again.
        let until = self.now.instant
            + if self.outbox.is_dry { Span::from_secs(3600) } else { REPEAT_AFTER };
        self.memory.writes.insert(key, (version, until));
        if !self.outbox.is_dry {
            self.wake_at(until);
        }
        self.has_asked |= matches!(write.edit, Edit::DaemonStatus(_) | Edit::RevisionStatus(_))
            && self.course.active.is_some();
        self.outbox.send(self.key, Action::Write(write.into()), step);
    }
}

impl Write {
    /// What makes another write a repeat of this one.
    fn repeat_key(&self) -> (Name, Name) {
        let key = format!("{} {}", <&str>::from(&self.edit), self.uid).into();
        match &self.edit {
            Edit::CreateRevision { hash, .. } | Edit::RollBack { from_hash: hash, .. } => {
                (key, hash.clone())
            }
            _ => (key, self.version.clone()),
        }
    }
}
