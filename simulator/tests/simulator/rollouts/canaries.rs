use ebbtide_engine::model::{CANARY_LABEL, Condition};
use ebbtide_simulator::RolloutVerdict;

use super::*;
use crate::kit::machines;

fn trial(canary: &str, entries: &str, more: &str) -> Story {
    let strategy = format!("canary: {{{canary}}}, rollingUpdate: {{maxUnavailable: 5}}");
    tell(&[&machines("initial: 10, zones: [a, b]"), &agent(&strategy).upgrade(entries), more], "")
}

#[test]
fn a_good_version_is_promoted_once_its_canaries_have_been_ready_for_the_duration() {
    let story =
        trial("replicas: 2, duration: 5m", "", "images: {v2: {start_time: 90s}}\nduration: 1h");
    assert_eq!(story.created("v2")[..3], [(10.0, "m-1"), (10.0, "m-10"), (410.0, "m-2")]);
    assert_eq!(
        (story.times("canary_passed"), story.rollout().verdict),
        (vec![400.0], RolloutVerdict::Completed)
    );
    assert_eq!(story.states(), ["Running", "Canary", "Running"]);
    assert!(story.engine.cluster().pods().all(|pod| pod.labels.get(CANARY_LABEL).is_none()));
}

#[test]
fn a_crashing_version_touches_only_its_canaries_and_its_failure_stays_in_view() {
    let story = trial("replicas: 2", "", &format!("{CRASHING}\nduration: 2h"));
    // The first restart is at once, and the others wait 10s, 20s, 40s, 80s and 160s.
    assert_eq!(
        (story.times("canary_paused"), story.times("canary_failed")),
        (vec![55.0], vec![350.0])
    );
    assert_eq!(story.actions("roll_back"), [(350.0, "")]);
    let rollout = story.rollout();
    assert_eq!(
        (rollout.verdict, rollout.nodes_with_bad_version, rollout.most_nodes_taken_down),
        (RolloutVerdict::RolledBack, 2, 2)
    );
    let failed = ["Canary Failed CanaryFailed: Error", "Running CanaryFailed: Error"];
    assert_eq!(
        story.states(),
        [&["Running", "Canary", "Canary Paused Error"][..], &failed].concat()
    );
    let status = &story.statuses.last().unwrap().1;
    let failure = status.conditions.get(Condition::CANARY_FAILED).unwrap();
    assert!(
        !failure.is_true && failure.message.ends_with("has restarted 6 times, and 5 are allowed")
    );
    assert_eq!(
        (status.up_to_date, status.counts.ready, story.revisions()),
        (10, 10, vec!["v1".into()])
    );
    assert!(story.actions("delete_revision")[0].0 >= 350.0 + 120.0);
}

#[test]
fn the_timer_promotes_no_canary_that_never_ran_was_never_ready_or_keeps_crashing() {
    let lenient = "duration: 5m, autoPause: {enabled: false}, autoFail: {enabled: false}";
    for flaw in ["pull_fails: true", "never_ready: true", "crash_after: 4m"] {
        let story = trial(lenient, "", &format!("images: {{v2: {{{flaw}}}}}\nduration: 6h"));
        assert_eq!(
            (story.created("v2").len(), story.rollout().verdict),
            (1, RolloutVerdict::Unfinished),
            "{flaw}"
        );
    }
}

#[test]
fn a_restart_starts_the_clock_again_and_needs_its_own_quiet_time() {
    let once = "images: {v2: {crash_after: 2m, crashes: 1}}";
    assert_eq!(
        trial("duration: 5m, noRestartsDuration: 1m", "", once).times("canary_passed"),
        [430.0]
    );
    assert_eq!(
        trial("duration: 5m, noRestartsDuration: 20m", "", once).times("canary_passed"),
        [1330.0]
    );
}

#[test]
fn time_in_a_pause_is_not_observed() {
    let entries = format!("{}, {}", command("12m", "pause"), command("42m", "unpause"));
    let story = trial("duration: 5m", &entries, "duration: 2h");
    assert_eq!(story.times("canary_passed"), [10.0 + 300.0 + 1800.0]);
    assert!(!story.engine.cluster().daemons().any(|daemon| daemon.switches.speak_of_a_canary));
}

