//! Where rollouts meet scaling, notices and volumes.

use std::ops::Add;

use ebbtide_simulator::RolloutVerdict;

use super::*;
use crate::kit::{OLDEST_FIRST, TRACE, config, machines};

const CLOSE_M1: &str = "{at: 5m, apply: {kind: Node, metadata: {name: m-1}, spec: {taints: [{key: atlassian.com/escalator, value: '1', effect: NoSchedule}]}}}";

#[test]
fn tainted_and_interrupted_nodes_are_no_canaries_and_spend_no_budget() {
    let entries = format!("{CLOSE_M1}, {{at: 9m, notice: {{node: m-2, within: 1h}}}}");
    let upgrade = Agent { pod: TOLERANT, ..agent("canary: {duration: 1m}") }.upgrade(&entries);
    let story = tell(&[&machines("initial: 5, boot_time: 1h"), &upgrade], "");
    assert_eq!(
        (story.canaries(), story.rollout().verdict),
        (vec!["m-3"], RolloutVerdict::Completed)
    );
    // The tainted node is updated last, and the drain has the other to itself.
    let created = Vec::from_iter(story.created("v2").into_iter().map(|(_, node)| node));
    assert_eq!((created, story.created("v1")), (vec!["m-3", "m-4", "m-5", "m-1"], vec![]));
}

#[test]
fn a_node_that_is_tainted_between_two_pods_still_gets_the_second() {
    let upgrade = agent("").upgrade(&CLOSE_M1.replace("5m", "605s"));
    let story = tell(&[&machines("initial: 2"), &upgrade], "");
    assert_eq!(story.created("v2")[0], (10.0, "m-1"));
    assert_eq!(story.engine.cluster().pods().filter(|pod| pod.ready).count(), 2);
}

/// Incident H.
#[test]
fn idle_canaries_are_the_last_nodes_that_scale_down_taints() {
    let upgrade = agent("canary: {replicas: 2, duration: 30m}").upgrade("");
    let story = tell(
        &[&config(""), &machines("initial: 10"), &upgrade, TRACE],
        &"0,700,5 ".repeat(8).add("0,4000,9"),
    );
    assert_eq!(story.canaries(), ["m-1", "m-10"]);
    let tainted = Vec::from_iter(story.actions("taint").into_iter().map(|(_, node)| node));
    assert!(
        tainted.len() >= 7 && !tainted[..7].iter().any(|node| story.canaries().contains(node)),
        "{tainted:?}"
    );
    assert_eq!(story.times("canary_passed"), [1810.0]);
}

/// Incident H.
#[test]
fn a_lost_canary_is_replaced_and_the_clock_starts_again() {
    for loss in ["delete: node/m-1", "notice: {node: m-1, within: 2m}"] {
        let upgrade = agent("canary: {replicas: 2}").upgrade(&format!("{{at: 18m, {loss}}}"));
        let story = tell(&[&machines("initial: 4, boot_time: 1h"), &upgrade], "");
        assert_eq!(
            (story.canaries(), story.times("canary_passed")),
            (vec!["m-1", "m-2", "m-3"], vec![1090.0])
        );
    }
}

/// Incident G.
#[test]
fn nodes_that_keep_joining_get_the_active_version_and_do_not_keep_a_rollout_from_ending() {
    let joins = (11..120).map(|minute| {
        format!("{{at: {minute}m, apply: {{kind: Node, metadata: {{name: new-{minute}}}, status: {{allocatable: {{cpu: 1}}}}}}}}")
    });
    let upgrade =
        agent("canary: {replicas: 10%, duration: 4m}, rollingUpdate: {maxUnavailable: 1}")
            .upgrade(&Vec::from_iter(joins).join(", "));
    let story = tell(&[&machines("initial: 10"), &upgrade, "kubelet: {start_time: 70s}"], "");
    assert_eq!(
        story.created("v1"),
        [
            (60.0, "new-11"),
            (120.0, "new-12"),
            (180.0, "new-13"),
            (240.0, "new-14"),
            (300.0, "new-15")
        ]
    );
    let rollout = story.rollout();
    assert_eq!(
        (story.canaries().len(), rollout.verdict, rollout.most_nodes_taken_down),
        (1, RolloutVerdict::Completed, 1)
    );
    assert!(rollout.duration_seconds < 1600.0, "{rollout}");
}

