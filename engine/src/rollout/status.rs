//! What a pass leaves in the cluster for people, and for the next leader.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::course::{FAILURE_PREFIX, FAILURE_STANDS_FOR};
use super::pass::Pass;
use super::{Edit, Step, listed};
use crate::Action;
use crate::model::{Condition, DaemonStatus, Name, PodCounts, Revision, RevisionStatus, Stage};

fn when(holds: bool) -> Option<(&'static str, &'static str)> {
    holds.then_some(("", ""))
}

fn text((reason, message): &(Name, Name)) -> (&str, &str) {
    (reason, message)
}

impl Pass<'_> {
    /// Takes in revisions that are new, gone, or failed by hand.
    pub(super) fn adopt_revision_statuses(&mut self) {
        let statuses = &mut self.memory.revisions;
        statuses
            .retain(|name, _| self.revisions.iter().any(|revision| revision.meta.name == *name));
        for revision in &self.revisions {
            let own = statuses
                .entry(revision.meta.name.clone())
                .or_insert_with(|| revision.status.clone());
            if let Some(failed) = revision.status.conditions.holding(Condition::CANARY_FAILED) {
                own.conditions.set(
                    &failed.kind,
                    Some((&failed.reason, &failed.message)),
                    failed.changed,
                );
            }
        }
        self.course.active.take_if(|name| !statuses.contains_key(name));
        self.course.canary.take_if(|canary| !statuses.contains_key(&canary.revision));
        if self.course.active.is_none() {
            self.course.canary = None;
            self.fleet.plan = None;
        }
    }

    pub(super) fn write_statuses(&mut self) {
        let problem = self.tell_problems();
        if let Some(step) = self.hold.clone().filter(Step::is_a_wait) {
            self.tell_once("", Action::Hold(None), step);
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
            if self.may_retire(revision) {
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
            self.tidy_the_daemon();
        }
    }

    fn tidy_the_daemon(&mut self) {
        let (daemon, is_manual) = (self.daemon, self.is_manual());
        if daemon.lacks_defaults {
            self.write(&daemon.meta, Edit::WriteDefaults { is_manual }, Step::Upkeep);
        }
        // A pause may come with the template that it is for, before that has a revision.
        let is_settled =
            self.revision(self.course.active.as_ref()).is_some_and(|r| self.is_wanted(r));
        if daemon.switches.speak_of_a_canary && is_settled {
            self.write(&daemon.meta, Edit::ClearSwitches, Step::Upkeep);
        }
        if self.memory.mirrored != daemon.template.hash && self.hold != Some(Step::AwaitsRevision) {
            self.memory.mirrored = daemon.template.hash.clone();
            self.ask(
                Action::Write(super::Write::new(&daemon.meta, Edit::Mirror).into()),
                Step::Upkeep,
            );
        }
    }

    /// Tells of each once. Returns the first, as a condition's reason and message.
    fn tell_problems(&mut self) -> Option<(Name, Name)> {
        const MOST_NODES: usize = 20;
        let mut problems: Vec<(Option<Name>, Step)> = Vec::new();
        problems.extend(self.fault.clone().map(|cause| (None, Step::InvalidSpec { cause })));
        problems
            .extend(self.memory.refusal.clone().map(|cause| (None, Step::WriteRefused { cause })));
        if self.course.active.is_some() {
            let faulty = self.fleet.faulty.iter().take(MOST_NODES);
            problems.extend(
                faulty.filter_map(|n| Some((Some(n.clone()), self.fleet.seats[n].fault.clone()?))),
            );
            let selects = |(_, view)| self.daemon.selector.matches(view);
            if self.fleet.active.desired == 0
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
            self.tell_once(&message, Action::Note(node), step);
        }
        first
    }

    fn stage(&self) -> Stage {
        let is_moving_on = self.hold == Some(Step::AwaitsRevision);
        match (&self.course.failure, self.course.is_complete) {
            _ if self.fault.is_some() || self.memory.refusal.is_some() => Stage::Invalid,
            _ if self.course.canary.is_some() => Stage::Canary,
            _ if is_moving_on => Stage::RollingUpdate,
            (Some(_), true) => Stage::RolledBack,
            (Some(_), false) => Stage::RollingBack,
            (None, true) => Stage::Complete,
            (None, false) => Stage::RollingUpdate,
        }
    }

    fn no_room(&self) -> Option<(Name, Name)> {
        let cramped = &self.fleet.cramped;
        (!cramped.is_empty() && self.course.active.is_some())
            .then(|| ("NoRoom".into(), listed(cramped.iter())))
    }

    fn daemon_status(&self, problem: Option<&(Name, Name)>) -> DaemonStatus {
        let (course, switches, now) = (&self.course, &self.daemon.switches, self.now.wall);
        let [active, canary, all] = [self.fleet.active, self.fleet.canary, self.fleet.all]
            .map(|counts| if course.active.is_some() { counts } else { PodCounts::default() });
        let pause = course
            .canary
            .as_ref()
            .and_then(|canary| canary.pause.as_ref())
            .map(|(finding, _)| finding);
        let failing = course.failure.as_ref().filter(|failure| !failure.is_undone);
        let states = [
            (failing.is_some(), "Canary Failed"),
            (pause.is_some(), "Canary Paused"),
            (course.canary.is_some(), "Canary"),
            (switches.frozen, "Rollout frozen"),
            (switches.paused, "RollingUpdate Paused"),
        ];
        let failed =
            course.failure.as_ref().map(|f| alloc::format!("{FAILURE_PREFIX}{}", f.cause).into());

        let mut conditions = self.memory.status.conditions.clone();
        conditions.set(Condition::CANARY_PAUSED, pause.map(text), now);
        conditions.set(
            Condition::CANARY_FAILED,
            failing.map(|f| ("CanaryFailed", &*f.detail)),
            now,
        );
        conditions.set(Condition::ERROR, problem.map(text), now);
        conditions.set(Condition::NO_ROOM, self.no_room().as_ref().map(text), now);
        let stage = self.stage();
        let message = match (stage, &course.failure) {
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
            up_to_date: if course.canary.is_some() { canary.current } else { active.current },
            state: states
                .into_iter()
                .find(|(holds, _)| *holds)
                .map_or("Running", |(_, state)| state)
                .into(),
            reason: failed.or(pause.map(|(cause, _)| cause.clone())).unwrap_or_default(),
            active: course.active.clone(),
            canary: course.canary.as_ref().map(|canary| canary.revision.clone()),
            canary_nodes: course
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
        let (name, switches, now) = (&revision.meta.name, &self.daemon.switches, self.now.wall);
        let is_active = self.course.active.as_ref() == Some(name);
        let canary = self.course.canary.as_ref().filter(|canary| canary.revision == *name);
        let owned =
            PodCounts { desired: 0, ..self.fleet.owned.get(name).copied().unwrap_or_default() };
        let (role, counts) = match (is_active, canary, self.failure_of(name)) {
            (true, ..) => ("active", self.fleet.active),
            (_, Some(_), _) => ("canary", self.fleet.canary),
            (.., Some(_)) => ("canary-failed", owned),
            _ => ("unknown", owned),
        };
        let earlier = &self.memory.revisions[name];
        let mut conditions = earlier.conditions.clone();
        let is_newest = canary.is_some() || (is_active && self.course.canary.is_none());
        let unscheduled = &self.fleet.unscheduled;
        let unscheduled = (is_newest && !unscheduled.is_empty())
            .then(|| (Name::default(), listed(unscheduled.iter())));
        let pause =
            canary.and_then(|canary| canary.pause.as_ref()).map(|(finding, _)| text(finding));
        for (kind, text) in [
            (Condition::ACTIVE, when(is_active && self.course.active_since.is_some())),
            (Condition::CANARY, when(canary.is_some())),
            (Condition::CANARY_PAUSED, pause),
            ("RollingUpdatePaused", when(is_active && switches.paused)),
            ("RolloutFrozen", when(is_active && switches.frozen)),
            (Condition::ERROR, problem.filter(|_| is_newest).map(text)),
            ("Unschedule", unscheduled.as_ref().map(text)),
            (
                "PodsCleanupDone",
                when((is_active || canary.is_some()) && self.fleet.chores.is_empty()),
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
        // Or each write would cause the next.
        if status != *earlier {
            status.conditions.touch("LastFullSync", "the status last changed then", now);
        }
        status
    }

    fn may_retire(&mut self, revision: &Revision) -> bool {
        let name = &revision.meta.name;
        let canary = self.course.canary.as_ref().map(|canary| &canary.revision);
        let is_idle = self.fault.is_none()
            && self.course.active.as_ref().is_some_and(|active| active != name)
            && canary != Some(name)
            && !(self.is_wanted(revision)
                && self.course.failure.as_ref().is_some_and(|f| !f.is_undone))
            && !self.fleet.owned.contains_key(name)
            && self
                .memory
                .nodes
                .values()
                .all(|node| node.awaited_pod.as_ref().is_none_or(|(own, _)| own != name));
        let failed = self.failure_of(name).map(|condition| match &self.course.failure {
            Some(failure) if failure.revision == *name => failure.at,
            _ => self.now.instant_of(condition.changed),
        });
        is_idle && failed.is_none_or(|at| self.has_come(at + FAILURE_STANDS_FOR))
    }
}
