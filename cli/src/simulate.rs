use std::path::PathBuf;
use std::time::{Duration, Instant};

use ebbtide_engine::{Decision, Engine, Event, Now};
use ebbtide_formats::input::BadInput;
use ebbtide_simulator::{ActionLine, Observer, Override, Progress, Scenario, simulate};
use indicatif::ProgressBar;

use crate::Verdict;
use crate::output::{Format, Output, complain, progress_bar};
use crate::run_files::{RunFileArguments, RunFiles};

/// A run that is shorter than this shows no progress bar.
const QUIET_START: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ebbtide simulate scenarios/ci-day.yaml --set config.node_groups.ci.max_nodes=20"
)]
pub(crate) struct Arguments {
    /// The scenario file
    scenario: PathBuf,
    /// Use this seed instead of the scenario's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    files: RunFileArguments,
    /// Override a value of the scenario, or of its config under `config.`; can be repeated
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
    let files = RunFiles::create(arguments.files, &scenario)?;
    let mut watcher = Watcher { files, began: Instant::now(), bar: None };
    let report = simulate(&scenario, &mut watcher);
    if let Some(bar) = &watcher.bar {
        bar.finish_and_clear();
    }
    output.print(&report)?;
    watcher.files.finish(&arguments.scenario.display().to_string(), &report)?;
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
    files: RunFiles,
    began: Instant,
    bar: Option<ProgressBar>,
}

impl Observer for Watcher {
    fn wants_actions(&self) -> bool {
        self.files.wants_actions()
    }

    fn action(&mut self, line: ActionLine) {
        self.files.action(&line);
    }

    fn wants_events(&self) -> bool {
        self.files.wants_events()
    }

    fn event(&mut self, now: Now, event: &Event, decisions: &[Decision], engine: &Engine) {
        self.files.event(now, event, decisions, engine);
    }

    fn model_event(&mut self, now: Now, event: &Event) {
        self.files.model_event(now, event);
    }

    fn restart(&mut self, now: Now, engine: &Engine) {
        self.files.start_over(now, engine);
    }

    fn progress(&mut self, progress: Progress) {
        if self.began.elapsed() < QUIET_START {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| progress_bar("{wide_bar} {percent:>3}% {msg}"));
        bar.set_length(progress.expected.max(progress.simulated).millis().unsigned_abs());
        bar.set_position(progress.simulated.millis().unsigned_abs());
        bar.set_message(format!("{} simulated", progress.simulated));
    }
}
