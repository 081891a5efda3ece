//! When a run with no `duration` is over, and when the controller has nothing left to wait for.

use ebbtide_engine::{Instant, Span};

use super::pod::Stage;
use super::view::View;

/// However busy the controller is, jobs that have been stuck for this long are given up on.
const MAX_STALL: Span = Span::from_secs(86_400);
const LONGEST_LAUNCH_BACK_OFF: Span = Span::from_secs(3 * 3600);
const SHORTEST_IDLE_PERIOD: Span = Span::from_secs(3600);

/// Whether every job has ended, or can never run.
pub(crate) fn is_over(world: &View<'_>) -> bool {
    let jobs = world.jobs;
    jobs.active() == jobs.pending()
        && world.script.is_over(world.now)
        && !awaits_a_rollout(world)
        && (jobs.active() == jobs.infeasible() || is_stalled(world))
}

/// Whether the controller has had its chance to help the jobs that are left, and has not.
fn is_stalled(world: &View<'_>) -> bool {
    let settings = &world.ctx.scenario.settings;
    let groups = world.cloud.groups();
    let cool_down = world.config.groups.iter().map(|group| group.cool_down()).max();
    let round = world.config.scan_interval + settings.watch_lag + settings.action_lag;
    let drivers = groups.iter().map(|group| group.spec().driver_delay.max(group.spec().gpu_delay));
    let timeout = cool_down.unwrap_or_default().max(longest_packing_wait(world))
        + round
        + round
        + drivers.max().unwrap_or_default()
        + settings.detach_time
        + settings.attach_time;
    let last_node_change = world.cloud.last_join().max(world.unsettled_until());
    if last_node_change.min(world.now) > world.last_progress() + MAX_STALL + timeout {
        return true;
    }
    world.now - last_node_change.max(world.last_progress()) >= timeout
        && !groups.iter().any(|group| group.has_launching_machines())
        && !world.ctx.api.pods.values().any(|record| record.stage == Stage::Terminating)
}

/// How long a packing group may do nothing: it may be waiting for a machine, and then backing off.
fn longest_packing_wait(world: &View<'_>) -> Span {
    if let Some(wait) = world.ctx.scenario.autoscaler.longest_wait() {
        return wait;
    }
    let waits = world.config.groups.iter().filter_map(|group| {
        let packing = group.packing()?;
        let cloud_group = &world.cloud.groups()[world.ctx.cloud_group_index(&group.cloud_group)?];
        let may_back_off = cloud_group.has_failed_launches()
            || cloud_group.has_starting_nodes()
            || world.ctx.recorder.has_seen_back_off;
        Some(if may_back_off {
            group.join_timeout + packing.admission_timeout + LONGEST_LAUNCH_BACK_OFF
        } else {
            world.config.packing.max_batch_window
                + packing.empty_after.unwrap_or(packing.admission_timeout)
        })
    });
    waits.max().unwrap_or_default()
}

fn awaits_a_rollout(world: &View<'_>) -> bool {
    let ctx = world.ctx;
    let last_change = world.script.last_change();
    ctx.recorder.rollouts.may_progress(&ctx.api, &ctx.scenario.settings, last_change, ctx.now)
}

/// Whether the run goes on, but the controller's scans can be skipped until the next world event.
/// In a sparse trace they are most of the work.
pub(crate) fn is_idle_period(world: &View<'_>, quiet_since: Instant) -> bool {
    let quiet_for = world.now - quiet_since;
    // Pending jobs are watched for a stall at every scan.
    if quiet_for < SHORTEST_IDLE_PERIOD
        || world.jobs.pending() > 0
        || world.ctx.faults.are_scripted()
    {
        return false;
    }
    // A timer that the autoscaler has set beyond its next scan cannot be seen, so all are waited out.
    let timers = world.config.groups.iter().filter_map(|group| {
        let packing = group.packing()?;
        Some(
            packing
                .empty_after
                .unwrap_or_default()
                .max(packing.admission_timeout)
                .max(group.join_timeout),
        )
    });
    let has_duration = world.ctx.scenario.duration.is_some();
    (world.jobs.active() > 0 || world.script.has_more_jobs() || has_duration)
        && quiet_for > timers.fold(longest_packing_wait(world), Span::max)
        && world.now > world.unsettled_until()
        && !awaits_a_rollout(world)
}
