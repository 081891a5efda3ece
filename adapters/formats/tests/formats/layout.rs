//! Keys in the wrong place, and near misses of safety keys.

use ebbtide_formats::manifests::{Settings, touches_safety_key};

/// Each map has a mark, such as `@group`, where more keys can go.
const CONFIG: &str = "{
    removal: {retry_after: 1m @removal}, notices: {lead_time: 1h @notices},
    rollouts: {pin_by: affinity @rollouts}, packing: {patience: 1m @packing},
    node_groups: [{
      name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, policy: POLICY,
      taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
      scale_up_threshold_percent: 70, soft_delete_grace_period: 1m, hard_delete_grace_period: 9h,
      scale_up_cool_down_period: 2m, aws: {lifecycle: spot @aws}, headroom: {percent: 1 @headroom},
      template: {allocatable: {cpu: 1, memory: 1Gi}, labels: {a: b @labels} @template},
      schedules: [{name: day, cron: '0 8 * * *', for: 1h, min_nodes: 1 @schedule}]
      @group}]
    @top}";
const PLACES: [&str; 11] = [
    "top", "group", "removal", "notices", "rollouts", "packing", "aws", "headroom", "template",
    "labels", "schedule",
];

fn config(policy: &str, additions: &[(&str, &str)]) -> String {
    PLACES.iter().fold(CONFIG.replace("POLICY", policy), |text, place| {
        let added = additions.iter().filter(|(own, _)| own == place);
        let added = String::from_iter(added.map(|(_, keys)| format!(", {keys}")));
        text.replace(&format!("@{place}"), &added)
    })
}

fn with(place: &str, keys: &str) -> String {
    config("packing", &[(place, keys)])
}

/// The warnings, or the error.
fn read(text: &str) -> Result<Vec<String>, String> {
    let mut warnings = Vec::new();
    Settings::parse("c", text, &mut warnings).map_err(|error| error.to_string())?;
    Ok(warnings.iter().map(ToString::to_string).collect())
}

#[test]
fn a_known_key_is_refused_everywhere_but_in_its_place_under_either_policy() {
    for (entry, home, advice) in [
        ("pause_removals: true", "top", "at the top level of the config"),
        ("dry_mode: true", "group", "in a node group"),
        ("max_parallel: 1", "removal", "in the top-level section `removal`"),
        ("drain_on_advice: true", "notices", "in the top-level section `notices`"),
        ("validation_mode: manual", "rollouts", "in the top-level section `rollouts`"),
        ("max_hourly_spend: 5", "packing", "in the top-level section `packing`"),
        ("scan_interval: 5s", "top", "at the top level of the config"),
        ("resource_tagging: true", "aws", "in a node group's `aws`"),
    ] {
        let may_be_a_label = entry.starts_with("scan") || entry.starts_with("resource");
        for (policy, place) in PLACES.iter().flat_map(|&p| [("packing", p), ("threshold", p)]) {
            let result = read(&config(policy, &[(place, entry)]));
            if place == home || (place == "labels" && may_be_a_label) {
                result.unwrap();
            } else {
                let error = result.expect_err(&format!("{entry} in {place}"));
                assert!(error.ends_with(&format!("has no effect here; it belongs {advice}")));
            }
        }
    }
}

