//! What production clusters have and small ones do not: admission rules, load balancers, broken
//! watches and large namespaces.

use std::time::{Duration, Instant};

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::metadata::Gce;
use ebbtide_testkit::{
    Chart, ControlPlane, Kube, Method, Relay, STOP_TIME_ANNOTATION, eventually, replica, sealed,
};
use serde_json::{Value, json};

use crate::stage::*;

const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const NODES: &str = "/api/v1/nodes";

async fn exclusion(stage: &Stage, node: &str) -> Value {
    stage.kube.get(&format!("{NODES}/{node}")).await["metadata"]["labels"][EXCLUSION].take()
}

async fn has_exclusion(stage: &Stage, node: &str, value: Value) {
    let what = format!("the exclusion label of {node} is {value}");
    eventually(&what, async || exclusion(stage, node).await == value).await;
}

async fn set_exclusion(stage: &Stage, node: &str, value: &str) {
    let patch = json!({"metadata": {"labels": {EXCLUSION: value}}});
    stage.kube.patch(&format!("{NODES}/{node}"), &patch).await;
}

/// A Ready pod with the label `app`, which takes its whole grace period to stop.
async fn run_pod(stage: &Stage, namespace: &str, name: &str, app: &str, node: &str) -> Value {
    let mut pod = replica(name, "0");
    pod["metadata"]["labels"] = json!({"app": app});
    pod["metadata"]["annotations"] = json!({
        STOP_TIME_ANNOTATION: "1h", "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    });
    pod["spec"]["nodeName"] = json!(node);
    pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
    stage.kube.create(&format!("/api/v1/namespaces/{namespace}/pods"), &pod).await
}

#[tokio::test]
async fn the_chart_installs_as_on_eks_and_gke_and_an_upgrade_keeps_a_claim() {
    let plane = ControlPlane::start().await;
    let kube = &plane.admin;
    for (name, key, value) in [
        ("ec2", "pool", "ci"),
        ("fargate", "eks.amazonaws.com/compute-type", "fargate"),
        ("virtual", "type", "virtual-kubelet"),
    ] {
        let labels = json!({"kubernetes.io/os": "linux", key: value});
        kube.create(NODES, &json!({"metadata": {"name": name, "labels": labels}})).await;
    }
    let fresh = Chart::release(&plane, "fresh", &["agent.enabled=true"]).await;
    assert!(fresh["volumeClaimTemplates"].is_null(), "{fresh}");

    let controller = json!({"metadata": {"name": "a"}, "spec": fresh["template"]["spec"]});
    let (_, refusal) = kube.call(Method::POST, PODS, Some(&controller)).await.unwrap_err();
    assert!(refusal.contains("insufficient quota to match these scopes"), "{refusal}");
    kube.create("/api/v1/namespaces/fresh/pods", &controller).await;
    let agents = async || kube.list("/apis/apps/v1/namespaces/fresh/daemonsets").await.remove(0);
    eventually("an agent's pod is created", async || {
        agents().await["status"]["currentNumberScheduled"].as_u64() > Some(0)
    })
    .await;
    assert_eq!(agents().await["status"]["desiredNumberScheduled"], 1);

    let claim = Chart::release(&plane, "old", &["journal.persistent=true"]).await;
    assert_eq!(claim["volumeClaimTemplates"][0]["metadata"]["name"], "journal");
    let upgraded = Chart::release(&plane, "old", &["replicas=3"]).await;
    assert_eq!(upgraded["volumeClaimTemplates"], claim["volumeClaimTemplates"]);
    assert_eq!(upgraded["replicas"], 3);
    let classed = Chart::release(&plane, "classed", &["journal.storageClassName=gp3"]).await;
    assert_eq!(classed["volumeClaimTemplates"][0]["spec"]["storageClassName"], "gp3");
}

#[tokio::test]
async fn nodes_leave_load_balancers_first_and_a_drain_outlasts_a_terminating_namespace() {
    let stage = Stage::mocked(4).await;
    let kube = &stage.kube;
    let service = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    let service = json!({"metadata": {"name": "web"}, "spec": service});
    kube.create("/api/v1/namespaces/default/services", &service).await;
    // No controller here empties a namespace, so it stays Terminating.
    kube.create("/api/v1/namespaces", &json!({"metadata": {"name": "ending"}})).await;
    run_pod(&stage, "ending", "a", "a", "i-0001").await;
    run_pod(&stage, "ending", "b", "b", "i-0002").await;
    kube.delete("/api/v1/namespaces/ending").await;
    set_exclusion(&stage, "i-0002", "by-hand").await;
    for node in ["i-0001", "i-0002", "i-0003"] {
        taint(&stage, node, 60).await;
    }
    let configure = |top: &str| stage.configure(&format!("{top}\n{CONFIG}    drain_after: 10s"));
    configure("removal: {load_balancer_delay: 1h, eviction_timeout: 1h}");
    let mut first = Controller::ready(stage.command("first").arg("--no-leader-elect")).await;

    has_exclusion(&stage, "i-0001", json!("ebbtide")).await;
    has_exclusion(&stage, "i-0003", json!("ebbtide")).await;
    eventually("an eviction is tried again", async || {
        first.log().matches("evict ending/a did not happen").count() > 1
    })
    .await;
    assert!(first.log().contains("because it is being terminated"));
    assert!(!first.log().contains("drain_ended"), "{}", first.log());
    assert_eq!(stage.aws.calls(TERMINATE).len(), 0);
    first.kill().await;

    // A new leader with no journal undoes all of that, except for the label that a user set.
    configure("pause_removals: true");
    let _second = Controller::ready(stage.command("second").arg("--no-leader-elect")).await;
    has_exclusion(&stage, "i-0001", Value::Null).await;
    has_exclusion(&stage, "i-0003", Value::Null).await;
    eventually("the drain is undone", async || taint_keys(&stage, "i-0002").await.len() == 1).await;
    assert_eq!(exclusion(&stage, "i-0002").await, "by-hand");

    configure("removal: {load_balancer_delay: 2s, eviction_timeout: 1h}");
    has_exclusion(&stage, "i-0001", json!("ebbtide")).await;
    kube.delete("/api/v1/namespaces/ending/pods").await;
    stage.settles_at(1).await;
    stage.assert_sound("second").await;
}

#[tokio::test]
async fn a_broken_watch_resumes_after_retry_after_and_lists_only_when_its_version_is_gone() {
    const GROUP_PODS: &str = r#"escalator_node_group_pods{node_group="ci"}"#;
    let mut stage = Stage::mocked(1).await;
    let relay = Relay::start(&stage.kube).await;
    stage.route_through(&relay.url).await;
    run_pod(&stage, "default", "a", "a", "i-0001").await;
    let controller = Controller::ready(stage.command("journal").arg("--no-leader-elect")).await;
    controller.shows(GROUP_PODS, 1).await;
    let is_list =
        |line: &String| line.starts_with("GET /api/v1/pods?") && line.contains("limit=250");
    let lists = || relay.requests().into_iter().filter(is_list).count();
    assert_eq!(lists(), 1);

    let has_recovered = async |times: usize| {
        let views = || controller.log().matches("the view of the cluster is complete").count();
        eventually("the view is complete again", async || views() > times).await;
    };

    relay.hide_pod_changes();
    stage.kube.delete(&format!("{PODS}/a")).await;
    let start = Instant::now();
    relay.refuse_pod_watch(429, 4);
    controller.shows(GROUP_PODS, 0).await;
    assert!(start.elapsed() >= Duration::from_secs(4));
    has_recovered(1).await;

    relay.refuse_pod_watch(503, 0);
    run_pod(&stage, "default", "b", "b", "i-0001").await;
    controller.shows(GROUP_PODS, 1).await;
    has_recovered(2).await;
    assert_eq!(lists(), 1);

    relay.refuse_pod_watch(410, 0);
    eventually("pods are listed again", async || lists() == 2).await;
    has_recovered(3).await;
    stage.assert_sound("journal").await;
}

#[tokio::test]
async fn an_agent_lists_its_pods_in_a_lease_that_confines_it_and_still_evicts_under_budgets() {
    const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    let values = ["agent.enabled=true", "agent.cloudProvider=gce"];
    let (stage, gce) = tokio::join!(Stage::new(Aws::mock(), 2, &values), Gce::start());
    let kube = &stage.kube;
    let mut own = Vec::new();
    for (number, app) in ["free", "free", "free", "kept", "kept", "kept"].iter().enumerate() {
        own.push(run_pod(&stage, "default", &format!("{app}-{number}"), app, "i-0001").await);
    }
    let foreign = run_pod(&stage, "default", "foreign", "other", "i-0002").await;
    eventually("all are Ready", async || {
        kube.list(PODS).await.iter().all(|pod| pod["status"]["phase"] == "Running")
    })
    .await;
    protect(&stage, "kept", 2).await;

    let (arguments, kubeconfig) = Chart::agent(&stage.plane, "i-0001").await;
    let token = stage.plane.client_of(&kubeconfig);
    let neighbour = stage.plane.client_of(&Chart::agent(&stage.plane, "i-0002").await.1);
    let is_refused = async |client: &Kube, method: Method, path: &str, body: Value, words: &str| {
        eventually(&format!("{path} is refused with {words:?}"), async || {
            let reply = client.call(method.clone(), path, Some(&body)).await;
            reply.is_err_and(|(_, text)| text.contains(words))
        })
        .await;
    };
    let refuses_eviction = async |client: &Kube, pod: &Value, lease: &str, words: &str| {
        let meta = &pod["metadata"];
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": meta["name"], "labels": {"ebbtide.io/lease": lease}},
            "deleteOptions": {"preconditions": {"uid": meta["uid"]}},
        });
        let path = format!("{PODS}/{}/eviction?dryRun=All", meta["name"].as_str().unwrap());
        is_refused(client, Method::POST, &path, eviction, words).await;
    };
    refuses_eviction(&token, &foreign, "ebbtide-evictions-32", "so that it is checked").await;
    refuses_eviction(&token, &foreign, "ebbtide-evictions-31", "no params found").await;

    // This makes the slow check refuse everything, so each eviction below has used a Lease.
    let slow = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/ebbtide-agent.ebbtide.own-evictions";
    let nothing = json!({"spec": {"paramRef": {"selector": {"matchLabels": {"no": "pod"}}}}});
    kube.patch(slow, &nothing).await;
    let mut command = sealed(BINARY);
    command.current_dir(stage.plane.path("")).args(arguments).arg("--kubeconfig").arg(kubeconfig);
    command.args(["--journal=agent", "--log-format=text", "--preemption-notice=50m"]);
    let agent = Controller::ready(command.args(["--metadata-url", &gce.url])).await;
    gce.preempt();
    eventually("four pods stop", async || stage.kubelets.stopped().len() >= 4).await;
    agent.says("would violate the pod's disruption budget").await;
    has_exclusion(&stage, "i-0001", json!("ebbtide")).await;
    let mut evicted = Vec::new();
    for pod in kube.list(PODS).await {
        if pod["metadata"]["deletionTimestamp"].is_string() {
            let conditions = pod["status"]["conditions"].as_array().unwrap();
            let target = conditions.iter().find(|each| each["type"] == "DisruptionTarget").unwrap();
            assert_eq!(target["reason"], "EvictionByEvictionAPI");
            evicted.push(pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned());
        }
    }
    assert_eq!(evicted, ["free", "free", "free", "kept"]);
    assert!(!agent.log().contains("evictions will be slow"), "{}", agent.log());

    let lease = kube.list(LEASES).await.remove(0);
    assert_eq!(lease["metadata"]["ownerReferences"][0]["name"], "i-0001");
    let name = lease["metadata"]["name"].as_str().unwrap();
    let mut namesake = own[0].clone();
    namesake["metadata"]["uid"] = foreign["metadata"]["uid"].clone();
    for (client, pod) in [(&token, &foreign), (&token, &namesake), (&neighbour, &own[0])] {
        refuses_eviction(client, pod, name, "only the pods that its own Lease lists").await;
    }
    let listing = |holder| {
        let annotations = json!({"ebbtide.io/pods": " foreign/any "});
        json!({"metadata": {"annotations": annotations}, "spec": {"holderIdentity": holder}})
    };
    let path = format!("{LEASES}/{name}?dryRun=All");
    is_refused(&token, Method::PATCH, &path, listing("i-0001"), "may list only the pods").await;
    is_refused(&token, Method::PATCH, &path, listing("i-0002"), "held by its own node").await;
    let other = json!({"metadata": {"name": "other"}});
    is_refused(&token, Method::POST, LEASES, other, "cannot create").await;

    gce.withdraw_preemption();
    has_exclusion(&stage, "i-0001", Value::Null).await;
    set_exclusion(&stage, "i-0001", "by-hand").await;
    for value in [json!("ebbtide"), Value::Null] {
        let patch = json!({"metadata": {"labels": {EXCLUSION: value}}});
        let path = format!("{NODES}/i-0001?dryRun=All");
        is_refused(&token, Method::PATCH, &path, patch, "only its own taint").await;
    }
    stage.assert_sound("agent").await;
}
