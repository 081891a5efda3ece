//! Decides when a canary is paused, fails or is promoted.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::daemon_node::PodState;
use super::progress::{Canary, Finding};
use super::reconcile::Reconcile;
use crate::model::{CanaryRules, Condition, Name, Pod};
use crate::{Instant, Span, Step};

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

fn too_many_restarts(pod: &Pod, limit: u32) -> Option<Finding> {
    let details = pod.daemon_details().filter(|details| details.restarts > limit)?;
    let detail = format!(
        "pod {} has restarted {} times, and {limit} are allowed",
        pod.name, details.restarts
    );
    Some((details.last_exit.clone().unwrap_or_else(|| "Unknown".into()), detail.into()))
}

impl Reconcile<'_> {
    pub(super) fn begin_canary(&mut self, revision: &Name) {
        let earlier = self.progress.canary.take().map(|canary| canary.nodes).unwrap_or_default();
        self.refresh();
        let base = self.index.active.desired;
        let nodes = earlier.into_keys().map(|node| (node, None)).collect();
        let revision = revision.clone();
        self.progress.canary = Some(Canary {
            revision: revision.clone(),
            began: self.now.instant,
            base,
            nodes,
            has_observed_pods: true,
            ..Canary::default()
        });
        let wanted = self.canaries_wanted();
        self.note(None, Step::CanaryBegan { revision, wanted });
    }

    pub(super) fn check_canary(&mut self) {
        let revision = self.revision(self.progress.canary.as_ref().map(|canary| &canary.revision));
        let Some((revision, rules)) = revision.zip(self.daemon.strategy.canary.as_ref()) else {
            return;
        };
        // The spec has a newer template. The canary waits until that has a revision.
        if !self.is_wanted(revision) {
            return;
        }
        self.update_canary_nodes(rules);
        let Some(mut canary) = self.progress.canary.take() else { return };
        let pods = self.observe_pods(&mut canary);
        let failure = rules.auto_fail.then(|| self.reason_to_fail(&canary, rules, &pods)).flatten();
        let passed = failure.is_none().then(|| {
            self.pause_or_resume(&mut canary, rules, &pods);
            self.reason_to_promote(&canary, rules)
        });
        self.record_conditions(&canary);
        self.progress.canary = Some(canary);
        match (failure, passed.flatten()) {
            (Some((cause, detail)), _) => self.fail(&revision.meta.name, cause, detail),
            (None, Some(step)) => self.activate(&revision.meta.name, step),
            (None, None) => {}
        }
    }

    /// Returns the pods of the new revision, each with when it started.
    fn observe_pods(&self, canary: &mut Canary) -> Vec<(Arc<Pod>, Instant)> {
        let mut pods = Vec::new();
        for node in Vec::from_iter(canary.nodes.keys().cloned()) {
            let state = self.index.states.get(&node).filter(|state| state.is_up_to_date);
            let pod = state.and_then(|state| state.pod.as_ref());
            let is_ready = state.is_some_and(|state| state.pod_state == PodState::Ready);
            canary.observe(
                &node,
                pod.and_then(|pod| Some((&**pod, pod.daemon_details()?, is_ready))),
                self.interval(),
                self.now,
            );
            pods.extend(
                pod.cloned().zip(canary.nodes[&node].as_ref().map(|observed| observed.started)),
            );
        }
        canary.has_observed_pods = true;
        pods
    }

    fn reason_to_fail(
        &mut self,
        canary: &Canary,
        rules: &CanaryRules,
        pods: &[(Arc<Pod>, Instant)],
    ) -> Option<Finding> {
        if let Some(finding) =
            pods.iter().find_map(|(pod, _)| too_many_restarts(pod, rules.fail_restarts))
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
        Some((
            "TimeoutExceeded".into(),
            format!("the canary was not promoted within {timeout}").into(),
        ))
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
        let manual = switches.canary_paused.clone().map(|cause| (cause, "a user paused it".into()));
        let restarts =
            || pods.iter().find_map(|(pod, _)| too_many_restarts(pod, rules.pause_restarts));
        let finding = manual.or(cannot_start.or_else(restarts).filter(|_| rules.auto_pause));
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
        let is_late = rules.max_slow_start.is_none_or(|limit| self.has_come(started + limit));
        is_late.then(|| (cause, format!("pod {} cannot start", pod.name).into()))
    }

    /// The reason to promote the canary now. If there is none, sets `hold` to what it waits for.
    fn reason_to_promote(&mut self, canary: &Canary, rules: &CanaryRules) -> Option<Step> {
        let revision = canary.revision.clone();
        if self.daemon.switches.valid.as_ref() == Some(&revision) {
            return Some(Step::CanaryValidated { revision });
        }
        let since: Vec<Instant> =
            canary.nodes.values().flatten().filter_map(|observed| observed.ready_since).collect();
        let ready = since.len() as u32;
        let nodes = canary.nodes.len() as u32;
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

    /// Records restarts and start errors in the revision's conditions, where they outlast a
    /// failure.
    fn record_conditions(&mut self, canary: &Canary) {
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
