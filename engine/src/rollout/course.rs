//! Which revision is active, which is on trial, and which has failed.

use alloc::format;

use serde::{Deserialize, Serialize};

use super::canary::Canary;
use super::orders::derived_name;
use super::pass::Pass;
use super::{Edit, Step};
use crate::model::{Condition, Daemon, Name, Revision, Stage};
use crate::{Instant, Now, Span};

/// A failed revision stays this long, and its template is rolled back at once if it returns.
pub(super) const FAILURE_STANDS_FOR: Span = Span::from_secs(2 * 60);
/// Before its cause, in `status.reason`.
pub(super) const FAILURE_PREFIX: &str = "CanaryFailed: ";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Course {
    pub active: Option<Name>,
    /// Slow start runs from here. `None` while the rollout is paused or frozen.
    pub active_since: Option<Instant>,
    pub canary: Option<Canary>,
    /// Kept until another template is tried.
    pub failure: Option<Failure>,
    /// Of the latest rollout.
    pub began: Instant,
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Failure {
    pub revision: Name,
    pub cause: Name,
    pub detail: Name,
    pub at: Instant,
    /// The spec has the active template again.
    pub is_undone: bool,
}

impl Failure {
    pub(super) fn step(&self) -> Step {
        let Self { revision, cause, detail, .. } = self.clone();
        Step::CanaryFailed { revision, cause, detail }
    }
}

impl Course {
    /// From the statuses, whichever controller wrote them.
    pub(super) fn read(daemon: &Daemon, revisions: &[&Revision], now: Now) -> Self {
        let status = &daemon.status;
        let named = |name: &Option<Name>| {
            revisions.iter().find(|revision| Some(&revision.meta.name) == name.as_ref())
        };
        let active = named(&status.active)
            .or_else(|| revisions.iter().rfind(|revision| revision.status.role == "active"));
        let since = |condition: &Condition| now.instant_of(condition.changed);
        let (stage, verdict) = (status.stage(), status.conditions.get(Condition::COMPLETE));
        let failed = status.conditions.get(Condition::CANARY_FAILED);
        let failure = status.reason.strip_prefix(FAILURE_PREFIX).zip(failed);
        Self {
            active: active.map(|revision| revision.meta.name.clone()),
            active_since: active
                .and_then(|r| r.status.conditions.holding(Condition::ACTIVE))
                .map(since),
            canary: named(&status.canary).map(|revision| Canary::read(status, revision, now)),
            failure: failure.map(|(cause, condition)| Failure {
                cause: cause.into(),
                detail: condition.message.clone(),
                at: since(condition),
                is_undone: true,
                ..Failure::default()
            }),
            began: verdict.filter(|verdict| !verdict.is_true).map_or(now.instant, since),
            is_complete: matches!(stage, Some(Stage::Complete | Stage::RolledBack)),
        }
    }
}

impl<'a> Pass<'a> {
    pub(super) fn follow_the_spec(&mut self) {
        let Some(wanted) = self.wanted_revision() else { return self.create_revision() };
        self.memory.writes.retain(|key, _| !key.starts_with("create_revision"));
        self.memory.refusal = None;
        let name = &wanted.meta.name;
        if wanted.selector != self.daemon.selector {
            let daemon = self.daemon.meta.name.clone();
            self.write(&wanted.meta, Edit::CopySelector { daemon }, Step::Upkeep);
        }
        if self.course.active.as_ref() == Some(name) {
            self.memory.writes.retain(|key, _| !key.starts_with("roll_back"));
            self.course.failure.iter_mut().for_each(|failure| failure.is_undone = true);
            if let Some(canary) = self.course.canary.take() {
                self.note(None, Step::CanaryDropped { revision: canary.revision });
            }
        } else if self.course.active.is_none() || self.daemon.strategy.canary.is_none() {
            self.activate(name, Step::Activated { revision: name.clone() });
        } else if let Some(Condition { reason, message, .. }) = self.failure_of(name).cloned() {
            if self.course.failure.as_ref().is_none_or(|f| f.revision != *name || f.is_undone) {
                self.fail(name, reason, message);
            }
            self.roll_back(wanted);
        } else if self.course.canary.as_ref().is_none_or(|canary| canary.revision != *name) {
            self.begin_rollout();
            self.course.failure = None;
            self.begin_canary(name);
        }
    }

    /// The revision with the spec's template. Of twins, the one that is in play.
    fn wanted_revision(&self) -> Option<&'a Revision> {
        let is_spent = |name: &Name| {
            self.course.failure.as_ref().is_some_and(|failure| {
                failure.revision == *name
                    && failure.is_undone
                    && self.now.instant >= failure.at + FAILURE_STANDS_FOR
            })
        };
        let canary = self.course.canary.as_ref().map(|canary| &canary.revision);
        let twins =
            self.revisions.iter().copied().filter(|r| self.is_wanted(r) && !is_spent(&r.meta.name));
        twins.min_by_key(|revision| {
            let name = Some(&revision.meta.name);
            (
                name != self.course.active.as_ref(),
                name != canary,
                self.failure_of(&revision.meta.name).is_some(),
            )
        })
    }

    fn create_revision(&mut self) {
        let Daemon { meta, template, .. } = self.daemon;
        // With the generation, an old `canary-valid` never names a later try of the same template.
        let seed = format!("{} {} {}", meta.uid, meta.generation, template.hash);
        let name = derived_name(&meta.name, &seed, 5);
        let step = Step::NewTemplate { revision: name.clone(), image: template.image.clone() };
        self.write(meta, Edit::CreateRevision { name, hash: template.hash.clone() }, step);
        self.hold = Some(Step::AwaitsRevision);
    }

    pub(super) fn begin_rollout(&mut self) {
        (self.course.began, self.course.is_complete) = (self.now.instant, false);
        self.memory.nodes.values_mut().for_each(|node| node.is_newcomer = false);
        self.fleet.plan = None;
    }

    pub(super) fn activate(&mut self, revision: &Name, step: Step) {
        self.course.canary = None;
        self.begin_rollout();
        let course = &mut self.course;
        (course.active, course.active_since, course.failure) = (Some(revision.clone()), None, None);
        self.note(None, step);
    }

    pub(super) fn fail(&mut self, revision: &Name, cause: Name, detail: Name) {
        self.course.canary = None;
        self.begin_rollout();
        let conditions = &mut self.memory.revisions.entry(revision.clone()).or_default().conditions;
        conditions.set(Condition::CANARY_FAILED, Some((&cause, &detail)), self.now.wall);
        let (revision, at) = (revision.clone(), self.now.instant);
        let failure = Failure { revision, cause, detail, at, is_undone: false };
        self.note(None, failure.step());
        self.course.failure = Some(failure);
    }

    /// Only once the status shows the failure: afterwards the spec holds no trace of it.
    fn roll_back(&mut self, failed: &Revision) {
        let is_shown = self.daemon.status.conditions.holding(Condition::CANARY_FAILED).is_some();
        if let (Some(failure), Some(to)) = (&self.course.failure, self.course.active.clone())
            && (is_shown || self.config.dry_run)
            && failure.revision == failed.meta.name
        {
            let edit = Edit::RollBack { from_hash: self.daemon.template.hash.clone(), to };
            self.write(&self.daemon.meta, edit, failure.step());
        }
    }
}
