//! A seed's node groups: their machines, their config, and how that changes.

use serde_json::{Value, json};

use super::dice::Dice;

pub(super) const DRIVER: &str = "disk.example.com";
/// The key of a taint that all machines of some groups have.
pub(super) const DEDICATED: &str = "example.com/dedicated";
/// A resource that some groups' machines have, and that no template mentions.
pub(super) const DEVICE: &str = "example.com/fuse";
const ZONES: [&str; 3] = ["x", "y", "z"];

/// What a group's config, machines and pods must agree on.
pub(super) struct Group {
    pub name: &'static str,
    /// The value of its label `pool`, which both groups may share.
    pub label: &'static str,
    pub zones: &'static [&'static str],
    pub is_dedicated: bool,
    pub has_device: bool,
    cpu: u32,
}

pub(super) fn draw(dice: &mut Dice) -> Vec<Group> {
    let names = &["a", "b"][..dice.within(1..=2) as usize];
    let shares_label = names.len() > 1 && dice.one_in(3);
    let has_zones = dice.one_in(3);
    let is_group_per_zone = shares_label && dice.one_in(2);
    let group = |(position, &name): (usize, &&'static str)| Group {
        name,
        label: if shares_label { names[0] } else { name },
        zones: match (has_zones, is_group_per_zone) {
            (false, _) => &[],
            (true, true) => &ZONES[position..=position],
            (true, false) => &ZONES[..dice.within(2..=3) as usize],
        },
        is_dedicated: dice.one_in(8),
        has_device: dice.one_in(6),
        cpu: dice.pick(&[4, 8]),
    };
    names.iter().enumerate().map(group).collect()
}

pub(super) fn config(dice: &mut Dice, groups: &[Group]) -> Value {
    let node_groups = Vec::from_iter(groups.iter().map(|group| any_node_group(dice, group)));
    let mut config = json!({"scan_interval": dice.pick(&["20s", "1m"]), "node_groups": node_groups, "removal": {}});
    let removal = json!({"max_parallel": dice.within(1..=2), "max_parallel_drains": 1, "hard_drain_timeout": "1m", "retry_after": "30s"});
    dice.add_some(&mut config["removal"], 2, removal);
    dice.add_some(
        &mut config,
        5,
        json!({"notices": {"drain_on_advice": true}, "packing": {"patience": "0s"}}),
    );
    config
}

pub(super) fn changed(dice: &mut Dice, groups: &[Group], mut config: Value) -> Value {
    let position = dice.within(0..=groups.len() as u32 - 1) as usize;
    let own = &mut config["node_groups"][position];
    match dice.within(1..=6) {
        1 => config["pause_removals"] = (config["pause_removals"] != true).into(),
        2 => own["max_nodes"] = dice.within(3..=8).into(),
        3 => *own = any_node_group(dice, &groups[position]),
        _ => {
            let mut switched = node_group(dice, &groups[position], own["policy"] != "packing");
            for limit in ["min_nodes", "max_nodes"] {
                switched[limit] = own[limit].take();
            }
            *own = switched;
        }
    }
    config
}

/// The config under which the cluster must settle: with no pause, and mostly with no rotation,
/// under which the audit cannot tell whether taints and launches would ever stop.
pub(super) fn last_config(dice: &mut Dice, mut config: Value) -> Value {
    if config["pause_removals"] == true {
        config["pause_removals"] = false.into();
    }
    if !dice.one_in(3) {
        let groups = config["node_groups"].as_array_mut().into_iter().flatten();
        for group in groups.filter_map(Value::as_object_mut) {
            group.remove("max_node_age");
        }
    }
    config
}

fn any_node_group(dice: &mut Dice, group: &Group) -> Value {
    let packs = dice.one_in(2);
    node_group(dice, group, packs)
}

fn node_group(dice: &mut Dice, group: &Group, packs: bool) -> Value {
    let mut config = json!({
        "name": group.name, "label_key": "pool", "label_value": group.label, "cloud_provider_group_name": group.name,
        "min_nodes": dice.within(0..=2), "max_nodes": dice.within(3..=8),
    });
    let either = json!({"drain_after": dice.seconds(20..=180), "max_node_age": dice.seconds(900..=2400), "node_join_timeout": "6m"});
    dice.add_some(&mut config, 3, either);
    if packs {
        let policy = json!({"policy": "packing", "remove_empty_after": dice.seconds(0..=300)});
        dice.add_some(&mut config, 1, policy);
        let rare =
            json!({"headroom": {"percent": 30}, "priority": 1, "replace_unready_after": "2m"});
        dice.add_some(&mut config, 6, rare);
        // It leaves out the machines' labels, taints, devices and volume limits.
        let partial = json!({"allocatable": {"cpu": group.cpu, "memory": "32Gi"}});
        dice.add_some(&mut config, 3, json!({"template": partial}));
        return config;
    }
    let (lower, upper, scale_up) = dice.pick(&[(10, 40, 70), (30, 60, 80), (50, 80, 100)]);
    let policy = json!({
        "taint_lower_capacity_threshold_percent": lower, "taint_upper_capacity_threshold_percent": upper,
        "scale_up_threshold_percent": scale_up, "slow_node_removal_rate": 1, "fast_node_removal_rate": dice.within(1..=4),
        "soft_delete_grace_period": dice.seconds(10..=90), "hard_delete_grace_period": dice.seconds(200..=900),
        "scale_up_cool_down_period": dice.seconds(10..=180), "scale_on_starve": !dice.one_in(4),
    });
    dice.add_some(&mut config, 1, policy);
    dice.add_some(
        &mut config,
        6,
        json!({"exclude_tainted_node_pods": true, "taint_effect": "PreferNoSchedule"}),
    );
    config
}

pub(super) fn machines(
    dice: &mut Dice,
    group: &Group,
    has_driver: bool,
    always_packs: bool,
) -> Value {
    let mut machines = json!({
        "initial": dice.pick(&[0, 0, 1, 2, 3, 4, 5]), "boot_time": {"uniform": ["10s", dice.seconds(10..=150)]},
        "allocatable": {"cpu": group.cpu, "memory": "32Gi"},
    });
    if group.has_device {
        machines["allocatable"][DEVICE] = 4.into();
    }
    if !group.zones.is_empty() {
        machines["zones"] = group.zones.into();
    }
    if has_driver {
        let driver = json!({"volume_limits": {DRIVER: 8}, "driver_delay": dice.seconds(0..=20)});
        dice.add_some(&mut machines, 1, driver);
    }
    if dice.one_in(10) {
        machines["foreign"] = dice.pick(&[1, 1, 2, 5]).into();
    }
    if always_packs {
        dice.add_some(&mut machines, 4, json!({"never_join": 0.1}));
    }
    let starting = (always_packs && dice.one_in(4)).then_some("ebbtide.io/starting");
    let keys = starting.into_iter().chain(group.is_dedicated.then_some(DEDICATED));
    machines["taints"] = keys.map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
    machines
}
