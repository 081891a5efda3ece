//! One drain: wait for the taint, let racing bindings land, evict the workloads, wait for their
//! volumes to detach, and evict the daemons.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::vec::Vec;

use serde::Serialize;

use super::Context;
use super::eviction::{Allowance, Attempt, State};
use super::waves::{Timetable, Wave};
use crate::checkpoint::{self, stored_as};
use crate::model::{Name, OwnerKind, Pod, Uid};
use crate::time::earlier;
use crate::view::OVERDUE_AFTER;
use crate::{Cluster, Decision, Instant, Outcome, Reason, Span, Verdict};

/// This long after the taint is seen, any binding that raced it has been seen too.
const SETTLING: Span = Span::from_secs(5);
const TAINT_TIMEOUT: Span = Span::from_secs(60);
/// Under a termination notice, a few seconds matter more than a pod that is bound too late.
const TAINT_TIMEOUT_UNDER_NOTICE: Span = Span::from_secs(1);
/// Pods that come later than this tolerate the taint, and their replacements would too.
const LATE_PODS_WITHIN: Span = Span::from_secs(10);
/// Daemons are evicted as a courtesy. A drain waits this long for them, or with no deadline for
/// their grace period if that is longer.
const DAEMON_TIMEOUT: Span = Span::from_secs(60);

