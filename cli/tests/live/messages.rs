//! A controller that cannot start says what to do.

use ebbtide_testkit::aws::Failure;
use ebbtide_testkit::{Process, free_port};
use serde_json::json;
use tokio::process::Command;

use crate::stage::*;

async fn assert_refused(command: &mut Command, cause: &str, advice: &str) {
    let finished = Process::run(command).await;
    let message = finished.stderr.lines().last().unwrap_or_default();
    assert!(
        finished.status == Some(2) && message.contains(cause) && message.contains(advice),
        "{}",
        finished.stderr
    );
}

#[tokio::test]
async fn each_obstacle_to_a_start_comes_with_advice() {
    let mut stage = Stage::mocked(1).await;
    let mut running = stage.controller("journal").await;
    assert_refused(
        stage.command("other").args(["--address", &running.address]),
        "in use",
        "give a free",
    )
    .await;
    running.stop().await;

    stage.aws.inject("DescribeAutoScalingGroups", 1, Failure::Refuse(403, "AccessDenied"));
    assert_refused(
        &mut stage.command("other"),
        "AccessDenied",
        "allow autoscaling:DescribeAutoScalingGroups",
    )
    .await;
    stage.configure(
        &CONFIG.replace("cloud_provider_group_name: ci", "cloud_provider_group_name: cj"),
    );
    assert_refused(
        &mut stage.command("other"),
        r#""cj" is not among the Auto Scaling groups"#,
        "check the name",
    )
    .await;

    stage
        .kube
        .create(
            "/api/v1/namespaces/default/serviceaccounts",
            &json!({"metadata": {"name": "nobody"}}),
        )
        .await;
    stage.kubeconfig = stage.plane.kubeconfig("default", "nobody", stage.plane.url()).await;
    assert_refused(
        &mut stage.command("other"),
        "permission is missing to list nodes, list pods",
        "grant it",
    )
    .await;
    stage.route_through(&format!("https://127.0.0.1:{}", free_port())).await;
    assert_refused(
        &mut stage.command("other"),
        "the cluster cannot be reached",
        "check that its API server is up",
    )
    .await;
}
