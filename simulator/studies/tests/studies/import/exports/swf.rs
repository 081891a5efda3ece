use super::*;

const LOG: &str = include_str!("../../../data/exports/log.swf");

fn without_header() -> String {
    Vec::from_iter(LOG.lines().filter(|line| !line.starts_with(';'))).join("\n")
}

#[test]
fn a_log_gives_the_jobs_that_ran_with_a_pod_for_each_node() {
    let found = read(&[LOG], &[]).unwrap();
    // CPU-hours: 4, 16, 2 until it was cancelled, 4 by its summary line, and 1 in two parts.
    assert_eq!(found.summary(), (5, 27.0, 40.0, 90.0));
    assert_eq!(found.report.total.jobs.completed, 5);
    assert_eq!(found.sizes()[..2], [(1, 4000, 4 * GI, 0), (4, 8000, 0, 0)]);
    assert!(found.file("jobs.csv").contains("\n2026-03-02T09:01:00Z,1800,"));
    assert_eq!(found.left_out("rows of jobs that never ran"), 1);
}

#[test]
fn without_a_header_times_are_offsets_and_each_processor_is_a_pod() {
    let found = read(&[&without_header()], &[]).unwrap();
    assert_eq!(found.summary(), (5, 27.0, 40.0, 90.0));
    assert!(found.file("jobs.csv").contains("\n60,1800,1,0,0,32\n"));
    let found = read(&[&without_header()], &["--cpus-per-node", "16"]).unwrap();
    assert_eq!(found.sizes()[1], (2, 16_000, 0, 0));
}

#[test]
fn a_log_from_before_2001_is_dated_and_a_model_has_no_waits() {
    let found = read(
        &["; UnixStartTime: 749458803\n1 0 -1 60 1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1 -1"],
        &[],
    )
    .unwrap();
    assert!(found.file("jobs.csv").contains("\n1993-10-01T07:00:03Z,60,"));
    assert!(!found.imported.has_observed);
}

#[test]
fn fields_have_names_for_filters_and_labels() {
    let found = read(&[LOG], &["--where", "status=1", "--label", "1={memory: 1Gi}"]).unwrap();
    assert_eq!(found.sizes(), [(1, 4000, GI, 0), (1, 2000, GI, 0)]);
}

#[test]
fn a_damaged_line_is_named() {
    assert_refused(&[&LOG.replace("3500.5", "")], &[], &["line 8: has 17 fields"]);
    assert_refused(&[&LOG.replace("1800", "long")], &[], &["line 9: field run_time"]);
}
