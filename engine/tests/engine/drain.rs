//! The controller's drains and its tracker. Tests named `defect_` are rows of cluster-autoscaler's
//! known defects, and those named `incident_` are what operators have reported of other systems.

use std::sync::Arc;

use ebbtide_engine::model::{DRAINING_TAINT, Node, ObjectKey, Pod};
use ebbtide_engine::{Config, Event, Outcome, Verdict};

use crate::stage::*;
use crate::story::*;

const CHOOSING: &str = "drain_after: 2m, hard_delete_grace_period: 9h, min_nodes: 1";
const SAFE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

fn budget(allowed: u32) -> String {
    format!(
        "{{kind: PodDisruptionBudget, metadata: {{name: web}}, spec: {{selector: {{}}}}, status: {{disruptionsAllowed: {allowed}}}}}"
    )
}

/// `old` was tainted an hour ago, and `new` is schedulable.
fn stage(settings: &str, pods: impl IntoIterator<Item = Pod>) -> Stage {
    Stage::new(
        Story::new(settings, [tainted_for(node("old", "9h"), "1h"), node("new", "1h")]).pods(pods),
    )
}

fn web() -> Pod {
    replica("web", "old", "", "")
}

fn reconfigure(stage: &mut Stage, change: impl FnOnce(&mut Config)) {
    let mut config = stage.story.engine.config().clone();
    change(&mut config);
    stage.tell(Event::Config(Arc::new(config)));
}

fn verdicts(stage: &Stage) -> Vec<Verdict> {
    stage
        .story
        .engine
        .removals(stage.story.now.instant)
        .results
        .iter()
        .map(|result| result.verdict)
        .collect()
}

fn taint_keys(node: &Node) -> Vec<&str> {
    node.taints.iter().map(|taint| &*taint.key).collect()
}

#[test]
fn incident_a_workloads_then_their_volumes_then_daemons_then_the_machine() {
    let claim = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}], terminationGracePeriodSeconds: 90";
    let mut stage =
        stage(CHOOSING, [replica("db", "old", "", claim), daemon("csi", "cpu: 1", "old")]);
    stage.apply(
        "{kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: disk}}\n---\n\
         {kind: PersistentVolume, metadata: {name: disk}, spec: {csi: {driver: ebs, volumeHandle: a}}}\n---\n\
         {kind: VolumeAttachment, metadata: {name: own}, spec: {attacher: ebs, nodeName: old, source: {persistentVolumeName: disk}}}\n---\n\
         {kind: VolumeAttachment, metadata: {name: other}, spec: {attacher: ebs, nodeName: old, source: {persistentVolumeName: x}}}",
    );
    stage.stop_time = span("60s");
    assert_eq!(stage.pass("80s"), ["0 drain old", "5 evict db 90"]);
    stage.tell(Event::Gone(ObjectKey::Attachment("own".into())));
    assert_eq!(stage.pass("1m"), ["80 evict csi 30", "110 remove_node old"]);
    assert_eq!(verdicts(&stage), [Verdict::Removed]);
}

#[test]
fn defect_a_volume_that_never_detaches_is_waited_for_but_not_for_ever() {
    let mut stage = stage(
        CHOOSING,
        [replica(
            "db",
            "old",
            "",
            "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}]",
        )],
    );
    stage.apply(
        "{kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: disk}}\n---\n\
         {kind: PersistentVolume, metadata: {name: disk}, spec: {csi: {driver: ebs, volumeHandle: a}}}\n---\n\
         {kind: VolumeAttachment, metadata: {name: own}, spec: {attacher: ebs, nodeName: old, source: {persistentVolumeName: disk}}}",
    );
    assert_eq!(stage.pass("5m"), ["0 drain old", "5 evict db 30", "125 remove_node old"]);
}

