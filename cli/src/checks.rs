//! `test` and `validate`.

use std::path::PathBuf;

use ebbtide_formats::input::BadInput;
use ebbtide_studies::{Subject, files_under_test, find_scenarios};

use crate::Verdict;
use crate::output::{Output, complain};
use crate::output_files::{Force, Kind, OutputFiles, write_if_claimed};
use crate::studies::Bar;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ebbtide test capacity --update\n  ebbtide test capacity --junit results.xml"
)]
pub(crate) struct TestArguments {
    #[arg(value_name = "SCENARIO_OR_FOLDER", required = true)]
    paths: Vec<PathBuf>,
    /// Write the snapshots that are missing or differ
    #[arg(long)]
    update: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  ebbtide validate --strict scenario.yaml groups.yaml")]
pub(crate) struct ValidateArguments {
    #[arg(value_name = "SCENARIO_OR_CONFIG", required = true)]
    paths: Vec<PathBuf>,
    /// Exit 1 on a warning, such as an unknown key in a config
    #[arg(long)]
    strict: bool,
}

pub(crate) fn test(arguments: TestArguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let scenarios = arguments
        .paths
        .iter()
        .map(|path| find_scenarios(path))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let inputs = if arguments.junit.is_some() { files_under_test(&scenarios) } else { Vec::new() };
    let junit = OutputFiles::new(arguments.force, inputs.iter().map(AsRef::as_ref))
        .claim(arguments.junit, Kind::Junit)?;
    let suite =
        ebbtide_studies::test(&scenarios, arguments.update, &Bar::new(), &mut output.warnings);
    output.print(&suite)?;
    write_if_claimed(junit, || Ok(suite.to_junit()))?;
    match suite.cases.iter().find_map(|case| case.error.as_ref()) {
        Some(error) => Err(BadInput::new("a scenario could not be run", error)),
        None => Ok(if suite.failed == 0 { Verdict::Fine } else { Verdict::Failed }),
    }
}

pub(crate) fn validate(
    arguments: &ValidateArguments,
    output: &mut Output,
) -> Result<Verdict, BadInput> {
    let mut valid = Vec::new();
    let mut errors = Vec::new();
    for path in &arguments.paths {
        match ebbtide_studies::validate(path, &mut output.warnings) {
            Ok(file) => valid.push(file),
            Err(error) => errors.push(error),
        }
    }
    let has_failed = arguments.strict && !output.warnings.is_empty();
    if let Some(last) = errors.pop() {
        errors.iter().for_each(|error| complain("error", error));
        return Err(last);
    }
    let noun = |kind| if kind == Subject::Config { "config" } else { "scenario" };
    let text = String::from_iter(
        valid
            .iter()
            .map(|validated| format!("{} is a valid {}.\n", validated.file, noun(validated.kind))),
    );
    output.print_either(&text, &valid)?;
    Ok(if has_failed { Verdict::Failed } else { Verdict::Fine })
}
