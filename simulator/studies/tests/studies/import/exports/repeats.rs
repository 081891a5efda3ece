use super::*;

const TWINS: &str = "submit,duration,cpu\n0,1h,1\n0,1h,1\n";

#[test]
fn a_file_counts_once_by_whatever_names_it_is_given() {
    let found = outcome(&[("jobs.csv", TWINS), ("copy.csv", TWINS)], |request| {
        let first = request.sources[0].clone();
        let [hard, soft] = ["hard.csv", "soft.csv"].map(|name| first.with_file_name(name));
        std::fs::hard_link(&first, &hard).unwrap();
        std::os::unix::fs::symlink(&first, &soft).unwrap();
        request.sources.extend([first, hard, soft]);
    });
    assert_eq!(found.unwrap().imported.jobs, 2);
    assert!(warnings_of(&[TWINS, TWINS], |_| ()).contains("so its jobs count once"));
}

#[test]
fn exports_that_overlap_give_each_job_once_and_with_its_end() {
    let header = "job_id,submit,start,end,cpu";
    let task = "b,2026-03-02 10:00,2026-03-02 10:00";
    let monday = format!(
        "{header}\na,2026-03-02 09:00,2026-03-02 09:00,2026-03-02 11:00,1\n{task},,1\n{task},,1"
    );
    let tuesday = format!(
        "{header}\n{task},2026-03-02 13:00,1\n{task},2026-03-02 13:00,1\na,2026-03-03 09:00,2026-03-03 09:00,2026-03-03 10:00,1"
    );
    for files in [[&*monday, &tuesday], [&tuesday, &monday]] {
        let found = read(&files, &[]).unwrap();
        // Job b has two tasks, and the id a is used again.
        assert_eq!((found.imported.jobs, found.cpu_hours()), (4, 9.0));
        assert_eq!(found.left_out("rows that repeat a job"), 2);
    }
}

#[test]
fn pages_of_any_api_may_overlap() {
    let job = |id| {
        format!(
            r#"{{"id": {id}, "submit": 0, "duration": 60, "cpu": 1, "results": [{{"ok": true}}]}}"#
        )
    };
    let pages =
        format!(r#"{{"data": [{}, {}]}} {{"data": [{}, {}]}}"#, job(1), job(2), job(2), job(3));
    assert_eq!(read(&[&pages], &[]).unwrap().imported.jobs, 3);
    assert_eq!(read(&[&format!("{}\n{}", job(1), job(2))], &[]).unwrap().imported.jobs, 2);
}

#[test]
fn a_dated_row_in_two_files_without_ids_is_a_question() {
    let first = "submit,duration,cpu\n2026-03-02 09:00,1h,1\n";
    let files = [first, &format!("{first}2026-03-02 10:00,1h,1\n")];
    assert_refused(&files, &[], &["is it the same job?"]);
    assert_eq!(read(&files, &["--column", "id=submit"]).unwrap().imported.jobs, 2);
    assert_eq!(read(&files, &["--column", "id=none"]).unwrap().imported.jobs, 3);
    assert_eq!(read(&[TWINS, &format!("{TWINS}5,1h,1")], &[]).unwrap().imported.jobs, 5);
}
