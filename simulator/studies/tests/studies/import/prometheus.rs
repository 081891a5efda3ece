use serde_json::{Value, json};

use crate::import::kit::*;
use crate::import::*;

const START: i64 = 1_772_442_000;

/// A series sampled once a minute between two times, which are in minutes.
fn series(
    mut labels: Value,
    name: &str,
    minutes: std::ops::RangeInclusive<i64>,
    value: impl ToString,
) -> Value {
    labels["__name__"] = name.into();
    json!({"metric": labels, "values": Value::from_iter(minutes.map(|minute| json!([START + 60 * minute, value.to_string()])))})
}

fn answer(series: impl IntoIterator<Item = Value>) -> String {
    json!({"status": "success", "data": {"resultType": "matrix", "result": Value::from_iter(series)}}).to_string()
}

/// Two nodes, of which one is removed after 30 minutes; a daemon; and a job that waits 90 s and
/// spans both halves.
fn half(minutes: std::ops::RangeInclusive<i64>) -> String {
    let within = |first: i64, last: i64| first.max(*minutes.start())..=last.min(*minutes.end());
    let mut all = Vec::new();
    for (node, last) in [("a", 60), ("b", 30)] {
        let labels = json!({"node": node, "label_eks_amazonaws_com_nodegroup": "ci"});
        all.push(series(labels, "kube_node_labels", within(0, last), 1));
        for (resource, amount) in [("cpu", 16u64), ("memory", 64 << 30)] {
            all.push(series(
                json!({"node": node, "resource": resource}),
                "kube_node_status_allocatable",
                within(0, last),
                amount,
            ));
        }
    }
    for (pod, owner, first) in [("agent-x", "DaemonSet", 0), ("build-x", "Job", 10)] {
        let labels = |more: Value| {
            let mut labels = json!({"namespace": "monitoring", "exported_namespace": "ci", "pod": "ksm", "exported_pod": pod, "uid": pod});
            labels.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            labels
        };
        let seen = within(first, 60);
        let created = START + 60 * first;
        all.push(series(labels(json!({})), "kube_pod_created", seen.clone(), created));
        all.push(series(
            labels(json!({"container": "c"})),
            "kube_pod_container_state_started",
            seen.clone(),
            created + 90,
        ));
        all.push(series(
            labels(json!({"node": "a", "created_by_kind": owner, "created_by_name": "x"})),
            "kube_pod_info",
            seen.clone(),
            1,
        ));
        for (container, replica) in [("c", "1"), ("c", "2"), ("d", "1")] {
            let labels =
                labels(json!({"container": container, "resource": "cpu", "instance": replica}));
            all.push(series(labels, "kube_pod_container_resource_requests", seen.clone(), 0.75));
        }
        all.extend((owner == "Job").then(|| {
            series(labels(json!({})), "kube_pod_completion_time", within(42, 60), created + 1890)
        }));
    }
    answer(all.into_iter().filter(|series| series["values"] != json!([])))
}

#[test]
fn results_in_several_files_are_joined_into_lifetimes() {
    let found = outcome(&[("2.json", &half(31..=60)), ("1.json", &half(0..=30))], |_| ()).unwrap();
    assert_eq!(
        found.file("jobs.csv"),
        "submit,duration,cpu,memory,gpu\n2026-03-02T09:10:00Z,1800,1500m,0,0\n"
    );
    assert_eq!(
        (found.observed("wait_seconds.max"), found.observed("joined_node_hours")),
        (90.0, 1.508)
    );
    assert_eq!(
        (found.report.groups["ci"].jobs.completed, found.report.groups["ci"].peak_nodes),
        (1, 2)
    );
    assert!(found.file("cluster.yaml").contains("kind: DaemonSet"));
}

