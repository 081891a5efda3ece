//! Settings and quirks of the real clouds that could terminate busy nodes, or stop the controller.

use std::collections::BTreeSet;

use ebbtide_testkit::clusterapi::{Controllers, install};
use ebbtide_testkit::gce::{self, Gce, SUBJECT_TOKEN};
use ebbtide_testkit::metadata::{self, Imds};
use ebbtide_testkit::{ControlPlane, Process, eventually, pod, sealed};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::clouds::stage_with;
use crate::notices;
use crate::stage::*;

const PACKING: &str = "
scan_interval: 1s
node_groups:
  - {name: ci, label_key: pool, label_value: ci, cloud_provider_group_name: ci, max_nodes: 20,
     policy: packing, remove_empty_after: 2s}
";

/// Waits until the controller has read its groups this many more times.
async fn aws_is_polled(stage: &Stage, times: usize) {
    let polls = || stage.aws.calls("DescribeAutoScalingGroups").len();
    let goal = polls() + times;
    eventually("the groups are read again", async || polls() >= goal).await;
}

#[tokio::test]
async fn an_auto_scaling_groups_own_settings_cost_no_busy_node() {
    let stage = Stage::mocked(3).await;
    stage.configure(PACKING);
    for node in ["i-0001", "i-0002"] {
        let mut pod = pod(node, "3");
        pod["spec"]["nodeName"] = node.into();
        stage.kube.create(PODS, &pod).await;
    }
    stage.runs_pods(2).await;
    stage.aws.with_mock(|mock| {
        mock.instances[1].lifecycle_state = Some("ReplacingRootVolume");
        let group = mock.group("ci");
        group.spans_two_zones = true;
        group.capacity_rebalance = true;
        group.max_instance_lifetime = Some(86_400);
    });
    let controller = stage.controller("journal").await;
    controller.says("MaxInstanceLifetime").await;
    controller.says("suspended AZRebalance").await;
    stage.settles_at(2).await;
    controller
        .shows(r#"escalator_cloud_provider_size{cloud_provider="aws",id="ci",node_group="ci"}"#, 2)
        .await;

    stage.aws.with_mock(|mock| {
        let group = mock.group("ci");
        group.weight = Some(4);
        group.desired = 8;
        group.suspended.push("Terminate".into());
    });
    controller.says("WeightedCapacity of 4").await;
    controller.says("Terminate is suspended").await;
    stage.add_pods("more", 1).await;
    aws_is_polled(&stage, 8).await;

    let writes = BTreeSet::from_iter(stage.aws.writes());
    assert_eq!(Vec::from_iter(writes), ["SuspendProcesses", TERMINATE]);
    assert_eq!((stage.launched(), stage.aws.machines().await.len()), (3, 2));
    stage.assert_sound("journal").await;
    let journal = stage.ebbtide("replay journal --jsonl").await.succeeded();
    assert!(journal.contains(r#""replaces_on_advice":true"#));
}

/// The first line of the next request that arrives.
async fn request_line(listener: &TcpListener) -> String {
    let read = async {
        let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
        lines.next_line().await.unwrap().unwrap()
    };
    tokio::time::timeout(std::time::Duration::from_secs(120), read).await.unwrap()
}

async fn assert_only_sts_is_reached_by_proxy(stage: &Stage) {
    // This is loopback too, in a spelling that is not exempt from proxies.
    const STS: &str = "[::ffff:7f00:1]:1";
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());

    let mut command = stage.command("proxied");
    command.args(["--aws-assume-role-arn", "arn:aws:iam::123456789012:role/ebbtide"]);
    command.env("AWS_ENDPOINT_URL_STS", format!("https://{STS}"));
    let mut process = Process::start(command.env("HTTPS_PROXY", &url).env("NO_PROXY", "127.0.0.1"));
    assert_eq!(request_line(&listener).await, format!("CONNECT {STS} HTTP/1.1"));
    process.kill().await;

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/role", listener.local_addr().unwrap());
    let mut command = stage.command("direct");
    command.env_remove("AWS_ACCESS_KEY_ID").env("AWS_CONTAINER_CREDENTIALS_FULL_URI", url);
    let _process = Process::start(command.env("HTTP_PROXY", "http://127.0.0.1:1"));
    assert_eq!(request_line(&listener).await, "GET /role HTTP/1.1");
}

#[tokio::test]
async fn a_spot_fleet_outlasts_a_lagging_listing_and_sts_is_reached_through_a_proxy() {
    let stage = Stage::mocked(1).await;
    assert_only_sts_is_reached_by_proxy(&stage).await;

    stage.configure(&format!(
        "{CONFIG}    aws: {{launch_template_id: lt-1, lifecycle: spot, fleet_instance_ready_timeout: 1s}}"
    ));
    stage.aws.with_mock(|mock| mock.attachments_lag = true);
    stage.kubelets.hold_booting(true);
    stage.add_pods("work", 3).await;
    let _controller = stage.controller("journal").await;
    eventually("the fleet is attached", async || stage.aws.machines().await.len() == 3).await;
    aws_is_polled(&stage, 5).await;
    stage.aws.with_mock(|mock| mock.attachments_lag = false);
    stage.kubelets.hold_booting(false);
    stage.runs_pods(3).await;

    assert_eq!((stage.launched(), stage.aws.calls("TerminateInstances").len()), (3, 0));
    let fleet = stage.aws.calls("CreateFleet").remove(0);
    assert_eq!(fleet.get("SpotOptions.AllocationStrategy"), "price-capacity-optimized");
    stage.assert_sound("journal").await;
}

/// The time from the notice on the Node to its deadline.
async fn seconds_given(stage: &Stage) -> i64 {
    notices::is_marked(stage, true).await;
    let notice = notices::notices(stage).await[0].take();
    let millis =
        |key: &str| ebbtide_formats::input::parse_rfc3339(notice[key].as_str().unwrap()).unwrap();
    (millis("deadline") - millis("since")) / 1000
}

#[tokio::test]
async fn a_move_to_the_warm_pool_is_drained_and_gces_notice_depends_on_accelerators() {
    let (stage, imds, gce) =
        tokio::join!(notices::stage("aws", &[]), Imds::start(), metadata::Gce::start());
    stage.aws.with_mock(|mock| {
        let group = mock.group("ci");
        group.warm_pool = Some("Stopped");
        group.terminating_hooks = vec!["drain"];
    });
    let mut agent = Controller::ready(&mut notices::agent_command(&stage, &imds.url).await).await;
    stage.aws.with_mock(|mock| {
        mock.group("ci").desired = 1;
        mock.load_balancers_drain = true;
    });
    imds.set_lifecycle("Warmed:Stopped");
    let tries = || stage.aws.calls("CompleteLifecycleAction").len();
    eventually("the hook is tried", async || tries() > 0).await;
    assert_eq!(stage.kubelets.stopped().len(), 1);
    stage.aws.with_mock(|mock| mock.load_balancers_drain = false);
    let is_completed = async || stage.aws.with_mock(|mock| !mock.completed_hooks.is_empty());
    eventually("the hook is completed", is_completed).await;

    stage.aws.with_mock(|mock| {
        mock.instances[0].state = "running";
        mock.group("ci").desired = 2;
    });
    imds.set_lifecycle("InService");
    notices::is_marked(&stage, false).await;
    agent.stop().await;

    let mut command = notices::agent_command(&stage, &gce.url).await;
    let _agent = Controller::ready(command.args(["--cloud-provider=gce", "--journal=gce"])).await;
    gce.announce_maintenance();
    assert_eq!(seconds_given(&stage).await, 60);
    let gpu = json!({"nvidia.com/gpu": "1"});
    let status = json!({"status": {"capacity": gpu, "allocatable": gpu}});
    stage.kube.patch("/api/v1/nodes/i-0001/status", &status).await;
    eventually("the notice is an hour", async || seconds_given(&stage).await == 3600).await;
}

#[tokio::test]
async fn on_gce_credential_files_work_and_a_group_is_left_to_its_autoscaler() {
    let gce = Gce::mock().await;
    gce.add_group("ci", 1, true);
    gce.with_mock(|mock| mock.group("ci").redistributes = true);
    let name =
        format!("projects/{}/regions/{}/instanceGroupManagers/ci", gce::PROJECT, gce::REGION);
    let cloud = gce.clone();
    let machines = move || std::future::ready(cloud.machines());
    let stage =
        stage_with(ControlPlane::start().await, &["cloudProvider=gce"], &name, machines).await;
    let start = async |credentials: Value| {
        std::fs::write(stage.plane.path("credentials.json"), credentials.to_string()).unwrap();
        let mut command = stage.command("journal");
        command.env("GOOGLE_APPLICATION_CREDENTIALS", "credentials.json");
        Controller::ready(command.args(["--gce-endpoint", &gce.url])).await
    };

    let key = Process::run(sealed("openssl").args(["genpkey", "-algorithm", "RSA"])).await;
    let mut controller = start(json!({
        "type": "service_account",
        "client_email": "ebbtide@example.com",
        "private_key": key.succeeded(),
        "token_uri": format!("{}/oauth", gce.url),
    }))
    .await;
    controller.says("turned off instance redistribution").await;
    assert!(!gce.with_mock(|mock| mock.group("ci").redistributes));
    controller.stop().await;

    std::fs::write(stage.plane.path("subject"), SUBJECT_TOKEN).unwrap();
    let controller = start(json!({
        "type": "external_account",
        "audience": "direct",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/sts", gce.url),
        "credential_source": {"file": "subject"},
    }))
    .await;
    gce.with_mock(|mock| mock.group("ci").autoscaler = Some("ON"));
    controller.says("sets its size").await;
    stage.add_pods("work", 2).await;
    controller.scans(4).await;
    assert_eq!(gce.calls("resize").len(), 0);
    gce.with_mock(|mock| mock.group("ci").autoscaler = Some("OFF"));
    stage.runs_pods(2).await;
    assert_eq!([gce.calls("oauth").len(), gce.calls("sts").len()], [1, 1]);
}

#[tokio::test]
async fn a_machine_pool_shrinks_only_if_its_provider_honours_the_mark() {
    let plane = ControlPlane::start().await;
    install(&plane.admin, "v1beta2").await;
    let controllers = Controllers::start(&plane.admin, "v1beta2", "controllers").await;
    controllers.add_group("MachinePool", "ci", [0, 2, 30]).await;
    let cloud = controllers.clone();
    let machines = move || {
        let cloud = cloud.clone();
        async move { cloud.machines().await }
    };
    let stage =
        stage_with(plane, &["cloudProvider=clusterapi"], "MachinePool/controllers/ci", machines)
            .await;
    let pool = controllers.path("MachinePool", "ci");
    let change = async |kind: &str, manager: &str| {
        let patch = json!({
            "metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": manager}},
            "spec": {"template": {"spec": {"infrastructureRef": {"kind": kind}}}},
        });
        stage.kube.patch(&pool, &patch).await;
    };
    let replicas = async || stage.kube.get(&pool).await["spec"]["replicas"].take();

    change("AWSMachinePool", "false").await;
    let controller = stage.controller("journal").await;
    controller.says("is not known to honour").await;
    stage.add_pods("work", 3).await;
    stage.runs_pods(3).await;
    stage.delete_pods("work").await;
    controller.scans(6).await;
    assert_eq!((replicas().await, controllers.marked().await), (json!(3), vec![]));

    change("AzureMachinePool", "external-autoscaler").await;
    controller.says("would undo every change of replicas").await;
    controller.scans(6).await;
    assert_eq!((replicas().await, controllers.marked().await), (json!(3), vec![]));

    change("AzureMachinePool", "false").await;
    eventually("the pool shrinks", async || replicas().await == 1).await;
    stage.assert_sound("journal").await;
}
