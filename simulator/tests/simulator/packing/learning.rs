//! What a group makes of its history, under `mean_wait_target`.

use super::{ANYWHERE, deploy, pool, pools};
use crate::kit::{Run, run};

fn ci(group: &str, hours: u32) -> String {
    format!(
        "{{node_selector: {{pool: {group}}}, generate: {{rate: 300/h, until: {hours}h, daily: [0.1, 1, 0.6, 0.2], cpu: 5,
           duration: {{lognormal: {{median: 4m, p95: 20m}}}}}}}}"
    )
}

/// Fifty jobs at two o'clock on each of the first days.
fn nightly(nights: u32, days: u32, group: &str) -> Run {
    let jobs = (0..nights).flat_map(|day| vec![format!("{},1200,2 ", 7200 + day * 86_400); 50]);
    run(&[&pool(group, ""), ANYWHERE, &format!("duration: {days}d")], &String::from_iter(jobs))
}

#[test]
fn each_group_holds_its_own_target_and_a_lower_one_costs_more() {
    let groups =
        [("a", "mean_wait_target: 3s", ""), ("b", "", ""), ("c", "mean_wait_target: 40s", "")];
    let jobs = format!("workloads: [{}]", groups.map(|(name, ..)| ci(name, 72)).join(", "));
    let config = pools("packing: {mean_wait_target: 15s}", &groups);
    let report = run(&[&config, &jobs, "kubelet: {start_time: 1s}"], "").report;
    for (name, target) in [("a", 3.0), ("b", 15.0), ("c", 40.0)] {
        let wait = report.groups[name].wait_seconds.mean;
        // Waiting for longer than a boot saves nothing, so a high target is not used up.
        assert!(
            (0.5 * target..target + f64::max(1.0, target / 10.0)).contains(&wait),
            "{name}: {wait}"
        );
    }
    let [a, b, c] = ["a", "b", "c"].map(|name| report.groups[name].utilisation.cpu);
    assert!(a < b && b < c && report.total.jobs.killed == 0, "{a} {b} {c}");
}

#[test]
fn the_default_target_is_given_up_where_only_long_idle_times_would_hold_it() {
    let jobs = "workloads: [{generate: {bursts: [{at: 0s, every: 47m, jobs: 20}], until: 2d, duration: 3m, cpu: 5}}]";
    let [by_default, stated] =
        ["", "mean_wait_target: 12s"].map(|group| run(&[&pool(group, ""), jobs], "").report.total);
    assert!(by_default.utilisation.cpu > 0.5, "{by_default:?}");
    assert!(stated.wait_seconds.mean < by_default.wait_seconds.mean / 2.0, "{stated:?}");
}

#[test]
fn with_no_history_an_empty_node_goes_at_once_unless_a_time_is_stated() {
    let ends =
        |group| run(&[&pool(group, ""), ANYWHERE, "duration: 1h"], "0,60,1").times("remove_node");
    assert!(matches!(ends("")[..], [end] if end <= 135.0), "{:?}", ends(""));
    assert_eq!(ends("remove_empty_after: 7m"), [540.25]);
}

#[test]
fn a_small_job_every_five_minutes_beside_a_full_pool_does_not_make_it_flap() {
    let jobs = String::from_iter(
        (0..24).map(|turn| format!("{},{},1 ", 60 + 300 * turn, 20 + turn * 37 % 100)),
    );
    for target in ["", "mean_wait_target: 1s", "mean_wait_target: 1h"] {
        let run =
            run(&[&pool(target, "initial: 2"), ANYWHERE], &format!("0,7500,10 0,7500,10 {jobs}"));
        assert!(run.launches().len() <= 3, "{target}: {:?}", run.launches());
    }
}

#[test]
fn a_termination_gives_the_idle_periods_that_it_rests_on() {
    let jobs = String::from_iter((0..10).map(|turn| format!("{},60,1 ", 300 * turn)));
    let run = run(&[&pool("", ""), ANYWHERE, "duration: 2h"], &jobs);
    let why = run.whys("idle").pop().unwrap();
    assert!(why.contains("10m") && why.contains("a pod came within that time in"), "{why}");
}

