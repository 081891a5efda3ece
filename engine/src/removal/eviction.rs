//! Getting one pod to leave: evict it, try again, and in the end delete it.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::drain::Context;
use super::waves::Wave;
use crate::model::{Name, Owner, Pod};
use crate::requests::Requests;
use crate::{Action, Decision, Eviction, Instant, Outcome, Reason, Span};

const RETRY_AFTER: Span = Span::from_secs(10);
const RETRY_DELETION_AFTER: Span = Span::from_secs(1);
/// How long an answer is waited for, when there is time and when there is none.
const PATIENCE: Span = Span::from_secs(40);
const PATIENCE_AT_THE_END: Span = Span::from_secs(2);
/// For a deletion to reach the kubelet.
const MARGIN: Span = Span::from_secs(1);
/// For the answer to an eviction that was put off for as long as it could be.
const TIME_TO_ASK: Span = Span::from_secs(4);

pub(super) struct Outbox<'a> {
    pub requests: &'a mut Requests,
    pub decisions: &'a mut Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum State {
    Waiting,
    Asked,
    Deferred,
    /// Waiting will not help.
    Refused,
    Accepted,
}

/// How long a pod may take.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub grace: Span,
    /// By then it must be gone, whatever its budget says.
    pub end: Option<Instant>,
    /// It is left running until only its grace period remains before `end`.
    pub runs_on: bool,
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
                self.turned_down(State::Deferred, cause.clone(), now)
            }
            Outcome::Failed(cause) => self.turned_down(State::Refused, cause.clone(), now),
        }
    }

    fn turned_down(&mut self, state: State, cause: Name, now: Instant) {
        (self.state, self.since, self.refusal) = (state, now, Some(cause));
    }

    /// When to evict next, and when to delete instead.
    fn schedule(&self, allowance: Allowance) -> (Option<Instant>, Option<Instant>) {
        let last_call = allowance.end.map(|end| end - allowance.grace - MARGIN);
        let (retry, pause) = match self.state {
            State::Accepted => return (None, None),
            State::Waiting => {
                let latest = last_call.filter(|_| allowance.runs_on).map(|at| at - TIME_TO_ASK);
                return (latest.max(Some(self.since)), None);
            }
            State::Asked => (PATIENCE, PATIENCE_AT_THE_END),
            State::Deferred | State::Refused if self.is_deleting => {
                (RETRY_AFTER, RETRY_DELETION_AFTER)
            }
            State::Deferred | State::Refused => (RETRY_AFTER, Span::ZERO),
        };
        (Some(self.since + retry), last_call.map(|last_call| last_call.max(self.since + pause)))
    }

    /// Does what is due, and returns when to come back.
    pub(super) fn press(
        &mut self,
        (pod, allowance): (&Pod, Allowance),
        reason: &Reason,
        context: &Context<'_>,
        outbox: &mut Outbox<'_>,
    ) -> Option<Instant> {
        let now = context.judge.now.instant;
        let (evict_at, delete_at) = self.schedule(allowance);
        let is_due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if is_due(evict_at) || is_due(delete_at) {
            let held = context.judge.kept_for_doomed_pods(pod).filter(|_| allowance.end.is_none());
            match held {
                Some(cause) => self.turned_down(State::Deferred, cause, now),
                None => {
                    self.is_deleting |= is_due(delete_at);
                    self.ask(pod, allowance, reason, context, outbox);
                }
            }
        }
        let (evict_at, delete_at) = self.schedule(allowance);
        evict_at.into_iter().chain(delete_at).min()
    }

    fn ask(
        &mut self,
        pod: &Pod,
        allowance: Allowance,
        reason: &Reason,
        context: &Context<'_>,
        outbox: &mut Outbox<'_>,
    ) {
        let now = context.judge.now.instant;
        let left_ms = allowance.end.map_or(allowance.grace, |end| (end - now).max(Span::ZERO));
        // With 0 the object would go while its containers still run.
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
        let mut decision = Decision { id: None, group: context.group.cloned(), action, reason };
        outbox.requests.issue(&mut decision, now);
        outbox.decisions.push(decision);
        (self.state, self.since) = (State::Asked, now);
    }
}
