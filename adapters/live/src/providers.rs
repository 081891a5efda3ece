//! The clouds that the controller can buy from.

use std::sync::Arc;

use ebbtide_aws::{Account, Aws};
use ebbtide_cloud::Cloud;
use ebbtide_input::BadInput;
use ebbtide_manifests::Settings;
use ebbtide_remote::{Fault, Permit, retry};

use crate::ControllerOptions;
use crate::poller::read_groups;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    #[default]
    Aws,
}

/// Fails unless every cloud group of `settings` is there.
pub(crate) async fn connect_cloud(
    options: &ControllerOptions,
    settings: &Settings,
    _api: &ebbtide_cluster::Api,
    permit: Permit,
) -> Result<Arc<dyn Cloud>, BadInput> {
    let failed = |fault: Fault| BadInput::new("the cloud", fault);
    let cloud: Arc<dyn Cloud> = match options.provider {
        Provider::Aws => {
            let account = Account::from_environment(options.aws_role.as_deref()).await;
            Arc::new(account.and_then(|account| Aws::new(account, permit)).map_err(failed)?)
        }
    };
    cloud.configure(settings);
    let (_, unknown) = retry(|| read_groups(&*cloud, settings)).await.map_err(failed)?;
    unknown
        .into_iter()
        .next()
        .map_or(Ok(cloud), |error| Err(error.within(options.config.display())))
}
