//! What a plan carries over from the last. Each story is over before the next scan, which plans afresh.

use ebbtide_engine::model::ObjectKey;
use ebbtide_engine::{Engine, Event, Outcome};

use crate::stage::*;
use crate::story::*;

const PACKING: &str =
    "policy: packing, max_nodes: 100, template: {allocatable: {cpu: 10, memory: 100Gi}}";

fn empty_group() -> Stage {
    let mut stage = Stage::new(Story::with_nodes(PACKING, 0));
    stage.pass("1s");
    stage
}

/// `metadata` and `spec` are YAML pairs.
fn add_pods(stage: &mut Stage, count: u32, cpu: u32, metadata: &str, spec: &str) {
    let spec = format!("{}, {spec}", container(&format!("cpu: {cpu}")));
    for number in 0..count {
        stage.add(pod_with(&format!("cpu{cpu}-{number}"), metadata, &spec));
    }
}

/// The requests of the next ten seconds, without their times.
fn next_requests(stage: &mut Stage) -> Vec<String> {
    let lines = stage.pass("10s").into_iter();
    lines.map(|line| line.split_once(' ').unwrap().1.to_owned()).collect()
}

/// Each of 20 launching nodes is for two pods of 4 cores, and has 2 cores left.
fn with_waiting_pods() -> Stage {
    let mut stage = empty_group();
    add_pods(&mut stage, 40, 4, "labels: {app: web}", "");
    assert_eq!(next_requests(&mut stage), ["scale 0..20"]);
    stage
}

#[test]
fn new_pods_take_what_the_waiting_ones_leave_of_the_launching_nodes() {
    let mut stage = with_waiting_pods();
    add_pods(&mut stage, 20, 2, "", "");
    assert_eq!(next_requests(&mut stage), NOTHING);
    add_pods(&mut stage, 1, 1, "", "");
    assert_eq!(next_requests(&mut stage), ["scale 20..21"]);
}

/// A plan for all the pods would put one of 4 cores beside each of 6, and launch one node.
#[test]
fn an_untouched_shape_keeps_its_nodes_also_after_a_checkpoint() {
    for is_restored in [false, true] {
        let mut stage = with_waiting_pods();
        if is_restored {
            let stored = serde_json::to_string(&stage.story.engine.checkpoint()).unwrap();
            stage.story.engine = Engine::restore(serde_json::from_str(&stored).unwrap());
        }
        add_pods(&mut stage, 2, 6, "", "");
        assert_eq!(next_requests(&mut stage), ["scale 20..22"]);
    }
}

#[test]
fn waiting_pods_are_planned_again_beside_a_higher_priority_a_gang_or_anti_affinity() {
    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
    for (cpu, metadata, spec) in
        [(6, "", "priority: 1"), (6, "labels: {ebbtide.io/gang: g}", ""), (2, "", apart)]
    {
        let mut stage = with_waiting_pods();
        add_pods(&mut stage, 2, cpu, metadata, spec);
        assert_eq!(next_requests(&mut stage), ["scale 20..21"], "{metadata}{spec}");
    }
}

#[test]
fn a_shape_that_has_lost_pods_gives_up_their_capacity() {
    let mut stage = with_waiting_pods();
    for name in ["cpu4-10", "cpu4-11"] {
        stage.tell(Event::Gone(ObjectKey::Pod(pod(name, "", "").uid)));
    }
    add_pods(&mut stage, 1, 10, "", "");
    assert_eq!(next_requests(&mut stage), NOTHING);
}

#[test]
fn touched_shapes_find_their_old_places_beside_a_carried_one() {
    let mut stage = empty_group();
    // Ten nodes are for 7 + 3 cores, ten for 7 + 2 + 1, and ten for 6 + 4.
    for (count, cpu) in [(21, 7), (11, 6), (10, 4), (10, 3), (10, 2), (10, 1)] {
        add_pods(&mut stage, count, cpu, "", "");
    }
    assert_eq!(next_requests(&mut stage), ["scale 0..32"]);
    for name in ["cpu7-20", "cpu6-10"] {
        stage.tell(Event::Gone(ObjectKey::Pod(pod(name, "", "").uid)));
    }
    add_pods(&mut stage, 1, 10, "", "");
    assert_eq!(next_requests(&mut stage), NOTHING);
}

#[test]
fn pods_whose_launch_was_refused_are_planned_again() {
    let mut stage = empty_group();
    stage.refusals.push(("scale", Some(Outcome::Failed("throttled".into()))));
    add_pods(&mut stage, 40, 4, "", "");
    assert_eq!(stage.pass("2s"), ["2 scale 0..20"]);
    stage.refusals.clear();
    stage.story.report_cloud(|_| {});
    add_pods(&mut stage, 1, 2, "", "");
    assert_eq!(next_requests(&mut stage), ["scale 0..20"]);
}

#[test]
fn pods_at_a_maximum_are_planned_again_once_it_is_raised() {
    let mut stage = empty_group();
    stage.story.report_cloud(|cloud| cloud.max = 5);
    add_pods(&mut stage, 40, 4, "", "");
    assert_eq!(next_requests(&mut stage), ["scale 0..5"]);
    add_pods(&mut stage, 1, 2, "", "");
    assert_eq!(next_requests(&mut stage), NOTHING);
    stage.story.report_cloud(|cloud| cloud.max = 100);
    add_pods(&mut stage, 1, 1, "", "");
    assert_eq!(next_requests(&mut stage), ["scale 5..20"]);
}

#[test]
fn unschedulable_pods_are_reported_once_and_planned_again_when_a_daemon_set_goes() {
    let mut stage = empty_group();
    let yaml = format!(
        "{{kind: DaemonSet, metadata: {{name: logs}}, spec: {{template: {{spec: {{{}}}}}}}}}",
        container("cpu: 1")
    );
    stage.apply(&yaml);
    add_pods(&mut stage, 40, 10, "", "");
    assert_eq!(next_requests(&mut stage), NOTHING);
    add_pods(&mut stage, 1, 1, "", "");
    assert_eq!(next_requests(&mut stage), ["scale 0..1"]);
    stage.tell(Event::Gone(objects(&yaml)[0].key()));
    assert_eq!(stage.decisions.iter().filter(|own| own.reason.code() == "unserved").count(), 1);
    assert_eq!(next_requests(&mut stage), ["scale 1..41"]);
}

#[test]
fn pods_are_planned_again_when_an_existing_node_comes_to_fit_them() {
    let story = Story::new(
        &PACKING.replace("max_nodes: 100", "max_nodes: 1"),
        [tainted_for(node("old", "1h"), "1m")],
    );
    let mut stage = Stage::new(story.pods([pod("job", "cpu: 1", "old")]));
    stage.pass("1s");
    add_pods(&mut stage, 40, 4, "", "nodeSelector: {pool: ci, disk: ssd}");
    assert_eq!(next_requests(&mut stage), NOTHING);
    stage.edit("old", |node| node.labels.set("disk", "ssd"));
    assert_eq!(next_requests(&mut stage)[0], "untaint old");
}
