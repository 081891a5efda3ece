//! `ebbtide agent`: the engine on one node, listening to that machine's metadata server.

use std::sync::{Arc, Mutex};

use ebbtide_cloud::metadata::{Metadata, Options, Platform, Reading};
use ebbtide_engine::{AgentConfig, Event, NodeRef, NoticeConfig};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::{Api, ConfinedEvictions, Kind, Need, check_access};
use ebbtide_remote::{lock, retry};
use tokio::sync::watch;

use crate::announce::Announcer;
use crate::clients::{Clients, Role};
use crate::inbox::{Inbox, Message};
use crate::metrics::Metrics;
use crate::options::ProcessOptions;
use crate::process::Process;
use crate::runtime::{block_on, stop_signal};
use crate::slack::Slack;

/// A full node's pods must all hear of a notice within a second or two.
const WRITES_PER_SECOND: u32 = 500;

/// `docs/reference/node-agent.md` describes each, as a flag of `agent`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentOptions {
    pub process: ProcessOptions,
    pub platform: Platform,
    pub metadata: Options,
    /// Its `node` may be empty on GCE. Its `sources` and `reboots` are filled in.
    pub agent: AgentConfig,
    pub notices: NoticeConfig,
    /// A program and its arguments. Empty for no reboot.
    pub reboot_command: Vec<String>,
    pub slack_url: Option<String>,
}

impl AgentOptions {
    pub fn new(platform: Platform) -> Self {
        let (process, metadata, agent, notices, reboot_command, slack_url) = Default::default();
        Self { process, platform, metadata, agent, notices, reboot_command, slack_url }
    }
}

/// Blocks until SIGTERM or SIGINT. An error is one that a restart would not fix.
pub fn run_agent(options: &AgentOptions) -> Result<(), BadInput> {
    block_on(async {
        let mut stop = std::pin::pin!(stop_signal()?);
        let (process, clients, announcer, settings) = tokio::select! {
            prepared = prepare(options) => prepared?,
            () = &mut stop => return Ok(()),
        };
        let node =
            settings.config.agent.as_ref().map(|agent| agent.node.clone()).unwrap_or_default();
        let watches = vec![
            (Kind::NODE, format!("metadata.name={node}")),
            (Kind::POD, format!("spec.nodeName={node}")),
        ];
        process.host(watches, (clients, announcer), watch::channel(settings).1, stop).await;
        Ok(())
    })?
}

fn is_program(name: &str) -> bool {
    // With no PATH, the C library looks in these.
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    match name.contains('/') {
        true => std::path::Path::new(name).is_file(),
        false => std::env::split_paths(&path).any(|folder| folder.join(name).is_file()),
    }
}

async fn prepare(
    options: &AgentOptions,
) -> Result<(Process, Clients, Announcer, Settings), BadInput> {
    if let Some(program) = options.reboot_command.first().filter(|program| !is_program(program)) {
        return Err(BadInput::new(
            "--reboot-command",
            format_args!("there is no program {}", quoted(program)),
        ));
    }
    let of_metadata = |fault| BadInput::new("the metadata server", fault);
    let metadata = ebbtide_cloud::metadata::connect(options.platform, &options.metadata)
        .map_err(of_metadata)?;
    let mut agent = options.agent.clone();
    if agent.node.is_empty() {
        agent.node = retry(|| metadata.node_name()).await.map_err(of_metadata)?.into();
    }
    agent.sources = metadata.sources().iter().map(|&source| source.into()).collect();
    agent.reboots = !options.reboot_command.is_empty();
    let slack = options
        .slack_url
        .as_deref()
        .map(|url| Slack::new(url, &agent.node, metadata.clone()))
        .transpose()?;

    let mut process = Process::start(&options.process, true).await?;
    process.api = process.api.at_rate(process.permit.clone(), WRITES_PER_SECOND);
    let kinds = [Kind::NODE, Kind::POD];
    check_access(&process.api, &kinds, &[Need::to_watch(&kinds), Need::to_drain()].concat())
        .await?;
    let place = format!("--node {}", quoted(&agent.node));
    let found = process.api.find_node(&agent.node).await;
    let Some(node) = found.map_err(|fault| BadInput::new(&place, fault))? else {
        return Err(BadInput::new(
            place,
            "is no Node of this cluster; give the name that `kubectl get nodes` shows",
        ));
    };
    process.permit.grant();
    tokio::spawn(repair_exclusion(process.api.clone(), node.clone()));

    for source in metadata.sources() {
        tokio::spawn(listen_to(
            source,
            metadata.clone(),
            process.inbox.clone(),
            process.metrics.clone(),
        ));
    }
    let evictions = Arc::new(ConfinedEvictions::new(process.api.clone(), node));
    let role = Role::Agent { metadata, reboot_command: options.reboot_command.clone(), evictions };
    let clients = Clients { api: process.api.clone(), role };
    let announcer = Announcer::new(clients.clone(), slack, process.metrics.clone());
    let mut settings = Settings::default();
    (settings.config.agent, settings.config.notices) = (Some(agent), options.notices.clone());
    Ok((process, clients, announcer, settings))
}

/// An earlier agent may have stopped between writing its notices and writing the label.
async fn repair_exclusion(api: Api, node: NodeRef) {
    if let Err(fault) = api.reconcile_exclusion(&node).await {
        tracing::warn!("the node's load balancer exclusion label was not checked: {fault}");
    }
}

/// A failed poll sends no event, so the engine keeps the source's last notices.
async fn listen_to(
    source: &'static str,
    metadata: Arc<dyn Metadata>,
    inbox: Inbox,
    metrics: Arc<Metrics>,
) {
    let (latest, mut changes) = watch::channel(Vec::new());
    let (failing, was_failing) =
        (metrics.source_failing.with_label_values(&[source]), Mutex::new(false));
    let report = |Reading { result, .. }| {
        failing.set(result.is_err().into());
        match (&result, std::mem::replace(&mut *lock(&was_failing), result.is_err())) {
            (Err(fault), false) => {
                tracing::warn!(source, "notices are unknown until this source answers: {fault}")
            }
            (Ok(_), true) => tracing::info!(source, "the source answers again"),
            _ => {}
        }
        result.into_iter().for_each(|notices| drop(latest.send_replace(notices)));
    };
    let pass_on = async {
        while changes.changed().await.is_ok() {
            let notices = changes.borrow_and_update().clone();
            inbox.send(Message::Event(Event::Notices { source: source.into(), notices })).await;
        }
    };
    tokio::join!(metadata.follow(source, &report), pass_on);
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reboot_command_is_looked_for_without_being_run() {
        let found = ["/bin/sh", "sh", "/no/such/program", "no-such-program"].map(super::is_program);
        assert_eq!(found, [true, true, false, false]);
    }
}
