use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::kit::*;

/// Rebuilds the scheduler's message from the JSON, with the recorder's marker for nodes that fit.
fn tally(output: &Value) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    let reasons = output["rejected"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|reasons| reasons.as_array().unwrap());
    let passing = output["fits"].as_array().unwrap().iter().map(|_| "node(s) fit");
    reasons
        .map(|reason| reason.as_str().unwrap())
        .chain(passing)
        .for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut items: Vec<String> =
        counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    items.sort();
    items.join(", ")
}

fn check_recorded(file: &str, count: usize) {
    let cases = cases(file);
    assert_eq!(cases.len(), count);
    for case in cases {
        let name = &case["name"];
        let recorded = case["message"].as_str().unwrap();
        let folder = Folder::with(&[(
            "dump.json",
            &json!({"kind": "List", "items": case["objects"]}).to_string(),
        )]);
        let output = folder
            .run(&format!("fit {} -f dump.json -o json", case["pod"].as_str().unwrap()))
            .json();
        let message = output["message"].as_str().unwrap();
        assert_eq!(output["fits"], case["fits"], "{name}: {message}");
        match recorded.split_once(" nodes are available: ") {
            Some((_, counted)) if counted.starts_with(|c: char| c.is_ascii_digit()) => {
                assert_eq!(format!("{}.", tally(&output)), counted, "{name}");
                assert!(
                    counted.contains("node(s) fit") || message == recorded,
                    "{name}: {message}"
                );
            }
            // Ebbtide words the cause of a failed translation differently.
            None if recorded.contains("converting volume")
                || recorded.contains("could not translate") =>
            {
                assert_eq!(
                    Vec::from_iter(message.split(": ").take(2)),
                    Vec::from_iter(recorded.split(": ").take(2)),
                    "{name}"
                );
            }
            _ => assert_eq!(message, recorded, "{name}"),
        }
    }
}

#[test]
fn recorded_verdicts_agree_in_nodes_and_reason_counts() {
    check_recorded("placement.jsonl", 302);
}

#[test]
fn more_recorded_verdicts_agree_in_nodes_and_reason_counts() {
    check_recorded("placement-more.jsonl", 255);
}

const NODES: &str = "
- {kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 8, memory: 8Gi}}}
- {kind: Node, metadata: {name: b}, status: {allocatable: {cpu: 8, memory: 8Gi}}}
- {kind: Node, metadata: {name: small}, status: {allocatable: {cpu: 500m, memory: 8Gi}}}
- {kind: Pod, metadata: {name: old}, spec: {nodeName: a, volumes: [{persistentVolumeClaim: {claimName: old}}]}}
- kind: Pod
  metadata: {name: new}
  spec:
    containers: [{resources: {requests: {cpu: 1}}}]
    volumes: [{persistentVolumeClaim: {claimName: new}}]
";
const STORAGE: &str = "
- {kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}
- {kind: CSINode, metadata: {name: a}, spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 1}}]}}
- {kind: CSINode, metadata: {name: b}, spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 3}}]}}
- {kind: PersistentVolumeClaim, metadata: {name: old}, spec: {storageClassName: gp3, accessModes: [ReadWriteOnce]}}
- {kind: PersistentVolumeClaim, metadata: {name: new}, spec: {storageClassName: gp3, accessModes: [ReadWriteOnce]}}
";

fn folder() -> Folder {
    Folder::with(&[("nodes.yaml", NODES), ("storage.yaml", STORAGE)])
}

#[test]
fn the_text_sums_up_and_then_gives_each_nodes_numbers() {
    let finished = folder().run("fit default/new -f nodes.yaml -f storage.yaml");
    let expected = "\
default/new: 1/3 nodes are available: 1 Insufficient cpu, 1 node(s) exceed max volume count.

  a      1 of 1 ebs.csi.aws.com volumes, and the pod adds 1
  b      fits; free capacity for 3 like it
  small  0 of 0.5 cpu requested, and the pod asks for 1

Copies that would fit now: 3
";
    assert_eq!((finished.stdout.as_str(), finished.stderr.as_str()), (expected, ""));
}

#[test]
fn a_dump_without_storage_gets_the_verdict_and_a_warning() {
    let finished = folder().run("fit default/new -f nodes.yaml -o json");
    assert_eq!(
        finished.json()["rejected"]["b"],
        json!(["persistentvolumeclaim \"new\" not found"])
    );
    assert!(
        finished
            .stderr
            .contains("kubectl get nodes,pods,namespaces,pvc,pv,storageclasses,csinodes")
    );
}

#[test]
fn a_bound_pod_fits_only_its_own_node_unless_unbound() {
    let held = folder().run("fit old -f nodes.yaml -f storage.yaml -o json").json();
    assert_eq!(
        (&held["fits"], &held["rejected"]["b"]),
        (&json!(["a"]), &json!(["node(s) didn't match the requested node name"]))
    );
    let free = folder().run("fit old -f nodes.yaml -f storage.yaml --unbind -o json").json();
    assert_eq!(free["fits"], json!(["a", "b", "small"]));
}

