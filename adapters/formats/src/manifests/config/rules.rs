//! The config's rules that involve more than one key.

use ebbtide_engine::{
    Config, GroupConfig, Headroom, Limits, Packing, Policy, Schedule, Thresholds,
};

use crate::input::{BadInput, Field};
use crate::manifests::template::check_machine;

/// `root` is the file that `config` was decoded from.
pub(super) fn apply(config: &mut Config, root: Field<'_>) -> Result<(), BadInput> {
    let window = config.packing.batch_window;
    let longest = root.get("packing").get("max_batch_window");
    if config.packing.max_batch_window < window {
        if longest.is_present() {
            return Err(longest.expected(format_args!("at least batch_window ({window})")));
        }
        config.packing.max_batch_window = window;
    }
    let groups = root.get("node_groups");
    if !groups.is_present() && !root.get("rollouts").is_present() {
        return Err(groups.expected("a list of node groups"));
    }
    for (position, (group, field)) in config.groups.iter().zip(groups.items()?).enumerate() {
        check_group(group, field)?;
        if config.groups[..position].iter().any(|earlier| earlier.name == group.name) {
            return Err(field.get("name").expected("a name that no other group has"));
        }
    }
    Ok(())
}

fn check_group(group: &GroupConfig, field: Field<'_>) -> Result<(), BadInput> {
    if let Some(Limits { min, .. }) = group.limits.filter(|limits| limits.min >= limits.max) {
        return Err(field.get("max_nodes").expected(format_args!(
            "more than min_nodes ({min}), or both 0 to take the cloud group's limits"
        )));
    }
    match &group.policy {
        Policy::Threshold(thresholds) => check_thresholds(thresholds, field),
        Policy::Packing(packing) => check_packing(packing, group, field),
        _ => Ok(()),
    }
}

fn check_thresholds(own: &Thresholds, group: Field<'_>) -> Result<(), BadInput> {
    let (key, expected) = if own.upper_percent <= own.lower_percent {
        (
            "taint_upper_capacity_threshold_percent",
            format!("more than taint_lower_capacity_threshold_percent ({})", own.lower_percent),
        )
    } else if own.scale_up_percent <= own.upper_percent {
        (
            "scale_up_threshold_percent",
            format!("more than taint_upper_capacity_threshold_percent ({})", own.upper_percent),
        )
    } else if own.fast_rate < own.slow_rate {
        ("fast_node_removal_rate", format!("at least slow_node_removal_rate ({})", own.slow_rate))
    } else if own.hard_grace <= own.soft_grace {
        (
            "hard_delete_grace_period",
            format!("a duration that is longer than soft_delete_grace_period ({})", own.soft_grace),
        )
    } else {
        return Ok(());
    };
    Err(group.get(key).expected(expected))
}

fn check_packing(own: &Packing, group: &GroupConfig, field: Field<'_>) -> Result<(), BadInput> {
    if let Some(template) = own.template.as_ref().filter(|_| !own.has_instance_types()) {
        check_machine(template, field.get("template"))?;
    }
    let own_label = field.get("template").get("labels").get(&group.label_key);
    if own_label.is_present() && !own_label.is(&group.label_value) {
        return Err(own_label.expected("the group's `label_value`"));
    }
    check_headroom(&own.headroom, field.get("headroom"))?;
    let fields = field.get("schedules").items()?;
    for (position, (schedule, field)) in own.schedules.iter().zip(fields).enumerate() {
        check_schedule(schedule, group.limits, field)?;
        if own.schedules[..position].iter().any(|earlier| earlier.name == schedule.name) {
            return Err(field.get("name").expected("a name that no other of its schedules has"));
        }
    }
    Ok(())
}

fn check_headroom(own: &Headroom, field: Field<'_>) -> Result<(), BadInput> {
    let requests = field.get("requests");
    if own.pods > 0 && !requests.is_present() {
        return Err(
            requests.expected("the size of each of those pods, such as {cpu: 2, memory: 4Gi}")
        );
    }
    if requests.is_present() && !field.get("pods").is_present() {
        return Err(field.get("pods").expected("how many such pods to keep capacity free for"));
    }
    Ok(())
}

/// `limits` are the group's own, if it has any.
fn check_schedule(
    own: &Schedule,
    limits: Option<Limits>,
    field: Field<'_>,
) -> Result<(), BadInput> {
    if let Some(headroom) = &own.headroom {
        check_headroom(headroom, field.get("headroom"))?;
    }
    let max = own.max.or(limits.map(|limits| limits.max));
    if let Some(max) = max.filter(|&max| own.min > Some(max)) {
        return Err(field.get("min_nodes").expected(format_args!("at most max_nodes ({max})")));
    }
    if own.min.is_none() && own.max.is_none() && own.headroom.is_none() {
        return Err(field.error("sets nothing; give it min_nodes, max_nodes or headroom"));
    }
    Ok(())
}
