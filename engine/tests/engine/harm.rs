//! Ways in which the controller could lose work, or launch in vain, under default settings.

use std::sync::Arc;

use ebbtide_engine::Event;
use ebbtide_engine::model::{Pod, SCALE_DOWN_TAINT};

use crate::stage::*;
use crate::story::*;

const PACKING: &str = "policy: packing";

fn job(name: &str, node: &str) -> Pod {
    replica(name, node, "ownerReferences: [{kind: Job, name: build, controller: true}]", "")
}

fn count(log: &[String], word: &str) -> usize {
    log.iter().filter(|line| line.contains(word)).count()
}

#[test]
fn escalator_cannot_read_a_deadline_into_the_taint_of_a_busy_node_under_packing() {
    let nodes = [node("n1", "9h"), node("n2", "8h"), tainted_for(node("n3", "7h"), "5h")];
    let pods = [job("a", "n1"), job("b", "n2"), job("c", "n3")];
    let mut stage = Stage::new(Story::new(PACKING, nodes).pods(pods));
    stage.pass("5m");
    let value = |name| stage.node(name).taint(SCALE_DOWN_TAINT).unwrap().value.to_string();
    assert_eq!(value("n1"), "packing-1772409600");
    assert_eq!(value("n3"), "packing-1772391600");
}

#[test]
fn a_hard_deadline_counts_from_the_switch_to_thresholds() {
    let pods = || [job("a", "n1"), pod("b", "cpu: 5", "n2")];
    let from_packing = tainted(node("n1", "9h"), SCALE_DOWN_TAINT, "packing-1772391600");
    let after_a_restart = Story::new("", [from_packing, node("n2", "8h")]).pods(pods());
    // The taint is as an earlier release wrote it, and no review has stamped it anew.
    let nodes = [tainted_for(node("n1", "9h"), "5h"), node("n2", "8h")];
    let mut after_a_reload = Story::new(PACKING, nodes).pods(pods());
    after_a_reload.tell(Event::Config(Arc::new(config(""))));
    for story in [after_a_restart, after_a_reload] {
        assert_eq!(Stage::new(story).pass("10m")[..], ["0 taint n1", "600 drain n1"]);
    }
}

#[test]
fn a_new_leader_gives_a_node_that_is_not_ready_its_whole_time() {
    for (age, first) in [("720h", "600 taint n1"), ("14m", "595 taint n1")] {
        let mut stage = Stage::new(Story::new(PACKING, [unready(node("n1", age), "5s")]));
        assert_eq!(stage.pass("11m")[0], first);
        assert!(stage.why("group_backed_off").starts_with("no decision"));
    }
}

#[test]
fn thresholds_launch_nothing_for_a_pod_that_no_node_would_get() {
    let selector = "nodeSelector: {pool: ci}";
    let cores = container("cpu: 9");
    for spec in [
        format!("{selector}, {}", container("cpu: 500")),
        format!("{selector}, {}", container("cpu: 9, nvidia.com/gpu: 1")),
        format!("{selector}, {cores}, schedulingGates: [{{name: kueue}}]"),
        format!("nodeSelector: {{pool: ci, disk: ssd}}, {cores}"),
    ] {
        let hopeless = (0..5).map(|number| pod_with(&format!("p{number}"), "", &spec));
        let mut story = Story::with_nodes("", 2).pods([pod("a", "cpu: 9", "n1")]).pods(hopeless);
        assert_eq!(story.scan(), NOTHING, "{spec}");
    }
}

#[test]
fn thresholds_count_only_one_of_the_pods_for_which_a_new_node_may_yet_get_a_device() {
    let pods = (0..20).map(|number| pod(&format!("p{number}"), "cpu: 5, nvidia.com/gpu: 1", ""));
    let mut story = Story::new("", [node("n1", "2m")]).pods(pods);
    assert_eq!(story.scan(), NOTHING);
    assert_eq!(story.engine.groups()[0].usage.demand, 5000);
}

#[test]
fn thresholds_count_a_pod_that_fits_only_an_older_and_larger_node() {
    let mut large = node("large", "9h");
    large.allocatable.cpu = 20_000;
    let pods = [pod("a", "cpu: 15", "large"), pod("b", "cpu: 15", "")];
    assert_eq!(Story::new("", [large, node("small", "1h")]).pods(pods).scan(), ["scale 2..3"]);
}

#[test]
fn under_thresholds_a_node_that_is_down_is_no_capacity_and_makes_way_at_the_maximum() {
    let log = |settings| {
        let nodes = [node("n1", "9h"), unready(node("n2", "8h"), "0s")];
        let pods = [pod("a", "cpu: 6", "n1"), pod("b", "cpu: 6", "")];
        Stage::new(Story::new(settings, nodes).pods(pods)).pass("13m")
    };
    assert_eq!(log(""), ["180 scale 2..3"]);
    assert_eq!(log("max_nodes: 2"), ["600 taint n2", "660 remove_node n2", "660 scale 1..2"]);
}

