//! What a template does not say may be there, and one node's quirks are not its group's.

use ebbtide_engine::model::Node;

use crate::stage::*;
use crate::story::*;

const DESCRIBED: &str = "policy: packing, template: {allocatable: {cpu: 10, memory: 100Gi}}";

fn wanting(name: &str, requests: &str, spec: &str) -> ebbtide_engine::model::Pod {
    pod_with(name, "", &format!("{}, {spec}", container(requests)))
}

/// Its nodes are full.
fn busy(nodes: impl IntoIterator<Item = Node>) -> Stage {
    let nodes = Vec::from_iter(nodes);
    let pods = nodes.iter().map(|node| pod(&format!("on-{}", node.name), "cpu: 7", &node.name));
    let pods = Vec::from_iter(pods);
    let mut stage = Stage::new(Story::new("policy: packing", nodes).pods(pods));
    stage.pass("1s");
    stage
}

fn launches(log: Vec<String>) -> Vec<String> {
    log.into_iter().filter_map(|line| Some(line.split_once(" scale ")?.1.to_owned())).collect()
}

#[test]
fn one_node_is_launched_for_what_a_description_leaves_out_and_no_more_if_it_lacks_that() {
    for (requests, spec) in [
        ("cpu: 9", "nodeSelector: {kubernetes.io/arch: arm64}"),
        ("cpu: 9", "nodeSelector: {kubernetes.io/os: windows}"),
        ("cpu: 9, ephemeral-storage: 1Gi", ""),
        ("cpu: 9, nvidia.com/gpu: 1", ""),
        (
            "cpu: 9",
            "topologySpreadConstraints: [{maxSkew: 1, topologyKey: rack, whenUnsatisfiable: DoNotSchedule}]",
        ),
    ] {
        let mut stage = Stage::new(Story::with_nodes(DESCRIBED, 0));
        (0..3).for_each(|number| stage.add(wanting(&format!("p{number}"), requests, spec)));
        assert_eq!(launches(stage.pass("2m")), ["0..1"], "{requests} {spec}");
        stage.join(node("n1", "0s"));
        assert_eq!(launches(stage.pass("6h")), NOTHING, "{requests} {spec}");
    }
}

#[test]
fn what_a_description_does_say_rules_a_pod_out() {
    let volume = "{kind: PersistentVolume, metadata: {name: v}, spec: {csi: {driver: ebs.csi.aws.com, volumeHandle: v},
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.ebs.csi.aws.com/zone, operator: In, values: [c]}]}]}}}}
---
{kind: PersistentVolumeClaim, metadata: {name: v}, spec: {volumeName: v}, status: {phase: Bound}}";
    let launched = |zones: &str, requests: &str, spec: &str| {
        let mut stage = Stage::new(Story::with_nodes(&format!("{DESCRIBED}, zones: [{zones}]"), 0));
        stage.apply(volume);
        stage.add(wanting("p", requests, spec));
        launches(stage.pass("2m")).len()
    };
    let claim = "volumes: [{name: v, persistentVolumeClaim: {claimName: v}}]";
    assert_eq!([launched("a", "cpu: 1", claim), launched("c", "cpu: 1", claim)], [0, 1]);
    assert_eq!(launched("a", "cpu: 11", ""), 0);
    assert_eq!(launched("a", "cpu: 1", "nodeSelector: {pool: other}"), 0);
}

#[test]
fn a_node_is_launching_until_a_resource_that_pods_need_has_appeared() {
    let mut old = node("old", "9h");
    old.allocatable.set("example.com/fuse", 1);
    let mut stage = busy([old]);
    stage.add(pod("p", "cpu: 5, example.com/fuse: 1", ""));
    assert_eq!(launches(stage.pass("1m")), ["1..2"]);
    stage.join(node("new", "0s"));
    assert_eq!(launches(stage.pass("5m")), NOTHING);
    assert!(stage.why("not_yet_usable").ends_with("example.com/fuse"));
    // It never does, so it was the old node's own.
    assert_eq!(launches(stage.pass("6h")), NOTHING);
}

