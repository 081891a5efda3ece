//! AWS's Query protocol: a signed form goes out, and XML comes back.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use ebbtide_remote::{Effect, Fault, Gate, http_client};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Request, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::aws::Account;

const TIMEOUT: Duration = Duration::from_secs(20);
const COME_BACK_LATER: [&str; 5] = [
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "ResourceContention",
    "ScalingActivityInProgress",
];
const FLEET_ACTIONS: [&str; 5] = [
    "autoscaling:AttachInstances",
    "ec2:CreateFleet",
    "ec2:DeleteTags",
    "ec2:DescribeSubnets",
    "ec2:TerminateInstances",
];
pub(crate) const NO_SERVICE_LINKED_ROLE: &str = "AuthFailure.ServiceLinkedRoleCreationNotPermitted";
pub(crate) const ALLOW_SERVICE_LINKED_ROLES: &str =
    "allow iam:CreateServiceLinkedRole, as deploy/iam-policy-fleets.json does";

pub(crate) struct Service {
    /// The service's name in signatures and IAM actions.
    name: &'static str,
    version: &'static str,
    url: Url,
    client: Client,
    account: Arc<Account>,
    gate: Arc<Gate>,
    /// The file in `deploy/` that allows its calls, but for those of fleets.
    pub policy: &'static str,
}

pub(crate) struct Call {
    action: &'static str,
    form: Vec<(String, String)>,
}

impl Call {
    pub(crate) fn new(action: &'static str) -> Self {
        Self { action, form: Vec::new() }
    }

    #[must_use]
    pub(crate) fn with(mut self, key: impl Display, value: impl Display) -> Self {
        self.form.push((key.to_string(), value.to_string()));
        self
    }

    #[must_use]
    pub(crate) fn with_any(self, key: impl Display, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |call, value| call.with(&key, value))
    }

    #[must_use]
    pub(crate) fn with_list(self, key: &str, values: impl IntoIterator<Item: Display>) -> Self {
        (1..).zip(values).fold(self, |call, (n, value)| call.with(format!("{key}.{n}"), value))
    }
}

/// Auto Scaling calls an entry `member`, and EC2 calls it `item`.
#[derive(Debug, Deserialize)]
pub(crate) struct List<T> {
    #[serde(default = "Vec::new", rename = "member", alias = "item")]
    pub items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

/// Auto Scaling has `Error` at the top, and EC2 within `Errors`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Failure {
    code: String,
    message: String,
    #[serde(alias = "Errors")]
    error: Option<Box<Failure>>,
}

