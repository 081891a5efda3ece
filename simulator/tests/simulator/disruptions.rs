//! Notices, lost machines and disruption budgets, with both engines at work.

use crate::kit::*;

const NOTICE: &str = "timeline: [{at: 10m, notice: {node: m-1, within: 2m}}]";

fn web(replicas: u32, cores: u32, grace: u32) -> String {
    format!(
        "{{kind: Deployment, metadata: {{name: web}}, spec: {{replicas: {replicas}, template: {{metadata: {{labels: {{app: web}}}},
           spec: {{nodeSelector: {{pool: ci}}, terminationGracePeriodSeconds: {grace}, containers: [{{resources: {{requests: {{cpu: {cores}}}}}}}]}}}}}}}}"
    )
}

fn budget(rule: &str) -> String {
    format!(
        "{{kind: PodDisruptionBudget, metadata: {{name: web}}, spec: {{{rule}, selector: {{matchLabels: {{app: web}}}}}}}}"
    )
}

fn lines(run: &Run, action: &str) -> Vec<String> {
    Vec::from_iter(run.actions().into_iter().filter(|line| line.split(' ').nth(1) == Some(action)))
}

#[test]
fn a_notice_is_drained_and_replaced_once_before_the_machine_dies() {
    let parts = [
        &config(""),
        &machines("initial: 2, boot_time: 90s"),
        TRACE,
        NOTICE,
        "kubelet: {stop_time: 20s}",
        OLDEST_FIRST,
    ];
    let run = run(&parts, "0,3600,6 0,3600,6");
    let expected = [
        "600 taint m-1",
        "600 announce m-1",
        "600 drain m-1",
        "600 evict m-1",
        "600 scale 1",
        "620 announce m-1",
        "620 remove_node m-1",
    ];
    let (mut actions, mut expected) = (run.actions(), expected.to_vec());
    actions.truncate(7);
    actions.sort();
    expected.sort_unstable();
    assert_eq!(actions, expected);
    let (total, seen) = (&run.report.total, run.report.total.disruptions);
    assert_eq!((total.nodes_bought, total.jobs.killed, total.jobs.completed), (1, 1, 2));
    assert_eq!(
        (seen.notices, seen.nodes_lost, seen.pods_with_full_grace, seen.pods_cut_short),
        (1, 0, 1, 0)
    );
    assert_eq!(
        (seen.replacement_seconds.max, seen.restart_seconds.max, seen.lost_cpu_hours),
        (90.0, 90.0, 1.0)
    );
    let eviction = run.transcript.iter().find(|line| line.action == "evict").unwrap();
    assert_eq!(
        (eviction.pod.as_deref(), eviction.grace_seconds),
        (Some("default/workload-1-2"), Some(30))
    );
}

#[test]
fn with_notices_off_the_machine_dies_under_its_pods_and_is_replaced_afterwards() {
    let config = config("").replace("config: {", "config: {notices: {enabled: false}, ");
    let run = run(
        &[&config, &machines("initial: 2, boot_time: 90s"), TRACE, NOTICE],
        "0,3600,6 0,3600,6",
    );
    let seen = run.report.total.disruptions;
    assert_eq!(
        (lines(&run, "evict"), seen.nodes_lost, seen.pods_cut_short, seen.replacement_seconds.max),
        (vec![], 1, 1, 210.0)
    );
}

#[test]
fn a_pod_that_takes_all_the_time_still_leaves_no_surplus_machine() {
    let cluster = format!("cluster: [{}]", web(2, 6, 600));
    let run = run(
        &[
            &config(""),
            &machines("initial: 2"),
            &cluster,
            NOTICE,
            "kubelet: {stop_time: 1h}",
            "duration: 13m",
        ],
        "",
    );
    let total = &run.report.total;
    assert_eq!(
        (lines(&run, "remove_node"), total.nodes_bought),
        (vec!["720 remove_node m-1".to_owned()], 1)
    );
    assert_eq!((total.disruptions.pods_with_full_grace, total.disruptions.pods_cut_short), (0, 1));
}

