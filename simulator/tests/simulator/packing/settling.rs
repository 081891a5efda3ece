//! Workloads that once made the controller evict, taint or launch without end.

use super::*;
use crate::kit::{OLDEST_FIRST, config, machines, run};

/// `spec` has YAML pairs for the pod.
fn service(name: &str, replicas: u32, cpu: &str, spec: &str) -> String {
    format!(
        "{{kind: Deployment, metadata: {{name: {name}}}, spec: {{replicas: {replicas}, template: {{metadata: {{labels: {{app: {name}}}}},
          spec: {{containers: [{{image: {name}, resources: {{requests: {{cpu: {cpu}}}}}}}], {spec}}}}}}}}}"
    )
}

fn cluster(objects: &[&str], duration: &str) -> String {
    format!("cluster: [{}]\nduration: {duration}", objects.join(", "))
}

#[test]
fn a_node_that_cannot_be_drained_stays_untainted_and_takes_the_pods_of_the_other() {
    for spec in [
        "tolerations: [{operator: Exists}]",
        "volumes: [{name: scratch, emptyDir: {}}]",
        "nodeSelector: {kubernetes.io/hostname: m-1}",
    ] {
        let objects =
            cluster(&[&service("held", 1, "500m", spec), &service("web", 1, "2", "")], "6h");
        let run = run(&[&pool("", "initial: 2"), &objects], "");
        let total = &run.report.total;
        assert_eq!((total.nodes_removed, total.disruptions.pods_evicted), (1, 1), "{spec}");
        let evicted = run.transcript.iter().find(|line| line.action == "evict").unwrap();
        assert!(evicted.pod.as_ref().unwrap().contains("web"), "{spec}");
    }
}

#[test]
fn a_hard_deadline_stops_a_pod_that_tolerates_every_taint_once() {
    let dns =
        service("dns", 1, "100m", "tolerations: [{operator: Exists}], nodeSelector: {pool: ci}");
    let parts = [
        config("min_nodes: 1"),
        machines("initial: 2"),
        cluster(&[&dns], "3h"),
        OLDEST_FIRST.into(),
    ];
    let total = run(&parts.each_ref().map(String::as_str), "").report.total;
    assert_eq!((total.nodes_removed, total.disruptions.pods_evicted), (1, 1));
}

#[test]
fn a_drain_goes_on_for_as_long_as_its_budget_lets_one_pod_go_after_another() {
    let db = service("db", 16, "100m", "terminationGracePeriodSeconds: 200");
    let budget = "{kind: PodDisruptionBudget, metadata: {name: b}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: db}}}}";
    let slow = "images: {db: {stop_time: 150s, start_time: 3m}}";
    let run = run(&[&pool("", "initial: 2"), &cluster(&[&db, budget], "2h"), slow], "");
    assert_eq!((run.times("drain").len(), run.report.total.nodes_removed), (1, 1));
}

fn spread(policy: &str) -> String {
    format!(
        "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule,
          labelSelector: {{matchLabels: {{app: web}}}}, nodeTaintsPolicy: {policy}}}]"
    )
}

#[test]
fn taints_settle_under_a_spread_that_honours_them() {
    let objects = [service("big", 1, "9800m", ""), service("web", 3, "500m", &spread("Honor"))];
    let run = run(&[&pool("", "initial: 4"), &cluster(&[&objects[0], &objects[1]], "12h")], "");
    let writes = [run.times("taint"), run.times("untaint")].concat();
    assert!(writes.iter().all(|&t| t < 3600.0), "{writes:?}");
}

#[test]
fn thresholds_keep_the_nodes_that_replicas_cannot_leave() {
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
      [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
    for starve in ["", "scale_on_starve: true"] {
        let web = service("web", 3, "300m", &format!("nodeSelector: {{pool: ci}}, {apart}"));
        let parts = [config(starve), machines("initial: 5"), cluster(&[&web], "3h")];
        let total = run(&parts.each_ref().map(String::as_str), "").report.total;
        assert_eq!((total.nodes_bought, total.nodes_removed), (0, 2), "{starve}");
        assert!(total.disruptions.pods_evicted <= 3, "{starve}: {total:?}");
    }
}

#[test]
fn launches_for_a_pod_that_needs_one_zone_reach_that_zone_or_end() {
    let launched = |full_nodes: u32| {
        let node = |n| {
            format!(
                "{{kind: Node, metadata: {{name: c{n}, labels: {{pool: m, topology.kubernetes.io/zone: c}}}},
                  status: {{allocatable: {{cpu: 10, memory: 100Gi}}}}}}"
            )
        };
        let nodes = Vec::from_iter((0..full_nodes).map(node)).join(", ");
        let web =
            service("web", full_nodes + 1, "9", "nodeSelector: {topology.kubernetes.io/zone: c}");
        let total = run(&[&pool("", "zones: [a, b, c]"), &cluster(&[&nodes, &web], "20h")], "")
            .report
            .total;
        (total.nodes_bought, total.nodes_bought - total.nodes_removed)
    };
    assert_eq!(launched(2), (7, 1));
    assert_eq!(launched(9), (6, 0));
}
