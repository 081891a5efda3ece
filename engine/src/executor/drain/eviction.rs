//! Getting one pod to leave: evict it, try again, and in the end delete it.

use alloc::vec::Vec;

use super::Context;
use super::waves::Wave;
use crate::checkpoint::{self, stored_as};
use crate::model::{Name, Owner, Pod};
use crate::{Action, Decision, Eviction, Instant, Outcome, Purpose, Reason, Span};

const RETRY_AFTER: Span = Span::from_secs(10);
const RETRY_DELETION_AFTER: Span = Span::from_secs(1);
/// How long an answer is waited for before the eviction is repeated.
const ANSWER_TIMEOUT: Span = Span::from_secs(40);
/// How long an answer is waited for before the pod is deleted, once its time is up.
const LAST_ANSWER_TIMEOUT: Span = Span::from_secs(2);
/// The time for a deletion to reach the kubelet.
const MARGIN: Span = Span::from_secs(1);
/// The time for the answer to an eviction that was put off for as long as it could be.
const TIME_TO_ASK: Span = Span::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Attempt {
    /// `namespace/name`.
    pub pod: Name,
    pub wave: Wave,
    pub state: State,
    /// When `state` began. For an accepted eviction, when it was asked for.
    pub since: Instant,
    /// The last refusal.
    pub refusal: Option<Name>,
    is_deleting: bool,
    pub owner: Option<Owner>,
}
stored_as!(struct Attempt => checkpoint::executor::Attempt {
    pod, wave, state, since, refusal, is_deleting, owner,
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    Asked,
    Deferred,
    /// The eviction was refused for a cause that will not pass.
    Refused,
    Accepted,
}
stored_as!(enum State => checkpoint::executor::State {
    Waiting, Asked, Deferred, Refused, Accepted,
});

/// How long a pod may take.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub grace: Span,
    /// By then the pod must be gone, whatever its budget says.
    pub end: Option<Instant>,
    /// The pod is left running until only its grace period remains before `end`.
    pub is_left_to_finish: bool,
}

impl Attempt {
    pub(super) fn new(pod: &Pod, now: Instant) -> Self {
        Self {
            pod: pod.full_name(),
            wave: Wave::of(pod),
            state: State::Waiting,
            since: now,
            refusal: None,
            is_deleting: false,
            owner: pod.owner.clone(),
        }
    }

    pub(super) fn answered(&mut self, outcome: &Outcome, now: Instant) {
        match outcome {
            _ if self.state == State::Accepted => {}
            Outcome::Done => (self.state, self.refusal) = (State::Accepted, None),
            Outcome::Deferred(cause) | Outcome::Unknown(cause) => {
                self.record_refusal(State::Deferred, cause.clone(), now)
            }
            Outcome::Failed(cause) => self.record_refusal(State::Refused, cause.clone(), now),
        }
    }

    fn record_refusal(&mut self, state: State, cause: Name, now: Instant) {
        self.state = state;
        self.since = now;
        self.refusal = Some(cause);
    }

    /// When to evict next, and when to delete instead.
    fn schedule(&self, allowance: Allowance) -> (Option<Instant>, Option<Instant>) {
        let latest_start = allowance.end.map(|end| end - allowance.grace - MARGIN);
        let (retry, pause) = match self.state {
            State::Accepted => return (None, None),
            State::Waiting => {
                let latest =
                    latest_start.filter(|_| allowance.is_left_to_finish).map(|at| at - TIME_TO_ASK);
                return (latest.max(Some(self.since)), None);
            }
            State::Asked => (ANSWER_TIMEOUT, LAST_ANSWER_TIMEOUT),
            State::Deferred | State::Refused if self.is_deleting => {
                (RETRY_AFTER, RETRY_DELETION_AFTER)
            }
            State::Deferred | State::Refused => (RETRY_AFTER, Span::ZERO),
        };
        (
            Some(self.since + retry),
            latest_start.map(|latest_start| latest_start.max(self.since + pause)),
        )
    }

    /// Does what is due, and returns when the next step is.
    pub(super) fn advance(
        &mut self,
        pod: &Pod,
        allowance: Allowance,
        reason: &Reason,
        context: &Context<'_>,
        requests: &mut Vec<Decision>,
    ) -> Option<Instant> {
        let now = context.rules.now.instant;
        let (evict_at, delete_at) = self.schedule(allowance);
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if is_due(evict_at) || is_due(delete_at) {
            let held = context
                .rules
                .budget_reserved_for_interruptions(pod)
                .filter(|_| allowance.end.is_none());
            match held {
                Some(cause) => self.record_refusal(State::Deferred, cause, now),
                None => {
                    self.is_deleting |= is_due(delete_at);
                    self.request(pod, allowance, reason, context, requests);
                }
            }
        }
        let (evict_at, delete_at) = self.schedule(allowance);
        evict_at.into_iter().chain(delete_at).min()
    }

    fn request(
        &mut self,
        pod: &Pod,
        allowance: Allowance,
        reason: &Reason,
        context: &Context<'_>,
        requests: &mut Vec<Decision>,
    ) {
        let now = context.rules.now.instant;
        let left_ms = allowance.end.map_or(allowance.grace, |end| (end - now).max(Span::ZERO));
        // With a grace period of 0, the object would go while its containers still run.
        let seconds = (allowance.grace.min(left_ms).millis() / 1000).max(1);
        let eviction = Eviction::new(
            pod,
            context.view.node().name.clone(),
            u32::try_from(seconds).unwrap_or(u32::MAX),
        );
        let (action, reason) = match self.is_deleting {
            true => {
                let cause = self.refusal.clone().unwrap_or_else(|| "there was no answer".into());
                (Action::DeletePod(eviction), Reason::EvictionRefused { cause, left_ms })
            }
            false => (Action::Evict(eviction), reason.clone()),
        };
        let is_urgent = self.is_deleting || context.config.agent.is_some();
        let purpose = if is_urgent { Purpose::Urgent } else { Purpose::Routine };
        requests.push(Decision::new(context.group.cloned(), action, reason).with_purpose(purpose));
        self.state = State::Asked;
        self.since = now;
    }
}
