//! Why jobs wait for their first start, going by what their cloud group is doing meanwhile.

use ebbtide_engine::Span;

use super::cloud::Cloud;
use super::context::Context;
use crate::report::Cause;

/// Charges the next `span` of every job's first wait to its cause.
pub(crate) fn charge(ctx: &mut Context<'_>, cloud: &Cloud<'_>, span: Span) {
    for group in 0..=ctx.ungrouped() {
        let backlog = &ctx.recorder.backlogs[group];
        let shortage = backlog.needs_capacity().then(|| cause_of_shortage(ctx, cloud, group));
        backlog.charge(&mut ctx.recorder.meters[group], shortage, span);
    }
}

fn cause_of_shortage(ctx: &Context<'_>, cloud: &Cloud<'_>, index: usize) -> Cause {
    let Some(group) = cloud.groups().get(index) else { return Cause::AtMaximum };
    if group.has_launching_machines() || group.has_starting_nodes() {
        return Cause::Booting;
    }
    let backlog = &ctx.recorder.backlogs[index];
    let node_group = ctx.node_group(index);
    let is_packed = ctx.is_packed(index);
    let max = node_group.map_or(0, |own| own.limits.map_or(u32::MAX, |limits| limits.max));
    let wants_launch = group.is_below_desired_size() || is_packed;
    // Packing untaints a node as soon as a pending pod fits it.
    let could_untaint = group.has_tainted_nodes() && !is_packed;
    if group.has_failed_launches()
        || node_group.is_some_and(|own| ctx.recorder.backed_off.contains(&own.name))
        || (wants_launch && group.launch_failure(ctx.now).is_some())
    {
        Cause::NotDelivered
    } else if max == 0 || (group.desired() >= max.min(group.spec().max_size) && !could_untaint) {
        Cause::AtMaximum
    } else if is_packed {
        Cause::Planning
    } else if ctx.now < backlog.cool_down_ends {
        Cause::CoolDown
    } else if backlog.is_scanned() {
        Cause::WithinThresholds
    } else {
        Cause::NextScan
    }
}

/// Notes each group whose machines were too slow for its `node_join_timeout`.
pub(crate) fn note_join_timeouts(ctx: &mut Context<'_>, cloud: &Cloud<'_>) {
    for (index, group) in cloud.groups().iter().enumerate() {
        let Some(node_group) = ctx.node_group(index) else { continue };
        let timeout = node_group.join_timeout;
        let machines = match group.machines_timed_out(timeout, ctx.now) {
            0 => continue,
            1 => "1 machine".to_owned(),
            count => format!("{count} machines"),
        };
        let note = format!(
            "Group {} gave up on {machines} that had no Node within its node_join_timeout of \
             {timeout}. Keep that above the boot time.",
            node_group.name
        );
        ctx.recorder.notes.add(note);
    }
}