impl Service {
    pub(crate) fn new(
        (name, version): (&'static str, &'static str),
        url: &str,
        account: Arc<Account>,
        gate: Arc<Gate>,
    ) -> Result<Self, Fault> {
        let parsed = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = parsed.ok_or_else(|| {
            Fault::refused(format_args!(
                "{url:?} is no HTTP URL; check AWS_ENDPOINT_URL and AWS_REGION"
            ))
        })?;
        let client = http_client(&url, TIMEOUT)?;
        Ok(Self { name, version, client, url, account, gate, policy: "iam-policy.json" })
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, Fault> {
        let action = format!("{}:{}", self.name, call.action);
        let is_write = !call.action.starts_with("Describe");
        let request = self.signed(call).await?;
        if is_write {
            self.gate.pass().await?;
        }
        let reply = async {
            let reply = self.client.execute(request).await?;
            Ok::<_, reqwest::Error>((reply.status(), reply.text().await?))
        };
        let fault = match reply.await.map_err(Fault::from) {
            Err(fault) => {
                Fault::new(fault.effect, format_args!("{action} at {}: {fault}", self.url))
            }
            Ok((status, body)) if status.is_success() => match quick_xml::de::from_str(&body) {
                Ok(value) => return Ok(value),
                Err(error) => {
                    Fault::new(Effect::Unknown, format_args!("{action}: odd reply: {error}"))
                }
            },
            Ok((status, body)) => {
                if matches!(status.as_u16(), 401 | 403) {
                    self.account.forget_credentials().await;
                }
                read_failure(&action, self.policy, status.as_u16(), &body)
            }
        };
        Err(if is_write { fault } else { fault.of_a_read() })
    }

    async fn signed(&self, call: Call) -> Result<Request, Fault> {
        let action = call.action;
        let form = call.with("Action", action).with("Version", self.version).form;
        self.sign(self.client.post(self.url.clone()).form(&form).build()?, &self.account.region)
            .await
    }

    /// A read in AWS's JSON protocol. `target` is the service's prefix, a dot and the action.
    pub(crate) async fn read_json<T: DeserializeOwned>(
        &self,
        target: &str,
        region: &str,
        body: &Value,
    ) -> Result<T, Fault> {
        let action = format!("{}:{}", self.name, target.rsplit('.').next().unwrap_or(target));
        let request = self.client.post(self.url.clone()).header("x-amz-target", target);
        let request =
            request.header("content-type", "application/x-amz-json-1.1").body(body.to_string());
        let reply = self.client.execute(self.sign(request.build()?, region).await?).await?;
        let status = reply.status();
        let text = reply.text().await?;
        if status.is_success() {
            let odd =
                |error| Fault::new(Effect::Deferred, format_args!("{action}: odd reply: {error}"));
            return serde_json::from_str(&text).map_err(odd);
        }
        let failure: Value = serde_json::from_str(&text).unwrap_or_default();
        let code = failure["__type"].as_str().and_then(|own| own.rsplit('#').next());
        let message = failure["message"].as_str().or(failure["Message"].as_str());
        Err(fault_of(
            &action,
            self.policy,
            status.as_u16(),
            code.unwrap_or_default(),
            message.unwrap_or_default(),
        ))
    }

    async fn sign(&self, mut request: Request, region: &str) -> Result<Request, Fault> {
        let identity = self.account.credentials().await?.into();
        let unsigned = |error: &dyn Display| Fault::refused(format_args!("cannot sign: {error}"));
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(self.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| unsigned(&error))?;
        let body = SignableBody::Bytes(request.body().and_then(|b| b.as_bytes()).unwrap_or(&[]));
        let headers =
            request.headers().iter().filter(|(name, _)| name.as_str().starts_with("x-amz-"));
        let headers =
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signature = SignableRequest::new("POST", self.url.as_str(), headers, body)
            .and_then(|signable| sign(signable, &parameters.into()))
            .map_err(|error| unsigned(&error))?;
        for (name, value) in signature.output().headers() {
            let name = HeaderName::try_from(name).map_err(|error| unsigned(&error))?;
            let value = HeaderValue::try_from(value).map_err(|error| unsigned(&error))?;
            request.headers_mut().insert(name, value);
        }
        Ok(request)
    }
}

fn read_failure(action: &str, policy: &str, status: u16, body: &str) -> Fault {
    let mut failure: Failure = quick_xml::de::from_str(body).unwrap_or_default();
    while let Some(inner) = failure.error.take() {
        failure = *inner;
    }
    fault_of(action, policy, status, &failure.code, &failure.message)
}

fn fault_of(action: &str, policy: &str, status: u16, code: &str, message: &str) -> Fault {
    let mut fault = match code.is_empty() {
        true => Fault::from_status(status, format_args!("{action}: HTTP {status}")),
        false => Fault::from_status(status, format_args!("{action}: {code}: {message}")),
    };
    if COME_BACK_LATER.contains(&code) {
        fault.effect = Effect::Deferred;
    }
    match code {
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => {
            let policy =
                if FLEET_ACTIONS.contains(&action) { "iam-policy-fleets.json" } else { policy };
            fault.with_advice(format_args!("allow {action}, as deploy/{policy} does"))
        }
        NO_SERVICE_LINKED_ROLE => fault.with_advice(ALLOW_SERVICE_LINKED_ROLES),
        "InvalidClientTokenId" | "AuthFailure" | "SignatureDoesNotMatch" | "ExpiredToken" => {
            fault.with_advice("check the AWS credentials, and this machine's clock")
        }
        _ => fault,
    }
}
