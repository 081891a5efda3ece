//! The calls to the cluster and the machine that execute each request. `cloud_queue` has those that
//! write to a cloud group.

use std::process::Stdio;
use std::sync::Arc;

use ebbtide_cloud::Cloud;
use ebbtide_cloud::metadata::Metadata;
use ebbtide_engine::{Action, Decision};
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::{Api, ConfinedEvictions, Daemons};
use ebbtide_remote::Fault;
use tokio::sync::watch;

use crate::launch_record::LaunchRecord;

#[derive(Clone)]
pub(crate) struct Clients {
    pub api: Api,
    pub role: Role,
}

#[derive(Clone)]
pub(crate) enum Role {
    Controller {
        cloud: Arc<dyn Cloud>,
        settings: watch::Receiver<Settings>,
        daemons: Daemons,
        launches: Arc<LaunchRecord>,
    },
    Agent {
        metadata: Arc<dyn Metadata>,
        reboot_command: Vec<String>,
        evictions: Arc<ConfinedEvictions>,
    },
}

impl Clients {
    pub(crate) fn is_agent(&self) -> bool {
        matches!(self.role, Role::Agent { .. })
    }

    pub(crate) async fn execute(&self, request: &Decision) -> Result<(), Fault> {
        let api = &self.api;
        let is_a_rollouts = request.is_for_a_rollout();
        match (&request.action, &self.role) {
            (Action::CreatePod(pod), Role::Controller { daemons, .. }) => {
                daemons.create_pod(pod).await
            }
            (Action::Write(write), Role::Controller { daemons, .. }) => daemons.write(write).await,
            (Action::DeletePod(pod), Role::Controller { daemons, .. }) if is_a_rollouts => {
                daemons.delete_pod(pod).await
            }
            (Action::Taint(node, taint) | Action::Drain(node, Some(taint)), _) => {
                api.replace_taint(node, &taint.key, Some(taint)).await
            }
            (Action::Drain(_, None), _) => Ok(()),
            (Action::Untaint(node, key), _) => api.replace_taint(node, key, None).await,
            (Action::ExcludeFromLoadBalancers(node), _) => {
                api.exclude_from_load_balancers(node).await
            }
            (Action::IncludeInLoadBalancers(node), _) => api.reconcile_exclusion(node).await,
            (Action::Evict(pod), Role::Agent { evictions, .. }) => evictions.evict(pod).await,
            (Action::Evict(pod), _) => api.evict(pod).await,
            (Action::DeletePod(pod), _) => api.delete_pod(pod).await,
            (Action::Nominate(nomination), _) => api.nominate(nomination).await,
            (Action::Announce { node, notices, flag }, _) => {
                api.announce(node, notices, flag.as_ref()).await
            }
            (Action::Approve { source, id, .. }, Role::Agent { metadata, .. }) => {
                metadata.approve(source, id).await
            }
            (Action::Reboot(_), Role::Agent { reboot_command, .. }) => {
                run_command(reboot_command).await
            }
            (other, _) => Err(Fault::refused(format_args!("this process cannot {}", other.code()))),
        }
    }
}

/// Runs the program directly, without a shell.
async fn run_command(words: &[String]) -> Result<(), Fault> {
    let (program, arguments) =
        words.split_first().ok_or_else(|| Fault::refused("no command is set"))?;
    let output =
        tokio::process::Command::new(program).args(arguments).stdin(Stdio::null()).output().await;
    let output = output
        .map_err(|error| Fault::refused(format_args!("{program:?} cannot be run: {error}")))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| Fault::refused(format_args!("{program:?}: {}: {complaint}", output.status)))
}