#[test]
fn a_near_miss_of_a_safety_key_is_refused_at_any_level() {
    for (key, typos) in [
        (
            "pause_removals",
            "pause_removal pauseRemovals PAUSE-REMOVALS puase_removals paused pause removals_paused pause_node_removals",
        ),
        ("dry_mode", "drymode dryMode dry-mode dry_mod dry_run dryRun dryrun"),
        (
            "max_nodes",
            "max_node maxNodes max_ndoes maximum_nodes nodes_max max_node_count max_size",
        ),
        ("min_nodes", "min_node minNodes minimum_nodes min_size"),
        (
            "hard_delete_grace_period",
            "hard_delete_grace hard_delete_grace_peroid hard_grace_period",
        ),
        ("max_parallel", "max_paralel removal.max_parallel maxParallel"),
        ("max_parallel_drains", "max_parallel_drain"),
        ("max_hourly_spend", "max_hourly_spent max_spend"),
        ("max_unready_percent", "max_unready_percentage"),
        ("node_join_timeout", "join_timeout node_join_time_out"),
        ("drain_after", "drain_afer drainAfter"),
        ("removal", "removals Removal"),
        ("policy", "polcy policies"),
        ("namespaces", "namespace"),
        ("enabled", "enable"),
    ] {
        for typo in typos.split(' ') {
            for place in ["top", "group", "removal", "aws"] {
                let error = read(&with(place, &format!("{typo}: 7"))).expect_err(typo);
                assert!(error.contains(&format!("did you mean `{key}`")), "{error}");
            }
        }
    }
}

#[test]
fn a_safety_key_is_refused_under_an_unknown_key_given_twice_or_in_the_config_map() {
    let error = read(&with("top", "global: {options: [{pause_removals: true}]}")).unwrap_err();
    assert!(error.contains("`global.options[0].pause_removals` has no effect"), "{error}");
    let unmerged = [("top", "defaults: {dry_mode: true}"), ("group", "dry_mode: false")];
    assert!(read(&config("packing", &unmerged)).unwrap_err().contains("`defaults.dry_mode`"));
    let twice = with("top", "pause_removals: true, pause_removals: false");
    assert!(read(&twice).unwrap_err().ends_with("is given twice, with different values"));

    let inner = with("top", "pause_removals: false").replace('\n', " ");
    let config_map =
        |more| format!("kind: ConfigMap\ndata:\n  node_groups: |\n    {inner}\n{more}");
    read(&config_map("  owner: ci")).unwrap();
    let error = read(&config_map("  pause_removals: 'true'")).unwrap_err();
    assert!(error.contains("`data.pause_removals` has no effect here"), "{error}");
}

#[test]
fn other_unknown_keys_and_holders_of_anchors_are_only_warnings() {
    let harmless = "scale_up_cool_down_timeout description owner notes notifications max_pods \
                    instance_type region scale_on_starv prioritty scan_intervall version tags";
    for key in harmless.split(' ') {
        assert_eq!(read(&with("group", &format!("{key}: 10m"))).unwrap().len(), 1, "{key}");
    }
    let anchors = "
node_group_defaults: &defaults {label_key: pool, policy: packing, dry_mode: true, min_nodes: 1}
default_max_nodes: &max 30
node_groups:
  - {<<: *defaults, name: a, label_value: a, cloud_provider_group_name: a, dry_mode: false, max_nodes: *max}
";
    assert_eq!(read(anchors).unwrap().len(), 2);
}

#[test]
fn a_refused_text_touches_a_safety_key_unless_it_clearly_does_not() {
    let in_force = config("packing", &[]);
    let bad_interval = ("top", "scan_interval: soon");
    for (refused, touches) in [
        (with("group", "pause_removals: true"), true),
        (with("top", "pause_removal: true"), true),
        (with("top", "pause_removals: ture"), true),
        (with("group", "max_nodes: many"), true),
        (with("group", "removal: {max_parallel: 1}"), true),
        (config("packing", &[bad_interval, ("top", "pause_removals: true")]), true),
        (config("packing", &[("top", "priority: 1"), ("aws", "dry_mode: true")]), true),
        ("scan_interval: 1s\n  pause_removals: true".into(), true),
        (config("packing", &[bad_interval]), false),
        (with("top", "priority: 1"), false),
        (with("aws", "resource_tagging: perhaps"), false),
    ] {
        assert!(read(&refused).is_err(), "{refused}");
        assert_eq!(touches_safety_key(&refused, &in_force), touches, "{refused}");
    }
}
