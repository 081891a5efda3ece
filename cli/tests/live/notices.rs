//! The agent, with its own pod's token under the chart's admission policy, and mock metadata servers.

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::metadata::{Azure, Failure, Gce, Imds};
use ebbtide_testkit::{
    Chart, Method, Process, STOP_TIME_ANNOTATION, Webhook, eventually, pause, replica, sealed,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::stage::*;

const NODE: &str = "i-0001";
const TAINT: &str = "ebbtide.io/impending-termination";

/// Two nodes at 50%, each with one pod of the Deployment `web`.
pub(crate) async fn stage(cloud: &str, values: &[&str]) -> Stage {
    let provider = format!("agent.cloudProvider={cloud}");
    let stage =
        Stage::new(Aws::mock(), 2, &[&["agent.enabled=true", &provider], values].concat()).await;
    stage.configure(
        &CONFIG
            .replace("scan_interval: 1s", "scan_interval: 1h")
            .replace("min_nodes: 1", "min_nodes: 2"),
    );
    deploy(&stage, "web", 2, "2100m", 20).await;
    stage.runs_pods(2).await;
    stage
}

pub(crate) async fn agent_command(stage: &Stage, metadata_url: &str) -> Command {
    let (arguments, kubeconfig) = Chart::agent(&stage.plane, NODE).await;
    let mut command = sealed(BINARY);
    command.current_dir(stage.plane.path("")).args(arguments).arg("--kubeconfig").arg(kubeconfig);
    command
        .args(["--journal=agent", "--log-format=text", "--address=127.0.0.1:0"])
        .env("AWS_ENDPOINT_URL", &stage.aws.url);
    for variable in
        ["GCE_METADATA_HOST", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_METADATA_ENDPOINT"]
    {
        command.env(variable, metadata_url.trim_start_matches("http://"));
    }
    // A proxy must never see a metadata call.
    command.env("HTTP_PROXY", "http://127.0.0.1:1");
    command
}

async fn agent(stage: &Stage, metadata_url: &str, flags: &[&str]) -> Controller {
    Controller::ready(agent_command(stage, metadata_url).await.args(flags)).await
}

pub(crate) async fn notices(stage: &Stage) -> Value {
    let node = stage.kube.get(&format!("/api/v1/nodes/{NODE}")).await;
    serde_json::from_str(
        node["metadata"]["annotations"]["ebbtide.io/notices"].as_str().unwrap_or("[]"),
    )
    .unwrap()
}

pub(crate) async fn is_marked(stage: &Stage, marked: bool) {
    eventually("the node's marks match its notices", async || {
        taint_keys(stage, NODE).await.contains(&TAINT.into()) == marked
            && (notices(stage).await != json!([])) == marked
    })
    .await;
}

async fn is_drained(stage: &Stage) {
    eventually("the node is drained", async || notices(stage).await[0]["drained"] == true).await;
}

/// Each failure leaves the source's state unknown, so the notice must stay.
async fn assert_survives_failures(
    stage: &Stage,
    agent: &Controller,
    source: &str,
    set: impl Fn(Option<Failure>),
) {
    let failing = format!(r#"ebbtide_notice_source_failing{{source="{source}"}}"#);
    for failure in [Failure::Status(503), Failure::Garbage, Failure::Hang] {
        set(Some(failure));
        agent.shows(&failing, 1).await;
        pause(500).await;
        assert_eq!(taint_keys(stage, NODE).await, [TAINT]);
        set(None);
        agent.shows(&failing, 0).await;
    }
    assert!(!agent.log().contains("untaint"));
}

async fn add_to_node(stage: &Stage, namespace: &str, name: &str, grace: u32, stop_time: &str) {
    let mut pod = replica(name, "0");
    pod["metadata"]["annotations"] = json!({STOP_TIME_ANNOTATION: stop_time});
    pod["spec"]["nodeName"] = NODE.into();
    pod["spec"]["terminationGracePeriodSeconds"] = grace.into();
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    stage.kube.create(&path, &pod).await;
    eventually("it runs", async || {
        stage.kube.get(&format!("{path}/{name}")).await["status"]["phase"] == "Running"
    })
    .await;
}

fn stopped(stage: &Stage) -> Vec<(String, u64)> {
    let stem = |(name, grace): (String, u64)| (name.split('-').next().unwrap().to_owned(), grace);
    stage.kubelets.stopped().into_iter().map(stem).collect()
}

async fn event_reasons(stage: &Stage) -> Vec<String> {
    let events =
        stage.kube.list("/api/v1/events?fieldSelector=source%3DNodeTerminationHandler").await;
    let mut reasons =
        Vec::from_iter(events.iter().map(|event| event["reason"].as_str().unwrap().to_owned()));
    reasons.sort();
    reasons.dedup();
    reasons
}

/// The controller scans once an hour, so only the notice can have launched the third machine.
async fn is_replaced(stage: &Stage) {
    // A terminating pod still counts as running, so the pods alone do not show the launch.
    eventually("a machine is launched", async || stage.launched() > 2).await;
    stage.runs_pods(2).await;
    assert_eq!(stage.launched(), 3);
}

/// The node is removed and a fourth machine is launched, but no fifth.
async fn is_exchanged(stage: &Stage) {
    let is_gone = async || stage.nodes().await.iter().all(|node| node["metadata"]["name"] != NODE);
    eventually("the node is removed", is_gone).await;
    stage.settles_at(3).await;
    assert_eq!(
        stage.aws.with_mock(|mock| (mock.group("ci").desired, mock.instances.len())),
        (3, 4)
    );
}

#[tokio::test]
async fn on_gce_maintenance_is_drained_replaced_rebooted_and_cleared_and_a_preemption_removes_the_node()
 {
    let (stage, gce, slack) = tokio::join!(stage("gce", &[]), Gce::start(), Webhook::start());
    add_to_node(&stage, "default", "slow", 600, "2s").await;
    add_to_node(&stage, "kube-system", "dns", 7, "0s").await;
    add_to_node(&stage, "kube-system", "kept", 7, "0s").await;
    let _controller = stage.controller("controller").await;
    let mut command = agent_command(&stage, &gce.url).await;
    command.args([
        "--maintenance-notice=1h",
        "--exclude-pods=kept:kube-system",
        "--reboot-command",
        "/bin/sh -c 'echo once >> rebooted'",
    ]);
    let agent = Controller::ready(command.env("SLACK_WEBHOOK_URL", &slack.url)).await;

    gce.announce_maintenance();
    is_drained(&stage).await;
    let mut order = stopped(&stage);
    order[..2].sort();
    assert_eq!(order, [("slow".into(), 600), ("web".into(), 20), ("dns".into(), 7)]);
    is_replaced(&stage).await;
    assert_survives_failures(&stage, &agent, "maintenance-event", |failure| {
        failure.map_or_else(|| gce.clear_failure(), |t| gce.fail_with(t))
    })
    .await;
    assert_eq!(std::fs::read_to_string(stage.plane.path("rebooted")).unwrap(), "once\n");
    // Slack never answered, delayed nothing, and got one message.
    let [post] = &slack.posts()[..] else { panic!("{:?}", slack.posts()) };
    let titles = post["attachments"][0]["fields"]
        .as_array()
        .unwrap()
        .iter()
        .map(|field| field["title"].as_str().unwrap());
    assert_eq!(Vec::from_iter(titles), ["InstanceName", "MachineType", "Zone", "ProjectID"]);

    gce.withdraw_maintenance();
    is_marked(&stage, false).await;
    let all = ["ImpendingNodeTermination", "NoImpendingNodeTermination", "NodeTermination"];
    eventually("Google's Events are posted", async || event_reasons(&stage).await == all).await;

    stage.kube.delete("/api/v1/namespaces/kube-system/pods/kept").await;
    gce.preempt();
    is_exchanged(&stage).await;
    assert_eq!(std::fs::read_to_string(stage.plane.path("rebooted")).unwrap(), "once\n");
    for journal in ["agent", "controller"] {
        stage.assert_sound(journal).await;
    }
}

#[tokio::test]
async fn on_aws_an_event_is_drained_replaced_and_cancelled_and_a_spot_notice_removes_the_node() {
    let (stage, imds) = tokio::join!(stage("aws", &[]), Imds::start());
    let _controller = stage.controller("controller").await;
    let agent = agent(&stage, &imds.url, &[]).await;

    imds.schedule("far", "system-reboot", 7 * 86_400);
    eventually("the distant event is noted", async || {
        notices(&stage).await[0]["urgency"] == "distant"
    })
    .await;
    assert_eq!(
        (taint_keys(&stage, NODE).await, stopped(&stage), stage.launched()),
        (vec![], vec![], 2)
    );
    imds.cancel("far");

    imds.expire_tokens();
    imds.schedule("near", "instance-stop", 600);
    is_marked(&stage, true).await;
    eventually("web is evicted", async || stopped(&stage) == [("web".into(), 20)]).await;
    is_replaced(&stage).await;
    assert!(imds.unauthorized() > 0);
    assert_survives_failures(&stage, &agent, "scheduled-events", |failure| {
        failure.map_or_else(|| imds.clear_failure(), |t| imds.fail_with(t))
    })
    .await;
    imds.cancel("near");
    is_marked(&stage, false).await;

    imds.preempt(120);
    is_exchanged(&stage).await;
    for journal in ["agent", "controller"] {
        stage.assert_sound(journal).await;
    }
}

#[tokio::test]
async fn on_aws_a_lifecycle_hook_is_completed_after_the_drain() {
    let (stage, imds) = tokio::join!(stage("aws", &[]), Imds::start());
    add_to_node(&stage, "default", "slow", 60, "3s").await;
    stage.aws.with_mock(|mock| mock.group("ci").terminating_hooks = vec!["drain"]);
    let mut command = agent_command(&stage, &imds.url).await;
    let _agent = Controller::ready(command.env_remove("AWS_REGION")).await;

    stage.aws.with_mock(|mock| mock.instances[0].state = "shutting-down");
    imds.set_lifecycle("Terminated");
    eventually("the pods are stopping", async || stopped(&stage).len() == 2).await;
    assert_eq!(stage.aws.writes(), [""; 0]);
    is_drained(&stage).await;
    eventually("the hook is completed", async || {
        stage.aws.with_mock(|mock| !mock.completed_hooks.is_empty())
    })
    .await;
}

#[tokio::test]
async fn on_azure_an_event_is_drained_replaced_approved_and_undone() {
    let (stage, azure) = tokio::join!(stage("azure", &[]), Azure::start());
    add_to_node(&stage, "default", "slow", 60, "3s").await;
    let _controller = stage.controller("controller").await;
    let agent = agent(&stage, &azure.url, &[]).await;

    azure.schedule("pause", "Freeze", 900);
    eventually("the freeze is noted", async || notices(&stage).await[0]["kind"] == "freeze").await;
    assert_eq!((taint_keys(&stage, NODE).await, stopped(&stage)), (vec![], vec![]));
    azure.withdraw("pause");

    azure.schedule("move", "Redeploy", 600);
    eventually("the pods are stopping", async || stopped(&stage).len() == 2).await;
    assert_eq!(azure.approvals(), [""; 0]);
    eventually("the event is approved", async || azure.approvals() == ["move"]).await;
    is_replaced(&stage).await;
    assert_survives_failures(&stage, &agent, "scheduled-events", |failure| {
        failure.map_or_else(|| azure.clear_failure(), |t| azure.fail_with(t))
    })
    .await;
    azure.withdraw("move");
    is_marked(&stage, false).await;
    for journal in ["agent", "controller"] {
        stage.assert_sound(journal).await;
    }
}

#[tokio::test]
async fn with_no_controller_a_killed_agent_keeps_its_deadline_and_gets_past_a_budget_in_time() {
    let (stage, gce) = tokio::join!(stage("gce", &[]), Gce::start());
    protect(&stage, "web", 2).await;
    let flags = ["--preemption-notice=35s"];
    let mut first = agent(&stage, &gce.url, &flags).await;
    gce.preempt();
    first.says("would violate the pod's disruption budget").await;
    is_marked(&stage, true).await;
    let announced = notices(&stage).await;
    first.kill().await;

    // The second agent has neither the journal nor an answer from the metadata server.
    gce.fail_with(Failure::Status(503));
    let second = agent(&stage, &gce.url, &[flags[0], "--journal=empty"]).await;
    second.says("would violate the pod's disruption budget").await;
    gce.clear_failure();
    assert_eq!(stopped(&stage), []);
    is_drained(&stage).await;
    assert_eq!(
        (&notices(&stage).await[0]["deadline"], stopped(&stage)),
        (&announced[0]["deadline"], vec![("web".into(), 20)])
    );
    assert!(second.log().contains("delete_pod default/web-"));

    // A controller that starts only now still replaces the node.
    let _controller = stage.controller("controller").await;
    is_replaced(&stage).await;
    stage.assert_sound("empty").await;
}

#[tokio::test]
async fn an_annotation_can_take_the_taints_place_and_the_agent_runs_on_any_tainted_node() {
    let (stage, gce) =
        tokio::join!(stage("gce", &["agent.annotation=example.com/going"]), Gce::start());
    let path = format!("/api/v1/nodes/{NODE}");
    stage
        .kube
        .patch(&path, &json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}))
        .await;
    stage.kube.delete(&format!("/api/v1/namespaces/{}/pods", Chart::NAME)).await;
    let _agent = agent(&stage, &gce.url, &[]).await;
    let shows = async |value: &str| {
        eventually("it is annotated", async || {
            stage.kube.get(&path).await["metadata"]["annotations"]["example.com/going"] == value
        })
        .await;
    };
    gce.preempt();
    shows("true").await;
    is_drained(&stage).await;
    gce.withdraw_preemption();
    shows("false").await;
    assert_eq!(taint_keys(&stage, NODE).await, ["gpu"]);

    let mut lost = agent_command(&stage, &gce.url).await;
    let refused = Process::run(lost.args(["--node=elsewhere", "--journal=other"])).await;
    assert!(
        refused.status == Some(2) && refused.stderr.contains("is no Node of this cluster"),
        "{}",
        refused.stderr
    );
}

#[tokio::test]
async fn an_agents_token_is_confined_to_its_own_node() {
    let stage = stage("gce", &[]).await;
    let agent = stage.plane.client_of(&Chart::agent(&stage.plane, NODE).await.1);
    let unbound = stage.plane.kubeconfig(Chart::NAME, "ebbtide-agent", stage.plane.url()).await;
    let unbound = stage.plane.client_of(&unbound);
    let pods = stage.kube.list(PODS).await;
    let on = |node: &str| {
        pods.iter().find(|pod| pod["spec"]["nodeName"] == node).unwrap()["metadata"]["name"]
            .as_str()
            .unwrap()
    };
    let eviction = |node: &str, labels: Value| {
        let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": on(node), "labels": labels}});
        (Method::POST, format!("{PODS}/{}/eviction?dryRun=All", on(node)), body)
    };
    let deletion =
        |node: &str| (Method::DELETE, format!("{PODS}/{}", on(node)), json!({"dryRun": ["All"]}));
    let patch =
        |node: &str, body: Value| (Method::PATCH, format!("/api/v1/nodes/{node}?dryRun=All"), body);
    let checked = json!({"ebbtide.io/from-node": "true"});
    let taint = |key| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let notices_patch = json!({"metadata": {"annotations": {"ebbtide.io/notices": "[]"}}});

    let cases = [
        (&agent, eviction("i-0002", checked.clone()), "evict only the pods of its own node"),
        (&agent, eviction("i-0002", json!({})), "must have the label"),
        (&agent, deletion("i-0002"), "delete only the pods of its own node"),
        (&agent, patch("i-0002", taint(TAINT)), "change only its own node"),
        (&agent, patch("i-0002", notices_patch.clone()), "change only its own node"),
        (&agent, patch(NODE, taint("atlassian.com/escalator-force")), "only its own taint"),
        (
            &agent,
            patch(NODE, json!({"metadata": {"labels": {"pool": "other"}}})),
            "only its own taint",
        ),
        (
            &agent,
            patch(NODE, json!({"metadata": {"annotations": {"atlassian.com/no-delete": "1"}}})),
            "only its own taint",
        ),
        (&agent, patch(NODE, json!({"spec": {"unschedulable": true}})), "only its own taint"),
        (&unbound, deletion(NODE), "must be bound to a pod"),
    ];
    for (client, (method, path, body), expected) in cases {
        let is_refused = async || {
            client
                .call(method.clone(), &path, Some(&body))
                .await
                .is_err_and(|(_, reply)| reply.contains(expected))
        };
        eventually(&format!("{method} {path} is refused with {expected:?}"), is_refused).await;
    }
    for (method, path, body) in [
        eviction(NODE, checked),
        deletion(NODE),
        patch(NODE, taint(TAINT)),
        patch(NODE, notices_patch),
    ] {
        agent.call(method, &path, Some(&body)).await.unwrap();
    }
}
