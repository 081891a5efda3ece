//! Whether the controller stops tainting, launching and removing once nothing else changes.

use std::collections::BTreeMap;

use ebbtide_engine::model::{DRAINING_TAINT, SCALE_DOWN_TAINT};
use ebbtide_engine::{
    Action, Decision, GroupConfig, Instant, LONGEST_KEEP, Policy, Span, WallTime,
};

use super::final_state::FinalState;
use super::{Finding, machines};
use crate::world::view::View;

/// How long the cluster may take to settle, beyond the config's own periods. It outlasts the
/// engine's longest back-off twice over.
const TIME_TO_SETTLE: Span = Span::from_secs(8 * 3600);
/// The least and the most that a controller is watched after its last action, beside the config's
/// own periods. The most outlasts the engine's longest back-off.
const SHORTEST_WATCH: Span = Span::from_secs(5 * 60);
const LONGEST_WATCH: Span = Span::from_secs(4 * 3600);
/// Under rotation one drain may follow another, so a finding counts only if it lasts this long.
const LONGEST_ROTATION: Span = Span::from_secs(2 * 3600);

#[derive(Default)]
pub(super) struct SettlingCheck {
    idle: Option<IdlePeriod>,
    /// When a group was last scaled up while no job ran or waited.
    last_launch: Option<WallTime>,
}

/// No fault is active, no job runs, and the timeline is over.
struct IdlePeriod {
    since: Instant,
    /// How many nodes there were at its start.
    nodes: usize,
    actions: u32,
    last_action: Option<(Instant, Decision)>,
    /// The findings of the last check, each with when it first appeared.
    findings: BTreeMap<Finding, Instant>,
}

impl SettlingCheck {
    /// The request has taken effect.
    pub(super) fn after_effect(&mut self, world: &View<'_>, request: &Decision) {
        let scales = match &request.action {
            Action::Taint(_, taint) => taint.key == SCALE_DOWN_TAINT,
            Action::Untaint(_, key) => *key == SCALE_DOWN_TAINT || *key == DRAINING_TAINT,
            Action::Drain(..) => true,
            other => other.cloud_group().is_some(),
        };
        if request.action.nodes_added() > Some(0) && world.jobs.active() == 0 {
            self.last_launch = Some(world.ctx.wall_time());
        }
        if let Some(idle) = self.idle.as_mut().filter(|_| scales) {
            idle.actions += 1;
            idle.last_action = Some((world.now, request.clone()));
        }
    }

    /// The nodes that there were when the idle period began, if the cluster is now to settle.
    pub(super) fn nodes_when_idle(&self, world: &View<'_>) -> Option<usize> {
        self.idle.as_ref().filter(|_| !changes_by_the_clock(world)).map(|idle| idle.nodes)
    }

    /// `None` while it is too early to tell.
    pub(super) fn verdict(
        &mut self,
        world: &View<'_>,
        machines: &machines::FailedLaunches,
    ) -> Option<Result<(), Finding>> {
        let now = world.now;
        if now < world.unsettled_until() || runs_a_job(world) {
            self.idle = None;
            return None;
        }
        self.idle.take_if(|idle| idle.since < world.last_progress());
        let nodes = world.ctx.api.node_groups.len();
        let idle = self.idle.get_or_insert(IdlePeriod {
            since: now,
            nodes,
            actions: 0,
            last_action: None,
            findings: BTreeMap::new(),
        });
        let deadline = idle.since + TIME_TO_SETTLE + longest_period(world, time_to_shrink);

        if !changes_by_the_clock(world) {
            if let Some((_, last)) = idle.last_action.as_ref().filter(|(at, _)| *at >= deadline) {
                return Some(Err(idle.never_settles(last, now)));
            }
            // A back-off that doubles is about as long as all the earlier ones together.
            let last = idle.last_action.as_ref().map_or(idle.since, |(at, _)| *at);
            let mut watch = (SHORTEST_WATCH + (last - idle.since)).min(LONGEST_WATCH);
            // The back-off after a launch that did not help may have grown long before now.
            if self.last_launch.is_some_and(|launch| has_pod_pending_since(world, launch)) {
                watch = LONGEST_WATCH;
            }
            if now < last + watch + longest_period(world, time_between_steps) {
                return None;
            }
        }
        let findings = FinalState { world }.findings(machines);
        let since = |finding: &Finding| idle.findings.get(finding).copied().unwrap_or(now);
        idle.findings = findings.iter().map(|own| (own.clone(), since(own))).collect();
        if now < deadline {
            return findings.is_empty().then_some(Ok(()));
        }
        let counts = |finding: &Finding| {
            !changes_by_the_clock(world) || now - idle.findings[finding] >= LONGEST_ROTATION
        };
        Some(findings.into_iter().find(counts).map_or(Ok(()), Err))
    }
}

impl IdlePeriod {
    fn never_settles(&self, last: &Decision, now: Instant) -> Finding {
        let target = last.action.node().or(last.action.cloud_group());
        let target = target.map(|name| format!(" on {name}")).unwrap_or_default();
        let what = format!(
            "{} actions in the {} since anything else changed, the last {}{target}: {}",
            self.actions,
            now - self.since,
            last.action.code(),
            last.reason
        );
        ("never_settles", what)
    }
}

fn runs_a_job(world: &View<'_>) -> bool {
    world.ctx.api.pods.values().any(|record| record.job.is_some() && record.is_running())
}

fn has_pod_pending_since(world: &View<'_>, time: WallTime) -> bool {
    let mut queued = world.ctx.api.pods.values().filter(|record| record.is_queued());
    queued.any(|record| !record.pod.is_daemon() && record.pod.created <= Some(time))
}

/// Rotation and schedules go on for ever, and the pods that they move affect other groups too.
fn changes_by_the_clock(world: &View<'_>) -> bool {
    world.config.groups.iter().any(|group| {
        group.max_node_age.is_some()
            || group.packing().is_some_and(|packing| !packing.schedules.is_empty())
    })
}

fn longest_period(world: &View<'_>, period_of: fn(&GroupConfig) -> Span) -> Span {
    let config = world.config;
    config.scan_interval + config.groups.iter().map(period_of).max().unwrap_or_default()
}

fn time_to_shrink(group: &GroupConfig) -> Span {
    match &group.policy {
        Policy::Threshold(own) => own.hard_grace + own.cool_down,
        _ => time_between_steps(group),
    }
}

/// How long a group that looks settled may be waiting to take its next step.
fn time_between_steps(group: &GroupConfig) -> Span {
    match group.packing() {
        Some(own) => own.empty_after.unwrap_or(LONGEST_KEEP).max(
            group
                .drain_after
                .map_or(Span::ZERO, |_| group.stated_drain_after().unwrap_or(LONGEST_KEEP)),
        ),
        None => group.cool_down(),
    }
}
