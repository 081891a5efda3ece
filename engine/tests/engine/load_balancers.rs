//! A node leaves its load balancers before its machine is terminated.

use ebbtide_engine::Event;
use ebbtide_engine::model::{LOAD_BALANCER_EXCLUSION_LABEL, Node, OUR_EXCLUSION};

use crate::stage::{Stage, replica};
use crate::story::*;

const SETTINGS: &str = "min_nodes: 1, drain_after: 2m, hard_delete_grace_period: 9h";

fn labelled(mut node: Node, value: &str) -> Node {
    node.labels.set(LOAD_BALANCER_EXCLUSION_LABEL, value);
    node
}

fn old() -> Node {
    tainted_for(node("old", "9h"), "1h")
}

fn story(old: Node) -> Story {
    let mut story = Story::new(SETTINGS, [old, node("new", "1h")]);
    story.tell(Event::LoadBalancers(true));
    story
}

#[test]
fn an_empty_node_is_excluded_a_minute_before_its_removal_even_if_the_label_is_refused() {
    for is_refused in [false, true] {
        let mut story = story(old());
        assert_eq!(story.scan(), ["exclude_from_load_balancers old"]);
        if is_refused {
            story.fail("exclude_from_load_balancers old");
        } else {
            story.see_node(labelled(old(), OUR_EXCLUSION));
        }
        assert_eq!(story.scan_after("59s"), NOTHING);
        assert_eq!(story.scan_after("1s"), ["remove_node old"]);
    }
}

#[test]
fn nothing_waits_without_load_balancers_or_for_a_node_that_is_out_of_them_already() {
    let mut without = Story::new(SETTINGS, [old(), node("new", "1h")]);
    assert_eq!(without.scan(), ["remove_node old"]);
    for old in [labelled(old(), "true"), unready(old(), "1h")] {
        assert_eq!(story(old).scan(), ["remove_node old"]);
    }
}

#[test]
fn a_short_drain_waits_out_the_rest_of_the_minute() {
    let mut stage = Stage::new(story(old()).pods([replica("web", "old", "", "")]));
    assert_eq!(stage.pass("0s"), ["0 drain old"]);
    stage.edit("old", |node| node.labels.set(LOAD_BALANCER_EXCLUSION_LABEL, OUR_EXCLUSION));
    assert_eq!(stage.pass("2m"), ["5 evict web 30", "60 remove_node old"]);
}

#[test]
fn a_new_leader_removes_our_label_from_a_node_that_stays_and_no_other_label() {
    let mut cordoned = labelled(old(), OUR_EXCLUSION);
    cordoned.cordoned = true;
    assert_eq!(story(cordoned).scan(), ["include_in_load_balancers old"]);
    for (value, expected) in [(OUR_EXCLUSION, &["include_in_load_balancers a"][..]), ("true", &[])]
    {
        assert_eq!(Story::new(SETTINGS, [labelled(node("a", "1h"), value)]).scan(), expected);
    }
}

#[test]
fn a_template_has_only_an_exclusion_label_that_is_not_ours() {
    let is_inherited = |value| {
        let template = labelled(old(), value).template();
        template.labels.get(LOAD_BALANCER_EXCLUSION_LABEL).is_some()
    };
    assert_eq!([OUR_EXCLUSION, "true"].map(is_inherited), [false, true]);
}
