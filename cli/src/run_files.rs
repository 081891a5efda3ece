//! The files that `simulate` writes during a run.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use ebbtide_engine::{Decision, Engine, Event, Instant, Now};
use ebbtide_formats::input::{BadInput, OutputFile, unwritable};
use ebbtide_journal::{Journal, Recording};
use ebbtide_simulator::{ActionLine, Observer, Report, Scenario};
use ebbtide_studies::page::{Page, TimeSeries};

use crate::output_files::{Claim, Force, Kind, OutputFiles};

/// A simulated run can be repeated, so its journal is seldom synced.
const EVENTS_PER_COMMIT: u64 = 10_000;

#[derive(clap::Args)]
pub(crate) struct RunFileArguments {
    /// Write every action, with its reason, as JSON Lines
    #[arg(long, value_name = "FILE")]
    transcript: Option<PathBuf>,
    /// Write every event and decision as a recording, for `replay` and `explain`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Write every event and decision as a new journal, in which a long run is quicker to explain
    #[arg(long, value_name = "DIR")]
    journal: Option<PathBuf>,
    /// Write an HTML page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
}

pub(crate) struct RunFiles {
    transcript: Option<Sink<BufWriter<OutputFile>>>,
    recording: Option<Sink<Recording<OutputFile>>>,
    journal: Option<Sink<Journal>>,
    page: Option<(Claim, TimeSeries)>,
    events: u64,
}

/// An output file. The first error replaces the writer, and is reported when the run ends.
struct Sink<W> {
    path: PathBuf,
    writer: io::Result<W>,
}

impl<W> Sink<W> {
    fn create(
        Claim(path): Claim,
        wrap: impl FnOnce(OutputFile) -> io::Result<W>,
    ) -> Result<Self, BadInput> {
        let writer = wrap(OutputFile::create(&path)?).map_err(|error| unwritable(&path, &error))?;
        Ok(Self { path, writer: Ok(writer) })
    }

    fn write(sink: &mut Option<Self>, write: impl FnOnce(&mut W) -> io::Result<()>) {
        if let Some(sink) = sink
            && let Ok(Err(error)) = sink.writer.as_mut().map(write)
        {
            sink.writer = Err(error);
        }
    }

    fn close<T>(self, close: impl FnOnce(W) -> io::Result<T>) -> Result<T, BadInput> {
        self.writer.and_then(close).map_err(|error| unwritable(&self.path, &error))
    }
}

fn new_journal(folder: &Path, start: Now) -> Result<Journal, BadInput> {
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(BadInput::new(
            folder.display(),
            "holds a journal already, or other files; name a new folder",
        ));
    }
    let (mut journal, _) = Journal::open(folder, u64::MAX, &mut Vec::new())?;
    journal.commit(start, &Engine::default()).map_err(|error| unwritable(folder, &error))?;
    Ok(journal)
}

impl RunFiles {
    pub(crate) fn create(
        arguments: RunFileArguments,
        scenario: &Scenario,
    ) -> Result<Self, BadInput> {
        let autoscaler = scenario.autoscaler();
        if autoscaler.is_model() && (arguments.record.is_some() || arguments.journal.is_some()) {
            return Err(BadInput::new(
                if arguments.record.is_some() { "--record" } else { "--journal" },
                format_args!(
                    "records Ebbtide's engine, and this scenario runs {autoscaler}; use --transcript"
                ),
            ));
        }
        let start = Now { instant: Instant::ZERO, wall: scenario.start() };
        let journal = |path: PathBuf| {
            new_journal(&path, start).map(|journal| Sink { path, writer: Ok(journal) })
        };
        let mut files = OutputFiles::new(
            arguments.force,
            scenario.inputs().chain(arguments.journal.as_deref()),
        );
        let transcript = files.claim(arguments.transcript, Kind::Transcript)?;
        let recording = files.claim(arguments.record, Kind::Recording)?;
        let begin = |file| Recording::begin(file, start, &Engine::default());
        Ok(Self {
            page: files
                .claim(arguments.html, Kind::Page)?
                .map(|claim| (claim, TimeSeries::default())),
            journal: arguments.journal.map(journal).transpose()?,
            transcript: transcript
                .map(|claim| Sink::create(claim, |file| Ok(BufWriter::new(file))))
                .transpose()?,
            recording: recording.map(|claim| Sink::create(claim, begin)).transpose()?,
            events: 0,
        })
    }

    pub(crate) fn wants_actions(&self) -> bool {
        self.transcript.is_some() || self.page.is_some()
    }

    pub(crate) fn action(&mut self, line: &ActionLine) {
        if let Some((_, time_series)) = &mut self.page {
            time_series.action(line.clone());
        }
        Sink::write(&mut self.transcript, |file| {
            serde_json::to_writer(&mut *file, line)?;
            writeln!(file)
        });
    }

    pub(crate) fn wants_events(&self) -> bool {
        self.recording.is_some() || self.journal.is_some() || self.page.is_some()
    }

    pub(crate) fn event(
        &mut self,
        now: Now,
        event: &Event,
        decisions: &[Decision],
        engine: &Engine,
    ) {
        self.events += 1;
        self.page
            .iter_mut()
            .for_each(|(_, time_series)| time_series.event(now, event, decisions, engine));
        Sink::write(&mut self.recording, |recording| recording.record(now, event, decisions));
        Sink::write(&mut self.journal, |journal| {
            journal.record(now, event, decisions);
            if self.events.is_multiple_of(EVENTS_PER_COMMIT) {
                journal.commit(now, engine)
            } else {
                Ok(())
            }
        });
    }

    pub(crate) fn model_event(&mut self, now: Now, event: &Event) {
        if let Some((_, time_series)) = &mut self.page {
            time_series.model_event(now, event);
        }
    }

    pub(crate) fn start_over(&mut self, now: Now, engine: &Engine) {
        Sink::write(&mut self.recording, |recording| recording.start_over(now, engine));
        Sink::write(&mut self.journal, |journal| journal.start_over(now, engine));
    }

    pub(crate) fn finish(self, title: &str, report: &Report) -> Result<(), BadInput> {
        let page = self.page.map_or(Ok(()), |(claim, time_series)| {
            claim.write(&Page::of_simulation(title, report, time_series).to_html())
        });
        let transcript = self
            .transcript
            .map_or(Ok(()), |sink| sink.close(|buffer| Ok(buffer.into_inner()?))?.commit());
        let recording =
            self.recording.map_or(Ok(()), |sink| sink.close(Recording::finish)?.commit());
        let journal = self.journal.map_or(Ok(()), |sink| sink.close(Journal::close));
        transcript.and(recording).and(page).and(journal)
    }
}
