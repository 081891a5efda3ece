//! `simulate --record`, and the commands that read what it wrote.

use serde_json::{Value, json};

use crate::kit::*;

/// Three jobs fill the pool at its maximum for 14 minutes, while a fourth waits. A long job then
/// keeps a tainted node busy.
const SCENARIO: &str = "
version: 1
duration: 1h
config: groups.yaml
machines:
  ci-nodes: {initial: 2, boot_time: 2m, allocatable: {cpu: 4, memory: 8Gi}}
kubelet: {start_time: 5s}
scheduler: {ties: oldest}
workloads:
  - name: job
    trace: jobs.csv
    node_selector: {pool: ci}
    template: {spec: {containers: [{env: [{name: TOKEN, value: hunter2}], args: [hunter2]}]}}
";
const JOBS: &str =
    "submit,duration,cpu,memory\n0,2400,1,1Gi\n0,835,4,1Gi\n0,1000,4,1Gi\n0,100,4,1Gi\n";

fn recorded() -> Folder {
    let groups = GROUPS.replace("max_nodes: 40", "max_nodes: 3");
    let folder =
        Folder::with(&[("s.yaml", SCENARIO), ("groups.yaml", &groups), ("jobs.csv", JOBS)]);
    assert_eq!(folder.run("simulate s.yaml --record r --journal j --transcript t.jsonl").status, 0);
    folder
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_simulated_run_replays_without_a_difference() {
    let folder = recorded();
    let events = folder.run("simulate s.yaml -o json").json()["events"].clone();
    for history in ["r", "j"] {
        let verified = folder.run(&format!("replay {history} --verify -o json")).json();
        assert_eq!((&verified["events"], &verified["diverged"]), (&events, &json!(0)));
    }
}

#[test]
fn json_lines_have_the_transcripts_actions_and_no_environment() {
    let folder = recorded();
    let text = folder.run("replay r --jsonl").stdout;
    let acts = |lines: Vec<Value>| -> Vec<Value> {
        let acting = lines.into_iter().filter(|line| {
            line["action"].as_str().is_some_and(|action| !["hold", "set_timer"].contains(&action))
        });
        acting
            .map(|line| {
                json!([
                    line["t"],
                    line["action"],
                    line["node"],
                    line["by"],
                    line["reason"],
                    line["numbers"]
                ])
            })
            .collect()
    };
    let transcript = acts(json_lines(&folder.read("t.jsonl")));
    assert_eq!((acts(json_lines(&text)), transcript.len()), (transcript, 3));
    assert!(text.contains("job-2") && !text.contains("hunter2"));
}

#[test]
fn an_exported_range_stands_alone() {
    let folder = recorded();
    assert_eq!(folder.run("replay j --from 10m --to 2026-03-02T00:30:00Z --export part").status, 0);
    assert_eq!(
        folder.run("replay part -o json").json(),
        folder.run("replay r --from 10m --to 30m -o json").json()
    );
    let lines = json_lines(&folder.run("replay part --jsonl").stdout);
    assert_eq!(
        (&lines[0]["time"], &lines[lines.len() - 1]["time"]),
        (&json!("2026-03-02T00:10:00Z"), &json!("2026-03-02T00:30:00Z"))
    );
    folder.run("replay j --export part").assert_refused("part: exists already");
    folder.run("replay j --from 9h").assert_refused("has nothing there");
}

#[test]
fn another_config_shows_its_first_different_action() {
    let folder = recorded();
    folder.write(
        "wording.yaml",
        folder.read("groups.yaml").replace("period: 4000h", "period: 3h").as_bytes(),
    );
    assert_eq!(folder.run("replay r --config wording.yaml -o json").json()["diverged"], 0);
    folder.write("larger.yaml", GROUPS.as_bytes());
    let first = |range| {
        folder.run(&format!("replay r --config larger.yaml{range} -o json")).json()["first_difference"].clone()
    };
    assert!(first("")["replayed"][0].as_str().unwrap().starts_with("ci: scale +3: "));
    assert_eq!(
        (&first("")["time"], &first(" --from 5m")["time"]),
        (&json!("2026-03-02T00:00:00Z"), &json!("2026-03-02T00:05:00Z"))
    );
}

#[test]
fn one_command_says_why_a_pod_waited() {
    let text = recorded().run("explain pod job-5 --journal r").stdout;
    let expected = "  It waited 14m for a node:
        12m  while group ci was at its maximum size
         2m  while nodes were launching
  It was bound to ci-nodes-2, and took 5s more to start.
";
    assert!(
        text.contains(expected) && text.contains("0/3 nodes are available: 3 Insufficient cpu."),
        "{text}"
    );
}

#[test]
fn one_command_says_why_a_node_was_kept_or_removed() {
    let folder = recorded();
    let summary = |at| {
        folder.run(&format!("explain node ci-nodes-1 --journal j --at {at} -o json")).json()["summary"].to_string()
    };
    assert!(summary("5m").contains("schedulable"), "{}", summary("5m"));
    assert!(
        summary("30m").contains("It runs default/job-2.")
            && summary("30m").contains("the hard one ends in 166d15h"),
        "{}",
        summary("30m")
    );
    assert!(summary("1h").contains("It was terminated: the node is empty"), "{}", summary("1h"));
    folder.run("explain node nobody --journal j").assert_refused("does not appear in the history");
}

#[test]
fn a_group_shows_its_numbers_and_each_hold_once() {
    let folder = recorded();
    let status = folder.run("status --journal r --at 90s -o json").json();
    assert_eq!(
        (&status["groups"][0]["on_order"], &status["groups"][0]["pending_pods"]),
        (&json!(1), &json!(2))
    );
    let story = folder.run("explain group ci --journal r --at 13m -o json").json();
    let last = story["history"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&last["reason"], &last["numbers"]["max"], &last["until"]),
        (&json!("at_maximum"), &json!(3), &json!("2026-03-02T00:13:00Z"))
    );
}

#[test]
fn damage_and_misuse_exit_2() {
    let folder = recorded();
    folder.run("simulate s.yaml --journal j").assert_refused("holds a journal already");
    folder.run("simulate s.yaml --record s.yaml").assert_refused("is an input of this scenario");
    folder.run("simulate s.yaml --record x --transcript ./x").assert_refused("or another output");
    folder.run("simulate s.yaml --journal k --record k/head").assert_refused("or another output");
    folder.run("replay r --from 2m --to 1m").assert_refused("is later than --to");
    folder.run("replay s.yaml").assert_refused("is not a journal segment or recording");
    folder.run("replay r --from noon").assert_refused("a duration from the start");
    let mut bytes = std::fs::read(folder.path("r")).unwrap();
    bytes[200] ^= 1;
    folder.write("r", &bytes);
    folder.run("replay r --verify").assert_refused("r: byte 64: is damaged");
}

#[test]
fn a_wait_that_no_scale_up_could_end_says_so() {
    for (change, cause) in [
        ("machines.ci-nodes.allocatable.cpu=3", "fitting no node of its group"),
        ("config.node_groups.ci.dry_mode=true", "while its group was in dry mode"),
        (
            r#"workloads.job.template.spec.schedulingGates=[{"name":"g"}]"#,
            "held by a scheduling gate",
        ),
    ] {
        let folder = recorded();
        assert_eq!(folder.run(&format!("simulate s.yaml --record r --set {change}")).status, 0);
        let summary = folder.run("explain pod job-5 --journal r -o json").json()["summary"].clone();
        assert!(summary[1].as_str().unwrap().contains(cause), "{summary}");
    }
}
