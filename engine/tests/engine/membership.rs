//! Which group a node and a pod count for, and what becomes of machines that are no Nodes.

use std::sync::Arc;

use ebbtide_engine::model::{Announcement, CloudGroup, Name, Node, NoticeKind, Urgency};
use ebbtide_engine::{Action, Event, Outcome};

use crate::stage::*;
use crate::story::*;

const PACKING: &str = "policy: packing, template: {allocatable: {cpu: 10, memory: 100Gi}}";

fn ids(prefix: &str, count: u32) -> Vec<Name> {
    (1..=count).map(|number| format!("{prefix}{number}").into()).collect()
}

fn machine(name: &str, age: &str) -> Node {
    let mut node = node(name, age);
    node.provider_id = name.into();
    node
}

fn list(story: &mut Story, cloud_group: &str, added: Vec<Name>) {
    story.tell(Event::Machines { cloud_group: cloud_group.into(), added, removed: Vec::new() });
}

/// Groups `ci` and `other` have one label. Each has one node: `a1` and `b1`.
fn two_groups(first: &str, second: &str) -> Story {
    let mut story = Story::new(first, [machine("a1", "2h"), machine("b1", "1h")]);
    let mut both = config(first);
    let second = format!("name: other, cloud_provider_group_name: asg2, {second}");
    both.groups.extend(config(&second).groups);
    story.tell(Event::Config(Arc::new(both)));
    story.report_cloud(|cloud| (cloud.desired, cloud.launched) = (1, 1));
    let mut cloud: CloudGroup = story.cloud.clone();
    cloud.name = "asg2".into();
    story.tell(Event::CloudGroup(Arc::new(cloud)));
    list(&mut story, "asg", ids("a", 1));
    list(&mut story, "asg2", ids("b", 1));
    story
}

/// Such as `asg 2`: each cloud group that is scaled, and by how much.
fn launches(story: &Story) -> Vec<String> {
    let actions = story.decisions.iter().map(|decision| &decision.action);
    let line =
        |action: &Action| Some(format!("{} {}", action.cloud_group()?, action.nodes_added()?));
    actions.filter_map(line).collect()
}

fn fill_both_and_queue(story: Story, pending: u32) -> Story {
    let queue = (0..pending).map(|number| pod(&format!("q{number}"), "cpu: 7", ""));
    story.pods([pod("x", "cpu: 7", "a1"), pod("y", "cpu: 7", "b1")]).pods(queue)
}

#[test]
fn a_pod_is_the_demand_of_one_of_two_groups_with_its_label() {
    let mut story = fill_both_and_queue(two_groups("", ""), 4);
    story.scan();
    assert_eq!(launches(&story), ["asg 4"]);
    assert_eq!(story.engine.groups()[1].usage.demand, 7000);
}

#[test]
fn what_the_first_group_cannot_hold_goes_to_the_second() {
    let mut story = fill_both_and_queue(two_groups("max_nodes: 2", ""), 4);
    story.scan();
    assert_eq!(launches(&story), ["asg 1", "asg2 3"]);
}

#[test]
fn thresholds_launch_only_for_the_pods_that_packing_could_not_serve() {
    let mut story = fill_both_and_queue(two_groups("", &format!("{PACKING}, max_nodes: 4")), 4);
    story.scan_after("10s");
    assert_eq!(launches(&story), ["asg2 3"]);
    story.scan_after("1m");
    assert_eq!(launches(&story), ["asg 1"]);
}

#[test]
fn a_node_is_removed_through_the_cloud_group_that_has_it() {
    for settings in ["", PACKING] {
        let mut stage = Stage::new(two_groups(settings, settings));
        stage.add(pod("x", "cpu: 5", "a1"));
        stage.pass("15m");
        let removals = stage.decisions.iter().filter_map(|decision| match &decision.action {
            Action::RemoveNode { node, cloud_group } => {
                Some(format!("{} {cloud_group}", node.name))
            }
            _ => None,
        });
        assert_eq!(Vec::from_iter(removals), ["b1 asg2"], "{settings}");
    }
}

#[test]
fn a_labelled_node_of_no_cloud_group_is_left_alone_and_its_pods_are_no_demand() {
    let mut story = Story::new("", [machine("a1", "1h")]);
    story.see_pod(pod("x", "cpu: 9", "static"));
    story.see_node(machine("static", "9h"));
    list(&mut story, "asg", ids("a", 1));
    assert_eq!(story.scan(), ["taint a1"]);
}

