//! Measures each rollout on the world's own nodes and pods. Only its end is the engine's word.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::model::{
    Condition, DRIVER_TAINT_PREFIX, Daemon, DaemonTemplate, SCALE_DOWN_TAINT,
};
use ebbtide_engine::model::{Name, Object, Stage, TaintEffect};
use ebbtide_engine::{Decision, Instant, NodeView, Reason, Span, Step};

use super::World;
use crate::report::{RolloutReport, RolloutVerdict, seconds};

/// How long a run with no `duration` waits for a rollout that is not moving, beyond the
/// daemon's own periods. It outlasts the time after which a pod counts as stuck.
const PATIENCE: Span = Span::from_secs(30 * 60);
/// The same, for the daemons that a scenario starts with.
const PATIENCE_AT_START: Span = Span::from_secs(60);

#[derive(Default)]
pub(super) struct Rollouts {
    /// By daemon, its latest.
    latest: BTreeMap<Name, Rollout>,
    earlier: Vec<RolloutReport>,
    /// Nodes that have changed in this instant, or whose daemon pods have.
    stale: BTreeSet<Name>,
}

struct Rollout {
    report: RolloutReport,
    hash: Name,
    began: Instant,
    last_progress: Instant,
    is_from_the_start: bool,
    /// Only a daemon that a scenario starts with, and that has had no rollout yet, is not reported.
    is_reported: bool,
    is_under_way: bool,
    has_ended: bool,
    is_flawed: bool,
    reached: BTreeSet<Name>,
    canaries: BTreeSet<Name>,
    cramped: BTreeSet<Name>,
    /// Nodes that have had a Ready pod, and those that lack one: by whether they have had one.
    served: BTreeSet<Name>,
    lacking: [BTreeSet<Name>; 2],
}

impl Rollout {
    fn end(&mut self, verdict: RolloutVerdict, now: Instant) {
        if !std::mem::replace(&mut self.has_ended, true) {
            (self.report.verdict, self.report.duration_seconds) =
                (verdict, seconds(now - self.began));
        }
    }

    fn into_report(self) -> Option<RolloutReport> {
        let (mut report, reached) = (self.report, self.reached.len() as u32);
        let is_bad = self.is_flawed || report.verdict == RolloutVerdict::RolledBack;
        (report.nodes_reached, report.nodes_with_bad_version) =
            (reached, if is_bad { reached } else { 0 });
        (report.canary_nodes, report.nodes_without_room) =
            (self.canaries.len() as u32, self.cramped.len() as u32);
        (self.is_reported || report.verdict != RolloutVerdict::Completed).then_some(report)
    }
}

impl Rollouts {
    /// Takes in an object that is stored or erased.
    pub(super) fn follow(&mut self, object: &Object) {
        match object {
            _ if self.latest.is_empty() => {}
            Object::Node(node) => drop(self.stale.insert(node.name.clone())),
            Object::Pod(pod) if pod.is_daemon() => self.stale.extend(pod.node.clone()),
            _ => {}
        }
    }

