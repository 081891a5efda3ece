//! Which of a cloud group's machines Ebbtide launched, and how concurrent writes to cloud groups
//! are ordered.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ebbtide_testkit::aws::Failure;
use ebbtide_testkit::gce::{self, Gce};
use ebbtide_testkit::{ControlPlane, Kubelets, Machine, eventually};
use serde_json::{Value, json};

use crate::clouds::stage_with;
use crate::stage::*;

const RECORD: &str = "/api/v1/namespaces/ebbtide/configmaps/ebbtide-launches";
const LAUNCH: &str = "SetDesiredCapacity";
const FORCE: &str = "atlassian.com/escalator-force";

/// A node group for the label `pool: ci`, with a cloud group of its name.
fn group(name: &str, max_nodes: u32, join_timeout: &str) -> String {
    format!(
        "
  - name: {name}
    label_key: pool
    label_value: ci
    cloud_provider_group_name: {name}
    max_nodes: {max_nodes}
    policy: packing
    remove_empty_after: 2s
    node_join_timeout: {join_timeout}
    template: {{allocatable: {{cpu: 4, memory: 16Gi}}}}"
    )
}

fn packing(groups: &str) -> String {
    format!("scan_interval: 1s\npacking: {{batch_window: 1s}}\nnode_groups:{groups}\n")
}

/// From now on, only the machines of the returned cloud groups join, and all as `pool: ci`.
fn choose_who_joins(stage: &mut Stage) -> Arc<Mutex<BTreeSet<&'static str>>> {
    stage.kubelets.set_paused(true);
    let aws = stage.aws.clone();
    let joining = Arc::<Mutex<BTreeSet<&str>>>::default();
    let groups = joining.clone();
    stage.kubelets = Kubelets::start(stage.kube.clone(), move || {
        let aws = aws.clone();
        let groups = groups.lock().unwrap().clone();
        async move {
            let machines = aws.machines().await.into_iter();
            let joined = machines.filter(|machine| groups.contains(&*machine.group));
            joined.map(|machine| Machine { group: "ci".into(), ..machine }).collect()
        }
    });
    joining
}

/// Starts the controller as the same pod, so that it need not wait for the Lease.
async fn start_with_journal(stage: &Stage, journal: &str) -> Controller {
    Controller::ready(stage.command("controller").args(["--journal", journal])).await
}

fn desired(stage: &Stage, group: &str) -> u32 {
    stage.aws.with_mock(|mock| mock.group(group).desired)
}

async fn recorded(stage: &Stage, group: &str) -> Value {
    let text = stage.kube.get(RECORD).await["data"][group].take();
    serde_json::from_str(text.as_str().unwrap_or("null")).unwrap()
}

async fn force_out(stage: &Stage, node: &str) {
    let patch = json!({"spec": {"taints": [{"key": FORCE, "effect": "NoSchedule"}]}});
    stage.kube.patch(&format!("/api/v1/nodes/{node}"), &patch).await;
}

#[tokio::test]
async fn only_a_machine_that_ebbtide_launched_is_terminated_for_never_joining() {
    let mut stage = Stage::mocked(0).await;
    choose_who_joins(&mut stage);
    foreign_machines_are_left_alone(&stage).await;
    many_failed_launches_are_kept(&stage).await;
    a_failed_launch_is_terminated_after_a_crash_that_left_no_journal(&stage).await;
}

