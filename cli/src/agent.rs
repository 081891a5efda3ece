//! `agent`: the node agent's flags, with those of Google's termination handler as aliases.

use ebbtide_engine::model::{Name, Taint, TaintEffect};
use ebbtide_engine::{NodeMark, Span};
use ebbtide_formats::input::{BadInput, parse_duration};
use ebbtide_live::{AgentOptions, Platform, run_agent};

use crate::{Verdict, process};

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    after_help = "If SLACK_WEBHOOK_URL is set, each notice that starts a drain is posted there.\n\n\
                  Example:\n  ebbtide agent --node \"$NODE_NAME\" --cloud-provider aws --journal /var/lib/ebbtide"
)]
pub(crate) struct Arguments {
    /// The name of this machine's Node [default on GCE: its host name]
    #[arg(long, value_name = "NAME", value_parser = node_name, required_if_eq_any([("cloud_provider", "aws"), ("cloud_provider", "azure")]))]
    node: Option<String>,
    #[arg(long, value_name = "NAME", value_enum)]
    cloud_provider: Cloud,
    #[command(flatten)]
    process: process::Arguments,
    /// The taint for an interrupted node [default: ebbtide.io/impending-termination::NoSchedule]
    #[arg(long, value_name = "KEY:VALUE:EFFECT", value_parser = taint)]
    taint: Option<MaybeEmpty<Taint>>,
    /// Set this annotation to `true` instead of tainting the node
    #[arg(long, value_name = "KEY", value_parser = annotation)]
    annotation: Option<MaybeEmpty<Name>>,
    /// Leave these pods running
    #[arg(long, value_name = "NAME:NAMESPACE,...", value_delimiter = ',', value_parser = pod)]
    exclude_pods: Vec<MaybeEmpty<Name>>,
    /// Time reserved for system and daemon pods, up to half of the time left [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    system_pod_grace_period: Option<Span>,
    /// Taint and drain the node this long before scheduled maintenance [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    lead_time: Option<Span>,
    /// Untaint the node once a rebalance recommendation is this old [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = span)]
    advice_lifetime: Option<Span>,
    /// On a rebalance recommendation, also evict the pods that allow it
    #[arg(long)]
    drain_on_advice: bool,
    /// Treat Azure's Freeze events as maintenance
    #[arg(long)]
    drain_on_freeze: bool,
    /// Run this command, without a shell, after a drain for maintenance [default: no reboot]
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    reboot_command: Option<MaybeEmpty<Vec<String>>>,
    #[command(flatten, next_help_heading = "Notice sources")]
    sources: Sources,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    in_cluster: Option<bool>,
    #[arg(long, hide = true)]
    logtostderr: bool,
}

#[derive(clap::Args)]
struct Sources {
    /// Use this URL instead of the metadata server's default address
    #[arg(long, value_name = "URL")]
    metadata_url: Option<String>,
    /// GCE: how long a machine keeps running after a preemption notice [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    preemption_notice: Option<Span>,
    /// GCE: how long a machine keeps running after a maintenance notice [default: 60s, or 1h with
    /// accelerators]
    #[arg(long, visible_alias = "regular-vm-timeout", value_name = "DURATION", value_parser = period)]
    maintenance_notice: Option<Span>,
    /// AWS: the lifecycle hook's heartbeat time-out [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    lifecycle_timeout: Option<Span>,
    /// AWS: the hook to complete, if the group has several
    #[arg(long, value_name = "NAME")]
    aws_lifecycle_hook: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cloud {
    Aws,
    Gce,
    Azure,
}

/// A flag's value, or `None` if it is empty, as templated manifests often leave it.
#[derive(Clone)]
struct MaybeEmpty<T>(Option<T>);

type Parsed<T> = Result<MaybeEmpty<T>, &'static str>;

fn maybe_empty<T>(
    text: &str,
    expected: &'static str,
    read: impl FnOnce(&str) -> Option<T>,
) -> Parsed<T> {
    match text.trim() {
        "" => Ok(MaybeEmpty(None)),
        text => read(text).map(|value| MaybeEmpty(Some(value))).ok_or(expected),
    }
}

fn is_name(text: &str, also: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c) || also.contains(c))
}

fn is_key(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.ends_with(char::is_alphanumeric)
        && is_name(text, "/_")
}

fn node_name(text: &str) -> Result<String, &'static str> {
    (!text.is_empty() && is_name(text, ""))
        .then(|| text.to_owned())
        .ok_or("expected the name of a Node")
}

fn taint(text: &str) -> Parsed<Taint> {
    maybe_empty(
        text,
        "expected KEY:VALUE:EFFECT, with the effect NoSchedule, PreferNoSchedule or NoExecute",
        |text| {
            let (rest, effect) = text.rsplit_once(':')?;
            let (key, value) = rest.split_once([':', '=']).unwrap_or((rest, ""));
            let effects =
                [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute];
            let effect = effects.into_iter().find(|known| format!("{known:?}") == effect)?;
            (is_key(key) && is_name(value, "_")).then(|| Taint {
                key: key.into(),
                value: value.into(),
                effect,
            })
        },
    )
}

fn annotation(text: &str) -> Parsed<Name> {
    maybe_empty(text, "expected an annotation's key, such as example.com/terminating", |key| {
        is_key(key).then(|| key.into())
    })
}

fn pod(text: &str) -> Parsed<Name> {
    maybe_empty(text, "expected NAME:NAMESPACE", |text| {
        let (name, namespace) =
            text.split_once(':').filter(|(name, namespace)| is_key(name) && is_key(namespace))?;
        Some(format!("{namespace}/{name}").into())
    })
}

fn command(text: &str) -> Parsed<Vec<String>> {
    maybe_empty(text, "expected a program and its arguments, with every quote closed", shlex::split)
}