#[test]
fn incident_b_pods_that_raced_the_taint_are_seen_by_the_second_look() {
    let mut stage = stage(CHOOSING, [web()]);
    assert_eq!(stage.pass("3s"), ["0 drain old"]);
    for number in 0..8 {
        stage.add(replica(
            &format!("late-{number}"),
            "old",
            "annotations: {karpenter.sh/do-not-disrupt: 'true'}",
            "containers: []",
        ));
    }
    assert_eq!(
        stage.pass("1h").iter().filter(|line| line.contains("old")).collect::<Vec<_>>(),
        ["5 untaint old"]
    );
    assert!(stage.why("blocked").starts_with("pod default/late-0 blocks the drain"));
}

#[test]
fn which_pods_block_a_drain() {
    let annotated = |key: &str, value: &str| format!("annotations: {{{key}: '{value}'}}");
    let system =
        |age: &str| format!("namespace: kube-system, creationTimestamp: '2026-03-01T{age}:00Z'");
    let scratch = "volumes: [{name: tmp, emptyDir: {}}]";
    let ownerless = "ownerReferences: []";
    let cases = [
        (String::new(), "", None),
        (ownerless.into(), "", Some("no known controller")),
        ("ownerReferences: [{kind: Workflow, name: w}]".into(), "", Some("no known controller")),
        ("ownerReferences: [{kind: Job, name: j}]".into(), "", None),
        (format!("{ownerless}, {}", annotated(SAFE, "true")), scratch, None),
        (
            format!(
                "{ownerless}, {}",
                annotated("cluster-autoscaler.kubernetes.io/daemonset-pod", "true")
            ),
            "",
            None,
        ),
        (annotated(SAFE, "false"), "", Some("safe-to-evict=false")),
        (annotated(SAFE, "on-completion"), "", Some("until it completes")),
        (annotated("karpenter.sh/do-not-disrupt", "true"), "", Some("do-not-disrupt")),
        (annotated("karpenter.sh/do-not-disrupt", "false"), "", None),
        (system("23:30"), "", Some("system pod")),
        (system("22:30"), "", None),
        (String::new(), scratch, Some("volume tmp")),
        (String::new(), "volumes: [{name: logs, hostPath: {path: /var/log}}]", Some("volume logs")),
        (String::new(), "volumes: [{name: tmp, emptyDir: {medium: Memory}}]", None),
        (annotated(&format!("{SAFE}-local-volumes"), "a, tmp"), scratch, None),
    ];
    for (metadata, spec, expected) in cases {
        let mut stage = stage(CHOOSING, [replica("p", "old", &metadata, spec)]);
        let drains = stage.pass("1s") == ["0 drain old"];
        let why = stage.why("blocked");
        assert!(
            expected.map_or(drains, |cause| !drains && why.contains(cause)),
            "{metadata} {spec}: {why}"
        );
    }
}

#[test]
fn defect_an_explicit_block_outranks_the_allowance_for_old_system_pods() {
    let metadata = format!(
        "namespace: kube-system, creationTimestamp: '2026-01-01T00:00:00Z', annotations: {{{SAFE}: 'false'}}"
    );
    assert_eq!(stage(CHOOSING, [replica("dns", "old", &metadata, "")]).pass("10m"), NOTHING);
}

#[test]
fn do_not_disrupt_with_a_duration_runs_from_the_pods_start() {
    let mut pod = replica("p", "old", "annotations: {karpenter.sh/do-not-disrupt: 30m}", "");
    pod.started = Some(ago("28m"));
    assert_eq!(stage(CHOOSING, [pod]).pass("2m"), ["120 drain old"]);
}

#[test]
fn a_drain_waits_for_its_budget_and_for_capacity_elsewhere() {
    let mut stage = stage(
        CHOOSING,
        [replica(
            "web",
            "old",
            "",
            "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]}}}",
        )],
    );
    stage.apply(&budget(0));
    assert_eq!(stage.pass("1s"), NOTHING);
    assert!(stage.why("blocked").ends_with("disruption budget default/web allows no eviction"));
    stage.apply(&budget(1));
    assert_eq!(stage.pass("1m"), NOTHING);
    assert!(stage.why("no_room_elsewhere").contains("default/web"));
    stage.edit("new", |node| node.labels.set("disk", "ssd"));
    assert_eq!(stage.pass("1m"), ["120 drain old"]);
}

