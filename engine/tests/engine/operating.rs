//! What only a live controller meets: a pause, a cloud that cannot launch, a restart, and another
//! autoscaler.

use std::sync::Arc;

use ebbtide_engine::model::{Object, ObjectKey};
use ebbtide_engine::{Action, Config, Event};

use crate::story::*;

fn reconfigure(story: &mut Story, change: impl FnOnce(&mut Config)) {
    let mut config = story.engine.config().clone();
    change(&mut config);
    story.tell(Event::Config(Arc::new(config)));
}

fn beside_another(mut story: Story) -> Story {
    reconfigure(&mut story, |config| config.dry_run = true);
    story
}

/// The notes that the event gives rise to.
fn notes(story: &mut Story, event: Event) -> Vec<String> {
    let decisions = story.tell(event);
    let notes = decisions.iter().filter(|decision| matches!(decision.action, Action::Note(_)));
    notes.map(|note| note.reason.to_string()).collect()
}

fn other_taints(story: &mut Story, name: &str) -> Vec<String> {
    let node = story.engine.cluster().node(name).unwrap().node().as_ref().clone();
    notes(story, Event::Seen(Object::Node(Arc::new(tainted_for(node, "0s")))))
}

fn other_resizes(story: &mut Story, desired: u32) -> Vec<String> {
    story.cloud.desired = desired;
    notes(story, Event::CloudGroup(Arc::new(story.cloud.clone())))
}

#[test]
fn a_pause_stops_every_removal_but_no_growth() {
    let nodes =
        [tainted_for(node("due", "9h"), "1h"), forced(node("forced", "8h")), node("idle", "7h")];
    let mut story = Story::new("", nodes);
    reconfigure(&mut story, |config| config.pause_removals = true);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.reasons(), ["removals_paused"; 3]);

    let mut story = story.demand("20");
    assert_eq!(story.scan_after("1m"), ["untaint due", "scale 3..4"]);
    story.succeed();
    reconfigure(&mut story, |config| config.pause_removals = false);
    assert_eq!(story.scan_after("2m"), ["remove_node forced"]);
}

#[test]
fn capacity_that_cannot_be_launched_is_cancelled_once_it_is_not_needed() {
    let mut story = Story::with_nodes("min_nodes: 2", 2).demand("28");
    assert_eq!(story.scan(), ["scale 2..4"]);
    story.succeed();
    story.report_cloud(|cloud| cloud.launch_failure = Some("no capacity".into()));
    assert_eq!(story.scan_after("2m"), NOTHING);
    assert_eq!(story.reasons(), ["launch_failing"]);

    story.tell(Event::Gone(ObjectKey::Pod(pod("work-0", "", "").uid)));
    story.see_pod(pod("work", "cpu: 0", ""));
    assert_eq!(story.scan_after("1m"), ["scale 4..2"]);
    assert_eq!(story.scan_after("1m"), NOTHING);
}

#[test]
fn capacity_that_is_only_slow_is_not_cancelled() {
    let mut story = Story::with_nodes("", 2).demand("10");
    story.report_cloud(|cloud| cloud.desired = 4);
    assert_eq!(story.scan(), NOTHING);
}

