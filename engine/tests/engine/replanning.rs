//! Which events cause another plan.

use std::sync::Arc;

use ebbtide_engine::model::{CloudGroup, ObjectKey, Pod};
use ebbtide_engine::{Event, Outcome, Span};

use crate::stage::*;
use crate::story::*;

const PACKING: &str = "policy: packing, template: {allocatable: {cpu: 10, memory: 100Gi}}";

/// The tainted node `old` has three jobs of 3 cores, and the group may launch no more. The `pending`
/// pod has had its plan.
fn with_a_full_tainted_node(pending: Pod) -> Stage {
    let nodes = [node("full", "1h"), tainted_for(node("old", "1h"), "1m")];
    let jobs = ["a", "b", "c"].map(|name| pod(name, "cpu: 3", "old"));
    let story = Story::new(&format!("{PACKING}, max_nodes: 2"), nodes);
    let mut stage = Stage::new(story.pods(jobs).pods([pod("big", "cpu: 10", "full")]));
    stage.pass("2s");
    stage.add(pending);
    assert_eq!(stage.pass("3s"), [""; 0]);
    stage
}

fn end(stage: &mut Stage, name: &str) {
    stage.tell(Event::Gone(ObjectKey::Pod(pod(name, "", "").uid)));
}

fn is_a_plan_due(stage: &Stage) -> bool {
    stage.story.engine.timer() <= Some(stage.story.now.instant + Span::from_secs(1))
}

#[test]
fn capacity_freed_on_a_tainted_node_causes_a_plan_once_a_pending_pod_fits_it() {
    let mut stage = with_a_full_tainted_node(pod("waiting", "cpu: 6", ""));
    end(&mut stage, "a");
    assert!(!is_a_plan_due(&stage));
    end(&mut stage, "b");
    assert_eq!(stage.pass("1s"), ["6 untaint old"]);
}

#[test]
fn a_claim_causes_a_plan_only_for_pods_with_volumes_and_a_budget_for_none() {
    let volume = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]";
    for (volumes, expected) in [("", false), (volume, true)] {
        let spec = format!("{}, {volumes}", container("cpu: 6"));
        let mut stage = with_a_full_tainted_node(pod_with("waiting", "", &spec));
        stage.apply("{kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1}}");
        assert!(!is_a_plan_due(&stage));
        stage.apply("{kind: PersistentVolumeClaim, metadata: {name: data}}");
        assert_eq!(is_a_plan_due(&stage), expected, "{volumes}");
    }
}

#[test]
fn a_node_that_has_rejected_a_shape_is_tried_again_when_it_changes() {
    let spec = format!("nodeSelector: {{disk: ssd}}, {}", container("cpu: 1"));
    let mut stage = with_a_full_tainted_node(pod_with("waiting", "", &spec));
    stage.edit("old", |node| node.labels.set("disk", "hdd"));
    assert_eq!(stage.pass("2s"), [""; 0]);
    stage.edit("old", |node| node.labels.set("disk", "ssd"));
    assert_eq!(stage.pass("1s"), ["8 untaint old"]);
}

#[test]
fn one_groups_long_queue_does_not_delay_another_groups_plan() {
    let mut config = config(PACKING);
    let mut other = config.groups[0].clone();
    (other.name, other.label_value, other.cloud_group) = ("web".into(), "web".into(), "web".into());
    config.groups.push(other);
    let mut cloud = CloudGroup::default();
    (cloud.name, cloud.max) = ("web".into(), 100);
    let mut stage = Stage::new(Story::with_nodes(PACKING, 0));
    stage.tell(Event::Config(Arc::new(config)));
    stage.tell(Event::CloudGroup(Arc::new(cloud)));
    stage.pass("1s");
    let first = pod("build", "cpu: 10", "");
    for number in 0..2000 {
        let mut copy = first.clone();
        copy.uid = ebbtide_engine::model::Uid::numbered(number);
        stage.add(copy);
    }
    assert_eq!(stage.pass("2s"), ["2 scale 0..20"]);
    // The stage would resize the first group's cloud group.
    stage.refusals.push(("scale", Some(Outcome::Done)));
    let spec = format!("nodeSelector: {{pool: web}}, {}", container("cpu: 10"));
    stage.add(pod_with("web-1", "", &spec));
    assert_eq!(stage.pass("58s"), ["4 scale 0..1"]);
    // The scan that has just run was one plan for both groups.
    stage.add(pod_with("web-2", "", &spec));
    assert_eq!(stage.pass("1s"), ["62 scale 1..2"]);
}

#[test]
fn a_node_or_pod_that_leaves_causes_a_plan_only_where_it_may_help() {
    let term = |key| {
        format!(
            "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution:
               [{{topologyKey: {key}, labelSelector: {{}}}}]}}}}"
        )
    };
    let by_host = term("kubernetes.io/hostname");
    let by_zone = term("topology.kubernetes.io/zone");
    for (waiting, leaving, expected) in [
        ("", Some(&*by_host), false),
        ("", Some(&by_zone), true),
        (&by_host, Some(&by_host), true),
        ("", None, false),
        (&by_host, None, true),
    ] {
        let spec = format!("nodeSelector: {{pool: ci}}, {}, {waiting}", container("cpu: 6"));
        let mut stage = with_a_full_tainted_node(pod_with("waiting", "", &spec));
        stage.apply("{kind: Node, metadata: {name: other}}");
        let spec = format!("nodeName: other, {}, {}", container(""), leaving.unwrap_or(""));
        stage.add(pod_with("leaving", "", &spec));
        stage.pass("2s");
        match leaving {
            Some(_) => end(&mut stage, "leaving"),
            None => stage.tell(Event::Gone(ObjectKey::Node("other".into()))),
        }
        assert_eq!(is_a_plan_due(&stage), expected, "{waiting} {leaving:?}");
    }
}
