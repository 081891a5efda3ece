//! When the controller drains a closed node, and what follows from how the drain goes.

use alloc::string::ToString;
use alloc::vec::Vec;

use super::scan::{Mode, Scan, decision, names, stamp};
use crate::model::{DRAINING_TAINT, Name, Node, Pod, SCALE_DOWN_TAINT, Taint, TaintEffect, Uid};
use crate::record::{Change, Mark, Setback};
use crate::removal::{self, Drain, Judge, Manner, Progress, Removal, Verdict};
use crate::{Action, Decision, Engine, Instant, Now, Reason, Span};

/// What a drain that was cut off by a restart still gets, however late it is by then.
const LEAST_TIME_TO_RESUME: Span = Span::from_secs(60);
/// Each failure in a row doubles a node's back-off, this often at most.
const MAX_DOUBLINGS: u32 = 4;

impl Scan<'_> {
    /// Why the closed node, which holds `pods`, should be drained now.
    pub(super) fn cause_to_drain(&self, closed_ms: Span, pods: u32) -> Option<Reason> {
        let deadline_ms = self.config.thresholds().hard_grace;
        match self.config.drain_after {
            // Its drains begin with a plan, and nothing but a notice forces one.
            _ if self.config.packing().is_some() => Some(Reason::Consolidated { pods }),
            _ if closed_ms >= deadline_ms => {
                Some(Reason::HardDeadline { closed_ms, deadline_ms, pods })
            }
            Some(after_ms) if closed_ms >= after_ms => {
                Some(Reason::StillBusy { closed_ms, after_ms, pods })
            }
            _ => None,
        }
    }

    /// Why a node that is being drained already should be drained on.
    fn standing_cause(&self, name: &Name) -> Option<Reason> {
        let age = self.age_of(self.record(name).mark.as_ref()?)?;
        self.cause_to_drain(age, self.view(name).workload_pods())
    }

    /// The first pod that blocks a voluntary drain of the node.
    pub(super) fn blocker(&self, name: &Name) -> Option<Reason> {
        self.blocker_among(name, true, |_| true)
    }

    pub(super) fn blocker_among(
        &self,
        name: &Name,
        with_budgets: bool,
        is_asked: impl Fn(&Pod) -> bool,
    ) -> Option<Reason> {
        let judge = self.judge();
        let objection = |pod: &Pod| {
            judge.objection(pod, with_budgets).or_else(|| self.why_it_would_return(name, pod))
        };
        let pods = judge.residents(self.view(name)).filter(|pod| is_asked(pod));
        let blocked = pods.filter_map(|pod| objection(pod).map(|cause| (pod.full_name(), cause)));
        blocked.min().map(|(pod, cause)| Reason::Blocked { pod, cause })
    }

    /// Evicting a pod whose replacement lands on the same node would only be repeated.
    fn why_it_would_return(&self, node: &Name, pod: &Pod) -> Option<Name> {
        let tolerates = |key, effect| {
            let mut tolerations = pod.shape.rules.nodes.tolerations.iter();
            effect == TaintEffect::PreferNoSchedule
                || tolerations.any(|toleration| toleration.matches_parts(key, "", effect))
        };
        if pod.terminating || removal::is_drained_as_daemon(pod) {
            None
        } else if tolerates(DRAINING_TAINT, TaintEffect::NoSchedule)
            && tolerates(SCALE_DOWN_TAINT, self.config.taint_effect)
        {
            Some("it tolerates the drain's taints, so its replacement could land here again".into())
        } else {
            let has_returned = self.record(node).pods_past_the_taint.contains(&pod.uid);
            has_returned.then(|| "it landed here during an earlier drain, past its taint".into())
        }
    }

    pub(super) fn judge(&self) -> Judge<'_> {
        Judge {
            cluster: &self.engine.cluster,
            doomed: &self.engine.groups.doomed,
            now: self.now,
            spares_jobs: self.config.packing().is_some(),
        }
    }

    pub(super) fn drain(&mut self, name: &Name, reason: Reason) {
        let is_forced = matches!(reason, Reason::HardDeadline { .. });
        if self.mode == Mode::Pretend && is_forced {
            return self.remove(name, reason);
        }
        let objection = self.objection_to_any_drain(name).or_else(|| self.spent_budget(true));
        if let Some(objection) =
            objection.or_else(|| (!is_forced).then(|| self.objection_to_choosing(name))?)
        {
            return self.hold_node(name, objection);
        }
        let node = self.view(name).node().clone();
        let taint = Taint {
            key: DRAINING_TAINT.into(),
            value: stamp(self.now),
            effect: TaintEffect::NoSchedule,
        };
        let action = Action::Drain(node.as_ref().into(), Some(taint));
        if self.mode != Mode::Act {
            return self.change(name, Change::Remove, action, reason);
        }
        let mut request = decision(self.config, action, reason.clone());
        self.engine.memory.requests.issue(&mut request, self.now.instant);
        self.push(request);
        self.track_drain(&node, self.new_drain(reason, self.now.instant));
    }

    fn new_drain(&self, reason: Reason, began: Instant) -> Drain {
        let (now, timeout) =
            (self.now.instant, self.engine.memory.config.removal.hard_drain_timeout);
        let manner = match reason {
            Reason::HardDeadline { .. } => {
                Manner::Forced((began + timeout).max(now + timeout.min(LEAST_TIME_TO_RESUME)))
            }
            _ => Manner::Voluntary,
        };
        Drain::new(reason, manner, Some(DRAINING_TAINT.into()), now)
    }

    fn track_drain(&mut self, node: &Node, drain: Drain) {
        let (group, since) = (Some(self.config.name.clone()), self.now.wall);
        self.engine.memory.tracker.begin(Removal {
            node: node.into(),
            group,
            since,
            drain: Some(drain),
        });
        self.engine.change_record(&node.name, |record| {
            (record.is_draining, record.last_hold) = (true, None)
        });
    }

    fn objection_to_any_drain(&self, name: &Name) -> Option<Reason> {
        let own = self
            .engine
            .memory
            .tracker
            .draining()
            .filter(|r| r.group.as_ref() == Some(&self.config.name));
        let unpaid =
            own.filter(|removal| self.record(&removal.node.name).expected.is_none()).count() as u32;
        let (desired, min) =
            (self.cloud().desired.saturating_sub(unpaid), self.cloud().reported.min);
        if self.removals_paused() {
            Some(Reason::RemovalsPaused)
        } else {
            self.back_off(name)
                .or((desired <= min).then_some(Reason::AtCloudMinimum { desired, min }))
        }
    }

    /// Whether one more removal, or one more drain, would be too many at once.
    pub(super) fn spent_budget(&self, is_drain: bool) -> Option<Reason> {
        let (tracker, config) = (&self.engine.memory.tracker, &self.engine.memory.config.removal);
        let drains = config.max_parallel_drains.filter(|_| is_drain);
        if let Some(limit) = config.max_parallel.filter(|&limit| tracker.count() >= limit) {
            return Some(Reason::TooManyRemovals { underway: tracker.count(), limit });
        }
        let (limit, underway) = (drains?, tracker.draining().count() as u32);
        (underway >= limit).then_some(Reason::TooManyDrains { underway, limit })
    }

    fn objection_to_choosing(&mut self, name: &Name) -> Option<Reason> {
        let nodes = self.engine.notices_being_served(self.now.instant);
        if nodes > 0 {
            return Some(Reason::NoticesFirst { nodes });
        }
        self.blocker(name)
            .or_else(|| self.pod_without_room(name).map(|pod| Reason::NoRoomElsewhere { pod }))
    }

    /// A node with our drain's taint but no drain was left by a crash or by a failed untaint.
    pub(super) fn resume_or_undo_drains(&mut self) {
        let is_stray = |name: &&Name| !self.record(name).is_draining && self.may_change(name);
        let strays: Vec<Name> = names(&self.index().draining).filter(is_stray).cloned().collect();
        for name in strays.iter().filter(|_| self.mode == Mode::Act).collect::<Vec<_>>() {
            let (node, cause) = (self.view(name).node().clone(), self.standing_cause(name));
            let may_resume = cause_to_abandon(&node, self.engine).is_none()
                && self.objection_to_any_drain(name).or_else(|| self.spent_budget(true)).is_none();
            let Some(reason) = cause.filter(|_| may_resume) else {
                let action = Action::Untaint(node.as_ref().into(), DRAINING_TAINT.into());
                self.change(name, Change::Undrain, action, Reason::StrayDrain);
                continue;
            };
            let began = node
                .taint(DRAINING_TAINT)
                .and_then(|taint| Mark::read(&taint.value, self.now).since);
            let mut drain = self.new_drain(reason, began.unwrap_or(self.now.instant));
            drain.await_volumes(self.engine.cluster.volumes_left_on(self.view(name)).into_iter());
            self.note(Some(name.clone()), Reason::DrainResumed);
            self.track_drain(&node, drain);
        }
    }

    /// A voluntary drain that runs into the hard deadline takes on its terms. Returns false if a new
    /// config, or a new stamp, has taken the drain's cause away.
    fn follow_its_cause(&mut self, node: &Node) -> bool {
        let cause = self.standing_cause(&node.name);
        let (now, timeout) =
            (self.now.instant, self.engine.memory.config.removal.hard_drain_timeout);
        match (cause, self.drain_mut(&node.uid)) {
            (None, _) => return false,
            (Some(reason), Some(drain))
                if drain.deadline().is_some() && !matches!(reason, Reason::HardDeadline { .. }) =>
            {
                return false;
            }
            (Some(reason @ Reason::HardDeadline { .. }), Some(drain))
                if drain.deadline().is_none() =>
            {
                drain.force(reason, now + timeout)
            }
            (Some(reason), Some(drain)) if drain.has_overslept(now) => {
                drain.force(reason, now + timeout.min(LEAST_TIME_TO_RESUME))
            }
            _ => {}
        }
        true
    }

    fn drain_mut(&mut self, node: &Uid) -> Option<&mut Drain> {
        self.engine.memory.tracker.get_mut(node)?.drain.as_mut()
    }

    /// The error says why the drained node cannot go after all.
    fn remove_drained(&mut self, node: &Node) -> Result<(), Reason> {
        let pods = self.judge().workloads_left(self.view(&node.name));
        let deadline = self.drain_mut(&node.uid).and_then(|drain| drain.deadline());
        let delay = self
            .deletion_delay(&node.name)
            .or_else(|| self.await_load_balancers(&node.name))
            .map(|end| deadline.map_or(end, |deadline| end.min(deadline)));
        if let Some(end) = delay.filter(|&end| end > self.now.instant) {
            self.drain_mut(&node.uid).into_iter().for_each(|drain| drain.wake = Some(end));
            return Ok(());
        }
        let may_return = self.drain_mut(&node.uid).is_some_and(|drain| drain.expects_pods_back);
        let reason = match (pods, deadline) {
            // The last look before the termination would find the replacement, and start all over.
            (0, Some(_)) if may_return => Reason::DrainTimedOut { pods },
            (0, _) => Reason::Drained,
            (pods, Some(_)) => Reason::DrainTimedOut { pods },
            (pods, None) => {
                let landed = Vec::from_iter(self.view(&node.name).residents().cloned());
                self.engine.change_record(&node.name, |record| record.pods_past_the_taint = landed);
                return Err(Reason::NewPods { pods });
            }
        };
        self.objection_to_any_removal().map_or(Ok(()), Err)?;
        self.request_removal(&node.name, reason);
        Ok(())
    }
}

