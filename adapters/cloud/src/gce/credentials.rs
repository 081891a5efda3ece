//! Where the bearer token comes from.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_formats::input::{MAX_SETTINGS_BYTES, read_text};
use ebbtide_remote::{Effect, Fault, causes, http_client};
use gcp_auth::TokenProvider;
use reqwest::{Client, Url};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, timeout};

use crate::gce::credential_file::{self, Grant, SCOPE, TIMEOUT};

const TOKEN_PATH: &str = "/computeMetadata/v1/instance/service-accounts/default/token";
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);

pub struct Credentials(Source);

enum Source {
    Given(String),
    File(PathBuf),
    CredentialFile(PathBuf, Cached),
    Metadata(Box<MetadataServer>, Cached),
    /// Google's usual search, made when the first token is needed.
    Default(OnceCell<Arc<dyn TokenProvider>>),
}

/// `gcp_auth` knows only the public address of the metadata server.
struct MetadataServer {
    url: Url,
    client: Client,
}

/// A token, with the time to renew it.
#[derive(Default)]
struct Cached(Mutex<Option<(String, Instant)>>);

impl Credentials {
    /// `CLOUDSDK_AUTH_ACCESS_TOKEN`, the file in `GOOGLE_APPLICATION_CREDENTIALS`, the server at
    /// `GCE_METADATA_HOST`, or else Google's usual search. Nothing is sent yet.
    pub fn from_environment() -> Result<Self, Fault> {
        Self::from_variables(|name| std::env::var_os(name).map(|v| v.to_string_lossy().into()))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self, Fault> {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        if let Some(token) = variable("CLOUDSDK_AUTH_ACCESS_TOKEN") {
            Ok(Self::from_token(&token))
        } else if let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
            Ok(Self::from_credential_file(Path::new(&path)))
        } else if let Some(host) = variable("GCE_METADATA_HOST") {
            Self::from_metadata_server(&host)
        } else {
            Ok(Self(Source::Default(OnceCell::new())))
        }
    }

    /// A service account's key, a user's login, or the settings of workload identity federation.
    pub fn from_credential_file(path: &Path) -> Self {
        Self(Source::CredentialFile(path.to_owned(), Cached::default()))
    }

    pub fn from_token(token: &str) -> Self {
        Self(Source::Given(token.to_owned()))
    }

    /// The token file is read for every call, so it may rotate.
    pub fn from_file(path: &Path) -> Self {
        Self(Source::File(path.to_owned()))
    }

    /// `host` may have a port.
    pub fn from_metadata_server(host: &str) -> Result<Self, Fault> {
        let url = Url::parse(&format!("http://{host}{TOKEN_PATH}")).ok();
        let url = url.filter(|url| url.path() == TOKEN_PATH && url.username().is_empty());
        let url = url.ok_or_else(|| {
            Fault::refused(format_args!(
                "GCE_METADATA_HOST is {host:?}; expected HOST or HOST:PORT"
            ))
        })?;
        let client = http_client(&url, TIMEOUT)?;
        Ok(Self(Source::Metadata(Box::new(MetadataServer { url, client }), Cached::default())))
    }

    pub(crate) async fn token(&self) -> Result<String, Fault> {
        let fetched = timeout(TIMEOUT, self.fetch()).await.unwrap_or(Err("timed out".into()));
        let cause = match fetched.as_deref().map(str::trim) {
            Ok(token) if !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic()) => {
                return Ok(token.to_owned());
            }
            Ok(_) => "expected a token, alone on one line",
            Err(cause) => cause,
        };
        let fault = Fault::new(Effect::Deferred, format_args!("no GCE credentials: {cause}"));
        Err(fault.with_advice(self.advice()))
    }

    async fn fetch(&self) -> Result<String, String> {
        match &self.0 {
            Source::Given(token) => Ok(token.clone()),
            Source::File(path) => read_text(path, MAX_SETTINGS_BYTES).map_err(|e| e.to_string()),
            Source::CredentialFile(path, cached) => {
                cached.or_else(credential_file::exchange(path)).await
            }
            Source::Metadata(server, cached) => cached.or_else(server.grant()).await,
            Source::Default(provider) => {
                let token = async {
                    provider.get_or_try_init(gcp_auth::provider).await?.token(&[SCOPE]).await
                };
                token.await.map(|token| token.as_str().to_owned()).map_err(|error| causes(&error))
            }
        }
    }

    /// GCE has refused the token. Returns whether its source may have a newer one.
    pub(crate) async fn forget_token(&self) -> bool {
        if let Source::CredentialFile(_, cached) | Source::Metadata(_, cached) = &self.0 {
            *cached.0.lock().await = None;
        }
        !matches!(self.0, Source::Given(_))
    }

    pub(crate) fn advice(&self) -> &'static str {
        match self.0 {
            Source::Given(_) => {
                "renew CLOUDSDK_AUTH_ACCESS_TOKEN, or pass --gce-token-file for a token that rotates"
            }
            Source::File(_) => "check the file of --gce-token-file, and what renews it",
            Source::CredentialFile(..) => {
                "check GOOGLE_APPLICATION_CREDENTIALS, or pass --gce-token-file"
            }
            Source::Metadata(..) => {
                "check GCE_METADATA_HOST, and that the pod has a service account"
            }
            Source::Default(_) => {
                "give the pod a service account, set GOOGLE_APPLICATION_CREDENTIALS, or pass --gce-token-file"
            }
        }
    }
}

impl Cached {
    async fn or_else(
        &self,
        fetch: impl Future<Output = Result<Grant, String>>,
    ) -> Result<String, String> {
        let mut cached = self.0.lock().await;
        if let Some((token, _)) = cached.as_ref().filter(|(_, renewal)| Instant::now() < *renewal) {
            return Ok(token.clone());
        }
        let grant = fetch.await?;
        let lasts =
            Duration::from_secs(grant.expires_in.into()).saturating_sub(RENEW_BEFORE_EXPIRY);
        *cached = Some((grant.access_token.clone(), Instant::now() + lasts));
        Ok(grant.access_token)
    }
}

impl MetadataServer {
    async fn grant(&self) -> Result<Grant, String> {
        let request = self.client.get(self.url.clone()).header("Metadata-Flavor", "Google");
        let grant = async { request.send().await?.error_for_status()?.json().await };
        grant.await.map_err(|error| causes(&error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(token: &str, host: &str) -> Result<Source, Fault> {
        let variable = |name: &str| match name {
            "CLOUDSDK_AUTH_ACCESS_TOKEN" => Some(token.into()),
            "GCE_METADATA_HOST" => Some(host.into()),
            _ => None,
        };
        Credentials::from_variables(variable).map(|credentials| credentials.0)
    }

    #[test]
    fn a_given_token_comes_first_and_then_a_named_metadata_server() {
        assert!(matches!(source("fake", "127.0.0.1:1"), Ok(Source::Given(_))));
        let Ok(Source::Metadata(server, _)) = source("", "127.0.0.1:1") else {
            panic!("another source")
        };
        assert_eq!(server.url.as_str(), format!("http://127.0.0.1:1{TOKEN_PATH}"));
        for host in ["http://127.0.0.1:1", "127.0.0.1:1/x?", "127.0.0.1:port"] {
            assert!(source("", host).is_err(), "{host}");
        }
    }
}
