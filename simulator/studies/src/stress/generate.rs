//! Generates a seed's cluster, config and workload. They are small and their periods short, so that
//! scaling, drains, notices and rollouts often interact.

use serde_json::{Value, json};

use super::groups::{self, DRIVER};
use super::rng::{Rng, duration};
use super::{LENGTH, faults, instance_types, workloads};

pub(super) fn scenario(seed: u64) -> Value {
    let rng = &mut Rng::new(seed);
    let groups = &groups::generate(rng);
    let has_driver = rng.one_in(3);
    let mut config = groups::config(rng, groups);
    let mut scenario =
        json!({"version": 1, "seed": seed, "duration": duration(LENGTH), "config": config});
    let mut timeline =
        faults::timeline(rng, &Vec::from_iter(groups.iter().map(|group| group.name)));
    let mut changes = Vec::from_iter((0..rng.pick(&[0, 0, 1, 2])).map(|_| rng.within(1..=LENGTH)));
    changes.sort_unstable();
    for at in changes {
        config = groups::changed(rng, groups, config);
        timeline.push((at, json!({"config": config})));
    }
    let last_config = groups::last_config(rng, config.clone());
    if last_config != config {
        timeline.push((LENGTH, json!({"config": last_config})));
    }
    let all_configs =
        timeline.iter().filter_map(|(_, change)| change.get("config")).chain([&scenario["config"]]);
    let all_configs = Vec::from_iter(all_configs.cloned());
    for (position, group) in groups.iter().enumerate() {
        let always_packs =
            all_configs.iter().all(|config| config["node_groups"][position]["policy"] == "packing");
        scenario["machines"][group.name] = groups::machines(rng, group, has_driver, always_packs);
    }
    scenario["workloads"] =
        groups.iter().map(|group| workloads::jobs(rng, group, has_driver)).collect();
    let mut cluster =
        Vec::from_iter(groups.iter().flat_map(|group| workloads::services(rng, group, has_driver)));
    let stop_time = rng.seconds(150..=800);
    if cluster.iter().any(workloads::is_slow_to_stop) {
        scenario["images"][workloads::SLOW_TO_STOP] = json!({"stop_time": stop_time});
    }
    if has_driver {
        cluster.push(json!({"kind": "StorageClass", "metadata": {"name": "disk"}, "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}));
    }
    if !rng.one_in(4) {
        let mut daemon = workloads::daemon(rng, has_driver);
        cluster.push(daemon.clone());
        let flaws = json!({"slow": {"start_time": "50s"}, "crashing": {"crash_after": "5s"}, "unready": {"never_ready": true}});
        for _ in 0..rng.within(0..=2) {
            let image = rng.pick(&["v2", "v3", "slow", "crashing", "unready"]);
            daemon["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
            if let Some(flaw) = flaws.get(image) {
                scenario["images"][image] = flaw.clone();
            }
            timeline.push((rng.within(300..=LENGTH), json!({"apply": daemon})));
        }
    }
    timeline.sort_by_key(|(at, _)| *at);
    for (at, change) in &mut timeline {
        change["at"] = duration(*at).into();
    }
    scenario["cluster"] = cluster.into();
    scenario["timeline"] = timeline.into_iter().map(|(_, change)| change).collect();
    let delays = json!({
        "scheduler": {"lag": rng.seconds(0..=3), "ties": "random"},
        "controller": {"watch_lag": rng.seconds(0..=4), "action_lag": rng.seconds(0..=2)},
        "kubelet": {"start_time": rng.seconds(0..=15), "stop_time": rng.seconds(0..=40)},
        "storage": {"attach_time": rng.seconds(0..=10), "detach_time": rng.seconds(0..=20)},
    });
    rng.add_some(&mut scenario, 2, delays);
    for position in 0..groups.len() {
        if rng.one_in(4) {
            instance_types::add(rng, &mut scenario, position);
        }
    }
    scenario
}