#[test]
fn a_resource_that_appears_late_on_the_first_node_is_learned() {
    let settings = format!("{DESCRIBED}, remove_empty_after: 30s");
    let mut stage = Stage::new(Story::with_nodes(&settings, 0));
    (0..3).for_each(|number| stage.add(pod(&format!("p{number}"), "example.com/fuse: 1", "")));
    stage.pass("1m");
    stage.join(node("n1", "0s"));
    assert_eq!(stage.pass("5m"), NOTHING);
    stage.edit("n1", |node| node.allocatable.set("example.com/fuse", 1));
    assert_eq!(launches(stage.pass("10s")), ["1..3"]);
}

#[test]
fn a_daemon_that_selects_one_node_is_no_overhead_on_the_next() {
    for selector in ["kubernetes.io/hostname: n1", "gateway: 'true'"] {
        let mut gateway = node("n1", "9h");
        gateway.labels.set("kubernetes.io/hostname", "n1");
        gateway.labels.set("gateway", "true");
        let mut stage = busy([gateway]);
        let spec = format!("nodeName: n1, nodeSelector: {{{selector}}}, {}", container("cpu: 3"));
        stage.add(pod_with("gw", "ownerReferences: [{kind: DaemonSet, name: gw}]", &spec));
        stage.add(pod("p", "cpu: 9", ""));
        assert_eq!(launches(stage.pass("1m")), ["1..2"], "{selector}");
    }
}

#[test]
fn storage_capacity_that_is_published_node_by_node_is_awaited_and_not_taken_for_none() {
    let mut old = node("old", "9h");
    old.labels.set("topolvm.io/node", "old");
    let mut stage = busy([old]);
    stage.apply(
        "{kind: CSIDriver, metadata: {name: lvm}, spec: {storageCapacity: true}}
---
{kind: StorageClass, metadata: {name: lvm}, provisioner: lvm, volumeBindingMode: WaitForFirstConsumer}
---
{kind: CSIStorageCapacity, metadata: {name: old}, storageClassName: lvm, capacity: 1Gi, nodeTopology: {matchLabels: {topolvm.io/node: old}}}
---
{kind: PersistentVolumeClaim, metadata: {name: v}, spec: {storageClassName: lvm, resources: {requests: {storage: 9Gi}}}}",
    );
    stage.add(wanting(
        "p",
        "cpu: 1",
        "volumes: [{name: v, persistentVolumeClaim: {claimName: v}}]",
    ));
    assert_eq!(launches(stage.pass("1m")), ["1..2"]);
    stage.join(node("new", "0s"));
    assert_eq!(launches(stage.pass("5m")), NOTHING);
    assert!(stage.why("not_yet_usable").ends_with("the storage capacity of class lvm"));
}

#[test]
fn a_taint_that_a_description_omits_is_learned_and_fails_no_node() {
    let with_a_node = |spec: &str| {
        let mut stage = Stage::new(Story::with_nodes(DESCRIBED, 0));
        stage.add(wanting("p", "cpu: 1", spec));
        stage.pass("1m");
        stage.join(tainted(node("n1", "0s"), "dedicated", "ci"));
        stage
    };
    let mut stage = with_a_node("tolerations: [{key: dedicated, operator: Exists}]");
    stage.pass("1m");
    assert!(stage.why("not_yet_usable").starts_with("no decision"));

    // On one node it may have been a person's, so a second is launched.
    let mut stage = with_a_node("");
    assert_eq!(launches(stage.pass("17m")), ["1..2"]);
    stage.join(tainted(node("n2", "0s"), "dedicated", "ci"));
    assert_eq!(launches(stage.pass("6h")), NOTHING);
    assert!(stage.why("never_usable").starts_with("no decision"));
}

#[test]
fn the_taint_of_an_only_node_that_was_there_before_us_rules_no_pod_out() {
    let mut stage = busy([tainted(node("n1", "9h"), "debug", "")]);
    stage.add(pod("p", "cpu: 1", ""));
    assert_eq!(launches(stage.pass("1m")), ["1..2"]);
}
