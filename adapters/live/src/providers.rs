//! The clouds in which the controller can launch machines.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_cloud::aws::{Account, Aws};
use ebbtide_cloud::cluster_api::ClusterApi;
use ebbtide_cloud::gce::{Credentials, Gce};
use ebbtide_cloud::{Cloud, NoCloud};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::Api;
use ebbtide_remote::{Effect, Fault, Permit, retry};

use crate::options::{ControllerOptions, Provider, ProviderOptions};
use crate::poller::{missing_groups, read_groups};

/// Fails if `settings` name cloud groups and none of them can be scaled.
pub(crate) async fn connect_cloud(
    options: &ControllerOptions,
    settings: &Settings,
    api: &Api,
    permit: Permit,
) -> Result<Arc<dyn Cloud>, BadInput> {
    let failed = |fault: Fault| BadInput::new("the cloud", fault);
    let cloud: Arc<dyn Cloud> = match options.provider {
        _ if settings.rolls_out_alone() => Arc::new(NoCloud),
        Provider::Aws => {
            let account = Account::from_environment(options.aws_role.as_deref()).await;
            Arc::new(account.and_then(|account| Aws::new(account, permit)).map_err(failed)?)
        }
        Provider::Gce => Arc::new(gce(&options.providers, permit).map_err(failed)?),
        Provider::ClusterApi => {
            Arc::new(ClusterApi::new(match &options.providers.clusterapi_kubeconfig {
                Some(path) => Api::new(Some(path), permit).await?,
                None => api.clone(),
            }))
        }
    };
    cloud.configure(settings);
    let none_failed = BTreeSet::new();
    let reading = retry(|| read_groups(&*cloud, settings, &none_failed)).await;
    let reading = reading.map_err(|fault| match fault.status {
        None if fault.effect != Effect::Refused => failed(
            fault.with_advice("check that this address can be reached from here, and any proxy"),
        ),
        _ => failed(fault),
    })?;
    // The poller raises the alarm for the other groups.
    if reading.groups.iter().any(|group| group.unusable.is_none()) || !reading.unreadable.is_empty()
    {
        return Ok(cloud);
    }
    let unusable = reading.groups.iter().filter_map(|group| {
        let place = format!("cloud group {}", quoted(&group.report.name));
        Some(BadInput::new(place, group.unusable.as_ref()?))
    });
    let complaint = missing_groups(&*cloud, settings, &reading).into_iter().chain(unusable).next();
    complaint.map_or(Ok(cloud), |error| Err(error.within(options.config.display())))
}

fn gce(options: &ProviderOptions, permit: Permit) -> Result<Gce, Fault> {
    let credentials = match &options.gce_token_file {
        Some(path) => Credentials::from_file(path),
        None => Credentials::from_environment()?,
    };
    let gce = Gce::new(options.gce_endpoint.as_deref(), credentials, permit)?;
    match &options.gce_project_and_zone {
        Some((project, zone)) => gce.with_bare_names_in(project, zone),
        None => Ok(gce),
    }
}
