//! Writes an editable scenario from what a user has: dumps, job files, Prometheus query results or
//! a journal. `docs/guides/import.md` describes it.
//!
//! Each of the `sources` adds to one `Evidence`, from which `writing` makes the files.
//!
//! Invariants:
//! - Objects are generated from the engine's types, which hold no environment values, arguments or
//!   secrets. No part of a manifest is copied verbatim.
//! - A dump's pods stay on their nodes, so that importing a dump does not change its result.
//! - Every assumption is listed as a guess, and everything that is dropped as not modelled.

mod control_plane;
mod evidence;
mod fitting;
mod gangs;
mod gone_nodes;
mod instance_types;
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
    /// The kind of each source is detected from its content. `-` is standard input.
    pub sources: Vec<PathBuf>,
    /// The config that was in use, for a source that does not include it.
    pub config: Option<PathBuf>,
    /// The instance types and their prices, instead of the built-in ones.
    pub catalog: Option<PathBuf>,
    /// The node label whose values are the groups.
    pub group_label: Option<String>,
    /// The group for jobs whose source does not say where they run.
    pub group: Option<String>,
    /// `KEY=COLUMN` and `KEY=UNIT`, for job files.
    pub columns: Vec<String>,
    pub units: Vec<String>,
    pub decimal: Option<String>,
    /// `LABEL={cpu: 4, memory: 16Gi, gpu: 1, group: ci}`, for the jobs that have a runner label or a partition.
    pub labels: Vec<String>,
    /// `COLUMN=VALUES` or `COLUMN!=VALUES`. A row of a job file is read if it meets them all.
    pub filters: Vec<String>,
    /// `total` or `per-pod`: whether a row's size is that of the whole job or of each of its pods.
    pub sizes: Option<String>,
    /// Splits jobs that have no node count into pods of at most this many CPUs.
    pub cpus_per_node: Option<u32>,
    /// RFC 3339, or durations from the start of the source.
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Imported {
    pub jobs: usize,
    /// The time from the first submission to the last.
    pub submitted_over_seconds: i64,
    pub groups: Vec<String>,
    /// The other autoscaler that the sources describe, which is the scenario's baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaler: Option<ebbtide_simulator::AutoscalerKind>,
    /// False if nothing says how the cluster is scaled, so that a backtest would be meaningless.
    pub has_real_config: bool,
    /// Whether the source records what really happened.
    pub has_observed: bool,
    #[serde(flatten)]
    pub remarks: Remarks,
    /// The files' text, by name. The scenario is `scenario.yaml`.
    #[serde(serialize_with = "names_only")]
    files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Remarks {
    pub guesses: Vec<String>,
    /// What was dropped, with how often.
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
    writing::write_scenario(sources::read_all(request, warnings)?, request)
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
        // Write all files before replacing any, so that a full disk leaves no mix of two imports.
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
