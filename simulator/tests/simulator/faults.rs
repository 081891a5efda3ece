//! What each of the timeline's faults does. Without one, a job at 90 s has its node launched at 120 s.

use ebbtide_simulator::audit;

use crate::kit::*;

fn with_fault(fault: &str) -> Run {
    let timeline = format!("timeline: [{{at: 80s, fault: {{{fault}}}}}]");
    run(&[&config(""), &machines(""), TRACE, &timeline], "90,10,5")
}

#[test]
fn a_fault_holds_a_launch_up_for_as_long_as_it_should() {
    for (fault, wait) in [
        ("kind: repeated_events, for: 5m", 30.0),
        ("kind: clock_jump, by: 2h, for: 5m", 30.0),
        ("kind: missed_events, of: nodes, for: 50s", 30.0),
        ("kind: missed_events, of: pods, for: 50s", 90.0),
        ("kind: relist, of: nodes, for: 2m", 150.0),
        ("kind: failed_actions, for: 2m", 150.0),
        ("kind: refusing_cloud, for: 2m", 150.0),
        // With a journal the scan is overdue, and without one it is the first.
        ("kind: controller_crash, for: 50s", 40.0),
        ("kind: controller_crash, for: 15s, journal: true", 30.0),
        ("kind: controller_crash, for: 15s, journal: false", 5.0),
    ] {
        assert_eq!(with_fault(fault).longest_wait(), wait, "{fault}");
    }
    let slow = with_fault("kind: slow_cloud, by: 50s, for: 2m").longest_wait();
    assert!(slow > 30.0 && slow <= 80.0, "{slow}");
}

#[test]
fn a_restarted_controller_keeps_its_overdue_scan_until_it_has_seen_the_cluster_and_the_cloud() {
    for obstacle in ["kind: relist, of: nodes", "kind: refusing_cloud"] {
        let timeline = format!(
            "timeline: [{{at: 80s, fault: {{kind: controller_crash, for: 50s, journal: true}}}},
                        {{at: 80s, fault: {{{obstacle}, for: 70s}}}}]"
        );
        let run = run(&[&config(""), &machines(""), TRACE, &timeline], "90,10,5");
        assert_eq!(run.longest_wait(), 60.0, "{obstacle}");
    }
}

#[test]
fn an_unanswered_launch_is_not_made_twice() {
    let total = with_fault("kind: unanswered_actions, for: 1m").report.total;
    assert_eq!((total.jobs.completed, total.nodes_bought), (1, 1));
}

#[test]
fn a_fault_names_the_key_that_is_wrong() {
    for (fault, words) in [
        ("kind: late_event", "late_events"),
        ("kind: failed_actions", "fault.for"),
        ("kind: slow_cloud, by: 1h, for: 1m", "at most 4m"),
        ("kind: relist, share: 1", "share"),
    ] {
        let error =
            load(&[&format!("timeline: [{{at: 1s, fault: {{{fault}}}}}]")], "").unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_audit_reports_a_cluster_that_never_settles() {
    let flawed = "timeline: [{at: 0s, fault: {kind: relist}}]\nimages: {web: {pull_fails: true}}";
    let web = "cluster: [{kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{image: web}]}}}}]";
    let violation =
        audit(&load(&[&machines("initial: 1"), web, flawed], "").unwrap()).violation.unwrap();
    assert_eq!(
        (violation.check, &*violation.detail),
        ("pod_left_waiting", "pod default/web-1 has a node, and does not run")
    );
}

#[test]
fn an_audit_waits_for_long_jobs_and_long_grace_periods() {
    let patient = config("soft_delete_grace_period: 10h, hard_delete_grace_period: 30h");
    let scenario = load(&[&patient, &machines(""), TRACE, "duration: 1h"], "0,20h,5").unwrap();
    assert_eq!(audit(&scenario).violation, None);
}
