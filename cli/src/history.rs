//! `replay`, `explain` and `status`: the commands that read a journal or a recording.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::PathBuf;

use ebbtide_engine::WallTime;
use ebbtide_input::BadInput;
use ebbtide_journal::History;
use ebbtide_manifests::Settings;
use ebbtide_replay::{Range, Topic, read_time, write_json_lines, write_recording};

use crate::Verdict;
use crate::output::{Output, unwritable, written_to_stdout};

#[derive(clap::Args)]
#[command(
    after_help = "A TIME is RFC 3339, or a duration from the start of the history such as 9h30m.\n\n\
                        Example:\n  ebbtide replay day.recording --config new-groups.yaml --from 9h"
)]
pub(crate) struct ReplayArguments {
    #[arg(value_name = "JOURNAL_OR_RECORDING")]
    history: PathBuf,
    #[command(flatten)]
    mode: Mode,
    /// Begin here
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// End here
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Mode {
    /// Recompute every decision, and show the first difference [the default]
    #[arg(long)]
    verify: bool,
    /// Show where this config would first have acted otherwise
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print every record, one a line
    #[arg(long)]
    jsonl: bool,
    /// Write the range as one recording, to a new file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Source {
    /// A journal's folder, or a recording
    #[arg(long, value_name = "JOURNAL_OR_RECORDING")]
    journal: PathBuf,
    /// RFC 3339, or a duration from the start of the history [default: its end]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide explain pod ci/build-4711 --journal day.recording")]
pub(crate) struct ExplainArguments {
    kind: Kind,
    /// For a pod, NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Node,
    Pod,
    Group,
}

pub(crate) fn replay(arguments: ReplayArguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let warnings = &mut output.warnings;
    let history = History::open(&arguments.history, warnings)?;
    let range = Range {
        from: read_time("--from", arguments.from.as_deref(), &history)?,
        to: read_time("--to", arguments.to.as_deref(), &history)?,
    };
    match arguments.mode {
        Mode { jsonl: true, .. } => written_to_stdout(write_json_lines(
            &history,
            range,
            BufWriter::new(io::stdout().lock()),
            warnings,
        )?)?,
        Mode { export: Some(path), .. } => {
            let file = File::create_new(&path).map_err(|error| unwritable(&path, &error))?;
            let written = write_recording(&history, range, file, warnings)
                .and_then(|w| w.map_err(|error| unwritable(&path, &error)));
            written.inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        }
        Mode { config: Some(path), .. } => {
            let config = Settings::load(&path, warnings)?.config;
            let what_if = ebbtide_replay::what_if(&history, &config, range, warnings)?;
            output.print(&what_if)?;
        }
        Mode { .. } => {
            let verification = ebbtide_replay::verify(&history, range, warnings)?;
            output.print(&verification)?;
            if verification.diverged > 0 {
                return Ok(Verdict::Failed);
            }
        }
    }
    Ok(Verdict::Fine)
}

impl Source {
    fn open(&self, output: &mut Output) -> Result<(History, Option<WallTime>), BadInput> {
        let history = History::open(&self.journal, &mut output.warnings)?;
        let at = read_time("--at", self.at.as_deref(), &history)?;
        Ok((history, at))
    }
}

pub(crate) fn explain(
    arguments: ExplainArguments,
    output: &mut Output,
) -> Result<Verdict, BadInput> {
    let (history, at) = arguments.source.open(output)?;
    let topic = match (arguments.kind, arguments.name) {
        (Kind::Node, name) => Topic::Node(name),
        (Kind::Pod, name) if name.contains('/') => Topic::Pod(name),
        (Kind::Pod, name) => Topic::Pod(format!("default/{name}")),
        (Kind::Group, name) => Topic::Group(name),
    };
    let explanation = ebbtide_replay::explain(&history, &topic, at, &mut output.warnings)?;
    output.print(&explanation).map(|()| Verdict::Fine)
}

pub(crate) fn status(source: &Source, output: &mut Output) -> Result<Verdict, BadInput> {
    let (history, at) = source.open(output)?;
    let status = ebbtide_replay::status(&history, at, &mut output.warnings)?;
    output.print(&status).map(|()| Verdict::Fine)
}
