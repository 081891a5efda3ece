//! Measures each rollout on the world's own nodes and pods. Only its end is taken from the status
//! that the controller writes.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{
    Condition, DRIVER_TAINT_PREFIX, Daemon, DaemonTemplate, Name, Object, SCALE_DOWN_TAINT, Stage,
    TaintEffect,
};
use ebbtide_engine::{Decision, Instant, NodeView, Reason, Span, Step};

use crate::report::{RolloutReport, RolloutVerdict, seconds};
use crate::scenario::Settings;
use crate::world::api_server::ApiServer;

/// How long a run with no `duration` waits for a rollout that is not moving, beyond the
/// daemon's own periods. It outlasts the time after which a pod counts as stuck.
const TIMEOUT: Span = Span::from_secs(30 * 60);
/// The same, for the daemons that a scenario starts with.
const TIMEOUT_AT_START: Span = Span::from_secs(60);

#[derive(Default)]
pub(crate) struct Rollouts {
    /// By daemon, its latest rollout.
    latest: BTreeMap<Name, Rollout>,
    earlier: Vec<RolloutReport>,
    /// The nodes that have changed in this instant, or whose daemon pods have.
    dirty_nodes: BTreeSet<Name>,
}

#[derive(Default)]
struct Rollout {
    report: RolloutReport,
    hash: Name,
    /// How long one of its pods takes to pull, start and stop.
    pod_turnaround: Span,
    began: Instant,
    last_progress: Instant,
    is_from_the_start: bool,
    /// Only a daemon that a scenario starts with, and that has had no rollout yet, is not reported.
    is_reported: bool,
    is_under_way: bool,
    has_ended: bool,
    is_flawed: bool,
    /// The nodes that have run the new template.
    reached: BTreeSet<Name>,
    canaries: BTreeSet<Name>,
    /// The nodes that had no free capacity for the new pod.
    full_nodes: BTreeSet<Name>,
    /// The nodes that have ever had a Ready pod.
    once_ready: BTreeSet<Name>,
    /// The nodes that lack a Ready pod: those that have had one, and the others.
    taken_down: BTreeSet<Name>,
    never_ready: BTreeSet<Name>,
}

/// Whether the node should have a pod of this template, and is not on its way out.
pub(crate) fn should_run_on(template: &DaemonTemplate, view: &NodeView) -> bool {
    let node = view.node();
    let rules = &template.pod.shape.rules.nodes;
    rules.selects(view)
        && node.termination_notice().is_none()
        && node.taints.iter().all(|taint| {
            let is_harmless = taint.effect == TaintEffect::PreferNoSchedule
                || taint.key.starts_with(DRIVER_TAINT_PREFIX);
            taint.key != SCALE_DOWN_TAINT
                && !taint.marks_a_drain()
                && (is_harmless || rules.tolerates(taint))
        })
}