#[test]
fn thresholds_pause_launches_while_the_newest_nodes_never_become_ready() {
    for (age, reason) in [("20m", "would_reach_threshold"), ("40m", "group_backed_off")] {
        let never_ready = (2..5).map(|n| unready(node(&format!("n{n}"), age), age));
        let nodes = [node("n1", "9h")].into_iter().chain(never_ready);
        let mut story =
            Story::new("", nodes).pods([pod("a", "cpu: 6", "n1"), pod("b", "cpu: 6", "")]);
        assert_eq!(story.scan(), NOTHING);
        assert_eq!(story.reasons(), [reason]);
    }
}

#[test]
fn a_node_goes_when_its_last_pod_has_been_terminating_for_ten_minutes_too_long() {
    for settings in [PACKING, "hard_delete_grace_period: 9h"] {
        let mut stuck = job("stuck", "n1");
        (stuck.terminating, stuck.grace_ends) = (true, Some(ago("1m")));
        let nodes = [tainted_for(node("n1", "9h"), "1h"), node("n2", "8h")];
        let mut stage =
            Stage::new(Story::new(settings, nodes).pods([stuck, pod("a", "cpu: 5", "n2")]));
        assert_eq!(stage.pass("1h").last().unwrap(), "540 remove_node n1", "{settings}");
        if settings == PACKING {
            assert!(stage.why("stuck_terminating").contains("default/stuck"));
        }
    }
}

#[test]
fn a_plan_holds_capacity_for_a_nominated_pod() {
    let mut nominated = pod("first", "cpu: 8", "");
    nominated.nominated = Some("n1".into());
    let story = Story::with_nodes(PACKING, 1).pods([nominated, pod("second", "cpu: 8", "")]);
    let log = Stage::new(story).pass("2m");
    assert!(log.len() == 1 && log[0].ends_with("scale 1..2"), "{log:?}");
}

#[test]
fn a_pod_that_lands_past_the_drains_taint_is_not_evicted_again() {
    let nodes = [tainted_for(node("n1", "9h"), "1h"), node("n2", "8h")];
    let pods = [replica("web-1", "n1", "", ""), job("a", "n2")];
    let mut stage = Stage::new(Story::new(PACKING, nodes).pods(pods));
    stage.stop_time = span("3s");
    assert_eq!(count(&stage.pass("6s"), "evict web-1"), 1);
    // Its template names the node, so no taint keeps it off.
    stage.add(replica("web-2", "n1", "", ""));
    assert_eq!(count(&stage.pass("12h"), "evict"), 0);
    assert!(stage.why("blocked").ends_with("past its taint"));
}

#[test]
fn a_drain_with_no_deadline_gives_pods_and_daemons_their_whole_grace_period() {
    let nodes = [tainted_for(node("n1", "9h"), "1h"), node("n2", "8h")];
    let web = replica("web", "n1", "", "terminationGracePeriodSeconds: 3600");
    let owner = "ownerReferences: [{kind: DaemonSet, name: logs}]";
    let logs = replica("logs", "n1", owner, "terminationGracePeriodSeconds: 300");
    let mut stage = Stage::new(Story::new(PACKING, nodes).pods([web, logs, job("a", "n2")]));
    stage.stop_time = span("9h");
    let log = stage.pass("2h");
    assert_eq!(
        log[log.len() - 3..],
        ["5 evict web 3600", "3605 evict logs 300", "3905 remove_node n1"]
    );
}

#[test]
fn thresholds_count_a_node_as_launching_until_its_device_has_appeared() {
    let mut old = node("old", "9h");
    old.allocatable.set("nvidia.com/gpu", 1);
    let pods =
        [pod("a", "cpu: 1, nvidia.com/gpu: 1", "old"), pod("b", "cpu: 1, nvidia.com/gpu: 1", "")];
    let nodes = [old, node("new-1", "1m"), node("new-2", "1m")];
    let settings = "scale_on_starve: true, extra_resources: [nvidia.com/gpu]";
    let mut stage = Stage::new(Story::new(settings, nodes).pods(pods));
    assert_eq!(stage.pass("10m"), NOTHING);
    assert_eq!(stage.story.engine.groups()[0].launching, 2);
}

#[test]
fn thresholds_do_not_rule_a_pod_out_by_the_quirks_of_their_only_node() {
    let mut gateway = node("n1", "9h");
    gateway.labels.set("gateway", "true");
    let spec = format!("nodeName: n1, nodeSelector: {{gateway: 'true'}}, {}", container("cpu: 3"));
    let daemon = pod_with("gw", "ownerReferences: [{kind: DaemonSet, name: gw}]", &spec);
    assert_eq!(Story::new("", [gateway]).pods([daemon]).demand("9").scan(), ["scale 1..2"]);

    let mut story = Story::with_nodes("", 1).pods([pod("p", "cpu: 9, nvidia.com/gpu: 1", "")]);
    let mut described = node("any", "0s").template();
    described.allocatable.set("nvidia.com/gpu", 1);
    story.report_cloud(|cloud| cloud.templates = vec![described]);
    assert_eq!(story.scan(), ["scale 1..2"]);
}

#[test]
fn thresholds_launch_nothing_for_pods_whose_affinity_no_new_node_would_meet() {
    let affinity = "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
      [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: missing}}}]}}";
    let waiting = (0..30).map(|number| replica(&format!("p{number}"), "", "", affinity));
    let mut story = Story::with_nodes("", 1).pods([pod("a", "cpu: 5", "n1")]).pods(waiting);
    assert_eq!(story.scan(), NOTHING);
}
