//! The connection to one API server, and how its failures become [`Fault`]s.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_formats::input::BadInput;
use ebbtide_remote::{Effect, Fault, Gate, Permit, causes, wall_time};
use http::{HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::jiff::Timestamp;
use kube::client::{ClientBuilder, DynBody};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::time::timeout;
use tower::BoxError;
use tower::util::AndThenLayer;

const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const WRITES_PER_SECOND: u32 = 50;
const USER_AGENT: &str = concat!("ebbtide/", env!("CARGO_PKG_VERSION"));

pub(crate) const GRANT_IT: &str = "grant it to this account, as the chart in deploy/ does";

/// What the methods of [`kube::core::Request`] return.
pub(crate) type BuiltRequest = Result<Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone)]
pub struct Api {
    pub(crate) client: kube::Client,
    gate: Arc<Gate>,
    url: Arc<str>,
}

impl Api {
    /// Without a `kubeconfig`, it uses the pod's ServiceAccount. Nothing is sent yet.
    pub async fn new(kubeconfig: Option<&Path>, permit: Permit) -> Result<Self, BadInput> {
        Self::connect(&Vec::from_iter(kubeconfig.map(Path::to_owned)), None, permit).await
    }

    /// For the `rollout` commands: looks for a kubeconfig where `kubectl` does.
    pub async fn of_user(
        kubeconfig: Option<&Path>,
        context: Option<String>,
        permit: Permit,
    ) -> Result<Self, BadInput> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let at_home = std::env::var_os("HOME").map(|home| Path::new(&home).join(".kube/config"));
        let files = match (kubeconfig, listed) {
            (Some(path), _) => vec![path.to_owned()],
            (None, Some(list)) => {
                std::env::split_paths(&list).filter(|path| path.exists()).collect()
            }
            (None, None) => at_home.into_iter().filter(|path| path.exists()).collect(),
        };
        Self::connect(&files, context, permit).await
    }

    async fn connect(
        files: &[PathBuf],
        context: Option<String>,
        permit: Permit,
    ) -> Result<Self, BadInput> {
        let place =
            files.first().map_or("the cluster".to_owned(), |path| path.display().to_string());
        let unusable = |cause: String| BadInput::new(&place, cause);
        let mut config = match files {
            [_, ..] => read_kubeconfig(files, context).await.map_err(unusable)?,
            [] => kube::Config::incluster().map_err(|error| {
                unusable(format!(
                    "this is no pod with a ServiceAccount ({error}); pass --kubeconfig FILE"
                ))
            })?,
        };
        // kube's retries would repeat writes without the permit, even after the Lease is lost.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let url = config.cluster_url.to_string().trim_end_matches('/').into();
        let plugin = config.auth_info.exec.as_ref().and_then(|exec| exec.command.clone());
        let builder = ClientBuilder::try_from(config).map_err(|error| match (&error, plugin) {
            (kube::Error::Auth(_), Some(plugin)) => unusable(format!(
                "{}; check that {plugin:?} is on PATH, and works by itself",
                causes(&error)
            )),
            _ => unusable(causes(&error)),
        })?;
        let client = builder.with_layer(&AndThenLayer::new(check_status)).build();
        Ok(Self { client, url, gate: Arc::new(Gate::new(permit, WRITES_PER_SECOND)) })
    }

    /// The same connection, with a separate rate limit for writes.
    #[must_use]
    pub fn at_rate(&self, permit: Permit, writes_per_second: u32) -> Self {
        Self { gate: Arc::new(Gate::new(permit, writes_per_second)), ..self.clone() }
    }

    /// The default namespace: that of the kubeconfig's context, or of this pod.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn namespaced<K>(&self, namespace: &str) -> kube::Api<K>
    where
        K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        kube::Api::namespaced(self.client.clone(), namespace)
    }

    /// Makes a call with a time-out. Unlike [`Self::write`], it needs no permit.
    pub(crate) async fn call<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Fault> {
        timeout(TIMEOUT, call)
            .await
            .map_err(|_| self.timed_out())?
            .map_err(|error| self.fault(error))
    }

    pub(crate) async fn read<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Fault> {
        self.call(call).await.map_err(Fault::of_a_read)
    }

    /// Makes a call once the permit and the rate limit allow it.
    pub(crate) async fn write<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<(), Fault> {
        self.gate.pass().await?;
        self.call(call).await.map(drop)
    }

    /// Sends a request whose body or reply has no type in k8s-openapi, or is read lean. The caller
    /// passes the result to [`Self::read`] or [`Self::write`].
    pub(crate) async fn raw(&self, request: BuiltRequest) -> kube::Result<String> {
        self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
    }

    pub(crate) fn fault(&self, error: kube::Error) -> Fault {
        match &error {
            kube::Error::Service(cause) if let Some(fault) = cause.downcast_ref::<Fault>() => {
                fault.clone()
            }
            kube::Error::BuildRequest(cause) => Fault::refused(cause),
            kube::Error::SerdeError(cause) => Fault::new(Effect::Unknown, unreadable(cause)),
            _ => self.broken(&error),
        }
    }

    pub(crate) fn timed_out(&self) -> Fault {
        Fault::new(Effect::Unknown, format_args!("{} did not answer in time", self.url))
    }

    pub(crate) fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Fault {
        Fault::new(Effect::Unknown, format_args!("{}: {}", self.url, causes(error)))
    }
}

/// Turns an error status into a [`Fault`] before kube sees it, because kube drops `Retry-After`.
async fn check_status(reply: Response<Box<DynBody>>) -> Result<Response<Box<DynBody>>, BoxError> {
    if reply.status().is_success() {
        return Ok(reply);
    }
    let (head, body) = reply.into_parts();
    let body = body.collect().await?.to_bytes();
    // A proxy answers in plain text, and so does an overloaded API server.
    let text = String::from_utf8_lossy(&body);
    let status: Value = serde_json::from_str(&text).unwrap_or_default();
    let message = status["message"].as_str().unwrap_or(text.trim());
    let mut fault = Fault::from_status(head.status.as_u16(), message);
    let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
    fault.retry_after = seconds.and_then(|text| text.parse().ok()).map(Duration::from_secs);
    Err(Box::new(match head.status.as_u16() {
        401 => fault.with_advice("the cluster does not accept these credentials; renew them"),
        403 if message.contains(" cannot ") => fault.with_advice(GRANT_IT),
        _ => fault,
    }))
}

async fn read_kubeconfig(
    files: &[PathBuf],
    context: Option<String>,
) -> Result<kube::Config, String> {
    // A parser's message quotes the file, which holds credentials.
    let unusable = |error: kube::config::KubeconfigError| {
        let error = error.to_string();
        let first_line = error.lines().next().unwrap_or_default();
        format!(
            "is no usable kubeconfig: {first_line}; check it with `kubectl --kubeconfig FILE config view --minify`"
        )
    };
    let merged = files
        .iter()
        .try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?));
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    kube::Config::from_custom_kubeconfig(merged.map_err(unusable)?, &options)
        .await
        .map_err(unusable)
}

pub(crate) fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| Fault::new(Effect::Deferred, unreadable(&error)))
}

fn unreadable(error: &serde_json::Error) -> String {
    format!("the reply is not an API server's: {error}")
}

/// Turns 404 Not Found into `None`.
pub(crate) fn if_found<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.status == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

pub(crate) fn now() -> Timestamp {
    Timestamp::from_millisecond(wall_time().millis()).unwrap_or_default()
}
