use ebbtide_cloud::metadata::Platform;
use ebbtide_engine::Span;
use ebbtide_engine::model::{Due, NoticeKind};
use ebbtide_testkit::metadata::Gce;
use ebbtide_testkit::{eventually, http_get, pause};

use crate::metadata::kit::{BAD_REPLIES, Feed, HANG, at, client, identity};

fn feed(gce: &Gce, source: &'static str) -> Feed {
    Feed::of(Platform::Gce, &gce.url, source)
}

#[tokio::test]
async fn one_waiting_request_hears_of_a_preemption() {
    let gce = Gce::start().await;
    let mut feed = feed(&gce, "preempted");
    assert_eq!(feed.next().await, Ok(Vec::new()));
    eventually("the long poll waits", async || gce.requests() >= 2).await;
    pause(1200).await;
    assert_eq!(gce.requests(), 2);

    gce.preempt();
    assert_eq!(feed.notice().await, (NoticeKind::Preemption, Due::Within(Span::from_secs(30))));
    gce.withdraw_preemption();
    assert_eq!(feed.next().await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_stop_for_maintenance_is_a_notice_and_a_migration_is_none() {
    let gce = Gce::start().await;
    gce.announce_maintenance();
    let mut feed = feed(&gce, "maintenance-event");
    let notice = feed.notices(1).await.remove(0);
    assert_eq!(
        (notice.kind, notice.due, notice.with_accelerators),
        (NoticeKind::Maintenance, Due::Within(Span::from_secs(60)), Some(Span::from_secs(3600)))
    );
    gce.announce_migration();
    assert_eq!(feed.next().await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_window_is_a_notice_unless_the_vm_migrates() {
    let gce = Gce::start().await;
    let start = gce.schedule_window(86_400);
    let mut feed = feed(&gce, "upcoming-maintenance");
    assert_eq!(feed.notice().await, (NoticeKind::Maintenance, at(start)));
    gce.announce_migration();
    assert_eq!(feed.notices(0).await, []);
}

#[tokio::test]
async fn nothing_yet_none_and_a_missing_key_are_no_window() {
    let gce = Gce::start().await;
    assert_eq!(feed(&gce, "upcoming-maintenance").next().await, Ok(Vec::new()));
    gce.withdraw_window();
    assert_eq!(feed(&gce, "upcoming-maintenance").next().await, Ok(Vec::new()));
    gce.remove("instance/upcoming-maintenance");
    assert_eq!(feed(&gce, "upcoming-maintenance").next().await, Ok(Vec::new()));
}

#[tokio::test]
async fn an_outage_does_not_withdraw_a_window() {
    let gce = Gce::start().await;
    gce.schedule_window(600);
    feed(&gce, "upcoming-maintenance").outlasts(&gce, &BAD_REPLIES[..1]).await;
}

#[tokio::test]
async fn a_hidden_preemption_key_is_unknown() {
    let gce = Gce::start().await;
    gce.remove("instance/preempted");
    let fault = feed(&gce, "preempted").next().await.unwrap_err();
    assert!(fault.to_string().contains("hostNetwork"), "{fault}");
}

#[tokio::test]
async fn defect_the_idle_key_cancelled_a_real_notice() {
    let gce = Gce::start().await;
    gce.preempt();
    let (mut preempted, mut idle) = (feed(&gce, "preempted"), feed(&gce, "maintenance-event"));
    let notices = preempted.notices(1).await;
    assert_eq!(idle.next().await, Ok(Vec::new()));
    // This reading comes when the server's wait runs out, before the client's does.
    assert_eq!(preempted.next().await, Ok(notices));
}

#[tokio::test]
async fn defect_a_restart_restarted_the_deadline_so_ids_outlive_the_client() {
    let gce = Gce::start().await;
    gce.preempt();
    let before = feed(&gce, "preempted").notices(1).await;
    assert_eq!(feed(&gce, "preempted").notices(1).await, before);
}

#[tokio::test]
async fn defect_the_long_poll_had_no_timeout() {
    let gce = Gce::start().await;
    gce.preempt();
    feed(&gce, "preempted").outlasts(&gce, &HANG).await;
}

#[tokio::test]
async fn defect_a_503_stalled_the_long_poll() {
    let gce = Gce::start().await;
    gce.preempt();
    feed(&gce, "preempted").outlasts(&gce, &BAD_REPLIES).await;
}

#[tokio::test]
async fn a_server_that_never_waits_is_not_flooded() {
    let (gce, start) = (Gce::start().await, std::time::Instant::now());
    gce.ignore_waits();
    let mut feed = feed(&gce, "preempted");
    for _ in 0..4 {
        assert_eq!(feed.next().await, Ok(Vec::new()));
    }
    assert!(gce.requests() as u64 <= 2 + start.elapsed().as_secs());
}

#[tokio::test]
async fn the_vm_knows_its_names() {
    let gce = Gce::start().await;
    let metadata = client(Platform::Gce, &gce.url);
    pause(50).await;
    assert_eq!(gce.requests(), 0);
    assert_eq!(metadata.node_name().await.unwrap(), "node-1");
    assert_eq!(
        identity(&*metadata).await,
        ["node-1", "projects/1234/machineTypes/n2-standard-4", "us-central1-a", "example"]
    );
    assert_eq!(http_get(&format!("{}/computeMetadata/v1/instance/name", gce.url)).await.0, 403);
}
