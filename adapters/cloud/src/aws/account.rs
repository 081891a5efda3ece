//! The AWS credentials, region and endpoints.

use std::time::{Duration, SystemTime};

use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use ebbtide_remote::{Effect, Fault, causes};
use tokio::sync::Mutex;

use crate::aws::proxy::sdk_client;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(20);
/// By the start of a region's name, the domain of each partition that is not `amazonaws.com`.
const DOMAINS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov"),
];

pub struct Account {
    pub(crate) region: String,
    pub(crate) auto_scaling_url: String,
    pub(crate) ec2_url: String,
    pub(crate) pricing_url: String,
    provider: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

impl Account {
    /// Finds the account as the AWS command line would, and assumes `role` if one is given.
    pub async fn from_environment(role: Option<&str>) -> Result<Self, Fault> {
        Self::load(aws_config::defaults(BehaviorVersion::latest()), role).await
    }

    /// As [`Self::from_environment`], in `region` unless a variable names another.
    pub async fn with_default_region(region: &str) -> Result<Self, Fault> {
        let named = |variable| std::env::var(variable).ok().filter(|region| !region.is_empty());
        let chosen = named("AWS_REGION").or_else(|| named("AWS_DEFAULT_REGION"));
        Self::in_region(chosen.as_deref().unwrap_or(region)).await
    }

    /// As [`Self::from_environment`], in `region` whatever the variables say.
    pub async fn in_region(region: &str) -> Result<Self, Fault> {
        let region = Region::new(region.to_owned());
        Self::load(aws_config::defaults(BehaviorVersion::latest()).region(region), None).await
    }

    async fn load(loader: ConfigLoader, role: Option<&str>) -> Result<Self, Fault> {
        let sdk = loader.http_client(sdk_client()).load().await;
        let (Some(region), Some(own)) = (sdk.region(), sdk.credentials_provider()) else {
            return Err(Fault::refused("no AWS region is set; set AWS_REGION"));
        };
        let provider = match role {
            None => own,
            Some(role) => {
                // The session has Escalator's name, which trust policies may require.
                let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                let session = format!("atlassian-escalator-{}", since_epoch.as_nanos());
                let assumed = AssumeRoleProvider::builder(role).session_name(session);
                SharedCredentialsProvider::new(assumed.configure(&sdk).build().await)
            }
        };
        let url = |host, region: &str, variable| {
            let chosen = std::env::var(variable).ok().filter(|url| !url.is_empty());
            let chosen = chosen.or(sdk.endpoint_url().map(str::to_owned));
            chosen.unwrap_or_else(|| public_url(host, region))
        };
        Ok(Self {
            region: region.to_string(),
            auto_scaling_url: url("autoscaling", region.as_ref(), "AWS_ENDPOINT_URL_AUTO_SCALING"),
            ec2_url: url("ec2", region.as_ref(), "AWS_ENDPOINT_URL_EC2"),
            pricing_url: url(
                "api.pricing",
                pricing_region(region.as_ref()),
                "AWS_ENDPOINT_URL_PRICING",
            ),
            provider,
            cached: Mutex::default(),
        })
    }

    /// Reads nothing from the environment.
    pub fn at(url: &str, region: &str, key_id: &str, secret: &str) -> Self {
        let credentials = Credentials::new(key_id, secret, None, None, "given");
        Self {
            region: region.to_owned(),
            auto_scaling_url: url.to_owned(),
            ec2_url: url.to_owned(),
            pricing_url: url.to_owned(),
            provider: SharedCredentialsProvider::new(credentials),
            cached: Mutex::default(),
        }
    }

    pub(crate) async fn credentials(&self) -> Result<Credentials, Fault> {
        let mut cached = self.cached.lock().await;
        let lasts = |credentials: &Credentials| {
            credentials.expiry().is_none_or(|end| SystemTime::now() + RENEW_BEFORE_EXPIRY < end)
        };
        if let Some(credentials) = cached.clone().filter(lasts) {
            return Ok(credentials);
        }
        let fetched =
            tokio::time::timeout(CREDENTIALS_TIMEOUT, self.provider.provide_credentials());
        let cause = match fetched.await {
            Ok(Ok(credentials)) => return Ok(cached.insert(credentials).clone()),
            Ok(Err(error)) => causes(&error),
            Err(_) => "timed out".to_owned(),
        };
        Err(Fault::new(Effect::Deferred, format_args!("no AWS credentials: {cause}")).with_advice(
            "give the pod a role, or set AWS_PROFILE or AWS_ACCESS_KEY_ID, and check any role to assume",
        ))
    }

    /// Drops credentials that AWS has refused, since their source may have newer ones.
    pub(crate) async fn forget_credentials(&self) {
        *self.cached.lock().await = None;
    }
}

/// One region of a partition has the price list of all its regions.
pub(crate) fn pricing_region(region: &str) -> &'static str {
    if region.starts_with("cn-") { "cn-northwest-1" } else { "us-east-1" }
}

fn public_url(host: &str, region: &str) -> String {
    let partition = DOMAINS.iter().find(|(prefix, _)| region.starts_with(prefix));
    let domain = partition.map_or("amazonaws.com", |(_, domain)| domain);
    format!("https://{host}.{region}.{domain}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_address_is_in_the_regions_partition() {
        for host in [
            "ec2.eu-west-1.amazonaws.com",
            "ec2.us-gov-west-1.amazonaws.com",
            "autoscaling.cn-north-1.amazonaws.com.cn",
            "autoscaling.eusc-de-east-1.amazonaws.eu",
            "ec2.us-iso-east-1.c2s.ic.gov",
            "ec2.us-isob-east-1.sc2s.sgov.gov",
            "ec2.eu-isoe-west-1.cloud.adc-e.uk",
            "ec2.us-isof-south-1.csp.hci.ic.gov",
        ] {
            let parts = Vec::from_iter(host.split('.'));
            assert_eq!(super::public_url(parts[0], parts[1]), format!("https://{host}"));
        }
    }
}