#[test]
fn a_budget_holds_under_a_notice_until_the_grace_period_needs_the_time() {
    let cluster = format!("cluster: [{}, {}]", web(4, 1, 30), budget("maxUnavailable: 1"));
    for (start_time, deletions) in [("15s", vec![]), ("1h", vec!["3689 delete_pod m-1".to_owned()])]
    {
        let kubelet = format!("kubelet: {{start_time: {start_time}}}");
        let run = run(
            &[
                &machines("initial: 2"),
                &cluster,
                &kubelet,
                &NOTICE.replace("10m", "1h"),
                "duration: 70m",
            ],
            "",
        );
        assert_eq!(
            (lines(&run, "delete_pod"), run.report.total.disruptions.pods_with_full_grace),
            (deletions, 2)
        );
    }
}

#[test]
fn a_voluntary_drain_never_breaks_a_budget() {
    let settings = "drain_after: 1m, hard_delete_grace_period: 9h, min_nodes: 1";
    for (rule, removed) in [("minAvailable: 2", 0), ("minAvailable: 50%", 1)] {
        let cluster = format!("cluster: [{}, {}]", web(2, 1, 30), budget(rule));
        let run = run(&[&config(settings), &machines("initial: 2"), &cluster, "duration: 1h"], "");
        assert_eq!(
            (run.report.total.nodes_removed, run.report.total.disruptions.pods_evicted),
            (removed, removed)
        );
    }
}

#[test]
fn a_withdrawn_notice_untaints_the_node() {
    let timeline = "timeline: [{at: 10m, notice: {node: m-1, kind: maintenance, within: 30m}}, {at: 15m, withdraw: {node: m-1}}]";
    let run = run(&[&machines("initial: 1"), TRACE, timeline], "0,3600,6");
    assert_eq!((lines(&run, "untaint"), run.end()), (vec!["900 untaint m-1".to_owned()], 3600.0));
}

#[test]
fn a_machine_comes_back_from_maintenance() {
    let timeline =
        "timeline: [{at: 10m, notice: {node: m-1, kind: maintenance, within: 5m, downtime: 3m}}]";
    let run = run(&[&machines("initial: 1"), TRACE, timeline], "0,3600,6");
    assert_eq!(
        (lines(&run, "untaint"), run.report.total.nodes_bought),
        (vec!["1080 untaint m-1".to_owned()], 0)
    );
    // The job runs until 35 s before the machine stops.
    assert_eq!(run.report.total.disruptions.restart_seconds.max, 35.0 + 180.0);
}

#[test]
fn incident_d_nodes_under_advice_are_replaced_and_then_removed_or_released() {
    let timeline = "timeline: [{at: 5m, notice: {node: m-1, kind: rebalance}}, {at: 5m, notice: {node: m-2, kind: rebalance}}]";
    let run = run(
        &[
            &config("hard_delete_grace_period: 9h"),
            &machines("initial: 3"),
            TRACE,
            timeline,
            OLDEST_FIRST,
        ],
        "0,900,6 0,7200,6 0,7200,6",
    );
    assert_eq!(lines(&run, "scale"), ["300 scale 1", "300 scale 1"]);
    assert_eq!(
        (&*lines(&run, "remove_node")[0], &*lines(&run, "untaint")[0]),
        ("900 remove_node m-1", "2100 untaint m-2")
    );
    assert_eq!(run.report.total.jobs.killed, 0);
}

#[test]
fn an_outage_takes_a_zone_and_launches_go_elsewhere_or_wait() {
    for (zones, restart) in [("[a, b]", 60.0), ("[a]", 1260.0)] {
        let machines = machines(&format!("initial: 2, boot_time: 1m, zones: {zones}"));
        let run = run(
            &[&machines, TRACE, "timeline: [{at: 10m, outage: {zone: a, for: 20m}}]"],
            "0,3600,6 0,3600,6",
        );
        let seen = run.report.total.disruptions;
        assert_eq!(
            (seen.notices, seen.restart_seconds.max, run.report.total.jobs.completed),
            (0, restart, 2),
            "{zones}"
        );
    }
}

