//! What the controller does about nodes that have a termination notice.

use ebbtide_engine::model::{Announcement, Node, NoticeKind, Urgency};

use crate::stage::*;
use crate::story::*;

fn announce(node: &mut Node, kind: NoticeKind) {
    let mut notice = Announcement::default();
    (notice.kind, notice.urgency) = (kind, Urgency::Advisory);
    if kind != NoticeKind::Rebalance {
        (notice.urgency, notice.deadline) = (Urgency::Imminent, Some(START + span("2m")));
    }
    node.notices = vec![notice];
}

/// Each node holds one pod of this many cores, and the first scan is over.
fn busy(settings: &str, nodes: u32, cores: u32) -> Stage {
    let spec = container(&format!("cpu: {cores}"));
    let pods = (1..=nodes).map(|n| replica(&format!("p{n}"), &format!("n{n}"), "", &spec));
    let mut stage = Stage::new(Story::with_nodes(settings, nodes).pods(pods));
    stage.pass("10s");
    stage
}

fn interrupt(stage: &mut Stage, name: &str, kind: NoticeKind) -> Vec<String> {
    stage.edit(name, |node| announce(node, kind));
    stage.pass("0s")
}

#[test]
fn a_notice_launches_the_replacement_at_once_even_in_a_cool_down_and_only_once() {
    let mut stage = busy("", 4, 8);
    assert_eq!(stage.story.cloud.desired, 5);
    assert_eq!(interrupt(&mut stage, "n1", NoticeKind::Maintenance), ["10 scale 5..6"]);
    assert_eq!(stage.story.engine.groups()[0].usage.capacity, 30_000);
    assert_eq!(stage.pass("10m"), NOTHING);
}

#[test]
fn a_tainted_node_is_untainted_instead_but_never_an_interrupted_one() {
    let mut stage = busy("", 3, 5);
    for name in ["spare", "interrupted-spare"] {
        stage
            .story
            .see_node(tainted_for(node(name, if name == "spare" { "2h" } else { "1h" }), "0s"));
    }
    stage.add(replica("holder", "interrupted-spare", "", ""));
    stage.story.report_cloud(|cloud| (cloud.desired, cloud.launched) = (5, 5));
    assert_eq!(interrupt(&mut stage, "interrupted-spare", NoticeKind::Preemption), NOTHING);
    assert_eq!(interrupt(&mut stage, "n1", NoticeKind::Preemption), ["10 untaint spare"]);
}

#[test]
fn a_group_that_would_only_scale_down_again_launches_nothing() {
    let mut stage = busy("slow_node_removal_rate: 0", 4, 2);
    assert_eq!(interrupt(&mut stage, "n1", NoticeKind::Preemption), NOTHING);
    assert!(stage.why("replacement_not_needed").contains("26.6%"));
    assert_eq!(interrupt(&mut stage, "n2", NoticeKind::Preemption), ["10 scale 4..5"]);
}

#[test]
fn a_preempted_node_is_given_back_once_drained_so_that_the_cloud_does_not_replace_it_too() {
    let mut stage = busy("", 2, 5);
    assert_eq!(interrupt(&mut stage, "n1", NoticeKind::Preemption), ["10 scale 2..3"]);
    stage.tell(ebbtide_engine::Event::Gone(ebbtide_engine::model::ObjectKey::Pod(
        "default/p1".into(),
    )));
    assert_eq!(stage.pass("5s"), NOTHING);
    stage.edit("n1", |node| node.notices[0].drained = true);
    assert_eq!(
        (stage.pass("0s"), stage.story.cloud.desired),
        (vec!["15 remove_node n1".to_owned()], 2)
    );
}

#[test]
fn at_the_maximum_the_replacement_follows_the_removal_at_the_deadline() {
    let mut stage = busy("max_nodes: 2", 2, 5);
    assert_eq!(interrupt(&mut stage, "n1", NoticeKind::Preemption), NOTHING);
    assert_eq!(stage.pass("3m"), ["120 remove_node n1", "120 scale 1..2"]);
}

#[test]
fn a_machine_that_its_group_has_let_go_is_not_replaced_twice() {
    // The cloud has launched another already, and still wants two.
    let mut stage = busy("", 2, 5);
    assert_eq!(interrupt(&mut stage, "n1", NoticeKind::Termination), NOTHING);
    assert_eq!((stage.pass("10m"), stage.story.engine.groups()[0].launching), (vec![], 1));
}

