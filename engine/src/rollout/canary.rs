//! The trial of a new revision: when it is paused, fails or passes.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::Step;
use super::pass::Pass;
use super::seat::State;
use crate::model::{CanaryRules, Condition, DaemonPod, DaemonStatus, Name, Pod, Revision, Uid};
use crate::{Instant, Now, Span, WallTime};

const START_ERRORS: [&str; 11] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "ErrImageNeverPull",
    "RegistryUnavailable",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "PreStartHookError",
    "PostStartHookError",
    "PreCreateHookError",
];

/// A code such as `OOMKilled`, and a sentence.
pub(super) type Finding = (Name, Name);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Canary {
    pub revision: Name,
    pub began: Instant,
    /// The base of a percentage: the daemon's nodes when the trial began.
    pub base: u32,
    pub nodes: BTreeMap<Name, Option<Watch>>,
    pub pause: Option<(Finding, Instant)>,
    /// No time before this counts as observed. A new process cannot know how much was paused.
    pub counts_from: Option<Instant>,
    /// The first and the latest restart that was seen.
    pub restarts: Option<(WallTime, WallTime)>,
    pub last_restart: Option<Instant>,
    pub cannot_start: Option<Finding>,
    /// False until this process has had a look at its pods, and must go by their stamps alone.
    pub is_followed: bool,
}

/// A canary node's pod of the new revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Watch {
    pod: Uid,
    started: Instant,
    /// Its restarts and its Ready condition's time, which show a break between two passes.
    spell: (u32, Option<WallTime>),
    /// Moved on by each pause.
    ready_since: Option<Instant>,
}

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
            is_followed: false,
        }
    }

    /// `gap` is the longest that a change waits for a pass.
    fn watch(&mut self, node: &Name, pod: Option<(&Pod, &DaemonPod, bool)>, gap: Span, now: Now) {
        // What is news has just happened, whatever a clock that has jumped makes of its stamp.
        let earliest = self.is_followed.then_some(now.instant - gap);
        let time_of = |stamp| now.instant_of(stamp).max(earliest.unwrap_or(now.instant_of(stamp)));
        let earlier = self.nodes.insert(node.clone(), None).flatten();
        let Some((pod, details, is_ready)) = pod else { return };
        let earlier = earlier.filter(|watch| watch.pod == pod.uid);
        let spell = (details.restarts, details.ready_since);
        let unbroken = earlier.as_ref().filter(|watch| watch.spell == spell);
        let ready_since = is_ready.then(|| match unbroken {
            // It was Ready then too, but its driver was not yet known.
            Some(watch) => watch.ready_since.unwrap_or(now.instant),
            None => {
                let stamp = details.ready_since.max(details.last_restart).unwrap_or(now.wall);
                time_of(stamp).max(self.began).max(self.counts_from.unwrap_or(self.began))
            }
        });
        let start = || time_of(pod.started.or(pod.created).unwrap_or(now.wall));
        let started = earlier.as_ref().map_or_else(start, |watch| watch.started);
        self.nodes.insert(
            node.clone(),
            Some(Watch { pod: pod.uid.clone(), started, spell, ready_since }),
        );

        let restart = details.last_restart.or((unbroken.is_none()).then_some(now.wall));
        if let Some(restart) = restart.filter(|_| details.restarts > 0)
            && self.restarts.is_none_or(|(_, last)| restart > last)
        {
            self.restarts = Some((self.restarts.map_or(restart, |(first, _)| first), restart));
            self.last_restart = Some(time_of(restart));
        }
    }

    /// The time since `paused` was not observed.
    fn resume(&mut self, paused: Instant, now: Instant) {
        for since in
            self.nodes.values_mut().flatten().filter_map(|watch| watch.ready_since.as_mut())
        {
            *since = *since + (now - paused.max(*since));
        }
        self.counts_from = Some(now);
    }
}

