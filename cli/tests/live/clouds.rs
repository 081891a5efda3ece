//! `run` on GCE and on Cluster API, under the chart's permissions.

use ebbtide_testkit::aws::Aws;
use ebbtide_testkit::clusterapi::{Controllers, MAX_SIZE, install};
use ebbtide_testkit::gce::{self, Gce};
use ebbtide_testkit::{Chart, ControlPlane, Kubelets, Machine, Process, eventually};
use serde_json::json;
use tokio::process::Command;

use crate::stage::*;

/// A cluster whose Nodes come from `machines`. Its AWS mock has no group, and must get no call.
pub(crate) async fn stage_with<F>(
    plane: ControlPlane,
    chart_values: &[&str],
    cloud_group: &str,
    machines: impl Fn() -> F + Send + 'static,
) -> Stage
where
    F: Future<Output = Vec<Machine>> + Send,
{
    let chart = Chart::install(&plane, chart_values).await;
    let kube = plane.admin.clone();
    let kubelets = Kubelets::start(kube.clone(), machines);
    let kubeconfig = plane.kubeconfig(Chart::NAME, Chart::NAME, plane.url()).await;
    let stage = Stage { plane, kube, aws: Aws::mock().await, kubelets, chart, kubeconfig };
    stage.configure(&config(cloud_group));
    stage
}

fn config(cloud_group: &str) -> String {
    CONFIG.replace("group_name: ci", &format!("group_name: {cloud_group}"))
}

async fn controllers_on(plane: &ControlPlane) -> Controllers {
    install(&plane.admin, "v1beta2").await;
    let controllers = Controllers::start(&plane.admin, "v1beta2", "fleet").await;
    controllers.add_group("MachineDeployment", "ci", [0, 1, 30]).await;
    controllers
}

async fn stage_of(controllers: &Controllers, plane: ControlPlane, chart_values: &[&str]) -> Stage {
    let controllers = controllers.clone();
    stage_with(plane, chart_values, "fleet/ci", move || {
        let controllers = controllers.clone();
        async move { controllers.machines().await }
    })
    .await
}

async fn assert_does_not_start(command: &mut Command, words: &str) {
    let ended = Process::run(command).await;
    assert!(ended.status == Some(2) && ended.stderr.contains(words), "{}", ended.stderr);
}

/// Scales from one node to four and back, with no warning.
async fn assert_grows_and_shrinks(
    stage: &Stage,
    command: &mut Command,
    machines: impl AsyncFn() -> Vec<Machine>,
) {
    let settles_at = async |size: usize| {
        eventually(&format!("the group has {size} nodes"), async || {
            machines().await.len() == size && stage.nodes().await.len() == size
        })
        .await;
    };
    settles_at(1).await;
    let mut controller = Controller::ready(command).await;
    stage.add_pods("work", 4).await;
    stage.runs_pods(4).await;
    settles_at(4).await;
    stage.delete_pods("work").await;
    settles_at(1).await;
    controller
        .shows(r#"ebbtide_actions_total{action="remove_node",node_group="ci",outcome="done"}"#, 3)
        .await;

    assert_eq!(stage.nodes().await[0]["spec"]["providerID"], machines().await[0].provider_id);
    assert_eq!(controller.stop().await, Some(0));
    assert_eq!(stage.assert_sound("journal").await["gaps"], 0);
    assert!(!controller.log().contains("WARN"), "{}", controller.log());
    assert_eq!(stage.aws.calls("DescribeAutoScalingGroups").len(), 0);
}

#[tokio::test]
async fn pods_grow_a_managed_instance_group_which_then_shrinks() {
    let gce = Gce::mock().await;
    gce.add_group("ci", 1, false);
    let cloud = gce.clone();
    let machines = move || std::future::ready(cloud.machines());
    let stage =
        stage_with(ControlPlane::start().await, &["cloudProvider=gce"], "ci", machines).await;
    let command = || {
        let mut command = stage.command("journal");
        command.args(["--gce-endpoint", &gce.url]).env("GCE_METADATA_HOST", gce.host());
        command
    };
    let home = ["--gce-project", gce::PROJECT, "--gce-zone", gce::ZONE];

    let words = "a bare name with --gce-project and --gce-zone";
    assert_does_not_start(command().env("CLOUDSDK_AUTH_ACCESS_TOKEN", gce::TOKEN), words).await;
    std::fs::write(stage.plane.path("token"), gce::TOKEN).unwrap();
    stage.configure(&CONFIG.replace("    min_nodes: 1\n    max_nodes: 20\n", ""));
    let words = "set max_nodes in node group \"ci\"";
    assert_does_not_start(command().args(home).arg("--gce-token-file=token"), words).await;
    assert_eq!(gce.calls("token").len(), 0);

    stage.configure(CONFIG);
    assert_grows_and_shrinks(&stage, command().args(home), async || gce.machines()).await;
    assert_eq!(gce.calls("token").len(), 1);
    assert!(!stage.ebbtide("replay journal --jsonl").await.succeeded().contains(gce::TOKEN));
}

#[tokio::test]
async fn pods_grow_a_machine_deployment_which_then_shrinks() {
    let plane = ControlPlane::start().await;
    let controllers = controllers_on(&plane).await;
    let stage = stage_of(
        &controllers,
        plane,
        &["cloudProvider=clusterapi", "clusterApi.namespaces={fleet}"],
    )
    .await;
    let path = controllers.path("MachineDeployment", "ci");
    let max_size = |size| json!({"metadata": {"annotations": {MAX_SIZE: size}}});

    stage.kube.patch(&path, &max_size(None)).await;
    assert_does_not_start(&mut stage.command("journal"), &format!("{MAX_SIZE} is missing")).await;
    stage.kube.patch(&path, &max_size(Some("30"))).await;
    stage.configure(&config("default/ci"));
    assert_does_not_start(
        &mut stage.command("journal"),
        "cannot get resource \"machinedeployments\"",
    )
    .await;

    stage.configure(&config("fleet/ci"));
    assert_grows_and_shrinks(&stage, &mut stage.command("journal"), async || {
        controllers.machines().await
    })
    .await;
}

#[tokio::test]
async fn a_dry_run_reads_a_separate_management_cluster_and_may_not_write_there() {
    let (management, plane) = tokio::join!(ControlPlane::start(), ControlPlane::start());
    let controllers = controllers_on(&management).await;
    let values = ["cloudProvider=clusterapi", "dryRun=true"];
    Chart::install(&management, &values).await;
    let stage = stage_of(&controllers, plane, &values).await;
    assert_does_not_start(&mut stage.command("journal"), "as --clusterapi-kubeconfig").await;

    let kubeconfig = management.kubeconfig(Chart::NAME, Chart::NAME, management.url()).await;
    let controller =
        Controller::ready(stage.command("journal").arg("--clusterapi-kubeconfig").arg(kubeconfig))
            .await;
    let series = r#"escalator_cloud_provider_max_size{cloud_provider="clusterapi",id="fleet/ci",node_group="ci"}"#;
    controller.shows(series, 30).await;
    let account = "--as=system:serviceaccount:ebbtide:ebbtide";
    for (verb, answer) in [("list", "yes\n"), ("patch", "no\n")] {
        let question = ["auth", "can-i", verb, "machines.cluster.x-k8s.io", account];
        assert_eq!(management.kubectl(&question).await.stdout, answer);
    }
}
