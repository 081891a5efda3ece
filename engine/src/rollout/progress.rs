//! A rollout's progress: which revision is active, which is the canary, and which has failed.

use alloc::collections::BTreeMap;

use crate::checkpoint::{self, stored_as};
use crate::model::{Condition, Daemon, DaemonPod, DaemonStatus, Name, Pod, Revision, Stage, Uid};
use crate::{Instant, Now, Span, Step, WallTime};

/// How long a failed revision is kept. If its template is applied again within this time, it is
/// rolled back at once.
pub(super) const FAILURE_RETENTION: Span = Span::from_secs(2 * 60);
/// What precedes the cause of a failure in `status.reason`.
pub(super) const FAILURE_PREFIX: &str = "CanaryFailed: ";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub active: Option<Name>,
    /// When slow start began. `None` while the rollout is paused or frozen.
    pub active_since: Option<Instant>,
    pub canary: Option<Canary>,
    /// The last canary failure, which is kept until another template is tried.
    pub failure: Option<Failure>,
    /// When the latest rollout began.
    pub began: Instant,
    pub is_complete: bool,
}
stored_as!(struct Progress => checkpoint::rollout::Progress {
    active, active_since, canary, failure, began, is_complete,
});

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Failure {
    pub revision: Name,
    pub cause: Name,
    pub detail: Name,
    pub at: Instant,
    /// The spec has been reverted to the active template.
    pub is_reverted: bool,
}
stored_as!(struct Failure => checkpoint::rollout::Failure {
    revision, cause, detail, at, is_reverted,
});

impl Failure {
    pub(super) fn step(&self) -> Step {
        let Self { revision, cause, detail, .. } = self.clone();
        Step::CanaryFailed { revision, cause, detail }
    }
}

impl Progress {
    /// Reads the progress back from the statuses, whichever controller wrote them.
    pub(super) fn read(daemon: &Daemon, revisions: &[&Revision], now: Now) -> Self {
        let status = &daemon.status;
        let named = |name: &Option<Name>| {
            revisions.iter().find(|revision| Some(&revision.meta.name) == name.as_ref())
        };
        let active = named(&status.active)
            .or_else(|| revisions.iter().rfind(|revision| revision.status.role == "active"));
        let since = |condition: &Condition| now.instant_of(condition.changed);
        let stage = status.stage();
        let complete = status.conditions.get(Condition::COMPLETE);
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
                is_reverted: true,
                ..Failure::default()
            }),
            began: complete.filter(|complete| !complete.is_true).map_or(now.instant, since),
            is_complete: matches!(stage, Some(Stage::Complete | Stage::RolledBack)),
        }
    }
}

/// A condition's reason, such as `OOMKilled`, and its message.
pub(super) type Finding = (Name, Name);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Canary {
    pub revision: Name,
    pub began: Instant,
    /// How many nodes the daemon had when the canary began. A percentage of replicas refers to
    /// this.
    pub base: u32,
    pub nodes: BTreeMap<Name, Option<CanaryPod>>,
    pub pause: Option<(Finding, Instant)>,
    /// Time before this does not count towards the canary's duration, because a new process cannot
    /// know how much of it was paused.
    pub counts_from: Option<Instant>,
    /// The first and the latest pod restart that was observed.
    pub restarts: Option<(WallTime, WallTime)>,
    pub last_restart: Option<Instant>,
    pub cannot_start: Option<Finding>,
    /// False until this process has observed the pods once. Until then it must trust their
    /// timestamps.
    pub has_observed_pods: bool,
}
stored_as!(struct Canary => checkpoint::rollout::Canary {
    revision, began, base, nodes, pause, counts_from, restarts, last_restart, cannot_start,
    has_observed_pods,
});

/// The new revision's pod on a canary node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct CanaryPod {
    pod: Uid,
    pub started: Instant,
    /// The restart count and the Ready condition's transition time. A change in either shows that
    /// the pod was not Ready at some time between two reconciles.
    readiness: (u32, Option<WallTime>),
    /// Moved forward by the length of each pause.
    pub ready_since: Option<Instant>,
}
stored_as!(struct CanaryPod => checkpoint::rollout::CanaryPod {
    pod, started, readiness, ready_since,
});

impl Canary {
    pub(super) fn read(status: &DaemonStatus, revision: &Revision, now: Now) -> Self {
        let conditions = &revision.status.conditions;
        let since = |condition: &Condition| now.instant_of(condition.changed);
        let pause = conditions.get(Condition::CANARY_PAUSED);
        let restarts = conditions.get(Condition::RESTARTING).map(|c| (c.changed, c.updated));
        Self {
            revision: revision.meta.name.clone(),
            began: conditions.holding(Condition::CANARY).map_or(now.instant, since),
            base: status.counts.desired,
            nodes: status.canary_nodes.iter().map(|node| (node.clone(), None)).collect(),
            pause: pause
                .filter(|c| c.is_true)
                .map(|c| ((c.reason.clone(), c.message.clone()), since(c))),
            counts_from: pause.map(since),
            restarts,
            last_restart: restarts.map(|(_, last)| now.instant_of(last)),
            cannot_start: None,
            has_observed_pods: false,
        }
    }

    /// Records the state of a node's canary pod. `interval` is the longest that a change can wait for a
    /// reconcile.
    pub(super) fn observe(
        &mut self,
        node: &Name,
        pod: Option<(&Pod, &DaemonPod, bool)>,
        interval: Span,
        now: Now,
    ) {
        // A newly observed change is recent, even if a clock jump makes its timestamp look old.
        let earliest = self.has_observed_pods.then_some(now.instant - interval);
        let time_of = |stamp| now.instant_of(stamp).max(earliest.unwrap_or(now.instant_of(stamp)));
        let earlier = self.nodes.insert(node.clone(), None).flatten();
        let Some((pod, details, is_ready)) = pod else { return };
        let earlier = earlier.filter(|observed| observed.pod == pod.uid);
        let readiness = (details.restarts, details.ready_since);
        let unchanged = earlier.as_ref().filter(|observed| observed.readiness == readiness);
        let ready_since = is_ready.then(|| match unchanged {
            // If this is unset, the pod was Ready but its CSI driver had not registered yet.
            Some(observed) => observed.ready_since.unwrap_or(now.instant),
            None => {
                let stamp = details.ready_since.max(details.last_restart).unwrap_or(now.wall);
                time_of(stamp).max(self.began).max(self.counts_from.unwrap_or(self.began))
            }
        });
        let start = || time_of(pod.started.or(pod.created).unwrap_or(now.wall));
        let started = earlier.as_ref().map_or_else(start, |observed| observed.started);
        self.nodes.insert(
            node.clone(),
            Some(CanaryPod { pod: pod.uid.clone(), started, readiness, ready_since }),
        );

        let restart = details.last_restart.or((unchanged.is_none()).then_some(now.wall));
        if let Some(restart) = restart.filter(|_| details.restarts > 0)
            && self.restarts.is_none_or(|(_, last)| restart > last)
        {
            self.restarts = Some((self.restarts.map_or(restart, |(first, _)| first), restart));
            self.last_restart = Some(time_of(restart));
        }
    }

    /// Ends a pause. The time since `paused` does not count towards the canary's duration.
    pub(super) fn resume(&mut self, paused: Instant, now: Instant) {
        for since in
            self.nodes.values_mut().flatten().filter_map(|observed| observed.ready_since.as_mut())
        {
            *since = *since + (now - paused.max(*since));
        }
        self.counts_from = Some(now);
    }
}