#[test]
fn rates_and_bursts_take_their_share_of_machines() {
    let lost = |entry: &str| {
        let machines = machines(&format!("initial: 100, zones: [a, b], disruptions: [{entry}]"));
        run(&[&machines, "duration: 100h"], "").report.total.disruptions.nodes_lost as f64
    };
    // 10,000 machine-hours; and 200 bursts, each on a fifth of a zone's 50.
    assert!((lost("{kind: loss, rate: 0.1/h}") / 1000.0 - 1.0).abs() < 0.1);
    assert!((lost("{rate: 2/h, share: 0.2, within: 30s}") / 2000.0 - 1.0).abs() < 0.2);
}

#[test]
fn a_recorded_file_takes_the_same_share_at_the_same_times() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spot.csv");
    let entry = format!("initial: 8, disruptions: [{{trace: {path:?}, within: 2m}}]");
    let load_with = |rows: &str| {
        std::fs::write(&path, rows).unwrap();
        load(&[&machines(&entry), "duration: 1h"], "")
    };
    assert!(
        load_with("0,add,a\n5,remove,b\n")
            .unwrap_err()
            .ends_with("line 2: removes a machine that is not there: \"b\"")
    );
    assert!(
        load_with("0,add,a\nsoon,remove,a\n")
            .unwrap_err()
            .contains("line 2: is \"soon,remove,a\"; expected milliseconds")
    );
    assert!(load_with("NaN,add,a\n0,add,b\n5,remove,b").unwrap_err().contains("line 1: is"));
    load_with("Spot log\nnode;time;event;note\na;0;add;x\na;5;Remove;y").unwrap();
    load_with("0,add,a\r\n0,add,b\r\n0,add,c\r\n0,add,d\r\n600000,remove,a\r\n600000,remove,b\r\n1200000,remove,c").unwrap();
    let drains = lines(&run(&[&machines(&entry), "duration: 1h"], ""), "drain");
    assert_eq!(
        Vec::from_iter(drains.iter().map(|line| line.split(' ').next().unwrap())),
        [["480"; 4], ["1080"; 4]].concat()
    );
}

#[test]
fn a_disruption_that_makes_no_sense_is_refused() {
    for (entry, expected) in [
        ("{rate: 1/h}", "the time from the notice"),
        ("{within: 2m}", "either `rate`"),
        ("{rate: 5/s, within: 2m}", "at most 1/m"),
        ("{rate: 1/h, kind: loss, within: 2m}", "no meaning"),
        ("{rate: 1/h, kind: spot, within: 2m}", "`maintenance`, `rebalance` or `loss`"),
    ] {
        let error = load(&[&machines(&format!("disruptions: [{entry}]"))], "").unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_drain_that_lasts_to_the_deadline_launches_once_however_slow_the_controller() {
    for lag in ["0s", "100ms", "5s"] {
        let lags = format!("controller: {{action_lag: {lag}, watch_lag: {lag}}}");
        let notice = NOTICE.replace("2m", "30s");
        let parts = [
            &config("min_nodes: 2"),
            &machines("initial: 2, boot_time: 90s"),
            TRACE,
            &notice,
            "kubelet: {stop_time: 1m}",
            &lags,
        ];
        let total = run(&parts, "60,3600,6 60,3600,6").report.total;
        assert_eq!(
            (total.disruptions.nodes_lost, total.jobs.killed, total.nodes_bought),
            (0, 1, 1),
            "{lag}"
        );
    }
}

#[test]
fn a_machine_under_maintenance_is_not_interrupted_by_another() {
    let twice = "timeline: [{at: 10m, notice: {node: m-1, kind: maintenance, within: 2m, downtime: 5m}},
                            {at: 16m, notice: {node: m-1, kind: maintenance, within: 2m, downtime: 5m}}]";
    let run = run(&[&config(""), &machines("initial: 2"), TRACE, twice], "0,3600,6 0,3600,6");
    assert_eq!(
        (run.report.total.disruptions.notices, run.report.total.disruptions.pods_cut_short),
        (1, 0)
    );
}
