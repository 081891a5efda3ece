use ebbtide_cloud::metadata::Platform;
use ebbtide_engine::Span;
use ebbtide_engine::model::{Due, NoticeKind};
use ebbtide_testkit::http_get;
use ebbtide_testkit::metadata::{Failure, Imds};

use crate::metadata::kit::{BAD_REPLIES, Feed, HANG, at, client, identity};

fn feed(imds: &Imds, source: &'static str) -> Feed {
    Feed::of(Platform::Aws, &imds.url, source)
}

#[tokio::test]
async fn a_spot_notice_has_a_time() {
    let imds = Imds::start().await;
    let mut feed = feed(&imds, "spot");
    assert_eq!(feed.next().await, Ok(Vec::new()));
    let time = imds.preempt(120);
    assert_eq!(feed.notice().await, (NoticeKind::Preemption, at(time)));
    assert_eq!(imds.tokens_issued(), 1);
}

#[tokio::test]
async fn rebalance_advice_has_none() {
    let imds = Imds::start().await;
    imds.advise_rebalance();
    let mut feed = feed(&imds, "rebalance");
    assert_eq!(feed.notice().await, (NoticeKind::Rebalance, Due::Unknown));
    imds.withdraw_rebalance();
    assert_eq!(feed.notices(0).await, []);
}

#[tokio::test]
async fn defect_every_scheduled_event_drained_at_once_so_each_keeps_its_time() {
    let imds = Imds::start().await;
    let near = imds.schedule("a", "system-reboot", 60);
    let far = imds.schedule("b", "instance-retirement", 14 * 86_400);
    let mut feed = feed(&imds, "scheduled-events");
    let notices = feed.notices(2).await;
    let seen = Vec::from_iter(notices.iter().map(|n| (&*n.id, n.due, n.lingers)));
    assert_eq!(seen, [("a", at(near), true), ("b", at(far), true)]);
    imds.cancel("a");
    assert_eq!(feed.notice().await, (NoticeKind::Maintenance, at(far)));
}

#[tokio::test]
async fn defect_the_lifecycle_event_was_new_at_each_poll() {
    let imds = Imds::start().await;
    let mut feed = feed(&imds, "lifecycle");
    assert_eq!(feed.next().await, Ok(Vec::new()));
    imds.set_lifecycle("Terminated");
    let first = feed.notices(1).await;
    assert_eq!(
        (first[0].kind, first[0].due, first[0].awaits_approval),
        (NoticeKind::Termination, Due::Within(Span::from_secs(300)), true)
    );
    assert_eq!(feed.next().await, Ok(first));
}

#[tokio::test]
async fn defect_a_401_persisted_and_its_retry_repeated_the_token_header() {
    let imds = Imds::start().await;
    let metadata = client(Platform::Aws, &imds.url);
    metadata.identity().await.unwrap();
    imds.expire_tokens();
    metadata.identity().await.unwrap();
    assert_eq!((imds.unauthorized(), imds.tokens_issued()), (1, 2));
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let imds = Imds::start().await;
    imds.limit_token_life(4);
    let mut feed = feed(&imds, "spot");
    while imds.tokens_issued() < 2 {
        feed.next().await.unwrap();
    }
    assert_eq!(imds.unauthorized(), 0);
}

#[tokio::test]
async fn version_1_serves_only_while_the_token_route_is_absent_or_forbidden() {
    for (status, falls_back) in [(403, true), (404, true), (405, true), (400, false), (503, false)]
    {
        let imds = Imds::start().await;
        let metadata = client(Platform::Aws, &imds.url);
        imds.refuse_tokens(Some(status));
        assert_eq!(metadata.identity().await.is_ok(), falls_back, "{status}");
        imds.refuse_tokens(None);
        assert!(metadata.identity().await.is_ok(), "{status}");
    }
}

#[tokio::test]
async fn a_server_with_no_keys_at_all_is_unknown() {
    let imds = Imds::start().await;
    imds.fail_with(Failure::Status(404));
    assert_eq!(feed(&imds, "spot").next().await.unwrap_err().status, Some(404));
}

#[tokio::test]
async fn a_token_that_never_comes_hints_at_the_hop_limit() {
    let imds = Imds::start().await;
    imds.fail_with(Failure::Hang);
    let fault = feed(&imds, "spot").next().await.unwrap_err().to_string();
    assert!(fault.contains("hostNetwork") && fault.contains("hop limit"), "{fault}");
}

#[tokio::test]
async fn defect_the_fourth_identical_error_crashed_the_handler() {
    let imds = Imds::start().await;
    imds.preempt(120);
    feed(&imds, "spot").outlasts(&imds, &[BAD_REPLIES[0]; 4]).await;
}

#[tokio::test]
async fn garbage_and_a_hung_connection_are_unknown() {
    let imds = Imds::start().await;
    imds.preempt(120);
    feed(&imds, "spot").outlasts(&imds, &[&BAD_REPLIES[2..], &HANG].concat()).await;
}

#[tokio::test]
async fn the_instance_knows_itself_but_not_its_node() {
    let imds = Imds::start().await;
    let metadata = client(Platform::Aws, &imds.url);
    assert_eq!(identity(&*metadata).await, ["i-0001", "m5.large", "us-east-1a", "123456789012"]);
    assert!(metadata.node_name().await.unwrap_err().to_string().ends_with("pass --node"));
    assert_eq!(http_get(&format!("{}/latest/meta-data/instance-id", imds.url)).await.0, 401);
}
