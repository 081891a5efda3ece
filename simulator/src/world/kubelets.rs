//! The kubelets: image pulls, containers that start and crash, graceful termination, and eviction
//! for `NoExecute` taints.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{DaemonPod, Labelled, Name, Node, Pod, PodPhase, TaintEffect, Uid};
use ebbtide_engine::{Instant, Span};
use foldhash::HashMap;

use super::context::{Client, Context};
use super::events::WorldEvent;
use super::pod::{PodRecord, SHORTEST_STAY, Stage};
use crate::chance::Stream;
use crate::scenario::Flaw;

const FIRST_BACK_OFF: Span = Span::from_secs(10);
const LONGEST_BACK_OFF: Span = Span::from_secs(5 * 60);
/// A container that has run for this long restarts at once.
const BACK_OFF_RESET: Span = Span::from_secs(10 * 60);
/// A container runs at least this long. Otherwise it could crash for ever within one instant.
const SHORTEST_RUN: Span = Span::from_secs(1);

#[derive(Default)]
pub(crate) struct Kubelets {
    by_node: HashMap<Name, Kubelet>,
    /// Only pods that have crashed are here.
    crashes: HashMap<Uid, Crashes>,
}

#[derive(Default)]
struct Kubelet {
    /// When each image's pull ends or ended.
    images: BTreeMap<Name, Instant>,
    /// By key, when each `NoExecute` taint appeared.
    no_execute_since: BTreeMap<Name, Instant>,
}

#[derive(Default)]
struct Crashes {
    count: u32,
    /// The delay after the next crash. The first crash has none.
    back_off: Span,
}

impl Kubelets {
    /// Returns whether the node has a `NoExecute` taint.
    pub(crate) fn node_changed(&mut self, node: &Node, now: Instant) -> bool {
        let since = &mut self.by_node.entry(node.name.clone()).or_default().no_execute_since;
        let taints = node.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        *since = taints
            .map(|taint| (taint.key.clone(), since.get(&taint.key).copied().unwrap_or(now)))
            .collect();
        !since.is_empty()
    }

    pub(crate) fn node_gone(&mut self, name: &Name) {
        self.by_node.remove(name);
    }

    pub(crate) fn pod_gone(&mut self, uid: &Uid) {
        if !self.crashes.is_empty() {
            self.crashes.remove(uid);
        }
    }

    /// Returns whether the pod can start at once. Otherwise `PodStarts` follows, if it ever can.
    pub(crate) fn pull_images(&mut self, client: &mut Client<'_, '_>, uid: &Uid) -> bool {
        let Some(record) = client.ctx.api.pods.get(uid) else { return false };
        let Some(kubelet) = record.pod.node.as_ref().and_then(|node| self.by_node.get_mut(node))
        else {
            return false;
        };
        let now = client.ctx.now;
        let settings = &client.ctx.scenario.settings;
        let runtime = record.runtime.clone();
        // A pod that was running before the scenario began has its images, and goes on.
        let runs_already = record.pod.phase == PodPhase::Running;
        let mut pull_begins = now;
        let flaw = flaw_of(client.ctx, record).filter(|_| !runs_already);
        if let Some(fails_for) = flaw.and_then(|flaw| flaw.pull_fails) {
            report_waiting(client, uid, "ErrImagePull");
            if fails_for == Flaw::FOR_EVER {
                // Otherwise a run with no duration would wait for the job for ever.
                client.ctx.schedule_in(LONGEST_BACK_OFF, WorldEvent::ContainerCrashes(uid.clone()));
                return false;
            }
            pull_begins = now + first_retry_after(fails_for);
        }
        let mut pulled = pull_begins;
        for image in &runtime.images {
            let pull_time = settings.image(image).pull_time;
            if pull_time > Span::ZERO {
                let done = if runs_already { now } else { pull_begins + pull_time };
                pulled = pulled.max(*kubelet.images.entry(image.clone()).or_insert(done));
            }
        }
        let start = pulled + settings.slowest(&runtime.images, |image| image.start_time);
        if runs_already || start == now {
            return true;
        }
        client.ctx.queue.add(start, WorldEvent::PodStarts(uid.clone()));
        if pull_begins == now {
            report_waiting(client, uid, "ContainerCreating");
        }
        false
    }

    pub(crate) fn start_containers(&mut self, client: &mut Client<'_, '_>, uid: &Uid) {
        let is_ready = self.begin_run(client.ctx, uid);
        let now = client.ctx.wall_time();
        client.update_pod(uid, |pod| {
            pod.phase = PodPhase::Running;
            pod.ready = is_ready;
            pod.started.get_or_insert(now);
            if let Some(status) = container_status(pod) {
                status.ready_since = status.ready_since.or(Some(now)).filter(|_| is_ready);
                status.waiting.clear();
            }
        });
    }

    /// The container of a running pod has crashed, and will restart after its back-off.
    pub(crate) fn crash_container(&mut self, client: &mut Client<'_, '_>, uid: &Uid) {
        let crashes = self.crashes.entry(uid.clone()).or_default();
        let back_off = crashes.back_off;
        *crashes = Crashes { count: crashes.count + 1, back_off: doubled(back_off) };
        let now = client.ctx.wall_time();
        client.update_pod(uid, |pod| {
            pod.ready = false;
            if let Some(status) = container_status(pod) {
                status.ready_since = None;
                status.last_restart = Some(now);
                status.last_exit = Some("Error".into());
                status.waiting = vec!["CrashLoopBackOff".into()];
            }
        });
        client.ctx.schedule_in(back_off, WorldEvent::ContainerRestarts(uid.clone()));
    }

