//! A pod that runs in a dump can run in the scenario.

use serde_json::{Value, json};

use crate::import::kit::*;
use crate::import::*;

#[test]
fn a_job_runs_again_after_the_odd_node_that_it_needed_is_gone() {
    let selects = |key: &str, value: &str| json!({"spec": {"nodeSelector": {key: value}}});
    let disk = |kind: &str| json!({"metadata": {"labels": {"disk": kind}}});
    let fpga =
        json!({"spec": {"containers": [{"resources": {"requests": {"example.com/fpga": 1}}}]}});
    let late = json!({"metadata": {"creationTimestamp": "2026-03-01T05:00:00Z"}});
    let found = import_dump(&[
        node("large", "ci", json!({"status": {"allocatable": {"cpu": 32}}})),
        node("fpga", "ci", json!({"status": {"allocatable": {"example.com/fpga": 1}}})),
        node("ssd", "ci", disk("ssd")),
        node("hdd", "ci", disk("hdd")),
        finished("first", "hdd", "1", json!({})),
        finished("a", "large", "30", late.clone()),
        finished("b", "fpga", "1", merged(late.clone(), fpga)),
        finished("c", "ssd", "1", merged(late.clone(), selects("disk", "ssd"))),
        finished("d", "hdd", "1", merged(late.clone(), selects("disk", "hdd"))),
        finished("e", "ssd", "1", merged(late, selects("kubernetes.io/hostname", "ssd"))),
    ]);
    assert_eq!(found.report.total.jobs.completed, 6, "{}", found.all_text());
    assert!(found.report.total.nodes_removed >= 4);
}

/// The longest wait of a service, once the node `a` is taken away.
fn wait_after_a_loss(items: &[Value]) -> f64 {
    let lost = import_dump(items).with(&["timeline=[{at: 1h, notice: {node: a, within: 2m}}]"]);
    assert_eq!(lost.total.disruptions.nodes_lost + lost.total.nodes_removed, 1);
    lost.longest_service_wait_seconds
}

#[test]
fn what_one_node_runs_as_a_daemon_is_not_given_to_the_others() {
    for owner in ["DaemonSet", "Node"] {
        let wait = wait_after_a_loss(&[
            node("a", "ci", json!({})),
            node("b", "ci", json!({})),
            node("c", "ci", json!({})),
            pod("app-1", "a", "ReplicaSet", "3", json!({})),
            pod("app-2", "b", "ReplicaSet", "3", json!({})),
            pod("app-3", "c", "ReplicaSet", "2", json!({})),
            pod("proxy-c", "c", owner, "2", json!({"spec": {"priority": 1000}})),
        ]);
        assert!(wait < 180.0, "{owner}: {wait}");
    }
}

#[test]
fn a_static_pod_of_every_node_takes_capacity_on_new_ones() {
    let found = import_dump(&[
        node("a", "ci", json!({})),
        node("b", "ci", json!({})),
        pod("kube-proxy-a", "a", "Node", "1", json!({})),
        pod("kube-proxy-b", "b", "Node", "1", json!({})),
    ]);
    let jobs = "workloads=[{generate: {bursts: [{at: 2h, jobs: 12}], duration: 1h, cpu: 1}}]";
    assert_eq!(found.with(&[jobs]).total.peak_nodes, 4);
}

#[test]
fn a_volume_that_the_dump_does_not_describe_strands_no_pod() {
    let mounts = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    let claim =
        |spec| json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    for storage in [
        vec![],
        vec![claim(json!({"storageClassName": "gp3"}))],
        vec![claim(json!({"storageClassName": "gp3", "volumeName": "pv-1"}))],
    ] {
        let cluster =
            [node("a", "ci", json!({})), pod("db-0", "a", "StatefulSet", "3", mounts.clone())];
        assert!(wait_after_a_loss(&[&cluster[..], &storage].concat()) < 180.0, "{storage:?}");
    }
}

