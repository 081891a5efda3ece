//! Actions are only requests: they can fail, lag or go unanswered.

use ebbtide_engine::{Action, Event, Instant, Outcome};

use crate::story::*;

#[test]
fn nothing_is_decided_on_a_partial_view() {
    let mut story = Story::new("", [tainted_for(node("a", "1h"), "5m")]);
    story.tell(Event::ViewStale);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.reasons(), ["view_incomplete"]);
    story.tell(Event::ViewComplete);
    assert_eq!(story.scan_after("1m"), ["remove_node a"]);
}

#[test]
fn a_refused_taint_passes_to_the_next_node() {
    let mut story = Story::with_nodes("", 3).demand("9");
    assert_eq!(story.scan(), ["taint n1"]);
    assert_eq!(story.fail("taint n1"), ["taint n2"]);
    assert_eq!(story.fail("taint n2"), ["taint n3"]);
    assert_eq!(story.fail("taint n3"), NOTHING);
    assert_eq!(story.scan_after("1m"), ["taint n1"]);
}

#[test]
fn a_refused_untaint_passes_to_the_next_node_and_then_to_a_launch() {
    let nodes =
        [node("a", "3h"), tainted_for(node("b", "2h"), "5s"), tainted_for(node("c", "1h"), "5s")];
    let mut story = Story::new("", nodes).demand("10");
    assert_eq!(story.scan(), ["untaint c"]);
    assert_eq!(story.fail("untaint c"), ["untaint b"]);
    assert_eq!(story.fail("untaint b"), ["scale 3..4"]);
}

#[test]
fn a_refused_scale_up_starts_no_cool_down() {
    let mut story = Story::with_nodes("", 1).demand("14");
    story.scan();
    story.fail("scale 1..2");
    assert_eq!(story.scan_after("1m"), ["scale 1..2"]);
}

#[test]
fn an_unanswered_scale_up_is_repeated_only_if_the_cloud_shows_none() {
    for (desired, expected) in [(1, &["scale 1..2"][..]), (2, &[])] {
        let mut story = Story::with_nodes("", 1).demand("14");
        story.scan();
        for _ in 0..5 {
            story.report_cloud(|cloud| cloud.desired = desired);
            assert_eq!(story.scan_after("1m"), NOTHING);
        }
        story.report_cloud(|cloud| cloud.desired = desired);
        assert_eq!(story.scan_after("1m"), expected);
    }
}

#[test]
fn a_repeated_outcome_changes_nothing() {
    let mut story = Story::with_nodes("", 1).demand("14");
    story.scan();
    story.succeed();
    let before = story.engine.checkpoint();
    story.tell(Event::Outcome(story.decisions[0].id.unwrap(), Outcome::Failed("late".into())));
    assert_eq!(story.engine.checkpoint(), before);
}

#[test]
fn a_taint_that_is_not_yet_seen_is_not_repeated_and_allows_no_removal() {
    let mut story = Story::with_nodes("min_nodes: 1", 2);
    assert_eq!(story.scan(), ["taint n1"]);
    story.succeed();
    assert_eq!(story.scan_after("2m"), NOTHING);
    story.see_node(tainted_for(node("n1", "599m"), "0s"));
    assert_eq!(story.scan_after("1m"), ["remove_node n1"]);
}

#[test]
fn a_taint_that_never_shows_is_tried_again() {
    let mut story = Story::with_nodes("min_nodes: 1", 2);
    story.scan();
    assert_eq!(story.scan_after("5m"), ["taint n1"]);
}

#[test]
fn a_machine_that_never_joins_stops_counting_as_launching() {
    let mut story = Story::with_nodes("node_join_timeout: 10m", 0).demand("1");
    assert_eq!(story.scan(), ["scale 0..1"]);
    story.succeed();
    story.report_cloud(|cloud| cloud.launched = 1);
    assert_eq!(story.scan_after("1m"), NOTHING);
    assert_eq!(story.scan_after("9m"), NOTHING);
    assert_eq!(story.scan_after("1m"), ["scale 1..2"]);
}

#[test]
fn a_clock_jump_shortens_no_wait() {
    let mut story = Story::new("", [tainted_for(node("a", "1h"), "1m"), node("b", "1h")]);
    story.see_pod(pod("p", "cpu: 5", "a"));
    story.now.wall = story.now.wall + span("1d");
    story.see_node(tainted_for(node("a", "1h"), "1m"));
    assert_eq!(story.scan_after("8m"), NOTHING);
    assert_eq!(story.scan_after("1m"), ["drain a"]);
}

#[test]
fn a_new_node_with_an_old_name_starts_afresh() {
    let mut story = Story::new("min_nodes: 0", [tainted_for(node("a", "1h"), "5m")]);
    assert_eq!(story.scan(), ["remove_node a"]);
    let mut namesake = node("a", "0s");
    namesake.uid = "another".into();
    story.see_node(namesake);
    assert_eq!(story.engine.groups()[0].untainted, 1);
}

#[test]
fn an_early_timer_scans_nothing_and_a_late_one_keeps_the_beat() {
    let mut story = Story::with_nodes("", 1).demand("5");
    story.scan();
    for (wait, decisions, next) in [("10s", 1, "1m"), ("55s", 2, "2m"), ("10m", 2, "12m5s")] {
        story.scan_after(wait);
        assert_eq!(story.decisions.len(), decisions);
        assert_eq!(
            story.decisions.last().unwrap().action,
            Action::SetTimer(Instant::ZERO + span(next))
        );
    }
}
