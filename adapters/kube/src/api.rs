//! One API server, spoken to in JSON.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ebbtide_engine::WallTime;
use ebbtide_formats::input::BadInput;
use ebbtide_remote::{Effect, Fault, Gate, Permit, causes};
use http::{HeaderValue, Method, Request, header};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const WRITES_PER_SECOND: u32 = 50;

pub(crate) const GRANT_IT: &str = "grant it to this account, as the chart in deploy/ does";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub(crate) gate: Arc<Gate>,
    url: Arc<str>,
}

impl Api {
    /// Without a `kubeconfig`, it uses the pod's ServiceAccount. Nothing is sent yet.
    pub async fn new(kubeconfig: Option<&Path>, permit: Permit) -> Result<Self, BadInput> {
        Self::connect(&Vec::from_iter(kubeconfig.map(Path::to_owned)), None, permit).await
    }

    /// For a person's command: it looks for a kubeconfig where `kubectl` does.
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
        // Its own retries would repeat writes unseen, and after the Lease has gone.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let url = config.cluster_url.to_string().trim_end_matches('/').into();
        let plugin = config.auth_info.exec.as_ref().and_then(|exec| exec.command.clone());
        let client = kube::Client::try_from(config).map_err(|error| match (&error, plugin) {
            (kube::Error::Auth(_), Some(plugin)) => unusable(format!(
                "{}; check that {plugin:?} is on PATH, and works by itself",
                causes(&error)
            )),
            _ => unusable(causes(&error)),
        })?;
        Ok(Self { client, url, gate: Arc::new(Gate::new(permit, WRITES_PER_SECOND)) })
    }

    /// The same connection, with a limit of its own on writes.
    #[must_use]
    pub fn at_rate(&self, permit: Permit, writes_per_second: u32) -> Self {
        Self { gate: Arc::new(Gate::new(permit, writes_per_second)), ..self.clone() }
    }

    /// Its context's, or its pod's.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) async fn get_text(&self, path: &str) -> Result<String, Fault> {
        self.send(Method::GET, path, None).await.map_err(Fault::of_a_read)
    }

    /// `None` if there is no such object.
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Value>, Fault> {
        match self.get_text(path).await {
            Err(fault) if fault.status == Some(404) => Ok(None),
            reply => parse(&reply?).map(Some),
        }
    }

    /// `PATCH` takes a JSON merge patch.
    pub(crate) async fn write(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<(), Fault> {
        self.gate.pass().await?;
        self.send(method, path, Some(body)).await.map(drop)
    }

    /// Creates or overwrites an object, by server-side apply.
    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<(), Fault> {
        let path = format!("{path}?fieldManager=ebbtide&force=true");
        let mut request = request(Method::PATCH, &path, Some(object))?;
        let format = HeaderValue::from_static("application/apply-patch+yaml");
        request.headers_mut().insert(header::CONTENT_TYPE, format);
        self.gate.pass().await?;
        self.exchange(request).await.map(drop)
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String, Fault> {
        self.exchange(request(method, path, body)?).await
    }

    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<String, Fault> {
        let reply = async { self.text_of(self.open(request).await?).await };
        timeout(TIMEOUT, reply).await.map_err(|_| self.silence())?
    }

    /// The body of a successful reply. kube's own calls would drop an error's `Retry-After`.
    pub(crate) async fn open(&self, request: Request<Vec<u8>>) -> Result<Body, Fault> {
        let reply = self.client.send(request.map(Body::from)).await;
        let (head, body) = reply.map_err(|error| self.broken(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        // A proxy answers in plain text, and so does an overloaded API server.
        let text = self.text_of(body).await?;
        let status: Value = serde_json::from_str(&text).unwrap_or_default();
        let message = status["message"].as_str().unwrap_or(text.trim());
        let mut fault = Fault::from_status(head.status.as_u16(), message);
        let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        fault.retry_after = seconds.and_then(|text| text.parse().ok()).map(Duration::from_secs);
        Err(match head.status.as_u16() {
            401 => fault.with_advice("the cluster does not accept these credentials; renew them"),
            403 if message.contains(" cannot ") => fault.with_advice(GRANT_IT),
            _ => fault,
        })
    }

    async fn text_of(&self, body: Body) -> Result<String, Fault> {
        let bytes = body.collect_bytes().await.map_err(|error| self.broken(&error))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(crate) fn silence(&self) -> Fault {
        Fault::new(Effect::Unknown, format_args!("{} did not answer in time", self.url))
    }

    pub(crate) fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Fault {
        Fault::new(Effect::Unknown, format_args!("{}: {}", self.url, causes(error)))
    }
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

pub(crate) fn request(
    method: Method,
    path: &str,
    body: Option<&Value>,
) -> Result<Request<Vec<u8>>, Fault> {
    let format =
        if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(header::USER_AGENT, concat!("ebbtide/", env!("CARGO_PKG_VERSION")))
        .header(header::CONTENT_TYPE, format);
    request
        .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
        .map_err(Fault::refused)
}

pub(crate) fn parse<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T, Fault> {
    serde_json::from_str(text).map_err(|error| {
        Fault::new(Effect::Deferred, format_args!("the reply is not an API server's: {error}"))
    })
}

/// For one segment of a path, or one value in a query.
pub(crate) fn escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// With the six decimals that a Lease insists on.
pub(crate) fn stamp(time: WallTime) -> String {
    format!("{:.6}", jiff::Timestamp::from_millisecond(time.millis()).unwrap_or_default())
}
