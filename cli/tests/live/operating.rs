//! What an operator does: a dry run, a change of config, a pause.

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::{Relay, eventually};
use serde_json::{Value, json};

use crate::stage::*;

#[tokio::test]
async fn a_dry_run_writes_nothing_and_reports_disagreements() {
    let mut stage = Stage::new(Aws::moto(), 3, &["dryRun=true", "journal.persistent=false"]).await;
    let relay = Relay::start(&stage.kube).await;
    stage.route_through(&relay.url).await;
    stage.configure(&format!("{CONFIG}    aws: {{resource_tagging: true}}"));
    let mut read_only: Value = serde_json::from_str(IAM_POLICY).unwrap();
    read_only["Statement"].as_array_mut().unwrap().retain(|statement| statement["Sid"] == "Read");
    let [key, secret] = stage.aws.as_moto().add_user(&read_only.to_string()).await;
    let mut command = stage.command("journal");
    command
        .arg("--leader-elect")
        .env("AWS_ACCESS_KEY_ID", key)
        .env("AWS_SECRET_ACCESS_KEY", secret);
    let controller = Controller::ready(&mut command).await;

    // The test plays the other autoscaler.
    controller.says("the other autoscaler has not").await;
    let log = controller.log();
    let chosen = log.split("would taint ").nth(1).unwrap().split(':').next().unwrap();
    taint(&stage, chosen, 0).await;
    controller.says(&format!("both autoscalers chose to taint {chosen}")).await;
    controller.says(&format!("would remove_node {chosen}")).await;
    let resize = [("AutoScalingGroupName", "ci"), ("DesiredCapacity", "5")];
    stage.aws.as_moto().call("autoscaling", "SetDesiredCapacity", &resize).await;
    controller.says("disagreement: the other autoscaler chose to launch 2").await;
    let status =
        stage.ebbtide(&format!("status --controller {}", controller.address)).await.succeeded();
    assert!(status.contains("dry run: 1 agreed"), "{status}");

    assert_eq!(stage.aws.writes(), [""; 0]);
    assert_eq!(
        Vec::from_iter(relay.requests().into_iter().filter(|line| !line.starts_with("GET "))),
        [""; 0]
    );
    assert!(relay.requests().iter().all(|line| !line.contains("/leases")));
    stage.assert_sound("journal").await;

    // A real run under the same account fails, and says which permissions it lacks.
    let refused = ebbtide_testkit::Process::run(command.args([
        "--no-dry-run",
        "--journal=other",
        "--address=127.0.0.1:0",
    ]))
    .await;
    let lacks = "permission is missing to get nodes, patch nodes, create pods/eviction, delete pods, create events, delete nodes, get leases";
    assert!(refused.status == Some(2) && refused.stderr.contains(lacks), "{}", refused.stderr);
}

#[tokio::test]
async fn the_config_changes_without_a_restart_and_can_pause_removals() {
    let stage = Stage::mocked(3).await;
    let foreign = json!({"key": "team", "value": "ci", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"});
    stage.kube.patch("/api/v1/nodes/i-0002", &json!({"spec": {"taints": [foreign]}})).await;
    taint(&stage, "i-0001", 600).await;
    stage.configure(&format!("pause_removals: true\n{CONFIG}"));
    let controller = stage.controller("journal").await;
    controller.says("hold i-0001: removals are paused").await;

    stage.configure(&CONFIG.replace("max_nodes: 20", "max_nodes: many"));
    controller.says("the old one stays: config.yaml").await;
    controller.scans(3).await;
    assert_eq!(controller.metric("ebbtide_config_invalid").await, 1.0);
    assert_eq!(controller.metric("ebbtide_removals_paused").await, 1.0);
    assert_eq!(stage.aws.writes(), [""; 0]);

    stage
        .configure(&CONFIG.replace("soft_delete_grace_period: 2s", "soft_delete_grace_period: 5m"));
    stage.settles_at(2).await;
    let taints = async || stage.kube.get("/api/v1/nodes/i-0002").await["spec"]["taints"].clone();
    eventually("the next node is tainted", async || {
        taints().await[1]["key"] == "atlassian.com/escalator"
    })
    .await;
    stage.configure(&CONFIG.replace("min_nodes: 1", "min_nodes: 2"));
    eventually("only the other taint is left", async || taints().await == json!([foreign])).await;
    assert_eq!(controller.metric("ebbtide_config_invalid").await, 0.0);
    stage.assert_sound("journal").await;
}
