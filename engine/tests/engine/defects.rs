//! Escalator's known defects, each with the right behaviour. Those of validation are tested with
//! the config reader.

use crate::story::*;
use crate::threshold::HEALTH;

#[test]
fn a_group_with_fewer_nodes_than_its_minimum_grows_to_it() {
    assert_eq!(Story::with_nodes("min_nodes: 3", 1).scan(), ["scale 1..3"]);
    assert_eq!(Story::with_nodes("min_nodes: 3", 0).scan(), ["scale 0..3"]);
}

#[test]
fn below_the_minimum_launching_nodes_are_not_launched_again() {
    let mut story = Story::with_nodes("min_nodes: 3", 1);
    story.scan();
    story.succeed();
    for _ in 0..10 {
        assert_eq!(story.scan_after("1m"), NOTHING);
        assert_eq!(story.reasons(), ["on_order"]);
    }
}

#[test]
fn below_the_minimum_greater_demand_wins() {
    assert_eq!(Story::with_nodes("min_nodes: 3", 1).demand("42").scan(), ["scale 1..6"]);
}

#[test]
fn scale_ups_obey_the_lower_maximum() {
    assert_eq!(Story::with_nodes("max_nodes: 4", 2).demand("99").scan(), ["scale 2..4"]);
    let mut story = Story::with_nodes("", 2).demand("99");
    story.report_cloud(|cloud| cloud.max = 3);
    assert_eq!(story.scan(), ["scale 2..3"]);
    assert_eq!(story.reasons(), ["above_threshold", "at_maximum"]);
}

#[test]
fn untainting_obeys_the_maximum() {
    let nodes =
        [node("a", "4h"), tainted_for(node("b", "3h"), "5s"), tainted_for(node("c", "2h"), "5s")];
    assert_eq!(Story::new("max_nodes: 2", nodes).demand("99").scan(), ["untaint c"]);
}

#[test]
fn a_pod_of_another_group_holds_a_node() {
    let nodes = ["a", "b"].map(|name| tainted_for(node(name, "1h"), "5m"));
    let stranger = pod_with("stranger", "", "nodeName: a");
    let of_the_kubelet =
        pod_with("static", "annotations: {kubernetes.io/config.source: file}", "nodeName: b");
    let mut story =
        Story::new("", nodes).pods([stranger, of_the_kubelet, daemon("agent", "", "b")]);
    assert_eq!(story.scan(), ["remove_node b"]);
}

#[test]
fn tainting_stops_short_of_the_scale_up_threshold() {
    let mut story = Story::with_nodes("slow_node_removal_rate: 3", 4).demand("15");
    assert_eq!(story.scan(), ["taint n1"]);
    assert_eq!(story.reasons(), ["below_threshold", "would_reach_threshold"]);
    assert_eq!(Story::with_nodes("", 1).demand("100m").scan(), NOTHING);
}

#[test]
fn desired_size_does_not_climb_while_the_cloud_has_no_machines() {
    let mut story = Story::with_nodes("", 2).demand("28");
    assert_eq!(story.scan(), ["scale 2..4"]);
    story.succeed();
    for _ in 0..30 {
        assert_eq!(story.scan_after("5m"), NOTHING);
    }
}

#[test]
fn the_failure_threshold_stops_scale_ups_until_a_machine_launches() {
    let mut story = Story::with_nodes("scale_up_failure_threshold: 2", 1);
    for (name, expected) in [("p", &["scale 1..2"][..]), ("q", &["scale 2..4"]), ("r", &[])] {
        (0..2).for_each(|half| story.see_pod(pod(&format!("{name}{half}"), "cpu: 7", "")));
        assert_eq!(story.scan_after("5m"), expected);
        story.succeed();
    }
    assert_eq!(story.reasons(), ["purchases_unfilled"]);
    story.report_cloud(|cloud| cloud.launched = 2);
    assert_eq!(story.scan_after("5m"), ["scale 4..6"]);
}

const STARVE: &str = "scale_on_starve: true, scale_up_threshold_percent: 100";

#[test]
fn starvation_needs_cpu_and_memory_on_one_node() {
    let pods = [
        pod("p", "cpu: 8", "n1"),
        pod("q", "memory: 80Gi", "n2"),
        pod("r", "cpu: 3, memory: 30Gi", ""),
    ];
    assert_eq!(Story::with_nodes(STARVE, 2).pods(pods).scan(), ["scale 2..3"]);
}

#[test]
fn starvation_counts_what_daemons_use() {
    let residents = || [daemon("agent", "cpu: 3", "n1"), pod("p", "cpu: 2", "n1")];
    assert_eq!(Story::with_nodes(STARVE, 1).pods(residents()).demand("6").scan(), ["scale 1..2"]);
    // A new node gets the daemon too.
    assert_eq!(Story::with_nodes(STARVE, 1).pods(residents()).demand("8").scan(), NOTHING);
}

