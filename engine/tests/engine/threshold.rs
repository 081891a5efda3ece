//! What the recorded cases leave out: the lock, health, cloud limits, dry mode and later options.

use ebbtide_engine::{Action, Event, Reason};

use crate::story::*;

pub(crate) const HEALTH: &str =
    "unhealthy_node_grace_period: 10m, health_check_newest_nodes_percent: 50";

#[test]
fn a_scale_up_locks_the_group_for_the_cool_down() {
    let mut story = Story::with_nodes("", 2).demand("20");
    assert_eq!(story.scan(), ["scale 2..3"]);
    story.succeed();
    let mut story = story.demand("40");
    assert_eq!(story.scan_after("1m"), NOTHING);
    assert_eq!(story.decisions[0].reason, Reason::CoolingDown { remaining_ms: span("1m") });
    assert_eq!(story.scan_after("1m"), ["scale 3..6"]);
}

#[test]
fn an_untaint_does_not_lock() {
    let mut story =
        Story::new("", [node("a", "1h"), tainted_for(node("b", "1h"), "5s")]).demand("10");
    assert_eq!(story.scan(), ["untaint b"]);
    story.see_pod(pod("more", "cpu: 10", ""));
    assert_eq!(story.scan_after("1m"), ["scale 2..3"]);
}

#[test]
fn a_load_exactly_on_a_threshold_is_within_it() {
    for cores in ["8", "14"] {
        let mut story = Story::with_nodes("", 2).demand(cores);
        assert_eq!(story.scan(), NOTHING);
        assert_eq!(story.reasons(), ["within_thresholds"]);
    }
}

#[test]
fn over_the_maximum_nodes_are_tainted_even_under_load() {
    let mut story = Story::with_nodes("max_nodes: 2", 4).demand("39");
    assert_eq!(story.scan(), ["taint n1", "taint n2"]);
    assert_eq!(story.reasons(), ["above_maximum"; 2]);
}

#[test]
fn limits_of_zero_follow_the_cloud_at_each_scan() {
    let mut story = Story::with_nodes("max_nodes: 0", 3);
    story.report_cloud(|cloud| (cloud.min, cloud.max) = (2, 4));
    assert_eq!(story.scan(), ["taint n1"]);
    story.see_node(tainted_for(node("n1", "599m"), "0s"));
    story.report_cloud(|cloud| (cloud.min, cloud.max) = (4, 5));
    assert_eq!(story.scan_after("1m"), ["untaint n1", "scale 3..4"]);
}

#[test]
fn the_clouds_minimum_caps_taints_and_removals() {
    let mut story = Story::with_nodes("", 4);
    story.report_cloud(|cloud| cloud.min = 3);
    assert_eq!(story.scan(), ["taint n1"]);

    let mut story = Story::new("", ["a", "b"].map(|name| tainted_for(node(name, "1h"), "5m")));
    story.report_cloud(|cloud| cloud.min = 1);
    assert_eq!(story.scan(), ["remove_node a"]);
    assert!(story.reasons().contains(&"at_cloud_minimum"));
}

#[test]
fn a_node_that_has_gone_still_sizes_growth_from_zero() {
    let mut story = Story::new("", [tainted_for(node("a", "1h"), "5m")]);
    assert_eq!(story.scan(), ["remove_node a"]);
    story.succeed();
    story.lose_node("a");
    assert_eq!(story.demand("35").scan_after("1m"), ["scale 0..5"]);
}

#[test]
fn an_unhealthy_node_is_tainted_whatever_the_minimum_and_not_untainted() {
    let nodes = [unready(node("a", "2h"), "1h"), node("b", "1h")];
    let mut story = Story::new(&format!("min_nodes: 2, {HEALTH}"), nodes);
    assert_eq!(story.scan(), ["taint a", "scale 2..3"]);
    story.succeed();
    story.see_node(tainted_for(unready(node("a", "2h"), "1h"), "0s"));
    assert_eq!(story.scan_after("1m"), NOTHING);
}

#[test]
fn an_unhealthy_group_neither_scales_up_nor_terminates_healthy_nodes() {
    let nodes = [
        tainted_for(node("healthy", "4h"), "5m"),
        node("open", "3h"),
        node("newer", "2h"),
        tainted_for(unready(node("sick", "1h"), "1h"), "5m"),
        unready(node("too-young-to-tell", "1m"), "1m"),
    ];
    let mut story =
        Story::new(&format!("{HEALTH}, max_unhealthy_nodes_percent: 49"), nodes.clone())
            .demand("99");
    assert_eq!(story.scan(), ["remove_node sick"]);
    assert_eq!(
        story.decisions[1].reason,
        Reason::GroupUnhealthy { unhealthy: 1, sampled: 2, limit_percent: 49 }
    );

    let mut tolerant =
        Story::new(&format!("{HEALTH}, max_unhealthy_nodes_percent: 50"), nodes).demand("99");
    assert_eq!(tolerant.scan(), ["untaint healthy", "scale 5..16"]);
}

