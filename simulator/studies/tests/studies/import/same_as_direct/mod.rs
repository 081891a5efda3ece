//! A dump that is simulated directly and after an import gives the same result.

mod generator;

use std::collections::BTreeMap;

use serde_json::json;

use self::generator::{Cluster, SECRET};
use crate::import::kit::*;
use crate::import::*;

const SEEDS: u64 = 60;

/// Pods take all of their grace period, and a node of the first group is interrupted.
const SETTINGS: [&str; 3] = [
    "duration=5h",
    "kubelet={stop_time: 1h}",
    "timeline=[{at: 3h, notice: {machines: g0, within: 5m}}]",
];

#[test]
fn a_dump_gives_the_same_node_hours_directly_and_after_an_import() {
    let mut launches = 0;
    let mut evictions = 0;
    for seed in 0..SEEDS {
        let cluster = Cluster::generate(seed);
        let config = config(&cluster.groups);
        let dump = list(&[&cluster.control_plane[..], &cluster.objects].concat());
        let found = outcome(&[("dump.json", &dump), ("groups.yaml", &config)], |_| ()).unwrap();
        assert!(!found.all_text().contains(SECRET), "seed {seed}");

        let names = (0..cluster.groups.len()).map(|number| format!("g{number}"));
        let machines = names.map(|name| (name, json!({"boot_time": "2m", "price_per_hour": 1})));
        let machines = BTreeMap::from_iter(machines);
        let scenario = json!({"version": 1, "config": "groups.yaml", "machines": machines, "cluster": cluster.objects});
        let path = found.folder.path().join("direct.json");
        std::fs::write(&path, scenario.to_string()).unwrap();
        let direct = simulate_file(&path, &SETTINGS);
        let imported = found.with(&SETTINGS);

        let figures = |report: &Report| {
            let total = &report.total;
            let wait = report.longest_service_wait_seconds;
            (total.node_hours, total.jobs, total.disruptions.pods_evicted, wait)
        };
        assert_eq!(figures(&imported), figures(&direct), "seed {seed}\n{}", found.all_text());
        launches += direct.total.nodes_bought;
        evictions += direct.total.disruptions.pods_evicted;
    }
    assert!(launches > SEEDS && evictions > SEEDS, "{launches} launches, {evictions} evictions");
}
