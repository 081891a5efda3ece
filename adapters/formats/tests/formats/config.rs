//! What follows from a key's declaration: its default, its schema, and how it is written and stored.

use ebbtide_engine::{Config, Span};
use ebbtide_formats::input::{Value, parse_document, write_yaml};
use ebbtide_formats::manifests::{Settings, config_schema, write_config};

const EVERY_KEY: &str = include_str!("every-key.yaml");
const NAMES: &str = "name: a, label_key: a, label_value: a, cloud_provider_group_name: a";
const THRESHOLDS: &str = "taint_lower_capacity_threshold_percent: 1, scale_up_threshold_percent: 3,
    taint_upper_capacity_threshold_percent: 2, soft_delete_grace_period: 1m,
    hard_delete_grace_period: 2m, scale_up_cool_down_period: 1m";

fn try_read(text: &str) -> Result<Config, String> {
    let mut warnings = Vec::new();
    let settings = Settings::parse("c", text, &mut warnings).map_err(|error| error.to_string())?;
    assert_eq!(warnings, []);
    Ok(settings.config)
}

fn read(text: &str) -> Config {
    try_read(text).unwrap()
}

fn group(keys: &str) -> String {
    format!("node_groups: [{{{NAMES}, {keys}}}]")
}

fn samples() -> Vec<Config> {
    let texts = [
        EVERY_KEY.into(),
        "node_groups: []".into(),
        "{rollouts: {}, packing: {batch_window: 9s}}".into(),
        group(THRESHOLDS),
        group("policy: packing, node_join_timeout: 30m"),
        group("policy: packing, headroom: {pods: 0, requests: {cpu: 1}}"),
        group("policy: packing, headroom: {pods: 1, requests: {}}"),
        group("policy: packing, template: {allocatable: {cpu: 1m, memory: 7Ei}, labels: {b: ''}}"),
    ];
    texts.iter().map(|text| read(text)).collect()
}

#[test]
fn a_written_config_is_read_back_the_same() {
    for config in samples() {
        assert_eq!(read(&write_yaml(&write_config(&config)).unwrap()), config);
    }
}

#[test]
fn a_stored_config_is_read_back_the_same() {
    for mut config in samples() {
        config.dry_run = true;
        config.agent = Some(Default::default());
        let stored = serde_json::to_string(&config).unwrap();
        assert_eq!(serde_json::from_str::<Config>(&stored).unwrap(), config);
    }
}

#[test]
fn keys_at_their_defaults_are_not_written() {
    for keys in [THRESHOLDS, "policy: packing, headroom: {percent: 5}"] {
        let written = write_config(&read(&group(keys)));
        let as_json = |value: &Value| serde_json::to_value(value).unwrap();
        assert_eq!(as_json(&written), as_json(&parse_document("c", &group(keys)).unwrap()));
    }
}

#[test]
fn some_defaults_depend_on_the_policy() {
    let minutes = |count: i64| Span::from_secs(60 * count);
    for (keys, join_timeout, drain_after) in [
        (THRESHOLDS, minutes(30), None),
        ("policy: packing", minutes(15), Some(minutes(0))),
        ("policy: packing, drain_after: never", minutes(15), None),
    ] {
        let group = read(&group(keys)).groups.remove(0);
        assert_eq!((group.join_timeout, group.drain_after), (join_timeout, drain_after));
    }
}

#[test]
fn a_key_that_does_not_apply_may_have_any_value() {
    let of_thresholds = "taint_effect: x, unhealthy_node_grace_period: x, scale_on_starve: x";
    let packing = read(&group(&format!("policy: packing, {of_thresholds}")));
    assert_eq!(packing, read(&group("policy: packing")));

    let health_check = |keys| try_read(&group(&format!("{THRESHOLDS}, {keys}")));
    let off = health_check("unhealthy_node_grace_period: '', health_check_newest_nodes_percent: 0");
    assert_eq!(off.unwrap().groups[0].health_check, None);
    let error = health_check("unhealthy_node_grace_period: 1m").unwrap_err();
    assert!(error.contains("health_check_newest_nodes_percent` is missing"), "{error}");
}

#[test]
fn a_file_cannot_make_the_controller_an_agent() {
    let mut warnings = Vec::new();
    let settings = Settings::parse("c", "{node_groups: [], agent: {}}", &mut warnings).unwrap();
    assert_eq!((settings.config.agent, warnings.len()), (None, 1));
}

#[test]
fn the_schema_has_each_keys_description_default_and_range_as_a_person_types_them() {
    let schema = serde_json::to_value(config_schema()).unwrap();
    let removal = &schema["properties"]["removal"]["properties"];
    assert_eq!(removal["retry_after"]["description"], "The first back-off after a removal fails.");
    assert_eq!(removal["retry_after"]["default"], "3m");
    assert_eq!(removal["max_parallel"]["minimum"], 1);
    let group = &schema["properties"]["node_groups"]["items"]["properties"];
    assert_eq!(group["policy"]["enum"], serde_json::json!(["threshold", "packing"]));
    assert_eq!(group["aws"]["properties"]["lifecycle"]["default"], "on-demand");
}
