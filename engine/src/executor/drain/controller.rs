//! The controller's drains: how one begins, resumes after a restart, and ends in a termination.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::machine::{Drain, DrainMode, Progress};
use crate::executor::{Executor, GroupExecutor, Mode};
use crate::lifecycle::{NodeChange, NodeRecord};
use crate::model::{
    DRAINING_TAINT, Name, Node, SCALE_DOWN_TAINT, Taint, TaintEffect, Uid, stamp, stamp_time,
};
use crate::view::{Group, names};
use crate::{Action, AllowedPods, Instant, Purpose, Reason, Span, Verdict};

/// What a forced drain that was cut off by a restart still gets, however late it is by then.
const LEAST_TIME_TO_RESUME: Span = Span::from_secs(60);

/// Why a tainted node is due to be drained.
pub(crate) struct DrainCause {
    pub is_forced: bool,
    pub reason: Reason,
}

impl DrainCause {
    /// For a node that has been tainted for so long, and holds `pods` workloads.
    pub(crate) fn of(group: &Group<'_>, tainted_for: Span, pods: u32) -> Option<Self> {
        let voluntary = |reason| Some(Self { is_forced: false, reason });
        match (group.rules.hard_deadline, group.config.drain_after) {
            // The policy begins such a group's drains, and time never takes their cause away.
            (None, _) => voluntary(Reason::Consolidated { pods, timing: None }),
            (Some(deadline_ms), _) if tainted_for >= deadline_ms => Some(Self {
                is_forced: true,
                reason: Reason::HardDeadline { tainted_ms: tainted_for, deadline_ms, pods },
            }),
            (_, Some(after_ms)) if tainted_for >= after_ms => {
                voluntary(Reason::StillBusy { tainted_ms: tainted_for, after_ms, pods })
            }
            _ => None,
        }
    }

    /// Why the drain of a node should go on.
    fn of_draining_node(group: &Group<'_>, name: &Name) -> Option<Self> {
        let tainted_for = group.age_of(group.record(name).taint()?)?;
        Self::of(group, tainted_for, group.node(name).workload_pods())
    }
}

impl GroupExecutor<'_> {
    pub(in crate::executor) fn drain(&mut self, name: &Name, is_forced: bool, reason: Reason) {
        // Escalator's dry mode reports a termination at the hard deadline.
        if self.mode == Mode::InMemory && is_forced {
            return self.terminate(name, AllowedPods::Any, reason);
        }
        let mut objection = self.objection_to_drain(name);
        if objection.is_none() && !is_forced {
            objection = self.objection_to_voluntary_drain(name);
        }
        if let Some(objection) = objection {
            return self.hold_node(name, objection);
        }
        let taint = Taint {
            key: DRAINING_TAINT.into(),
            value: stamp(self.executor.now.wall),
            effect: TaintEffect::NoSchedule,
        };
        let decision =
            self.decision(Action::Drain(self.node_ref(name), Some(taint)), reason.clone());
        if self.mode == Mode::Live {
            self.request(decision);
            self.track_drain(name, self.new_drain(DrainCause { is_forced, reason }, self.now()));
        } else {
            self.change_node(name, NodeChange::Terminate, decision);
        }
    }

    fn new_drain(&self, cause: DrainCause, began: Instant) -> Drain {
        let timeout = self.executor.view.config.removal.hard_drain_timeout;
        let deadline = (began + timeout).max(self.now() + timeout.min(LEAST_TIME_TO_RESUME));
        let mode = if cause.is_forced { DrainMode::Forced(deadline) } else { DrainMode::Voluntary };
        Drain::new(cause.reason, mode, Some(DRAINING_TAINT.into()), self.now())
    }

    fn track_drain(&mut self, name: &Name, drain: Drain) {
        self.executor.begin_drain(self.node_ref(name), Some(self.config.name.clone()), drain);
        self.update_node(name, NodeRecord::begin_drain);
    }

    /// A node that has a drain's taint but no drain was left by a crash or by a failed untaint.
    fn resume_or_undo_drains(&mut self) {
        let group = self.group();
        let stray = names(&group.index.draining)
            .filter(|name| !group.record(name).has_drain() && group.may_change(name));
        for name in Vec::from_iter(stray.cloned()) {
            let group = self.group();
            let view = group.node(&name);
            let may_resume = self.executor.cause_to_abandon(view.node()).is_none()
                && self.objection_to_drain(&name).is_none();
            let Some(cause) = DrainCause::of_draining_node(&group, &name).filter(|_| may_resume)
            else {
                let action = Action::Untaint(self.node_ref(&name), DRAINING_TAINT.into());
                let decision = self.decision(action, Reason::StrayDrain);
                self.change_node(&name, NodeChange::RemoveDrainTaint, decision);
                continue;
            };
            let stamp =
                view.node().taint(DRAINING_TAINT).and_then(|taint| stamp_time(&taint.value));
            let began = stamp.map_or(self.now(), |stamp| group.now.instant_of(stamp));
            let mut drain = self.new_drain(cause, began);
            drain.await_volumes(group.view.cluster.volumes_left_on(view));
            self.report(Action::Note(Some(name.clone())), Reason::DrainResumed);
            self.track_drain(&name, drain);
        }
    }

    /// A voluntary drain that runs into the hard deadline becomes a forced one. Returns false if a
    /// new config, or a new time on the taint, has taken the drain's cause away.
    fn update_drain_mode(&mut self, node: &Node) -> bool {
        let now = self.now();
        let timeout = self.executor.view.config.removal.hard_drain_timeout;
        let Some(cause) = DrainCause::of_draining_node(&self.group(), &node.name) else {
            return false;
        };
        let Some(drain) = self.executor.memory.drains.get_mut(&node.uid) else { return true };
        match (drain.deadline(), cause.is_forced) {
            (Some(_), false) => return false,
            (None, true) => drain.force(cause.reason, now + timeout),
            _ if drain.missed_its_deadline(now) => {
                drain.force(cause.reason, now + timeout.min(LEAST_TIME_TO_RESUME));
            }
            _ => {}
        }
        true
    }

    /// The error says why the drained node cannot be terminated after all.
    fn terminate_drained(&mut self, node: &Node) -> Result<(), Reason> {
        let name = &node.name;
        let pods = self.group().eviction_rules().workloads_left(self.group().node(name));
        let delay = self.delay_termination(name);
        let now = self.now();
        let drain = self.executor.memory.drains.get_mut(&node.uid).expect("it has just finished");
        let deadline = drain.deadline();
        let delay = delay.map(|end| deadline.map_or(end, |deadline| end.min(deadline)));
        if let Some(end) = delay.filter(|&end| end > now) {
            drain.next_step = Some(end);
            return Ok(());
        }
        // The last check before a forced termination must not fail for a pod's replacement that
        // tolerates the taints, or the drain would start all over.
        let (reason, allowed_pods) = if deadline.is_some() && (pods > 0 || drain.expects_pods_back)
        {
            (Reason::DrainTimedOut { pods }, AllowedPods::Any)
        } else if pods == 0 {
            (Reason::Drained, AllowedPods::Terminating)
        } else {
            let bound = Vec::from_iter(self.group().node(name).pod_uids().cloned());
            self.update_node(name, |record| record.attempts.pods_bound_during_drain = bound);
            return Err(Reason::NewPods { pods });
        };
        if let Some(objection) = self.objection_to_any_termination() {
            return Err(objection);
        }
        self.request_termination(name, reason, Purpose::Terminate(allowed_pods));
        Ok(())
    }
}