fn restarting(pod: &Pod, limit: u32) -> Option<Finding> {
    let details = pod.daemon_details().filter(|details| details.restarts > limit)?;
    let detail = format!(
        "pod {} has restarted {} times, and {limit} are allowed",
        pod.name, details.restarts
    );
    Some((details.last_exit.clone().unwrap_or_else(|| "Unknown".into()), detail.into()))
}

impl Pass<'_> {
    pub(super) fn begin_canary(&mut self, revision: &Name) {
        let earlier = self.course.canary.take().map(|canary| canary.nodes).unwrap_or_default();
        self.refresh();
        let base = self.fleet.active.desired;
        let nodes = earlier.into_keys().map(|node| (node, None)).collect();
        let (revision, began) = (revision.clone(), self.now.instant);
        self.course.canary = Some(Canary {
            revision: revision.clone(),
            began,
            base,
            nodes,
            is_followed: true,
            ..Canary::default()
        });
        let wanted = self.canaries_wanted();
        self.note(None, Step::CanaryBegan { revision, wanted });
    }

    pub(super) fn tend_canary(&mut self) {
        let revision = self.revision(self.course.canary.as_ref().map(|canary| &canary.revision));
        let Some((revision, rules)) = revision.zip(self.daemon.strategy.canary.as_ref()) else {
            return;
        };
        // Otherwise the spec has moved on, and the trial stands still until it can follow.
        if !self.is_wanted(revision) {
            return;
        }
        self.pick_canaries(rules);
        let Some(mut canary) = self.course.canary.take() else { return };
        let pods = self.watch_pods(&mut canary);
        let failure = rules.auto_fail.then(|| self.cause_to_fail(&canary, rules, &pods)).flatten();
        let passed = failure.is_none().then(|| {
            self.pause_or_resume(&mut canary, rules, &pods);
            self.cause_to_promote(&canary, rules)
        });
        self.show_trial(&canary);
        self.course.canary = Some(canary);
        match (failure, passed.flatten()) {
            (Some((cause, detail)), _) => self.fail(&revision.meta.name, cause, detail),
            (None, Some(step)) => self.activate(&revision.meta.name, step),
            (None, None) => {}
        }
    }

    /// Returns the pods of the new revision, each with when it started.
    fn watch_pods(&self, canary: &mut Canary) -> Vec<(Arc<Pod>, Instant)> {
        let mut pods = Vec::new();
        for node in Vec::from_iter(canary.nodes.keys().cloned()) {
            let seat = self.fleet.seats.get(&node).filter(|seat| seat.is_up_to_date);
            let pod = seat.and_then(|seat| seat.pod.as_ref());
            let is_ready = seat.is_some_and(|seat| seat.state == State::Ready);
            canary.watch(
                &node,
                pod.and_then(|pod| Some((&**pod, pod.daemon_details()?, is_ready))),
                self.gap(),
                self.now,
            );
            pods.extend(pod.cloned().zip(canary.nodes[&node].as_ref().map(|watch| watch.started)));
        }
        canary.is_followed = true;
        pods
    }

    fn cause_to_fail(
        &mut self,
        canary: &Canary,
        rules: &CanaryRules,
        pods: &[(Arc<Pod>, Instant)],
    ) -> Option<Finding> {
        if let Some(finding) = pods.iter().find_map(|(pod, _)| restarting(pod, rules.fail_restarts))
        {
            return Some(finding);
        }
        if let Some(((first, last), limit)) = canary.restarts.zip(rules.max_restarts_duration)
            && last - first > limit
        {
            let detail =
                format!("pods have been restarting for {}, and {limit} is allowed", last - first);
            return Some(("RestartsTimeoutExceeded".into(), detail.into()));
        }
        let timeout = rules.timeout.filter(|&timeout| self.has_come(canary.began + timeout))?;
        Some(("TimeoutExceeded".into(), format!("it was not promoted within {timeout}").into()))
    }

    fn pause_or_resume(
        &mut self,
        canary: &mut Canary,
        rules: &CanaryRules,
        pods: &[(Arc<Pod>, Instant)],
    ) {
        let cannot_start =
            pods.iter().find_map(|(pod, started)| self.cannot_start(pod, *started, rules));
        canary.cannot_start.clone_from(&cannot_start);
        let switches = &self.daemon.switches;
        if switches.canary_unpaused {
            if let Some((_, since)) = canary.pause.take() {
                canary.resume(since, self.now.instant);
                self.note(None, Step::CanaryResumed);
            }
            return;
        }
        let by_hand =
            switches.canary_paused.clone().map(|cause| (cause, "it was paused by hand".into()));
        let restarts = || pods.iter().find_map(|(pod, _)| restarting(pod, rules.pause_restarts));
        let finding = by_hand.or(cannot_start.or_else(restarts).filter(|_| rules.auto_pause));
        if let Some((cause, detail)) = finding.filter(|_| canary.pause.is_none()) {
            canary.pause = Some(((cause.clone(), detail.clone()), self.now.instant));
            self.note(None, Step::CanaryPaused { cause, detail });
        }
    }

    fn cannot_start(
        &mut self,
        pod: &Pod,
        started: Instant,
        rules: &CanaryRules,
    ) -> Option<Finding> {
        let waiting = &pod.daemon_details()?.waiting;
        let error = waiting.iter().find(|reason| START_ERRORS.contains(&&***reason)).cloned();
        let is_slow =
            rules.max_slow_start.is_some() && waiting.iter().any(|r| r == "ContainerCreating");
        let cause = error.or(is_slow.then(|| "SlowStartTimeoutExceeded".into()))?;
        let is_late = rules.max_slow_start.is_none_or(|patience| self.has_come(started + patience));
        is_late.then(|| (cause, format!("pod {} cannot start", pod.name).into()))
    }

    /// Otherwise it says what the canary is waiting for.
    fn cause_to_promote(&mut self, canary: &Canary, rules: &CanaryRules) -> Option<Step> {
        let revision = canary.revision.clone();
        if self.daemon.switches.valid.as_ref() == Some(&revision) {
            return Some(Step::CanaryValidated { revision });
        }
        let since: Vec<Instant> =
            canary.nodes.values().flatten().filter_map(|watch| watch.ready_since).collect();
        let (ready, nodes) = (since.len() as u32, canary.nodes.len() as u32);
        let latest = since.into_iter().max().filter(|_| ready == nodes);
        self.hold = Some(match (&canary.pause, latest) {
            (Some(((cause, detail), _)), _) => {
                Step::CanaryPaused { cause: cause.clone(), detail: detail.clone() }
            }
            (None, None) => Step::CanaryNotReady { ready, nodes },
            (None, Some(_)) if self.is_manual() => Step::AwaitsValidation { revision },
            (None, Some(latest)) => {
                let quiet = canary.last_restart.map(|last| last + rules.quiet_duration());
                let end = quiet.unwrap_or(latest).max(latest + rules.duration());
                if self.has_come(end) {
                    let ready_ms: Span = self.now.instant - latest;
                    return Some(Step::CanaryPassed { revision, pods: nodes, ready_ms });
                }
                Step::CanaryUnderWatch { pods: nodes, duration_ms: end - latest }
            }
        });
        None
    }

    /// A revision that fails keeps what its trial showed.
    fn show_trial(&mut self, canary: &Canary) {
        let conditions =
            &mut self.memory.revisions.entry(canary.revision.clone()).or_default().conditions;
        if let Some(times) = canary.restarts {
            conditions.put_with_times(
                Condition::RESTARTING,
                true,
                ("", "a canary pod has restarted"),
                times,
            );
        }
        let cannot_start =
            canary.cannot_start.as_ref().map(|(cause, detail)| (&**cause, &**detail));
        conditions.set("PodCannotStart", cannot_start, self.now.wall);
    }
}
