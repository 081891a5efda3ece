//! Starts the watches that rollouts need, once rollouts are enabled and Datadog's controller has stopped.

use std::time::Duration;

use ebbtide_formats::manifests::Settings;
use ebbtide_kube::{Api, Kind};
use tokio::sync::watch;

use crate::inbox::Inbox;

/// Datadog's controller leads by this Lease.
const DATADOG_LEASE: &str = "extendeddaemonset-lock";
const PAUSE: Duration = Duration::from_secs(2);

/// A cluster without the CRDs breaks these watches and no other. They recover once it has them.
pub(crate) async fn watch_daemons(api: Api, mut settings: watch::Receiver<Settings>, inbox: Inbox) {
    if settings.wait_for(|settings| settings.config.rollouts.enabled).await.is_err() {
        return;
    }
    let mut has_warned = false;
    loop {
        match api.lease_holder(DATADOG_LEASE).await {
            Ok(None) => break,
            Ok(Some(holder)) if !std::mem::replace(&mut has_warned, true) => tracing::warn!(
                "rollouts wait, since {holder:?} holds the Lease {DATADOG_LEASE}; stop Datadog's controller"
            ),
            Err(fault) if fault.status == Some(403) => {
                break tracing::warn!("it is not known whether Datadog's controller runs: {fault}");
            }
            Ok(Some(_)) | Err(_) => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
    for kind in Kind::OF_ROLLOUTS {
        tokio::spawn(ebbtide_kube::watch(api.clone(), kind, String::new(), inbox.0.clone()));
    }
}
