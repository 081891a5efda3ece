//! Every scenario in `scenarios/` against the snapshot beside it.

use std::path::Path;

use ebbtide_simulator::Scenario;
use ebbtide_studies::{find_scenarios, snapshot, validate};

#[test]
fn shipped_scenarios_meet_their_expectations_and_snapshots() {
    let paths =
        find_scenarios(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scenarios")).unwrap();
    assert!(paths.len() >= 18);
    for path in paths {
        let mut warnings = Vec::new();
        validate(&path, &mut warnings).unwrap();
        let (report, text) = snapshot(&Scenario::load(&path, &[], &mut warnings).unwrap());
        assert!(warnings.is_empty() && report.meets_expectations(), "{warnings:?}\n{report}");
        insta::with_settings!({snapshot_path => path.parent().unwrap(), prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), text);
        });
    }
}