#[test]
fn a_pause_deletes_nothing_leaves_no_node_empty_and_keeps_its_reason() {
    let entries = format!("{}, {{at: 20m, delete: node/m-1}}", command("605s", "pause"));
    let story = trial("", &entries, "duration: 1h");
    assert_eq!((story.actions("delete_pod").len(), story.created("v2").len()), (1, 0));
    assert_eq!(story.created("v1")[0], (5.0, "m-1"));
    assert_eq!(story.states(), ["Running", "Canary", "Canary Paused Unknown"]);
    assert_eq!(story.rollout().verdict, RolloutVerdict::Paused);
}

#[test]
fn a_canary_with_no_pod_can_still_be_unpaused_and_still_times_out() {
    let entries = format!("{}, {}", command("11m", "pause"), command("12m", "unpause"));
    let story = trial(
        "nodeSelector: {matchLabels: {no: node}}, autoFail: {canaryTimeout: 15m}",
        &entries,
        "",
    );
    assert_eq!(
        (story.times("too_few_canaries"), story.times("canary_resumed")),
        (vec![0.0], vec![120.0])
    );
    assert_eq!(story.times("canary_failed"), [900.0]);
    assert_eq!(story.states().last().unwrap(), "Running CanaryFailed: TimeoutExceeded");
}

#[test]
fn a_start_error_pauses_at_once_unless_slow_starts_are_allowed_for() {
    let (brief, patient) =
        ("images: {v2: {pull_fails: 25s}}", "autoPause: {maxSlowStartDuration: 1m}");
    assert_eq!(trial("", "", brief).states().last().unwrap(), "Canary Paused ErrImagePull");
    assert_eq!(trial(patient, "", brief).rollout().verdict, RolloutVerdict::Completed);
    let slow = trial(patient, "", "images: {v2: {start_time: 5m}}");
    assert_eq!(slow.times("canary_paused"), [70.0]);
    assert_eq!(slow.states().last().unwrap(), "Canary Paused SlowStartTimeoutExceeded");
}

#[test]
fn restarts_that_go_on_for_too_long_fail_a_canary() {
    let story = trial("autoFail: {maxRestarts: 99, maxRestartsDuration: 2m}", "", CRASHING);
    assert_eq!(story.states().last().unwrap(), "Running CanaryFailed: RestartsTimeoutExceeded");
}

#[test]
fn a_manual_canary_waits_for_validation_or_its_timeout() {
    let story = trial("validationMode: manual", &command("5h", "validate"), "");
    assert_eq!(
        (story.times("canary_validated"), story.rollout().verdict),
        (vec![17_400.0], RolloutVerdict::Completed)
    );
    assert_eq!(
        trial("validationMode: manual, autoFail: {canaryTimeout: 5m}", "", "")
            .times("canary_failed"),
        [300.0]
    );
    let by_config =
        trial("", &command("2h", "fail"), "config: {rollouts: {validation_mode: manual}}");
    assert_eq!(by_config.states().last().unwrap(), "Running CanaryFailed: Manually failed");
    assert_eq!(by_config.rollout().verdict, RolloutVerdict::RolledBack);
}

#[test]
fn a_percentage_never_rounds_to_no_canary_and_a_shortage_is_filled_as_far_as_it_can_be() {
    assert_eq!(trial("replicas: 1%", "", "").canaries(), ["m-1"]);
    assert_eq!(trial("replicas: 25%", "", "").canaries().len(), 3);
    let story =
        trial("replicas: 8, nodeSelector: {matchLabels: {topology.kubernetes.io/zone: b}}", "", "");
    assert_eq!((story.canaries().len(), story.times("too_few_canaries")), (5, vec![0.0]));
    assert_eq!(story.rollout().verdict, RolloutVerdict::Completed);
}

#[test]
fn canaries_are_spread_over_the_groups_that_have_a_fit_node() {
    let spread = "replicas: 4, nodeAntiAffinityKeys: [topology.kubernetes.io/zone]";
    assert_eq!(trial(spread, "", "").canaries(), ["m-1", "m-10", "m-2", "m-3"]);
    let unfit = "{at: 5m, apply: {kind: Node, metadata: {name: a, labels: {topology.kubernetes.io/zone: c}},
        spec: {taints: [{key: k, effect: NoSchedule}]}, status: {allocatable: {cpu: 1}}}}";
    assert_eq!(trial(&spread.replace('4', "6"), unfit, "").canaries().len(), 6);
}

