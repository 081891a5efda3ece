//! `ebbtide test`: checks scenarios against their `expect` and their snapshots.

mod junit;
mod snapshots;

use std::fmt;
use std::path::{Path, PathBuf};

use ebbtide_formats::input::{BadInput, MAX_SETTINGS_BYTES, parse_document, read_text};
use ebbtide_simulator::{Scenario, counted};
use serde::Serialize;

pub use snapshots::snapshot;

use crate::Progress;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Suite {
    pub passed: usize,
    pub failed: usize,
    /// Scenarios that could not be run.
    pub errors: usize,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Case {
    pub scenario: String,
    pub error: Option<String>,
    /// The lines of `expect` that failed.
    pub unmet: Vec<String>,
    /// The diff from the stored snapshot to the new one, or a note that none is stored.
    pub diff: Option<String>,
    pub updated: bool,
}

impl Case {
    fn has_failed(&self) -> bool {
        !self.unmet.is_empty() || (self.diff.is_some() && !self.updated)
    }

    fn details(&self) -> String {
        let lines = self.error.iter().chain(&self.unmet).chain(&self.diff);
        lines.map(|text| format!("{}\n", text.trim_end())).collect()
    }
}

/// The file itself, or the scenarios in and below a folder, sorted. Hidden folders are skipped.
pub fn find_scenarios(path: &Path) -> Result<Vec<PathBuf>, BadInput> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut folders = vec![path.to_owned()];
    let mut found = Vec::new();
    while let Some(folder) = folders.pop() {
        let unlisted =
            |error| BadInput::new(folder.display(), format_args!("cannot be listed: {error}"));
        for entry in folder.read_dir().map_err(unlisted)? {
            let entry = entry.map_err(unlisted)?;
            match entry.file_type().map_err(unlisted)?.is_dir() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                true => folders.push(entry.path()),
                false => found.extend(Some(entry.path()).filter(|path| is_scenario(path))),
            }
        }
    }
    found.sort();
    if found.is_empty() {
        return Err(BadInput::new(
            path.display(),
            "has no scenario; expected YAML or JSON files with `version: 1`",
        ));
    }
    Ok(found)
}

/// A broken scenario must still be recognised, or it would silently drop out of the tests.
fn is_scenario(path: &Path) -> bool {
    const SCENARIO_KEYS: [&str; 4] = ["machines", "workloads", "timeline", "expect"];
    let extension =
        path.extension().map(|extension| extension.to_ascii_lowercase()).unwrap_or_default();
    if !["yaml", "yml", "json"].iter().any(|known| extension == *known) {
        return false;
    }
    let text = read_text(path, MAX_SETTINGS_BYTES).unwrap_or_default();
    snapshots::path_for(path).exists()
        || match parse_document("", &text) {
            Ok(value) => {
                let is_first_version =
                    value.get("version").and_then(|version| version.as_text()) == Some("1");
                is_first_version || SCENARIO_KEYS.iter().any(|key| value.get(key).is_some())
            }
            Err(_) => text
                .lines()
                .any(|line| SCENARIO_KEYS.iter().any(|key| line.starts_with(&format!("{key}:")))),
        }
}

/// The scenarios, and the files that they name.
fn inputs_of(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut inputs = paths.to_vec();
    for scenario in paths.iter().flat_map(|path| Scenario::load(path, &[], &mut Vec::new())) {
        inputs.extend(scenario.inputs().map(PathBuf::from));
    }
    inputs
}

/// Every file that [`test`] reads for these scenarios.
pub fn files_under_test(paths: &[PathBuf]) -> Vec<PathBuf> {
    inputs_of(paths).into_iter().chain(paths.iter().map(|path| snapshots::path_for(path))).collect()
}

/// With `update`, snapshots that differ are written.
pub fn test(
    paths: &[PathBuf],
    update: bool,
    progress: &dyn Progress,
    warnings: &mut Vec<BadInput>,
) -> Suite {
    let mut suite = Suite::default();
    let update = update.then(|| inputs_of(paths));
    progress.expect(paths.len());
    for (at, path) in paths.iter().enumerate() {
        let mut case = Case { scenario: path.display().to_string(), ..Case::default() };
        let stored = snapshots::path_for(path);
        let conflict =
            paths[..at].iter().find(|other| *other != path && snapshots::path_for(other) == stored);
        let outcome = match conflict {
            Some(other) => Err(BadInput::new(
                path.display(),
                format_args!("would share its snapshot with {}; rename one", other.display()),
            )),
            None => run_case(&mut case, path, update.as_deref(), warnings),
        };
        case.error = outcome.err().map(|error| error.to_string());
        match (&case.error, case.has_failed()) {
            (Some(_), _) => suite.errors += 1,
            (None, true) => suite.failed += 1,
            (None, false) => suite.passed += 1,
        }
        suite.cases.push(case);
        progress.finish_one();
    }
    suite
}

/// `update` is `Some` if the snapshot may be written, and lists the inputs that it must not
/// overwrite.
fn run_case(
    case: &mut Case,
    path: &Path,
    update: Option<&[PathBuf]>,
    warnings: &mut Vec<BadInput>,
) -> Result<(), BadInput> {
    let (report, text) = snapshot(&Scenario::load(path, &[], warnings)?);
    case.unmet =
        report.expectations.iter().filter(|line| !line.met).map(ToString::to_string).collect();
    let stored = snapshots::Stored::read(path)?;
    case.diff = stored.diff(&text);
    if let Some(inputs) = update.filter(|_| case.diff.is_some()) {
        case.diff.take_if(|_| stored.is_missing());
        stored.replace(&text, inputs)?;
        case.updated = true;
    }
    Ok(())
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in &self.cases {
            let verdict = match case {
                Case { error: Some(_), .. } => "ERROR",
                _ if case.has_failed() => "FAILED",
                Case { updated: true, .. } => "updated",
                _ => "ok",
            };
            writeln!(f, "{verdict:<8}{}", case.scenario)?;
            case.details()
                .lines()
                .try_for_each(|line| writeln!(f, "{}", format!("    {line}").trim_end()))?;
        }
        write!(
            f,
            "\n{}: {} passed, {} failed",
            counted(self.cases.len(), "scenario"),
            self.passed,
            self.failed
        )?;
        if self.errors > 0 {
            write!(f, ", {} could not be run", self.errors)?;
        }
        let has_changes = self.cases.iter().any(|case| case.diff.is_some() && !case.updated);
        writeln!(
            f,
            ".{}",
            if has_changes { " To accept the new results, run again with --update." } else { "" }
        )
    }
}
