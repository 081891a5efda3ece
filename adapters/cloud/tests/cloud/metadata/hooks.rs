//! What an approval does on AWS.

use ebbtide_cloud::aws::{Account, LifecycleHooks};
use ebbtide_remote::Fault;
use ebbtide_testkit::aws::{Aws, Failure, REGION};
use ebbtide_testkit::eventually;

const COMPLETE: &str = "CompleteLifecycleAction";

/// A group that is letting `i-0001` go.
async fn group_with(terminating_hooks: &[&'static str]) -> Aws {
    let aws = Aws::mock().await;
    aws.add_group("ci", [0, 1, 1]).await;
    aws.with_mock(|mock| {
        let group = mock.group("ci");
        group.launching_hooks = vec!["boot"];
        group.terminating_hooks = terminating_hooks.to_vec();
        group.desired = 0;
    });
    aws
}

async fn complete(aws: &Aws, named: Option<&str>) -> Result<(), Fault> {
    let hooks = LifecycleHooks::new(Account::at(&aws.url, REGION, "fake", "fake")).unwrap();
    hooks.complete("i-0001", named).await
}

fn completed(aws: &Aws) -> Vec<String> {
    aws.with_mock(|mock| mock.completed_hooks.iter().map(|(_, hook)| hook.clone()).collect())
}

#[tokio::test]
async fn the_only_terminating_hook_is_completed_though_the_reply_is_lost() {
    let aws = group_with(&["drain"]).await;
    aws.inject(COMPLETE, 1, Failure::LoseReply);
    complete(&aws, None).await.unwrap();
    assert_eq!(completed(&aws), ["drain"]);
    let calls = aws.calls(COMPLETE);
    let results = Vec::from_iter(calls.iter().map(|call| call.get("LifecycleActionResult")));
    assert_eq!(results, ["CONTINUE"; 2]);
}

#[tokio::test]
async fn no_hook_and_no_group_leave_nothing_to_do() {
    for aws in [group_with(&[]).await, Aws::mock().await] {
        complete(&aws, None).await.unwrap();
        complete(&aws, Some("drain")).await.unwrap();
        assert!(aws.writes().is_empty());
    }
}

#[tokio::test]
async fn several_hooks_need_the_name_of_one() {
    let aws = group_with(&["drain", "logs"]).await;
    for named in [None, Some("drian")] {
        let fault = complete(&aws, named).await.unwrap_err().to_string();
        assert!(fault.ends_with("set --aws-lifecycle-hook to one of: drain, logs"), "{fault}");
    }
    complete(&aws, Some("logs")).await.unwrap();
    assert_eq!(completed(&aws), ["logs"]);
}

#[tokio::test]
async fn a_hook_that_has_not_begun_is_not_taken_for_done() {
    for (state, warm_pool) in
        [("InService", None), ("Terminating", None), ("Warmed:Pending", Some("Stopped"))]
    {
        let aws = group_with(&["drain"]).await;
        aws.with_mock(|mock| {
            mock.group("ci").warm_pool = warm_pool;
            mock.instances[0].lifecycle_state = Some(state);
        });
        let reach_the_hook = async {
            eventually("it tries again", async || aws.calls(COMPLETE).len() >= 2).await;
            aws.with_mock(|mock| mock.instances[0].lifecycle_state = None);
        };
        tokio::join!(complete(&aws, None), reach_the_hook).0.unwrap();
        assert_eq!(completed(&aws), ["drain"], "{state}");
    }
}

#[tokio::test]
async fn a_denied_call_points_to_the_policy_that_allows_it() {
    let policy = include_str!("../../../../../deploy/iam-policy-agent.json");
    for action in ["DescribeAutoScalingInstances", "DescribeLifecycleHooks", COMPLETE] {
        let aws = group_with(&["drain"]).await;
        aws.inject(action, 1, Failure::Refuse(403, "AccessDenied"));
        let fault = complete(&aws, None).await.unwrap_err().to_string();
        assert!(fault.contains("deploy/iam-policy-agent.json"), "{fault}");
        assert!(policy.contains(&format!("\"autoscaling:{action}\"")));
    }
}
