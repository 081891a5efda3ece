use serde_json::{Value, json};

use crate::kit::*;

const SCENARIO: &str = "
version: 1
config: groups.yaml
machines:
  ci-nodes: {initial: 2, boot_time: 2m, price_per_hour: 3, allocatable: {cpu: 4, memory: 8Gi}}
workloads:
  - {trace: jobs.csv, node_selector: {pool: ci}}
";
const JOBS: &str = "submit,duration,cpu,memory\n0,1080,4,1Gi\n0,1080,4,1Gi\n0,1080,4,1Gi\n";

fn folder() -> Folder {
    Folder::with(&[("s.yaml", SCENARIO), ("groups.yaml", GROUPS), ("jobs.csv", JOBS)])
}

#[test]
fn the_report_has_the_fixed_keys() {
    let report =
        folder().run("simulate s.yaml --set config.node_groups.ci.max_nodes=3 --set config.scan_interval=1h -o json").json();
    for (pointer, expected) in [
        ("/jobs/submitted", json!(3)),
        ("/jobs/completed", json!(3)),
        ("/jobs/killed", json!(0)),
        ("/jobs/unschedulable", json!(0)),
        (
            "/wait_seconds",
            json!({"mean": 40.0, "p50": 0.0, "p95": 120.0, "p99": 120.0, "max": 120.0}),
        ),
        ("/requested_cpu_hours", json!(3.6)),
        ("/node_hours", json!(1.0)),
        ("/cost", json!(3.0)),
        ("/peak_nodes", json!(3)),
        ("/simulated_seconds", json!(1200.0)),
        ("/groups/ci/cost", json!(3.0)),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert!(report["events"].as_u64() >= Some(9), "each job is created, started and gone");
}

#[test]
fn the_transcript_has_one_action_a_line() {
    let folder = folder();
    assert_eq!(folder.run("simulate s.yaml --transcript t.jsonl").status, 0);
    let lines: Vec<Value> =
        folder.read("t.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (&lines[0]["t"], &lines[0]["action"], &lines[0]["by"]),
        (&json!(0.0), &json!("scale"), &json!(3))
    );
    assert_eq!(lines.iter().filter(|line| line["reason"] == "within_thresholds").count(), 1);
}

#[test]
fn the_transcript_never_overwrites_an_input() {
    let folder = folder();
    folder
        .run("simulate s.yaml --transcript jobs.csv")
        .assert_refused("is an input of this scenario");
    assert_eq!(folder.read("jobs.csv"), JOBS);
}

#[test]
fn a_failed_expectation_exits_1_with_the_report() {
    let failed = folder().run("simulate s.yaml --set expect.wait_seconds.max.max=1m");
    assert_eq!(failed.status, 1);
    assert!(
        failed.stdout.contains("FAILED wait_seconds.max is 120; expected at most 60"),
        "{}",
        failed.stdout
    );
    assert_eq!(folder().run("simulate s.yaml --set expect.wait_seconds.max=2m").status, 0);
}

#[test]
fn the_seed_flag_changes_the_run_and_is_repeatable() {
    let random = r#"--set machines.ci-nodes.boot_time={"uniform":["1m","9m"]}"#;
    let waits = |seed| {
        folder().run(&format!("simulate s.yaml {random} --seed {seed} -o json")).json()["wait_seconds"].clone()
    };
    assert_eq!(waits(7), waits(7));
    assert_ne!(waits(7), waits(8));
}

#[test]
fn a_mistyped_override_is_an_error() {
    let folder = folder();
    folder.run("simulate s.yaml --set sead=2").assert_refused("did you mean `seed`?");
    folder
        .run("simulate s.yaml --set config.node_groups.ci.max_node=2")
        .assert_refused("did you mean `max_nodes`?");
    folder
        .run("simulate s.yaml --set config.node_groups.ci.max_nodes=1")
        .assert_refused("more than min_nodes (2)");
    folder
        .run("simulate s.yaml --set config.node_groups.cd.max_nodes=9")
        .assert_refused("no item \"cd\"");
}

#[test]
fn warnings_go_to_standard_error_and_a_bad_row_exits_2() {
    let folder = folder();
    folder.write("groups.yaml", format!("{GROUPS}    scale_on_starv: false\n").as_bytes());
    let warned = folder.run("simulate s.yaml -o json");
    assert!(warned.stderr.contains("did you mean `scale_on_starve`?") && warned.json().is_object());
    folder.write("jobs.csv", format!("{JOBS}0,60,lots,1Gi\n").as_bytes());
    folder.run("simulate s.yaml").assert_refused("line 5");
}
