use serde_json::{Value, json};

use crate::kit::*;

const DUMP: &str = "
kind: Node
metadata: {name: a, labels: {pool: ci}}
status: {allocatable: {cpu: 4, memory: 8Gi}}
---
kind: Node
metadata: {name: b, labels: {pool: ci}}
status: {allocatable: {cpu: 4, memory: 8Gi}}
";

fn pod(cores: u32) -> String {
    format!(
        "{{kind: Pod, metadata: {{name: p}}, spec: {{nodeSelector: {{pool: ci}}, containers: [{{resources: {{requests: {{cpu: {cores}}}}}}}]}}}}"
    )
}

#[test]
fn every_recorded_scan_gets_escalators_decisions() {
    let cases = cases("autoscaling.jsonl");
    assert_eq!(cases.len(), 150);
    for case in cases {
        let dump = json!({"kind": "List", "items": case["objects"]}).to_string();
        let folder =
            Folder::with(&[("config.json", &case["config"].to_string()), ("dump.json", &dump)]);
        let now = case["now"].as_str().unwrap();
        let output = folder
            .run(&format!("decide --config config.json -f dump.json --now {now} -o json"))
            .json();
        // Where Escalator removes a node at its hard deadline, Ebbtide drains it first.
        let of_kind = |kind: &'static str| {
            let is_of_kind = move |a: &&Value| {
                a["action"] == kind || (kind == "remove_node" && a["reason"] == "hard_deadline")
            };
            output["actions"].as_array().unwrap().iter().filter(is_of_kind)
        };
        let nodes = |kind| {
            let mut nodes: Vec<&str> =
                of_kind(kind).map(|action| action["node"].as_str().unwrap()).collect();
            nodes.sort_unstable();
            nodes
        };
        let buy: Value =
            of_kind("scale").map(|a| (a["group"].as_str().unwrap(), a["by"].clone())).collect();
        let got = json!({"taint": nodes("taint"), "untaint": nodes("untaint"), "remove": nodes("remove_node"), "buy": buy});
        let mut expected = case["expect"].clone();
        // Escalator also taints the last node, though a replica on it fits no other.
        if case["name"] == "034-fast" {
            assert_eq!(expected["taint"].as_array_mut().unwrap().pop().unwrap(), "shared-3");
        }
        assert_eq!(got, expected, "{}", case["name"]);
    }
}

#[test]
fn an_action_carries_its_reason_and_numbers() {
    let folder = Folder::with(&[("groups.yaml", GROUPS), ("nodes.yaml", DUMP)]);
    let pods = format!("{}\n---\n{}", pod(4), pod(4).replace("name: p", "name: q"));
    let output =
        folder.pipe("decide --config groups.yaml -f nodes.yaml -f - -o json", &pods).json();
    let numbers = json!({"open": 2, "wanted": 1, "threshold_percent": 70, "usage": {"resource": "cpu", "demand": 8000, "capacity": 8000}});
    let why = "cpu requests are 8 of 8 (100.0%), above 70%: the group has 2 schedulable nodes and needs 1 more";
    assert_eq!(
        output["actions"],
        json!([{"t": 0.0, "action": "scale", "group": "ci", "by": 1, "reason": "above_threshold", "why": why, "numbers": numbers}])
    );
}

#[test]
fn under_packing_a_pod_in_the_dump_waits_for_no_batching_window() {
    let groups = "node_groups: [{name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 9, policy: packing}]";
    let queue = ["p", "q", "r"].map(|name| pod(4).replace("name: p", &format!("name: {name}")));
    let folder = Folder::with(&[("groups.yaml", groups), ("nodes.yaml", DUMP)]);
    let output = folder
        .pipe("decide --config groups.yaml -f nodes.yaml -f - -o json", &queue.join("\n---\n"))
        .json();
    assert_eq!(
        (&output["actions"][0]["action"], &output["actions"][0]["by"]),
        (&json!("scale"), &json!(1))
    );
}

#[test]
fn a_group_that_makes_no_change_says_why() {
    let folder =
        Folder::with(&[("groups.yaml", GROUPS), ("nodes.yaml", DUMP), ("pod.yaml", &pod(4))]);
    assert_eq!(
        folder.run("decide --config groups.yaml -f nodes.yaml -f pod.yaml").stdout,
        "ci: 2 schedulable; pods: 1, 1 pending\n  hold: cpu requests are 4 of 8 (50.0%), between 40% and 70%\n"
    );
}

#[test]
fn files_saved_by_powershell_give_the_same_decisions() {
    let folder = Folder::with(&[("groups.yaml", GROUPS), ("nodes.yaml", DUMP)]);
    let clean = folder.run("decide --config groups.yaml -f nodes.yaml").stdout;
    for (name, text) in [("groups.yaml", GROUPS), ("nodes.yaml", DUMP)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        folder.write(name, &windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    }
    assert_eq!(folder.run("decide --config groups.yaml -f nodes.yaml").stdout, clean);
    assert!(clean.contains("its minimum is 2"));
}

#[test]
fn names_cannot_inject_terminal_sequences() {
    let folder = Folder::with(&[
        ("groups.yaml", &GROUPS.replace("name: ci\n", "name: \"c\\e[2Ji\"\n")),
        ("nodes.yaml", DUMP),
    ]);
    assert!(
        folder
            .run("decide --config groups.yaml -f nodes.yaml")
            .stdout
            .starts_with("c\\u{1b}[2Ji: ")
    );
}

#[test]
fn bad_input_exits_2() {
    let folder = Folder::with(&[("groups.yaml", GROUPS), ("nodes.yaml", DUMP)]);
    folder
        .run("decide --config groups.yaml -f missing.yaml")
        .assert_refused("missing.yaml: cannot be opened");
    folder.run("decide --config groups.yaml -f -").assert_refused("standard input: is empty");
    folder
        .run("decide --config groups.yaml -f nodes.yaml --now noon")
        .assert_refused("2026-03-02T09:00:00Z");
    folder.run("decide --config nodes.yaml -f nodes.yaml").assert_refused("holds 2 documents");
}

#[test]
fn ignored_input_is_mentioned() {
    let others = format!(
        "{}\n---\n{{kind: Service, metadata: {{name: s}}}}",
        pod(1).replace("pool: ci", "pool: cd")
    );
    let folder =
        Folder::with(&[("groups.yaml", GROUPS), ("nodes.yaml", DUMP), ("others.yaml", &others)]);
    let finished = folder.run("decide --config groups.yaml -f nodes.yaml -f others.yaml -o json");
    assert_eq!(finished.json()["unclaimed_pods"], json!(["default/p"]));
    assert!(finished.stderr.contains("Service (1)"));
}

#[test]
fn a_label_that_matches_no_node_gets_a_warning() {
    let stderr = |groups: &str| {
        let folder = Folder::with(&[("groups.yaml", groups)]);
        let finished = folder.pipe("decide --config groups.yaml -f -", DUMP);
        assert_eq!(finished.status, 0);
        finished.stderr
    };
    assert_eq!(stderr(GROUPS), "");
    let value = stderr(&GROUPS.replace("label_value: ci", "label_value: CI"));
    assert!(
        value.contains(r#""pool=CI" matches no node"#) && value.contains(r#"have "ci""#),
        "{value}"
    );
    let key = stderr(&GROUPS.replace("label_key: pool", "label_key: pools"));
    assert!(key.contains(r#"did you mean "pool"?"#), "{key}");
}
