//! The controller dies, or loses its Lease.

use std::cell::Cell;

use ebbtide_testkit::{Relay, eventually, pause, pod};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::stage::*;

const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

#[tokio::test]
async fn twenty_kills_launch_nothing_twice_and_remove_no_busy_node() {
    const WRITE_MILLIS: u64 = 300;
    let stage = Stage::mocked(1).await;
    stage.aws.slow_writes_by(WRITE_MILLIS);
    // This pod requests nothing, and keeps the oldest node, which is always the first to be
    // tainted.
    stage.kube.create(PODS, &pod("pinned", "0")).await;
    stage.runs_pods(1).await;

    let is_done = Cell::new(false);
    let kills = async {
        let mut chance = ChaCha8Rng::seed_from_u64(4);
        for _ in 0..20 {
            let mut controller = Controller::start(&mut stage.command("journal"));
            let writes = stage.aws.writes().len();
            // Half of the kills come at random, and half just before, during or just after a write.
            if chance.next_u32() % 2 == 0 {
                pause(chance.next_u64() % 2000).await;
            } else {
                while stage.aws.writes().len() == writes {
                    pause(5).await;
                }
                pause(chance.next_u64() % (WRITE_MILLIS + 50)).await;
            }
            controller.kill().await;
        }
        is_done.set(true);
        stage.controller("journal").await
    };
    let waves = async {
        let mut size = 1;
        while !is_done.get() {
            let launched = stage.launched();
            stage.add_pods("wave", 5).await;
            stage.runs_pods(6).await;
            stage.delete_pods("wave").await;
            stage.settles_at(2).await;
            assert_eq!(stage.launched() - launched, 5 - size);
            size = 2;
        }
    };
    let (_controller, ()) = tokio::join!(kills, waves);

    let mut ended = Vec::from_iter(
        stage.aws.calls(TERMINATE).iter().map(|call| call.get("InstanceId").to_owned()),
    );
    ended.sort();
    assert!(ended.windows(2).all(|pair| pair[0] != pair[1]), "{ended:?}");
    stage.assert_sound("journal").await;
    let history = stage.ebbtide("explain node i-0001 --journal journal").await.succeeded();
    assert!(history.contains("the node has 1 pod"), "{history}");
}

#[tokio::test]
async fn a_new_leader_with_an_empty_journal_launches_nothing_twice() {
    let stage = Stage::mocked(1).await;
    let mut first = Controller::ready(stage.command("first").args(SHORT_LEASE)).await;
    let mut second = Controller::start(stage.command("second").args(SHORT_LEASE));
    second.answers("readyz", 200, "standing by").await;
    assert_eq!(second.metric("ebbtide_leader").await, 0.0);

    stage.kubelets.hold_booting(true);
    stage.add_pods("work", 4).await;
    eventually("three are launched", async || stage.launched() == 4).await;
    first.kill().await;
    second.says("needs 3 more nodes, and has 3 launching already").await;
    stage.kubelets.hold_booting(false);
    stage.runs_pods(4).await;
    second.scans(3).await;
    assert_eq!(stage.launched(), 4);

    // The third leader finds a busy node that was tainted long before it started.
    assert_eq!(second.stop().await, Some(0));
    let lease = stage.kube.get(&format!("{LEASES}/escalator-leader-elect")).await;
    assert_eq!(
        (&lease["spec"]["holderIdentity"], &lease["spec"]["leaseTransitions"]),
        (&json!(""), &json!(1))
    );
    stage.delete_pods("work").await;
    let mut pinned = pod("pinned", "0");
    pinned["spec"]["nodeName"] = json!("i-0001");
    stage.kube.create(PODS, &pinned).await;
    taint(&stage, "i-0001", 600).await;
    let _third = stage.controller("third").await;
    stage.settles_at(2).await;
    for journal in ["first", "second", "third"] {
        stage.assert_sound(journal).await;
    }
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_before_a_standby_takes_over() {
    let mut stage = Stage::mocked(1).await;
    let mut standby = stage.command("standby");
    let relay = Relay::start(&stage.kube).await;
    stage.route_through(&relay.url).await;
    let mut leader = Controller::ready(stage.command("leader").args(SHORT_LEASE)).await;
    let standby = Controller::start(standby.args(SHORT_LEASE));
    standby.says("\"leader\" holds the Lease").await;

    relay.cut();
    assert_eq!(leader.status().await, Some(1));
    assert!(leader.log().contains("the Lease is lost") && !standby.log().contains("became leader"));
    standby.says("standby became leader").await;
}
