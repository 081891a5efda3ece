//! The `ebbtide` command: flags and printing. The work is done by the library crates.

mod agent;
mod catalog;
mod checks;
mod decide;
mod dump;
mod fit;
mod history;
mod import;
mod output;
mod output_files;
mod process;
mod providers;
mod rollout;
mod run;
mod run_files;
mod simulate;
mod starters;
mod stress;
mod studies;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use output::{Format, Output};

/// Pods are many small allocations, and mimalloc gives them better locality than the system
/// allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An autoscaler, termination handler and DaemonSet rollout controller for Kubernetes nodes, with a
/// simulator.
///
/// Exit status: 0 success, 1 an expectation or verification failed, 2 bad input or usage.
#[derive(Parser)]
#[command(
    version = ebbtide_journal::ENGINE_VERSION,
    propagate_version = true,
    after_help = "To get started:\n  ebbtide example && ebbtide simulate scenario.yaml"
)]
struct Arguments {
    /// How to print the result
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller in a cluster
    Run(run::Arguments),
    /// Run on a node, and drain it when its cloud sends a termination notice
    Agent(agent::Arguments),
    /// Inspect, control or wait for the rollouts of ExtendedDaemonSets
    Rollout(rollout::Arguments),
    /// Run a scenario in virtual time, and report its cost and how long jobs waited
    Simulate(simulate::Arguments),
    /// Write a scenario from a dump, a job file, Prometheus query results or a journal
    Import(import::Arguments),
    /// Simulate what really happened, and show how far off the simulation is
    Backtest(studies::BacktestArguments),
    /// Run variants of a scenario on the same jobs and faults, and show what differs
    Compare(studies::CompareArguments),
    /// Search for the cheapest settings that meet a scenario's `expect`
    Plan(studies::PlanArguments),
    /// Check scenarios against their `expect` and their snapshots
    Test(checks::TestArguments),
    /// Run random scenarios with injected faults, and check the engine's invariants
    Stress(stress::Arguments),
    /// Show what the engine would do now about a `kubectl get` dump, and why
    Decide(decide::Arguments),
    /// Show where a pod fits, why not elsewhere, and how many copies of it would fit
    Fit(fit::Arguments),
    /// Verify or export a journal or a recording, or try another config on it
    Replay(history::ReplayArguments),
    /// Show the history of a node, pod, group or rollout, with the numbers behind each decision
    Explain(history::ExplainArguments),
    /// Show a summary of the node groups
    #[command(after_help = "Example:\n  ebbtide status --controller 127.0.0.1:8080")]
    Status(history::Source),
    /// Check scenarios and configs without running them
    Validate(checks::ValidateArguments),
    /// Write a catalogue of instance types: a region's at today's prices, or the built-in one
    Catalog(catalog::Arguments),
    /// Write an example scenario
    Example(starters::ExampleArguments),
    /// Print the JSON Schema of a scenario or a config
    Schema(starters::SchemaArguments),
    /// Print a shell's completion script
    Completions(starters::CompletionsArguments),
}

/// How a command ended, if its input was valid.
enum Verdict {
    Fine,
    Failed,
}

fn main() -> ExitCode {
    let arguments =
        Arguments::parse_from(run::with_implied_subcommand(std::env::args_os().collect()));
    let mut output = Output::new(arguments.output);
    let result = match arguments.command {
        Command::Run(arguments) => run::run(arguments),
        Command::Agent(arguments) => agent::run(arguments),
        Command::Rollout(arguments) => rollout::run(arguments, &mut output),
        Command::Simulate(arguments) => simulate::run(arguments, &mut output),
        Command::Decide(arguments) => decide::run(arguments, &mut output),
        Command::Fit(arguments) => fit::run(arguments, &mut output),
        Command::Replay(arguments) => history::replay(arguments, &mut output),
        Command::Explain(arguments) => history::explain(arguments, &mut output),
        Command::Status(source) => history::status(&source, &mut output),
        Command::Import(arguments) => import::run(arguments, &mut output),
        Command::Backtest(arguments) => studies::backtest(arguments, &mut output),
        Command::Compare(arguments) => studies::compare(arguments, &mut output),
        Command::Plan(arguments) => studies::plan(arguments, &mut output),
        Command::Test(arguments) => checks::test(arguments, &mut output),
        Command::Stress(arguments) => stress::run(arguments, &mut output),
        Command::Validate(arguments) => checks::validate(&arguments, &mut output),
        Command::Catalog(arguments) => catalog::run(arguments, &mut output),
        Command::Example(arguments) => starters::example(arguments, &mut output),
        Command::Schema(arguments) => starters::schema(&arguments),
        Command::Completions(arguments) => starters::completions(&arguments),
    };
    output.print_warnings();
    match result {
        Ok(Verdict::Fine) => ExitCode::SUCCESS,
        Ok(Verdict::Failed) => ExitCode::from(1),
        Err(error) => {
            output::complain("error", &error);
            ExitCode::from(2)
        }
    }
}