#[test]
fn a_bound_pending_pod_is_not_starved() {
    let mut bound = pod("p", "cpu: 8", "n1");
    bound.phase = ebbtide_engine::model::PodPhase::Pending;
    assert_eq!(Story::with_nodes(STARVE, 1).pods([bound]).scan(), NOTHING);
}

#[test]
fn a_pod_too_big_for_any_node_is_not_starved() {
    let mut story =
        Story::with_nodes(STARVE, 2).pods([pod("busy", "cpu: 9", "n1"), pod("big", "cpu: 11", "")]);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.reasons(), ["fits_no_new_node", "within_thresholds"]);
}

#[test]
fn sidecars_are_summed() {
    let spec = format!(
        "nodeSelector: {{pool: ci}}, {}, initContainers: [{{restartPolicy: Always, resources: {{requests: {{cpu: 3}}}}}}]",
        container("cpu: 5")
    );
    assert_eq!(Story::with_nodes("", 1).pods([pod_with("p", "", &spec)]).scan(), ["scale 1..2"]);
}

#[test]
fn one_failed_removal_does_not_stop_the_others() {
    let mut story = Story::new("", ["a", "b"].map(|name| tainted_for(node(name, "1h"), "5m")));
    assert_eq!(story.scan(), ["remove_node a", "remove_node b"]);
    assert_eq!(story.fail("remove_node a"), NOTHING);
    assert_eq!(story.scan_after("1m"), ["remove_node a"]);
}

#[test]
fn a_scale_up_after_a_forced_removal_starts_from_the_new_size() {
    let mut story =
        Story::new("max_nodes: 3", [forced(node("a", "2h")), node("b", "1h")]).demand("99");
    assert_eq!(story.scan(), ["remove_node a", "scale 1..3"]);
}

#[test]
fn forced_removal_honours_no_delete() {
    let mut protected = forced(node("a", "1h"));
    protected.annotations.set("atlassian.com/no-delete", "true");
    let mut story = Story::new("", [protected]);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.reasons()[0], "protected");
}

#[test]
fn a_taint_that_is_no_number_is_stamped_anew_and_then_terminated() {
    let mut story = Story::new("", [tainted(node("a", "1h"), "atlassian.com/escalator", "soon")]);
    assert_eq!(story.scan(), ["taint a"]);
    story.see_node(tainted_for(node("a", "1h"), "0s"));
    assert_eq!(story.scan_after("1m"), ["remove_node a"]);
}

#[test]
fn one_not_ready_sample_does_not_taint_an_old_node() {
    let mut story = Story::with_nodes(HEALTH, 2).demand("10");
    story.see_node(unready(node("n1", "599m"), "0s"));
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.scan_after("9m"), NOTHING);
    assert_eq!(Story::new(HEALTH, [unready(node("a", "9h"), "5s")]).demand("5").scan(), NOTHING);
}

#[test]
fn an_unhealthy_node_stops_counting_as_capacity_at_once() {
    let nodes = [unready(node("a", "9h"), "11m"), node("b", "1h")];
    assert_eq!(Story::new(HEALTH, nodes).demand("10").scan(), ["taint a", "scale 2..3"]);
}

#[test]
fn dry_mode_asks_for_nothing() {
    let mut story = Story::new("dry_mode: true", [forced(node("a", "2h")), node("b", "1h")]);
    let mut intended = Vec::new();
    for _ in 0..5 {
        assert_eq!(story.scan_after("1m"), NOTHING);
        intended.extend(story.dry_run_actions());
    }
    assert_eq!(intended, ["taint a", "taint b", "remove_node a", "remove_node b"]);
}

#[test]
fn pods_without_requests_wake_an_empty_group() {
    let mut story = Story::with_nodes("", 0).pods([pod("p", "", ""), pod("q", "", "")]);
    assert_eq!(story.scan(), ["scale 0..1"]);
    story.succeed();
    story.see_node(node("a", "0s"));
    assert_eq!(story.scan_after("2m"), NOTHING);
    assert_eq!(story.reasons(), ["last_node_needed"]);
    assert_eq!(story.pods([pod("p", "", "a"), pod("q", "", "a")]).scan_after("1m"), NOTHING);
}

#[test]
fn exact_quotients_add_no_extra_node() {
    for nodes in 1..=30 {
        for wanted in nodes + 1..=40 {
            let mut story =
                Story::with_nodes("max_nodes: 99", nodes).demand(&(7 * wanted).to_string());
            assert_eq!(story.scan(), [format!("scale {nodes}..{wanted}")]);
        }
    }
}

#[test]
fn a_node_that_the_maximum_keeps_tainted_is_terminated_under_load() {
    let nodes = [node("a", "4h"), node("b", "3h"), tainted_for(node("c", "2h"), "5m")];
    assert_eq!(Story::new("max_nodes: 2", nodes).demand("99").scan(), ["remove_node c"]);
}
