//! The commands read what the release with format version 1 wrote.

use std::path::Path;

use serde_json::json;

use crate::kit::*;

/// A folder with copies of the golden files, since `explain` writes an index into a journal.
fn golden() -> Folder {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("../adapters/journal/tests/golden");
    let folder = Folder::with(&[]);
    let copied = folder.shell(&format!("cp -R '{}'/v1-fb0c5e0/. .", golden.display()));
    assert_eq!(copied.status, 0, "{}", copied.stderr);
    folder
}

const HISTORIES: [&str; 2] = ["scenario.journal", "scenario.recording"];

#[test]
fn replay_verifies_and_prints_every_event() {
    let folder = golden();
    for (history, events) in HISTORIES.into_iter().zip([67, 109]) {
        let verified = folder.run(&format!("replay {history} --verify -o json")).json();
        assert_eq!((&verified["events"], &verified["diverged"]), (&json!(events), &json!(0)));
        let lines = folder.run(&format!("replay {history} --jsonl")).stdout;
        assert_eq!(lines.matches(r#"{"record":"event""#).count(), events);
    }
}

#[test]
fn explain_tells_why_a_pod_waited_and_why_a_canary_failed() {
    let folder = golden();
    for history in HISTORIES {
        let text = folder.run(&format!("explain pod build-4 --journal {history}")).stdout;
        assert!(text.contains("1m  while nodes were launching\n  It was bound to m-3."), "{text}");
    }
    let text = folder.run("explain rollout agent --journal seed-18-from-1502s.recording").stdout;
    assert!(text.contains("agent-dprc7 (canary-failed) has image crashing"), "{text}");
}

#[test]
fn status_shows_the_groups_and_a_drain_from_a_checkpoint() {
    let folder = golden();
    for history in HISTORIES {
        let status = folder.run(&format!("status --journal {history} --at 5m -o json")).json();
        let group = &status["groups"][0];
        assert_eq!((&group["untainted"], &group["tainted"]), (&json!(2), &json!(1)));
    }
    let status = folder.run("status --journal seed-46-from-2106s.recording --at 0s -o json").json();
    let drain = &status["removals"]["underway"][0];
    assert_eq!(
        json!([drain["node"], drain["stage"], drain["left_ms"], drain["waiting_for"][0]["pod"]]),
        json!(["a-4", "evicting", 282_000, "default/a-web-0"])
    );
    assert_eq!(status["removals"]["results"][0]["result"], "failed_to_mark");
}

#[test]
fn import_writes_a_scenario_with_the_jobs_and_the_config() {
    for history in HISTORIES {
        let folder = golden();
        let imported = folder.run(&format!("import {history} -o json")).json();
        assert_eq!((&imported["jobs"], &imported["has_real_config"]), (&json!(5), &json!(true)));
        assert!(folder.read("imported/groups.yaml").contains("scale_up_threshold_percent: 70"));
        assert_eq!(folder.run("simulate imported/scenario.yaml").status, 0);
    }
}
