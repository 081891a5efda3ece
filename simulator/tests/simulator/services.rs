//! Workloads that are services, and the scheduler's scores for their replicas.

use ebbtide_simulator::{Scenario, simulate};

use crate::kit::{load, machines, run};

/// A workload's service pods, in a run whose folder has this `replicas.csv`.
fn pods_created(keys: &str, csv: &str) -> Result<u64, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("replicas.csv"), csv).unwrap();
    let text = format!("version: 1\n{}\n{keys}", machines("initial: 10"));
    let scenario = Scenario::parse(&folder.path().join("s.yaml"), &text, &[], &mut Vec::new());
    Ok(simulate(&scenario.map_err(|error| error.to_string())?, &mut ()).service_pods)
}

#[test]
fn replicas_follow_a_daily_curve_within_their_range() {
    let story = |keys| {
        run(
            &[
                &machines("initial: 10"),
                "duration: 2d",
                &format!(
                    "workloads: [{{service: {{replicas: 40, daily: [0, 1], cpu: 1, {keys}}}}}]"
                ),
            ],
            "",
        )
    };
    let free = story("");
    // They start half-way down, and then rise from 0 to 40 on each day.
    assert_eq!(free.report.service_pods, 20 + 2 * 40);
    assert!((free.core_seconds_held() / (2.0 * 86_400.0) - 20.0).abs() < 0.1);
    assert_eq!(story("min_replicas: 10, max_replicas: 30").report.service_pods, 20 + 2 * 20);
}

#[test]
fn replicas_follow_a_trace_of_offsets_or_dates() {
    let keys = "workloads: [{service: {trace: replicas.csv}, scale: 2}]";
    assert_eq!(pods_created(keys, "time,replicas\n0,3\n10m,1\n1200,5\n"), Ok(6 + 8));
    assert_eq!(
        pods_created(keys, "Replicas;Time\r\n5;2026-05-01 00:20\r\n3;2026-05-01 00:00\r\n"),
        Ok(10)
    );
    for (csv, message) in [
        ("time,replicas\n0,many\n", "line 2: column \"replicas\" is \"many\""),
        ("time,replicas\n0,1\n0,2\n", "one service in a file"),
        ("when,count\n0,1\n", "`time` and `replicas`"),
    ] {
        let error = pods_created(keys, csv).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_curve_starts_from_the_replicas_of_the_workload_that_it_scales() {
    let cluster = "duration: 12h\ncluster: [{kind: StatefulSet, metadata: {name: db, namespace: shop}, spec: {replicas: 4, template: {spec: {}}}}]";
    let scales =
        |name| format!("{cluster}\nworkloads: [{{service: {{scales: {name}, daily: [1, 3]}}}}]");
    assert_eq!(pods_created(&scales("sts/shop/db"), ""), Ok(4 + 2));
    assert!(
        pods_created(&scales("deployment/shop/db"), "")
            .unwrap_err()
            .contains("StatefulSet of `cluster`")
    );
    assert!(
        load(&["workloads: [{service: {replicas: 1, daily: [1, 2]}}]"], "")
            .unwrap_err()
            .contains("`duration`")
    );
}

#[test]
fn the_report_adds_up_the_time_for_which_replicas_are_missing() {
    let parts = [
        &*machines("initial: 1"),
        "duration: 100s\nkubelet: {start_time: 7s}",
        "workloads: [{service: {replicas: 3, cpu: 4}}]",
    ];
    assert_eq!(run(&parts, "").report.missing_replica_seconds, 7.0 + 7.0 + 100.0);
}

/// Of four small replicas with this `spec`, how many run on the larger of two nodes. Resources
/// alone would put all of them there.
fn on_the_large_node(spec: &str, scheduler: &str) -> u64 {
    let node = |name, cpu| {
        format!(
            "{{kind: Node, metadata: {{name: {name}, labels: {{kubernetes.io/hostname: {name}}}}}, status: {{allocatable: {{cpu: {cpu}, memory: 9Gi}}}}}}"
        )
    };
    let cluster = format!(
        "cluster: [{}, {}, {{kind: Pod, metadata: {{name: cache, labels: {{app: cache}}}}, spec: {{nodeName: small, containers: [{{name: c}}]}}}}]",
        node("large", 64),
        node("small", 8)
    );
    let workloads = format!(
        "workloads: [{{service: {{replicas: 4, cpu: 1}}, template: {{metadata: {{labels: {{app: web}}}}, spec: {{{spec}}}}}}}]"
    );
    let loss = "duration: 2m\ntimeline: [{at: 1m, delete: node/large}]";
    run(&[&cluster, &workloads, loss, scheduler], "").report.total.disruptions.pods_cut_short
}

#[test]
fn replicas_are_spread_by_default_and_by_their_preferences() {
    let off = "scheduler: {default_spreading: false}";
    let preferring = |kind, app| {
        format!("affinity: {{{kind}: {{preferredDuringSchedulingIgnoredDuringExecution:
            [{{weight: 1, podAffinityTerm: {{topologyKey: kubernetes.io/hostname, labelSelector: {{matchLabels: {{app: {app}}}}}}}}}]}}}}")
    };
    let anyway = "topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}]";
    assert_eq!(on_the_large_node("", off), 4);
    assert_eq!(on_the_large_node("", ""), 2);
    assert_eq!(on_the_large_node(anyway, off), 2);
    assert_eq!(on_the_large_node(&preferring("podAntiAffinity", "web"), off), 2);
    assert_eq!(on_the_large_node(&preferring("podAffinity", "cache"), off), 0);
}