const TWO_CORES: Agent<'_> = Agent {
    strategy: "",
    annotations: "",
    pod: "nodeSelector: {pool: ci}",
    resources: "requests: {cpu: 2}",
};

#[test]
fn daemon_pods_are_no_demand_and_keep_no_node() {
    let cluster =
        format!("cluster: [{}]", Agent { resources: "requests: {cpu: 9}", ..TWO_CORES }.at("v1"));
    let total =
        tell(&[&config(""), &machines("initial: 3"), &cluster, "duration: 1h"], "").report.total;
    assert_eq!((total.nodes_bought, total.nodes_removed), (0, 3));
}

#[test]
fn a_new_node_gets_its_daemon_before_any_job_and_is_not_launched_for_a_job_that_would_then_not_fit()
{
    let cluster = format!("cluster: [{}]", TWO_CORES.at("v1"));
    let parts = [
        &*config("scale_on_starve: true"),
        &machines("initial: 0, boot_time: 1m"),
        &cluster,
        TRACE,
    ];
    let story = tell(&parts, &"0,600,1 ".repeat(30));
    assert!(
        story.report.total.peak_nodes >= 4
            && story.transcript.iter().all(|line| line.reason != "no_room")
    );

    let story = tell(
        &[&config("scale_on_starve: true, min_nodes: 2"), &machines("initial: 2"), &cluster, TRACE],
        "60,600,9",
    );
    assert_eq!((story.report.total.nodes_bought, story.report.total.jobs.unschedulable), (0, 1));
}

#[test]
fn a_drain_takes_daemon_pods_last_and_they_are_not_made_again() {
    let agent = Agent { pod: TOLERANT, ..agent("") }.at("v1");
    let parts =
        format!("cluster: [{agent}]\ntimeline: [{{at: 10m, notice: {{node: m-1, within: 2m}}}}]");
    let story = tell(
        &[
            &machines("initial: 1, boot_time: 1h"),
            &parts,
            TRACE,
            "kubelet: {stop_time: 20s}\nduration: 30m",
        ],
        "0,3000,1",
    );
    let evicted = story
        .transcript
        .iter()
        .filter(|line| line.action == "evict")
        .map(|line| (line.t, line.pod.as_ref().unwrap().contains("agent")));
    assert_eq!(
        (Vec::from_iter(evicted), story.created("v1")),
        (vec![(600.0, false), (620.0, true)], vec![])
    );
}

/// Incident E.
#[test]
fn full_nodes_are_reported_launch_nothing_and_are_rotated_one_by_one_if_allowed() {
    let run = |settings: &str| {
        let config = config(&format!(
            "scale_up_threshold_percent: 100, hard_delete_grace_period: 20m, {settings}"
        ));
        let applied = format!("timeline: [{{at: 10m, apply: {}}}]", TWO_CORES.at("v2"));
        tell(
            &[&config, &machines("initial: 3"), &applied, TRACE, "duration: 4h"],
            &"0,90000,3 ".repeat(9),
        )
    };
    let story = run("");
    assert_eq!(story.notes("no_room"), [(0.0, "m-1"), (0.0, "m-2"), (0.0, "m-3")]);
    assert_eq!(
        (
            story.rollout().nodes_without_room,
            story.report.total.nodes_bought,
            story.actions("taint").len()
        ),
        (3, 0, 0)
    );
    assert_eq!(
        story.statuses.last().unwrap().1.conditions.holding("NoRoom").unwrap().message,
        "nodes:m-1;m-2;m-3"
    );

    let story = run("rotate_full_nodes: 1");
    let (tainted, removed) =
        (story.lines(|line| line.reason == "no_room_for_daemon"), story.actions("remove_node"));
    assert_eq!(Vec::from_iter(tainted.iter().map(|(_, node)| *node)), ["m-1", "m-2", "m-3"]);
    assert!(
        tainted[1].0 >= removed[0].0 && tainted[2].0 >= removed[1].0,
        "{tainted:?} {removed:?}"
    );
    assert_eq!(story.rollout().verdict, RolloutVerdict::Completed);
}

