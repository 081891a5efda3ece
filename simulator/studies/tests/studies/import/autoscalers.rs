//! NodePools, Cluster Autoscaler's Deployment and HorizontalPodAutoscalers as sources.

use ebbtide_simulator::AutoscalerKind;
use serde_json::{Value, json};

use super::kit::{import_dump, list, merged, node, pod};
use super::{Outcome, outcome};

const JOBS: &str = "submit,duration,cpu,memory\n0,600,2,1Gi\n30,600,12,1Gi\n4000,60,1,1Gi\n";

fn node_pool(name: &str, spec: Value) -> Value {
    let requirements = json!([
        {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]},
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        {"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["m6a", "m6i"], "minValues": 2},
    ]);
    let usual = json!({"template": {"spec": {"requirements": requirements, "nodeClassRef": {"name": "own"}}}});
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": merged(usual, spec)})
}

fn deployment(name: &str, container: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": {"spec": {"containers": [container]}}}})
}

fn with_jobs(objects: &[Value]) -> Result<Outcome, String> {
    outcome(&[("dump.json", &list(objects)), ("jobs.csv", JOBS)], |_| ())
}

fn assert_all_three_finish_the_jobs(outcome: &Outcome) {
    for autoscaler in ["karpenter", "cluster-autoscaler", "ebbtide"] {
        let jobs = outcome.with(&[&format!("autoscaler={autoscaler}")]).total.jobs;
        assert_eq!((jobs.completed, jobs.killed), (3, 0), "{autoscaler}");
    }
}

#[test]
fn a_node_pool_becomes_the_baseline_and_a_group_with_its_taints_limits_and_class() {
    let taints = json!([{"key": "ci", "effect": "NoSchedule"}]);
    let spec = json!({"limits": {"cpu": 64}, "disruption": {"consolidateAfter": "Never"}, "template": {"spec": {"taints": taints}}});
    let kubelet = json!({"maxPods": 20, "systemReserved": {"cpu": "500m"}});
    let class = json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "own"}, "spec": {"kubelet": kubelet}});
    let variables = json!([{"name": "BATCH_IDLE_DURATION", "value": "5s"}, {"name": "TOKEN", "value": "secret"}]);
    let controller = deployment(
        "karpenter",
        json!({"image": "example.com/karpenter/controller:1.13.0@sha256:0", "env": variables}),
    );
    let outcome = with_jobs(&[node_pool("ci", spec), class, controller]).unwrap();
    assert_eq!(
        (outcome.report.autoscaler, outcome.report.total.nodes_removed),
        (AutoscalerKind::Karpenter, 0)
    );
    assert_eq!(outcome.report.total.wait_seconds.max, 125.0);
    assert!(outcome.file("catalog.csv").contains("\nm6a.xlarge,0.1728,,20,3420m,"));
    assert!(
        outcome.file("groups.yaml").contains("cpu: 64")
            && outcome.file("scenario.yaml").contains("instance-family: 2")
    );
    assert!(outcome.imported.has_real_config && !outcome.all_text().contains("secret"));
    assert_all_three_finish_the_jobs(&outcome);
}

#[test]
fn a_node_pool_keeps_its_labels_and_start_up_taints() {
    let spec = json!({"startupTaints": [{"key": "example.com/cni", "effect": "NoExecute"}]});
    let template = json!({"metadata": {"labels": {"team": "ci"}}, "spec": spec});
    let outcome = with_jobs(&[node_pool("ci", json!({"template": template}))]).unwrap();
    assert!(outcome.file("scenario.yaml").contains("team: ci"), "{}", outcome.all_text());
    assert!(outcome.file("groups.yaml").contains("startup_taints: [example.com/cni]"));
}

#[test]
fn what_a_node_pool_leaves_open_is_allowed_to_all_three() {
    let outcome =
        with_jobs(&[node_pool("any", json!({"template": {"spec": {"requirements": []}}}))])
            .unwrap();
    for autoscaler in ["karpenter", "ebbtide"] {
        let total = outcome.with(&[&format!("autoscaler={autoscaler}")]).total;
        assert_eq!(Vec::from_iter(total.capacity_types.keys()), ["spot"]);
        assert!(
            total.instance_types.keys().all(|name| name.contains("6g.")),
            "{:?}",
            total.instance_types
        );
    }
}

#[test]
fn jobs_go_to_any_of_several_node_pools_and_a_pool_of_unknown_types_is_left_out() {
    let burstable =
        json!([{"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": ["t"]}]);
    let unknown = node_pool("small", json!({"template": {"spec": {"requirements": burstable}}}));
    let outcome = with_jobs(&[
        node_pool("a", json!({"weight": 5})),
        node_pool("b", json!({})),
        unknown.clone(),
    ])
    .unwrap();
    assert_eq!(
        (&outcome.imported.groups[..], outcome.report.groups["b"].cost),
        (&["a".to_owned(), "b".to_owned()][..], 0.0)
    );
    assert_all_three_finish_the_jobs(&outcome);
    assert!(with_jobs(&[unknown]).err().unwrap().contains("--catalog"));
}

#[test]
fn cluster_autoscalers_flags_give_its_settings_and_its_groups() {
    let command = [
        "./cluster-autoscaler",
        "--v=4",
        "--nodes=1:10:one",
        "--nodes",
        "0:3:two",
        "--scale-down-unneeded-time",
        "2m",
        "--balance-similar-node-groups",
    ];
    let container = json!({"image": "example.com/cluster-autoscaler:v1.36.1", "command": command, "args": ["--gpu-total=secret:0:1", "--no-such-flag=1"]});
    let outcome = with_jobs(&[deployment("scaler", container)]).unwrap();
    assert_eq!(outcome.report.autoscaler, AutoscalerKind::ClusterAutoscaler);
    let (scenario, groups) = (outcome.file("scenario.yaml"), outcome.file("groups.yaml"));
    assert!(
        scenario.contains("scale-down-unneeded-time: 2m")
            && scenario.contains("--no-such-flag")
            && !scenario.contains("secret"),
        "{scenario}"
    );
    assert!(groups.contains("min_nodes: 1") && groups.contains("max_nodes: 3"), "{groups}");
    assert!(outcome.report.not_modelled.contains_key("Cluster Autoscaler's --gpu-total"));
    assert_eq!(outcome.report.service_pods, 0);
    assert_all_three_finish_the_jobs(&outcome);
}

#[test]
fn in_a_dump_a_pools_nodes_stay_its_own_and_a_service_swings_within_its_range() {
    let labels =
        json!({"karpenter.sh/nodepool": "ci", "node.kubernetes.io/instance-type": "m6a.xlarge"});
    let mut web = deployment("web", json!({"resources": {"requests": {"cpu": "1"}}}));
    web["spec"]["replicas"] = 10.into();
    let spec = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 10, "maxReplicas": 14});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "h"}, "spec": spec});
    let objects = [
        node_pool("ci", json!({})),
        node("a", "", json!({"metadata": {"labels": labels}})),
        node("b", "system", json!({})),
        pod("lone", "a", "", "1", json!({})),
        web,
        scaler,
    ];
    let outcome = import_dump(&objects);
    assert_eq!(outcome.imported.groups, ["ci", "other-1"]);
    assert_eq!(outcome.with(&["karpenter.ci.consolidateAfter=Never"]).service_pods, 14);
}