    pub(crate) fn restart_container(&mut self, client: &mut Client<'_, '_>, uid: &Uid) {
        let is_ready = self.begin_run(client.ctx, uid);
        let now = client.ctx.wall_time();
        client.update_pod(uid, |pod| {
            pod.ready = is_ready;
            if let Some(status) = container_status(pod) {
                status.restarts += 1;
                status.ready_since = is_ready.then_some(now);
                status.waiting.clear();
            }
        });
    }

    /// Schedules the run's crash, if it will have one. Returns whether the pod becomes Ready.
    fn begin_run(&mut self, ctx: &mut Context<'_>, uid: &Uid) -> bool {
        let Some(flaw) = ctx.api.pods.get(uid).and_then(|record| flaw_of(ctx, record)) else {
            return true;
        };
        let crashes = self.crashes.get_mut(uid);
        let count = crashes.as_ref().map_or(0, |crashes| crashes.count);
        if let Some(usual) = flaw.crash_after.filter(|_| count < flaw.crashes) {
            let length = flaw.healthy_for.filter(|_| count == 0).unwrap_or(usual);
            if let Some(crashes) = crashes.filter(|_| length >= BACK_OFF_RESET) {
                crashes.back_off = Span::ZERO;
            }
            ctx.schedule_in(length.max(SHORTEST_RUN), WorldEvent::ContainerCrashes(uid.clone()));
        }
        !flaw.never_ready
    }

    /// How long the pod's containers take to exit once they are told to.
    pub(crate) fn stop_time(ctx: &Context<'_>, record: &PodRecord) -> Span {
        if !record.is_running() {
            return Span::ZERO;
        }
        ctx.scenario.settings.slowest(&record.runtime.images, |image| image.stop_time)
    }

    /// Marks the pod as terminating. `PodExits` follows, within the grace period.
    pub(crate) fn stop_containers(
        client: &mut Client<'_, '_>,
        uid: &Uid,
        stop_time: Span,
        grace: Span,
    ) {
        let now = client.ctx.wall_time();
        let mut stay = stop_time;
        client.update_pod(uid, |pod| {
            pod.terminating = true;
            pod.grace_ends = Some(now + grace);
            if pod.created == Some(now) {
                stay = stay.max(SHORTEST_STAY);
            }
        });
        client.ctx.schedule_in(stay.min(grace), WorldEvent::PodExits(uid.clone()));
    }

    /// When the pod must leave its node because of a `NoExecute` taint, if it must.
    pub(crate) fn taint_deadline(&self, ctx: &Context<'_>, uid: &Uid) -> Option<Instant> {
        let record = ctx.api.pods.get(uid).filter(|record| !record.is_static())?;
        let (Stage::Attaching { bound } | Stage::Starting { bound } | Stage::Running { bound, .. }) =
            record.stage
        else {
            return None;
        };
        let node = ctx.api.cluster.node_at(record.host?.node)?.node();
        let tainted_since = &self.by_node.get(&node.name)?.no_execute_since;
        let tolerations = &record.pod.shape.rules.nodes.tolerations;
        let taints = node.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute);
        let deadlines = taints.filter_map(|taint| {
            let Some(toleration) = tolerations.iter().find(|own| own.matches(taint)) else {
                return Some(ctx.now);
            };
            let since = bound.max(*tainted_since.get(&taint.key)?);
            Some(since + toleration.stay_for?.max(SHORTEST_STAY))
        });
        deadlines.min()
    }
}

fn doubled(back_off: Span) -> Span {
    (back_off + back_off).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF)
}

/// The time of the first retry of a pull that is no earlier than `span`.
fn first_retry_after(span: Span) -> Span {
    let mut waited = Span::ZERO;
    let mut back_off = Span::ZERO;
    while waited < span {
        back_off = doubled(back_off);
        waited = waited + back_off;
    }
    waited
}

/// The first flaw of the pod's images that shows on its node.
fn flaw_of<'a>(ctx: &Context<'a>, record: &PodRecord) -> Option<&'a Flaw> {
    let scenario = Some(ctx.scenario).filter(|scenario| scenario.settings.has_flaws)?;
    let view = ctx.api.cluster.node_at(record.host?.node)?;
    record.runtime.images.iter().find_map(|image| {
        scenario.settings.image(image).flaw.as_ref().filter(|flaw| {
            flaw.labels.iter().all(|(key, value)| view.label(key) == Some(value))
                && Stream::new(scenario.seed, image, &view.node().name).uniform() < flaw.share
        })
    })
}

/// Only the pods of ExtendedDaemonSets have one, since only rollouts read it.
fn container_status(pod: &mut Pod) -> Option<&mut DaemonPod> {
    pod.daemon.as_mut().map(Arc::make_mut)
}

fn report_waiting(client: &mut Client<'_, '_>, uid: &Uid, reason: &str) {
    if client.ctx.api.pods.get(uid).is_some_and(|record| record.pod.daemon.is_some()) {
        let now = client.ctx.wall_time();
        client.update_pod(uid, |pod| {
            pod.started.get_or_insert(now);
            if let Some(status) = container_status(pod) {
                status.waiting = vec![reason.into()];
            }
        });
    }
}
