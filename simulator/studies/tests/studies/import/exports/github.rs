use super::*;

const JOBS: &str = include_str!("../../../data/exports/github.jsonl");
const SIZES: [&str; 4] =
    ["--label", "small={cpu: 2, memory: 4Gi}", "--label", "big={cpu: 8, memory: 32Gi}"];

fn page(jobs: &[&str]) -> String {
    format!(r#"{{"total_count": 8, "jobs": [{}]}}"#, jobs.join(","))
}

#[test]
fn every_way_of_fetching_gives_the_jobs_that_a_runner_took() {
    let jobs = Vec::from_iter(JOBS.lines());
    // A job that was added between two requests pushes another onto both pages.
    let [first, second] = [page(&jobs[..5]), page(&jobs[4..])];
    let indented = format!("{:#}\n", serde_json::from_str::<serde_json::Value>(&first).unwrap());
    let webhooks =
        String::from_iter(jobs.iter().map(|job| format!("{{\"workflow_job\": {job}}}\n")));
    for files in [
        &[JOBS][..],
        &[&page(&jobs)],
        &[&format!("{first}{second}")],
        &[&format!("{indented}{second}\n{}", page(&[]))],
        &[&format!("[{first},{second}]")],
        &[&second, &page(&[]), &first],
        &[&webhooks],
        &[&format!("```json\n{JOBS}```")],
    ] {
        let found = read(files, &SIZES).unwrap();
        // Half an hour of 2 CPUs; and of 8, an hour, a quarter until it was cancelled, and a half so far.
        assert_eq!(found.summary(), (4, 15.0, 30.0, 60.0), "{files:?}");
        assert_eq!(found.report.total.jobs.completed, 4);
        assert_eq!(found.left_out("rows of jobs that never ran"), 2);
        assert_eq!(found.left_out("jobs that had not started"), 1);
    }
}

#[test]
fn a_job_that_only_a_later_attempt_lists_ran_when_it_says_and_has_no_known_wait() {
    let second_attempt =
        Vec::from_iter(JOBS.lines().filter(|job| job.contains(r#""run_attempt": 2"#)));
    let found = read(&[&second_attempt.join("\n")], &SIZES).unwrap();
    assert_eq!(found.summary(), (2, 3.0, 60.0, 60.0));
    assert!(found.file("jobs.csv").contains("\n2026-03-02T09:00:10Z,1800,"));
}

#[test]
fn identical_jobs_of_one_matrix_are_two_jobs() {
    let job = JOBS.lines().next().unwrap();
    let twin = job.replace(r#""id": 1,"#, r#""id": 99,"#);
    assert_eq!(read(&[&format!("{job}\n{twin}")], &SIZES).unwrap().imported.jobs, 2);
}

#[test]
fn a_spreadsheet_of_jobs_follows_the_same_rules() {
    let text = "id,conclusion,created_at,started_at,completed_at,runner_name,labels,cpu
1,success,2026-03-02 09:00,2026-03-02 09:01,2026-03-02 10:01,r1,\"['a', 'b']\",4
2,cancelled,2026-03-02 09:00,2026-03-02 09:00,2026-03-02 11:00,,a,4
3,skipped,2026-03-02 09:10,2026-03-02 09:10,2026-03-02 09:09,,a,4";
    assert_eq!(read(&[text], &[]).unwrap().summary(), (1, 4.0, 60.0, 60.0));
}

#[test]
fn gh_run_view_lacks_the_time_of_queueing_so_it_gets_a_question() {
    let text = r#"{"jobs": [
        {"databaseId": 1, "status": "completed", "conclusion": "success", "startedAt": "2026-03-02T09:00:00Z", "completedAt": "2026-03-02T10:00:00Z", "steps": [{"number": 1}]},
        {"databaseId": 2, "status": "completed", "conclusion": "cancelled", "startedAt": "2026-03-02T09:00:00Z", "completedAt": "2026-03-02T09:50:00Z", "steps": []},
        {"databaseId": 3, "status": "in_progress", "conclusion": "", "startedAt": "2026-03-02T09:30:00Z", "completedAt": "0001-01-01T00:00:00Z", "steps": [{"number": 1}]}]}"#;
    assert_refused(&[text], &ONE_SIZE, &["gh api --paginate", "--column submit=startedAt"]);
    let found = read(&[text], &[ONE_SIZE, ["--column", "submit=startedAt"]].concat()).unwrap();
    assert_eq!((found.imported.jobs, found.cpu_hours()), (2, 3.0));
    assert!(!found.imported.has_observed);
}

#[test]
fn an_incomplete_list_of_jobs_is_reported() {
    let first = page(&[JOBS.lines().next().unwrap()]);
    let limited =
        format!("{first}\n{{\"message\": \"API rate limit exceeded\", \"status\": \"403\"}}");
    assert_refused(&[&limited], &SIZES, &["line 2", "API rate limit exceeded"]);
    assert_refused(&[&format!("{first}\n{}", &first[..60])], &SIZES, &["line ", "not valid JSON"]);
    assert_refused(
        &[r#"{"total_count": 1, "workflow_runs": [{"id": 1}]}"#],
        &SIZES,
        &["runs, not their jobs"],
    );
    let on_one_line = page(&Vec::from_iter(JOBS.lines())).replace("2026-03-02T10:46:00Z", "soon");
    assert_refused(&[&on_one_line], &SIZES, &["job 5: column \"completed_at\""]);
    let warnings = warnings_of(&[&first], |request| request.columns.push(ONE_SIZE[1].into()));
    assert!(warnings.contains("`total_count` is 8"), "{warnings}");
}