#[test]
fn nodes_are_launched_a_boot_time_before_a_daily_burst() {
    let run = nightly(4, 4, "");
    let third_night = 2.0 * 86_400.0 + 7200.0;
    let early = Vec::from_iter(
        run.transcript
            .iter()
            .filter(|line| line.action == "scale" && line.reason == "demand_expected"),
    );
    assert!(
        (third_night - 120.0..third_night - 60.0).contains(&early[0].t),
        "{:?}",
        run.launches()
    );
    // The first two nights wait for a boot, and the others do not.
    assert!(
        (30.0..32.0).contains(&run.report.total.wait_seconds.mean),
        "{:?}",
        run.report.total.wait_seconds
    );
    assert!(nightly(4, 4, "remove_empty_after: 1m").whys("demand_expected").is_empty());
}

#[test]
fn a_burst_that_has_stopped_is_not_launched_for_again_and_again() {
    let last_launch = nightly(3, 7, "").times("scale").pop().unwrap();
    assert!(last_launch < 4.0 * 86_400.0, "{last_launch}");
}

#[test]
fn a_service_that_shrinks_is_consolidated_within_minutes() {
    let timeline =
        format!("timeline: [{}, {}]", deploy("0s", "web", 60, 1), deploy("10m", "web", 12, 1));
    let total = run(&[&pool("", ""), &timeline, "duration: 20m"], "").report.total;
    assert_eq!((total.nodes_bought, total.nodes_removed), (6, 4));
    assert!(total.disruptions.pods_evicted <= 8, "{:?}", total.disruptions);
}

#[test]
fn a_drain_gives_the_figures_that_timed_it() {
    let timeline =
        format!("timeline: [{}, {}]", deploy("0s", "web", 60, 1), deploy("10m", "web", 12, 1));
    for (group, figures) in [
        ("", "tainted for 41.4s, and at 95% idle, the evictions are worth a wait of 41.4s"),
        ("drain_after: 2m", "tainted for 2m, and drain_after is 2m"),
    ] {
        let run = run(&[&pool(group, ""), &timeline, "duration: 20m"], "");
        let why = &run.whys("consolidated")[0];
        assert!(why.ends_with(figures), "{why}");
    }
}

/// A replica of one core on `node`. `spec` has further YAML pairs.
fn replica(name: &str, node: &str, spec: &str) -> String {
    format!(
        "{{kind: Pod, metadata: {{name: {name}, ownerReferences: [{{apiVersion: apps/v1, kind: ReplicaSet, name: {name}, controller: true}}]}},
          spec: {{nodeName: {node}, containers: [{{resources: {{requests: {{cpu: 1}}}}}}], {spec}}}}}"
    )
}

#[test]
fn a_node_stays_if_any_of_its_replicas_could_move_to_a_dearer_group() {
    let not_on_c = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: NotIn, values: [c]}]}]}}}";
    for (price_of_c, evicted) in [(1, 2), (3, 0)] {
        for [first, second] in [[not_on_c, ""], ["", not_on_c]] {
            let cheap = "initial: 1, price_per_hour: 1";
            let of_c = format!("initial: 1, price_per_hour: {price_of_c}");
            let config = pools("", &[("a", "", cheap), ("b", "", cheap), ("c", "", &of_c)]);
            let pods = [
                replica("w", "a-1", first),
                replica("x", "a-1", second),
                replica("y", "b-1", "nodeSelector: {pool: b}"),
                replica("z", "c-1", "nodeSelector: {pool: c}"),
            ];
            let pods = format!("cluster: [{}]", pods.join(", "));
            let total = run(&[&config, &pods, "duration: 2h"], "").report.total;
            assert_eq!(total.disruptions.pods_evicted, evicted, "{price_of_c} {first}");
        }
    }
}

