//! Every file in `scenarios/` against the snapshot beside it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use ebbtide_simulator::{Scenario, simulate};

/// Enough of a transcript to see how a story begins; the counts cover the rest.
const FIRST_ACTIONS: usize = 20;

#[test]
fn shipped_scenarios_meet_their_expectations_and_snapshots() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    assert!(paths.len() >= 5);
    for path in paths {
        let (mut warnings, mut transcript) = (Vec::new(), Vec::new());
        let report = simulate(&Scenario::load(&path, &[], &mut warnings).unwrap(), &mut transcript);
        assert!(warnings.is_empty() && report.meets_expectations(), "{warnings:?}\n{report}");

        let mut text = format!("{report}\n");
        let mut counts = BTreeMap::<_, u32>::new();
        transcript
            .iter()
            .for_each(|line| *counts.entry((line.action, line.reason)).or_default() += 1);
        for ((action, reason), count) in counts {
            writeln!(text, "{count:>6} {action} {reason}").unwrap();
        }
        text.push('\n');
        for line in transcript.iter().filter(|line| line.action != "hold").take(FIRST_ACTIONS) {
            writeln!(
                text,
                "{:>6} {} {line}",
                line.t,
                line.group.as_ref().or(line.daemon.as_ref()).map_or("", |name| name)
            )
            .unwrap();
        }
        insta::with_settings!({snapshot_path => &folder, prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), text);
        });
    }
}