#[test]
fn what_is_not_modelled_is_flagged() {
    let pod = "{kind: Pod, metadata: {name: p}, spec: {schedulerName: volcano, resourceClaims: [{name: gpu}]}}";
    let output = folder().pipe("fit p -f nodes.yaml -f - -o json", pod).json();
    assert_eq!(output["not_modelled"], json!(["resourceClaims", "schedulerName"]));
}

#[test]
fn a_pod_that_is_not_in_the_dump_exits_2() {
    folder()
        .run("fit shop/new -f nodes.yaml")
        .assert_refused("is not in the dump; did you mean default/new?");
}

#[test]
fn decide_warns_when_starvation_cannot_see_the_claims() {
    let folder = folder();
    folder.write("groups.yaml", GROUPS.as_bytes());
    assert!(
        folder
            .run("decide --config groups.yaml -f nodes.yaml")
            .stderr
            .contains("has no storage objects")
    );
    let whole = folder.run("decide --config groups.yaml -f nodes.yaml -f storage.yaml");
    assert!(whole.status == 0 && !whole.stderr.contains("storage"), "{}", whole.stderr);
}

#[test]
fn a_running_pod_fits_its_own_full_node_and_its_volume_is_nobody_elses() {
    let bound = "
- {kind: PersistentVolumeClaim, metadata: {name: old}, spec: {volumeName: v}}
- {kind: PersistentVolume, metadata: {name: v},
   spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], csi: {driver: ebs.csi.aws.com, volumeHandle: h}}}
- {kind: VolumeAttachment, metadata: {name: va}, spec: {nodeName: a, attacher: ebs.csi.aws.com, source: {persistentVolumeName: v}}}
- {kind: StorageClass, metadata: {name: gp3}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}";
    let fits = |pod| {
        folder()
            .pipe(&format!("fit {pod} -f nodes.yaml -f storage.yaml -f - -o json"), bound)
            .json()["fits"]
            .clone()
    };
    assert_eq!((fits("old"), fits("new")), (json!(["a"]), json!([])));
}

#[test]
fn a_nominated_pod_reserves_capacity_against_equal_or_lower_priority() {
    let fits = |priority: i32| {
        let nominee = format!(
            "{{kind: Pod, metadata: {{name: n}}, status: {{nominatedNodeName: b}},
              spec: {{priority: {priority}, containers: [{{resources: {{requests: {{cpu: 8}}}}}}]}}}}"
        );
        folder().pipe("fit new -f nodes.yaml -f storage.yaml -f - -o json", &nominee).json()["fits"]
            .clone()
    };
    assert_eq!((fits(0), fits(-1)), (json!([]), json!(["b"])));
}

#[test]
fn copies_share_a_claim_that_nodes_can_share() {
    let folder = folder();
    folder.write(
        "storage.yaml",
        STORAGE
            .replace("ReadWriteOnce", "ReadWriteMany")
            .replace("count: 1", "count: 2")
            .as_bytes(),
    );
    assert_eq!(
        folder.run("fit new -f nodes.yaml -f storage.yaml -o json").json()["copies"]["by_node"],
        json!({"a": 8, "b": 8})
    );
}

fn workload(kind: &str, spec: &str) -> String {
    format!(
        "{{kind: {kind}, metadata: {{name: web, namespace: shop}}, spec: {{{spec} template: {{spec: {{containers: [{{resources: {{requests: {{cpu: 3}}}}}}]}}}}}}}}"
    )
}

#[test]
fn a_workload_is_checked_by_its_next_pod() {
    let claims = "volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: gp3, accessModes: [ReadWriteOnce]}}],";
    for (kind, spec, name, fits, copies) in [
        ("Deployment", "replicas: 5,", "deployment/shop/web", json!(["a", "b"]), 4),
        ("Deployment", "", "deployment.apps/shop/web", json!(["a", "b"]), 4),
        ("ReplicaSet", "", "rs/shop/web", json!(["a", "b"]), 4),
        ("Job", "", "shop/web", json!(["a", "b"]), 4),
        ("StatefulSet", claims, "sts/shop/web", json!(["b"]), 2),
        ("DaemonSet", "", "daemonsets/shop/web", json!(["a", "b"]), 2),
    ] {
        let command = format!("fit {name} -f nodes.yaml -f storage.yaml -f - -o json");
        let finished = folder().pipe(&command, &workload(kind, spec));
        let output = finished.json();
        assert_eq!(
            (&output["fits"], &output["copies"]["count"]),
            (&fits, &json!(copies)),
            "{name}"
        );
        assert_eq!((&output["workload"]["kind"], &*finished.stderr), (&json!(kind), ""));
    }
}

#[test]
fn a_workloads_text_says_whether_its_other_replicas_fit() {
    let running = "{kind: Pod, metadata: {name: web-5d-x, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d, controller: true}]}, spec: {nodeName: a}}";
    let objects = format!("[{}, {running}]", workload("Deployment", "replicas: 6,"));
    let text = folder().pipe("fit shop/web -f nodes.yaml -f -", &objects).stdout;
    assert!(
        text.ends_with("Pods wanted: 6; with a node: 1. Of the other 5, 4 would fit.\n"),
        "{text}"
    );
    folder()
        .pipe("fit deploy/web -f nodes.yaml -f -", &objects)
        .assert_refused("did you mean deployment/shop/web?");
}