impl Rollout {
    fn end(&mut self, verdict: RolloutVerdict, now: Instant) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.report.verdict = verdict;
            self.report.duration_seconds = seconds(now - self.began);
        }
    }

    fn measure(&mut self, api: &ApiServer, daemon: &Daemon, nodes: &BTreeSet<Name>, now: Instant) {
        let active = api.active_revision(daemon);
        let template = active.as_ref().map_or(&daemon.template, |active| &active.template);
        let selector = active.as_ref().map_or(&daemon.selector, |active| &active.selector);
        let revisions = api.cluster.revisions_of(daemon);
        let revisions = Vec::from_iter(revisions.filter(|own| own.template.hash == self.hash));
        for name in nodes {
            self.taken_down.remove(name);
            self.never_ready.remove(name);
            let Some(view) = api.cluster.node(name) else { continue };
            let pods = view.pod_uids().filter_map(|uid| api.cluster.pod(uid));
            let pods =
                Vec::from_iter(pods.filter(|pod| daemon.has_member(pod) && !pod.terminating));
            let mut hashes =
                pods.iter().filter_map(|pod| Some(&pod.daemon.as_ref()?.template_hash));
            if hashes.any(|hash| revisions.iter().any(|revision| revision.hash == *hash))
                && self.reached.insert(name.clone())
                && self.is_from_the_start
            {
                self.last_progress = now;
            }
            if pods.iter().any(|pod| pod.ready) {
                self.once_ready.insert(name.clone());
            } else if selector.matches(view) && should_run_on(template, view) {
                match self.once_ready.contains(name) {
                    true => self.taken_down.insert(name.clone()),
                    false => self.never_ready.insert(name.clone()),
                };
            }
        }
        let taken_down = self.taken_down.len() as u32;
        let not_ready = taken_down + self.never_ready.len() as u32;
        let report = &mut self.report;
        report.most_nodes_taken_down = report.most_nodes_taken_down.max(taken_down);
        report.most_nodes_without_ready_daemon =
            report.most_nodes_without_ready_daemon.max(not_ready);
    }

    fn into_report(self) -> Option<RolloutReport> {
        let mut report = self.report;
        let is_bad = self.is_flawed || report.verdict == RolloutVerdict::RolledBack;
        report.nodes_reached = self.reached.len() as u32;
        report.nodes_with_bad_version = if is_bad { report.nodes_reached } else { 0 };
        report.canary_nodes = self.canaries.len() as u32;
        report.nodes_without_room = self.full_nodes.len() as u32;
        (self.is_reported || report.verdict != RolloutVerdict::Completed).then_some(report)
    }
}

impl Rollouts {
    /// The daemon has a new template, with these images.
    pub(crate) fn begin(
        &mut self,
        api: &ApiServer,
        settings: &Settings,
        daemon: &Daemon,
        images: &[Name],
        at_start: bool,
        now: Instant,
    ) {
        self.supersede(daemon, now);
        // The controller's first pass may delete these pods before this instant is measured.
        let pods = api.cluster.pods();
        let ready = pods.filter(|pod| pod.ready && !pod.terminating && daemon.has_member(pod));
        let rollout = Rollout {
            report: RolloutReport {
                daemon: daemon.meta.key(),
                image: daemon.template.image.clone(),
                started_seconds: seconds(now - Instant::ZERO),
                ..RolloutReport::default()
            },
            hash: daemon.template.hash.clone(),
            pod_turnaround: settings
                .slowest(images, |image| image.pull_time + image.start_time + image.stop_time),
            began: now,
            last_progress: now,
            is_from_the_start: at_start,
            is_reported: !at_start,
            is_flawed: images.iter().any(|image| settings.image(image).flaw.is_some()),
            once_ready: ready.filter_map(|pod| pod.node.clone()).collect(),
            ..Rollout::default()
        };
        self.latest.insert(daemon.meta.key(), rollout);
        self.dirty_nodes.extend(api.node_names().cloned());
    }

    /// The daemon has another template, or has been deleted.
    pub(crate) fn supersede(&mut self, daemon: &Daemon, now: Instant) {
        if let Some(mut rollout) = self.latest.remove(&daemon.meta.key()) {
            rollout.end(RolloutVerdict::Superseded, now);
            self.earlier.extend(rollout.into_report());
        }
    }

    /// The object has been stored or erased.
    pub(crate) fn object_changed(&mut self, object: &Object) {
        match object {
            _ if self.latest.is_empty() => {}
            Object::Node(node) => _ = self.dirty_nodes.insert(node.name.clone()),
            Object::Pod(pod) if pod.is_daemon() => self.dirty_nodes.extend(pod.node.clone()),
            _ => {}
        }
    }

    pub(crate) fn decided(&mut self, decision: &Decision, now: Instant) {
        let Reason::Rollout { daemon, step } = &decision.reason else { return };
        let Some(rollout) = self.latest.get_mut(daemon).filter(|rollout| !rollout.has_ended) else {
            return;
        };
        match step {
            Step::NoRoom { .. } => rollout.full_nodes.extend(decision.action.node().cloned()),
            // Other steps are no progress: pods can be recreated, and nodes can join, for ever.
            Step::CanaryNode { .. } | Step::Outdated { .. } | Step::OutdatedAndUnready { .. } => {
                rollout.last_progress = now;
            }
            _ => {}
        }
    }