#[test]
fn nodes_whose_pods_have_restarted_are_chosen_last() {
    let flaky =
        "images: {v1: {crash_after: 1m, crashes: 1, on_nodes: {topology.kubernetes.io/zone: a}}}";
    assert_eq!(trial("replicas: 3", "", flaky).canaries(), ["m-10", "m-2", "m-4"]);
}

#[test]
fn a_narrower_version_touches_only_its_canaries_until_it_is_promoted() {
    let old = agent("canary: {duration: 5m}");
    let by_template =
        old.upgrade_to(Agent { pod: "nodeSelector: {topology.kubernetes.io/zone: b}", ..old }, "");
    let selector = "spec: {selector: {matchLabels: {topology.kubernetes.io/zone: b}}, strategy";
    let by_selector = format!(
        "cluster: [{}]\ntimeline: [{{at: 10m, apply: {}}}]",
        old.at("v1"),
        old.at("v2").replace("spec: {strategy", selector)
    );
    for upgrade in [&by_template, &by_selector] {
        let deleted = |more| {
            let story =
                tell(&[&machines("initial: 4, zones: [a, b]"), upgrade, more, "duration: 1h"], "");
            Vec::from_iter(
                story
                    .actions("delete_pod")
                    .into_iter()
                    .map(|(time, node)| format!("{time} {node}")),
            )
        };
        assert_eq!(deleted(""), ["0 m-2", "310 m-1", "310 m-3", "310 m-4"]);
        assert_eq!(deleted(CRASHING), ["0 m-2", "350 m-2"]);
    }
}

#[test]
fn a_change_of_mind_during_a_canary_strands_no_node() {
    let applied = |agent: Agent<'_>, image| format!("{{at: 12m, apply: {}}}", agent.at(image));
    let no_canary = trial("", &applied(agent(""), "v2"), "");
    assert_eq!((no_canary.times("activated"), no_canary.created("v2").len()), (vec![120.0], 10));
    assert_eq!(no_canary.statuses.last().unwrap().1.canary, None);

    let back = trial("", &applied(agent("canary: {}"), "v1"), "");
    assert_eq!(
        (back.times("canary_dropped"), back.created("v1")),
        (vec![120.0], vec![(130.0, "m-1")])
    );

    let onward = trial("", &applied(agent("canary: {}"), "v3"), "");
    assert_eq!((onward.canaries(), onward.times("canary_passed")), (vec!["m-1"], vec![730.0]));
    let verdicts = Vec::from_iter(onward.report.rollouts.iter().map(|rollout| rollout.verdict));
    assert_eq!(verdicts, [RolloutVerdict::Superseded, RolloutVerdict::Completed]);
}

#[test]
fn a_failed_template_is_refused_for_two_minutes_and_then_tried_again() {
    let again = |at| {
        format!("{}, {{at: {at}, apply: {}}}", command("11m", "fail"), agent("canary: {}").at("v2"))
    };
    let (soon, later) = (trial("", &again("12m"), ""), trial("", &again("20m"), ""));
    assert_eq!((soon.created("v2").len(), soon.rollout().verdict), (1, RolloutVerdict::RolledBack));
    assert_eq!(later.rollout().verdict, RolloutVerdict::Completed);
    assert_eq!(later.states().last().unwrap(), "Running");
}

#[test]
fn a_flaw_that_the_canary_misses_shows_in_the_report() {
    let late = trial("", "", "images: {v2: {healthy_for: 1h, crash_after: 5s}}\nduration: 3h");
    let rollout = late.rollout();
    assert_eq!(
        (rollout.verdict, rollout.nodes_with_bad_version, rollout.most_nodes_taken_down),
        (RolloutVerdict::Completed, 10, 10)
    );
    let elsewhere = "images: {v2: {never_ready: true, on_nodes: {topology.kubernetes.io/zone: b}}}";
    let spread = "replicas: 2, nodeAntiAffinityKeys: [topology.kubernetes.io/zone]";
    assert_eq!(
        [trial("", "", elsewhere), trial(spread, "", elsewhere)]
            .map(|s| s.rollout().nodes_with_bad_version),
        [9, 2]
    );
}
