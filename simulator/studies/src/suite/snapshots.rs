//! The snapshot of a run, in insta's format: a header between two `---` lines, then the text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ebbtide_formats::input::{BadInput, MAX_SETTINGS_BYTES, OutputFile, is_same_file, read_text};
use ebbtide_simulator::{ActionLine, Observer, Report, Scenario, simulate};

/// How many actions are listed in full. Later ones are only counted.
const FIRST_ACTIONS: usize = 20;

#[derive(Default)]
struct Digest {
    counts: BTreeMap<(&'static str, &'static str), u64>,
    first: Vec<String>,
}

impl Observer for Digest {
    fn wants_actions(&self) -> bool {
        true
    }

    fn action(&mut self, line: ActionLine) {
        *self.counts.entry((line.action, line.reason)).or_default() += 1;
        if line.action != "hold" && self.first.len() < FIRST_ACTIONS {
            let subject = line.group.as_ref().or(line.daemon.as_ref()).map_or("", |name| name);
            self.first.push(format!("{:>6} {subject} {line}\n", line.t));
        }
    }
}

/// Runs a scenario, and returns its report and the text of its snapshot.
pub fn snapshot(scenario: &Scenario) -> (Report, String) {
    let mut digest = Digest::default();
    let report = simulate(scenario, &mut digest);
    let counts = digest
        .counts
        .iter()
        .map(|((action, reason), count)| format!("{count:>6} {action} {reason}\n"));
    let text = format!("{report}\n{}\n{}", String::from_iter(counts), digest.first.concat());
    (report, text)
}

pub(super) fn path_for(scenario: &Path) -> PathBuf {
    scenario.with_extension("snap")
}

pub(super) struct Stored {
    path: PathBuf,
    header: String,
    body: Option<String>,
}

impl Stored {
    pub(super) fn read(scenario: &Path) -> Result<Self, BadInput> {
        let path = path_for(scenario);
        if !path.exists() {
            return Ok(Self { path, header: "source: ebbtide test".into(), body: None });
        }
        // Git may have changed the line endings.
        let text = read_text(&path, MAX_SETTINGS_BYTES)?.replace("\r\n", "\n");
        let Some((header, body)) =
            text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"))
        else {
            return Err(BadInput::new(
                path.display(),
                "is not a snapshot, which begins with `---`; move it away",
            ));
        };
        Ok(Self { path, header: header.into(), body: Some(body.into()) })
    }

    pub(super) fn is_missing(&self) -> bool {
        self.body.is_none()
    }

    pub(super) fn diff(&self, new: &str) -> Option<String> {
        let Some(old) = &self.body else {
            return Some(format!("{} does not exist yet", self.path.display()));
        };
        let [old, new] =
            [old, new].map(|text: &str| format!("{}\n", text.replace("\r\n", "\n").trim_end()));
        let diff = || {
            similar::TextDiff::from_lines(&old, &new)
                .unified_diff()
                .context_radius(1)
                .header("stored", "now")
                .to_string()
        };
        (old != new).then(diff)
    }

    pub(super) fn replace(&self, new: &str, inputs: &[PathBuf]) -> Result<(), BadInput> {
        if inputs.iter().any(|input| is_same_file(input, &self.path)) {
            let cause = "is an input of a scenario, so it cannot hold a snapshot; move it away";
            return Err(BadInput::new(self.path.display(), cause));
        }
        let text = format!("---\n{}\n---\n{}\n", self.header, new.trim_end());
        OutputFile::with(&self.path, &text)?.commit()
    }
}
