//! `rollout`: the verbs of `kubectl eds`, and `wait`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use ebbtide_formats::crds::Resource;
use ebbtide_formats::input::{BadInput, parse_duration, quoted};
use ebbtide_formats::manifests::Verb;
use ebbtide_kube::rollouts::{Client, PodChoice, Progress, Target, Tolerance};
use indicatif::ProgressBar;
use serde_json::json;

use crate::Verdict;
use crate::output::{Output, complain, progress_bar, written_to_stdout};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl apply -f agent.yaml && ebbtide rollout wait agent -n monitoring"
)]
pub(crate) struct Arguments {
    /// [default: KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use this context instead of the kubeconfig's current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// [default: the context's namespace]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Daemon {
    /// The ExtendedDaemonSet
    name: String,
}

#[derive(clap::Args)]
struct Listing {
    /// List only for this ExtendedDaemonSet
    name: Option<String>,
    /// List across all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List ExtendedDaemonSets
    Get(Listing),
    /// List ExtendedDaemonSetReplicaSets
    GetErs(Listing),
    /// List an ExtendedDaemonSet's pods
    Pods {
        #[command(flatten)]
        daemon: Daemon,
        /// List only these pods
        #[arg(long, value_parser = ["canary", "not-ready"])]
        select: Option<String>,
    },
    /// Show how the canary's template differs from the active one
    Diff(Daemon),
    /// Inspect or control a running canary
    #[command(subcommand)]
    Canary(Canary),
    /// Stop replacing pods; nodes without one still get one
    PauseRollingUpdate(Daemon),
    /// Resume a paused rolling update
    UnpauseRollingUpdate(Daemon),
    /// Stop replacing and creating pods
    FreezeRollout(Daemon),
    /// Resume a frozen rollout
    UnfreezeRollout(Daemon),
    /// Wait until the spec's template is rolled out; exit 1 on failure or time-out
    Wait(Wait),
    /// Print the three CustomResourceDefinitions
    Crds,
}

#[derive(clap::Subcommand)]
enum Canary {
    /// List the canary's pods
    Pods(Daemon),
    /// Promote the canary now, even if it is paused
    Validate(Daemon),
    /// Stop the canary's clock, and replace no more pods
    Pause(Daemon),
    /// Resume the canary, with no more automatic pauses
    Unpause(Daemon),
    /// Fail the canary and roll it back
    Fail(Daemon),
}

#[derive(clap::Args)]
struct Wait {
    #[command(flatten)]
    daemon: Daemon,
    /// [default: CHECK_TIMEOUT_MINUTES, or 2h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Succeed once more than this share of the nodes is updated and Ready [default:
    /// NODE_COMPLETION_PCT, or 95]
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(..=100))]
    completion_percent: Option<u32>,
    /// Also succeed once fewer than this many nodes remain [default: NODE_COMPLETION_MIN, or 0]
    #[arg(long, value_name = "NODES")]
    completion_min: Option<u32>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let millis = parse_duration(text).ok_or("expected a duration such as 30m")?;
    Ok(Duration::from_millis(millis.unsigned_abs()))
}

/// Reads one of the environment variables of Datadog's `check-eds`.
fn variable(name: &str) -> Result<Option<u32>, BadInput> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    let invalid = |text: &str| {
        BadInput::new(name, format_args!("is {}; expected a whole number", quoted(text)))
    };
    text.map(|text| text.parse().map_err(|_| invalid(&text))).transpose()
}