#[test]
fn an_error_a_missing_metric_and_a_nameless_series_are_refused() {
    let refusal = |text: &str| outcome(&[("a.json", text)], |_| ()).err().unwrap();
    assert!(
        refusal(r#"{"status": "error", "errorType": "bad_data", "error": "too many points"}"#)
            .contains("too many points")
    );
    assert!(
        refusal(&answer([series(json!({}), "kube_pod_created", 0..=1, 1)]))
            .contains("no file has a series of kube_pod_container_resource_requests")
    );
    assert!(
        refusal(&answer([json!({"metric": {}, "values": [[1, "1"]]})]))
            .contains("which metric are they?")
    );
}

/// A job of one core that is created at the start, starts at once and is seen for an hour.
fn one_job(own: &Value) -> Vec<Value> {
    let started = merged(own.clone(), json!({"container": "c"}));
    let cpu = merged(started.clone(), json!({"resource": "cpu"}));
    vec![
        series(own.clone(), "kube_pod_created", 0..=60, START),
        series(started, "kube_pod_container_state_started", 0..=60, START),
        series(cpu, "kube_pod_container_resource_requests", 0..=60, 1),
    ]
}

/// The duration and the CPU of such a job, whichever of two files has the further series.
fn row_with(more: &[(&str, Value, std::ops::RangeInclusive<i64>, i64)]) -> String {
    let own = json!({"namespace": "ci", "pod": "x"});
    let more = more.iter().cloned().map(|(name, labels, minutes, value)| {
        series(merged(own.clone(), labels), name, minutes, value)
    });
    let all = Vec::from_iter(one_job(&own).into_iter().chain(more));
    let [forwards, backwards] = [answer(all.clone()), answer(all.into_iter().rev())].map(|text| {
        let trace = outcome(&[("a.json", &text)], |_| ()).unwrap().file("jobs.csv");
        Vec::from_iter(trace.lines().last().unwrap().split(',').skip(1).take(2)).join(" ")
    });
    assert_eq!(forwards, backwards);
    forwards
}

#[test]
fn a_completion_time_counts_only_if_it_lasts_to_the_last_sample() {
    let completed =
        |minutes, seconds| ("kube_pod_completion_time", json!({}), minutes, START + seconds);
    let restarted =
        ("kube_pod_container_state_started", json!({"container": "c"}), 7..=60, START + 400);
    let running = ("kube_pod_status_phase", json!({"phase": "Running"}), 0..=60, 1);
    assert_eq!(row_with(&[completed(5..=60, 290)]), "290 1");
    assert_eq!(row_with(&[completed(5..=6, 290)]), "3600.001 1");
    assert_eq!(row_with(&[completed(5..=6, 290), restarted, completed(50..=60, 2990)]), "2990 1");
    // Another of the pod's containers is still running.
    assert_eq!(row_with(&[completed(5..=60, 290), running]), "3600.001 1");
}

#[test]
fn a_sidecar_adds_to_the_requests_and_another_init_container_only_raises_them() {
    let init = |name: &str, cores| {
        let labels = json!({"container": name, "resource": "cpu"});
        ("kube_pod_init_container_resource_requests", labels, 0..=60, cores)
    };
    let sidecar = json!({"container": "proxy", "restart_policy": "Always"});
    let sidecar = ("kube_pod_init_container_info", sidecar, 0..=60, 1);
    let plain = ("kube_pod_init_container_info", json!({"container": "clone"}), 0..=60, 1);
    let row =
        |cores| row_with(&[init("proxy", 2), sidecar.clone(), init("clone", cores), plain.clone()]);
    assert_eq!([row(2), row(7)], ["3600.001 3", "3600.001 7"]);
}

/// Node `a` in group `ci`, and `b`, which runs kube-state-metrics, in `system`.
fn two_groups(scrape: impl Fn(Value) -> Value) -> Vec<Value> {
    let nodes = [("a", "ci"), ("b", "system")].into_iter().flat_map(|(node, group)| {
        let resource = |name: &str| scrape(json!({"node": node, "resource": name}));
        [
            series(
                scrape(json!({"node": node, "label_pool": group})),
                "kube_node_labels",
                0..=60,
                1,
            ),
            series(resource("cpu"), "kube_node_status_allocatable", 0..=60, 16),
            series(resource("memory"), "kube_node_status_allocatable", 0..=60, 64u64 << 30),
        ]
    });
    let own = json!({"namespace": "ci", "pod": "x"});
    let bound = merged(own.clone(), json!({"node": "a"}));
    let owner = merged(own.clone(), json!({"owner_kind": "Job", "owner_name": "x"}));
    let mut all = Vec::from_iter(nodes);
    all.push(series(scrape(bound), "kube_pod_info", 1..=60, 1));
    all.push(series(scrape(own.clone()), "kube_pod_info", 0..=0, 1));
    all.push(series(scrape(owner), "kube_pod_owner", 0..=60, 1));
    for mut own in one_job(&own) {
        if own["metric"]["resource"] == "cpu" {
            own["metric"]["node"] = "a".into();
        }
        own["metric"] = scrape(own["metric"].take());
        all.push(own);
    }
    all
}

#[test]
fn the_labels_of_the_scrape_do_not_replace_those_of_the_object() {
    let target = [("node", "b"), ("pod", "ksm"), ("namespace", "monitoring"), ("container", "ksm")];
    for honor_labels in [true, false] {
        let scrape = |mut labels: Value| {
            for (key, value) in target {
                if labels[key].is_null() {
                    labels[key] = value.into();
                } else if !honor_labels {
                    labels[format!("exported_{key}")] =
                        std::mem::replace(&mut labels[key], value.into());
                }
            }
            labels
        };
        let found = outcome(&[("a.json", &answer(two_groups(scrape)))], |_| ()).unwrap();
        assert_eq!(found.report.groups["ci"].jobs.submitted, 1, "{}", found.all_text());
    }
}

#[test]
fn a_config_whose_label_the_metrics_lack_gets_a_question() {
    let config = config(&[packing("ci")]).replace("\"pool\"", "\"team\"");
    let files = [("a.json", &*answer(two_groups(|labels| labels))), ("groups.yaml", &config)];
    assert!(outcome(&files, |_| ()).err().unwrap().contains("--metric-labels-allowlist"));
}

#[test]
fn a_dump_beside_the_metrics_gives_taints_and_services_and_no_node_twice() {
    let tainted = json!({"spec": {"taints": [{"key": "ci", "effect": "NoSchedule"}]}});
    let dump = list(&[
        node("a", "ci", tainted),
        node("b", "system", json!({})),
        pod("dns-1", "b", "ReplicaSet", "1", json!({})),
    ]);
    let config = config(&[merged(thresholds("ci"), json!({"name": "default"}))]);
    let metrics = answer(two_groups(|labels| labels));
    let files = [("a.json", &*metrics), ("dump.json", &dump), ("groups.yaml", &config)];
    let found = outcome(&files, |_| ()).unwrap();
    let scenario = found.file("scenario.yaml");
    assert_eq!(found.report.total.peak_nodes, 2, "{scenario}");
    assert_eq!(found.report.total.wait_seconds.max, 0.0, "{scenario}");
    assert!(scenario.contains("key: ci, operator: Exists") && !scenario.contains("nodeSelector"));
    assert!(found.file("cluster.yaml").contains("nodeName: b"));
}

#[test]
fn pods_and_nodes_of_one_name_and_no_uid_are_told_apart_by_their_creation() {
    // The first of each is seen until minute 20, and the second from minute 40.
    let twice = |labels: Value, name: &str, first: i64, second: i64| {
        let mut both = series(labels.clone(), name, 0..=20, first);
        let later = series(labels, name, 40..=60, second)["values"].take();
        both["values"].as_array_mut().unwrap().extend(later.as_array().unwrap().clone());
        both
    };
    let pod = json!({"namespace": "ci", "pod": "build", "node": "a", "container": "c", "resource": "cpu"});
    let node = json!({"node": "a", "resource": "cpu"});
    let text = answer([
        twice(pod.clone(), "kube_pod_container_resource_requests", 1, 2),
        twice(pod.clone(), "kube_pod_container_state_started", START, START + 2400),
        twice(pod.clone(), "kube_pod_completion_time", START + 600, START + 2700),
        twice(pod, "kube_pod_created", START, START + 2390),
        twice(node.clone(), "kube_node_status_allocatable", 4, 4),
        twice(node, "kube_node_created", START, START + 2370),
    ]);
    let found = outcome(&[("all.json", &text)], |_| ()).unwrap();
    assert_eq!(
        found.file("jobs.csv"),
        "submit,duration,cpu,memory,gpu\n2026-03-02T09:00:00Z,600,1,0,0\n2026-03-02T09:39:50Z,300,2,0,0\n"
    );
    assert_eq!(found.observed("joined_node_hours"), 0.683);
}
