//! The engine's config as a file again. Keys at their defaults are left out.

use ebbtide_engine::model::Price;
use ebbtide_engine::{Config, GroupConfig, Headroom, Packing, Policy, Span, Thresholds};
use ebbtide_formats::input::Value;

use super::machines::describe;
use super::pods::{Entries, amounts};
use super::{duration, list, map, text};

fn span(span: Span) -> Value {
    duration(span.millis())
}

fn price(price: Option<Price>) -> Value {
    price.map(|price| price.0 as f64 / 1e6).into()
}

fn if_set(flag: bool) -> Value {
    flag.then_some(true).into()
}

/// The entries of `value` that its default does not have.
fn changed<T: Default>(value: &T, entries: impl Fn(&T) -> Entries) -> Entries {
    let usual = entries(&T::default());
    entries(value).into_iter().filter(|entry| !usual.contains(entry)).collect()
}

pub(super) fn write_config(config: &Config) -> Value {
    let packing = changed(&config.packing, |own| {
        vec![
            ("batch_window", span(own.batch_window)),
            ("max_batch_window", span(own.max_batch_window)),
            ("patience", span(own.patience)),
            ("mean_wait_target", span(own.mean_wait_target)),
            ("max_hourly_spend", price(own.max_hourly_spend)),
            ("gang_label", text(&own.gang_label)),
        ]
    });
    let removal = changed(&config.removal, |own| {
        vec![
            ("max_parallel", own.max_parallel.into()),
            ("max_parallel_drains", own.max_parallel_drains.into()),
            ("max_grace_period", own.max_grace.map(span).into()),
            ("eviction_timeout", span(own.eviction_timeout)),
            ("detach_timeout", span(own.detach_timeout)),
            ("load_balancer_delay", span(own.load_balancer_delay)),
            ("hard_drain_timeout", span(own.hard_drain_timeout)),
            ("retry_after", span(own.retry_after)),
            ("eviction_lifetime", span(own.eviction_lifetime)),
        ]
    });
    let notices = changed(&config.notices, |own| {
        vec![
            ("enabled", own.enabled.into()),
            ("early_replacement", own.early_replacement.into()),
            ("system_pod_grace_period", span(own.system_grace)),
            ("lead_time", span(own.lead_time)),
            ("advice_lifetime", span(own.advice_lifetime)),
            ("drain_on_advice", own.drain_on_advice.into()),
            ("drain_on_freeze", own.drain_on_freeze.into()),
        ]
    });
    let rollouts = changed(&config.rollouts, |own| {
        vec![
            ("enabled", own.enabled.into()),
            ("namespaces", list(own.namespaces.iter().map(text))),
            ("validation_mode", own.manual_validation.then_some("manual").into()),
            ("pin_by", own.pins_by_name.then_some("node_name").into()),
        ]
    });
    let top = changed(config, |own| {
        vec![
            ("scan_interval", span(own.scan_interval)),
            ("pause_removals", own.pause_removals.into()),
        ]
    });
    let sections =
        [("packing", packing), ("removal", removal), ("notices", notices), ("rollouts", rollouts)];
    let groups = ("node_groups", Value::List(config.groups.iter().map(write_group).collect()));
    map(top.into_iter().chain(sections.map(|(key, entries)| (key, map(entries)))).chain([groups]))
}

fn write_group(group: &GroupConfig) -> Value {
    let mut entries = vec![
        ("name", text(&group.name)),
        ("label_key", text(&group.label_key)),
        ("label_value", text(&group.label_value)),
        ("cloud_provider_group_name", text(&group.cloud_group)),
        ("min_nodes", group.limits.map(|limits| limits.min).into()),
        ("max_nodes", group.limits.map(|limits| limits.max).into()),
        ("dry_mode", if_set(group.dry_mode)),
        ("max_node_age", group.max_node_age.map(span).into()),
        ("node_join_timeout", span(group.join_timeout)),
        (
            "drain_after",
            group.drain_after.map(span).or(group.packing().map(|_| "never".into())).into(),
        ),
        ("rotate_full_nodes", Some(group.rotate_full_nodes).filter(|&count| count > 0).into()),
    ];
    if let Some(packing) = group.packing() {
        entries.push(("policy", "packing".into()));
        entries.extend(changed(packing, write_packing));
    } else if let Policy::Threshold(thresholds) = &group.policy {
        entries.extend(write_thresholds(group, thresholds));
    }
    map(entries)
}