pub(crate) fn run(arguments: Arguments, output: &mut Output) -> Result<Verdict, BadInput> {
    let mut target = Target::default();
    target.kubeconfig = arguments.kubeconfig;
    target.context = arguments.context;
    target.namespace = arguments.namespace;
    let client = || Client::connect(&target);
    let mut command = |daemon: Daemon, verb, done: &str| {
        client()?.command(&daemon.name, verb)?;
        output.print_either(
            &format_args!("{}: {done}.\n", daemon.name),
            &json!({"name": daemon.name, "done": done}),
        )
    };
    match arguments.command {
        Command::Canary(Canary::Validate(daemon)) => {
            command(daemon, Verb::Validate, "the canary is validated")
        }
        Command::Canary(Canary::Pause(daemon)) => {
            command(daemon, Verb::Pause, "the canary is paused")
        }
        Command::Canary(Canary::Unpause(daemon)) => {
            command(daemon, Verb::Unpause, "the canary is unpaused")
        }
        Command::Canary(Canary::Fail(daemon)) => {
            command(daemon, Verb::Fail, "the canary is failed")
        }
        Command::PauseRollingUpdate(daemon) => {
            command(daemon, Verb::PauseRollingUpdate, "the rolling update is paused")
        }
        Command::UnpauseRollingUpdate(daemon) => {
            command(daemon, Verb::UnpauseRollingUpdate, "the rolling update is unpaused")
        }
        Command::FreezeRollout(daemon) => command(daemon, Verb::Freeze, "the rollout is frozen"),
        Command::UnfreezeRollout(daemon) => {
            command(daemon, Verb::Unfreeze, "the rollout is unfrozen")
        }
        Command::Get(Listing { name, all_namespaces }) => {
            output.print(&client()?.daemons(name.as_deref(), all_namespaces)?)
        }
        Command::GetErs(Listing { name, all_namespaces }) => {
            output.print(&client()?.revisions(name.as_deref(), all_namespaces)?)
        }
        Command::Canary(Canary::Pods(daemon)) => {
            output.print(&client()?.pods(&daemon.name, PodChoice::Canary)?)
        }
        Command::Pods { daemon, select } => {
            let choice = select.map_or(PodChoice::All, |select| {
                if select == "canary" { PodChoice::Canary } else { PodChoice::NotReady }
            });
            output.print(&client()?.pods(&daemon.name, choice)?)
        }
        Command::Diff(daemon) => {
            let diff = client()?.diff(&daemon.name)?;
            output.print_either(&diff, &json!({"diff": diff}))
        }
        Command::Crds => written_to_stdout(
            io::stdout()
                .write_all(Resource::ALL.map(Resource::definition).join("---\n").as_bytes()),
        ),
        Command::Wait(wait) => return wait.run(&client()?, output),
    }
    .map(|()| Verdict::Fine)
}

impl Wait {
    fn run(self, client: &Client, output: &mut Output) -> Result<Verdict, BadInput> {
        let mut tolerance = Tolerance::default();
        tolerance.percent = self
            .completion_percent
            .or(variable("NODE_COMPLETION_PCT")?)
            .unwrap_or(tolerance.percent);
        tolerance.nodes =
            self.completion_min.or(variable("NODE_COMPLETION_MIN")?).unwrap_or(tolerance.nodes);
        let minutes = variable("CHECK_TIMEOUT_MINUTES")?.unwrap_or(120);
        let timeout = self.timeout.unwrap_or(Duration::from_secs(60 * u64::from(minutes)));
        let bar = progress_bar("{bar:30} {pos}/{len} {wide_msg}");
        let mut last = None;
        let progress = client.wait(&self.daemon.name, (tolerance, timeout), |progress| {
            if last.replace(progress.clone()).as_ref() != Some(progress) {
                show(&bar, progress);
            }
        });
        bar.finish_and_clear();
        let progress = progress?;
        output.print(&progress)?;
        Ok(if progress.verdict == ebbtide_kube::rollouts::Verdict::Complete {
            Verdict::Fine
        } else {
            Verdict::Failed
        })
    }
}

/// Updates the progress bar. Without a terminal, as in a CI log, prints a line instead.
fn show(bar: &ProgressBar, progress: &Progress) {
    bar.set_length(progress.desired.into());
    bar.set_position(progress.updated.into());
    bar.set_message(progress.message.replace(char::is_control, " "));
    if !io::stderr().is_terminal() {
        complain(
            "waiting",
            &format_args!(
                "{} of {} nodes: {}",
                progress.updated, progress.desired, progress.message
            ),
        );
    }
}
