//! `run`: the controller's flags, with Escalator's names as aliases.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ebbtide_engine::Span;
use ebbtide_formats::input::{BadInput, parse_duration};
use ebbtide_live::{ControllerOptions, Ending, LeaderElection, Provider, run_controller};

use crate::{Verdict, process};

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "Example:\n  ebbtide run --config groups.yaml --kubeconfig ~/.kube/config --journal journal --dry-run"
)]
pub(crate) struct Arguments {
    /// The config with the node groups. A change to the file takes effect within seconds
    #[arg(long, visible_alias = "nodegroups", value_name = "FILE")]
    config: PathBuf,
    #[arg(long, value_name = "NAME", value_enum, default_value = "aws")]
    cloud_provider: Cloud,
    /// Assume this IAM role for calls to AWS
    #[arg(long, value_name = "ARN")]
    aws_assume_role_arn: Option<String>,
    /// Override the config's scan_interval
    #[arg(long, visible_alias = "scaninterval", value_name = "DURATION", value_parser = interval)]
    scan_interval: Option<Span>,
    /// Write nothing and take no Lease; compare decisions with the autoscaler that is running
    #[arg(long, visible_alias = "drymode", overrides_with = "no_dry_run")]
    dry_run: bool,
    #[arg(long, alias = "no-drymode", hide = true)]
    no_dry_run: bool,
    /// The ConfigMap that records which machines were launched [default: ebbtide-launches, in this
    /// pod's or kubeconfig context's namespace]
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    launch_record: Option<String>,
    #[command(flatten)]
    process: process::Arguments,
    #[command(flatten, next_help_heading = "Leader election")]
    lease: Lease,
    #[command(flatten, next_help_heading = "GCE and Cluster API")]
    providers: Box<crate::providers::Arguments>,
}

#[derive(clap::Args)]
struct Lease {
    /// Act only while holding a Lease
    #[arg(long, overrides_with = "no_leader_elect")]
    leader_elect: bool,
    #[arg(long, hide = true)]
    no_leader_elect: bool,
    /// A standby takes a Lease that has not been renewed for this long
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// The leader stops if it has not renewed the Lease for this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// The time between attempts to acquire or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    leader_elect_config_namespace: String,
    /// The Lease's name. The default is Escalator's, so that the two never act at once
    #[arg(long, value_name = "NAME", default_value = "escalator-leader-elect")]
    leader_elect_config_name: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cloud {
    Aws,
    Gce,
    Clusterapi,
    Karpenter,
}

const DAY_MS: i64 = 86_400_000;

fn period(text: &str) -> Result<Duration, &'static str> {
    let millis = parse_duration(text).filter(|millis| (1..=DAY_MS).contains(millis));
    millis
        .map(|millis| Duration::from_millis(millis.unsigned_abs()))
        .ok_or("expected a duration such as 15s, of a day at most")
}

fn interval(text: &str) -> Result<Span, &'static str> {
    let millis = parse_duration(text).filter(|&millis| millis >= 1000);
    millis.map(Span::from_millis).ok_or("expected a duration such as 60s, of at least 1s")
}

/// Escalator has no subcommands, so its command line is taken to mean `run`.
pub(crate) fn with_implied_subcommand(mut words: Vec<OsString>) -> Vec<OsString> {
    let starts =
        |word: &OsString, prefix: &str| word.as_encoded_bytes().starts_with(prefix.as_bytes());
    let names_groups = words.iter().any(|word| starts(word, "--nodegroups"));
    if names_groups
        && words.get(1).is_some_and(|word| starts(word, "-"))
        && !words.contains(&"run".into())
    {
        words.insert(1, "run".into());
    }
    words
}

pub(crate) fn run(arguments: Arguments) -> Result<Verdict, BadInput> {
    arguments.process.start_logging();
    Ok(match run_controller(&arguments.options())? {
        Ending::Stopped => Verdict::Fine,
        _ => Verdict::Failed,
    })
}

impl Arguments {
    fn options(self) -> ControllerOptions {
        let mut options = ControllerOptions::default();
        let lease = self.lease;
        options.config = self.config;
        options.provider = match self.cloud_provider {
            Cloud::Aws => Provider::Aws,
            Cloud::Gce => Provider::Gce,
            Cloud::Clusterapi => Provider::ClusterApi,
            Cloud::Karpenter => Provider::Karpenter,
        };
        options.providers = self.providers.options();
        // Templated manifests may pass an empty role.
        options.aws_role = self.aws_assume_role_arn.filter(|role| !role.is_empty());
        options.process = self.process.options(":8080", 1 << 30);
        options.scan_interval = self.scan_interval;
        options.dry_run = self.dry_run;
        options.launch_record = self.launch_record;
        options.election = lease.leader_elect.then(|| {
            let mut election = LeaderElection::default();
            election.namespace = lease.leader_elect_config_namespace;
            election.name = lease.leader_elect_config_name;
            election.duration = lease.leader_elect_lease_duration;
            election.renew_deadline = lease.leader_elect_renew_deadline;
            election.retry_period = lease.leader_elect_retry_period;
            election
        });
        options
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn options(line: &str) -> ControllerOptions {
        let words = with_implied_subcommand(line.split(' ').map(OsString::from).collect());
        match crate::Arguments::try_parse_from(words).unwrap().command {
            crate::Command::Run(arguments) => arguments.options(),
            _ => panic!("not run"),
        }
    }

    #[test]
    fn escalators_command_line_means_run_with_escalators_defaults() {
        let read = options("./main --nodegroups g.yaml --leader-elect -v 5 --logfmt ascii");
        assert_eq!(
            (read.config.to_str(), &*read.process.address, read.dry_run),
            (Some("g.yaml"), ":8080", false)
        );
        let lease = read.election.unwrap();
        assert_eq!((&*lease.namespace, &*lease.name), ("kube-system", "escalator-leader-elect"));
        let periods = [lease.duration, lease.renew_deadline, lease.retry_period];
        assert_eq!(periods.map(|period| period.as_secs()), [15, 10, 2]);
    }

    #[test]
    fn the_last_of_a_switch_and_its_opposite_wins() {
        let read = options(
            "./main --nodegroups=g --scaninterval=30s --no-drymode --drymode --leader-elect --no-leader-elect",
        );
        assert_eq!((read.scan_interval, read.dry_run), (Some(Span::from_secs(30)), true));
        assert!(read.election.is_none());
        assert!(!options("ebbtide run --config g --dry-run --no-drymode").dry_run);
    }
}
