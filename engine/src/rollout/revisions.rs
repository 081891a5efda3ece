//! Follows a daemon's spec: creates, activates, fails and rolls back its revisions.

use alloc::format;

use super::derived_name;
use super::progress::{FAILURE_RETENTION, Failure};
use super::reconcile::Reconcile;
use crate::Edit;
use crate::Step;
use crate::model::{Condition, Daemon, Name, Revision};

impl<'a> Reconcile<'a> {
    pub(super) fn follow_spec(&mut self) {
        let Some(wanted) = self.wanted_revision() else { return self.create_revision() };
        self.memory.writes.retain(|key, _| !key.starts_with("create_revision"));
        self.memory.refusal = None;
        let name = &wanted.meta.name;
        if wanted.selector != self.daemon.selector {
            let daemon = self.daemon.meta.name.clone();
            self.write(&wanted.meta, Edit::CopySelector { daemon }, Step::Upkeep);
        }
        if self.progress.active.as_ref() == Some(name) {
            self.memory.writes.retain(|key, _| !key.starts_with("roll_back"));
            if let Some(failure) = &mut self.progress.failure {
                failure.is_reverted = true;
            }
            if let Some(canary) = self.progress.canary.take() {
                self.note(None, Step::CanaryDropped { revision: canary.revision });
            }
        } else if self.progress.active.is_none() || self.daemon.strategy.canary.is_none() {
            self.activate(name, Step::Activated { revision: name.clone() });
        } else if let Some(Condition { reason, message, .. }) = self.failure_of(name).cloned() {
            if self.progress.failure.as_ref().is_none_or(|f| f.revision != *name || f.is_reverted) {
                self.fail(name, reason, message);
            }
            self.roll_back(wanted);
        } else if self.progress.canary.as_ref().is_none_or(|canary| canary.revision != *name) {
            self.begin_rollout();
            self.progress.failure = None;
            self.begin_canary(name);
        }
    }

    /// The revision with the spec's template. If several have it, the active one or the canary is
    /// preferred.
    fn wanted_revision(&self) -> Option<&'a Revision> {
        let has_expired = |name: &Name| {
            self.progress.failure.as_ref().is_some_and(|failure| {
                failure.revision == *name
                    && failure.is_reverted
                    && self.now.instant >= failure.at + FAILURE_RETENTION
            })
        };
        let canary = self.progress.canary.as_ref().map(|canary| &canary.revision);
        let matching = self
            .revisions
            .iter()
            .copied()
            .filter(|r| self.is_wanted(r) && !has_expired(&r.meta.name));
        matching.min_by_key(|revision| {
            let name = Some(&revision.meta.name);
            (
                name != self.progress.active.as_ref(),
                name != canary,
                self.failure_of(&revision.meta.name).is_some(),
            )
        })
    }

    fn create_revision(&mut self) {
        let Daemon { meta, template, .. } = self.daemon;
        // The generation is included so that a stale `canary-valid` annotation cannot name a later
        // attempt with the same template.
        let seed = format!("{} {} {}", meta.uid, meta.generation, template.hash);
        let name = derived_name(&meta.name, &seed, 5);
        let step = Step::NewTemplate { revision: name.clone(), image: template.image.clone() };
        self.write(meta, Edit::CreateRevision { name, hash: template.hash.clone() }, step);
        self.hold = Some(Step::AwaitsRevision);
    }

    pub(super) fn begin_rollout(&mut self) {
        self.progress.began = self.now.instant;
        self.progress.is_complete = false;
        self.memory.nodes.values_mut().for_each(|node| node.is_new = false);
        self.index.plan = None;
    }

    pub(super) fn activate(&mut self, revision: &Name, step: Step) {
        self.progress.canary = None;
        self.begin_rollout();
        self.progress.active = Some(revision.clone());
        self.progress.active_since = None;
        self.progress.failure = None;
        self.note(None, step);
    }

    pub(super) fn fail(&mut self, revision: &Name, cause: Name, detail: Name) {
        self.progress.canary = None;
        self.begin_rollout();
        let conditions = &mut self.memory.revisions.entry(revision.clone()).or_default().conditions;
        conditions.set(Condition::CANARY_FAILED, Some((&cause, &detail)), self.now.wall);
        let failure = Failure {
            revision: revision.clone(),
            cause,
            detail,
            at: self.now.instant,
            is_reverted: false,
        };
        self.note(None, failure.step());
        self.progress.failure = Some(failure);
    }

    /// Reverts the spec, but only once the status shows the failure, because the reverted spec
    /// keeps no trace of it.
    fn roll_back(&mut self, failed: &Revision) {
        let is_shown = self.daemon.status.conditions.holding(Condition::CANARY_FAILED).is_some();
        if let (Some(failure), Some(to)) = (&self.progress.failure, self.progress.active.clone())
            && (is_shown || self.config.dry_run)
            && failure.revision == failed.meta.name
        {
            let edit = Edit::RollBack { from_hash: self.daemon.template.hash.clone(), to };
            self.write(&self.daemon.meta, edit, failure.step());
        }
    }
}
