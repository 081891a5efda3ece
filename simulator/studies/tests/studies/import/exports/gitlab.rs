use super::*;

const JOBS: &str = include_str!("../../../data/exports/gitlab.jsonl");
const SIZES: [&str; 4] = ["--label", "*={cpu: 2, memory: 4Gi}", "--label", "large={cpu: 8}"];

#[test]
fn demand_begins_when_a_job_is_queued_and_not_when_its_pipeline_is_created() {
    let jobs = Vec::from_iter(JOBS.lines());
    let pages = format!("[{}][{}]\n[]", jobs[..6].join(","), jobs[5..].join(","));
    for text in [JOBS, &format!("[{}]", jobs.join(",\n")), &pages] {
        let found = read(&[text], &SIZES).unwrap();
        // Half an hour of 2 CPUs, an hour of 8, and a quarter of 2 so far.
        assert_eq!(found.summary(), (3, 9.5, 20.0, 37.5), "{text}");
        let arrivals =
            Vec::from_iter(found.jobs().iter().map(|job| job.submit_ms - 1_772_442_000_000));
        assert_eq!(arrivals, [-500, 1_822_500, 5_980_000]);
        assert_eq!(found.left_out("rows of jobs that never ran"), 3);
        assert_eq!(found.left_out("jobs that had not started"), 1);
    }
}

#[test]
fn without_queued_duration_the_submission_is_a_question() {
    let text = "stage,created_at,started_at,finished_at\ntest,2026-03-02 09:00,2026-03-02 10:00,2026-03-02 11:00";
    assert_refused(
        &[text],
        &ONE_SIZE,
        &["without `queued_duration`", "--column submit=created_at"],
    );
    let found = read(&[text], &[ONE_SIZE, ["--column", "submit=created_at"]].concat()).unwrap();
    assert_eq!(found.summary(), (1, 2.0, 3600.0, 3600.0));
}

#[test]
fn a_job_with_no_queued_duration_arrives_as_it_starts_and_a_trigger_job_takes_no_runner() {
    let trigger = JOBS
        .lines()
        .last()
        .unwrap()
        .replace(r#""id": 11"#, r#""id": 10, "downstream_pipeline": {"id": 7}"#);
    let found = read(&[&(JOBS.replace("37.5", "null") + &trigger)], &SIZES).unwrap();
    assert_eq!(found.summary(), (3, 9.5, 11.25, 20.0));
    assert!(found.file("jobs.csv").contains("\n2026-03-02T09:31:00Z,3600,"));
}
