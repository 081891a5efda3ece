//! Writes an editable scenario from what a user has: dumps, job files, Prometheus answers or a
//! journal. `docs/guides/import.md` describes it.
//!
//! Each of the `sources` adds to one `Evidence`, from which `writing` makes the files.
//!
//! Invariants:
//! - Objects are written anew from the engine's types, which hold no environment values, arguments
//!   or secrets. Nothing of a manifest is copied as it stands.
//! - A dump's nodes and pods keep their places, so that an import does not change its result.
//! - Whatever is assumed is listed as a guess, and whatever is dropped as not modelled.

mod control_plane;
mod evidence;
mod fitting;
mod gangs;
mod gone_nodes;
mod pools;
mod sources;
mod writing;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use ebbtide_formats::input::{BadInput, OutputFile, on_one_line, unwritable};
use serde::Serialize;

pub use sources::{guess_trace, is_scenario};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Request {
    /// Each one's kind is told from its content. `-` is standard input.
    pub sources: Vec<PathBuf>,
    /// The config that was in force, where the source does not have it.
    pub config: Option<PathBuf>,
    /// The node label whose values are the groups.
    pub group_label: Option<String>,
    /// The group for jobs of which the source does not say where they run.
    pub group: Option<String>,
    /// `KEY=COLUMN` and `KEY=UNIT`, for job files.
    pub columns: Vec<String>,
    pub units: Vec<String>,
    pub decimal: Option<String>,
    /// `LABEL={cpu: 4, memory: 16Gi, gpu: 1, group: ci}`, for the jobs that have a runner label or a partition.
    pub labels: Vec<String>,
    /// `COLUMN=VALUES` or `COLUMN!=VALUES`. A row of a job file is read if it meets them all.
    pub filters: Vec<String>,
    /// `total` or `per-pod`: whose size a row has, if its job has several pods.
    pub sizes: Option<String>,
    /// Splits jobs whose file does not count their nodes into pods of at most this many CPUs.
    pub cpus_per_node: Option<u32>,
    /// RFC 3339, or durations from the start of the source.
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    pub jobs: usize,
    /// From the first submission to the last.
    pub submitted_over_seconds: i64,
    pub groups: Vec<String>,
    /// False if the config is made up, so that a backtest would mean nothing.
    pub has_real_config: bool,
    /// Whether the source tells what really happened.
    pub has_observed: bool,
    #[serde(flatten)]
    pub remarks: Remarks,
    /// By name. The scenario is `scenario.yaml`.
    #[serde(serialize_with = "names_only")]
    files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remarks {
    pub guesses: Vec<String>,
    /// With how often each came up.
    pub not_modelled: BTreeMap<String, u64>,
    #[serde(skip)]
    guessed: BTreeSet<String>,
}

fn names_only<S: serde::Serializer>(
    files: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(files.keys())
}

impl Remarks {
    fn guess(&mut self, guess: impl fmt::Display) {
        if self.guessed.insert(guess.to_string()) {
            self.guesses.push(guess.to_string());
        }
    }

    fn leave_out(&mut self, what: impl fmt::Display, count: usize) {
        if count > 0 {
            *self.not_modelled.entry(what.to_string()).or_default() += count as u64;
        }
    }
}

pub fn import(request: &Request, warnings: &mut Vec<BadInput>) -> Result<Imported, BadInput> {
    writing::write_up(sources::read_all(request, warnings)?, request)
}

impl Imported {
    /// Returns the scenario's path. Unless `replaces`, nothing is written if any file exists.
    pub fn write(&self, folder: &Path, replaces: bool) -> Result<PathBuf, BadInput> {
        let mut paths = self.files.keys().map(|name| folder.join(name));
        if let Some(path) = paths.find(|path| !replaces && path.symlink_metadata().is_ok()) {
            return Err(BadInput::new(
                path.display(),
                "exists already; name another folder with --into, or add --force",
            ));
        }
        std::fs::create_dir_all(folder).map_err(|error| unwritable(folder, &error))?;
        // All are written before any is replaced, so that a full disk leaves no mix of two imports.
        let drafts =
            self.files.iter().map(|(name, text)| OutputFile::with(&folder.join(name), text));
        drafts.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(OutputFile::commit)?;
        Ok(folder.join(writing::SCENARIO_FILE))
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }
}

impl fmt::Display for Remarks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, guess) in self.guesses.iter().enumerate() {
            writeln!(f, "{}  {}", if at == 0 { "Guessed:\n" } else { "" }, on_one_line(guess))?;
        }
        for (at, (what, count)) in self.not_modelled.iter().enumerate() {
            writeln!(
                f,
                "{}  {} ({count})",
                if at == 0 { "Not modelled:\n" } else { "" },
                on_one_line(what)
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Imported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = ebbtide_engine::Span::from_secs(self.submitted_over_seconds);
        write!(
            f,
            "Jobs: {}, submitted over {span} (--from and --to cut that). Machines: {}.\n{}",
            self.jobs,
            self.groups.join(", "),
            self.remarks
        )
    }
}
