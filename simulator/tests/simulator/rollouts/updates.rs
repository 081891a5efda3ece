use ebbtide_simulator::RolloutVerdict;

use super::*;
use crate::kit::machines;

#[test]
fn slow_start_fills_a_cluster_faster_each_minute() {
    let cluster = format!("cluster: [{}]", agent("").at("v1"));
    let story = tell(&[&machines("initial: 20"), &cluster], "");
    let times =
        story.transcript.iter().filter(|line| line.action == "create_pod").map(|line| line.t);
    let expected =
        [0, 10, 20, 30, 40, 50, 60, 60, 70, 70, 80, 80, 90, 90, 100, 100, 110, 110, 120, 120];
    assert_eq!(Vec::from_iter(times), expected.map(f64::from));
    assert_eq!(story.report.rollouts, []);
}

#[test]
fn an_update_keeps_within_its_budget_and_leaves_one_revision() {
    let upgrade = agent("rollingUpdate: {maxUnavailable: 25%}").upgrade("");
    let slow = "images: {v2: {start_time: 45s}}\nkubelet: {stop_time: 15s}";
    let story = tell(&[&machines("initial: 10"), &upgrade, slow, "duration: 1h"], "");
    let rollout = story.rollout();
    assert_eq!(
        (rollout.verdict, rollout.most_nodes_without_ready_daemon),
        (RolloutVerdict::Completed, 3)
    );
    // Four batches of 15s to stop and 45s to start, with waits for the next pass between them.
    assert_eq!(
        (rollout.duration_seconds, rollout.nodes_reached, rollout.nodes_with_bad_version),
        (255.0, 10, 0)
    );
    assert_eq!(story.revisions(), ["v2"]);
}

#[test]
fn a_version_that_is_never_ready_stops_at_the_budget() {
    let upgrade = agent("rollingUpdate: {maxUnavailable: 2}").upgrade("");
    let story =
        tell(&[&machines("initial: 10"), &upgrade, "images: {v2: {never_ready: true}}"], "");
    let rollout = story.rollout();
    assert_eq!((rollout.verdict, rollout.nodes_with_bad_version), (RolloutVerdict::Unfinished, 2));
    assert_eq!(
        rollout.reason.as_deref(),
        Some("8 pods to replace; 2 unavailable, and maxUnavailable is 2")
    );
}

#[test]
fn a_pause_stops_deletions_and_a_freeze_creations_too() {
    for (stop, go, state, refilled) in [
        ("pause-rolling-update", "unpause-rolling-update", "RollingUpdate Paused", 1.0),
        ("freeze-rollout", "unfreeze-rollout", "Rollout frozen", 600.0),
    ] {
        let upgrade =
            agent("").upgrade(&format!("{}, {}", command("601s", stop), command("20m", go)));
        let story = tell(&[&machines("initial: 3"), &upgrade], "");
        assert_eq!(story.created("v2")[0], (refilled, "m-1"));
        assert!(story.actions("delete_pod")[1].0 >= 600.0);
        assert_eq!(story.states(), ["Running", state, "Running"]);
        assert_eq!(story.rollout().verdict, RolloutVerdict::Completed);
    }
}

#[test]
fn a_native_daemon_set_is_replaced_pod_by_pod() {
    let native = |tolerations| {
        format!(
            "{{kind: DaemonSet, metadata: {{name: old}}, spec: {{updateStrategy: {{type: OnDelete}},
              template: {{spec: {{containers: [{{image: v1}}], {tolerations}}}}}}}}}"
        )
    };
    let new = Agent {
        annotations: "extendeddaemonset.datadoghq.com/old-daemonset: old",
        pod: TOLERANT,
        ..agent("")
    };
    let story = format!(
        "cluster: [{}]\ntimeline: [{{at: 10m, apply: [{}, {}]}}]",
        native(TOLERANT),
        native(""),
        new.at("v2")
    );
    let story =
        tell(&[&machines("initial: 3, taints: [{key: k, effect: NoSchedule}]"), &story], "");
    assert_eq!(story.actions("delete_pod"), [(0.0, "m-1"), (20.0, "m-2"), (40.0, "m-3")]);
    assert_eq!(
        (story.rollout().verdict, story.rollout().most_nodes_without_ready_daemon),
        (RolloutVerdict::Completed, 1)
    );
}

