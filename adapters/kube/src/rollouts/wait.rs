//! Waiting for a rollout's verdict.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ebbtide_engine::model::{Condition, Daemon, Revision, Stage};
use ebbtide_formats::input::BadInput;
use ebbtide_remote::Effect;
use serde::Serialize;

use crate::rollouts::Client;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The status of a spec that has just been fixed still says that it is invalid.
const TIME_TO_NOTICE_A_FIX: Duration = Duration::from_secs(15);

/// When a rolling update that is not complete is far enough along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tolerance {
    /// More than this share of the nodes have a Ready pod of the new version,
    pub percent: u32,
    /// or fewer than this many lack one.
    pub nodes: u32,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { percent: 95, nodes: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    Waiting,
    Complete,
    Failed,
    Invalid,
    TimedOut,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    pub verdict: Verdict,
    /// Nodes with a Ready pod of the spec's template.
    pub updated: u32,
    pub desired: u32,
    pub message: String,
}

impl Progress {
    pub(crate) fn of(daemon: &Daemon, revisions: &[Arc<Revision>], tolerance: Tolerance) -> Self {
        let status = &daemon.status;
        let stage = status.stage();
        let wanted = |name: &Option<_>| {
            revisions
                .iter()
                .find(|r| Some(&r.meta.name) == name.as_ref() && r.has_template_of(daemon))
        };
        let active = wanted(&status.active);
        let canary = wanted(&status.canary);
        let updated = active.or(canary).map_or(0, |revision| revision.status.counts.ready);
        let desired = status.counts.desired;
        let failure =
            status.conditions.get(Condition::CANARY_FAILED).filter(|failure| match stage {
                Some(stage) => matches!(stage, Stage::RollingBack | Stage::RolledBack),
                // Datadog's controller leaves only this trace.
                None => active.is_some_and(|active| active.meta.created < Some(failure.changed)),
            });
        let is_near = u64::from(updated) * 100 > u64::from(desired) * u64::from(tolerance.percent)
            || (updated > 0 && desired.saturating_sub(updated) < tolerance.nodes)
            || (stage.is_none() && updated >= desired);
        let said = status.conditions.get(Condition::COMPLETE).map(|verdict| &*verdict.message);
        let said = said.filter(|said| !said.is_empty()).unwrap_or(&status.state).to_owned();
        let (verdict, message) = match (active, failure) {
            _ if stage == Some(Stage::Invalid) => (Verdict::Invalid, said),
            _ if canary.is_some() => (Verdict::Waiting, said),
            (None, _) => {
                (Verdict::Waiting, "the controller has not taken up the template yet".to_owned())
            }
            (_, Some(failure)) => (
                Verdict::Failed,
                format!("its canary failed and was rolled back: {}", failure.message),
            ),
            _ if status.canary.is_some() => (Verdict::Waiting, said),
            _ if stage == Some(Stage::Complete) => {
                (Verdict::Complete, "the rollout is complete".to_owned())
            }
            _ if status.state != "Running" => {
                (Verdict::Failed, format!("its state is {}", status.state))
            }
            (Some(active), _) if active.status.role == "active" && is_near => {
                (Verdict::Complete, "the rollout is far enough along".to_owned())
            }
            _ => (Verdict::Waiting, said),
        };
        Self { verdict, updated, desired, message }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.verdict {
            Verdict::Failed | Verdict::Invalid => writeln!(f, "Failed: {}.", self.message),
            Verdict::TimedOut => writeln!(
                f,
                "Timed out at {} of {} nodes: {}.",
                self.updated, self.desired, self.message
            ),
            _ => writeln!(f, "{} of {} nodes: {}.", self.updated, self.desired, self.message),
        }
    }
}

