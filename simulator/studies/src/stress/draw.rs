//! The cluster, config and workload of a seed. They are small and their periods short, so that
//! the concerns meet each other often.

use serde_json::{Value, json};

use super::dice::{Dice, duration};
use super::faults;

/// Jobs come, and things go wrong, for so many seconds.
pub(super) const LENGTH: u32 = 2400;
const GROUPS: [&str; 2] = ["a", "b"];
const DRIVER: &str = "disk.example.com";

pub(super) fn scenario(seed: u64) -> Value {
    let dice = &mut Dice::new(seed);
    let groups = &GROUPS[..dice.within(1..=2) as usize];
    let has_driver = dice.one_in(3);
    let mut config = config(dice, groups);
    let mut scenario =
        json!({"version": 1, "seed": seed, "duration": duration(LENGTH), "config": config});
    let mut timeline = faults::timeline(dice, groups);
    let mut changes =
        Vec::from_iter((0..dice.pick(&[0, 0, 1, 2])).map(|_| dice.within(1..=LENGTH)));
    changes.sort_unstable();
    for at in changes {
        config = changed(dice, groups, config);
        timeline.push((at, json!({"config": config})));
    }
    if config["pause_removals"] == true {
        config["pause_removals"] = false.into();
        timeline.push((LENGTH, json!({"config": config})));
    }
    let all_configs =
        timeline.iter().filter_map(|(_, change)| change.get("config")).chain([&scenario["config"]]);
    let all_configs = Vec::from_iter(all_configs.cloned());
    for (position, group) in groups.iter().enumerate() {
        let always_packs =
            all_configs.iter().all(|config| config["node_groups"][position]["policy"] == "packing");
        scenario["machines"][group] = machines(dice, has_driver, always_packs);
    }
    scenario["workloads"] = groups.iter().map(|group| jobs(dice, group, has_driver)).collect();
    let mut cluster =
        Vec::from_iter(groups.iter().flat_map(|group| services(dice, group, has_driver)));
    if has_driver {
        cluster.push(json!({"kind": "StorageClass", "metadata": {"name": "disk"}, "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}));
    }
    if !dice.one_in(4) {
        let mut daemon = daemon(dice, has_driver);
        cluster.push(daemon.clone());
        let flaws = json!({"slow": {"start_time": "50s"}, "crashing": {"crash_after": "5s"}, "unready": {"never_ready": true}});
        for _ in 0..dice.within(0..=2) {
            let image = dice.pick(&["v2", "v3", "slow", "crashing", "unready"]);
            daemon["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
            flaws.get(image).into_iter().for_each(|flaw| scenario["images"][image] = flaw.clone());
            timeline.push((dice.within(300..=LENGTH), json!({"apply": daemon})));
        }
    }
    timeline.sort_by_key(|(at, _)| *at);
    timeline.iter_mut().for_each(|(at, change)| change["at"] = duration(*at).into());
    (scenario["cluster"], scenario["timeline"]) =
        (cluster.into(), timeline.into_iter().map(|(_, change)| change).collect());
    let delays = json!({
        "scheduler": {"lag": dice.seconds(0..=3), "ties": "random"},
        "controller": {"watch_lag": dice.seconds(0..=4), "action_lag": dice.seconds(0..=2)},
        "kubelet": {"start_time": dice.seconds(0..=15), "stop_time": dice.seconds(0..=40)},
        "storage": {"attach_time": dice.seconds(0..=10), "detach_time": dice.seconds(0..=20)},
    });
    dice.add_some(&mut scenario, 2, delays);
    scenario
}

fn config(dice: &mut Dice, groups: &[&str]) -> Value {
    let node_groups = Vec::from_iter(groups.iter().map(|name| node_group(dice, name)));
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

fn changed(dice: &mut Dice, groups: &[&str], mut config: Value) -> Value {
    let position = dice.within(0..=groups.len() as u32 - 1) as usize;
    match dice.within(1..=4) {
        1 => config["pause_removals"] = (config["pause_removals"] != true).into(),
        2 => config["node_groups"][position]["max_nodes"] = dice.within(3..=8).into(),
        _ => config["node_groups"][position] = node_group(dice, groups[position]),
    }
    config
}

fn node_group(dice: &mut Dice, name: &str) -> Value {
    let mut group = json!({
        "name": name, "label_key": "pool", "label_value": name, "cloud_provider_group_name": name,
        "min_nodes": dice.within(0..=2), "max_nodes": dice.within(3..=8),
    });
    let either = json!({"drain_after": dice.seconds(20..=180), "max_node_age": dice.seconds(900..=2400), "node_join_timeout": "6m"});
    dice.add_some(&mut group, 3, either);
    if dice.one_in(2) {
        let policy = json!({"policy": "packing", "remove_empty_after": dice.seconds(0..=300)});
        dice.add_some(&mut group, 1, policy);
        let rare =
            json!({"headroom": {"percent": 30}, "priority": 1, "replace_unready_after": "2m"});
        dice.add_some(&mut group, 6, rare);
        return group;
    }
    let (lower, upper, scale_up) = dice.pick(&[(10, 40, 70), (30, 60, 80), (50, 80, 100)]);
    let policy = json!({
        "taint_lower_capacity_threshold_percent": lower, "taint_upper_capacity_threshold_percent": upper,
        "scale_up_threshold_percent": scale_up, "slow_node_removal_rate": 1, "fast_node_removal_rate": dice.within(1..=4),
        "soft_delete_grace_period": dice.seconds(10..=90), "hard_delete_grace_period": dice.seconds(200..=900),
        "scale_up_cool_down_period": dice.seconds(10..=180), "scale_on_starve": !dice.one_in(4),
    });
    dice.add_some(&mut group, 1, policy);
    dice.add_some(
        &mut group,
        6,
        json!({"exclude_tainted_node_pods": true, "taint_effect": "PreferNoSchedule"}),
    );
    group
}

fn machines(dice: &mut Dice, has_driver: bool, always_packs: bool) -> Value {
    let mut machines = json!({
        "initial": dice.within(0..=5), "boot_time": {"uniform": ["10s", dice.seconds(10..=150)]},
        "allocatable": {"cpu": dice.pick(&[4, 8]), "memory": "32Gi"},
    });
    if has_driver {
        let driver = json!({"volume_limits": {DRIVER: 8}, "driver_delay": dice.seconds(0..=20)});
        dice.add_some(&mut machines, 1, driver);
    }
    if always_packs {
        dice.add_some(&mut machines, 4, json!({"never_join": 0.1, "taints": [{"key": "ebbtide.io/starting", "effect": "NoSchedule"}]}));
    }
    machines
}

/// In bursts, so that the pool grows and shrinks.
fn jobs(dice: &mut Dice, group: &str, has_driver: bool) -> Value {
    let bursts = (0..dice.within(1..=3)).map(|_| json!({"at": dice.seconds(0..=LENGTH - 300), "jobs": dice.within(2..=12), "over": dice.seconds(0..=120)}));
    let bursts = Vec::from_iter(bursts);
    let generate = json!({"bursts": bursts, "duration": {"uniform": ["20s", dice.seconds(60..=1200)]}, "cpu": {"choice": ["500m", 1, 3]}, "memory": "1Gi"});
    let mut template = json!({"metadata": {}, "spec": {}});
    dice.add_some(
        &mut template["metadata"],
        3,
        json!({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}),
    );
    if has_driver {
        let volumes = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "disk"}}}}]);
        dice.add_some(&mut template["spec"], 2, json!({"volumes": volumes}));
    }
    json!({"name": format!("{group}-job"), "node_selector": {"pool": group}, "template": template, "generate": generate})
}

