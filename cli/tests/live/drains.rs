//! The controller's drains, against the real Eviction API and the real budget controller.

use ebbtide_testkit::eventually;

use crate::stage::*;

const DRAINING: &str = "ebbtide.io/draining";

/// Two nodes. The first is tainted, and has one pod whose budget allows no eviction.
async fn stage_with_a_kept_pod(tainted_seconds_ago: u64) -> Stage {
    let stage = Stage::mocked(1).await;
    deploy(&stage, "web", 1, "1", 5).await;
    stage.runs_pods(1).await;
    protect(&stage, "web", 1).await;
    stage.aws.with_mock(|mock| mock.group("ci").desired = 2);
    stage.settles_at(2).await;
    taint(&stage, "i-0001", tainted_seconds_ago).await;
    stage
}

#[tokio::test]
async fn a_voluntary_drain_obeys_a_budget_and_a_new_leader_finishes_it() {
    let stage = stage_with_a_kept_pod(60).await;
    stage.configure(&format!("{CONFIG}    drain_after: 10s"));
    let mut first = Controller::ready(stage.command("first").arg("--no-leader-elect")).await;
    first.says("disruption budget default/web allows no eviction").await;

    stage.kube.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web").await;
    eventually("the drain has begun", async || {
        taint_keys(&stage, "i-0001").await.contains(&DRAINING.into())
    })
    .await;
    first.kill().await;
    let second = Controller::ready(stage.command("second").arg("--no-leader-elect")).await;
    stage.settles_at(1).await;
    stage.runs_pods(1).await;
    assert!(second.log().contains("resuming a drain that an earlier process started"));
    assert_eq!(Vec::from_iter(stage.kubelets.stopped().into_iter().map(|(_, grace)| grace)), [5]);
    second.shows(r#"ebbtide_removal_results_total{node_group="ci",result="removed"}"#, 1).await;
    let status =
        stage.ebbtide(&format!("status --controller {}", second.address)).await.succeeded();
    assert!(status.contains("i-0001: removed at"), "{status}");
    stage.assert_sound("second").await;
}

#[tokio::test]
async fn the_hard_deadline_evicts_first_and_deletes_what_a_budget_refuses() {
    let stage = stage_with_a_kept_pod(7200).await;
    stage.configure(&format!("removal: {{hard_drain_timeout: 20s}}\n{CONFIG}"));
    let controller = stage.controller("journal").await;
    controller.says("would violate the pod's disruption budget").await;
    let node = stage
        .ebbtide(&format!("explain node i-0001 --controller {}", controller.address))
        .await
        .succeeded();
    assert!(node.contains("and draining") && node.contains("waiting for default/web-"), "{node}");
    stage.settles_at(1).await;
    assert!(controller.log().contains("delete_pod default/web-"));
    assert_eq!(Vec::from_iter(stage.kubelets.stopped().into_iter().map(|(_, grace)| grace)), [5]);
    stage.assert_sound("journal").await;
}
