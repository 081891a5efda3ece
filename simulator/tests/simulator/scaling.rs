//! The engine in the world, with figures worked out by hand.

use crate::kit::*;

#[test]
fn a_machine_is_billed_from_launch_to_termination() {
    let pool = machines("boot_time: 2m, price_per_hour: 6");
    let run = run(&[&config(""), &pool, TRACE, "duration: 1h"], "30,300,5");
    assert_eq!(run.actions(), ["60 scale 1", "480 taint m-1", "540 remove_node m-1"]);
    let total = &run.report.total;
    assert_eq!((total.cost, total.peak_nodes, total.wait_seconds.mean), (0.8, 1, 150.0));
    assert_eq!((total.held_up_seconds.next_scan, total.held_up_seconds.booting), (30.0, 120.0));
    assert_eq!(total.utilisation.cpu, 0.3125);
}

#[test]
fn a_boot_longer_than_the_cool_down_launches_once() {
    let run =
        run(&[&config(""), &machines("initial: 1, boot_time: 10m"), TRACE], "0,900,7 0,900,7");
    assert_eq!(run.actions()[..1], ["0 scale 1"]);
    assert_eq!(run.report.total.nodes_bought, 1);
}

#[test]
fn waits_are_attributed_to_the_maximum_and_the_cool_down() {
    let capped =
        run(&[&config("max_nodes: 1"), &machines("initial: 1"), TRACE], "0,100,10 0,100,10");
    assert_eq!(capped.report.total.held_up_seconds.at_maximum, 100.0);
    let cooling = run(&[&config(""), &machines(""), TRACE], "0,500,10 10,500,10");
    assert_eq!(
        (cooling.report.total.held_up_seconds.cool_down, cooling.longest_wait()),
        (110.0, 110.0)
    );
}

#[test]
fn the_clouds_limits_bind() {
    let run = run(
        &[&config("max_nodes: 0"), &machines("min_size: 1, max_size: 3"), TRACE, "duration: 1h"],
        &"0,60,10 ".repeat(9),
    );
    let total = &run.report.total;
    assert_eq!((total.peak_nodes, total.nodes_bought, total.nodes_removed), (3, 3, 2));
}

#[test]
fn a_job_that_fits_no_machine_is_unschedulable_and_the_run_ends() {
    let run = run(
        &[&config("scale_on_starve: true"), &machines("initial: 1"), TRACE],
        "0,100,11 0,100,1",
    );
    let jobs = run.report.total.jobs;
    assert_eq!((jobs.completed, jobs.unschedulable, run.end()), (1, 1, 100.0));
}

#[test]
fn a_job_that_no_group_launches_for_is_unschedulable_with_a_note() {
    let run = run(&[&config(""), &machines(""), "workloads: [{trace: jobs.csv}]"], "0,100,1");
    assert_eq!((run.report.total.jobs.unschedulable, run.end()), (1, 240.0));
    assert!(run.report.notes[0].contains("node_selector"));
}

#[test]
fn a_run_that_is_cut_off_says_who_was_still_waiting() {
    let total = run(
        &[&machines("initial: 1"), TRACE, "duration: 50s"],
        "0,100,10 10,100,10 20,1,11 60,1,1",
    )
    .report
    .total;
    let jobs = total.jobs;
    assert_eq!(
        (jobs.submitted, jobs.unfinished, jobs.never_started, jobs.unschedulable),
        (3, 2, 1, 1)
    );
    assert_eq!(total.longest_open_wait_seconds, 40.0);
}

#[test]
fn a_new_config_takes_effect_at_the_next_scan() {
    let timeline = format!("timeline: [{{at: 90s, {}}}]", config("min_nodes: 3"));
    let run =
        run(&[&config("min_nodes: 1"), &machines("initial: 1"), &timeline, "duration: 5m"], "");
    assert_eq!(run.actions(), ["120 scale 2"]);
}

#[test]
fn dry_mode_changes_nothing_in_the_world() {
    let run = run(
        &[&config("dry_mode: true"), &machines("initial: 2"), TRACE, "duration: 1h"],
        "600,60,9 600,60,9",
    );
    assert!(
        run.actions().len() > 2 && run.actions().iter().all(|action| action.contains("dry_run"))
    );
    assert_eq!(run.report.total.node_hours, 2.0);
}

#[test]
fn a_lagging_controller_reacts_late_and_launches_once() {
    let lags = "controller: {watch_lag: 70s, action_lag: 5s}";
    let run = run(&[&config(""), &machines(""), TRACE, lags], "0,600,5");
    assert_eq!((run.actions(), run.longest_wait()), (vec!["120 scale 1".to_owned()], 125.0));
}

#[test]
fn nodes_in_a_dump_join_their_group_and_set_the_start() {
    let node = "cluster: {kind: Node, metadata: {name: old, labels: {pool: ci}, creationTimestamp: '2030-01-01T00:00:00Z'},
  spec: {taints: [{key: atlassian.com/escalator, value: '1893455970', effect: NoSchedule}]},
  status: {allocatable: {cpu: 4, memory: 8Gi}}}";
    let run = run(&[&config(""), node, TRACE], "100,10,4");
    assert_eq!(run.actions(), ["60 remove_node old", "120 scale 2"]);
}

#[test]
fn a_scenario_of_only_a_version_runs() {
    assert_eq!(run(&[], "").end(), 0.0);
}

#[test]
fn foreign_machines_are_billed_and_run_no_job() {
    let run = run(&[&machines("initial: 1, foreign: 2"), TRACE], "0,30m,10 0,30m,10");
    assert_eq!(run.longest_wait(), 1800.0);
    assert_eq!((run.report.total.node_hours, run.report.total.nodes_bought), (3.0, 0));

    let error = load(&[&machines("initial: 2, foreign: 2, max_size: 3")], "").unwrap_err();
    assert!(error.contains("foreign"), "{error}");
}
