//! The output of `explain`, which must make sense to a reader who does not know Ebbtide's codes.

use crate::kit::*;

const THRESHOLDS: &str = "taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40,
       scale_up_threshold_percent: 90, slow_node_removal_rate: 1, fast_node_removal_rate: 1, scale_up_cool_down_period: 2m,
       soft_delete_grace_period: 1m, hard_delete_grace_period: 10m";
const PACKING: &str = "policy: packing";

/// Two nodes of 8 CPUs in the group `a`.
fn one_group(policy: &str, rest: &str) -> String {
    format!(
        "
version: 1
duration: 1h
config:
  node_groups:
    - {{name: a, label_key: pool, label_value: a, cloud_provider_group_name: a, min_nodes: 1, max_nodes: 5, {policy}}}
machines: {{a: {{initial: 2, boot_time: 1m, allocatable: {{cpu: 8, memory: 32Gi}}}}}}
{rest}"
    )
}

/// A replica of one CPU that is running on `node`.
fn replica(name: &str, node: &str, spec: &str) -> String {
    format!(
        "
  - kind: Pod
    metadata: {{name: {name}, labels: {{app: web}}, ownerReferences: [{{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}}]}}
    spec: {{nodeName: {node}, nodeSelector: {{pool: a}}, containers: [{{resources: {{requests: {{cpu: 1}}}}}}], {spec}}}"
    )
}

fn recorded(scenario: &str) -> Folder {
    let folder = Folder::with(&[("s.yaml", scenario)]);
    let finished = folder.run("simulate s.yaml --record r");
    assert_eq!(finished.status, 0, "{}", finished.stderr);
    folder
}

fn explained(folder: &Folder, subject: &str) -> String {
    let finished = folder.run(&format!("explain {subject} --journal r"));
    assert_eq!(finished.status, 0, "{}", finished.stderr);
    finished.stdout
}

#[test]
fn a_pods_history_has_only_its_own_group_and_no_reason_code() {
    let group = |name: &str| {
        format!(
            "{{name: {name}, label_key: pool, label_value: {name}, cloud_provider_group_name: {name}, max_nodes: 1, policy: packing}}"
        )
    };
    for selector in ["node_selector: {pool: ci},", ""] {
        let folder = recorded(&format!(
            "
version: 1
config: {{node_groups: [{}, {}, {}]}}
machines:
  ci: {{boot_time: 2m, allocatable: {{cpu: 4, memory: 8Gi}}}}
  gpu: {{boot_time: 20m, allocatable: {{cpu: 4, memory: 8Gi}}, taints: [{{key: gpu, effect: NoSchedule}}]}}
  tiny: {{allocatable: {{cpu: 1, memory: 8Gi}}}}
workloads:
  - {{name: job, {selector} generate: {{bursts: [{{jobs: 1}}, {{at: 5m, jobs: 1}}], duration: 10m, cpu: 4}}}}
  - {{name: lint, {selector} generate: {{bursts: [{{at: 6m, jobs: 1}}], duration: 1m, cpu: 1}}}}
  - {{name: train, node_selector: {{pool: gpu}}, tolerations: [{{key: gpu, operator: Exists}}], generate: {{bursts: [{{jobs: 2}}], duration: 1m, cpu: 4}}}}",
            group("ci"),
            group("gpu"),
            group("tiny")
        ));
        let text = explained(&folder, "pod job-2");
        assert!(text.contains("while group ci was at its maximum size"), "{text}");
        for stray in ["group gpu", "group tiny", "_", "launching"] {
            assert!(!text.contains(stray), "{stray} in {text}");
        }
    }
}

#[test]
fn an_evicted_pods_history_says_when_and_why() {
    let pods = [replica("p", "a-1", ""), replica("q", "a-2", "")].concat();
    let folder = recorded(&one_group(THRESHOLDS, &format!("cluster:{pods}")));
    let both = ["pod p", "pod q"].map(|pod| explained(&folder, pod)).concat();
    assert_eq!(both.matches("was evicted at 2026-03-02T00:1").count(), 1, "{both}");
    assert!(both.contains("in the drain of node a-") && both.contains("hard grace"), "{both}");
}

#[test]
fn a_pod_that_someone_else_deleted_shows_what_happened_to_its_node() {
    let urgent = "apply: {kind: Pod, metadata: {name: urgent}, spec: {priority: 9, nodeSelector: {kubernetes.io/hostname: a-1}, containers: [{resources: {requests: {cpu: 8}}}]}}";
    for (change, cause) in [
        ("notice: {node: a-1, within: 2m}", "while node a-1 had a preemption notice"),
        ("delete: node/a-1", "when its node a-1 was lost or removed"),
        (urgent, "when pod default/urgent preempted pods on node a-1"),
    ] {
        let pod = replica("p", "a-1", "");
        let rest =
            format!("kubelet: {{stop_time: 5s}}\ntimeline: [{{at: 10s, {change}}}]\ncluster:{pod}");
        let text = explained(&recorded(&one_group(PACKING, &rest)), "pod p --at 3m");
        assert!(text.contains("ed at 2026-03-02T00:0") && text.contains(cause), "{text}");
    }
}