#[test]
fn pods_on_tainted_nodes_can_be_left_out_of_demand() {
    let story = |settings| {
        let nodes = [tainted_for(node("a", "2h"), "5s"), forced(node("f", "2h")), node("b", "1h")];
        Story::new(settings, nodes).pods([
            pod("p", "cpu: 4", "a"),
            pod("q", "cpu: 4", "f"),
            pod("r", "cpu: 5", "b"),
        ])
    };
    assert_eq!(story("").scan(), ["untaint a"]);
    assert_eq!(story("exclude_tainted_node_pods: true").scan(), NOTHING);
}

#[test]
fn extra_resources_count_only_when_asked_for() {
    let story = |settings| {
        let mut gpu_node = node("a", "1h");
        gpu_node.allocatable.set("nvidia.com/gpu", 4);
        Story::new(settings, [gpu_node]).pods([
            pod("p", "cpu: 4, nvidia.com/gpu: 4", ""),
            pod("q", "cpu: 1, nvidia.com/gpu: 3", ""),
        ])
    };
    assert_eq!(story("").scan(), NOTHING);
    assert_eq!(story("extra_resources: [nvidia.com/gpu]").scan(), ["scale 1..3"]);

    let mut without_gpus = Story::with_nodes("extra_resources: [nvidia.com/gpu]", 1);
    without_gpus.see_pod(pod("p", "cpu: 5, nvidia.com/gpu: 7", "n1"));
    assert_eq!(without_gpus.scan(), NOTHING);
}

#[test]
fn the_taint_has_the_configured_effect_and_the_unix_second() {
    let mut story = Story::with_nodes("taint_effect: NoExecute", 1);
    story.scan();
    let Action::Taint(_, taint) = &story.decisions[0].action else { panic!("no taint") };
    assert_eq!(
        format!("{}={}:{:?}", taint.key, taint.value, taint.effect),
        "atlassian.com/escalator=1772409600:NoExecute"
    );
}

#[test]
fn dry_mode_acts_in_memory_and_disregards_real_taints() {
    let mut cordoned = node("b", "2h");
    cordoned.cordoned = true;
    let nodes = [tainted_for(node("a", "3h"), "1h"), cordoned, node("c", "1h")];
    let mut story = Story::new("dry_mode: true, min_nodes: 1", nodes);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.dry_run_actions(), ["taint a", "taint b"]);

    let mut story = story.demand("30");
    assert_eq!(story.scan_after("1m"), NOTHING);
    assert_eq!(story.dry_run_actions(), ["untaint b", "untaint a", "scale 3..5"]);
    story.scan_after("1m");
    assert_eq!(story.reasons(), ["cooling_down"]);
}

#[test]
fn leaving_dry_mode_forgets_what_it_did_in_memory() {
    let mut story = Story::with_nodes("dry_mode: true", 1).demand("20");
    story.scan();
    story.tell(Event::Config(config("").into()));
    assert_eq!(story.scan_after("1m"), ["scale 1..3"]);
}

#[test]
fn why_a_node_is_kept_is_said_once() {
    let nodes = [tainted_for(node("a", "2h"), "1m"), node("b", "1h")];
    let mut story = Story::new("", nodes).pods([pod("p", "cpu: 5", "a")]);
    story.scan();
    assert_eq!(story.reasons(), ["busy", "within_thresholds"]);
    story.scan_after("1m");
    assert_eq!(story.reasons(), ["within_thresholds"]);
    assert_eq!(story.scan_after("8m"), ["drain a"]);
    assert_eq!(story.reasons()[0], "hard_deadline");
}

#[test]
fn absurd_requests_do_not_overflow() {
    let pods = (0..4).map(|n| pod(&format!("p{n}"), "cpu: 9e15, memory: 1e30", "n1"));
    assert_eq!(Story::with_nodes("", 2).pods(pods).scan(), ["scale 2..20"]);
}

#[test]
fn dry_mode_cools_down_below_the_minimum_too() {
    let mut story = Story::with_nodes("dry_mode: true, min_nodes: 2", 0);
    story.scan();
    assert_eq!(story.dry_run_actions(), ["scale 0..2"]);
    story.scan_after("1m");
    assert_eq!(story.reasons(), ["cooling_down"]);
}