#[test]
fn a_canary_with_no_free_capacity_rotates_no_node() {
    let old = agent("canary: {duration: 1m}");
    let upgrade = old.upgrade_to(Agent { resources: "requests: {cpu: 2}", ..old }, "");
    let config = config("scale_up_threshold_percent: 100, rotate_full_nodes: 1");
    let parts = [&*config, &machines("initial: 3"), &upgrade, TRACE, "duration: 2h"];
    let story = tell(&parts, &"0,90000,3 ".repeat(9));
    assert_eq!((story.rollout().nodes_without_room, story.actions("taint").len()), (3, 0));
    assert_eq!(story.rollout().verdict, RolloutVerdict::Unfinished);
}

#[test]
fn nodes_with_no_free_capacity_for_a_bigger_version_are_reported_during_its_canary_and_updated_last()
 {
    let old = agent("canary: {duration: 1m}");
    let upgrade = old.upgrade_to(Agent { resources: "requests: {cpu: 2}", ..old }, "");
    let story = tell(&[&machines("initial: 3"), &upgrade, TRACE, OLDEST_FIRST], "0,2000,9");
    assert_eq!((story.notes("no_room"), story.canaries()), (vec![(0.0, "m-1")], vec!["m-2"]));
    assert_eq!(story.actions("delete_pod"), [(0.0, "m-2"), (70.0, "m-3"), (90.0, "m-1")]);
    assert_eq!(
        (story.rollout().verdict, story.rollout().duration_seconds),
        (RolloutVerdict::Completed, 1400.0)
    );
}

/// Incident F.
#[test]
fn a_csi_driver_is_replaced_only_behind_a_taint_so_that_no_volume_slips_in() {
    let volumes = "workloads: [{trace: jobs.csv, template: {spec: {volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: c}}}}]}}}]";
    let driver = Agent { annotations: "ebbtide.io/csi-driver: disk", ..agent("") };
    let class = "{kind: StorageClass, metadata: {name: c}, provisioner: disk, volumeBindingMode: WaitForFirstConsumer}, ";
    let upgrade = driver.upgrade("").replacen('[', &format!("[{class}"), 1);
    let pool = machines("initial: 1, volume_limits: {disk: 16}, driver_delay: 45s");
    let story = tell(&[&pool, &upgrade, volumes], &"100,2000,100m ".repeat(16).add("630,10,100m"));
    let steps =
        ["taint", "delete_pod", "create_pod", "untaint"].map(|action| story.actions(action));
    assert_eq!(steps, [0.0, 10.0, 20.0, 65.0].map(|time| vec![(time, "m-1")]));
    let total = &story.report.total;
    assert_eq!((total.held_up_seconds.attaching, total.wait_seconds.max), (0.0, 2100.0 - 630.0));
}

#[test]
fn a_driver_that_never_comes_back_keeps_its_node_tainted_until_it_is_rolled_back() {
    let driver = Agent {
        annotations: "ebbtide.io/csi-driver: disk",
        ..agent("canary: {duration: 1m, autoFail: {canaryTimeout: 10m}}")
    };
    let story = tell(
        &[
            &machines("initial: 3, volume_limits: {disk: 16}"),
            &driver.upgrade(""),
            "images: {v2: {pull_fails: true}}",
        ],
        "",
    );
    assert_eq!(
        (story.actions("taint"), story.actions("untaint")),
        (vec![(0.0, "m-1")], vec![(600.0, "m-1")])
    );
    assert_eq!(story.rollout().verdict, RolloutVerdict::RolledBack);
}