fn write_thresholds(group: &GroupConfig, own: &Thresholds) -> Entries {
    let health = group.health_check.as_ref();
    vec![
        ("taint_lower_capacity_threshold_percent", own.lower_percent.into()),
        ("taint_upper_capacity_threshold_percent", own.upper_percent.into()),
        ("scale_up_threshold_percent", own.scale_up_percent.into()),
        ("slow_node_removal_rate", own.slow_rate.into()),
        ("fast_node_removal_rate", own.fast_rate.into()),
        ("soft_delete_grace_period", span(own.soft_grace)),
        ("hard_delete_grace_period", span(own.hard_grace)),
        ("scale_up_cool_down_period", span(own.cool_down)),
        ("scale_on_starve", if_set(own.scale_on_starve)),
        ("exclude_tainted_node_pods", if_set(own.exclude_tainted_node_pods)),
        ("extra_resources", list(own.extra_resources.iter().map(text))),
        (
            "taint_effect",
            (group.taint_effect != Default::default())
                .then(|| format!("{:?}", group.taint_effect))
                .into(),
        ),
        ("scale_up_failure_threshold", group.max_unfilled_purchases.into()),
        ("unhealthy_node_grace_period", health.map(|check| span(check.grace)).into()),
        ("health_check_newest_nodes_percent", health.map(|check| check.newest_percent).into()),
        ("max_unhealthy_nodes_percent", health.map(|check| check.max_unhealthy_percent).into()),
    ]
}

fn write_packing(own: &Packing) -> Entries {
    let schedules = own.schedules.iter().map(|schedule| {
        map([
            ("name", text(&schedule.name)),
            ("cron", text(&schedule.cron)),
            ("time_zone", text(&schedule.time_zone)),
            ("for", span(schedule.length)),
            ("min_nodes", schedule.min.into()),
            ("max_nodes", schedule.max.into()),
            ("headroom", schedule.headroom.as_ref().map(write_headroom).into()),
        ])
    });
    vec![
        ("remove_empty_after", span(own.empty_after)),
        ("priority", own.priority.into()),
        ("price_per_hour", price(own.price)),
        ("template", own.template.as_ref().map(|template| map(describe(template))).into()),
        ("zones", list(own.zones.iter().map(text))),
        ("startup_taints", list(own.startup_taints.iter().map(text))),
        ("admission_timeout", span(own.admission_timeout)),
        ("replace_unready_after", span(own.unready_after)),
        ("max_unready_percent", own.max_unready_percent.into()),
        ("headroom", write_headroom(&own.headroom)),
        ("schedules", list(schedules)),
    ]
}

fn write_headroom(own: &Headroom) -> Value {
    let has_pods = own.pods > 0 || own.requests.iter().next().is_some();
    map([
        ("pods", has_pods.then_some(own.pods).into()),
        ("requests", has_pods.then(|| Value::map(amounts(&own.requests))).into()),
        ("volumes", Some(own.volumes).filter(|&count| count > 0).into()),
        ("percent", own.percent.into()),
    ])
}

#[cfg(test)]
mod tests {
    use ebbtide_formats::input::write_yaml;
    use ebbtide_formats::manifests::Settings;

    use super::*;

    #[test]
    fn a_config_with_every_key_is_read_back_the_same() {
        let read = |text: &str| {
            let mut warnings = Vec::new();
            let config = Settings::parse("config", text, &mut warnings).unwrap().config;
            assert_eq!(warnings, []);
            config
        };
        let config = read(include_str!("../../../tests/data/every-key.yaml"));
        assert_eq!(read(&write_yaml(&write_config(&config)).unwrap()), config);
    }
}
