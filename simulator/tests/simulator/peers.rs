//! Rules about other pods, and the changes that wake a pod that they held back.

use crate::kit::*;

fn jobs(spec: &str) -> String {
    format!(
        "workloads: [{{trace: jobs.csv, template: {{metadata: {{labels: {{app: a}}}}, spec: {{{spec}}}}}}}]"
    )
}

fn term(kind: &str, key: &str, app: &str) -> String {
    format!(
        "affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution:
  [{{topologyKey: {key}, labelSelector: {{matchLabels: {{app: {app}}}}}}}]}}}}"
    )
}

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn anti_affinity_and_host_ports_allow_one_job_in_each_domain() {
    let pool = machines("initial: 4, zones: [x, y]");
    for (spec, end) in [
        (term("podAntiAffinity", "kubernetes.io/hostname", "a"), 200.0),
        (term("podAntiAffinity", ZONE, "a"), 400.0),
        ("containers: [{ports: [{hostPort: 80}]}]".to_owned(), 200.0),
    ] {
        assert_eq!(run(&[&pool, &jobs(&spec)], &"0,100,1 ".repeat(8)).end(), end, "{spec}");
    }
}

#[test]
fn spread_holds_a_large_zone_to_the_pace_of_a_small_one() {
    let pools = "machines:
  large: {initial: 1, zones: [x], allocatable: {cpu: 100, memory: 100Gi}}
  small: {initial: 1, zones: [y], allocatable: {cpu: 1, memory: 100Gi}}";
    let spread = format!(
        "topologySpreadConstraints: [{{topologyKey: {ZONE}, maxSkew: 1, labelSelector: {{matchLabels: {{app: a}}}}}}]"
    );
    let run = run(&[pools, &jobs(&spread)], &"0,100,1 ".repeat(9));
    assert_eq!((run.end(), run.jobs_of("large"), run.jobs_of("small")), (300.0, 6, 3));
}

#[test]
fn a_job_waits_for_the_pod_that_it_must_join() {
    let peer = "timeline: [{at: 1m, apply: {kind: Pod, metadata: {name: cache, labels: {app: b}}, spec: {nodeName: m-1}}}]";
    let run = run(
        &[&machines("initial: 4, zones: [x, y]"), &jobs(&term("podAffinity", ZONE, "b")), peer],
        &"0,100,10 ".repeat(3),
    );
    assert_eq!((run.report.total.wait_seconds.p50, run.longest_wait()), (60.0, 160.0));
}

#[test]
fn a_plain_job_is_woken_on_every_node_when_the_pod_that_avoided_it_goes() {
    let story = format!(
        "cluster: {{kind: Pod, metadata: {{name: shy}}, spec: {{nodeName: m-1, {}}}}}\ntimeline: [{{at: 1m, delete: pod/shy}}]",
        term("podAntiAffinity", ZONE, "a")
    );
    assert_eq!(
        run(&[&machines("initial: 2, zones: [x]"), &jobs(""), &story], "0,100,10 0,100,10")
            .longest_wait(),
        60.0
    );
}
