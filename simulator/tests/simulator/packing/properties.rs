use ebbtide_simulator::{audit, simulate};
use proptest::prelude::*;

use super::*;
use crate::kit::{load, run, seeded};
use crate::properties::{any_jobs, pick, rows};

fn any_world() -> impl Strategy<Value = String> {
    let group =
        pick(&["", "max_nodes: 2", "max_node_age: 20m", "remove_empty_after: 0s", "priority: 1"]);
    let machines = pick(&[
        "initial: 3",
        "boot_time: {uniform: [10s, 5m]}",
        "never_join: 0.3",
        "quota: 1",
        "taints: [{key: ebbtide.io/starting, effect: NoSchedule}], volume_limits: {disk: 9}, driver_delay: 20s",
    ]);
    let delays = pick(&["", "scheduler: {lag: 3s}", "controller: {watch_lag: 8s, action_lag: 2s}"]);
    let timeline = pick(&["", "timeline: [{at: 5m, stock_out: {machines: a, for: 30m}}]"]);
    (group, machines, delays, timeline, any::<bool>()).prop_map(
        |(group, machines, delays, timeline, has_two)| {
            let both = [("a", group, machines), ("b", "", "")];
            format!("{}\n{delays}\n{timeline}", pools("", &both[..1 + usize::from(has_two)]))
        },
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_job_that_can_run_does_none_is_killed_and_nothing_is_left(world in any_world(), jobs in any_jobs()) {
        let total = run(&[&world, ANYWHERE, "duration: 30h"], &rows(&jobs)).report.total;
        let possible = jobs.iter().filter(|job| job.2 <= 10).count() as u64;
        prop_assert_eq!((total.jobs.completed, total.jobs.killed), (possible, 0));
        let initial = if world.contains("initial: 3") { 3 } else { 0 };
        prop_assert_eq!(total.nodes_removed, total.nodes_bought + initial);
    }
}

proptest! {
    #![proptest_config(seeded(16))]

    /// The audit has a second engine, which is restored from checkpoints and must decide the same.
    #[test]
    fn long_queues_of_many_shapes_are_all_served_by_plans_that_are_carried_over(world in any_world(), seed in 0..1000) {
        let jobs = format!(
            "seed: {seed}\nworkloads: [{{generate: {{bursts: [{{at: 0s, jobs: 120, over: 90s}}], duration: 4m,
               cpu: {{choice: [1, 2, 3, 4, 6, 7]}}, memory: {{choice: [1Gi, 9Gi, 20Gi, 45Gi, 60Gi]}}}}}}]"
        );
        let scenario = load(&[&world, &jobs], "").unwrap();
        prop_assert_eq!(audit(&scenario).violation, None);
        let jobs = simulate(&scenario, &mut ()).total.jobs;
        prop_assert_eq!((jobs.completed, jobs.killed), (120, 0));
    }
}