/// The cloud group has `nodes` that have joined, and machines that have not.
fn unjoined(nodes: u32, own: u32, foreign: u32) -> Stage {
    let settings = format!("{PACKING}, node_join_timeout: 5m, remove_empty_after: 100h");
    let mut story = Story::new(&settings, ids("n", nodes).iter().map(|id| machine(id, "9h")));
    let all = [ids("own", own), ids("foreign", foreign)].concat();
    list(&mut story, "asg", [ids("n", nodes), all.clone()].concat());
    story.report_cloud(|cloud| {
        (cloud.desired, cloud.launched) = (nodes + own + foreign, nodes + own + foreign);
        (cloud.unjoined, cloud.own_launches) = (all, ids("own", own));
    });
    Stage::new(story)
}

fn times_of_terminations(log: &[String]) -> Vec<&str> {
    log.iter().filter_map(|line| line.strip_suffix(" remove_machine ")).collect()
}

#[test]
fn machines_that_ebbtide_did_not_launch_are_left_alone_and_it_still_launches() {
    let mut stage = unjoined(0, 0, 10);
    stage.add(pod("work", "cpu: 1", ""));
    assert_eq!(stage.pass("9m"), ["300 scale 10..11"]);
    assert!(stage.why("foreign_machines").contains("10 machines with no Node"));
    assert_eq!(stage.story.engine.unjoined_machines(stage.story.now.instant)[0].foreign, 10);
}

#[test]
fn failed_launches_are_terminated_a_few_at_a_time() {
    let mut stage = unjoined(9, 5, 1);
    assert_eq!(times_of_terminations(&stage.pass("7m")), ["300", "300", "300", "360", "360"]);
}

#[test]
fn terminations_pause_when_the_cloud_refuses_them() {
    let mut stage = unjoined(9, 5, 0);
    stage.refusals.push(("remove_machine", Some(Outcome::Failed("denied".into()))));
    assert_eq!(times_of_terminations(&stage.pass("14m")).len(), 3);
}

#[test]
fn none_is_terminated_while_most_have_failed_until_a_new_one_joins() {
    let mut stage = unjoined(1, 5, 0);
    assert_eq!(stage.pass("1h"), NOTHING);
    assert!(stage.why("most_launches_failed").contains("5 machines with no Node"));
    list(&mut stage.story, "asg", ids("good", 1));
    stage.story.report_cloud(|cloud| (cloud.desired, cloud.launched) = (7, 7));
    let mut good = machine("good1", "0s");
    good.created = Some(stage.story.now.wall);
    stage.story.see_node(good);
    assert_eq!(times_of_terminations(&stage.pass("2m")).len(), 5);
}

#[test]
fn not_even_our_own_launch_is_terminated_if_no_machine_of_the_group_is_in_this_cluster() {
    assert_eq!(unjoined(0, 1, 1).pass("1h"), NOTHING);
}

#[test]
fn advice_launches_nothing_where_the_cloud_replaces_the_machine_itself() {
    let log = |settings: &str, replaces_on_advice| {
        let mut story = Story::new(settings, [machine("n1", "1h")]);
        list(&mut story, "asg", ids("n", 1));
        story.report_cloud(|cloud| cloud.replaces_on_advice = replaces_on_advice);
        let mut stage = Stage::new(story.pods([replica("web", "n1", "", &container("cpu: 6"))]));
        stage.pass("10s");
        let mut advice = Announcement::default();
        (advice.kind, advice.urgency) = (NoticeKind::Rebalance, Urgency::Advisory);
        stage.edit("n1", |node| node.notices = vec![advice]);
        stage.pass("4m")
    };
    for settings in ["", PACKING] {
        assert_eq!(log(settings, false), ["10 scale 1..2"], "{settings}");
        assert_eq!(log(settings, true), NOTHING, "{settings}");
    }
}

#[test]
fn a_foreign_machine_that_was_launched_long_ago_holds_up_no_launch() {
    let mut stage = unjoined(0, 0, 1);
    stage.story.report_cloud(|cloud| cloud.launch_times = [("foreign1".into(), ago("9h"))].into());
    stage.add(pod("work", "cpu: 1", ""));
    let log = stage.pass("10s");
    assert!(log.len() == 1 && log[0].ends_with("scale 1..2"), "{log:?}");
}

#[test]
fn thresholds_turn_to_the_other_group_when_the_firsts_machines_never_join() {
    let mut story = fill_both_and_queue(two_groups("node_join_timeout: 5m", ""), 1);
    story.scan();
    story.succeed();
    story.report_cloud(|cloud| {
        cloud.launched = 2;
        (cloud.unjoined, cloud.own_launches) = (ids("dud", 1), ids("dud", 1));
    });
    for _ in 0..8 {
        story.scan_after("1m");
        if !launches(&story).is_empty() {
            break;
        }
    }
    assert_eq!(launches(&story), ["asg2 1"]);
}
