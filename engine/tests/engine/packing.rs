//! What the simulated world cannot stage: admission that changes a pod, and a cluster that lies.

use crate::stage::*;
use crate::story::*;

const PACKING: &str = "policy: packing, template: {allocatable: {cpu: 10, memory: 100Gi}}";

fn stage(settings: &str, nodes: u32) -> Stage {
    let mut stage = Stage::new(Story::with_nodes(&format!("{PACKING}, {settings}"), nodes));
    stage.pass("1s");
    stage
}

fn scale_ups(log: &[String]) -> usize {
    log.iter().filter(|line| line.contains("scale")).count()
}

/// Incident I.
#[test]
fn a_daemon_that_admission_makes_bigger_wastes_one_node_and_then_the_cause_is_told() {
    let mut stage = stage("", 0);
    let spec = container("cpu: 630m");
    stage.apply(&format!(
        "{{kind: DaemonSet, metadata: {{name: agent}}, spec: {{template: {{spec: {{{spec}}}}}}}}}"
    ));
    stage.add(pod("big", "cpu: 9", ""));
    assert_eq!(stage.pass("2m"), ["2 scale 0..1"]);
    stage.join(node("n1", "0s"));
    let mut admitted = daemon("agent-1", "cpu: 1630m", "n1");
    admitted.ready = true;
    stage.add(admitted);
    let log = stage.pass("24h");
    assert!(scale_ups(&log) == 0 && log.last().unwrap().ends_with("remove_node n1"), "{log:?}");
    let why = stage.why("unserved");
    assert!(why.contains("default/big") && why.contains("cpu"), "{why}");
}

#[test]
fn a_daemon_sets_spec_counts_before_any_node_was_seen() {
    let mut stage = stage("", 0);
    let spec = container("cpu: 2");
    stage.apply(&format!(
        "{{kind: DaemonSet, metadata: {{name: agent}}, spec: {{template: {{spec: {{{spec}}}}}}}}}"
    ));
    (0..4).for_each(|number| stage.add(pod(&format!("p{number}"), "cpu: 5", "")));
    assert_eq!(stage.pass("1m"), ["2 scale 0..4"]);
}

#[test]
fn a_plan_keeps_apart_the_pods_that_cannot_share_a_node() {
    let affinity = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        [{topologyKey: kubernetes.io/hostname, labelSelector: {}}]}}, containers: [{}]";
    let (plain, port) = (container("cpu: 1"), "containers: [{ports: [{hostPort: 80}]}]");
    // The plain pods are the larger, and so are placed first.
    for (specs, nodes) in [
        ([&*plain, &plain, &plain], 1),
        ([port, port, &plain], 2),
        ([affinity, &plain, &plain], 2),
        ([affinity; 3], 3),
    ] {
        let mut stage = stage("", 0);
        for (number, spec) in specs.iter().enumerate() {
            stage.add(pod_with(&format!("p{number}"), "", spec));
        }
        assert_eq!(stage.pass("1m"), [format!("2 scale 0..{nodes}")], "{specs:?}");
    }
}

/// Incident N. The simulator's tests have the lowered limit.
#[test]
fn a_pod_whose_volume_does_not_attach_is_named_once() {
    let mut stage = stage("", 1);
    stage.add(pod_with("db", "", "nodeName: n1, containers: [{}], volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"));
    stage.apply("{kind: PersistentVolume, metadata: {name: pv}, spec: {claimRef: {name: data, namespace: default}, csi: {driver: disk, volumeHandle: h}}}");
    for attempt in 1..3 {
        stage.apply(&format!(
            "{{kind: VolumeAttachment, metadata: {{name: a}}, spec: {{attacher: disk, nodeName: n1, source: {{persistentVolumeName: pv}}}},
              status: {{attachError: {{message: 'timed out, try {attempt}'}}}}}}"
        ));
        stage.pass("2m");
    }
    let why = stage.why("volume_stuck");
    assert!(why.starts_with("pod default/db cannot start") && why.ends_with("try 1"), "{why}");
}

#[test]
fn gated_and_unmodelled_pods_launch_nothing() {
    let mut stage = stage("", 0);
    let work = container("cpu: 1");
    stage.add(pod_with("gated", "", &format!("schedulingGates: [{{name: quota}}], {work}")));
    stage.add(pod_with("claims", "", &format!("resourceClaims: [{{name: gpu}}], {work}")));
    assert_eq!(stage.pass("10m"), [""; 0]);
    let why = stage.why("unserved");
    assert!(why.contains("default/claims") && why.contains("not modelled"), "{why}");
}

#[test]
fn a_pod_that_seems_to_fit_but_is_never_scheduled_stops_holding_its_node() {
    let mut stage = stage("", 1);
    stage.add(pod("odd", "cpu: 1", ""));
    let log = stage.pass("12m");
    assert!(log.last().unwrap().ends_with("remove_node n1"), "{log:?}");
    assert!(stage.why("unserved").contains("yet is not scheduled"));
}

#[test]
fn a_node_that_stays_unready_is_replaced_unless_many_fail_together() {
    for (failing, removed) in [(1, 1), (3, 0)] {
        let mut stage = stage("min_nodes: 4", 4);
        for number in 1..=failing {
            stage.edit(&format!("n{number}"), |node| node.ready = false);
        }
        let log = stage.pass("14m");
        assert_eq!(
            log.iter().filter(|line| line.contains("remove_node")).count(),
            removed,
            "{log:?}"
        );
        assert_eq!(stage.why("failing_together").contains("3 of 4 nodes"), failing == 3);
    }
}

#[test]
fn a_scale_up_waits_for_a_burst_to_end_but_not_for_ever() {
    for (pods, expected) in [(10, "3 scale 0..10"), (40, "6 scale 0..")] {
        let (mut stage, mut log) = (stage("max_nodes: 90", 0), Vec::new());
        for number in 0..pods {
            stage.add(pod(&format!("p{number}"), "cpu: 10", ""));
            log.extend(stage.pass("200ms"));
        }
        log.extend(stage.pass("1m"));
        assert!(log[0].starts_with(expected), "{log:?}");
        assert_eq!(stage.story.cloud.desired, pods);
    }
}
