use serde_json::json;

use crate::import::kit::*;
use crate::import::*;

const DUMP: &str = include_str!("../../data/dump.yaml");

#[test]
fn a_dump_gives_machines_daemons_services_and_jobs_but_no_secret() {
    let found = outcome(&[("dump.yaml", DUMP)], |_| ()).unwrap();
    assert_eq!(found.imported.groups, ["ci", "gpu"]);
    let total = &found.report.total;
    let text = found.all_text();
    assert_eq!((total.jobs.submitted, total.jobs.completed), (2, 2), "{text}");
    assert_eq!(found.report.groups["gpu"].jobs.completed, 1);
    assert!(found.file("jobs-1.csv").ends_with("2026-03-02T09:00:00Z,600,1500m,1Gi,0\n"), "{text}");
    for kept in [
        "name: ci-2",
        "ebs.csi.aws.com: 25",
        "cpu: 15890m",
        "zones: [a, b]",
        "kind: DaemonSet",
        "nodeName: ci-1",
        "storageClassName: any-zone.ebs.csi.aws.com",
    ] {
        assert!(text.contains(kept), "{kept}\n{text}");
    }
    assert!(!text.contains("hunter2") && !text.contains("aHVudGVyMg"));
    let left_out = Vec::from_iter(found.imported.remarks.not_modelled.keys().map(String::as_str));
    assert_eq!(left_out, ["nodes of the control plane", "objects of kind Secret"]);
}

#[test]
fn a_job_file_brings_the_jobs_and_must_say_where_they_run_under_thresholds() {
    let group = |name: &str| {
        format!(
            "{{name: {name}, label_key: eks.amazonaws.com/nodegroup, label_value: {name}, cloud_provider_group_name: {name}-asg, max_nodes: 9,
              taint_lower_capacity_threshold_percent: 10, taint_upper_capacity_threshold_percent: 40, scale_up_threshold_percent: 70,
              soft_delete_grace_period: 1m, hard_delete_grace_period: 1h, scale_up_cool_down_period: 1m}}"
        )
    };
    let config = format!("node_groups: [{}, {}]", group("ci"), group("gpu"));
    let files =
        [("dump.yaml", DUMP), ("j.csv", "submit,duration,cpu\n0,60,8"), ("groups.yaml", &config)];
    assert!(
        outcome(&files, |_| ())
            .err()
            .unwrap()
            .contains(r#"which of "ci-asg", "gpu-asg" do they run in?"#)
    );
    let found = outcome(&files, |request| request.group = Some("gpu".into())).unwrap();
    assert_eq!(
        (found.report.total.jobs.submitted, found.report.groups["gpu"].jobs.completed),
        (1, 1)
    );
}

#[test]
fn nodes_outside_the_config_keep_their_kind_and_a_daemon_its_group() {
    let config = "node_groups: [{name: ci, label_key: disk, label_value: ssd, cloud_provider_group_name: ci, max_nodes: 9, policy: packing}]";
    let more = r#"
- {kind: Node, metadata: {name: system}, status: {allocatable: {cpu: 2, memory: 8Gi}}}
- kind: Pod
  metadata: {name: kafka-0, creationTimestamp: "2026-01-01T00:00:00Z", ownerReferences: [{kind: PodSet, name: kafka, controller: true}]}
  spec: {nodeName: system, containers: [{resources: {requests: {cpu: 1}}}]}"#;
    let dump = DUMP.trim_end().to_owned() + &more.replace('\n', "\n  ");
    let found = outcome(&[("dump.yaml", &dump), ("groups.yaml", config)], |_| ()).unwrap();
    assert_eq!(
        (found.imported.groups.join(" "), found.report.total.jobs.completed),
        ("ci other-1 other-2".into(), 2)
    );
    let cluster = found.file("cluster.yaml");
    assert!(
        cluster.contains("name: kafka")
            && cluster.contains("{key: disk, operator: In, values: [ssd]}"),
        "{cluster}"
    );
}

#[test]
fn nothing_is_overwritten_without_force() {
    let found = outcome(&[("dump.yaml", DUMP)], |_| ()).unwrap();
    let folder = found.folder.path().join("again");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("scenario.yaml"), "mine").unwrap();
    assert!(
        found.imported.write(&folder, false).unwrap_err().cause().starts_with("exists already")
    );
    assert_eq!(folder.read_dir().unwrap().count(), 1);
}

#[test]
fn the_jobs_of_a_dump_neither_shorten_its_day_nor_begin_it_a_year_ago() {
    let run = json!({"startedAt": "2025-03-01T00:00:00Z", "finishedAt": "2025-03-01T00:01:00Z"});
    let created = json!({"metadata": {"creationTimestamp": "2025-03-01T00:00:00Z"}});
    let ended = json!({"status": {"containerStatuses": [{"state": {"terminated": run}}]}});
    let stale = finished("install", "a", "1", merged(created.clone(), ended));
    let lasts = json!({"metadata": {"annotations": {"ebbtide.io/duration": "47h"}}});
    for (job, hours, completed) in [
        (finished("backup", "a", "1", json!({})), 24.0, 1),
        (finished("patient", "a", "1", created), 24.0, 1),
        (pod("migrate", "a", "Job", "1", json!({})), 24.0, 1),
        (pod("train", "a", "Job", "1", lasts), 48.0, 1),
        (pod("other", "a", "", "1", json!({})), 24.0, 0),
    ] {
        let held = pod("bare", "a", "", "1", json!({}));
        let found = import_dump(&[node("a", "ci", json!({})), held, stale.clone(), job]);
        let total = &found.report.total;
        assert_eq!(
            (total.node_hours, total.jobs.completed),
            (hours, completed),
            "{}",
            found.all_text()
        );
        assert!(found.imported.to_string().contains("finished over a day before the dump"));
    }
    let dump = list(&[node("a", "ci", json!({})), stale]);
    let from = Some("2025-01-01T00:00:00Z".into());
    let kept = outcome(&[("dump.json", &dump)], |request| request.from = from).unwrap();
    assert_eq!(kept.report.total.jobs.completed, 1);
}

#[test]
fn the_finished_pods_of_a_gang_are_one_job_in_each_namespace() {
    let member = |name: &str, namespace: &str| {
        let metadata = json!({"namespace": namespace, "labels": {"ebbtide.io/gang": "train"}});
        finished(name, "a", "1", json!({"metadata": metadata}))
    };
    let members = [member("w-0", "x"), member("w-1", "x"), member("w-2", "x"), member("w-0", "y")];
    let found = import_dump(&[&[node("a", "ci", json!({}))], &members[..]].concat());
    let rows = "2026-03-01T00:00:00Z,600,1,0,0,3\n2026-03-01T00:00:00Z,600,1,0,0,1\n";
    assert!(found.file("jobs.csv").ends_with(rows), "{}", found.all_text());
    assert_eq!(found.report.total.jobs.completed, 2);
}
