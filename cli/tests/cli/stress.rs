use crate::kit::Folder;

#[test]
fn both_ends_of_the_seeds_are_run_and_the_faults_are_counted() {
    let stress = Folder::with(&[]).run("stress --seeds 5..24 -o json").json();
    assert!(stress["runs"] == 20 && stress["violations"] == 0, "{stress}");
    assert!(stress["faults"]["late_events"].as_u64() > Some(0), "{stress}");
}

#[test]
fn a_generated_scenario_can_be_saved_checked_and_simulated() {
    let folder = Folder::with(&[]);
    folder.write("s.yaml", folder.run("stress --show 9").stdout.as_bytes());
    assert_eq!(
        folder.run("stress s.yaml -o json").json(),
        folder.run("stress --seeds 9 -o json").json()
    );
    assert_eq!(folder.run("simulate s.yaml -o json").json()["simulated_seconds"], 2400.0);
}

#[test]
fn a_violation_exits_1_and_bad_seeds_exit_2() {
    let never_runs = "
version: 1
machines: {m: {initial: 1, allocatable: {cpu: 1, memory: 1Gi}}}
cluster: [{kind: Pod, metadata: {name: web}, spec: {containers: [{image: web}]}}]
images: {web: {start_time: 30d}}";
    let folder = Folder::with(&[("s.yaml", never_runs)]);
    let finished = folder.run("stress s.yaml");
    assert!(
        finished.status == 1 && finished.stdout.contains("pod_left_waiting"),
        "{}",
        finished.stdout
    );
    for seeds in ["9..1", "1..", "a..b", "1..=5"] {
        folder.run(&format!("stress --seeds {seeds}")).assert_refused("such as 1..1000");
    }
}

#[test]
fn a_run_with_a_crash_replays_to_the_same_decisions() {
    let folder = Folder::with(&[]);
    assert_eq!(folder.run("example").status, 0);
    let crash =
        r#"--set=timeline=[{"at":"10h","fault":{"kind":"controller_crash","journal":false}}]"#;
    folder.run(&format!("simulate scenario.yaml --set=duration=11h --set=expect= {crash} --record r --journal j -o json")).json();
    for history in ["r", "j"] {
        assert_eq!(folder.run(&format!("replay {history} --verify -o json")).json()["diverged"], 0);
    }
}