#[test]
fn nodes_that_other_tools_annotations_exempt_are_neither_tainted_nor_terminated() {
    for key in
        ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"]
    {
        let mut nodes =
            [tainted_for(node("closed", "9h"), "1h"), node("older", "8h"), node("newer", "7h")];
        nodes[..2].iter_mut().for_each(|node| node.annotations.set(key, "true"));
        assert_eq!(Story::new("", nodes).scan(), ["taint newer"]);
    }
}

#[test]
fn a_refused_drain_is_undone_and_backs_off_ever_longer() {
    let mut stage = stage(CHOOSING, [web()]);
    stage.refusals.push(("evict", deferred()));
    let log = stage.pass("20m");
    assert_eq!(log[1..4], ["5 evict web 30", "15 evict web 30", "25 evict web 30"]);
    let turns = Vec::from_iter(log.into_iter().filter(|line| !line.contains("evict")));
    assert_eq!(
        turns,
        [
            "0 drain old",
            "125 untaint old",
            "360 drain old",
            "485 untaint old",
            "900 drain old",
            "1025 untaint old"
        ]
    );
    assert_eq!(
        stage.why("drain_ended"),
        "the drain ended as failed_to_evict: pod default/web was not evicted: its budget is spent"
    );
    assert_eq!(taint_keys(&stage.node("old")), ["atlassian.com/escalator"]);
}

#[test]
fn a_refusal_that_waiting_cannot_mend_fails_the_drain_at_once() {
    let mut stage = stage(CHOOSING, [web()]);
    stage.refusals.push(("evict", Some(Outcome::Failed("two budgets".into()))));
    assert_eq!(stage.pass("1m"), ["0 drain old", "5 evict web 30", "5 untaint old"]);
}

#[test]
fn defect_a_roll_back_undoes_only_our_taint_and_is_tried_until_it_holds() {
    let mut stage = stage(CHOOSING, [web()]);
    stage.refusals = vec![("evict", deferred()), ("untaint", Some(Outcome::Failed("no".into())))];
    stage.pass("6s");
    stage.edit("old", |node| node.cordoned = true);
    assert_eq!(stage.pass("1m"), ["6 untaint old", "60 untaint old"]);
    stage.refusals.clear();
    assert_eq!(stage.pass("5m"), ["120 untaint old"]);
    assert!(stage.node("old").cordoned && stage.node("old").taint(DRAINING_TAINT).is_none());
}

#[test]
fn a_pause_or_a_persons_untaint_calls_a_drain_off() {
    let interventions: [fn(&mut Stage); 2] = [
        |stage| reconfigure(stage, |config| config.pause_removals = true),
        |stage| stage.edit("old", |node| node.taints.retain(|taint| taint.key == DRAINING_TAINT)),
    ];
    for intervene in interventions {
        let mut stage = stage("min_nodes: 1", [web()]);
        stage.pass("2s");
        intervene(&mut stage);
        assert_eq!(
            (stage.pass("30s"), verdicts(&stage)),
            (vec!["2 untaint old".to_owned()], vec![Verdict::Abandoned])
        );
    }
}

#[test]
fn defect_a_new_leader_resumes_a_drain_that_is_called_for_and_undoes_another() {
    let draining = |node| tainted(node, DRAINING_TAINT, &(ago("20s").millis() / 1000).to_string());
    let nodes = [
        draining(tainted_for(node("old", "9h"), "1h")),
        draining(node("untainted", "8h")),
        node("new", "1h"),
    ];
    let mut stage = Stage::new(Story::new("min_nodes: 2", nodes).pods([replica(
        "web",
        "old",
        "",
        "terminationGracePeriodSeconds: 3600",
    )]));
    stage.stop_time = span("1h");
    // Its deadline runs from the stamp on its taint.
    assert_eq!(
        stage.pass("10m")[..],
        ["0 untaint untainted", "0 scale 3..4", "5 evict web 275", "280 remove_node old"]
    );
}

