//! Jobs of several pods.

use crate::kit::*;

const PACKING: &str = "config: {node_groups: [{name: ci, label_key: pool, label_value: ci,
    cloud_provider_group_name: m, max_nodes: 10, policy: packing}]}";

/// Each entry is one job of 100 s: its submission in seconds, its pods, and the cores of each.
fn jobs(jobs: &[(u32, u32, u32)], spec: &str) -> String {
    let workloads = jobs.iter().map(|(at, pods, cpu)| {
        format!(
            "{{template: {{metadata: {{labels: {{app: a}}}}, spec: {{nodeSelector: {{pool: ci}}, {spec}}}}},
              generate: {{bursts: [{{at: {at}s, jobs: 1}}], duration: 100s, pods: {pods}, cpu: {cpu}}}}},"
        )
    });
    format!("workloads: [{}]", String::from_iter(workloads))
}

#[test]
fn a_gang_is_one_job_with_the_cpu_of_all_its_pods() {
    let run = run(&[&machines("initial: 2"), &jobs(&[(0, 4, 5)], "")], "");
    let total = &run.report.total;
    assert_eq!((total.jobs.submitted, total.jobs.completed, run.end()), (1, 1, 100.0));
    assert_eq!((total.requested_cpu_hours * 3600.0).round(), 2000.0);
    assert_eq!(run.core_seconds_held(), 2000.0);
}

#[test]
fn a_gang_holds_no_node_until_all_its_pods_fit() {
    // Bound one by one, each of the gangs could get half of its nodes and wait for ever.
    let queue = jobs(&[(0, 2, 10), (1, 3, 10), (2, 3, 10), (3, 1, 10)], "");
    let run = run(&[&machines("initial: 3"), &queue], "");
    let total = &run.report.total;
    assert_eq!((total.jobs.completed, run.end(), total.wait_seconds.p50), (4, 303.0, 0.0));
    assert_eq!(run.core_seconds_held(), 9000.0);
    assert_eq!(run.report.longest_service_wait_seconds, 0.0);
}

#[test]
fn a_gang_waits_until_its_last_pod_can_start() {
    // The first job leaves the image on one of the two nodes.
    let queue = jobs(&[(0, 1, 10), (200, 2, 10)], "containers: [{image: i}]");
    let run = run(&[&machines("initial: 2"), &queue, "kubelet: {pull_time: 30s}"], "");
    assert_eq!((run.report.total.wait_seconds.mean, run.end()), (30.0, 330.0));
}

#[test]
fn a_gang_keeps_its_anti_affinity_and_waits_for_all_its_volumes() {
    let spec = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: a}}}]}},
      volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: disk}}}}]";
    let storage = "storage: {attach_time: 7s}
cluster: {kind: StorageClass, metadata: {name: disk}, provisioner: d, volumeBindingMode: WaitForFirstConsumer}";
    let on = |nodes: u32| {
        let machines = machines(&format!("initial: {nodes}, volume_limits: {{d: 5}}"));
        run(&[&machines, storage, &jobs(&[(0, 3, 1)], spec)], "").report.total
    };
    assert_eq!((on(3).jobs.completed, on(3).held_up_seconds.attaching), (1, 7.0));
    assert_eq!(on(2).jobs.unschedulable, 1);
}

#[test]
fn losing_any_pod_starts_the_whole_gang_over() {
    for node in ["m-1", "m-2", "m-3"] {
        let loss = format!("timeline: [{{at: 40s, delete: node/{node}}}]");
        let run = run(&[&machines("initial: 3"), &jobs(&[(0, 3, 10)], ""), &loss], "");
        let total = &run.report.total;
        assert_eq!((total.jobs.killed, total.jobs.completed, run.end()), (1, 1, 150.0), "{node}");
        assert_eq!((total.lost_cpu_hours * 3600.0).round(), 1200.0);
    }
}

#[test]
fn packing_launches_all_of_a_gangs_nodes_and_keeps_them_through_slow_boots() {
    let slow = machines("initial: 1, boot_time: {uniform: [1m, 12m]}");
    let run = run(&[PACKING, &slow, &jobs(&[(0, 8, 10)], "")], "");
    let total = &run.report.total;
    assert_eq!((total.nodes_bought, total.nodes_removed, total.jobs.completed), (7, 0, 1));
    assert!((400.0..730.0).contains(&run.longest_wait()), "{}", run.longest_wait());
    assert_eq!(run.report.notes, [""; 0]);
}

#[test]
fn packing_launches_nothing_for_a_gang_that_is_larger_than_the_group() {
    let run = run(&[PACKING, &machines(""), &jobs(&[(0, 11, 10), (0, 2, 10)], "")], "");
    let total = &run.report.total;
    assert_eq!((total.nodes_bought, total.jobs.completed, total.jobs.unschedulable), (2, 1, 1));
}

#[test]
fn packing_launches_one_node_first_for_a_gang_that_selects_a_label_its_template_lacks() {
    let partial =
        PACKING.replace("packing", "packing, template: {allocatable: {cpu: 10, memory: 100Gi}}");
    let gang = jobs(&[(0, 3, 10)], "").replace("pool: ci", "pool: ci, kubernetes.io/arch: amd64");
    let run = run(&[&partial, &machines("boot_time: 1m"), &gang], "");
    assert_eq!((run.report.total.nodes_bought, run.report.total.jobs.completed), (3, 1));
}

#[test]
fn scale_on_starve_sees_a_gang_whose_pods_each_fit_but_not_all() {
    // 36 of 50 cores are under the threshold, and only five of the six pods have a node.
    let outcome = |starve: bool| {
        let config = config(&format!("scale_up_threshold_percent: 80, scale_on_starve: {starve}"));
        let total =
            run(&[&config, &machines("initial: 5"), &jobs(&[(0, 6, 6)], "")], "").report.total;
        (total.nodes_bought, total.jobs.completed)
    };
    assert_eq!([outcome(true), outcome(false)], [(1, 1), (0, 0)]);
}

#[test]
fn a_trace_has_a_column_of_pods() {
    let workload = "workloads: [{trace: jobs.csv, columns: {pods: {value: 3}}}]";
    let run = run(&[&machines("initial: 1"), workload], "0,100,3 0,100,1");
    assert_eq!((run.longest_wait(), run.core_seconds_held()), (100.0, 1200.0));
}