/// None, or one with a disruption budget that may allow nothing.
fn services(dice: &mut Dice, group: &str, has_driver: bool) -> Vec<Value> {
    if dice.one_in(3) {
        return Vec::new();
    }
    let (name, replicas) = (format!("{group}-web"), dice.within(1..=4));
    let container =
        json!({"name": "main", "image": "web", "resources": {"requests": {"cpu": "500m"}}});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"nodeSelector": {"pool": group}, "containers": [container]}});
    let mut service = json!({"kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": replicas, "template": template}});
    if has_driver && dice.one_in(2) {
        service["kind"] = "StatefulSet".into();
        service["spec"]["volumeClaimTemplates"] =
            json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "disk"}}]);
    }
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "maxUnavailable": dice.pick(&[0, 1, 1])});
    vec![service, json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})]
}

fn daemon(dice: &mut Dice, has_driver: bool) -> Value {
    let container =
        json!({"name": "main", "image": "v1", "resources": {"requests": {"cpu": "100m"}}});
    let mut pod = json!({"priorityClassName": "system-node-critical", "containers": [container]});
    dice.add_some(&mut pod, 2, json!({"tolerations": [{"operator": "Exists"}]}));
    let canary = json!({"replicas": dice.within(1..=2), "duration": dice.seconds(120..=360), "noRestartsDuration": "1m", "autoFail": {"canaryTimeout": "20m"}});
    let rolling = json!({"maxUnavailable": dice.within(1..=2), "slowStartAdditiveIncrease": 3});
    let spec = json!({"strategy": {"canary": canary, "rollingUpdate": rolling}, "template": {"spec": pod}});
    let mut daemon =
        json!({"kind": "ExtendedDaemonSet", "metadata": {"name": "agent"}, "spec": spec});
    if has_driver {
        dice.add_some(
            &mut daemon["metadata"],
            2,
            json!({"annotations": {"ebbtide.io/csi-driver": DRIVER}}),
        );
    }
    daemon
}
