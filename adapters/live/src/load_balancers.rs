//! Tells the engine whether the cluster has load balancers, which a node must leave before it ends.

use std::time::Duration;

use ebbtide_engine::Event;
use ebbtide_kube::Api;
use ebbtide_remote::retry;

use crate::inbox::{Inbox, Message};

const POLL_INTERVAL: Duration = Duration::from_secs(60);

/// Returns once the first answer is in the inbox, so that no removal is decided without it.
pub(crate) async fn poll_load_balancers(api: Api, inbox: Inbox) {
    poll(&api, &inbox).await;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            poll(&api, &inbox).await;
        }
    });
}

async fn poll(api: &Api, inbox: &Inbox) {
    let are_in_use = retry(|| api.has_load_balancers()).await.unwrap_or_else(|fault| {
        tracing::warn!("Services cannot be listed, so removals wait for load balancers: {fault}");
        true
    });
    inbox.send(Message::Event(Event::LoadBalancers(are_in_use))).await;
}
