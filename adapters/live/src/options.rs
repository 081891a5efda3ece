//! The flags of `run`, and those that it shares with `agent`.

use std::path::PathBuf;
use std::time::Duration;

use ebbtide_engine::Span;
use ebbtide_formats::input::BadInput;
use ebbtide_kube::LeaseSettings;

/// `docs/reference/controller.md` describes each, as a flag.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProcessOptions {
    pub kubeconfig: Option<PathBuf>,
    pub journal: Option<PathBuf>,
    pub journal_bytes: u64,
    pub address: String,
    pub exposes_status: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    #[default]
    Aws,
    Gce,
    ClusterApi,
    Karpenter,
}

/// `docs/reference/gce.md` and `docs/reference/cluster-api.md` describe each, as a flag of `run`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProviderOptions {
    pub gce_project_and_zone: Option<(String, String)>,
    pub gce_token_file: Option<PathBuf>,
    pub gce_endpoint: Option<String>,
    pub clusterapi_kubeconfig: Option<PathBuf>,
}

/// `docs/reference/controller.md` describes each, as a flag of `run`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ControllerOptions {
    pub config: PathBuf,
    pub process: ProcessOptions,
    pub provider: Provider,
    pub aws_role: Option<String>,
    pub providers: ProviderOptions,
    /// Overrides the config's scan interval.
    pub scan_interval: Option<Span>,
    pub dry_run: bool,
    pub election: Option<LeaderElection>,
    /// The ConfigMap, as `NAME` or `NAMESPACE/NAME`.
    pub launch_record: Option<String>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LeaderElection {
    pub namespace: String,
    pub name: String,
    pub duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl LeaderElection {
    pub(crate) fn settings(&self) -> Result<LeaseSettings, BadInput> {
        let Self { namespace, name, duration, renew_deadline, retry_period } = self.clone();
        if !(retry_period < renew_deadline && renew_deadline < duration) {
            let rule = "must be longer than the retry period and shorter than the lease duration, or two leaders could overlap";
            return Err(BadInput::new("--leader-elect-renew-deadline", rule));
        }
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        // Pods of two namespaces may have one name.
        let identity = variable("POD_NAME").map(|pod| {
            variable("POD_NAMESPACE").map_or(pod.clone(), |space| format!("{space}/{pod}"))
        });
        let identity =
            identity.unwrap_or_else(|| format!("ebbtide-{:016x}", ebbtide_remote::random()));
        Ok(LeaseSettings { namespace, name, identity, duration, renew_deadline, retry_period })
    }
}
