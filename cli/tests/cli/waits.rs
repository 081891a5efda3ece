//! No command mistakes jobs that never started for jobs that did not wait.

use serde_json::json;

use crate::kit::*;

/// Machines boot more slowly than `node_join_timeout` allows, so no job ever starts.
const SLOW_BOOT: &str = "
version: 1
duration: 3h
config: {node_groups: [{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 30, policy: packing}]}
machines: {ci: {boot_time: 16m, price_per_hour: 1, allocatable: {cpu: 16, memory: 64Gi}}}
workloads:
  - {name: b, node_selector: {pool: ci}, generate: {bursts: [{jobs: 3}], duration: 10m, cpu: 2}}
expect: {wait_seconds.p95: {max: 5m}}
observed: {wait_seconds.p95: 0}
";

const POOL: &str = "
version: 1
machines:
  a: {initial: 1, allocatable: {cpu: 1, memory: 1Gi}}
  b: {allocatable: {cpu: 1, memory: 1Gi}}
  c: {allocatable: {cpu: 1, memory: 1Gi}}
";

/// The second job is still waiting for the first at the end.
const QUEUE: &str = "duration: 1h
config: {node_groups: [{name: a, label_key: pool, label_value: a, cloud_provider_group_name: a, max_nodes: 1, policy: packing}]}
workloads: [{node_selector: {pool: a}, generate: {bursts: [{jobs: 2}], duration: 2h, cpu: 1}}]";

#[test]
fn every_command_counts_the_waits_of_unstarted_jobs_and_names_the_timeout() {
    let folder = Folder::with(&[("s.yaml", SLOW_BOOT)]);
    let vary = "--vary machines.ci.boot_time=16m,20m --seeds 1 --set expect.jobs.never_started=3";
    for (command, status, figure) in [
        ("simulate s.yaml", 1, "FAILED wait_seconds.p95 is 10800"),
        ("simulate s.yaml --set expect.groups.ci.wait_seconds.max=0", 1, "max is 10800"),
        ("simulate s.yaml --set duration=", 1, "FAILED wait_seconds.p95"),
        (&format!("compare s.yaml {vary}"), 0, "wait_seconds.p95 missed in 1 of 1"),
        (&format!("plan s.yaml {vary}"), 1, "wait_seconds.p95 is 3h"),
        ("backtest s.yaml --tolerance 10", 1, "+3h"),
    ] {
        let Finished { status: found, stdout, stderr } = folder.run(command);
        assert_eq!(found, status, "{command}: {stdout}{stderr}");
        assert!(stdout.contains(figure), "{command}: {stdout}");
        assert!(stdout.contains("node_join_timeout of 15m"), "{command}: {stdout}");
    }
    assert_eq!(folder.run("test s.yaml --update").status, 1);
    let held_up =
        folder.run("simulate s.yaml --set expect= -o json").json()["held_up_seconds"].clone();
    assert!(held_up["not_delivered"].as_f64() > held_up["planning"].as_f64(), "{held_up}");
    let in_time = folder.run("simulate s.yaml --set machines.ci.boot_time=1m");
    assert!(in_time.status == 0 && !in_time.stdout.contains("timeout"), "{}", in_time.stdout);
}

#[test]
fn a_backtest_counts_real_unstarted_jobs_too() {
    let folder = Folder::with(&[("s.yaml", &format!("{POOL}{QUEUE}"))]);
    assert_eq!(folder.run("simulate s.yaml --record r").status, 0);
    let figures = folder.run("backtest r --seeds 1 -o json").json()["figures"].clone();
    let longest = figures.as_array().unwrap().iter().find(|own| own["key"] == "wait_seconds.max");
    let longest = longest.unwrap();
    assert_eq!((&longest["real"], &longest["simulated"]), (&json!(3600.0), &json!(3600.0)));
}

#[test]
fn an_unschedulable_job_counts_at_the_wait_that_it_has_had() {
    let scenario = format!("{POOL}workloads: [{{trace: jobs.csv}}]");
    let jobs = "submit,duration,cpu,memory\n0,600,1,1Mi\n0,600,9,1Mi\n";
    let folder = Folder::with(&[("s.yaml", &scenario), ("jobs.csv", jobs)]);
    let report = folder.run("simulate s.yaml --set expect.wait_seconds.mean=5m --set expect.jobs.unschedulable=1 -o json").json();
    assert_eq!(report["wait_seconds"]["max"], json!(0.0));
    assert_eq!(report["wait_so_far_seconds"]["max"], json!(600.0));

    // If the run continued, this job's wait would break any bound that includes it.
    let status =
        |bounds: &str| folder.run(&format!("simulate s.yaml --set expect.{bounds}")).status;
    assert_eq!(
        ["mean", "p50", "p95", "max"].map(|key| status(&format!("wait_seconds.{key}.max=1h"))),
        [1, 0, 1, 1]
    );
    assert_eq!(status("wait_seconds.max.max=1h --set expect.jobs.unschedulable=1"), 0);
    assert_eq!(status("wait_seconds.max.max=5m --set expect.jobs.unschedulable=1"), 1);
}

#[test]
fn the_text_has_services_waits_and_one_line_for_unused_groups() {
    let service = "duration: 1h
cluster: [{kind: Deployment, metadata: {name: web}, spec: {replicas: 2, template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}}]";
    let text =
        Folder::with(&[("s.yaml", &format!("{POOL}{service}"))]).run("simulate s.yaml").stdout;
    assert!(text.contains("Services  2 pods waited for a node: mean 30m, median 0s"), "{text}");
    assert!(text.contains("\nUnused, with no node and no job: b, c.\n"), "{text}");
    assert!(text.contains("\na ") && !text.contains("\nb "), "{text}");
    assert!(text.contains("Pod default/web-") && text.contains("was Pending for 1h"), "{text}");
}