/// What somebody has done that calls a drain off.
fn cause_to_abandon(node: &Node, engine: &Engine) -> Option<&'static str> {
    let drain = engine.memory.tracker.get(&node.uid).and_then(|removal| removal.drain.as_ref());
    if engine.memory.config.pause_removals {
        Some("removals have been paused")
    } else if node.cordoned {
        Some("the node has been cordoned")
    } else if node.protection().is_some() {
        Some("the node has been protected")
    } else {
        let lost_its_taint =
            drain.is_some_and(Drain::has_seen_its_taint) && node.taint(DRAINING_TAINT).is_none();
        (lost_its_taint || node.taint(SCALE_DOWN_TAINT).is_none())
            .then_some("the node has been untainted")
    }
}

pub(crate) fn advance_drain(
    engine: &mut Engine,
    uid: &Uid,
    now: Now,
    decisions: &mut Vec<Decision>,
) {
    let Some(removal) = engine.memory.tracker.get_mut(uid) else { return };
    let Some(drain) = &mut removal.drain else { return };
    drain.wake = None;
    let (group, name, config) =
        (removal.group.clone(), removal.node.name.clone(), engine.memory.config.clone());
    let Some(node) = engine.cluster.node(&name).map(|view| view.node().clone()) else { return };
    let is_being_removed =
        engine.memory.records.get(&name).is_some_and(|record| record.expected.is_some());
    if is_being_removed || !engine.memory.view_complete {
        return;
    }
    let is_its_group = |&position: &usize| {
        let own = &config.groups[position];
        Some(&own.name) == group.as_ref() && !own.dry_mode && !config.dry_run
    };
    let position = engine.positions_of(&name).find(is_its_group);
    let (Some(position), None) = (position, cause_to_abandon(&node, engine)) else {
        let cause = cause_to_abandon(&node, engine).unwrap_or("the node is no longer in its group");
        return end_removal(engine, uid, (Verdict::Abandoned, Some(cause.into())), now, decisions);
    };
    let scan = Scan::begin(engine, position, &config.groups[position], now, decisions);
    if scan.is_ok_and(|mut scan| !scan.follow_its_cause(&node)) {
        let ending = (Verdict::Abandoned, Some("its time has been put off".into()));
        return end_removal(engine, uid, ending, now, decisions);
    }
    let (verdict, cause) = match removal::step(engine, uid, now, decisions) {
        None | Some(Progress::Underway) => return,
        Some(Progress::Failed(verdict, cause)) => (verdict, cause),
        Some(Progress::Finished) => {
            let scan = Scan::begin(engine, position, &config.groups[position], now, decisions);
            let Err(reason) = scan.and_then(|mut scan| scan.remove_drained(&node)) else { return };
            (Verdict::Abandoned, reason.to_string().into())
        }
    };
    end_removal(engine, uid, (verdict, Some(cause)), now, decisions);
}

