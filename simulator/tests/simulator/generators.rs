use crate::kit::*;

fn submitted(generator: &str, rest: &str) -> u64 {
    let workloads = format!("workloads: [{{generate: {{duration: 1s, {generator}}}}}]");
    run(&[&workloads, rest], "").report.total.jobs.submitted
}

#[test]
fn arrivals_follow_the_rate_and_its_cycles() {
    // The default start is a Monday at midnight.
    for (generator, rest, expected) in [
        ("rate: 1/s, from: 1h, until: 4h", "", 10_800),
        ("rate: 1/s, daily: [0, 0.5]", "duration: 12h", 0),
        ("rate: 1/s, daily: [0, 0.5]", "duration: 18h", 10_800),
        ("rate: 5/m, weekly: [0, 0, 0, 0, 0, 1, 2]", "duration: 5d", 0),
        (
            "rate: 5/m, weekly: [0, 0, 0, 0, 0, 1, 2]",
            "duration: 1d\nstart: 2026-03-08T00:00:00Z",
            14_400,
        ),
    ] {
        let got = submitted(generator, rest);
        assert!(got.abs_diff(expected) * 25 <= expected, "{generator}, {rest}: {got}");
    }
}

#[test]
fn counts_and_bursts_are_exact() {
    assert_eq!(submitted("rate: 1/h, count: 77", ""), 77);
    assert_eq!(submitted("bursts: [{at: 1h, every: 1d, jobs: 10, over: 5m}], until: 3d", ""), 30);
    assert_eq!(submitted("rate: 1/s, count: 5, daily: [0]", ""), 0);
}

#[test]
fn variants_of_a_scenario_meet_the_same_jobs() {
    let work = |pool: &str, first: &str| {
        let jobs = format!(
            "workloads: [{first} {{name: w, node_selector: {{pool: ci}},
  generate: {{rate: 1/m, count: 200, duration: {{exponential: {{mean: 5m}}}}, cpu: {{uniform: [1, 4]}}}}}}]"
        );
        run(&[&config(""), &machines(pool), &jobs], "").report.total.requested_cpu_hours
    };
    let idle = "{generate: {rate: 1/s, count: 9, duration: 0}},";
    assert_eq!(work("initial: 1", ""), work("boot_time: {uniform: [1m, 5m]}", idle));
}

#[test]
fn a_dated_trace_begins_with_its_first_job_or_at_the_stated_start() {
    let jobs = "2026-05-01T10:00:00Z,60,1 2026-05-01T09:00:00Z,60,1";
    assert_eq!(run(&[&machines("initial: 1"), TRACE], jobs).end(), 3660.0);
    assert_eq!(
        run(&[&machines("initial: 1"), TRACE, "start: 2026-05-01T08:00:00Z"], jobs).end(),
        7260.0
    );
    let early = load(&[TRACE, "start: 2026-05-01T09:30:00Z"], jobs).unwrap_err();
    assert!(early.contains("line 3 that is submitted 30m before `start`"), "{early}");
}

#[test]
fn a_burst_too_large_for_memory_stops_the_run_and_fails_it() {
    let burst =
        "workloads: [{generate: {bursts: [{jobs: 200}], pods: 100000, cpu: 1, duration: 1m}}]";
    let report = run(&[&machines("initial: 1"), burst], "").report;
    assert_eq!((report.total.jobs.submitted, report.total.jobs.unfinished), (11, 11));
    assert!(!report.meets_expectations());
    assert!(report.notes.concat().contains("over 1000000 pods"), "{:?}", report.notes);
}