#[test]
fn pods_with_no_nodes_run_on_a_machine_that_holds_them_beside_their_daemons() {
    let dump = list(&[
        pod("app-1", "a", "ReplicaSet", "16", json!({"spec": {"nodeSelector": {"disk": "ssd"}}})),
        pod("agent-a", "a", "DaemonSet", "1", json!({})),
    ]);
    let files = [("dump.json", &*dump), ("jobs.csv", "submit,duration,cpu\n0,3600,1")];
    let found = outcome(&files, |_| ()).unwrap();
    assert!(found.report.longest_service_wait_seconds < 180.0, "{}", found.all_text());
    assert!(found.file("cluster.yaml").contains("kind: DaemonSet"));
}

#[test]
fn objects_keep_their_age_when_the_jobs_are_of_another_time() {
    let held = json!({
        "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "3h"}},
        "status": {"startTime": CREATED},
    });
    let dump = list(&[node("a", "ci", json!({})), pod("app-1", "a", "ReplicaSet", "1", held)]);
    let jobs = "submit,duration,cpu\n2025-01-01T00:00:00Z,60,1";
    let cluster =
        outcome(&[("dump.json", &dump), ("jobs.csv", jobs)], |_| ()).unwrap().file("cluster.yaml");
    assert!(cluster.contains("2025-01-01T00:00:00Z") && !cluster.contains("2026"), "{cluster}");
}

#[test]
fn a_job_of_no_controller_blocks_a_drain_and_is_not_retried() {
    let mut job = finished("runner", "a", "1", json!({}));
    job["metadata"]["ownerReferences"] = json!([]);
    let scenario = import_dump(&[node("a", "ci", json!({})), job]).file("scenario.yaml");
    assert!(
        scenario.contains("retries: 0") && scenario.contains(r#"safe-to-evict: "false""#),
        "{scenario}"
    );
}

#[test]
fn the_pods_of_a_large_cluster_hold_their_nodes_from_a_file_of_their_own() {
    let nodes = (0..11).map(|number| node(&format!("n{number}"), "ci", json!({})));
    let pods = (0..1001).map(|number| {
        pod(&format!("p{number}"), &format!("n{}", number % 11), "", "1m", json!({}))
    });
    let found = import_dump(&Vec::from_iter(nodes.chain(pods)));
    assert_eq!(found.file("pods.jsonl").lines().count(), 1001);
    assert_eq!(found.report.total.node_hours, 11.0 * 24.0);
}

#[test]
fn a_job_runs_again_after_its_group_has_scaled_to_zero() {
    let selects = |pool: &str| json!({"spec": {"nodeSelector": {"pool": pool}}});
    let gpu = json!({"spec": {"containers": [{"resources": {"requests": {"nvidia.com/gpu": 1}}}]}});
    let dump = list(&[
        node("a", "ci", json!({})),
        finished("train", "gone-1", "1", merged(selects("gpu"), gpu)),
        finished("large", "gone-2", "12", selects("ci")),
        finished("larger", "gone-3", "40", json!({})),
        finished("pinned", "gone-4", "1", json!({"spec": {"nodeSelector": {"disk": "ssd"}}})),
    ]);
    let both = config(&[packing("ci"), packing("gpu")]);
    let one = config(&[packing("ci")]);
    let with = |config: &str, group: Option<&str>| {
        let files = [("dump.json", &*dump), ("groups.yaml", config)];
        outcome(&files, |request| request.group = group.map(String::from))
    };
    let question = with(&one, None).err().unwrap();
    assert!(question.contains("pool=gpu") && question.contains("--group NAME"), "{question}");
    for found in
        [outcome(&[("dump.json", &dump)], |_| ()), with(&both, None), with(&one, Some("ci"))]
    {
        let found = found.unwrap();
        assert_eq!(found.report.total.jobs.completed, 4, "{}", found.all_text());
        assert!(found.imported.to_string().contains("jobs whose node is gone"));
    }
}
