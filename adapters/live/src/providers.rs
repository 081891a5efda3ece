//! The clouds in which the controller can launch machines.

use std::collections::BTreeSet;
use std::sync::Arc;

use ebbtide_cloud::aws::{Account, Aws};
use ebbtide_cloud::cluster_api::ClusterApi;
use ebbtide_cloud::gce::{Credentials, Gce};
use ebbtide_cloud::karpenter::Karpenter;
use ebbtide_cloud::{Cloud, NoCloud};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_formats::manifests::Settings;
use ebbtide_kube::Api;
use ebbtide_remote::{Effect, Fault, Permit, retry};

use crate::options::{ControllerOptions, Provider, ProviderOptions};
use crate::poller::{missing_groups, read_groups};

/// Refuses the groups that the provider cannot scale. A NodePool's group always has instance types.
pub(crate) fn adapt_settings(provider: Provider, settings: &mut Settings) -> Result<(), BadInput> {
    if provider == Provider::Karpenter {
        settings.allow_all_instance_types_by_default();
    }
    for group in &settings.config.groups {
        let has_cap = group.limits.is_some()
            || group.packing().is_some_and(|own| own.max_resources != Default::default());
        let cause = match (provider, group.has_instance_types()) {
            (Provider::Karpenter, false) => {
                "needs `policy: packing` under --cloud-provider karpenter"
            }
            (Provider::Karpenter, true) if !has_cap => {
                "needs max_nodes or max_resources, since the NodePool's own limit is 0 once it is handed over"
            }
            (Provider::Gce | Provider::ClusterApi, true) => {
                "has instance types, which only --cloud-provider aws and karpenter can launch"
            }
            _ => continue,
        };
        return Err(BadInput::new(format_args!("node group {}", quoted(&group.name)), cause));
    }
    Ok(())
}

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
        Provider::Karpenter => Arc::new(Karpenter::new(api.clone())),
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
