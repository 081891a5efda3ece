//! The Node of a machine whose termination the cloud has accepted.
//!
//! Kubernetes deletes a node's pods within a minute of its Node. A lifecycle hook can begin minutes
//! later, and the agent that completes it is one of those pods. So the Node stays while its machine
//! runs, with a taint that any later leader can find.

use std::sync::Arc;
use std::time::Duration;

use ebbtide_cloud::Cloud;
use ebbtide_engine::NodeRef;
use ebbtide_engine::host::TERMINATING;
use ebbtide_engine::model::{FORCED_TAINT, Taint, TaintEffect};
use ebbtide_kube::Api;
use ebbtide_remote::{Effect, Fault, retry};

use crate::inbox::Inbox;

const INTERVAL: Duration = Duration::from_secs(5);

/// If the cloud refuses to say, the Node goes, since it would otherwise stay for ever.
async fn is_needed(cloud: &dyn Cloud, node: &NodeRef) -> Result<bool, Fault> {
    match cloud.is_kept_running(&node.provider_id).await {
        Err(fault) if fault.effect == Effect::Refused => Ok(false),
        answer => answer,
    }
}

/// Deletes the Node, or taints it to be deleted later.
pub(crate) async fn release_node(
    api: &Api,
    cloud: &dyn Cloud,
    node: &NodeRef,
) -> Result<(), Fault> {
    if retry(|| is_needed(cloud, node)).await == Ok(false) {
        return api.delete_node(node).await;
    }
    let taint = Taint {
        key: FORCED_TAINT.into(),
        value: TERMINATING.into(),
        effect: TaintEffect::NoSchedule,
    };
    api.replace_taint(node, FORCED_TAINT, Some(&taint)).await?;
    tracing::info!(node = &*node.name, "the Node stays until the cloud shuts its machine down");
    Ok(())
}

/// Deletes the Nodes that [`release_node`] has tainted, as their machines shut down.
pub(crate) async fn delete_terminated_nodes(api: Api, cloud: Arc<dyn Cloud>, inbox: Inbox) {
    while let Some(nodes) = inbox.ask(|state| state.host.terminating_nodes()).await {
        for node in nodes {
            let result = match is_needed(&*cloud, &node).await {
                Ok(false) => api.delete_node(&node).await,
                kept => kept.map(drop),
            };
            if let Err(fault) = result {
                tracing::warn!(
                    node = &*node.name,
                    "its machine is terminating, but the Node stays: {fault}"
                );
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
