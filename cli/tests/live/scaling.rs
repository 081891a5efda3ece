//! The ordinary life of a group, on moto.

use std::collections::BTreeSet;

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::{eventually, job};
use serde_json::{Value, json};

use crate::stage::*;

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const SECRET: &str = "hunter2-in-the-environment";

#[tokio::test]
async fn jobs_grow_a_group_which_then_shrinks_to_its_minimum() {
    let stage = Stage::new(Aws::moto(), 1, &[]).await;
    // The process may only assume the role, which has only the shipped policy.
    let moto = stage.aws.as_moto();
    let role = moto.add_role(IAM_POLICY).await;
    let may_assume = json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Resource": "*"}]});
    let [key, secret] = moto.add_user(&may_assume.to_string()).await;
    let mut command = stage.command("journal");
    command.env("AWS_ACCESS_KEY_ID", key).env("AWS_SECRET_ACCESS_KEY", secret);
    let mut controller =
        Controller::ready(command.args(["--aws-assume-role-arn", &role, "--logfmt=json", "-v5"]))
            .await;

    let mut build = job("build", 5, "3", "6s");
    let template = &mut build["spec"]["template"];
    template["spec"]["containers"][0]["env"] = json!([{"name": "TOKEN", "value": SECRET}]);
    template["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] =
        json!(SECRET);
    stage.kube.create(JOBS, &build).await;
    stage.settles_at(5).await;
    controller.shows(r#"escalator_node_group_cpu_capacity{node_group="ci"}"#, 20_000).await;
    let done = async || stage.kube.get(&format!("{JOBS}/build")).await["status"]["succeeded"] == 5;
    eventually("the Job is complete", done).await;
    stage.settles_at(1).await;

    controller
        .shows(
            r#"escalator_cloud_provider_target_size{cloud_provider="aws",id="ci",node_group="ci"}"#,
            1,
        )
        .await;
    controller
        .shows(r#"escalator_node_group_node_registration_lag_count{node_group="ci"}"#, 4)
        .await;
    controller
        .shows(r#"ebbtide_actions_total{action="remove_node",node_group="ci",outcome="done"}"#, 4)
        .await;
    assert_documented(&controller.get("metrics").await.1);
    assert_explains(&stage, &controller).await;
    let events = stage.kube.list("/api/v1/events?fieldSelector=source%3Debbtide").await;
    let reasons: BTreeSet<&str> =
        events.iter().map(|event| event["reason"].as_str().unwrap()).collect();
    assert_eq!(reasons, ["LeaderElection", "Removed", "Scaled", "Tainted"].into());

    assert_eq!(controller.stop().await, Some(0));
    assert_eq!(stage.assert_sound("journal").await["gaps"], 0);
    assert!(
        stage.aws.calls("AssumeRole")[0].get("RoleSessionName").starts_with("atlassian-escalator-")
    );
    let logs: Vec<Value> =
        controller.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        logs.iter().any(|line| line["action"] == "taint" && line["reason"] == "below_threshold")
    );
    assert_eq!(
        Vec::from_iter(logs.iter().filter(|line| line["level"] == "WARN")),
        [&Value::Null; 0]
    );
    let history = stage.ebbtide("replay journal --jsonl").await.succeeded();
    assert!(
        history.contains("build-")
            && !history.contains(SECRET)
            && !controller.log().contains(SECRET)
    );
}

fn assert_documented(metrics: &str) {
    let manual = include_str!("../../../docs/reference/metrics.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        let short = ["escalator_node_group_", "escalator_"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix));
        assert!(
            manual.contains(&format!("`{}`", short.unwrap_or(name))),
            "{name} is not in the manual"
        );
    }
}

async fn assert_explains(stage: &Stage, controller: &Controller) {
    let ask = async |question: &str| {
        stage.ebbtide(&format!("{question} --controller {}", controller.address)).await
    };
    assert!(ask("status").await.succeeded().contains("ci: 1 schedulable"));
    let group = ask("explain group ci").await.succeeded();
    assert!(group.contains("scale +") && group.contains("remove_node i-"), "{group}");
    let last =
        stage.kube.list(PODS).await.pop().unwrap()["metadata"]["name"].as_str().unwrap().to_owned();
    let pod: Value =
        serde_json::from_str(&ask(&format!("explain pod {last} -o json")).await.succeeded())
            .unwrap();
    assert_eq!(pod["subject"], format!("pod default/{last}"));
    let unknown = ask("explain node nowhere").await;
    assert!(unknown.status == Some(2) && unknown.stderr.contains("nowhere"), "{}", unknown.stderr);
}

#[tokio::test]
async fn a_group_with_a_launch_template_grows_by_fleets() {
    let stage = Stage::new(Aws::moto(), 1, &[]).await;
    let moto = stage.aws.as_moto();
    let template = moto.call_for("launchTemplateId", "ec2", "DescribeLaunchTemplates", &[]).await;
    stage.configure(&format!(
        "{CONFIG}    aws: {{launch_template_id: {template}, launch_template_version: 1, resource_tagging: true}}"
    ));
    let _controller = stage.controller("journal").await;
    stage.add_pods("work", 3).await;
    stage.runs_pods(3).await;
    eventually("the fleet is settled", async || !stage.aws.calls("DeleteTags").is_empty()).await;
    assert_eq!(stage.aws.machines().await.len(), 3);
    stage.delete_pods("work").await;
    stage.settles_at(1).await;

    let writes = BTreeSet::from_iter(stage.aws.writes());
    assert_eq!(
        Vec::from_iter(writes),
        ["AttachInstances", "CreateFleet", "CreateOrUpdateTags", "DeleteTags", TERMINATE]
    );
    assert_eq!(stage.aws.calls("CreateOrUpdateTags").len(), 1);
    stage.assert_sound("journal").await;
}