#[test]
fn a_new_leader_replaces_an_interrupted_node_only_if_nobody_has() {
    for (desired, expected) in [(2, vec!["scale 2..3"]), (3, vec![])] {
        let mut interrupted = node("n1", "2h");
        announce(&mut interrupted, NoticeKind::Preemption);
        let mut story = Story::new("", [interrupted, node("n2", "1h")]).demand("10");
        story.report_cloud(|cloud| cloud.desired = desired);
        story.decisions = story.tell(ebbtide_engine::Event::ViewComplete);
        assert_eq!(story.requests(), expected);
    }
}

#[test]
fn without_early_replacement_a_notice_changes_nothing() {
    let mut stage = busy("", 2, 5);
    let mut config = stage.story.engine.config().clone();
    config.notices.early_replacement = false;
    stage.tell(ebbtide_engine::Event::Config(config.into()));
    assert_eq!(
        (interrupt(&mut stage, "n1", NoticeKind::Preemption), stage.pass("5m")),
        (vec![], vec![])
    );
}

#[test]
fn voluntary_drains_wait_for_notices_and_for_the_budget_that_interrupted_pods_will_spend() {
    for (kind, held_by) in
        [(NoticeKind::Maintenance, "notices_first"), (NoticeKind::Rebalance, "blocked")]
    {
        let mut interrupted = node("interrupted", "2h");
        announce(&mut interrupted, kind);
        let nodes = [tainted_for(node("old", "9h"), "1h"), interrupted, node("new", "1h")];
        let story =
            Story::new("drain_after: 2m, hard_delete_grace_period: 9h, min_nodes: 1", nodes);
        let mut stage = Stage::new(
            story.pods([replica("a", "old", "", ""), replica("b", "interrupted", "", "")]),
        );
        stage.apply("{kind: PodDisruptionBudget, metadata: {name: web}, spec: {selector: {}}, status: {disruptionsAllowed: 1}}");
        assert_eq!(stage.pass("30s"), NOTHING);
        assert!(stage.why(held_by).contains(if kind == NoticeKind::Rebalance {
            "interrupted nodes"
        } else {
            "1 interrupted node"
        }));
        stage.edit("interrupted", |node| node.notices.clear());
        assert_eq!(stage.pass("30s")[0], "60 drain old");
    }
}

#[test]
fn a_drain_under_way_evicts_nothing_while_a_notice_is_served() {
    let nodes =
        [tainted_for(node("old", "9h"), "1h"), node("interrupted", "2h"), node("new", "1h")];
    let story = Story::new(
        "drain_after: 2m, hard_delete_grace_period: 9h, min_nodes: 1, slow_node_removal_rate: 0, fast_node_removal_rate: 0",
        nodes,
    );
    let mut stage = Stage::new(story.pods([replica("a", "old", "", "")]));
    assert_eq!(stage.pass("2s"), ["0 drain old"]);
    interrupt(&mut stage, "interrupted", NoticeKind::Maintenance);
    assert_eq!(stage.pass("3m"), ["120 evict a 30", "120 remove_node old"]);
}

#[test]
fn a_busy_node_that_has_outlived_an_old_notice_is_not_removed() {
    for (deadline, boot_id, ready, expected) in [
        ("10s", "same", true, true),
        ("1h", "same", true, false),
        ("1h", "same", false, true),
        ("10s", "later", true, false),
    ] {
        let mut interrupted = node("n1", "2h");
        announce(&mut interrupted, NoticeKind::Preemption);
        (interrupted.notices[0].deadline, interrupted.notices[0].boot_id) =
            (Some(ago(deadline)), "same".into());
        (interrupted.boot_id, interrupted.ready) = (boot_id.into(), ready);
        let mut stage = busy("", 2, 5);
        stage.edit("n1", |node| *node = interrupted);
        assert_eq!(
            stage.pass("5m").contains(&"10 remove_node n1".to_owned()),
            expected,
            "{deadline} {boot_id} {ready}"
        );
    }
}

#[test]
fn advice_and_maintenance_do_not_put_off_the_hard_deadline() {
    for kind in [NoticeKind::Rebalance, NoticeKind::Maintenance] {
        let nodes = [tainted_for(node("old", "9h"), "59m"), node("new", "1h")];
        let story = Story::new("hard_delete_grace_period: 1h, min_nodes: 1", nodes);
        let mut stage = Stage::new(story.pods([replica("a", "old", "", "")]));
        assert_eq!(interrupt(&mut stage, "old", kind), NOTHING);
        assert_eq!(stage.pass("5m"), ["60 drain old", "65 evict a 30", "65 remove_node old"]);
    }
}
