use serde_json::{Value, json};

use crate::*;

const START: i64 = 1_772_442_000;

/// Sampled each minute between two minutes.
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

/// Two nodes, of which one goes after 30 minutes; a daemon; and a job that waits 90 s and spans both halves.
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
        let (seen, created) = (within(first, 60), START + 60 * first);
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
fn answers_over_several_files_are_joined_into_lives() {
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