impl Executor<'_> {
    /// Call this before any group is scanned, since all groups share the budgets.
    pub(crate) fn resume_or_undo_drains(&mut self) {
        for position in 0..self.view.config.groups.len() {
            let group = self.view.group(position, self.now);
            if !group.index.draining.is_empty() && !group.is_dry() {
                // The group's scan reports why nothing may be decided.
                let _ = self.with_group(position, |group| group.resume_or_undo_drains());
            }
        }
    }

    /// What somebody has done that calls a drain off.
    fn cause_to_abandon(&self, node: &Node) -> Option<&'static str> {
        let had_taint = self.memory.drains.get(&node.uid).is_some_and(Drain::has_seen_its_taint);
        let lost_taint = had_taint && node.taint(DRAINING_TAINT).is_none();
        if self.view.config.pause_removals {
            Some("removals have been paused")
        } else if node.cordoned {
            Some("the node has been cordoned")
        } else if node.protection().is_some() {
            Some("the node has been protected")
        } else if lost_taint || node.taint(SCALE_DOWN_TAINT).is_none() {
            Some("the node has been untainted")
        } else {
            None
        }
    }

    /// Does what is due in the node's drain, and terminates the node if the drain has finished.
    pub(crate) fn advance_drain(&mut self, uid: &Uid) {
        if let Err((verdict, cause)) = self.try_to_advance_drain(uid) {
            self.end_removal(uid, verdict, Some(cause));
        }
    }

    fn try_to_advance_drain(&mut self, uid: &Uid) -> Result<(), (Verdict, Name)> {
        let abandoned = |cause: &str| (Verdict::Abandoned, Name::from(cause));
        let Some((drain, removal)) =
            self.memory.drains.get_mut(uid).zip(self.memory.removals.get(uid))
        else {
            return Ok(());
        };
        drain.next_step = None;
        let Some((view, record)) = self.view.node(&removal.node.name) else { return Ok(()) };
        if record.has_pending_change() || !self.view.is_complete {
            return Ok(());
        }
        let node = view.node().clone();
        if let Some(cause) = self.cause_to_abandon(&node) {
            return Err(abandoned(cause));
        }
        let position = self.view.positions_of(&node.name).find(|&position| {
            let group = self.view.group(position, self.now);
            Some(&group.config.name) == removal.group.as_ref() && !group.is_dry()
        });
        let position = position.ok_or_else(|| abandoned("the node is no longer in its group"))?;
        if self.with_group(position, |group| group.update_drain_mode(&node)) == Ok(false) {
            return Err(abandoned("its time has been put off"));
        }
        match self.step_drain(uid) {
            Progress::Underway => Ok(()),
            Progress::Failed(verdict, cause) => Err((verdict, cause)),
            Progress::Finished => self
                .with_group(position, |group| group.terminate_drained(&node))
                .flatten()
                .map_err(|reason| abandoned(&reason.to_string())),
        }
    }
}