/// A budget allows the next eviction only once the last pod's replacement is Ready. So when a pod has
/// gone, a refusal may last this many times `eviction_timeout`.
const TIMEOUTS_FOR_A_REPLACEMENT: i64 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Drain {
    /// Explains each of the drain's evictions.
    pub reason: Reason,
    mode: DrainMode,
    /// The key of the taint that must be seen first.
    taint: Option<Name>,
    stage: Stage,
    /// When `stage` began.
    since: Instant,
    /// When the first pod could be asked to leave.
    evicting_since: Instant,
    timetable: Option<Timetable>,
    attempts: BTreeMap<Uid, Attempt>,
    /// The PersistentVolumes of the pods that were asked to leave.
    volumes: BTreeSet<Name>,
    has_claims: bool,
    /// When the next step is due, if no event brings it sooner.
    pub next_step: Option<Instant>,
    /// The termination notice left so much time that Jobs and protected pods get the chance to finish.
    pub lets_pods_finish: bool,
    /// How many of the pods in `attempts` have gone.
    gone: u32,
    /// One of those pods tolerates the node's taints, so its replacement may land there at any moment.
    pub expects_pods_back: bool,
}
stored_as!(struct Drain => checkpoint::executor::Drain {
    reason, mode, taint, stage, since, evicting_since, timetable, attempts, volumes, has_claims,
    next_step, lets_pods_finish, gone, expects_pods_back,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DrainMode {
    /// The drain fails rather than override a disruption budget or an annotation.
    Voluntary,
    /// The drain evicts the pods that may be evicted, leaves the others and the daemons, and never ends.
    Lenient,
    /// The drain overrides disruption budgets and annotations, and is over by this deadline.
    Forced(Instant),
}
stored_as!(enum DrainMode => checkpoint::executor::DrainMode { Voluntary, Lenient, Forced(value) });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Tainting,
    Settling,
    Evicting(Wave),
    Detaching,
    Finished,
}
stored_as!(enum Stage => checkpoint::executor::Stage {
    Tainting, Settling, Evicting(value), Detaching, Finished,
});

pub(crate) enum Progress {
    Underway,
    Finished,
    Failed(Verdict, Name),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PodResult {
    /// `namespace/name`.
    pub pod: Name,
    /// The pod was still there at the end.
    pub timed_out: bool,
    pub error: Option<Name>,
}
stored_as!(struct PodResult => checkpoint::executor::PodResult { pod, timed_out, error });

/// What one look at a stage came to.
enum StageResult {
    Enter(Stage),
    Wait(Option<Instant>),
    Fail(Verdict, Name),
}

impl StageResult {
    fn at(moment: Instant, now: Instant, next: Stage) -> Self {
        if now >= moment { Self::Enter(next) } else { Self::Wait(Some(moment)) }
    }
}

impl Drain {
    pub(crate) fn new(reason: Reason, mode: DrainMode, taint: Option<Name>, now: Instant) -> Self {
        Self {
            reason,
            mode,
            taint,
            stage: Stage::Tainting,
            since: now,
            evicting_since: now,
            timetable: None,
            attempts: BTreeMap::new(),
            volumes: BTreeSet::new(),
            has_claims: false,
            next_step: None,
            lets_pods_finish: false,
            gone: 0,
            expects_pods_back: false,
        }
    }

    /// For a drain that another process began, whose evicted pods are not known.
    pub(crate) fn await_volumes(&mut self, volumes: BTreeSet<Name>) {
        self.volumes.extend(volumes);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        if let DrainMode::Forced(deadline) = self.mode { Some(deadline) } else { None }
    }

    /// Gives the drain a deadline, in place of any that it has.
    pub(crate) fn force(&mut self, reason: Reason, deadline: Instant) {
        (self.reason, self.mode, self.timetable) = (reason, DrainMode::Forced(deadline), None);
    }

    /// Whether the deadline passed while the engine was not running, before any pod was evicted.
    pub(crate) fn missed_its_deadline(&self, now: Instant) -> bool {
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
        if let Some(attempt) = self.attempts.get_mut(pod) {
            attempt.answered(outcome, now);
        }
    }

    /// For each workload that was asked to leave.
    pub(crate) fn pod_results(&self, cluster: &Cluster) -> BTreeMap<Uid, PodResult> {
        let is_there = |uid: &Uid| cluster.pod(uid).is_some_and(|pod| pod.host().is_some());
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

    pub(super) fn step(&mut self, context: &Context<'_>, requests: &mut Vec<Decision>) -> Progress {
        let now = context.rules.now.instant;
        self.next_step = None;
        loop {
            let result = match self.stage {
                Stage::Finished => return Progress::Finished,
                _ if self.deadline().is_some_and(|deadline| now >= deadline) => {
                    StageResult::Enter(Stage::Finished)
                }
                Stage::Tainting => self.await_taint(context),
                Stage::Settling => self.settle(context),
                Stage::Evicting(wave) => self.evict(wave, context, requests),
                Stage::Detaching => self.await_detachment(context, requests),
            };
            match result {
                StageResult::Enter(stage) => {
                    (self.stage, self.since) = (stage, now);
                    if stage == Stage::Evicting(Wave::Daemons) {
                        self.add_pods(context, |wave| wave == Wave::Daemons);
                    }
                }
                StageResult::Wait(moment) => {
                    self.next_step = moment.into_iter().chain(self.deadline()).min();
                    return Progress::Underway;
                }
                StageResult::Fail(verdict, cause) => return Progress::Failed(verdict, cause),
            }
        }
    }

    fn is_under_notice(&self, context: &Context<'_>) -> bool {
        context.config.agent.is_some() && self.deadline().is_some()
    }

    fn await_taint(&mut self, context: &Context<'_>) -> StageResult {
        let now = context.rules.now.instant;
        if self.taint.as_ref().is_none_or(|key| context.view.node().taint(key).is_some()) {
            return StageResult::Enter(Stage::Settling);
        }
        let timeout =
            if self.is_under_notice(context) { TAINT_TIMEOUT_UNDER_NOTICE } else { TAINT_TIMEOUT };
        match (now >= self.since + timeout, self.mode) {
            (false, _) => StageResult::Wait(Some(self.since + timeout)),
            (true, DrainMode::Voluntary) => {
                StageResult::Fail(Verdict::FailedToMark, "its taint never took effect".into())
            }
            (true, _) => {
                self.taint = None;
                StageResult::Enter(Stage::Settling)
            }
        }
    }

    fn settle(&mut self, context: &Context<'_>) -> StageResult {
        let now = context.rules.now.instant;
        if !self.is_under_notice(context) && now < self.since + SETTLING {
            return StageResult::Wait(Some(self.since + SETTLING));
        }
        if self.mode == DrainMode::Voluntary
            && let Some(blocked) = context.rules.first_blocker(context.view)
        {
            return StageResult::Fail(Verdict::Abandoned, format!("{blocked}").into());
        }
        self.evicting_since = now;
        StageResult::Enter(Stage::Evicting(Wave::Regular))
    }

    fn may_evict(pod: &Pod, context: &Context<'_>) -> bool {
        let is_spared = context
            .config
            .agent
            .as_ref()
            .is_some_and(|agent| agent.spared.contains(&pod.full_name()));
        let stays = Wave::of(pod) == Wave::Daemons && pod.shape.rules.eviction.stays_to_the_end;
        !(pod.is_owned_by(OwnerKind::Node) || is_spared || stays)
    }

    /// Whether the pod seems to have come in place of one that was evicted, as its own
    /// replacement would.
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
    fn add_pods(&mut self, context: &Context<'_>, is_wanted: impl Fn(Wave) -> bool) {
        let (rules, storage) = (context.rules, context.rules.cluster.storage());
        for pod in rules.pods_on(context.view) {
            if self.attempts.contains_key(&pod.uid)
                || !is_wanted(Wave::of(pod))
                || !Self::may_evict(pod, context)
                || self.is_a_replacement(pod, context)
            {
                continue;
            }
            self.attempts.insert(pod.uid.clone(), Attempt::new(pod, rules.now.instant));
            self.expects_pods_back |= Wave::of(pod) != Wave::Daemons
                && pod.shape.rules.nodes.blocking_taint(context.view).is_none();
            for key in pod.shape.rules.volumes.iter().filter_map(|volume| pod.claim_key(volume)) {
                self.has_claims = true;
                self.volumes.extend(storage.claim(&key).and_then(|claim| claim.volume.clone()));
            }
        }
    }

    fn timetable(&mut self, context: &Context<'_>) -> Option<Timetable> {
        let (deadline, rules) = (self.deadline()?, context.rules);
        let pods = rules
            .pods_on(context.view)
            .map(|pod| &**pod)
            .filter(|pod| Self::may_evict(pod, context));
        let reserve = context.config.notices.system_grace;
        Some(
            self.timetable
                .get_or_insert_with(|| Timetable::new(pods, reserve, rules.now.instant, deadline))
                .clone(),
        )
    }

    /// Advances the evictions of the waves up to `last`. Returns the pods that are still there, and
    /// when the next step is due.
    fn advance_evictions(
        &mut self,
        last: Wave,
        context: &Context<'_>,
        requests: &mut Vec<Decision>,
    ) -> (Vec<Uid>, Option<Instant>) {
        let (rules, timetable) = (context.rules, self.timetable(context));
        let (mut left, mut wake) = (Vec::new(), None);
        for (uid, attempt) in self.attempts.iter_mut().filter(|(_, attempt)| attempt.wave <= last) {
            let pod =
                rules.cluster.pod(uid).filter(|pod| pod.host().is_some() && !rules.is_overdue(pod));
            let Some(pod) = pod else { continue };
            left.push(uid.clone());
            let is_left_to_finish = self.lets_pods_finish && rules.should_be_left_to_finish(pod);
            let next = if pod.terminating {
                pod.grace_ends.map(|end| rules.now.instant + (end - rules.now.wall) + OVERDUE_AFTER)
            } else if timetable.is_none()
                && (context.yields_to_interruptions
                    || is_left_to_finish
                    || rules.objection(pod, false).is_some())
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
                let allowance = Allowance { grace, end, is_left_to_finish };
                attempt.advance(pod, allowance, &self.reason, context, requests)
            };
            wake = wake.into_iter().chain(next).min();
        }
        (left, wake)
    }

    fn evict(
        &mut self,
        wave: Wave,
        context: &Context<'_>,
        requests: &mut Vec<Decision>,
    ) -> StageResult {
        let now = context.rules.now.instant;
        if self.mode == DrainMode::Voluntary && context.yields_to_interruptions {
            self.since = now;
        }
        if now <= self.evicting_since + LATE_PODS_WITHIN {
            self.add_pods(context, |wave| wave != Wave::Daemons);
        }
        if self.mode == DrainMode::Lenient {
            return StageResult::Wait(self.advance_evictions(Wave::System, context, requests).1);
        }
        let next = match wave {
            Wave::Regular => Stage::Evicting(Wave::System),
            Wave::System => Stage::Detaching,
            Wave::Daemons => Stage::Finished,
        };
        let (left, wake) = self.advance_evictions(wave, context, requests);
        let asked = self.attempts.values().filter(|attempt| attempt.wave <= wave).count();
        let gone = (asked - left.len()) as u32;
        if self.mode == DrainMode::Voluntary && wave != Wave::Daemons && gone > self.gone {
            (self.gone, self.since) = (gone, now);
        }
        let limit = match self.timetable(context) {
            _ if left.is_empty() => return StageResult::Enter(next),
            Some(timetable) if wave != Wave::Daemons => timetable.end_of(wave),
            _ if wave == Wave::Daemons
                && left.iter().all(|uid| self.attempts[uid].wave == wave) =>
            {
                let pods = left.iter().filter_map(|uid| context.rules.cluster.pod(uid));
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
        StageResult::at(
            if now >= limit { limit } else { wake.map_or(limit, |wake| wake.min(limit)) },
            now,
            next,
        )
    }

    /// When a voluntary drain gives up on the pods that are `left`; the error if that is now.
    /// A budget lets pods go one after another, so the time for a refused pod runs only while no
    /// other is terminating, and starts again whenever one has gone.
    fn time_limit(&self, left: &[Uid], context: &Context<'_>) -> Result<Instant, StageResult> {
        let (rules, timeout) = (context.rules, context.config.removal.eviction_timeout);
        let timeout = match self.has_progressed() {
            true => Span::from_millis(timeout.millis().saturating_mul(TIMEOUTS_FOR_A_REPLACEMENT)),
            false => timeout,
        };
        let pods = left.iter().filter_map(|uid| rules.cluster.pod(uid).zip(self.attempts.get(uid)));
        let is_leaving =
            |pod: &Pod, attempt: &Attempt| pod.terminating || attempt.state == State::Accepted;
        let is_any_leaving = pods.clone().any(|(pod, attempt)| is_leaving(pod, attempt));
        let mut limit = None;
        for (pod, attempt) in pods {
            let fail = |verdict, cause: &str| {
                Err(StageResult::Fail(verdict, format!("pod {} {cause}", attempt.pod).into()))
            };
            if is_leaving(pod, attempt) {
                let asked_to_end = attempt.since.max(self.since) + whole_grace(pod, context);
                let ends = pod.grace_ends.map_or(asked_to_end, |end| rules.now.instant_at(end));
                if rules.now.instant >= ends + OVERDUE_AFTER + timeout {
                    return fail(Verdict::FailedToEvict, "is still terminating");
                }
                earlier(&mut limit, ends + OVERDUE_AFTER + timeout);
            } else if let Some(cause) = rules.objection(pod, false) {
                return fail(Verdict::Abandoned, &format!("blocks the drain: {cause}"));
            } else if attempt.state == State::Refused
                || (!is_any_leaving && rules.now.instant >= self.since + timeout)
            {
                let cause = attempt.refusal.as_deref().unwrap_or("there was no answer");
                return fail(Verdict::FailedToEvict, &format!("was not evicted: {cause}"));
            }
        }
        Ok(limit.unwrap_or(self.since + timeout))
    }

    /// Terminating a machine with a volume attached keeps that volume from its next node for minutes.
    fn await_detachment(
        &mut self,
        context: &Context<'_>,
        requests: &mut Vec<Decision>,
    ) -> StageResult {
        let (node, next) = (context.view.node(), Stage::Evicting(Wave::Daemons));
        let is_attached = match context.config.agent {
            // An agent sees no VolumeAttachments, which cannot be watched by node.
            Some(_) => self.has_claims && node.has_attachments,
            None => self
                .volumes
                .iter()
                .any(|volume| context.rules.cluster.storage().is_attached(volume, &node.name)),
        };
        if !is_attached {
            return StageResult::Enter(next);
        }
        let timeout = self.since + context.config.removal.detach_timeout;
        let limit = self
            .timetable(context)
            .map_or(timeout, |table| table.end_of(Wave::System).min(timeout));
        let wake =
            self.advance_evictions(Wave::System, context, requests).1.filter(|&wake| wake < limit);
        StageResult::at(wake.unwrap_or(limit), context.rules.now.instant, next)
    }
}

/// The grace period that a pod gets in a drain that has no deadline.
fn whole_grace(pod: &Pod, context: &Context<'_>) -> Span {
    let own = pod.shape.rules.eviction.grace;
    context.config.removal.max_grace.map_or(own, |cap| own.min(cap))
}