#[test]
fn a_kept_node_names_the_pod_and_the_constraint() {
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
    let pods = [replica("p", "a-1", apart), replica("q", "a-2", apart)].concat();
    for policy in [THRESHOLDS, PACKING] {
        let folder = recorded(&one_group(policy, &format!("cluster:{pods}")));
        let both = ["node a-1", "node a-2"].map(|node| explained(&folder, node)).concat();
        assert!(
            ["p", "q"].iter().any(|pod| both.contains(&format!(
                "  Pod default/{pod} fits no other node:\n    1 node(s) didn't match pod anti-affinity rules (a-"
            ))),
            "{both}"
        );
    }
}

#[test]
fn a_node_that_no_scan_tried_to_empty_names_the_pod_that_lacks_cpu_elsewhere() {
    let pods = [replica("p", "a-1", ""), replica("q", "a-2", "")].concat();
    let large = format!("cluster:{}", pods.replace("cpu: 1", "cpu: 6"));
    for policy in [THRESHOLDS, PACKING] {
        let text = explained(&recorded(&one_group(policy, &large)), "node a-1");
        let constraint = "Pod default/p fits no other node:\n    1 Insufficient cpu (a-2";
        assert!(text.contains(constraint), "{text}");
        assert_eq!(text.contains("the oldest node first"), policy == THRESHOLDS, "{text}");
    }
    let small = recorded(&one_group(THRESHOLDS, &format!("cluster:{pods}")));
    let text = explained(&small, "node a-1 --at 1m");
    assert!(!text.contains("fits no other node"), "{text}");
}

/// Gangs whose pods each need a node, in a group of at most five.
fn gangs(rest: &str) -> Folder {
    let workloads = "
workloads:
  - {name: first, generate: {bursts: [{jobs: 1}], duration: 20m, cpu: 6, pods: 4}}
  - {name: second, generate: {bursts: [{at: 20s, jobs: 1}], duration: 5m, cpu: 6, pods: 5}}";
    let scenario = one_group(PACKING, &format!("{rest}{workloads}"));
    recorded(&scenario.replace("boot_time: 1m", "boot_time: 3m"))
}

#[test]
fn a_gangs_pod_waits_for_the_whole_gang_and_shows_only_that_gangs_holds() {
    let folder = gangs("");
    let text = explained(&folder, "pod first-1-1 --at 2m");
    assert!(text.contains("one of the 4 pods of gang default/first-1."), "{text}");
    assert!(text.contains("all its 4 pods to fit, and the nodes have capacity for 2."), "{text}");
    for stray in ["maximum", "second", "nodes are available."] {
        assert!(!text.contains(stray), "{stray} in {text}");
    }
    let text = explained(&folder, "pod second-1-3 --at 2m");
    assert!(text.contains("not all of gang default/second-1 can have a node"), "{text}");
    assert!(text.contains("while no group could launch a node for it"), "{text}");
    assert!(!text.contains("first-1"), "{text}");
    let text = explained(&folder, "pod first-1-1");
    assert!(text.contains("It is gone.") && !text.contains("does not run on"), "{text}");
}

#[test]
fn a_gangs_pod_shows_the_eviction_of_another_member() {
    for (change, cause) in [
        ("notice: {node: a-1, within: 30s}", "while node a-1 had a preemption notice"),
        ("delete: node/a-1", "when its node a-1 was lost or removed"),
    ] {
        let folder = gangs(&format!("timeline: [{{at: 10m, {change}}}]"));
        let texts =
            [0, 1, 2, 3].map(|at| explained(&folder, &format!("pod first-1-{at} --at 15m")));
        let (evicted, partners): (Vec<_>, Vec<_>) =
            texts.iter().partition(|text| text.contains("bound to a-1\n"));
        assert_eq!(evicted.len(), 1, "{texts:#?}");
        assert!(!evicted[0].contains("does not run on"), "{texts:#?}");
        for text in partners {
            let line = text.lines().find(|line| line.contains(cause)).unwrap_or_default();
            assert!(line.contains("Pod default/first-1-") && line.contains("of gang"), "{text}");
        }
    }
}

#[test]
fn what_a_group_has_learned_is_shown_with_the_numbers_that_keep_a_node() {
    let folder = recorded(
        "
version: 1
duration: 58m
config:
  node_groups:
    - {name: a, label_key: pool, label_value: a, cloud_provider_group_name: a, max_nodes: 5,
       policy: packing, mean_wait_target: 20s}
machines: {a: {boot_time: 1m, allocatable: {cpu: 8, memory: 32Gi}}}
workloads: [{generate: {bursts: [{at: 0s, every: 5m, jobs: 1}], until: 1h, duration: 1m, cpu: 1}}]",
    );
    let kept = "a pod came within that time in 11 of the last 11 idle periods";
    for text in [explained(&folder, "group a"), folder.run("status --journal r").stdout] {
        for part in ["(target 20s); boot time 1m;", "empty nodes are kept 10m", kept] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
    }
    let node = explained(&folder, "node a-2");
    assert!(node.contains("the empty node is kept 10m: a pod came within that time in"), "{node}");
    let status = folder.run("status --journal r -o json").stdout;
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    let learned = &status["groups"][0]["learned"];
    let keys = ["mean_wait_target_ms", "boot_time_ms", "remove_empty_after_ms"];
    assert_eq!(keys.map(|key| learned[key].as_i64()), [20_000, 60_000, 600_000].map(Some));
}
