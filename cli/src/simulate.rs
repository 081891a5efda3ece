use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ebbtide_input::BadInput;
use ebbtide_simulator::{ActionLine, Observer, Override, Progress, Scenario, simulate};
use indicatif::{ProgressBar, ProgressStyle};

use crate::Verdict;
use crate::output::{Format, Output, complain};

/// A run that is shorter than this shows no progress bar.
const QUIET_START: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ebbtide simulate scenarios/ci-day.yaml --set config.node_groups.ci.max_nodes=20"
)]
pub(crate) struct Arguments {
    /// The scenario file
    scenario: PathBuf,
    /// Use this seed in place of the scenario's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Write every action, with its reason, as JSON Lines
    #[arg(long, value_name = "FILE")]
    transcript: Option<PathBuf>,
    /// Override a value of the scenario, or of its config under `config.`; repeats
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let overrides: Vec<Override> =
        arguments.set.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    let mut scenario = Scenario::load(&arguments.scenario, &overrides, &mut output.warnings)?;
    if let Some(seed) = arguments.seed {
        scenario = scenario.with_seed(seed);
    }
    output.print_warnings();
    let transcript =
        arguments.transcript.map(|path| Transcript::create(path, &scenario)).transpose()?;
    let mut watcher = Watcher { transcript, began: Instant::now(), bar: None };
    let report = simulate(&scenario, &mut watcher);
    watcher.bar.iter().for_each(ProgressBar::finish_and_clear);
    output.print(&report)?;
    watcher.transcript.map(Transcript::finish).transpose()?;
    if output.format == Format::Json {
        report
            .expectations
            .iter()
            .filter(|line| !line.met)
            .for_each(|line| complain("failed", line));
    }
    Ok(if report.meets_expectations() { Verdict::Fine } else { Verdict::Failed })
}

struct Watcher {
    transcript: Option<Transcript>,
    began: Instant,
    bar: Option<ProgressBar>,
}

impl Observer for Watcher {
    fn wants_actions(&self) -> bool {
        self.transcript.is_some()
    }

    fn action(&mut self, line: ActionLine) {
        self.transcript.iter_mut().for_each(|transcript| transcript.write(&line));
    }

    fn progress(&mut self, progress: Progress) {
        if self.began.elapsed() < QUIET_START {
            return;
        }
        // indicatif draws nothing unless standard error is a terminal.
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}");
            ProgressBar::new(1).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.set_length(progress.expected.max(progress.simulated).millis().unsigned_abs());
        bar.set_position(progress.simulated.millis().unsigned_abs());
        bar.set_message(format!("{} simulated", progress.simulated));
    }
}

struct Transcript {
    path: PathBuf,
    /// The first failure takes the file's place, and is reported at the end.
    file: io::Result<BufWriter<File>>,
}

impl Transcript {
    fn create(path: PathBuf, scenario: &Scenario) -> Result<Self, BadInput> {
        if let Ok(target) = path.canonicalize()
            && scenario
                .inputs()
                .any(|input| input.canonicalize().is_ok_and(|input| input == target))
        {
            return Err(BadInput::new(
                path.display(),
                "is an input of this scenario; write the transcript elsewhere",
            ));
        }
        let file = File::create(&path).map_err(|error| unwritable(&path, &error))?;
        Ok(Self { path, file: Ok(BufWriter::new(file)) })
    }

    fn write(&mut self, line: &ActionLine) {
        if let Ok(file) = &mut self.file
            && let Err(error) = serde_json::to_writer(&mut *file, line)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(file))
        {
            self.file = Err(error);
        }
    }

    fn finish(self) -> Result<(), BadInput> {
        self.file.and_then(|mut file| file.flush()).map_err(|error| unwritable(&self.path, &error))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> BadInput {
    BadInput::new(path.display(), format_args!("cannot be written: {error}"))
}
