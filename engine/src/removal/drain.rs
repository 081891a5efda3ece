//! The one drain: see the taint, look again, then workloads, their volumes, and daemons.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::blockers::{Judge, OVERDUE_AFTER};
use super::eviction::{Allowance, Attempt, Outbox, State};
use super::waves::{Timetable, Wave};
use super::{PodResult, Verdict};
use crate::model::{Name, OwnerKind, Pod, Uid};
use crate::time::earlier;
use crate::{Config, Instant, NodeView, Outcome, Reason, Span};

/// From seeing the taint to the second look: bindings that raced it have landed by then.
const SETTLING: Span = Span::from_secs(5);
const TAINT_TIMEOUT: Span = Span::from_secs(60);
/// Under a notice, seconds count for more than a stray binding.
const TAINT_TIMEOUT_UNDER_NOTICE: Span = Span::from_secs(1);
/// Pods that come later than this tolerate the taint, and their replacements would too.
const LATECOMERS_WITHIN: Span = Span::from_secs(10);
/// Daemons are evicted as a courtesy. A drain waits this long for them, or with no deadline for
/// their grace period if that is longer.
const DAEMON_TIMEOUT: Span = Span::from_secs(60);

/// A budget allows the next eviction only once the last pod's replacement is Ready. So when a pod has
/// gone, a refusal may last this many times `eviction_timeout`.
const TIMEOUTS_FOR_A_REPLACEMENT: i64 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Drain {
    pub reason: Reason,
    manner: Manner,
    /// The key of the taint that must be seen first.
    taint: Option<Name>,
    stage: Stage,
    /// When `stage` began.
    since: Instant,
    /// When the first pod could be asked to leave.
    opened: Instant,
    timetable: Option<Timetable>,
    attempts: BTreeMap<Uid, Attempt>,
    /// The PersistentVolumes of the pods that were asked to leave.
    volumes: BTreeSet<Name>,
    has_claims: bool,
    /// When the next step is due, if no event brings it sooner.
    pub wake: Option<Instant>,
    /// Its notice left so much time that Jobs and protected pods get the chance to finish.
    #[serde(default)]
    pub lets_pods_finish: bool,
    /// How many of the pods in `attempts` have gone.
    #[serde(default)]
    gone: u32,
    /// One of them tolerates the node's taints, so its replacement may land there at any moment.
    #[serde(default)]
    pub expects_pods_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Manner {
    /// It fails rather than override anything.
    Voluntary,
    /// It takes the pods that may go, leaves the others and the daemons, and never ends.
    Lenient,
    /// It overrides budgets and protections, and is over by then.
    Forced(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    Tainting,
    Settling,
    Evicting(Wave),
    Detaching,
    Finished,
}

pub(crate) enum Progress {
    Underway,
    Finished,
    Failed(Verdict, Name),
}

pub(super) struct Context<'a> {
    pub judge: Judge<'a>,
    pub view: &'a NodeView,
    pub config: &'a Config,
    pub group: Option<&'a Name>,
    /// Whether notices are being served, which voluntary evictions wait for.
    pub gives_way: bool,
}

/// What a stage came to.
enum Turn {
    Enter(Stage),
    Wait(Option<Instant>),
    Fail(Verdict, Name),
}

impl Turn {
    fn at(moment: Instant, now: Instant, next: Stage) -> Self {
        if now >= moment { Self::Enter(next) } else { Self::Wait(Some(moment)) }
    }
}

impl Drain {
    pub(crate) fn new(reason: Reason, manner: Manner, taint: Option<Name>, now: Instant) -> Self {
        let (timetable, attempts, volumes, wake) = Default::default();
        let (stage, has_claims) = (Stage::Tainting, false);
        Self {
            reason,
            manner,
            taint,
            stage,
            since: now,
            opened: now,
            timetable,
            attempts,
            volumes,
            has_claims,
            wake,
            lets_pods_finish: false,
            gone: 0,
            expects_pods_back: false,
        }
    }

    /// For one that another process began, whose evicted pods are not known.
    pub(crate) fn await_volumes(&mut self, volumes: impl Iterator<Item = Name>) {
        self.volumes.extend(volumes);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        if let Manner::Forced(deadline) = self.manner { Some(deadline) } else { None }
    }

    /// Gives it a deadline, or another one.
    pub(crate) fn force(&mut self, reason: Reason, deadline: Instant) {
        (self.reason, self.manner, self.timetable) = (reason, Manner::Forced(deadline), None);
    }

    /// Whether its deadline passed while the engine was not running, before any pod was asked.
    pub(crate) fn has_overslept(&self, now: Instant) -> bool {
        matches!(self.stage, Stage::Tainting | Stage::Settling)
            && self.deadline().is_some_and(|end| now > end + SETTLING)
    }

    pub(crate) fn has_progressed(&self) -> bool {
        self.gone > 0
    }

    pub(crate) fn has_seen_its_taint(&self) -> bool {
        self.stage != Stage::Tainting && self.taint.is_some()
    }

    pub(crate) fn stage(&self) -> &'static str {
        match self.stage {
            Stage::Tainting | Stage::Settling => "tainting",
            Stage::Evicting(Wave::Regular | Wave::System) => "evicting",
            Stage::Detaching => "detaching",
            Stage::Evicting(Wave::Daemons) => "evicting_daemons",
            Stage::Finished => "drained",
        }
    }

    pub(super) fn answered(&mut self, pod: &Uid, outcome: &Outcome, now: Instant) {
        self.attempts.get_mut(pod).into_iter().for_each(|attempt| attempt.answered(outcome, now));
    }

    /// Of the workloads that were asked to leave. `is_there` tells which have not.
    pub(crate) fn pod_results(&self, is_there: impl Fn(&Uid) -> bool) -> BTreeMap<Uid, PodResult> {
        let asked = self
            .attempts
            .iter()
            .filter(|(_, a)| a.wave != Wave::Daemons && a.state != State::Waiting);
        let result = |(uid, attempt): (&Uid, &Attempt)| {
            let (pod, timed_out) = (attempt.pod.clone(), is_there(uid));
            (
                uid.clone(),
                PodResult { pod, timed_out, error: attempt.refusal.clone().filter(|_| timed_out) },
            )
        };
        asked.map(result).collect()
    }

    pub(super) fn step(&mut self, context: &Context<'_>, outbox: &mut Outbox<'_>) -> Progress {
        let now = context.judge.now.instant;
        self.wake = None;
        loop {
            let turn = match self.stage {
                Stage::Finished => return Progress::Finished,
                _ if self.deadline().is_some_and(|deadline| now >= deadline) => {
                    Turn::Enter(Stage::Finished)
                }
                Stage::Tainting => self.await_taint(context),
                Stage::Settling => self.settle(context),
                Stage::Evicting(wave) => self.evict(wave, context, outbox),
                Stage::Detaching => self.await_detachment(context, outbox),
            };
            match turn {
                Turn::Enter(stage) => {
                    (self.stage, self.since) = (stage, now);
                    if stage == Stage::Evicting(Wave::Daemons) {
                        self.enlist(context, |wave| wave == Wave::Daemons);
                    }
                }
                Turn::Wait(moment) => {
                    self.wake = moment.into_iter().chain(self.deadline()).min();
                    return Progress::Underway;
                }
                Turn::Fail(verdict, cause) => return Progress::Failed(verdict, cause),
            }
        }
    }

    fn is_under_notice(&self, context: &Context<'_>) -> bool {
        context.config.agent.is_some() && self.deadline().is_some()
    }

    fn await_taint(&mut self, context: &Context<'_>) -> Turn {
        let now = context.judge.now.instant;
        if self.taint.as_ref().is_none_or(|key| context.view.node().taint(key).is_some()) {
            return Turn::Enter(Stage::Settling);
        }
        let timeout =
            if self.is_under_notice(context) { TAINT_TIMEOUT_UNDER_NOTICE } else { TAINT_TIMEOUT };
        match (now >= self.since + timeout, self.manner) {
            (false, _) => Turn::Wait(Some(self.since + timeout)),
            (true, Manner::Voluntary) => {
                Turn::Fail(Verdict::FailedToMark, "its taint never took effect".into())
            }
            (true, _) => {
                self.taint = None;
                Turn::Enter(Stage::Settling)
            }
        }
    }

    fn settle(&mut self, context: &Context<'_>) -> Turn {
        let now = context.judge.now.instant;
        if !self.is_under_notice(context) && now < self.since + SETTLING {
            return Turn::Wait(Some(self.since + SETTLING));
        }
        if self.manner == Manner::Voluntary
            && let Some(blocked) = context.judge.first_blocker(context.view)
        {
            return Turn::Fail(Verdict::Abandoned, format!("{blocked}").into());
        }
        self.opened = now;
        Turn::Enter(Stage::Evicting(Wave::Regular))
    }

    fn may_take(pod: &Pod, context: &Context<'_>) -> bool {
        let is_spared = context
            .config
            .agent
            .as_ref()
            .is_some_and(|agent| agent.spared.contains(&pod.full_name()));
        let stays = Wave::of(pod) == Wave::Daemons && pod.shape.rules.eviction.stays_to_the_end;
        !(pod.is_owned_by(OwnerKind::Node) || is_spared || stays)
    }

    /// Whether the pod seems to have come in place of one that was evicted, as its own would.
    fn is_a_replacement(&self, pod: &Pod, context: &Context<'_>) -> bool {
        // Only a drain that did not wait for bindings to settle can meet a pod that raced the taint.
        let may_have_raced = self.is_under_notice(context)
            && pod.shape.rules.nodes.blocking_taint(context.view).is_some();
        let is_sibling = |attempt: &Attempt| {
            attempt.state != State::Waiting && attempt.owner.is_some() && attempt.owner == pod.owner
        };
        !may_have_raced && self.attempts.values().any(is_sibling)
    }

    /// Adds the node's pods of some waves to those that must go.
    fn enlist(&mut self, context: &Context<'_>, is_wanted: impl Fn(Wave) -> bool) {
        let (judge, storage) = (context.judge, context.judge.cluster.storage());
        for pod in judge.residents(context.view) {
            if self.attempts.contains_key(&pod.uid)
                || !is_wanted(Wave::of(pod))
                || !Self::may_take(pod, context)
                || self.is_a_replacement(pod, context)
            {
                continue;
            }
            self.attempts.insert(pod.uid.clone(), Attempt::new(pod, judge.now.instant));
            self.expects_pods_back |= Wave::of(pod) != Wave::Daemons
                && pod.shape.rules.nodes.blocking_taint(context.view).is_none();
            for key in pod.shape.rules.volumes.iter().filter_map(|volume| pod.claim_key(volume)) {
                self.has_claims = true;
                self.volumes.extend(storage.claim(&key).and_then(|claim| claim.volume.clone()));
            }
        }
    }

    fn timetable(&mut self, context: &Context<'_>) -> Option<Timetable> {
        let (deadline, judge) = (self.deadline()?, context.judge);
        let pods = judge
            .residents(context.view)
            .map(|pod| &**pod)
            .filter(|pod| Self::may_take(pod, context));
        let reserve = context.config.notices.system_grace;
        Some(
            self.timetable
                .get_or_insert_with(|| Timetable::new(pods, reserve, judge.now.instant, deadline))
                .clone(),
        )
    }

    /// Presses the pods of the waves up to `last`. Returns those that are still there, and when to
    /// come back.
    fn press(
        &mut self,
        last: Wave,
        context: &Context<'_>,
        outbox: &mut Outbox<'_>,
    ) -> (Vec<Uid>, Option<Instant>) {
        let (judge, timetable) = (context.judge, self.timetable(context));
        let (mut left, mut wake) = (Vec::new(), None);
        for (uid, attempt) in self.attempts.iter_mut().filter(|(_, attempt)| attempt.wave <= last) {
            let pod =
                judge.cluster.pod(uid).filter(|pod| pod.host().is_some() && !judge.is_overdue(pod));
            let Some(pod) = pod else { continue };
            left.push(uid.clone());
            let runs_on = self.lets_pods_finish && judge.should_run_on(pod);
            let next = if pod.terminating {
                pod.grace_ends.map(|end| judge.now.instant + (end - judge.now.wall) + OVERDUE_AFTER)
            } else if timetable.is_none()
                && (context.gives_way || runs_on || judge.objection(pod, false).is_some())
            {
                None
            } else {
                let own = pod.shape.rules.eviction.grace;
                let grace = match &timetable {
                    Some(table) => {
                        table.longest_grace(attempt.wave).map_or(own, |cap| own.min(cap))
                    }
                    None => whole_grace(pod, context),
                };
                let end = timetable
                    .as_ref()
                    .map(|timetable| timetable.end_of(last).min(timetable.end_of(attempt.wave)));
                let allowance = Allowance { grace, end, runs_on };
                attempt.press((pod, allowance), &self.reason, context, outbox)
            };
            wake = wake.into_iter().chain(next).min();
        }
        (left, wake)
    }

    fn evict(&mut self, wave: Wave, context: &Context<'_>, outbox: &mut Outbox<'_>) -> Turn {
        let now = context.judge.now.instant;
        if self.manner == Manner::Voluntary && context.gives_way {
            self.since = now;
        }
        if now <= self.opened + LATECOMERS_WITHIN {
            self.enlist(context, |wave| wave != Wave::Daemons);
        }
        if self.manner == Manner::Lenient {
            return Turn::Wait(self.press(Wave::System, context, outbox).1);
        }
        let next = match wave {
            Wave::Regular => Stage::Evicting(Wave::System),
            Wave::System => Stage::Detaching,
            Wave::Daemons => Stage::Finished,
        };
        let (left, wake) = self.press(wave, context, outbox);
        let pressed = self.attempts.values().filter(|attempt| attempt.wave <= wave).count();
        let gone = (pressed - left.len()) as u32;
        if self.manner == Manner::Voluntary && wave != Wave::Daemons && gone > self.gone {
            (self.gone, self.since) = (gone, now);
        }
        let limit = match self.timetable(context) {
            _ if left.is_empty() => return Turn::Enter(next),
            Some(timetable) if wave != Wave::Daemons => timetable.end_of(wave),
            _ if wave == Wave::Daemons
                && left.iter().all(|uid| self.attempts[uid].wave == wave) =>
            {
                let pods = left.iter().filter_map(|uid| context.judge.cluster.pod(uid));
                let graces = pods.map(|pod| whole_grace(pod, context) + OVERDUE_AFTER);
                let graces = graces.filter(|_| self.deadline().is_none());
                self.since + graces.fold(DAEMON_TIMEOUT, Span::max)
            }
            Some(timetable) => timetable.end_of(wave),
            None => match self.time_limit(&left, context) {
                Ok(limit) => limit,
                Err(failure) => return failure,
            },
        };
        Turn::at(
            if now >= limit { limit } else { wake.map_or(limit, |wake| wake.min(limit)) },
            now,
            next,
        )
    }

    /// When a voluntary drain gives up on the pods that are `left`; the error if that is now.
    /// A budget lets pods go one after another, so the time for a refused pod runs only while no
    /// other is terminating, and starts again whenever one has gone.
    fn time_limit(&self, left: &[Uid], context: &Context<'_>) -> Result<Instant, Turn> {
        let (judge, timeout) = (context.judge, context.config.removal.eviction_timeout);
        let timeout = match self.has_progressed() {
            true => Span::from_millis(timeout.millis().saturating_mul(TIMEOUTS_FOR_A_REPLACEMENT)),
            false => timeout,
        };
        let pods = left.iter().filter_map(|uid| judge.cluster.pod(uid).zip(self.attempts.get(uid)));
        let is_going =
            |pod: &Pod, attempt: &Attempt| pod.terminating || attempt.state == State::Accepted;
        let is_any_going = pods.clone().any(|(pod, attempt)| is_going(pod, attempt));
        let mut limit = None;
        for (pod, attempt) in pods {
            let fail = |verdict, cause: &str| {
                Err(Turn::Fail(verdict, format!("pod {} {cause}", attempt.pod).into()))
            };
            if is_going(pod, attempt) {
                let asked_to_end = attempt.since.max(self.since) + whole_grace(pod, context);
                let ends = pod.grace_ends.map_or(asked_to_end, |end| judge.now.instant_at(end));
                if judge.now.instant >= ends + OVERDUE_AFTER + timeout {
                    return fail(Verdict::FailedToEvict, "is still terminating");
                }
                earlier(&mut limit, ends + OVERDUE_AFTER + timeout);
            } else if let Some(cause) = judge.objection(pod, false) {
                return fail(Verdict::Abandoned, &format!("blocks the drain: {cause}"));
            } else if attempt.state == State::Refused
                || (!is_any_going && judge.now.instant >= self.since + timeout)
            {
                let cause = attempt.refusal.as_deref().unwrap_or("there was no answer");
                return fail(Verdict::FailedToEvict, &format!("was not evicted: {cause}"));
            }
        }
        Ok(limit.unwrap_or(self.since + timeout))
    }

    /// Ending a machine with a volume attached keeps that volume from its next node for minutes.
    fn await_detachment(&mut self, context: &Context<'_>, outbox: &mut Outbox<'_>) -> Turn {
        let (node, next) = (context.view.node(), Stage::Evicting(Wave::Daemons));
        let is_attached = match context.config.agent {
            // It sees no VolumeAttachments, which cannot be watched by node.
            Some(_) => self.has_claims && node.has_attachments,
            None => self
                .volumes
                .iter()
                .any(|volume| context.judge.cluster.storage().is_attached(volume, &node.name)),
        };
        if !is_attached {
            return Turn::Enter(next);
        }
        let timeout = self.since + context.config.removal.detach_timeout;
        let limit = self
            .timetable(context)
            .map_or(timeout, |table| table.end_of(Wave::System).min(timeout));
        let wake = self.press(Wave::System, context, outbox).1.filter(|&wake| wake < limit);
        Turn::at(wake.unwrap_or(limit), context.judge.now.instant, next)
    }
}

/// What a pod gets in a drain that has no deadline.
fn whole_grace(pod: &Pod, context: &Context<'_>) -> Span {
    let own = pod.shape.rules.eviction.grace;
    context.config.removal.max_grace.map_or(own, |cap| own.min(cap))
}