/// Simulates a wrong kubeconfig context, in which no machine is ever a Node.
async fn foreign_machines_are_left_alone(stage: &Stage) {
    stage.aws.add_group("elsewhere", [0, 10, 30]).await;
    // Long ago, a controller died between recording a launch of ten and making it.
    let stale =
        json!({"claim": {"known": [], "unconfirmed": 10, "unseen_size": 10, "asked_at": 0}});
    stage.kube.patch(RECORD, &json!({"data": {"elsewhere": stale.to_string()}})).await;
    stage.configure(&packing(&group("elsewhere", 12, "3s")));
    stage.add_pods("work", 6).await;
    let mut controller = start_with_journal(stage, "foreign").await;
    controller.shows(r#"ebbtide_foreign_machines{node_group="elsewhere"}"#, 10).await;
    controller.shows(r#"ebbtide_failed_launches_kept{node_group="elsewhere"}"#, 2).await;
    controller.scans(4).await;

    assert_eq!(recorded(stage, "elsewhere").await["machines"].as_array().unwrap().len(), 2);
    assert_eq!((desired(stage, "elsewhere"), stage.aws.calls(TERMINATE).len()), (12, 0));
    assert_eq!(controller.stop().await, Some(0));
    stage.assert_sound("foreign").await;
}

async fn many_failed_launches_are_kept(stage: &Stage) {
    stage.aws.add_group("broken", [0, 0, 30]).await;
    stage.configure(&packing(&group("broken", 20, "3s")));
    let mut controller = start_with_journal(stage, "broken").await;
    controller.shows(r#"ebbtide_failed_launches_kept{node_group="broken"}"#, 6).await;
    controller.scans(4).await;
    assert_eq!((desired(stage, "broken"), stage.aws.calls(TERMINATE).len()), (6, 0));
    controller.kill().await;
}

async fn a_failed_launch_is_terminated_after_a_crash_that_left_no_journal(stage: &Stage) {
    stage.configure(&packing(&group("ci", 1, "1h")));
    stage.aws.slow_writes_by(4000);
    let earlier = stage.aws.calls(LAUNCH).len();
    let mut controller = start_with_journal(stage, "crashed").await;
    eventually("the call arrives", async || stage.aws.calls(LAUNCH).len() > earlier).await;
    controller.kill().await;
    stage.aws.slow_writes_by(0);
    stage.delete_pods("work").await;

    stage.configure(&packing(&group("ci", 1, "3s")));
    let _controller = start_with_journal(stage, "empty").await;
    eventually("the machine is terminated, and has left the record", async || {
        stage.aws.calls(TERMINATE).len() == 1 && recorded(stage, "ci").await.is_null()
    })
    .await;
    assert_eq!(stage.aws.calls(TERMINATE)[0].get("InstanceId"), "i-0019");
    assert_eq!(desired(stage, "ci"), 0);
}

#[tokio::test]
async fn a_fleets_instance_that_never_starts_is_terminated_by_a_recorded_decision() {
    let stage = Stage::mocked(0).await;
    stage.aws.with_mock(|mock| mock.fleets_hang = true);
    let aws = "\n    aws: {launch_template_id: lt-1, fleet_instance_ready_timeout: 2s}";
    stage.configure(&packing(&(group("ci", 1, "1h") + aws)));
    stage.add_pods("work", 1).await;
    let mut controller = start_with_journal(&stage, "fleet").await;
    let done =
        r#"ebbtide_actions_total{action="remove_unattached",node_group="ci",outcome="done"}"#;
    controller.shows(done, 1).await;
    assert_eq!(stage.aws.with_mock(|mock| mock.instances[0].state), "terminated");
    assert_eq!(controller.stop().await, Some(0));
    stage.assert_sound("fleet").await;
    let story = stage.ebbtide("explain group ci --journal fleet").await.succeeded();
    assert!(story.contains("could not be attached to the cloud group within 2s"), "{story}");
}

#[tokio::test]
async fn the_launch_record_delays_no_launch_and_can_veto_a_termination() {
    let mut stage = Stage::mocked(0).await;
    let joining = choose_who_joins(&mut stage);
    joining.lock().unwrap().insert("ci");
    stage.configure(&packing(&group("ci", 1, "1h")));

    // The chart's account may not create the ConfigMap again.
    stage.kube.delete(RECORD).await;
    stage.kubelets.hold_booting(true);
    let mut controller = start_with_journal(&stage, "first").await;
    stage.add_pods("work", 1).await;
    eventually("a machine is launched", async || stage.launched() == 1).await;
    controller.says("cannot be recorded in ConfigMap ebbtide/ebbtide-launches").await;
    controller.shows("ebbtide_launch_record_failing", 1).await;
    controller.answers("status", 200, "launches cannot be recorded").await;
    let empty = json!({"metadata": {"name": "ebbtide-launches"}});
    stage.kube.create("/api/v1/namespaces/ebbtide/configmaps", &empty).await;
    let has_a_machine = async |group| recorded(&stage, group).await["machines"][0].is_string();
    eventually("the machine is recorded", async || has_a_machine("ci").await).await;
    controller.shows("ebbtide_launch_record_failing", 0).await;
    stage.kubelets.hold_booting(false);
    eventually("it has joined, and left the record", async || !has_a_machine("ci").await).await;
    controller.kill().await;

    stage.delete_pods("work").await;
    stage.kube.delete("/api/v1/nodes/i-0001").await;
    stage.configure(&packing(&group("ci", 1, "3s")));
    let mut controller = start_with_journal(&stage, "second").await;
    controller.scans(8).await;
    assert_eq!(stage.aws.calls(TERMINATE).len(), 0);
    controller.kill().await;

    // Each new process inherits a termination that the cloud has kept deferring.
    stage.add_pods("more", 1).await;
    stage.aws.inject(TERMINATE, 100, Failure::Refuse(400, "Throttling"));
    for (name, objection) in
        [("paused", "removals have been paused"), ("lost", "it is not recorded")]
    {
        stage.aws.add_group(name, [0, 0, 30]).await;
        let config = packing(&group(name, 1, "3s"));
        stage.configure(&config);
        let earlier = stage.aws.calls(TERMINATE).len();
        let mut controller = start_with_journal(&stage, name).await;
        eventually("the call arrives", async || stage.aws.calls(TERMINATE).len() > earlier + 1)
            .await;
        controller.kill().await;
        match name {
            "paused" => stage.configure(&format!("pause_removals: true\n{config}")),
            _ => stage.kube.patch(RECORD, &json!({"data": null})).await,
        }
        let mut controller = start_with_journal(&stage, name).await;
        controller.says(&format!("it was called off, since {objection}")).await;
        controller.kill().await;
    }
}

#[tokio::test]
async fn cloud_groups_with_one_label_keep_their_own_nodes_and_outlast_each_others_faults() {
    let mut stage = Stage::mocked(0).await;
    choose_who_joins(&mut stage).lock().unwrap().extend(["ci", "spot"]);
    stage.aws.add_group("spot", [0, 0, 30]).await;
    let groups = ["deleted", "spot", "ci"].map(|name| group(name, 1, "1h")).concat();
    stage.configure(&packing(&groups));
    let mut controller = start_with_journal(&stage, "shared").await;
    controller.says(r#""deleted" is not among the Auto Scaling groups"#).await;
    controller.shows("ebbtide_cloud_failing", 1).await;

    for (count, batch) in [(1, "first"), (2, "second")] {
        stage.add_pods(batch, 1).await;
        stage.runs_pods(count).await;
        controller.scans(3).await;
        assert_eq!(stage.launched(), count);
    }
    assert_eq!([desired(&stage, "spot"), desired(&stage, "ci")], [1, 1]);
    stage.kube.delete(PODS).await;
    stage.settles_at(0).await;
    for name in ["spot", "ci"] {
        let labels = format!(r#"action="remove_node",node_group="{name}",outcome="done""#);
        controller.shows(&format!("ebbtide_actions_total{{{labels}}}"), 1).await;
    }
    assert!(!controller.log().contains("did not happen"), "{}", controller.log());
    assert_eq!(controller.stop().await, Some(0));
    stage.assert_sound("shared").await;

    // Only a group that launches fleets needs this call to be read.
    stage.aws.inject("DescribeInstances", 10_000, Failure::Refuse(403, "UnauthorizedOperation"));
    let unreadable = group("spot", 1, "1h") + "\n    aws: {launch_template_id: lt-1}";
    stage.configure(&packing(&(unreadable + &group("ci", 1, "1h"))));
    let controller = start_with_journal(&stage, "unreadable").await;
    controller.says(r#"cloud group "spot" cannot be read"#).await;
    controller.answers("status", 200, "a cloud group cannot be read or scaled").await;
    stage.add_pods("third", 1).await;
    stage.runs_pods(1).await;
}

#[tokio::test]
async fn a_launch_passes_removals_and_a_node_stays_until_its_lifecycle_hook_is_over() {
    let stage = Stage::mocked(4).await;
    stage.aws.with_mock(|mock| mock.group("ci").terminating_hooks = vec!["drain"]);
    for node in ["i-0001", "i-0002", "i-0003"] {
        force_out(&stage, node).await;
    }
    stage.add_pods("work", 2).await;
    stage.runs_pods(1).await;
    let mut controller = start_with_journal(&stage, "first").await;
    let removed = r#"ebbtide_actions_total{action="remove_node",node_group="ci",outcome="done"}"#;
    controller.shows(removed, 3).await;
    stage.runs_pods(2).await;

    let log = controller.log();
    assert!(log.find("remove_node i-0003").unwrap() < log.find("scale +1").unwrap(), "{log}");
    assert_eq!(stage.aws.writes(), [LAUNCH, TERMINATE, TERMINATE, TERMINATE]);
    assert_eq!((desired(&stage, "ci"), stage.nodes().await.len()), (2, 5));
    assert_eq!(stage.nodes().await[0]["spec"]["taints"][0]["value"], "terminating");

    controller.kill().await;
    let controller = start_with_journal(&stage, "second").await;
    controller.scans(6).await;
    assert_eq!(stage.nodes().await.len(), 5);
    stage.aws.with_mock(|mock| mock.group("ci").terminating_hooks.clear());
    stage.settles_at(2).await;
    assert_eq!(stage.aws.writes().len(), 4);
    stage.assert_sound("second").await;
}

#[tokio::test]
async fn on_gce_removals_share_a_call_and_a_frozen_group_stops_no_other() {
    let gce = Gce::mock().await;
    gce.add_group("ci", 6, false);
    gce.add_group("frozen", 0, false);
    let cloud = gce.clone();
    let machines = move || std::future::ready(cloud.machines());
    let stage =
        stage_with(ControlPlane::start().await, &["cloudProvider=gce"], "ci", machines).await;
    eventually("the nodes have joined", async || stage.nodes().await.len() == 6).await;
    for machine in &gce.machines()[..5] {
        force_out(&stage, &machine.name).await;
    }
    let ci = CONFIG.split_once("node_groups:\n").unwrap().1;
    let unlimited =
        ci.replace(": ci", ": frozen").replace("    min_nodes: 1\n    max_nodes: 20\n", "");
    stage.configure(&format!("{CONFIG}{unlimited}"));
    gce.inject("deleteInstances", Failure::Refuse(403, "rateLimitExceeded"));
    let mut command = stage.command("journal");
    command.args([
        "--gce-endpoint",
        &gce.url,
        "--gce-project",
        gce::PROJECT,
        "--gce-zone",
        gce::ZONE,
    ]);
    let controller = Controller::ready(command.env("CLOUDSDK_AUTH_ACCESS_TOKEN", gce::TOKEN)).await;
    controller.says(r#"set max_nodes in node group "frozen""#).await;
    controller.shows("ebbtide_cloud_failing", 1).await;

    eventually("five nodes are removed", async || stage.nodes().await.len() == 1).await;
    let calls = gce.calls("deleteInstances");
    let sizes = calls.iter().map(|call| call.body["instances"].as_array().unwrap().len());
    assert_eq!((Vec::from_iter(sizes), gce.machines().len()), (vec![5, 5], 1));
    stage.assert_sound("journal").await;
}
