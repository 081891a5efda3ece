//! Writes the statuses, which users read and from which the next leader resumes.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::node_list;
use super::progress::{FAILURE_PREFIX, FAILURE_RETENTION};
use super::reconcile::Reconcile;
use crate::model::{Condition, DaemonStatus, Name, PodCounts, Revision, RevisionStatus, Stage};
use crate::{Action, Step};
use crate::{Edit, Write};

fn when(holds: bool) -> Option<(&'static str, &'static str)> {
    holds.then_some(("", ""))
}

fn text((reason, message): &(Name, Name)) -> (&str, &str) {
    (reason, message)
}

impl Reconcile<'_> {
    /// Accounts for revisions that are new, were deleted, or were failed by a user.
    pub(super) fn adopt_revision_statuses(&mut self) {
        let statuses = &mut self.memory.revisions;
        statuses
            .retain(|name, _| self.revisions.iter().any(|revision| revision.meta.name == *name));
        for revision in &self.revisions {
            let remembered = statuses
                .entry(revision.meta.name.clone())
                .or_insert_with(|| revision.status.clone());
            if let Some(failed) = revision.status.conditions.holding(Condition::CANARY_FAILED) {
                remembered.conditions.set(
                    &failed.kind,
                    Some((&failed.reason, &failed.message)),
                    failed.changed,
                );
            }
        }
        self.progress.active.take_if(|name| !statuses.contains_key(name));
        self.progress.canary.take_if(|canary| !statuses.contains_key(&canary.revision));
        if self.progress.active.is_none() {
            self.progress.canary = None;
            self.index.plan = None;
        }
    }

    pub(super) fn write_statuses(&mut self) {
        let problem = self.report_problems();
        if let Some(step) = self.hold.clone().filter(Step::is_a_wait) {
            self.report_once("", Action::Hold(None), step);
        }
        self.memory.status = self.daemon_status(problem.as_ref());
        if self.memory.status != self.daemon.status {
            self.write(
                &self.daemon.meta,
                Edit::DaemonStatus(self.memory.status.clone()),
                Step::Upkeep,
            );
        }
        for revision in self.revisions.clone() {
            if self.may_delete_revision(revision) {
                let step = Step::RevisionRetired { revision: revision.meta.name.clone() };
                self.write(&revision.meta, Edit::DeleteRevision, step);
                continue;
            }
            let status = self.revision_status(revision, problem.as_ref());
            self.memory.revisions.insert(revision.meta.name.clone(), status.clone());
            if status != revision.status {
                self.write(&revision.meta, Edit::RevisionStatus(status), Step::Upkeep);
            }
        }
        if self.fault.is_none() {
            self.update_daemon_object();
        }
    }

    fn update_daemon_object(&mut self) {
        let daemon = self.daemon;
        let is_manual = self.is_manual();
        if daemon.lacks_defaults {
            self.write(&daemon.meta, Edit::WriteDefaults { is_manual }, Step::Upkeep);
        }
        // A pause annotation may arrive together with its template, before that has a revision.
        let is_settled =
            self.revision(self.progress.active.as_ref()).is_some_and(|r| self.is_wanted(r));
        if daemon.switches.speak_of_a_canary && is_settled {
            self.write(&daemon.meta, Edit::ClearSwitches, Step::Upkeep);
        }
        if self.memory.pod_template_hash != daemon.template.hash
            && self.hold != Some(Step::AwaitsRevision)
        {
            self.memory.pod_template_hash = daemon.template.hash.clone();
            self.request(
                Action::Write(Write::new(&daemon.meta, Edit::Mirror).into()),
                Step::Upkeep,
            );
        }
    }

    /// Reports each problem once. Returns the first, as a condition's reason and message.
    fn report_problems(&mut self) -> Option<(Name, Name)> {
        const MAX_REPORTED_NODES: usize = 20;
        let mut problems: Vec<(Option<Name>, Step)> = Vec::new();
        problems.extend(self.fault.clone().map(|cause| (None, Step::InvalidSpec { cause })));
        problems
            .extend(self.memory.refusal.clone().map(|cause| (None, Step::WriteRefused { cause })));
        if self.progress.active.is_some() {
            let faulty = self.index.faulty.iter().take(MAX_REPORTED_NODES);
            problems.extend(
                faulty.filter_map(|n| Some((Some(n.clone()), self.index.states[n].fault.clone()?))),
            );
            let selects = |(_, view)| self.daemon.selector.matches(view);
            if self.index.active.desired == 0
                && self.records.len() > 0
                && !self.cluster.nodes().any(selects)
            {
                problems.push((None, Step::SelectsNoNode));
            }
        }
        let mut first = None;
        for (node, step) in problems {
            let place =
                node.as_ref().map(|node| alloc::format!("node {node}: ")).unwrap_or_default();
            let message = Name::from(place + &step.to_string());
            first.get_or_insert((step.title(), message.clone()));
            self.report_once(&message, Action::Note(node), step);
        }
        first
    }

    fn stage(&self) -> Stage {
        let has_new_template = self.hold == Some(Step::AwaitsRevision);
        match (&self.progress.failure, self.progress.is_complete) {
            _ if self.fault.is_some() || self.memory.refusal.is_some() => Stage::Invalid,
            _ if self.progress.canary.is_some() => Stage::Canary,
            _ if has_new_template => Stage::RollingUpdate,
            (Some(_), true) => Stage::RolledBack,
            (Some(_), false) => Stage::RollingBack,
            (None, true) => Stage::Complete,
            (None, false) => Stage::RollingUpdate,
        }
    }

    fn no_capacity_condition(&self) -> Option<(Name, Name)> {
        let without_capacity = &self.index.without_capacity;
        (!without_capacity.is_empty() && self.progress.active.is_some())
            .then(|| ("NoRoom".into(), node_list(without_capacity.iter())))
    }

    fn daemon_status(&self, problem: Option<&(Name, Name)>) -> DaemonStatus {
        let progress = &self.progress;
        let switches = &self.daemon.switches;
        let now = self.now.wall;
        let [active, canary, all] = [self.index.active, self.index.canary, self.index.all]
            .map(|counts| if progress.active.is_some() { counts } else { PodCounts::default() });
        let pause = progress
            .canary
            .as_ref()
            .and_then(|canary| canary.pause.as_ref())
            .map(|(finding, _)| finding);
        let failing = progress.failure.as_ref().filter(|failure| !failure.is_reverted);
        let states = [
            (failing.is_some(), "Canary Failed"),
            (pause.is_some(), "Canary Paused"),
            (progress.canary.is_some(), "Canary"),
            (switches.frozen, "Rollout frozen"),
            (switches.paused, "RollingUpdate Paused"),
        ];
        let failed =
            progress.failure.as_ref().map(|f| alloc::format!("{FAILURE_PREFIX}{}", f.cause).into());

        let mut conditions = self.memory.status.conditions.clone();
        conditions.set(Condition::CANARY_PAUSED, pause.map(text), now);
        conditions.set(
            Condition::CANARY_FAILED,
            failing.map(|f| ("CanaryFailed", &*f.detail)),
            now,
        );
        conditions.set(Condition::ERROR, problem.map(text), now);
        conditions.set(Condition::NO_ROOM, self.no_capacity_condition().as_ref().map(text), now);
        let stage = self.stage();
        let message = match (stage, &progress.failure) {
            (Stage::Invalid, _) => problem.map(|(_, message)| message.to_string()),
            (Stage::RollingBack | Stage::RolledBack, Some(failure)) => {
                Some(failure.detail.to_string())
            }
            _ => self.hold.as_ref().map(Step::to_string),
        };
        conditions.put(
            Condition::COMPLETE,
            stage == Stage::Complete,
            (stage.into(), &message.unwrap_or_default()),
            now,
        );
        DaemonStatus {
            counts: PodCounts {
                desired: active.desired + canary.desired,
                stuck: active.stuck + canary.stuck,
                ..all
            },
            up_to_date: if progress.canary.is_some() { canary.current } else { active.current },
            state: states
                .into_iter()
                .find(|(holds, _)| *holds)
                .map_or("Running", |(_, state)| state)
                .into(),
            reason: failed.or(pause.map(|(cause, _)| cause.clone())).unwrap_or_default(),
            active: progress.active.clone(),
            canary: progress.canary.as_ref().map(|canary| canary.revision.clone()),
            canary_nodes: progress
                .canary
                .iter()
                .flat_map(|canary| canary.nodes.keys())
                .cloned()
                .collect(),
            conditions,
        }
    }

    fn revision_status(
        &self,
        revision: &Revision,
        problem: Option<&(Name, Name)>,
    ) -> RevisionStatus {
        let name = &revision.meta.name;
        let switches = &self.daemon.switches;
        let now = self.now.wall;
        let is_active = self.progress.active.as_ref() == Some(name);
        let canary = self.progress.canary.as_ref().filter(|canary| canary.revision == *name);
        let owned =
            PodCounts { desired: 0, ..self.index.owned.get(name).copied().unwrap_or_default() };
        let (role, counts) = match (is_active, canary, self.failure_of(name)) {
            (true, ..) => ("active", self.index.active),
            (_, Some(_), _) => ("canary", self.index.canary),
            (.., Some(_)) => ("canary-failed", owned),
            _ => ("unknown", owned),
        };
        let earlier = &self.memory.revisions[name];
        let mut conditions = earlier.conditions.clone();
        let is_newest = canary.is_some() || (is_active && self.progress.canary.is_none());
        let unscheduled = &self.index.unscheduled;
        let unscheduled = (is_newest && !unscheduled.is_empty())
            .then(|| (Name::default(), node_list(unscheduled.iter())));
        let pause =
            canary.and_then(|canary| canary.pause.as_ref()).map(|(finding, _)| text(finding));
        for (kind, text) in [
            (Condition::ACTIVE, when(is_active && self.progress.active_since.is_some())),
            (Condition::CANARY, when(canary.is_some())),
            (Condition::CANARY_PAUSED, pause),
            ("RollingUpdatePaused", when(is_active && switches.paused)),
            ("RolloutFrozen", when(is_active && switches.frozen)),
            (Condition::ERROR, problem.filter(|_| is_newest).map(text)),
            ("Unschedule", unscheduled.as_ref().map(text)),
            (
                "PodsCleanupDone",
                when((is_active || canary.is_some()) && self.index.needing_cleanup.is_empty()),
            ),
        ] {
            conditions.set(kind, text, now);
        }
        for (kind, has_happened, message) in [
            ("PodCreation", self.has_created, "pods were created"),
            ("PodDeletion", self.has_deleted, "pods were deleted"),
        ] {
            if has_happened && is_newest {
                conditions.touch(kind, message, now);
            }
        }
        let mut status = RevisionStatus { role: role.into(), counts, conditions };
        // Only when something else changed; otherwise each write would cause the next. A reworded
        // message counts as a change too, so older journals would replay with extra writes.
        if status != *earlier {
            status.conditions.touch("LastFullSync", "the status last changed then", now);
        }
        status
    }

    fn may_delete_revision(&mut self, revision: &Revision) -> bool {
        let name = &revision.meta.name;
        let canary = self.progress.canary.as_ref().map(|canary| &canary.revision);
        let is_unused = self.fault.is_none()
            && self.progress.active.as_ref().is_some_and(|active| active != name)
            && canary != Some(name)
            && !(self.is_wanted(revision)
                && self.progress.failure.as_ref().is_some_and(|f| !f.is_reverted))
            && !self.index.owned.contains_key(name)
            && self.memory.nodes.values().all(|node| {
                node.expected_pod.as_ref().is_none_or(|(expected, _)| expected != name)
            });
        let failed = self.failure_of(name).map(|condition| match &self.progress.failure {
            Some(failure) if failure.revision == *name => failure.at,
            _ => self.now.instant_of(condition.changed),
        });
        is_unused && failed.is_none_or(|at| self.has_come(at + FAILURE_RETENTION))
    }
}