fn span(text: &str) -> Result<Span, &'static str> {
    parse_duration(text)
        .filter(|&millis| millis >= 0)
        .map(Span::from_millis)
        .ok_or("expected a duration such as 30s")
}

fn period(text: &str) -> Result<Span, &'static str> {
    span(text)
        .ok()
        .filter(|&span| span > Span::ZERO)
        .ok_or("expected a duration such as 30s, longer than 0")
}

pub(crate) fn run(arguments: Arguments) -> Result<Verdict, BadInput> {
    // Huge pages would add 8 MB on every node. Where this fails, that is all the harm.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    arguments.process.start_logging();
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    run_agent(&arguments.options(variable)?).map(|()| Verdict::Fine)
}

impl Arguments {
    fn options(self, variable: impl Fn(&str) -> Option<String>) -> Result<AgentOptions, BadInput> {
        let mut options = AgentOptions::new(match self.cloud_provider {
            Cloud::Aws => Platform::Aws,
            Cloud::Gce => Platform::Gce,
            Cloud::Azure => Platform::Azure,
        });
        if self.in_cluster == Some(false) && self.process.kubeconfig.is_none() {
            return Err(BadInput::new("--in-cluster=false", "needs --kubeconfig FILE"));
        }
        // The agent uses the node's network, where port 8080 is often taken.
        options.process = self.process.options(":9732", 16 << 20);
        options.reboot_command = self.reboot_command.and_then(|words| words.0).unwrap_or_default();
        if options.platform == Platform::Azure && !options.reboot_command.is_empty() {
            return Err(BadInput::new(
                "--reboot-command",
                "clears no event on Azure, which restarts the VM itself; leave it out",
            ));
        }
        options.slack_url = variable("SLACK_WEBHOOK_URL");

        let agent = &mut options.agent;
        agent.node = self.node.unwrap_or_default().into();
        agent.mark =
            match (self.taint.and_then(|taint| taint.0), self.annotation.and_then(|key| key.0)) {
                (Some(_), Some(_)) => {
                    return Err(BadInput::new(
                        "--annotation",
                        "cannot be combined with --taint; give only one of them",
                    ));
                }
                (Some(taint), None) => NodeMark::Taint(taint),
                (None, key) => key.map(NodeMark::Annotation).unwrap_or_default(),
            };
        let own_pod = variable("POD_NAMESPACE")
            .zip(variable("POD_NAME"))
            .map(|(namespace, name)| format!("{namespace}/{name}").into());
        agent.spared =
            self.exclude_pods.into_iter().filter_map(|pod| pod.0).chain(own_pod).collect();

        let notices = &mut options.notices;
        notices.system_grace = self.system_pod_grace_period.unwrap_or(notices.system_grace);
        notices.lead_time = self.lead_time.unwrap_or(notices.lead_time);
        notices.advice_lifetime = self.advice_lifetime.unwrap_or(notices.advice_lifetime);
        notices.drain_on_advice = self.drain_on_advice;
        notices.drain_on_freeze = self.drain_on_freeze;

        let metadata = &mut options.metadata;
        let sources = self.sources;
        metadata.url = sources.metadata_url;
        metadata.preemption_notice =
            sources.preemption_notice.unwrap_or(metadata.preemption_notice);
        metadata.maintenance_notice = sources.maintenance_notice;
        metadata.lifecycle_timeout =
            sources.lifecycle_timeout.unwrap_or(metadata.lifecycle_timeout);
        metadata.lifecycle_hook = sources.aws_lifecycle_hook.filter(|name| !name.is_empty());
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn options(flags: &str) -> Result<AgentOptions, String> {
        read(&format!("ebbtide agent --cloud-provider gce {flags}"))
    }

    fn read(line: &str) -> Result<AgentOptions, String> {
        match crate::Arguments::try_parse_from(line.split_whitespace())
            .map_err(|error| error.to_string())?
            .command
        {
            crate::Command::Agent(arguments) => {
                arguments.options(|_| None).map_err(|error| error.to_string())
            }
            _ => panic!("not agent"),
        }
    }

    #[test]
    fn googles_flags_are_understood() {
        let read = options(
            "--logtostderr --in-cluster=true --taint=cloud.google.com/impending-node-termination::NoSchedule
             --annotation= --regular-vm-timeout=90m --system-pod-grace-period=14s",
        )
        .unwrap();
        let NodeMark::Taint(taint) = read.agent.mark else { panic!("no taint") };
        assert_eq!(
            (&*taint.key, &*taint.value),
            ("cloud.google.com/impending-node-termination", "")
        );
        assert_eq!(
            [read.metadata.maintenance_notice.unwrap(), read.notices.system_grace],
            [5400, 14].map(Span::from_secs)
        );
        assert!(read.reboot_command.is_empty());
    }

    #[test]
    fn excluded_pods_may_be_none_or_share_a_name() {
        assert!(options("--exclude-pods=").unwrap().agent.spared.is_empty());
        assert_eq!(
            options("--exclude-pods=dns:a,dns:b").unwrap().agent.spared,
            ["a/dns", "b/dns"].map(Name::from)
        );
    }

    #[test]
    fn azure_takes_no_reboot_command() {
        let line = "ebbtide agent --cloud-provider azure --node n --reboot-command true";
        assert!(read(line).unwrap_err().contains("clears no event on Azure"));
    }

    #[test]
    fn an_invalid_taint_annotation_or_node_name_is_rejected() {
        for flags in [
            "--taint=a::Never",
            "--taint=:x:NoSchedule",
            "--taint=a::NoSchedule --annotation=b",
            "--node=a,b=c",
        ] {
            assert!(options(flags).is_err(), "{flags}");
        }
    }
}
