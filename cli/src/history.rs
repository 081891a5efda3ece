//! `replay`, `explain` and `status`: the commands that read a journal or a recording.

use std::fmt::Display;
use std::io::{self, BufWriter};
use std::path::PathBuf;

use ebbtide_engine::WallTime;
use ebbtide_formats::input::{BadInput, OutputFile, unwritable};
use ebbtide_formats::manifests::Settings;
use ebbtide_journal::History;
use ebbtide_journal::replay::{Range, Topic, read_time, write_json_lines, write_recording};
use ebbtide_live::ask_controller;
use ebbtide_studies::page::Page;
use serde::Serialize;

use crate::Verdict;
use crate::output::{Output, complain, written_to_stdout};
use crate::output_files::{Force, Kind, OutputFiles, write_if_claimed};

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
    /// Start at this time
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// End at this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Write an HTML page with charts of what was recorded
    #[arg(long, value_name = "FILE", conflicts_with_all = ["jsonl", "export"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Mode {
    /// Recompute every decision, and show the first difference [the default]
    #[arg(long)]
    verify: bool,
    /// Show where this config would first have acted differently
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print every record as JSON Lines
    #[arg(long)]
    jsonl: bool,
    /// Write the range as one recording, to a new file
    #[arg(long, value_name = "FILE")]
    export: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Source {
    /// A journal's folder, or a recording
    #[arg(long, value_name = "JOURNAL_OR_RECORDING", required_unless_present = "controller")]
    journal: Option<PathBuf>,
    /// Query the controller at this HTTP address instead
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "journal")]
    controller: Option<String>,
    /// RFC 3339, or a duration from the start of the history [default: its end]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide explain pod ci/build-4711 --journal day.recording")]
pub(crate) struct ExplainArguments {
    #[arg(value_parser = ["node", "pod", "group", "rollout"])]
    kind: String,
    /// For a pod or a rollout, NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    source: Source,
}

pub(crate) fn replay(arguments: ReplayArguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let warnings = &mut output.warnings;
    let history = History::open(&arguments.history, warnings)?;
    let range = Range {
        from: read_time("--from", arguments.from.as_deref(), &history)?,
        to: read_time("--to", arguments.to.as_deref(), &history)?,
    };
    let inputs = [&arguments.history].into_iter().chain(&arguments.mode.config).map(AsRef::as_ref);
    let mut files = OutputFiles::new(arguments.force, inputs);
    let html = files.claim(arguments.html, Kind::Page)?;
    let write_page = |summary: &dyn Display| {
        let title = arguments.history.display().to_string();
        write_if_claimed(html, || {
            Ok(Page::of_history(&title, summary, &history, (range.from, range.to))?.to_html())
        })
    };
    match arguments.mode {
        Mode { jsonl: true, .. } => written_to_stdout(write_json_lines(
            &history,
            range,
            BufWriter::new(io::stdout().lock()),
            warnings,
        )?)?,
        Mode { export: Some(path), .. } => {
            // An export may be all that is left of a journal, so only --force replaces one.
            files.claim(Some(path.clone()), Kind::Settings)?;
            let mut file = OutputFile::create(&path)?;
            write_recording(&history, range, &mut file, warnings)?
                .map_err(|error| unwritable(&path, &error))?;
            file.commit()?;
        }
        Mode { config: Some(path), .. } => {
            let config = Settings::load(&path, warnings)?.config;
            let what_if = ebbtide_journal::replay::what_if(&history, &config, range, warnings)?;
            output.print(&what_if)?;
            write_page(&what_if)?;
        }
        Mode { .. } => {
            let verification = ebbtide_journal::replay::verify(&history, range, warnings)?;
            output.print(&verification)?;
            write_page(&verification)?;
            if verification.diverged > 0 {
                return Ok(Verdict::Failed);
            }
        }
    }
    Ok(Verdict::Fine)
}

impl Source {
    /// Prints what `read` finds in the history, or what the controller answers at `route`.
    fn answer<T: Display + Serialize>(
        &self,
        (route, query): (&str, &[(&str, &str)]),
        read: impl FnOnce(&History, Option<WallTime>, &mut Vec<BadInput>) -> Result<T, BadInput>,
        output: &mut Output,
    ) -> Result<Verdict, BadInput> {
        if let Some(path) = &self.journal {
            let history = History::open(path, &mut output.warnings)?;
            let at = read_time("--at", self.at.as_deref(), &history)?;
            let result = read(&history, at, &mut output.warnings)?;
            return output.print(&result).map(|()| Verdict::Fine);
        }
        let at = self.at.as_deref().map(|at| ("at", at));
        let query = Vec::from_iter(query.iter().copied().chain(at));
        let answer = ask_controller(self.controller.as_deref().unwrap_or_default(), route, &query)?;
        answer.warnings.iter().for_each(|warning| complain("warning", warning));
        output.print_either(&answer.text, &answer.result).map(|()| Verdict::Fine)
    }
}

pub(crate) fn explain(
    arguments: ExplainArguments,
    output: &mut Output,
) -> Result<Verdict, BadInput> {
    let ExplainArguments { kind, name, source } = arguments;
    let topic = Topic::new(&kind, &name)?;
    source.answer(
        ("explain", &[("kind", &kind), ("name", &name)]),
        |history, at, warnings| ebbtide_journal::replay::explain(history, &topic, at, warnings),
        output,
    )
}

pub(crate) fn status(source: &Source, output: &mut Output) -> Result<Verdict, BadInput> {
    source.answer(("status", &[]), ebbtide_journal::replay::status, output)
}
