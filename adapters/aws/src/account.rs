//! Who calls AWS, and where.

use std::time::{Duration, SystemTime};

use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use ebbtide_remote::{Effect, Fault, causes};
use tokio::sync::Mutex;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Account {
    pub(crate) region: String,
    pub(crate) auto_scaling_url: String,
    pub(crate) ec2_url: String,
    provider: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

impl Account {
    /// As the AWS command line would find it. With a `role`, that is assumed.
    pub async fn from_environment(role: Option<&str>) -> Result<Self, Fault> {
        Self::load(aws_config::defaults(BehaviorVersion::latest()), role).await
    }

    /// As [`Self::from_environment`], in `region` unless a variable names another.
    pub async fn with_default_region(region: &str) -> Result<Self, Fault> {
        let named = |variable| std::env::var(variable).ok().filter(|region| !region.is_empty());
        let chosen = named("AWS_REGION").or_else(|| named("AWS_DEFAULT_REGION"));
        let region = Region::new(chosen.unwrap_or_else(|| region.to_owned()));
        Self::load(aws_config::defaults(BehaviorVersion::latest()).region(region), None).await
    }

    async fn load(loader: ConfigLoader, role: Option<&str>) -> Result<Self, Fault> {
        let tls = Provider::Rustls(CryptoMode::Ring);
        let client = aws_smithy_http_client::Builder::new().tls_provider(tls).build_https();
        let sdk = loader.http_client(client).load().await;
        let (Some(region), Some(own)) = (sdk.region(), sdk.credentials_provider()) else {
            return Err(Fault::refused("no AWS region is set; set AWS_REGION"));
        };
        let provider = match role {
            None => own,
            Some(role) => {
                // Escalator's name, which trust policies may insist on.
                let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                let session = format!("atlassian-escalator-{}", since_epoch.as_nanos());
                let assumed = AssumeRoleProvider::builder(role).session_name(session);
                SharedCredentialsProvider::new(assumed.configure(&sdk).build().await)
            }
        };
        let url = |host, variable| {
            let chosen = std::env::var(variable).ok().filter(|url| !url.is_empty());
            let chosen = chosen.or(sdk.endpoint_url().map(str::to_owned));
            chosen.unwrap_or_else(|| public_url(host, region.as_ref()))
        };
        Ok(Self {
            region: region.to_string(),
            auto_scaling_url: url("autoscaling", "AWS_ENDPOINT_URL_AUTO_SCALING"),
            ec2_url: url("ec2", "AWS_ENDPOINT_URL_EC2"),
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

    /// AWS has refused them, and their source may have newer ones.
    pub(crate) async fn forget_credentials(&self) {
        *self.cached.lock().await = None;
    }
}

fn public_url(host: &str, region: &str) -> String {
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("https://{host}.{region}.amazonaws.com{country}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_address_follows_the_region() {
        assert_eq!(super::public_url("ec2", "eu-west-1"), "https://ec2.eu-west-1.amazonaws.com");
        assert_eq!(
            super::public_url("autoscaling", "cn-north-1"),
            "https://autoscaling.cn-north-1.amazonaws.com.cn"
        );
    }
}
