//! The `stress` command.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use ebbtide_formats::input::BadInput;
use ebbtide_simulator::Scenario;
use ebbtide_studies::Stress;

use crate::Verdict;
use crate::output::{Output, complain, print_as_it_is};
use crate::output_files::{Force, Kind, OutputFiles, write_if_claimed};
use crate::studies::Bar;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("runs").required(true).args(["seeds", "scenario", "show"]),
    after_help = "Examples:\n  ebbtide stress --seeds 1..1000\n  ebbtide stress stress-42.yaml"
)]
pub(crate) struct Arguments {
    /// Check this scenario instead of generated ones
    scenario: Option<PathBuf>,
    /// Generate a scenario from each seed; both ends are included
    #[arg(long, value_name = "FIRST..LAST", value_parser = read_seeds)]
    seeds: Option<RangeInclusive<u64>>,
    /// Print the scenario that a seed generates as YAML, and run nothing
    #[arg(long, value_name = "SEED")]
    show: Option<u64>,
    /// The folder for shrunk scenarios
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    into: PathBuf,
    /// How many runs go at once; it changes no result [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    #[command(flatten)]
    force: Force,
}

fn read_seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let seeds = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
    seeds
        .map(|(first, last)| first..=last)
        .ok_or("expected whole numbers, the lower first, such as 1..1000".into())
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let stress = match (&arguments.scenario, arguments.seeds.clone(), arguments.show) {
        (Some(path), ..) => Stress::of_scenario(&Scenario::load(path, &[], &mut output.warnings)?),
        (_, Some(seeds), _) => run_seeds(seeds, &arguments)?,
        (.., seed) => {
            print_as_it_is(Stress::generated_scenario(seed.unwrap_or_default())?.as_bytes())?;
            return Ok(Verdict::Fine);
        }
    };
    output.print(&stress)?;
    Ok(if stress.violations == 0 { Verdict::Fine } else { Verdict::Failed })
}

/// Runs the seeds, and shrinks the first failure of each check.
fn run_seeds(seeds: RangeInclusive<u64>, arguments: &Arguments) -> Result<Stress, BadInput> {
    if !arguments.into.is_dir() {
        return Err(BadInput::new(arguments.into.display(), "expected a folder that exists"));
    }
    let threads = arguments.threads.or(std::thread::available_parallelism().ok());
    let mut stress =
        Stress::of_seeds(seeds, threads.unwrap_or(NonZero::<usize>::MIN), &Bar::new())?;
    let mut checks = BTreeSet::new();
    let mut files = OutputFiles::new(arguments.force, []);
    for failure in
        stress.failures.iter_mut().filter(|failure| checks.insert(failure.violation.check))
    {
        let path = arguments.into.join(format!("stress-{}.yaml", failure.seed));
        let claim = files.claim(Some(path.clone()), Kind::Settings);
        // Only warn, so that the results of a long run are not lost to a file error.
        match claim.and_then(|claim| write_if_claimed(claim, || failure.shrunk_scenario())) {
            Ok(()) => failure.file = Some(path.display().to_string()),
            Err(error) => complain("warning", &error),
        }
    }
    Ok(stress)
}
