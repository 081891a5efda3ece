//! Outputs are replaced atomically, and never overwrite an input.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::kit::*;

const SCENARIO: &str = "
version: 1
config: groups.yaml
machines: {ci-nodes: {initial: 2, boot_time: 2m, allocatable: {cpu: 4, memory: 8Gi}}}
workloads: [{name: w, trace: jobs.csv, node_selector: {pool: ci}}]
expect: {jobs.killed: 0}
";
const JOBS: &str = "submit,duration,cpu,memory\n0,1080,4,1Gi\n0,1080,4,1Gi\n0,1080,4,1Gi\n";
const VARY: &str = "--vary machines.ci-nodes.boot_time=1m,2m,3m --seeds 1";

fn folder() -> Folder {
    let folder = Folder::with(&[("s.yaml", SCENARIO), ("groups.yaml", GROUPS), ("jobs.csv", JOBS)]);
    assert_eq!(folder.run("simulate s.yaml --record day --journal journal").status, 0);
    folder
}

/// Command lines that each need a file name appended.
fn writing_commands() -> Vec<String> {
    let mut commands = Vec::new();
    for (command, flags) in [
        ("simulate s.yaml".to_owned(), &["--html", "--transcript", "--record"][..]),
        (format!("compare s.yaml {VARY}"), &["--html", "--csv"]),
        (format!("plan s.yaml {VARY}"), &["--html", "--csv", "--write"]),
        ("test s.yaml".to_owned(), &["--junit"]),
        ("replay day".to_owned(), &["--html", "--export"]),
    ] {
        commands.extend(flags.iter().map(|flag| format!("{command} --force {flag}")));
    }
    commands
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            all.extend(contents(&path));
        } else {
            all.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    all
}

#[test]
fn a_full_disk_leaves_every_file_as_it_was() {
    let folder = folder();
    folder.write("old", b"old");
    folder.write("s.snap", b"---\nsource: a\n---\nold\n");
    folder.write("other.csv", JOBS.replace("1080", "60").as_bytes());
    assert_eq!(folder.run("import other.csv").status, 0);
    let before = contents(&folder.path(""));
    let others = ["example old --force", "test s.yaml --update", "import jobs.csv --force"];
    let commands = writing_commands().into_iter().map(|command| command + " old");
    for command in commands.chain(others.map(str::to_owned)) {
        let finished = folder.shell(&format!("trap '' XFSZ; ulimit -f 0; ebbtide {command}"));
        assert_eq!(finished.status, 2, "{command}");
        assert!(finished.stderr.contains("cannot be written"), "{command}: {}", finished.stderr);
        assert!(contents(&folder.path("")) == before, "{command}");
    }
}

#[test]
fn a_link_to_an_input_is_that_input() {
    let folder = folder();
    for command in writing_commands() {
        let input = if command.starts_with("replay") { "day" } else { "jobs.csv" };
        for link in ["ln -f", "ln -sf"] {
            let finished = folder.shell(&format!("{link} {input} link; ebbtide {command} link"));
            finished.assert_refused("is an input");
            std::fs::remove_file(folder.path("link")).unwrap();
        }
    }
    for script in [
        "ln journal/head a; ebbtide replay journal --force --export a",
        "ln -s journal/new b; ebbtide replay journal --force --html b",
        "mkdir c; ln jobs.csv c/scenario.yaml; ebbtide import jobs.csv --into c --force",
        "ebbtide import - --into c --force < jobs.csv",
        "ebbtide test s.yaml --force --junit s.snap",
    ] {
        folder.shell(script).assert_refused("is an input");
    }
    assert_eq!(folder.read("jobs.csv"), JOBS);
}

#[test]
fn a_variants_file_is_an_input() {
    let folder = folder();
    folder.write("other", GROUPS.as_bytes());
    for command in ["compare s.yaml --csv", "plan s.yaml --write"] {
        let command = format!("{command} other --force --vary config=groups.yaml,other");
        folder.run(&command).assert_refused("is an input");
    }
}

#[test]
fn a_snapshot_is_never_written_over_a_scenario() {
    let folder = Folder::with(&[("s.yaml", "---\nversion: 1\nduration: 1m\n---\n")]);
    let finished = folder.shell("ln s.yaml s.snap; ebbtide test s.yaml --update");
    assert!(finished.status == 2 && finished.stderr.contains("is an input"), "{}", finished.stderr);
}

#[test]
fn standard_output_and_fifos_are_written_as_they_are() {
    let folder = folder();
    let report = folder.run("simulate s.yaml --transcript lines").stdout;
    let lines = folder.read("lines");
    let simulate = "ebbtide simulate s.yaml --transcript";
    assert_eq!(folder.shell(&format!("{simulate} /dev/stdout")).stdout, report.clone() + &lines);
    folder.shell(&format!("echo first > out; {simulate} /dev/stdout >> out"));
    assert_eq!(folder.read("out"), format!("first\n{report}{lines}"));
    folder.shell(&format!("{simulate} /dev/fd/3 3> third"));
    assert_eq!(folder.read("third"), lines);
    let script = format!("mkfifo fifo; cat fifo > copy & {simulate} fifo; wait; test -p fifo");
    assert_eq!(folder.shell(&script).status, 0);
    assert_eq!(folder.read("copy"), lines);
}
