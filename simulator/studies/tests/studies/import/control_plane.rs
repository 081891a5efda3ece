use serde_json::{Value, json};

use crate::import::kit::*;

fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

fn control_plane() -> Value {
    node("cp", "", labelled("node-role.kubernetes.io/control-plane", ""))
}

#[test]
fn the_control_plane_is_left_out_with_its_static_pods_however_it_is_marked() {
    let taint = json!({"key": "node-role.kubernetes.io/master", "effect": "NoSchedule"});
    for (mark, static_pod) in [
        (labelled("node-role.kubernetes.io/control-plane", ""), "kube-vip-cp"),
        (labelled("node-role.kubernetes.io/master", "true"), "kube-vip-cp"),
        (labelled("kubernetes.io/role", "master"), "kube-vip-cp"),
        (json!({"spec": {"taints": [taint]}}), "kube-vip-cp"),
        (json!({}), "kube-apiserver-cp"),
    ] {
        let found = import_dump(&[
            node("cp", "", mark),
            node("w1", "", json!({})),
            pod(static_pod, "cp", "Node", "2", json!({})),
            pod("app-1", "w1", "ReplicaSet", "3", json!({})),
        ]);
        assert!(!found.all_text().contains(static_pod));
        assert_eq!(found.report.total.node_hours, 24.0);
        assert_eq!(found.report.longest_service_wait_seconds, 0.0);
    }
}

#[test]
fn control_plane_pods_are_left_out_and_ordinary_ones_move() {
    let own = json!({"spec": {"nodeSelector": {"node-role.kubernetes.io/control-plane": ""}}});
    let deployment =
        json!({"kind": "Deployment", "metadata": {"name": "dns"}, "spec": {"template": own}});
    let found = import_dump(&[
        control_plane(),
        node("w1", "", json!({})),
        deployment,
        pod("dns-1", "cp", "ReplicaSet", "100m", own),
        pod("app-1", "cp", "ReplicaSet", "3", json!({})),
        pod("app-2", "w1", "ReplicaSet", "3", json!({})),
    ]);
    assert!(!found.all_text().contains("dns"));
    assert_eq!(found.report.total.peak_nodes, 2);
    assert!(found.report.longest_service_wait_seconds < 180.0);
}

#[test]
fn a_control_plane_node_stays_for_pods_that_no_other_node_can_run() {
    let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "cp"}}});
    let alone = [
        control_plane(),
        pod("etcd-cp", "cp", "Node", "1", json!({})),
        pod("app-1", "cp", "ReplicaSet", "3", pinned),
    ];
    for workers in [vec![], vec![node("w1", "", json!({}))]] {
        let found = import_dump(&[&alone[..], &workers].concat());
        let cluster = found.file("cluster.yaml");
        assert!(cluster.contains("nodeName: cp") && cluster.contains("allocatable: {cpu: 3,"));
        assert!(!cluster.contains("etcd"));
        assert_eq!(found.report.longest_service_wait_seconds, 0.0);
    }
}
