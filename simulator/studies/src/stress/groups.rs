//! Generates a seed's node groups: their machines, their config, and changes to it.

use serde_json::{Value, json};

use super::rng::Rng;

pub(super) const DRIVER: &str = "disk.example.com";
/// The key of a taint that all machines of some groups have.
pub(super) const DEDICATED: &str = "example.com/dedicated";
/// A resource that some groups' machines have, and that no template mentions.
pub(super) const DEVICE: &str = "example.com/fuse";
const ZONES: [&str; 3] = ["x", "y", "z"];

/// What a group's config, machines and pods must agree on.
pub(super) struct Group {
    pub name: &'static str,
    /// The value of the `pool` label, which both groups may share.
    pub label: &'static str,
    pub zones: &'static [&'static str],
    pub is_dedicated: bool,
    pub has_device: bool,
    cpu: u32,
}

pub(super) fn generate(rng: &mut Rng) -> Vec<Group> {
    let names = &["a", "b"][..rng.within(1..=2) as usize];
    let shares_label = names.len() > 1 && rng.one_in(3);
    let has_zones = rng.one_in(3);
    let is_group_per_zone = shares_label && rng.one_in(2);
    let group = |(position, &name): (usize, &&'static str)| Group {
        name,
        label: if shares_label { names[0] } else { name },
        zones: match (has_zones, is_group_per_zone) {
            (false, _) => &[],
            (true, true) => &ZONES[position..=position],
            (true, false) => &ZONES[..rng.within(2..=3) as usize],
        },
        is_dedicated: rng.one_in(8),
        has_device: rng.one_in(6),
        cpu: rng.pick(&[4, 8]),
    };
    names.iter().enumerate().map(group).collect()
}

pub(super) fn config(rng: &mut Rng, groups: &[Group]) -> Value {
    let node_groups = Vec::from_iter(groups.iter().map(|group| any_node_group(rng, group)));
    let mut config = json!({"scan_interval": rng.pick(&["20s", "1m"]), "node_groups": node_groups, "removal": {}});
    let removal = json!({"max_parallel": rng.within(1..=2), "max_parallel_drains": 1, "hard_drain_timeout": "1m", "retry_after": "30s"});
    rng.add_some(&mut config["removal"], 2, removal);
    rng.add_some(
        &mut config,
        5,
        json!({"notices": {"drain_on_advice": true}, "packing": {"patience": "0s"}}),
    );
    config
}

pub(super) fn changed(rng: &mut Rng, groups: &[Group], mut config: Value) -> Value {
    let position = rng.within(0..=groups.len() as u32 - 1) as usize;
    let group = &mut config["node_groups"][position];
    match rng.within(1..=6) {
        1 => config["pause_removals"] = (config["pause_removals"] != true).into(),
        2 => group["max_nodes"] = rng.within(3..=8).into(),
        3 => *group = any_node_group(rng, &groups[position]),
        _ => {
            let mut switched = node_group(rng, &groups[position], group["policy"] != "packing");
            for limit in ["min_nodes", "max_nodes"] {
                switched[limit] = group[limit].take();
            }
            *group = switched;
        }
    }
    config
}

/// The config under which the cluster must settle. It has no pause, and usually no rotation,
/// because with rotation the audit cannot tell whether taints and launches would ever stop.
pub(super) fn last_config(rng: &mut Rng, mut config: Value) -> Value {
    if config["pause_removals"] == true {
        config["pause_removals"] = false.into();
    }
    if !rng.one_in(3) {
        let groups = config["node_groups"].as_array_mut().into_iter().flatten();
        for group in groups.filter_map(Value::as_object_mut) {
            group.remove("max_node_age");
        }
    }
    config
}

fn any_node_group(rng: &mut Rng, group: &Group) -> Value {
    let packs = rng.one_in(2);
    node_group(rng, group, packs)
}

fn node_group(rng: &mut Rng, group: &Group, packs: bool) -> Value {
    let mut config = json!({
        "name": group.name, "label_key": "pool", "label_value": group.label, "cloud_provider_group_name": group.name,
        "min_nodes": rng.within(0..=2), "max_nodes": rng.within(3..=8),
    });
    let either = json!({"drain_after": rng.seconds(20..=180), "max_node_age": rng.seconds(900..=2400), "node_join_timeout": "6m"});
    rng.add_some(&mut config, 3, either);
    if packs {
        config["policy"] = "packing".into();
        let timing = json!({"remove_empty_after": rng.seconds(0..=300), "mean_wait_target": rng.seconds(0..=60)});
        rng.add_some(&mut config, 2, timing);
        let rare =
            json!({"headroom": {"percent": 30}, "priority": 1, "replace_unready_after": "2m"});
        rng.add_some(&mut config, 6, rare);
        // This template omits the machines' labels, taints, devices and volume limits.
        let partial = json!({"allocatable": {"cpu": group.cpu, "memory": "32Gi"}});
        rng.add_some(&mut config, 3, json!({"template": partial}));
        return config;
    }
    let (lower, upper, scale_up) = rng.pick(&[(10, 40, 70), (30, 60, 80), (50, 80, 100)]);
    let policy = json!({
        "taint_lower_capacity_threshold_percent": lower, "taint_upper_capacity_threshold_percent": upper,
        "scale_up_threshold_percent": scale_up, "slow_node_removal_rate": 1, "fast_node_removal_rate": rng.within(1..=4),
        "soft_delete_grace_period": rng.seconds(10..=90), "hard_delete_grace_period": rng.seconds(200..=900),
        "scale_up_cool_down_period": rng.seconds(10..=180), "scale_on_starve": !rng.one_in(4),
    });
    rng.add_some(&mut config, 1, policy);
    rng.add_some(
        &mut config,
        6,
        json!({"exclude_tainted_node_pods": true, "taint_effect": "PreferNoSchedule"}),
    );
    config
}

pub(super) fn machines(
    rng: &mut Rng,
    group: &Group,
    has_driver: bool,
    always_packs: bool,
) -> Value {
    let mut machines = json!({
        "initial": rng.pick(&[0, 0, 1, 2, 3, 4, 5]), "boot_time": {"uniform": ["10s", rng.seconds(10..=150)]},
        "allocatable": {"cpu": group.cpu, "memory": "32Gi"},
    });
    if group.has_device {
        machines["allocatable"][DEVICE] = 4.into();
    }
    if !group.zones.is_empty() {
        machines["zones"] = group.zones.into();
    }
    if has_driver {
        let driver = json!({"volume_limits": {DRIVER: 8}, "driver_delay": rng.seconds(0..=20)});
        rng.add_some(&mut machines, 1, driver);
    }
    if rng.one_in(10) {
        machines["foreign"] = rng.pick(&[1, 1, 2, 5]).into();
    }
    if always_packs {
        rng.add_some(&mut machines, 4, json!({"never_join": 0.1}));
    }
    let starting = (always_packs && rng.one_in(4)).then_some("ebbtide.io/starting");
    let keys = starting.into_iter().chain(group.is_dedicated.then_some(DEDICATED));
    machines["taints"] = keys.map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
    machines
}
