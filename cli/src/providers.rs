//! The flags of `run` that belong to GCE or to Cluster API.

use std::path::PathBuf;

use ebbtide_live::ProviderOptions;

#[derive(clap::Args)]
#[group(id = "providers")]
pub(crate) struct Arguments {
    /// The project of the groups that the config names without a project and zone
    #[arg(long, value_name = "ID", requires = "gce_zone")]
    gce_project: Option<String>,
    /// The zone of those groups
    #[arg(long, value_name = "ZONE", requires = "gce_project")]
    gce_zone: Option<String>,
    /// Call GCE with the bearer token in this file, which may be rotated
    #[arg(long, value_name = "FILE")]
    gce_token_file: Option<PathBuf>,
    /// Use this URL instead of the Compute Engine API's public address
    #[arg(long, value_name = "URL")]
    gce_endpoint: Option<String>,
    /// The management cluster, which holds the Machines [default: the same cluster]
    #[arg(long, value_name = "FILE")]
    clusterapi_kubeconfig: Option<PathBuf>,
}

impl Arguments {
    pub(crate) fn options(self) -> ProviderOptions {
        let mut options = ProviderOptions::default();
        options.gce_project_and_zone = self.gce_project.zip(self.gce_zone);
        options.gce_token_file = self.gce_token_file;
        options.gce_endpoint = self.gce_endpoint;
        options.clusterapi_kubeconfig = self.clusterapi_kubeconfig;
        options
    }
}
