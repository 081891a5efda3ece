//! Workloads that are scaled, cut and repeated, and a scenario in two parts.

use ebbtide_engine::Span;
use ebbtide_simulator::simulate;

use crate::kit::*;

/// Jobs, and the second at which the run ends.
fn outcome(settings: &str, jobs: &str) -> (u64, f64) {
    let workload = format!("workloads: [{{trace: jobs.csv, {settings}}}]");
    let run = run(&[&machines("initial: 9"), &workload], jobs);
    (run.report.total.jobs.completed, run.end())
}

#[test]
fn a_window_keeps_its_jobs_and_begins_the_run() {
    let jobs = "0,10,1 100,10,1 150,10,1 200,10,1";
    assert_eq!(outcome("window: {from: 100s, to: 200s}", jobs), (2, 60.0));
    let dated = "2026-05-04T09:00:00Z,10,1 2026-05-05T09:00:00Z,10,1";
    assert_eq!(outcome("window: {from: 2026-05-05T08:00:00Z}", dated), (1, 3610.0));
    assert_eq!(outcome("window: {to: 2026-05-05T08:00:00Z}", dated), (1, 10.0));
}

#[test]
fn a_repeat_follows_after_the_window_or_a_whole_day() {
    assert_eq!(outcome("window: {to: 1m}, repeat: 3", "5,10,1 70,10,1"), (3, 135.0));
    assert_eq!(outcome("repeat: 2", "5,10,1"), (2, 86_415.0));
    assert_eq!(outcome("repeat: {times: 2, every: 1h}", "5,10,1"), (2, 3615.0));
}

#[test]
fn scaling_copies_or_thins_a_trace_and_raises_a_generators_rate() {
    let jobs = String::from_iter((0..1000).map(|number| format!("{number},1,1 ")));
    assert_eq!(outcome("scale: 2", &jobs).0, 2000);
    assert!((450..550).contains(&outcome("scale: 0.5", &jobs).0));
    let generated = "workloads: [{scale: 3, generate: {rate: 1/s, until: 1000s, bursts: [{jobs: 100}], duration: 1s}}]";
    let submitted = run(&[&machines("initial: 9"), generated], "").report.total.jobs.submitted;
    assert!((3100..3500).contains(&submitted), "{submitted}");
}

#[test]
fn too_many_jobs_and_an_empty_window_are_refused() {
    let error = |settings: &str| {
        load(&[&format!("workloads: [{{trace: jobs.csv, {settings}}}]")], "0,1,1").unwrap_err()
    };
    assert!(error("scale: 10000, repeat: 3000").contains("makes up to 30000000 jobs"));
    assert!(error("window: {from: 2h, to: 1h}").contains("a time after `from`"));
}

#[test]
fn the_later_jobs_can_be_left_out_or_measured_alone() {
    let whole = load(
        &[&machines("initial: 1"), TRACE, OLDEST_FIRST],
        "0,10,1 100,10,2 200,150,10 300,10,4",
    )
    .unwrap();
    let cut = whole.time_by_which(0.75).unwrap();
    assert_eq!((cut, whole.has_chance()), (Span::from_secs(300), false));
    let [before, later] = [whole.clone().before(cut), whole.with_waits_from(cut)]
        .map(|part| simulate(&part, &mut ()).total);
    assert_eq!(
        (before.jobs.completed, later.jobs.completed, later.wait_seconds.mean),
        (3, 4, 50.0)
    );
}