    pub(super) fn note(&mut self, decision: &Decision, now: Instant) {
        let Reason::Rollout { daemon, step } = &decision.reason else { return };
        let Some(rollout) = self.latest.get_mut(daemon).filter(|rollout| !rollout.has_ended) else {
            return;
        };
        match step {
            Step::NoRoom { .. } => rollout.cramped.extend(decision.action.node().cloned()),
            // Pods that end and are made again, and nodes that join, can go on for ever.
            Step::CanaryNode { .. } | Step::Outdated { .. } | Step::OutdatedAndUnready { .. } => {
                rollout.last_progress = now;
            }
            _ => {}
        }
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

/// Whether the node should have a pod of this template, and is not on its way out.
pub(super) fn is_due_a_pod(template: &DaemonTemplate, view: &NodeView) -> bool {
    let (node, rules) = (view.node(), &template.pod.shape.rules.nodes);
    rules.selects(view)
        && node.termination_notice().is_none()
        && node.taints.iter().all(|taint| {
            let is_harmless = taint.effect == TaintEffect::PreferNoSchedule
                || taint.key.starts_with(DRIVER_TAINT_PREFIX);
            taint.key != SCALE_DOWN_TAINT
                && !taint.tells_of_an_end()
                && (is_harmless || rules.tolerates(taint))
        })
}

impl World<'_> {
    pub(super) fn begin_rollout(&mut self, daemon: &Daemon, at_start: bool) {
        self.forget_rollout(daemon);
        let images =
            self.daemons.runtimes.get(&daemon.template.hash).into_iter().flat_map(|r| &r.images);
        let is_flawed =
            images.into_iter().any(|image| self.scenario.settings.image(image).flaw.is_some());
        let report = RolloutReport {
            daemon: daemon.meta.key(),
            image: daemon.template.image.clone(),
            started_seconds: seconds(self.now - Instant::ZERO),
            ..RolloutReport::default()
        };
        let (reached, canaries, cramped, lacking) = Default::default();
        // The engine's first pass may take them down before this instant is measured.
        let ready = self
            .cluster
            .pods()
            .filter(|pod| pod.ready && !pod.terminating && daemon.has_member(pod));
        let served = ready.filter_map(|pod| pod.node.clone()).collect();
        let rollout = Rollout {
            report,
            hash: daemon.template.hash.clone(),
            began: self.now,
            last_progress: self.now,
            is_from_the_start: at_start,
            is_reported: !at_start,
            is_under_way: false,
            has_ended: false,
            is_flawed,
            reached,
            canaries,
            cramped,
            served,
            lacking,
        };
        self.rollouts.latest.insert(daemon.meta.key(), rollout);
        self.rollouts.stale.extend(self.nodes.keys().cloned());
    }

    pub(super) fn forget_rollout(&mut self, daemon: &Daemon) {
        if let Some(mut rollout) = self.rollouts.latest.remove(&daemon.meta.key()) {
            rollout.end(RolloutVerdict::Superseded, self.now);
            self.rollouts.earlier.extend(rollout.into_report());
        }
    }

    /// `daemon` has a new status.
    pub(super) fn follow_rollout(&mut self, daemon: &Daemon, has_other_active: bool) {
        let (status, active) = (&daemon.status, self.active_revision(daemon));
        if let Some(error) = status.conditions.holding(Condition::ERROR) {
            self.notes.add(format!("Daemon {}: {}.", daemon.meta.key(), error.message));
        }
        if has_other_active {
            self.rollouts.stale.extend(self.nodes.keys().cloned());
        }
        let Some(rollout) =
            self.rollouts.latest.get_mut(&daemon.meta.key()).filter(|r| !r.has_ended)
        else {
            return;
        };
        rollout.canaries.extend(status.canary_nodes.iter().cloned());
        rollout.is_reported |= status.canary.is_some() || status.up_to_date < status.counts.current;
        let message =
            status.conditions.get(Condition::COMPLETE).map(|verdict| verdict.message.clone());
        rollout.report.reason = message.filter(|message| !message.is_empty());
        match status.stage() {
            Some(Stage::Complete)
                if active.is_some_and(|active| active.template.hash == rollout.hash) =>
            {
                rollout.end(RolloutVerdict::Completed, self.now);
            }
            Some(Stage::RolledBack) if rollout.is_under_way => {
                rollout.end(RolloutVerdict::RolledBack, self.now)
            }
            // Those were written before the engine heard of this rollout.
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

    /// At the end of an instant, so that what lasts no time does not count.
    pub(super) fn measure_rollouts(&mut self) {
        if self.rollouts.stale.is_empty() {
            return;
        }
        let (stale, mut latest) =
            (std::mem::take(&mut self.rollouts.stale), std::mem::take(&mut self.rollouts.latest));
        for (key, rollout) in &mut latest {
            // A flaw may show only after the rollout has been called complete.
            let is_watched = !rollout.has_ended
                || (rollout.is_flawed && rollout.report.verdict == RolloutVerdict::Completed);
            if let Some(daemon) = self.cluster.daemon(key).filter(|_| is_watched) {
                self.measure(rollout, daemon, &stale);
            }
        }
        self.rollouts.latest = latest;
    }

    fn measure(&self, rollout: &mut Rollout, daemon: &Daemon, nodes: &BTreeSet<Name>) {
        let active = self.active_revision(daemon);
        let (template, selector) = active
            .as_ref()
            .map_or((&daemon.template, &daemon.selector), |a| (&a.template, &a.selector));
        let revisions = Vec::from_iter(
            self.cluster.revisions_of(daemon).filter(|r| r.template.hash == rollout.hash),
        );
        for name in nodes {
            rollout.lacking.iter_mut().for_each(|lacking| _ = lacking.remove(name));
            let Some(view) = self.cluster.node(name) else { continue };
            let residents = view.residents().filter_map(|uid| self.cluster.pod(uid));
            let own =
                Vec::from_iter(residents.filter(|pod| daemon.has_member(pod) && !pod.terminating));
            let mut hashes = own.iter().filter_map(|pod| Some(&pod.daemon.as_ref()?.template_hash));
            if hashes.any(|hash| revisions.iter().any(|revision| revision.hash == *hash))
                && rollout.reached.insert(name.clone())
                && rollout.is_from_the_start
            {
                rollout.last_progress = self.now;
            }
            if own.iter().any(|pod| pod.ready) {
                rollout.served.insert(name.clone());
            } else if selector.matches(view) && is_due_a_pod(template, view) {
                rollout.lacking[usize::from(rollout.served.contains(name))].insert(name.clone());
            }
        }
        let (report, [never_served, taken_down]) =
            (&mut rollout.report, rollout.lacking.each_ref().map(|l| l.len() as u32));
        report.most_nodes_taken_down = report.most_nodes_taken_down.max(taken_down);
        report.most_nodes_without_ready_daemon =
            report.most_nodes_without_ready_daemon.max(never_served + taken_down);
    }

    /// Whether a rollout may yet come to an end by itself.
    pub(super) fn awaits_a_rollout(&self) -> bool {
        self.rollouts.latest.iter().filter(|(_, rollout)| !rollout.has_ended).any(
            |(key, rollout)| {
                self.cluster.daemon(key).is_some_and(|daemon| {
                    let (strategy, settings) = (&daemon.strategy, &self.scenario.settings);
                    let canary =
                        strategy.canary.as_ref().filter(|_| daemon.status.canary.is_some());
                    let trial = canary
                        .map(|c| c.duration() + c.quiet_duration() + c.timeout.unwrap_or_default());
                    let images = self
                        .daemons
                        .runtimes
                        .get(&rollout.hash)
                        .map_or(&[][..], |runtime| &runtime.images);
                    let start = settings.slowest(images, |image| {
                        image.pull_time + image.start_time + image.stop_time
                    });
                    let patience = if rollout.is_reported { PATIENCE } else { PATIENCE_AT_START };
                    let round = strategy.frequency + settings.watch_lag + settings.action_lag;
                    let moved = rollout.last_progress.max(self.last_change);
                    self.now < moved + patience + trial.unwrap_or_default() + start + round + round
                })
            },
        )
    }
}
