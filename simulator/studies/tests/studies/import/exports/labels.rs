use super::*;

const JOBS: &str = r#"{"submit": 0, "duration": 60, "labels": ["self-hosted", "Linux"], "team": "a"}
{"submit": 1, "duration": 60, "labels": ["self-hosted", "linux", "gpu"], "team": "b"}
{"submit": 2, "duration": 60, "labels": ["ubuntu-24.04"], "team": "a"}
{"submit": 3, "duration": 60, "labels": [], "team": "c"}"#;

fn cpus(flags: &[&str]) -> Vec<i64> {
    read(&[JOBS], flags).unwrap().jobs().iter().map(|job| job.cpu_millis / 1000).collect()
}

#[test]
fn the_question_for_a_missing_size_lists_the_labels_as_flags_that_answer_it() {
    let question = read(&[JOBS], &[]).err().unwrap();
    let answers =
        question.lines().filter_map(|line| line.strip_prefix("  --label '")?.split('\'').next());
    let flags = Vec::from_iter(answers.flat_map(|answer| ["--label", answer]));
    assert_eq!(flags.len(), 8, "{question}");
    assert_eq!(cpus(&flags), [4; 4]);
    let question = read(&[JOBS], &["--label", "self-hosted={cpu: 1}"]).err().unwrap();
    assert!(question.contains("ubuntu-24.04") && !question.contains("linux"), "{question}");
    assert_refused(
        &["submit,duration\n0,60"],
        &[],
        &["--column cpu=NAME", "--column 'cpu={value: 4}'"],
    );
}

#[test]
fn the_rule_with_most_labels_gives_each_setting() {
    let flags = [
        ["--label", "*={cpu: 1, memory: 1Gi, group: rest}"],
        ["--label", "linux={cpu: 2, group: own}"],
        ["--label", "linux,gpu={cpu: 8, gpu: 1}"],
        ["--label", "ubuntu-*={cpu: 4}"],
    ];
    let found = read(&[JOBS], flags.as_flattened()).unwrap();
    assert_eq!(
        found.sizes(),
        [(1, 2000, GI, 0), (1, 8000, GI, 1), (1, 4000, GI, 0), (1, 1000, GI, 0)]
    );
    assert_eq!(found.imported.groups, ["own", "rest"]);
    assert_eq!(cpus(&[ONE_SIZE, ["--label", "gpu={cpu: 8}"]].concat()), [2, 8, 2, 2]);
    assert_eq!(
        cpus(&[ONE_SIZE, ["--column", "label=team"], ["--label", "a={cpu: 3}"]].concat()),
        [3, 2, 3, 2]
    );
}

#[test]
fn rules_that_disagree_are_a_question_and_one_that_matches_nothing_is_a_warning() {
    let rivals = ["--label", "linux={cpu: 2}", "--label", "gpu={cpu: 8}"];
    assert_refused(
        &[JOBS],
        &rivals,
        &["which cpu", "--label 'self-hosted,linux,gpu={cpu: VALUE}'"],
    );
    let warnings = warnings_of(&[JOBS], |request| {
        request.labels = vec!["*={cpu: 1}".into(), "gpus={cpu: 8}".into()]
    });
    assert!(warnings.contains("\"gpus\": matches no job; the labels are"), "{warnings}");
    assert_refused(&[JOBS], &["--label", "gpu=8"], &["expected LABEL={"]);
    assert_refused(&[JOBS], &["--label", "gpu={cpus: 8}"], &["cpus"]);
    assert_refused(&[JOBS], &["--label", "gpu={cpu: 8, memory: 16}"], &["such as 16Gi"]);
}

#[test]
fn a_filter_keeps_the_rows_that_meet_every_condition() {
    let arrivals = |conditions: &[&str]| {
        let flags = conditions.iter().flat_map(|condition| ["--where", condition]).chain(ONE_SIZE);
        let found = read(&[JOBS], &Vec::from_iter(flags)).unwrap();
        Vec::from_iter(found.jobs().iter().map(|job| job.submit_ms / 1000))
    };
    assert_eq!(arrivals(&["team=a,c"]), [0, 2, 3]);
    assert_eq!(arrivals(&["label=LINUX", "labels!=gpu"]), [0]);
    assert_eq!(arrivals(&["label!=ubuntu-*,"]), [0, 1]);
    assert_refused(&[JOBS], &["--where", "team=d"], &["has no job", r#""a", "b", "c""#]);
    assert_refused(&[JOBS], &["--where", "teem=a"], &["has no column \"teem\" for --where"]);
}

#[test]
fn a_row_that_is_filtered_out_need_not_be_valid_and_still_shows_how_long_the_file_runs() {
    let text = "job,submit,start,end,cpu\na,0,0,,1\na,1,1,9,1\nb,10,10,500,900\nTotal,n/a,all,,";
    let found = read(&[text], &["--where", "job=a"]).unwrap();
    assert!(found.file("jobs.csv").ends_with("\n0,500,1,0,0\n1,8,1,0,0\n"));
}
