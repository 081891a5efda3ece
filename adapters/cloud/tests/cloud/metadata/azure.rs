use ebbtide_cloud::metadata::Platform;
use ebbtide_engine::model::{Due, NoticeKind};
use ebbtide_remote::Effect;
use ebbtide_testkit::http_get;
use ebbtide_testkit::metadata::Azure;

use crate::metadata::kit::{BAD_REPLIES, Feed, HANG, at, client, identity};

const SOURCE: &str = "scheduled-events";

fn feed(azure: &Azure) -> Feed {
    Feed::of(Platform::Azure, &azure.url, SOURCE)
}

#[tokio::test]
async fn our_events_become_notices_and_the_neighbours_do_not() {
    let azure = Azure::start().await;
    azure.schedule_for(&["pool_10"], "theirs", "Preempt", 30);
    let expected = [
        ("Preempt", NoticeKind::Preemption),
        ("Reboot", NoticeKind::Maintenance),
        ("Redeploy", NoticeKind::Maintenance),
        ("Terminate", NoticeKind::Termination),
    ]
    .map(|(name, kind)| (name, kind, at(azure.schedule(name, name, 600)), true));
    let notices = feed(&azure).next().await.unwrap();
    let seen = Vec::from_iter(notices.iter().map(|n| (&*n.id, n.kind, n.due, n.awaits_approval)));
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn defect_a_freeze_drained_the_node_for_good() {
    let azure = Azure::start().await;
    let time = azure.schedule("a", "Freeze", 900);
    let mut feed = feed(&azure);
    assert_eq!(feed.notice().await, (NoticeKind::Freeze, at(time)));
    azure.withdraw("a");
    assert_eq!(feed.notices(0).await, []);
}

#[tokio::test]
async fn approval_starts_an_event_and_is_safe_to_repeat() {
    let azure = Azure::start().await;
    let metadata = client(Platform::Azure, &azure.url);
    azure.schedule("a", "Reboot", 900);
    metadata.approve(SOURCE, "a").await.unwrap();
    let started = feed(&azure).notices(1).await.remove(0);
    assert_eq!((started.due, started.awaits_approval), (Due::Unknown, false));

    metadata.approve(SOURCE, "a").await.unwrap();
    azure.withdraw("a");
    metadata.approve(SOURCE, "a").await.unwrap();
    assert_eq!(azure.approvals(), ["a"]);
}

#[tokio::test]
async fn an_event_that_names_another_vm_is_never_approved() {
    let azure = Azure::start().await;
    azure.schedule_for(&[Azure::VM, "pool_2"], "shared", "Reboot", 900);
    azure.schedule_for(&["pool_2"], "theirs", "Reboot", 900);
    assert!(!feed(&azure).notices(1).await[0].awaits_approval);
    for id in ["shared", "theirs"] {
        let fault = client(Platform::Azure, &azure.url).approve(SOURCE, id).await.unwrap_err();
        assert_eq!(fault.effect, Effect::Refused);
    }
    assert!(azure.approvals().is_empty());
}

#[tokio::test]
async fn the_first_call_may_be_slow() {
    let azure = Azure::start().await;
    azure.slow_first_call_by(5500);
    assert_eq!(feed(&azure).next().await, Ok(Vec::new()));
}

#[tokio::test]
async fn bad_replies_and_a_hung_connection_are_unknown() {
    let azure = Azure::start().await;
    azure.schedule("a", "Preempt", 30);
    feed(&azure).outlasts(&azure, &[&BAD_REPLIES[..], &HANG].concat()).await;
}

#[tokio::test]
async fn the_vm_knows_itself_but_not_its_node() {
    let azure = Azure::start().await;
    let metadata = client(Platform::Azure, &azure.url);
    assert_eq!(
        identity(&*metadata).await,
        ["pool_1", "Standard_D4s_v5", "westeurope-2", "00000000-0000-0000-0000-000000000001"]
    );
    assert!(metadata.node_name().await.unwrap_err().to_string().ends_with("pass --node"));
    let url = format!("{}/metadata/scheduledevents?api-version=2020-07-01", azure.url);
    assert_eq!(http_get(&url).await.0, 400);
}