/// Records how a removal ended. If the node stays, it is not tried again at once, and a drain is
/// undone.
pub(crate) fn end_removal(
    engine: &mut Engine,
    uid: &Uid,
    (verdict, cause): (Verdict, Option<Name>),
    now: Now,
    decisions: &mut Vec<Decision>,
) {
    let removal = engine.memory.tracker.end(uid, (verdict, cause.clone()), &engine.cluster, now);
    let Some(Removal { node, group, drain, .. }) = removal else { return };
    let (config, stays) =
        (engine.memory.config.clone(), !matches!(verdict, Verdict::Removed | Verdict::Vanished));
    let has_progressed =
        verdict == Verdict::FailedToEvict && drain.as_ref().is_some_and(Drain::has_progressed);
    engine.change_record(&node.name, |record| {
        record.is_draining = false;
        if stays {
            // A drain that has moved a pod has not failed in the same way again.
            let earlier = record.setback.as_ref().filter(|_| !has_progressed);
            let count = earlier.map_or(0, |setback| setback.count);
            // An empty node gets a second try at the next scan, since that disturbs nobody.
            let doublings = count.checked_sub(u32::from(drain.is_none()));
            let factor = doublings.map_or(0, |doublings| 1 << doublings.min(MAX_DOUBLINGS));
            let until = now.instant
                + Span::from_millis(config.removal.retry_after.millis().saturating_mul(factor));
            record.setback = Some(Setback {
                count: count.saturating_add(1),
                until,
                cause: cause.clone().unwrap_or_default(),
            });
        }
    });
    if drain.is_none() {
        return;
    }
    engine.touch_node(&node.name, now.instant);
    let (action, reason) =
        (Action::Note(Some(node.name.clone())), Reason::DrainEnded { verdict, cause });
    let mut decision = Decision { id: None, group, action, reason };
    let is_tainted = engine
        .cluster
        .node(&node.name)
        .is_some_and(|view| view.node().taint(DRAINING_TAINT).is_some());
    if stays && is_tainted && !config.dry_run {
        decision.action = Action::Untaint(node.clone(), DRAINING_TAINT.into());
        let id = engine.memory.requests.issue(&mut decision, now.instant);
        engine.change_record(&node.name, |record| record.expected = Some((id, Change::Undrain)));
    }
    decisions.push(decision);
}
