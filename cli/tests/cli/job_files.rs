//! The flags for job files, as a shell passes them.

use crate::kit::*;

const JOBS: &str = r#"{"total_count": 2, "jobs": [
{"id": 1, "conclusion": "success", "labels": ["it's $(touch run)={x}"], "created_at": "2026-03-02T09:00:00Z", "started_at": "2026-03-02T09:00:20Z", "completed_at": "2026-03-02T09:10:00Z"},
{"id": 2, "conclusion": "success", "labels": ["macos-15"], "created_at": "2026-03-02T09:00:00Z", "started_at": "2026-03-02T09:09:00Z", "completed_at": "2026-03-02T09:10:00Z"}]}"#;

#[test]
fn the_flag_that_a_question_offers_can_be_pasted_into_a_shell() {
    let folder = Folder::with(&[("jobs.json", JOBS), ("groups.yaml", GROUPS)]);
    let source = "jobs.json --config groups.yaml --where 'label!=macos*'";
    let asked = folder.shell(&format!("ebbtide import {source}"));
    asked.assert_refused("how much CPU and memory");
    let offered = asked.stderr.lines().find(|line| line.starts_with("  --label")).unwrap();
    let flag = offered.trim_end_matches("(jobs: 1)");
    let imported = folder.shell(&format!("ebbtide import {source} {flag} -o json"));
    assert_eq!(imported.json()["jobs"], 1);
    assert!(folder.read("imported/jobs.csv").ends_with(",580,4,16Gi,0\n"));
    let backtest = folder.shell(&format!("ebbtide backtest {source} {flag} --seeds 1"));
    assert!(backtest.stdout.contains("wait"), "{}", backtest.stderr);
    assert!(!folder.path("run").exists());
}

#[test]
fn sizes_and_cpus_per_node_split_a_job_into_pods() {
    let folder = Folder::with(&[("jobs.csv", "submit,duration,cpu,nodes\n0,60,8,4\n")]);
    folder.run("import jobs.csv").assert_refused("--sizes total");
    assert_eq!(folder.run("import jobs.csv --sizes total").status, 0);
    assert!(folder.read("imported/jobs.csv").ends_with("\n0,60,2,0,0,4\n"));
    folder.write("jobs.csv", b"submit,duration,cpu\n0,60,8\n");
    assert_eq!(folder.run("import jobs.csv --cpus-per-node 4 --force").status, 0);
    assert!(folder.read("imported/jobs.csv").ends_with("\n0,60,4,0,0,2\n"));
}
