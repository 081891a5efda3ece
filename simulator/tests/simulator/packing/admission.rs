use super::*;
use crate::kit::run;

const HELD: &str = "taints: [{key: ebbtide.io/starting, effect: NoSchedule}]";
const WITH_VOLUMES: &str = "cluster: [{kind: StorageClass, metadata: {name: c}, provisioner: disk, volumeBindingMode: WaitForFirstConsumer}]
workloads: [{trace: jobs.csv, template: {spec: {volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: c}}}}]}}}]";

fn daemon_set(cpu: &str) -> String {
    format!(
        "cluster: [{{kind: DaemonSet, metadata: {{name: agent}}, spec: {{template: {{spec: {{tolerations: [{{operator: Exists}}],
          containers: [{{image: agent, resources: {{requests: {{cpu: {cpu}}}}}}}]}}}}}}}}]"
    )
}

/// Incident J.
#[test]
fn jobs_are_held_off_a_new_node_until_its_daemon_is_ready() {
    let machines = format!("{HELD}, allocatable: {{cpu: 4, memory: 99Gi}}");
    let slow = "images: {agent: {pull_time: 40s}}";
    let run =
        run(&[&pool("", &machines), &daemon_set("500m"), slow, ANYWHERE], &"10,900,1 ".repeat(10));
    assert_eq!((run.launches(), run.times("untaint")), (vec!["11 m 4".into()], vec![111.0; 4]));
    assert_eq!((run.report.total.wait_seconds.p50, run.longest_wait()), (101.0, 101.0));
}

/// Incident K.
#[test]
fn a_node_is_held_until_its_volume_limit_is_known() {
    let jobs = "10,900,100m ".repeat(40);
    let one_at_first = "volume_limits: {disk: 25}, driver_delay: 15s";
    let run = run(&[&pool("", &format!("{HELD}, {one_at_first}")), WITH_VOLUMES], &jobs);
    assert_eq!((run.launches(), run.times("untaint")), (vec!["11 m 2".into()], vec![86.0; 2]));
    assert_eq!((run.report.total.held_up_seconds.attaching, run.longest_wait()), (0.0, 76.0));
}

/// Incident L.
#[test]
fn a_node_whose_gpus_are_late_counts_as_starting() {
    let machines = "allocatable: {cpu: 10, memory: 99Gi, nvidia.com/gpu: 1}, gpu_delay: 5m";
    let job = "workloads: [{generate: {bursts: [{at: 10s, jobs: 1}], duration: 1m, gpu: 1}}]";
    let run = run(&[&pool("max_nodes: 8", machines), job], "");
    assert_eq!((run.launches(), run.longest_wait()), (vec!["11 m 1".into()], 361.0));
}

/// Incident M.
#[test]
fn a_crashing_daemon_stops_launches_is_named_and_costs_no_good_node() {
    let broken = "images: {agent: {pull_fails: true}}\nduration: 2h";
    let pool = pool("admission_timeout: 5m", &format!("{HELD}, initial: 1"));
    let run = run(&[&pool, &daemon_set("0"), broken, ANYWHERE], &"0,9000,10 ".repeat(6));
    assert!(run.whys("group_backed_off")[0].contains("a Ready pod of default/agent"));
    let total = &run.report.total;
    assert!(
        total.nodes_bought <= 8 && total.peak_nodes == 6 && total.jobs.killed == 0,
        "{:?}",
        run.launches()
    );
    assert!(run.actions().iter().all(|action| !action.ends_with(" m-1")));
}

/// Incident N. The engine's tests have the stuck pod.
#[test]
fn a_limit_that_the_config_lowers_beats_the_one_that_nodes_advertise() {
    let template = "template: {allocatable: {cpu: 10, memory: 100Gi}, volume_limits: {disk: 24}}";
    let launched = |group| {
        let run = run(
            &[&pool(group, "volume_limits: {disk: 25}"), WITH_VOLUMES],
            &"10,90,100m ".repeat(25),
        );
        run.report.total.nodes_bought
    };
    assert_eq!([launched(""), launched(template)], [1, 2]);
}