#[test]
fn a_setting_rolls_its_nodes_once_without_a_canary_and_is_undone() {
    let setting = "{kind: ExtendedDaemonsetSetting, metadata: {name: big}, spec: {reference: {kind: ExtendedDaemonset, name: agent},
        nodeSelector: {matchLabels: {kubernetes.io/hostname: m-2}}, containers: [{name: main, resources: {requests: {cpu: 2}}}]}}";
    let parts = format!(
        "cluster: [{}]\ntimeline: [{{at: 10m, apply: {setting}}}, {{at: 20m, delete: ExtendedDaemonsetSetting/big}}]",
        agent("canary: {}").at("v1")
    );
    let story = tell(&[&machines("initial: 3"), &parts, "duration: 1h"], "");
    assert_eq!(story.created("v1"), [(10.0, "m-2"), (610.0, "m-2")]);
}

#[test]
fn pods_pinned_by_name_that_find_no_free_capacity_fail_and_back_off() {
    let big = Agent { resources: "requests: {cpu: 6}", ..agent("") };
    let parts = format!("timeline: [{{at: 10m, apply: {}}}]", big.at("v2"));
    let story = tell(
        &[
            &machines("initial: 1"),
            &parts,
            "config: {rollouts: {pin_by: node_name}}",
            crate::kit::TRACE,
            "duration: 1h",
        ],
        "0,800,5",
    );
    let times = Vec::from_iter(story.created("v2").into_iter().map(|(time, _)| time));
    assert_eq!(times, [0.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0]);
    assert_eq!(story.rollout().verdict, RolloutVerdict::Completed);
}

#[test]
fn the_config_can_turn_rollouts_off_or_keep_them_to_some_namespaces() {
    for rollouts in ["enabled: false", "namespaces: [other]"] {
        let config = format!("config: {{rollouts: {{{rollouts}}}}}");
        assert_eq!(
            tell(&[&machines("initial: 2"), &agent("").upgrade(""), &config], "").transcript,
            []
        );
    }
}

#[test]
fn a_deleted_daemon_takes_its_pods_and_revisions_with_it() {
    let story = tell(
        &[&machines("initial: 2"), &agent("canary: {}").upgrade("{at: 12m, delete: eds/agent}")],
        "",
    );
    assert_eq!((story.engine.cluster().pods().count(), story.revisions().len()), (0, 0));
    assert_eq!(story.rollout().verdict, RolloutVerdict::Superseded);
}

#[test]
fn a_crash_ends_a_jobs_run_and_an_image_that_is_never_pulled_fails_it() {
    let jobs = "workloads: [{trace: jobs.csv, retries: 1, template: {spec: {containers: [{image: job}]}}}]";
    for (flaw, killed) in [("crash_after: 30s", 2), ("pull_fails: true", 0)] {
        let images = format!("images: {{job: {{{flaw}}}}}");
        let counts = tell(&[&machines("initial: 1"), jobs, &images], "0,60,1").report.total.jobs;
        assert_eq!((counts.killed, counts.failed), (killed, 1));
    }
}

#[test]
fn an_old_daemon_set_that_makes_its_pods_again_is_named_and_costs_one_node_a_few_restarts() {
    let native = "cluster: [{kind: DaemonSet, metadata: {name: old}, spec: {template: {spec: {containers: [{image: v1}]}}}}]";
    let new =
        Agent { annotations: "extendeddaemonset.datadoghq.com/old-daemonset: old", ..agent("") };
    let timeline = format!("timeline: [{{at: 10m, apply: {}}}]\nduration: 70m", new.at("v2"));
    let story = tell(&[&machines("initial: 3"), native, &timeline], "");
    let deleted = story.actions("delete_pod");
    assert!(
        (5..=12).contains(&deleted.len()) && deleted.iter().all(|(_, node)| *node == "m-1"),
        "{deleted:?}"
    );
    assert_eq!(story.notes("old_pod_returned").len(), 1);
}

#[test]
fn nodes_that_the_first_pass_takes_down_are_counted() {
    let upgrade = agent("rollingUpdate: {maxUnavailable: 100%}").upgrade("");
    let story = tell(&[&machines("initial: 3"), &upgrade, "images: {v2: {pull_fails: true}}"], "");
    assert_eq!(story.rollout().most_nodes_taken_down, 3);
}

#[test]
fn a_watch_that_lags_for_longer_than_a_pod_is_awaited_makes_no_second_pod() {
    let cluster =
        format!("cluster: [{}]\ncontroller: {{watch_lag: 301s}}\nduration: 1h", agent("").at("v1"));
    let story = tell(&[&machines("initial: 3"), &cluster], "");
    assert_eq!(story.engine.cluster().pods().count(), 3);
    assert!(story.transcript.iter().all(|line| line.action != "delete_pod"));
}