#[test]
fn the_hard_deadline_drains_first_and_still_ends_the_node_in_time() {
    let protected = replica(
        "build",
        "old",
        &format!("annotations: {{{SAFE}: 'false'}}"),
        "terminationGracePeriodSeconds: 60",
    );
    let mut stage = stage("min_nodes: 1", [protected]);
    (stage.refusals, stage.stop_time) = (vec![("evict", deferred())], span("1h"));
    let log = stage.pass("10m");
    assert_eq!(
        (&log[..2], &log[log.len() - 2..]),
        (
            &["0 drain old", "5 evict build 60"].map(String::from)[..],
            &["239 delete_pod build 60", "299 remove_node old"].map(String::from)[..]
        )
    );

    let mut stage = self::stage("min_nodes: 1", [web()]);
    stage.refusals = vec![("evict", None), ("delete_pod", None)];
    assert_eq!(stage.pass("10m").last().unwrap(), "300 remove_node old");
    assert_eq!(stage.why("drain_timed_out"), "the drain timed out with 1 pod left");
}

#[test]
fn without_budgets_the_pace_is_escalators_and_with_them_empty_nodes_count_too() {
    let start = |change: fn(&mut Config)| {
        let nodes = (1..=6)
            .map(|n| tainted_for(node(&format!("n{n}"), &format!("{}h", 10 - n)), "1h"))
            .chain([node("new", "1h")]);
        let pods = (3..=6).map(|n| replica(&format!("p{n}"), &format!("n{n}"), "", ""));
        let mut story = Story::new("min_nodes: 1", nodes).pods(pods);
        let mut config = story.engine.config().clone();
        change(&mut config);
        story.tell(Event::Config(config.into()));
        story.scan()
    };
    assert_eq!(start(|_| {}).len(), 6);
    assert_eq!(
        start(|config| config.removal.max_parallel = Some(3)),
        ["remove_node n1", "remove_node n2", "drain n3"]
    );
    assert_eq!(
        start(|config| config.removal.max_parallel_drains = Some(1)),
        ["remove_node n1", "remove_node n2", "drain n3"]
    );
}

#[test]
fn drains_under_way_count_against_the_clouds_minimum() {
    let nodes =
        [tainted_for(node("a", "9h"), "1h"), tainted_for(node("b", "8h"), "1h"), node("new", "1h")];
    let mut story = Story::new("min_nodes: 1", nodes)
        .pods([replica("p", "a", "", ""), replica("q", "b", "", "")]);
    story.report_cloud(|cloud| cloud.min = 2);
    assert_eq!(story.scan(), ["drain a"]);
}

#[test]
fn an_annotation_delays_a_removal_for_two_minutes_at_most() {
    for (pods, expected) in [(vec![], "120 remove_node old"), (vec![web()], "125 remove_node old")]
    {
        let mut stage = stage("min_nodes: 1", pods);
        stage.edit("old", |node| {
            node.annotations.set("delay-deletion.cluster-autoscaler.kubernetes.io/lb", "x")
        });
        assert_eq!(stage.pass("5m").last().unwrap(), expected);
    }
}

#[test]
fn a_node_that_cannot_be_removed_backs_off_and_lets_the_others_go() {
    let nodes = [tainted_for(node("stranger", "9h"), "1h"), tainted_for(node("own", "8h"), "1h")];
    let mut stage = Stage::new(Story::new("", nodes));
    stage.story.report_cloud(|cloud| (cloud.desired, cloud.launched) = (1, 1));
    stage.refusals.push(("remove_node stranger", Some(Outcome::Failed("it is not ours".into()))));
    assert_eq!(stage.pass("1m"), ["0 remove_node stranger", "60 remove_node own"]);
    stage.story.report_cloud(|cloud| cloud.desired = 1);
    assert_eq!(
        stage.pass("10m"),
        ["120 remove_node stranger", "300 remove_node stranger", "660 remove_node stranger"]
    );
}