impl Client {
    /// After its first read, this keeps polling while the API server is unreachable.
    pub fn wait(
        &self,
        name: &str,
        (tolerance, timeout): (Tolerance, Duration),
        mut on_progress: impl FnMut(&Progress),
    ) -> Result<Progress, BadInput> {
        self.daemon(name)?;
        let began = Instant::now();
        let mut valid_until = began;
        let mut progress =
            Progress { verdict: Verdict::Waiting, updated: 0, desired: 0, message: String::new() };
        loop {
            match self
                .try_daemon(name)
                .and_then(|daemon| Ok((daemon, self.revisions_of(Some(name), false)?)))
            {
                Ok((daemon, revisions)) => {
                    progress = Progress::of(&*daemon?, &revisions, tolerance)
                }
                Err(fault) if fault.effect == Effect::Refused => {
                    return Err(BadInput::new(self.place(name), fault));
                }
                Err(fault) => {
                    (progress.verdict, progress.message) = (Verdict::Waiting, fault.to_string())
                }
            }
            match progress.verdict {
                Verdict::Waiting => valid_until = Instant::now(),
                Verdict::Invalid if valid_until.elapsed() < TIME_TO_NOTICE_A_FIX => {}
                _ => return Ok(progress),
            }
            if began.elapsed() >= timeout {
                return Ok(Progress { verdict: Verdict::TimedOut, ..progress });
            }
            on_progress(&progress);
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use ebbtide_engine::model::Object;
    use ebbtide_formats::manifests::Dump;

    use super::*;

    /// The spec has image `wanted`. Revision `v1` was made at 09:00, and `v2` at 10:00.
    fn verdict(wanted: &str, status: &str, v2_status: &str, tolerance: Tolerance) -> Verdict {
        let template =
            |image| format!("template: {{spec: {{containers: [{{name: a, image: {image}}}]}}}}");
        let revision = |name, hour, status| {
            format!(
                "{{kind: ExtendedDaemonSetReplicaSet, metadata: {{name: {name}, creationTimestamp: '2026-03-02T{hour}:00:00Z'}},
                  spec: {{{}}}, status: {{{status}}}}}",
                template(name)
            )
        };
        let daemon = format!(
            "{{kind: ExtendedDaemonSet, metadata: {{name: a}}, spec: {{strategy: {{}}, {}}}, status: {{{status}}}}}",
            template(wanted)
        );
        let mut dump = Dump::default();
        let all = [
            daemon,
            revision("v1", "09", "status: active, ready: 5"),
            revision("v2", "10", v2_status),
        ];
        dump.add("f", &all.join("\n---\n")).unwrap();
        let [Object::Daemon(daemon), Object::Revision(v1), Object::Revision(v2)] =
            &Vec::from_iter(dump.objects())[..]
        else {
            panic!("other objects")
        };
        Progress::of(daemon, &[v1.clone(), v2.clone()], tolerance).verdict
    }

    fn staged(stage: &str, rest: &str) -> String {
        format!(
            "{rest}, conditions: [{{type: RolloutComplete, reason: {stage}}}, {{type: Canary-Failed, status: 'False'}}]"
        )
    }

    #[test]
    fn it_does_not_pass_early() {
        let usual = Tolerance::default();
        let done_with_v1 = staged("Complete", "state: Running, desired: 5, activeReplicaSet: v1");
        assert_eq!(verdict("v1", &done_with_v1, "", usual), Verdict::Complete);
        assert_eq!(verdict("v2", &done_with_v1, "", usual), Verdict::Waiting);
        let canary = staged(
            "Canary",
            "state: Canary Paused, desired: 5, activeReplicaSet: v1, canary: {replicaSet: v2}",
        );
        assert_eq!(verdict("v2", &canary, "status: canary, ready: 5", usual), Verdict::Waiting);
        let rolling = staged("RollingUpdate", "state: Running, desired: 5, activeReplicaSet: v2");
        assert_eq!(
            verdict("v2", &rolling, "status: active, current: 5, ready: 1", usual),
            Verdict::Waiting
        );
    }

    #[test]
    fn it_passes_within_its_tolerance() {
        let rolling = staged("RollingUpdate", "state: Running, desired: 100, activeReplicaSet: v2");
        let at = |ready, tolerance| {
            verdict("v2", &rolling, &format!("status: active, ready: {ready}"), tolerance)
        };
        assert_eq!(
            [95, 96].map(|ready| at(ready, Tolerance::default())),
            [Verdict::Waiting, Verdict::Complete]
        );
        let nearly = Tolerance { percent: 100, nodes: 10 };
        assert_eq!([90, 91].map(|ready| at(ready, nearly)), [Verdict::Waiting, Verdict::Complete]);
    }

    #[test]
    fn a_rollback_or_a_pause_fails_it_whichever_controller_runs() {
        let usual = Tolerance::default();
        let rolled_back = staged("RolledBack", "state: Running, desired: 5, activeReplicaSet: v1");
        assert_eq!(verdict("v1", &rolled_back, "", usual), Verdict::Failed);
        assert_eq!(verdict("v2", &rolled_back, "", usual), Verdict::Waiting);
        let paused = staged(
            "RollingUpdate",
            "state: RollingUpdate Paused, desired: 5, activeReplicaSet: v2",
        );
        assert_eq!(verdict("v2", &paused, "status: active", usual), Verdict::Failed);
        let of_datadog = |active| {
            format!(
                "state: Running, desired: 5, activeReplicaSet: {active},
                 conditions: [{{type: Canary-Failed, status: 'False', lastTransitionTime: '2026-03-02T09:30:00Z'}}]"
            )
        };
        assert_eq!(verdict("v1", &of_datadog("v1"), "", usual), Verdict::Failed);
        assert_eq!(
            verdict("v2", &of_datadog("v2"), "status: active, ready: 5", usual),
            Verdict::Complete
        );
    }
}
