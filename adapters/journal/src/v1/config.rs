//! The engine's config, in an event or in a checkpoint. Version 1 stored it by the names of Rust
//! fields, and version 2 stores it by the keys of the config file.

use serde_json::{Map, Value, json};

use super::json::{at, fill, rename, take};

pub(super) fn upgrade(config: &mut Value) {
    at(config, "removal", |removal| rename(removal, &[("max_grace", "max_grace_period")]));
    at(config, "notices", |notices| {
        rename(notices, &[("system_grace", "system_pod_grace_period")]);
    });
    at(config, "rollouts", rollouts);
    at(config, "groups.*", group);
    rename(config, &[("groups", "node_groups")]);
}

fn rollouts(rollouts: &mut Value) {
    let is_manual = take(rollouts, "manual_validation") == true;
    let pins_by_name = take(rollouts, "pins_by_name") == true;
    let keys = json!({
        "validation_mode": if is_manual { "manual" } else { "auto" },
        "pin_by": if pins_by_name { "node_name" } else { "affinity" },
    });
    fill(rollouts, keys);
}

fn group(group: &mut Value) {
    const KEYS: &[(&str, &str)] = &[
        ("cloud_group", "cloud_provider_group_name"),
        ("join_timeout", "node_join_timeout"),
        ("max_unfilled_purchases", "scale_up_failure_threshold"),
        ("min", "min_nodes"),
        ("max", "max_nodes"),
        ("grace", "unhealthy_node_grace_period"),
        ("newest_percent", "health_check_newest_nodes_percent"),
        ("max_unhealthy_percent", "max_unhealthy_nodes_percent"),
        ("lower_percent", "taint_lower_capacity_threshold_percent"),
        ("upper_percent", "taint_upper_capacity_threshold_percent"),
        ("scale_up_percent", "scale_up_threshold_percent"),
        ("slow_rate", "slow_node_removal_rate"),
        ("fast_rate", "fast_node_removal_rate"),
        ("soft_grace", "soft_delete_grace_period"),
        ("hard_grace", "hard_delete_grace_period"),
        ("cool_down", "scale_up_cool_down_period"),
        ("empty_after", "remove_empty_after"),
        ("price", "price_per_hour"),
        ("unready_after", "replace_unready_after"),
    ];
    let mut policy = take(group, "policy");
    for (variant, name) in [("Threshold", "threshold"), ("Packing", "packing")] {
        let mut keys = take(&mut policy, variant);
        fill(&mut keys, json!({"policy": name}));
        fill(group, keys);
    }
    for nested in ["limits", "health_check"] {
        let keys = take(group, nested);
        fill(group, keys);
    }
    rename(group, KEYS);
    at(group, "template", template);
    at(group, "headroom.requests", resources);
    at(group, "schedules.*", |schedule| {
        rename(schedule, &[("length", "for"), ("min", "min_nodes"), ("max", "max_nodes")]);
        at(schedule, "headroom.requests", resources);
    });
}

fn template(template: &mut Value) {
    let max_pods = take(template, "max_pods");
    if let Some(allocatable) = template.get_mut("allocatable") {
        resources(allocatable);
        fill(allocatable, json!({"pods": max_pods}));
    }
    at(template, "labels", |labels| *labels = map_of_pairs(labels));
    rename(template, &[("drivers", "volume_limits")]);
}

fn resources(resources: &mut Value) {
    let others = map_of_pairs(&take(resources, "other"));
    fill(resources, others);
}

fn map_of_pairs(pairs: &Value) -> Value {
    let pairs = pairs.as_array().into_iter().flatten();
    let entries = pairs.filter_map(|pair| Some((pair[0].as_str()?.to_owned(), pair[1].clone())));
    Map::from_iter(entries).into()
}

#[cfg(test)]
mod tests {
    use ebbtide_engine::Config;
    use ebbtide_formats::manifests::Settings;

    /// Version 1 stored the JSON for the file beside it.
    #[test]
    fn a_config_with_every_key_keeps_every_value() {
        let mut stored = serde_json::from_str(include_str!("../../tests/golden/v1-config.json"));
        super::upgrade(stored.as_mut().unwrap());
        let file = include_str!("../../tests/golden/v1-config.yaml");
        assert_eq!(
            serde_json::from_value::<Config>(stored.unwrap()).unwrap(),
            Settings::parse("config", file, &mut Vec::new()).unwrap().config
        );
    }
}
