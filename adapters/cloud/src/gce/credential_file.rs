//! The file that `GOOGLE_APPLICATION_CREDENTIALS` names, and its exchange for an access token.
//!
//! `gcp_auth` reads only keys from there, and ignores the environment's proxy.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ebbtide_formats::input::{MAX_SETTINGS_BYTES, read_text};
use ebbtide_remote::{Fault, causes, http_client, wall_time};
use gcp_auth::CustomServiceAccount;
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const SCOPE: &str = "https://www.googleapis.com/auth/compute";
pub(crate) const TIMEOUT: Duration = Duration::from_secs(20);
const USER_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
/// Impersonation is not within [`SCOPE`].
const FEDERATION_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// The longest that Google allows without an organisation's policy.
const LIFETIME_SECONDS: u32 = 3600;

#[derive(Deserialize)]
pub(crate) struct Grant {
    pub access_token: String,
    pub expires_in: u32,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum CredentialFile {
    ServiceAccount(Key),
    AuthorizedUser(Login),
    ExternalAccount(Federation),
}

#[derive(Deserialize)]
struct Key {
    client_email: String,
    token_uri: String,
}

#[derive(Deserialize)]
struct Login {
    client_id: String,
    client_secret: String,
    refresh_token: String,
    token_uri: Option<String>,
}

/// Workload identity federation, as Google's AIP-4117 specifies it.
#[derive(Deserialize)]
struct Federation {
    audience: String,
    subject_token_type: String,
    token_url: String,
    service_account_impersonation_url: Option<String>,
    credential_source: SubjectSource,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SubjectSource {
    /// Set only for AWS, whose `url` gives keys to sign with instead of a token.
    environment_id: Option<String>,
    file: Option<PathBuf>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    format: SubjectFormat,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SubjectFormat {
    r#type: String,
    subject_token_field_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Impersonated {
    access_token: String,
}

/// The files are read each time, so they may rotate.
pub(crate) async fn exchange(path: &Path) -> Result<Grant, String> {
    let text = read_text(path, MAX_SETTINGS_BYTES).map_err(|error| error.to_string())?;
    let grant = match serde_json::from_str(&text) {
        Ok(CredentialFile::ServiceAccount(key)) => key.exchange(&text).await,
        Ok(CredentialFile::AuthorizedUser(login)) => login.exchange().await,
        Ok(CredentialFile::ExternalAccount(federation)) => federation.exchange().await,
        Err(error) => Err(error.to_string()),
    };
    grant.map_err(|cause| format!("{}: {cause}", path.display()))
}

impl Key {
    /// `file` is the whole text, from which `gcp_auth` takes the private key.
    async fn exchange(&self, file: &str) -> Result<Grant, String> {
        let now = wall_time().millis() / 1000;
        let claims = json!({
            "iss": self.client_email,
            "aud": self.token_uri,
            "scope": SCOPE,
            "iat": now,
            "exp": now + i64::from(LIFETIME_SECONDS),
        });
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = CustomServiceAccount::from_json(file)
            .and_then(|account| account.signer().sign(signed.as_bytes()))
            .map_err(|error| format!("its key cannot sign: {}", causes(&error)))?;
        let assertion = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
            ("assertion", &assertion),
        ];
        post(&self.token_uri, |request| request.form(&form)).await
    }
}

impl Login {
    async fn exchange(&self) -> Result<Grant, String> {
        let form = [
            ("grant_type", "refresh_token"),
            ("client_id", &self.client_id),
            ("client_secret", &self.client_secret),
            ("refresh_token", &self.refresh_token),
        ];
        let url = self.token_uri.as_deref().unwrap_or(USER_TOKEN_URL);
        post(url, |request| request.form(&form)).await
    }
}

impl Federation {
    async fn exchange(&self) -> Result<Grant, String> {
        let subject_token = self.credential_source.token().await?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("scope", FEDERATION_SCOPE),
            ("audience", &self.audience),
            ("subject_token_type", &self.subject_token_type),
            ("subject_token", &subject_token),
        ];
        let federated: Grant = post(&self.token_url, |request| request.form(&form)).await?;
        let Some(url) = &self.service_account_impersonation_url else { return Ok(federated) };
        let body = json!({"scope": [SCOPE], "lifetime": format!("{LIFETIME_SECONDS}s")});
        let Impersonated { access_token } =
            post(url, |request| request.bearer_auth(&federated.access_token).json(&body)).await?;
        Ok(Grant { access_token, expires_in: LIFETIME_SECONDS })
    }
}

impl SubjectSource {
    async fn token(&self) -> Result<String, String> {
        let text = match (&self.environment_id, &self.file, &self.url) {
            (None, Some(path), _) => {
                read_text(path, MAX_SETTINGS_BYTES).map_err(|error| error.to_string())?
            }
            (None, None, Some(url)) => {
                let with = |request: RequestBuilder, (name, value)| request.header(name, value);
                send(Method::GET, url, |request| self.headers.iter().fold(request, with)).await?
            }
            _ => {
                return Err("its credential_source is AWS, a program or a certificate, which workload identity federation here does not support; expected a `file` or a `url` that gives a token, such as a projected service account token".into());
            }
        };
        if self.format.r#type != "json" {
            return Ok(text.trim().to_owned());
        }
        let field = &self.format.subject_token_field_name;
        let object: Value = serde_json::from_str(&text).unwrap_or_default();
        let token = object[field].as_str().map(str::to_owned);
        token.ok_or_else(|| format!("its credential_source gave no JSON with a text in {field:?}"))
    }
}

async fn post<T: DeserializeOwned>(
    url: &str,
    fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<T, String> {
    let body = send(Method::POST, url, fill).await?;
    // The reply is not quoted, since it may hold a token.
    serde_json::from_str(&body).map_err(|_| format!("{url}: the reply has no access token"))
}

async fn send(
    method: Method,
    url: &str,
    fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<String, String> {
    let url = Url::parse(url).map_err(|error| format!("{url:?} is no URL: {error}"))?;
    // The query may hold a secret.
    let place = url.origin().ascii_serialization() + url.path();
    let reply = async {
        let reply = fill(http_client(&url, TIMEOUT)?.request(method, url)).send().await?;
        Ok::<_, Fault>((reply.status(), reply.text().await?))
    };
    let (status, body) = reply.await.map_err(|fault| format!("{place}: {fault}"))?;
    if status.is_success() {
        return Ok(body);
    }
    let refusal: Value = serde_json::from_str(&body).unwrap_or_default();
    let words = [&refusal["error_description"], &refusal["error"]["message"], &refusal["error"]];
    let cause = words.into_iter().find_map(Value::as_str).unwrap_or("no cause is given");
    Err(format!("{place}: HTTP {}: {cause}", status.as_u16()))
}
