//! The cluster, the cloud or the disk misbehaves.

use ebbtide_testkit::aws::Failure;
use ebbtide_testkit::{Process, Relay, eventually, pod, sealed};
use serde_json::json;

use crate::stage::*;

#[tokio::test]
async fn the_controller_survives_an_api_server_restart() {
    let mut stage = Stage::mocked(1).await;
    let controller = Controller::ready(stage.command("journal").arg("--no-leader-elect")).await;
    stage.kubelets.hold_booting(true);
    stage.add_pods("work", 3).await;
    eventually("two are launched", async || stage.launched() == 3).await;

    stage.plane.kill_api_server().await;
    controller.answers("readyz", 503, "not complete").await;
    controller.says("hold: the view of the cluster is not complete").await;
    assert_eq!(controller.get("healthz").await.0, 200);
    stage.kubelets.hold_booting(false);
    stage.plane.restart_api_server().await;
    controller.answers("readyz", 200, "ok").await;

    stage.runs_pods(3).await;
    controller.scans(3).await;
    stage.delete_pods("work").await;
    stage.settles_at(1).await;
    assert_eq!(stage.launched(), 3);
    stage.assert_sound("journal").await;
}

#[tokio::test]
async fn a_lagging_watch_kills_no_pod_and_a_relist_finds_what_was_missed() {
    const GROUP_PODS: &str = r#"escalator_node_group_pods{node_group="ci"}"#;
    let mut stage = Stage::mocked(3).await;
    let relay = Relay::start(&stage.kube).await;
    stage.route_through(&relay.url).await;
    // More than a page, and enough demand to keep the three nodes.
    for number in 0..600 {
        let mut pod = pod(&format!("filler-{number}"), "10m");
        pod["metadata"]["labels"] = json!({"batch": "filler"});
        pod["spec"]["schedulerName"] = json!("none");
        stage.kube.create(PODS, &pod).await;
    }
    // Make sure that the server has versions that it cannot replay.
    stage.plane.kill_api_server().await;
    stage.plane.restart_api_server().await;
    let controller = stage.controller("journal").await;
    assert_eq!(controller.metric(GROUP_PODS).await, 600.0);

    relay.hide_pod_changes();
    let mut unseen = pod("unseen", "0");
    unseen["spec"]["nodeName"] = json!("i-0001");
    stage.kube.create(PODS, &unseen).await;
    stage.delete_pods("filler").await;
    stage.kube.patch("/api/v1/nodes/i-0001", &json!({"spec": {"taints": [{"key": "atlassian.com/escalator-force", "effect": "NoSchedule"}]}})).await;
    controller.says("remove_node i-0001 did not happen: it was called off, since the node is no longer empty").await;

    relay.expire_pod_watch();
    controller.says("too old resource version").await;
    controller.shows(GROUP_PODS, 1).await;
    stage.settles_at(2).await;
    assert!(stage.launched() == 3 && stage.aws.machines().await[0].name == "i-0001");
    stage.assert_sound("journal").await;
}

#[tokio::test]
async fn cloud_errors_launch_nothing_twice() {
    let stage = Stage::mocked(1).await;
    let aws = &stage.aws;
    aws.with_mock(|mock| mock.group("ci").spans_two_zones = true);
    aws.inject("DescribeAutoScalingGroups", 2, Failure::Refuse(400, "Throttling"));
    aws.inject("SetDesiredCapacity", 1, Failure::Refuse(403, "AccessDenied"));
    aws.inject("SetDesiredCapacity", 2, Failure::Refuse(400, "Throttling"));
    aws.inject("SetDesiredCapacity", 1, Failure::LoseReply);
    stage.add_pods("work", 4).await;
    let controller = stage.controller("journal").await;
    stage.runs_pods(4).await;
    controller.says("allow autoscaling:SetDesiredCapacity").await;
    controller.says("suspended AZRebalance").await;

    aws.with_mock(|mock| mock.shortage = Some("no capacity in this zone"));
    stage.add_pods("more", 2).await;
    controller.says("launched 4 of 6 machines: no capacity in this zone").await;
    aws.inject("DescribeAutoScalingGroups", 3, Failure::Refuse(503, "ServiceUnavailable"));
    controller.shows("ebbtide_cloud_failing", 1).await;
    controller.shows("ebbtide_cloud_failing", 0).await;
    stage.delete_pods("more").await;
    eventually("the order is cancelled", async || {
        aws.with_mock(|mock| mock.group("ci").desired) == 4
    })
    .await;
    assert!(
        aws.writes().ends_with(&["SetInstanceProtection", "SetDesiredCapacity"].map(String::from))
    );

    aws.with_mock(|mock| mock.shortage = None);
    aws.inject(TERMINATE, 1, Failure::LoseReply);
    aws.inject(TERMINATE, 1, Failure::Refuse(500, "InternalFailure"));
    stage.delete_pods("work").await;
    stage.settles_at(1).await;
    assert_eq!((stage.launched(), aws.calls(TERMINATE).len()), (4, 3 + 1));
    stage.assert_sound("journal").await;
}

#[tokio::test]
async fn a_full_disk_leaves_a_gap_in_the_journal_and_scaling_continues() {
    let stage = Stage::mocked(1).await;
    // A limit on file sizes fails writes as a full disk does, and needs no privilege.
    let mut shell = sealed("/bin/sh");
    shell.args(["-c", r#"trap "" XFSZ; exec "$0" "$@""#, BINARY]);
    let controller = Controller::ready(&mut stage.command_through(shell, "journal")).await;
    let limit_files = async |bytes: &str| {
        let flags = [format!("--pid={}", controller.id()), format!("--fsize={bytes}:")];
        Process::run(sealed("prlimit").args(flags)).await.succeeded();
    };
    controller.scans(2).await;

    limit_files("100").await;
    controller.shows("ebbtide_journal_failing", 1).await;
    stage.add_pods("work", 3).await;
    stage.runs_pods(3).await;
    limit_files("unlimited").await;
    controller.shows("ebbtide_journal_failing", 0).await;

    stage.delete_pods("work").await;
    stage.settles_at(1).await;
    assert_eq!(stage.assert_sound("journal").await["gaps"], 1);
}
