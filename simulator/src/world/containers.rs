//! Containers that go wrong: failed pulls, crashes and the kubelet's back-off.

use std::sync::Arc;

use ebbtide_engine::model::{DaemonPod, Labelled, Name, Pod, Uid};
use ebbtide_engine::{Instant, Span};

use super::World;
use super::events::WorldEvent;
use super::pods::{Keeper, Stage};
use crate::chance::Stream;
use crate::scenario::Flaw;

const FIRST_BACK_OFF: Span = Span::from_secs(10);
const LONGEST_BACK_OFF: Span = Span::from_secs(5 * 60);
/// A container that has run for this long starts again at once.
const BACK_OFF_RESET: Span = Span::from_secs(10 * 60);
/// With none, a container could crash for ever within one instant.
const SHORTEST_RUN: Span = Span::from_secs(1);

#[derive(Clone, Copy, Default)]
pub(super) struct Crashes {
    count: u32,
    /// What the next crash will cost. The first costs nothing.
    back_off: Span,
}

fn doubled(back_off: Span) -> Span {
    (back_off + back_off).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF)
}

/// Changes what a rollout reads of the pod, if one does.
pub(super) fn edit_details(pod: &mut Pod, change: impl FnOnce(&mut DaemonPod)) {
    pod.daemon.as_mut().map(Arc::make_mut).map(change);
}

impl<'a> World<'a> {
    /// The first flaw of the pod's images that shows on its node.
    fn flaw_of(&self, uid: &Uid) -> Option<&'a Flaw> {
        let scenario = Some(self.scenario).filter(|scenario| scenario.settings.has_flaws)?;
        let state = self.pods.get(uid)?;
        let view = self.cluster.node_at(state.host?.0)?;
        state.runtime.images.iter().find_map(|image| {
            scenario.settings.image(image).flaw.as_ref().filter(|flaw| {
                flaw.labels.iter().all(|(key, value)| view.label(key) == Some(value))
                    && Stream::new(scenario.seed, image, &view.node().name).uniform() < flaw.share
            })
        })
    }

    /// Returns when a pull of the pod's images first works; `None` if none ever will.
    pub(super) fn try_pulling(&mut self, uid: &Uid) -> Option<Instant> {
        let Some(fails_for) = self.flaw_of(uid).and_then(|flaw| flaw.pull_fails) else {
            return Some(self.now);
        };
        self.show_waiting(uid, "ErrImagePull");
        if fails_for == Flaw::FOR_EVER {
            // Or a run with no duration would wait for the job for ever.
            self.after(LONGEST_BACK_OFF, WorldEvent::ContainerCrashes(uid.clone()));
            return None;
        }
        let (mut waited, mut back_off) = (Span::ZERO, Span::ZERO);
        while waited < fails_for {
            back_off = doubled(back_off);
            waited = waited + back_off;
        }
        Some(self.now + waited)
    }

    pub(super) fn show_waiting(&mut self, uid: &Uid, reason: &str) {
        if self.pods.get(uid).is_some_and(|state| state.pod.daemon.is_some()) {
            let now = self.clock().wall;
            self.update_pod(uid, |pod| {
                pod.started.get_or_insert(now);
                edit_details(pod, |details| details.waiting = vec![reason.into()]);
            });
        }
    }

    /// The pod's containers begin a run. Returns whether they are Ready.
    pub(super) fn begin_run(&mut self, uid: &Uid) -> bool {
        let flaw = self.flaw_of(uid);
        let is_ready = flaw.is_none_or(|flaw| !flaw.never_ready);
        let Some(state) = self.pods.get_mut(uid) else { return false };
        if let Keeper::Set(seat) = &state.keeper {
            self.sets.set_readiness(seat, uid, is_ready);
        }
        if let Some(flaw) = flaw.filter(|flaw| state.crashes.count < flaw.crashes)
            && let Some(usual) = flaw.crash_after
        {
            let length = flaw.healthy_for.filter(|_| state.crashes.count == 0).unwrap_or(usual);
            if length >= BACK_OFF_RESET {
                state.crashes.back_off = Span::ZERO;
            }
            self.after(length.max(SHORTEST_RUN), WorldEvent::ContainerCrashes(uid.clone()));
        }
        is_ready
    }

    /// A job's run ends with it. Any other pod's container starts again.
    pub(super) fn crash(&mut self, uid: &Uid) {
        let Some(state) = self.pods.get_mut(uid) else { return };
        if state.job.is_some() || (state.gang.is_some() && state.stage != Stage::Stopping) {
            return self.remove_pod(uid);
        }
        if !matches!(state.stage, Stage::Running { .. }) {
            return;
        }
        let back_off = state.crashes.back_off;
        state.crashes = Crashes { count: state.crashes.count + 1, back_off: doubled(back_off) };
        if let Keeper::Set(seat) = &state.keeper {
            self.sets.set_readiness(seat, uid, false);
        }
        let now = self.clock().wall;
        self.update_pod(uid, |pod| {
            pod.ready = false;
            edit_details(pod, |details| {
                (details.ready_since, details.last_restart) = (None, Some(now));
                (details.last_exit, details.waiting) =
                    (Some("Error".into()), vec![Name::from("CrashLoopBackOff")]);
            });
        });
        self.after(back_off, WorldEvent::ContainerRestarts(uid.clone()));
    }

    pub(super) fn restart(&mut self, uid: &Uid) {
        if self.pods.get(uid).is_some_and(|state| matches!(state.stage, Stage::Running { .. })) {
            let (is_ready, now) = (self.begin_run(uid), self.clock().wall);
            self.update_pod(uid, |pod| {
                pod.ready = is_ready;
                edit_details(pod, |details| {
                    (details.restarts, details.ready_since) =
                        (details.restarts + 1, is_ready.then_some(now));
                    details.waiting.clear();
                });
            });
        }
    }
}