#[test]
fn a_groups_last_node_goes_if_another_group_has_room_for_its_replicas() {
    let pod = |name: &str, node: &str, selector: &str| {
        replica(name, node, &format!("nodeSelector: {{{selector}}}"))
    };
    for (keys, [on_a, on_b], removed) in [
        ("", ["", ""], 1),
        ("", ["pool: a", ""], 1),
        ("", ["pool: a", "pool: b"], 0),
        ("min_nodes: 1", ["", ""], 0),
    ] {
        let config = pools("", &[("a", keys, "initial: 1"), ("b", keys, "initial: 1")]);
        let pods = format!("cluster: [{}, {}]", pod("x", "a-1", on_a), pod("y", "b-1", on_b));
        let total = run(&[&config, &pods, "duration: 2h"], "").report.total;
        let outcome = (total.nodes_removed, total.disruptions.pods_evicted, total.nodes_bought);
        assert_eq!(outcome, (removed, removed, 0), "{keys} {on_a} {on_b}");
    }
}

#[test]
fn replicas_do_not_move_to_another_groups_node_that_they_would_keep_running() {
    let gpus = "allocatable: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}";
    let job = "generate: {rate: 2/h, until: 6h, duration: 20m, cpu: 1}";
    let service = "service: {replicas: 1, cpu: 1}";
    for (keys, machines, other) in [
        ("", "price_per_hour: 1", job),
        ("", "price_per_hour: 2", service),
        ("priority: -1", "price_per_hour: 1", service),
        ("", gpus, service),
    ] {
        let config =
            pools("", &[("a", "", "initial: 1, price_per_hour: 1"), ("b", keys, machines)]);
        let workloads = format!(
            "workloads: [{{service: {{replicas: 2, cpu: 1}}}}, {{node_selector: {{pool: b}}, {other}}}]"
        );
        let total = run(&[&config, &workloads, "duration: 6h"], "").report.total;
        assert_eq!(total.disruptions.pods_evicted, 0, "{keys} {machines} {other}");
    }
}

#[test]
fn a_stated_target_is_held_with_one_job_an_hour() {
    let jobs = "workloads: [{generate: {rate: 1/h, until: 14d, duration: 5m, cpu: 2}}]";
    let [stated, by_default] =
        ["mean_wait_target: 5s", ""].map(|group| run(&[&pool(group, ""), jobs], "").report.total);
    assert!(stated.wait_seconds.mean < 10.0, "{:?}", stated.wait_seconds);
    assert!(by_default.node_hours < stated.node_hours / 3.0, "{}", by_default.node_hours);
}

#[test]
fn spare_nodes_are_not_launched_and_terminated_with_each_job() {
    let jobs = "workloads: [{generate: {rate: 200/h, until: 1d, cpu: 10, duration: {lognormal: {median: 5m, p95: 30m}}}}]";
    let total = run(&[&pool("mean_wait_target: 3s", ""), jobs], "").report.total;
    assert!(total.wait_seconds.mean < 4.0, "{:?}", total.wait_seconds);
    assert!(total.nodes_bought * 3 < total.jobs.completed, "{}", total.nodes_bought);
}

#[test]
fn the_cost_is_split_by_what_it_paid_for_beside_its_lower_bound() {
    let daemon = "cluster: [{kind: DaemonSet, metadata: {name: d}, spec: {template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}]";
    let config =
        pool("remove_empty_after: 9m", "price_per_hour: 60, allocatable: {cpu: 10, memory: 8Gi}");
    let total = run(&[&config, daemon, ANYWHERE, "duration: 1h"], "0,660,5").report.total;
    // The node weighs 11 cores, and the job 5⅛.
    let parts = total.cost_split.parts().map(|(_, part)| (part * 100.0).round() / 100.0);
    assert_eq!((total.cost, parts), (21.0, [5.12, 1.0, 1.0, 9.0, 4.88]));
    assert!((total.cost_lower_bound - 5.5).abs() < 0.001, "{}", total.cost_lower_bound);
}