    pub(crate) fn status_written(
        &mut self,
        api: &ApiServer,
        daemon: &Daemon,
        has_other_active: bool,
        now: Instant,
    ) {
        if has_other_active {
            self.dirty_nodes.extend(api.node_names().cloned());
        }
        let rollout = self.latest.get_mut(&daemon.meta.key());
        let Some(rollout) = rollout.filter(|rollout| !rollout.has_ended) else { return };
        let status = &daemon.status;
        rollout.canaries.extend(status.canary_nodes.iter().cloned());
        rollout.is_reported |= status.canary.is_some() || status.up_to_date < status.counts.current;
        let message =
            status.conditions.get(Condition::COMPLETE).map(|verdict| verdict.message.clone());
        rollout.report.reason = message.filter(|message| !message.is_empty());
        let is_active =
            api.active_revision(daemon).is_some_and(|active| active.template.hash == rollout.hash);
        match status.stage() {
            Some(Stage::Complete) if is_active => rollout.end(RolloutVerdict::Completed, now),
            Some(Stage::RolledBack) if rollout.is_under_way => {
                rollout.end(RolloutVerdict::RolledBack, now)
            }
            // The controller wrote this status before it heard of the rollout.
            Some(Stage::Complete | Stage::RolledBack) | None => {}
            Some(stage) => {
                rollout.is_under_way = true;
                rollout.report.verdict = match &*status.state {
                    _ if stage == Stage::Invalid => RolloutVerdict::Invalid,
                    "Canary Paused" | "RollingUpdate Paused" | "Rollout frozen" => {
                        RolloutVerdict::Paused
                    }
                    _ => RolloutVerdict::Unfinished,
                };
            }
        }
    }

    /// Call it at the end of an instant, so that a state that lasts no time does not count.
    pub(crate) fn measure(&mut self, api: &ApiServer, now: Instant) {
        if self.dirty_nodes.is_empty() {
            return;
        }
        let nodes = std::mem::take(&mut self.dirty_nodes);
        for (key, rollout) in &mut self.latest {
            // A flaw may show only after the rollout has been called complete.
            let is_watched = !rollout.has_ended
                || (rollout.is_flawed && rollout.report.verdict == RolloutVerdict::Completed);
            if let Some(daemon) = api.cluster.daemon(key).filter(|_| is_watched) {
                rollout.measure(api, daemon, &nodes, now);
            }
        }
    }

    /// Whether a rollout may yet end by itself. The timeline's `last_change` counts as progress.
    pub(crate) fn may_progress(
        &self,
        api: &ApiServer,
        settings: &Settings,
        last_change: Instant,
        now: Instant,
    ) -> bool {
        self.latest.iter().filter(|(_, rollout)| !rollout.has_ended).any(|(key, rollout)| {
            let Some(daemon) = api.cluster.daemon(key) else { return false };
            let canary = daemon.strategy.canary.as_ref().filter(|_| daemon.status.canary.is_some());
            let canary_time = canary.map_or(Span::ZERO, |canary| {
                canary.duration() + canary.quiet_duration() + canary.timeout.unwrap_or_default()
            });
            let timeout = if rollout.is_reported { TIMEOUT } else { TIMEOUT_AT_START };
            let round = daemon.strategy.frequency + settings.watch_lag + settings.action_lag;
            let moved = rollout.last_progress.max(last_change);
            now < moved + timeout + canary_time + rollout.pod_turnaround + round + round
        })
    }

    pub(super) fn into_reports(mut self, now: Instant) -> Vec<RolloutReport> {
        for mut rollout in self.latest.into_values() {
            rollout.end(rollout.report.verdict, now);
            self.earlier.extend(rollout.into_report());
        }
        self.earlier.sort_by(|a, b| a.started_seconds.total_cmp(&b.started_seconds));
        self.earlier
    }
}