#[test]
fn an_evicted_pod_is_demand_once_until_it_is_replaced_or_forgotten() {
    let demand = |stage: &Stage| stage.story.engine.groups()[0].usage.demand;
    let mut stage = stage(
        CHOOSING,
        [web(), replica("job", "old", "ownerReferences: [{kind: Job, name: j}]", "")],
    );
    stage.stop_time = span("20s");
    stage.pass("10s");
    stage.add(replica("web-2", "", "", ""));
    assert_eq!(demand(&stage), 2000);
    stage.pass("1m");
    assert_eq!((demand(&stage), stage.story.engine.groups()[0].pods), (2000, 1));
    stage.pass("2m");
    assert_eq!(demand(&stage), 1000);
}

#[test]
fn defect_the_tracker_counts_a_node_once_and_keeps_its_stamps() {
    let nodes = [
        tainted_for(node("empty", "9h"), "1h"),
        tainted_for(node("old", "8h"), "1h"),
        node("new", "1h"),
    ];
    let mut stage = Stage::new(Story::new(CHOOSING, nodes).pods([replica(
        "web",
        "old",
        "",
        "terminationGracePeriodSeconds: 100",
    )]));
    (stage.refusals, stage.stop_time) = (vec![("remove_node empty", None)], span("1h"));
    stage.pass("90s");
    let now = stage.story.engine.removals(stage.story.now.instant);
    let underway =
        now.underway.iter().map(|removal| (&*removal.node, removal.stage, removal.since));
    assert_eq!(
        Vec::from_iter(underway),
        [("empty", None, START), ("old", Some("evicting"), START)]
    );
    assert_eq!(Vec::from_iter(now.evictions.iter().map(|eviction| eviction.at.millis())), [5000]);

    stage.pass("30s");
    let later = stage.story.engine.removals(stage.story.now.instant);
    assert_eq!(
        (later.results[0].time, later.totals["ci"][&Verdict::Removed]),
        (START + span("105s"), 1)
    );
    assert_eq!(stage.story.engine.removals(stage.story.now.instant + span("1h")).results, []);
}

#[test]
fn defect_pods_and_nodes_are_told_apart_by_uid() {
    let twin = |namespace: &str| replica("web", "old", &format!("namespace: {namespace}"), "");
    let mut stage = stage(CHOOSING, [twin("a"), twin("b")]);
    stage.refusals.push(("evict", deferred()));
    stage.pass("6s");
    let asked = stage
        .decisions
        .iter()
        .filter_map(|decision| Some(decision.action.eviction()?.uid.to_string()));
    assert_eq!(Vec::from_iter(asked), ["a/web", "b/web"]);

    // Another machine takes the name.
    stage.edit("old", |node| (node.uid, node.taints) = ("other".into(), Vec::new()));
    let removals = stage.story.engine.removals(stage.story.now.instant);
    assert_eq!(
        (removals.underway.len(), removals.results[0].verdict, removals.results[0].pods.len()),
        (0, Verdict::Vanished, 2)
    );
    assert_eq!(stage.pass("30s"), NOTHING);
}

#[test]
fn a_hard_deadline_that_passed_during_an_outage_still_evicts_first() {
    let mut stage = stage("min_nodes: 1", [web()]);
    assert_eq!(stage.pass("1s"), ["0 drain old"]);
    stage.tell(Event::ViewStale);
    assert_eq!(stage.pass("1h"), NOTHING);
    stage.tell(Event::ViewComplete);
    assert_eq!(stage.pass("1m"), ["3601 evict web 30", "3601 remove_node old"]);
}