#[test]
fn a_restored_engine_names_its_timer_and_its_unanswered_requests() {
    let mut story = Story::with_nodes("", 4);
    assert_eq!(story.scan(), ["taint n1", "taint n2", "taint n3"]);
    story.fail("taint n2");
    let engine = ebbtide_engine::Engine::restore(story.engine.checkpoint());
    let waiting = |after| {
        let requests = engine.unanswered(story.now.instant + span(after));
        requests.map(|request| request.action.node().unwrap().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(waiting("1m"), ["n1", "n3", "n4"]);
    assert_eq!(waiting("5m"), NOTHING);
    assert_eq!(engine.timer(), Some(story.now.instant + span("1m")));
}

#[test]
fn only_changes_are_news() {
    let story = Story::with_nodes("", 1).demand("1");
    let seen = |cores| Event::Seen(Object::Pod(Arc::new(pod("work", cores, ""))));
    let gone = |name: &str| Event::Gone(ObjectKey::Node(name.into()));
    let cloud = Event::CloudGroup(Arc::new(story.cloud.clone()));
    let events = [seen("cpu: 1"), seen("cpu: 2"), gone("n1"), gone("n2"), cloud];
    assert_eq!(events.map(|event| story.engine.is_news(&event)), [false, true, true, false, false]);
}

#[test]
fn a_removal_is_checked_against_the_node_as_it_is_now() {
    let tainted = |since| tainted_for(node("n1", "9h"), since);
    let busy = [pod("late", "cpu: 1", "n1")];
    let mut story = Story::new("", [tainted("2m"), node("n2", "1h")]).demand("5");
    assert_eq!(story.scan(), ["remove_node n1"]);
    let objection =
        |node, pods| story.decisions[0].objection_to_removal(story.engine.config(), &node, pods);
    let daemons = [daemon("agent", "cpu: 1", "n1")];
    assert_eq!(objection(tainted("2m"), &daemons), None);
    assert_eq!(objection(tainted("2m"), &busy), Some("the node is no longer empty"));
    assert_eq!(objection(node("n1", "9h"), &[]), Some("the node is no longer tainted"));
}

#[test]
fn a_dry_run_starts_from_the_real_state_at_every_scan() {
    let mut story = beside_another(Story::with_nodes("min_nodes: 2", 4));
    for _ in 0..2 {
        assert_eq!(story.scan_after("1m"), NOTHING);
        assert_eq!(story.dry_run_actions(), ["taint n1", "taint n2"]);
    }
    story.see_node(tainted_for(node("n1", "599m"), "5m"));
    story.scan_after("1m");
    assert_eq!(story.dry_run_actions(), ["remove_node n1", "taint n2"]);
    assert_eq!(story.engine.groups()[0].untainted, 3);
}

#[test]
fn a_dry_run_agrees_with_an_action_that_came_before_its_own_scan() {
    let mut story = beside_another(Story::with_nodes("min_nodes: 2", 4));
    assert_eq!(other_taints(&mut story, "n1"), ["both autoscalers chose to taint n1"]);
    assert_eq!(other_taints(&mut story, "n2"), ["both autoscalers chose to taint n2"]);
    assert_eq!(
        other_taints(&mut story, "n3"),
        [
            "the other autoscaler chose to taint n3; Ebbtide would hold, as the group has 2 schedulable nodes, and its minimum is 2"
        ]
    );
    let tally = story.engine.groups()[0].comparison.unwrap();
    assert_eq!((tally.agreed, tally.disagreed), (2, 1));
}

#[test]
fn the_other_autoscalers_scale_up_is_compared_and_starts_the_cool_down() {
    let mut story = beside_another(Story::with_nodes("", 2).demand("28"));
    assert_eq!(
        other_resizes(&mut story, 5),
        [
            "the other autoscaler chose to launch 3; Ebbtide would launch 2, as cpu requests are 28 of 20 (140.0%), above 70%: the group has 2 schedulable nodes and needs 2 more"
        ]
    );
    story.scan_after("1m");
    assert_eq!(story.reasons(), ["cooling_down"]);
}

#[test]
fn an_intended_action_that_the_other_autoscaler_omits_is_reported_once() {
    let mut story = beside_another(Story::with_nodes("", 2).demand("28"));
    let reports = [(); 4].map(|()| {
        story.scan_after("1m");
        story.reasons().contains(&"other_did_not_act")
    });
    assert_eq!(reports, [false, false, true, false]);
}

#[test]
fn figures_tell_the_largest_pod_the_most_free_capacity_and_the_cool_down() {
    let pods = [
        pod("bound", "cpu: 4, memory: 1Gi", "n1"),
        pod("wide", "cpu: 9, memory: 1Gi", ""),
        pod("deep", "cpu: 8, memory: 2Gi", ""),
    ];
    let mut story = Story::with_nodes("", 1).pods(pods);
    assert_eq!(story.scan(), ["scale 1..3"]);
    let figures = story.engine.figures(story.now.instant).remove(0);
    assert_eq!((figures.demand.cpu, figures.capacity.cpu), (21_000, 10_000));
    let (pending, free) = (figures.largest_pending, figures.largest_available);
    assert_eq!((pending.by_cpu.cpu, pending.by_memory.cpu, free.by_cpu.cpu), (9000, 8000, 6000));
    assert_eq!((figures.delta, figures.cooling_since), (2, Some(story.now.instant)));
    assert_eq!(story.engine.figures(story.now.instant + span("2m"))[0].cooling_since, None);
}
