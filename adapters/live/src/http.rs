//! The HTTP routes. All of them only read.

use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use ebbtide_formats::input::{BadInput, quoted};
use ebbtide_journal::History;
use ebbtide_journal::replay::{Status, Topic, read_time};
use ebbtide_remote::lock;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::connections::Endpoints;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::redact::{in_journal, redact_answer, redact_paths};
use crate::snapshot::Snapshot;
use crate::{Answer, ProcessOptions, connections, daemon_metrics};

/// A loop that answers nothing for this long is stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Requests that may read the journal or wait to. More could take every connection from the probes.
const MAX_READERS: usize = 16;
/// The longest that a request waits for the journal to be read.
const READING_TIMEOUT: Duration = Duration::from_secs(110);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Stage {
    Starting,
    /// The text says what is known of the leader.
    StandingBy(String),
    Running,
}

pub(crate) struct Site {
    stage: Mutex<Stage>,
    inbox: Inbox,
    metrics: Arc<Metrics>,
    journal: Option<PathBuf>,
    /// Reading the journal builds a second engine, so only one request does at a time.
    reading: Arc<Semaphore>,
    readers: Semaphore,
    exposes_status: bool,
}

#[derive(Deserialize)]
struct Question {
    #[serde(default)]
    kind: String,
    #[serde(default)]
    name: String,
    at: Option<String>,
}

type Refusal = (StatusCode, String);

pub(crate) async fn listen(address: &str) -> Result<TcpListener, BadInput> {
    let listener = match every_interface(address) {
        Some(addresses) => TcpListener::bind(&addresses[..]).await,
        None => TcpListener::bind(address).await,
    };
    listener.map_err(|error| {
        let cause = format!("cannot be listened on: {error}; give a free HOST:PORT or :PORT");
        BadInput::new(format_args!("--address {}", quoted(address)), cause)
    })
}

/// For `:PORT`, the addresses to try in turn. The first serves IPv4 too, where there is IPv6.
fn every_interface(address: &str) -> Option<[SocketAddr; 2]> {
    let port: u16 = address.strip_prefix(':')?.parse().ok()?;
    Some([(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()])
}

impl Site {
    pub(crate) fn serve(
        listener: TcpListener,
        inbox: Inbox,
        metrics: Arc<Metrics>,
        options: &ProcessOptions,
    ) -> Arc<Self> {
        let site = Self::new(inbox, metrics, options);
        if let Ok(address) = listener.local_addr() {
            tracing::info!("serving HTTP on {address}");
        }
        tokio::spawn(connections::serve(listener, site.clone().routes()));
        site
    }

    fn new(inbox: Inbox, metrics: Arc<Metrics>, options: &ProcessOptions) -> Arc<Self> {
        Arc::new(Self {
            stage: Mutex::new(Stage::Starting),
            inbox,
            metrics,
            journal: options.journal.clone(),
            reading: Arc::new(Semaphore::new(1)),
            readers: Semaphore::new(MAX_READERS),
            exposes_status: options.exposes_status,
        })
    }

    fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/status", get(status))
            .route("/explain", get(explain))
            .route_layer(middleware::from_fn_with_state(self.clone(), require_loopback))
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/metrics", get(scrape))
            .route("/ksmetrics", get(scrape_daemons))
            .with_state(self)
    }

    pub(crate) fn enter(&self, stage: Stage) {
        *lock(&self.stage) = stage;
    }

    fn stage(&self) -> Stage {
        lock(&self.stage).clone()
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Snapshot<'_>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.require_running()?;
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.inbox.ask(question)).await;
        answer.ok().flatten().ok_or_else(|| unavailable("the engine does not answer"))
    }

    fn require_running(&self) -> Result<(), Refusal> {
        match self.stage() {
            Stage::Starting => Err(unavailable("it is still starting")),
            Stage::StandingBy(news) => {
                Err(unavailable(&format!("it is a standby, so ask the leader: {news}")))
            }
            Stage::Running => Ok(()),
        }
    }

    async fn read_journal<T: Display + Serialize>(
        &self,
        at: Option<String>,
        read: impl FnOnce(
            &History,
            Option<ebbtide_engine::WallTime>,
            &mut Vec<BadInput>,
        ) -> Result<T, BadInput>
        + Send
        + 'static,
    ) -> Result<Json<Answer>, Refusal> {
        let metrics = self.metrics.clone();
        let alarms = self.ask(move |state| metrics.alarms(state)).await?;
        let folder = self
            .journal
            .clone()
            .ok_or_else(|| unavailable("it keeps no history; start it with --journal DIR"))?;
        let _reader = self
            .readers
            .try_acquire()
            .map_err(|_| unavailable("too many requests are reading the journal; try again"))?;
        let answer = async {
            let turn = self.reading.clone().acquire_owned().await;
            let reading = tokio::task::spawn_blocking(move || {
                let (_turn, mut warnings) = (turn, Vec::new());
                let refusal = |error| match in_journal(&error, &folder) {
                    Some(fault) => unavailable(&fault),
                    None => bad_request(error),
                };
                let history = History::open(&folder, &mut warnings).map_err(refusal)?;
                let at = read_time("--at", at.as_deref(), &history).map_err(bad_request)?;
                let result = read(&history, at, &mut warnings).map_err(refusal)?;
                let shown = |warning| in_journal(warning, &folder).unwrap_or(warning.to_string());
                let warnings = Vec::from_iter(alarms.into_iter().chain(warnings.iter().map(shown)));
                Ok(Json(redact_answer(Answer::new(&result, &warnings))))
            });
            reading.await.ok()
        };
        let answer = tokio::time::timeout(READING_TIMEOUT, answer).await.ok().flatten();
        answer.ok_or_else(|| unavailable("the journal could not be read"))?
    }
}

fn unavailable(cause: &str) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, redact_paths(cause) + "\n")
}

fn bad_request(error: BadInput) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("{error}\n"))
}

async fn require_loopback(
    State(site): State<Arc<Site>>,
    Extension(endpoints): Extension<Endpoints>,
    request: Request,
    next: Next,
) -> Response {
    if site.exposes_status || endpoints.are_loopback() {
        return next.run(request).await;
    }
    let cause = "it answers this only on loopback; use kubectl port-forward, or start it with --expose-status\n";
    (StatusCode::FORBIDDEN, cause).into_response()
}

async fn health(State(site): State<Arc<Site>>) -> Result<&'static str, Refusal> {
    if site.stage() == Stage::Running {
        site.ask(|_| ()).await?;
    }
    Ok("ok\n")
}

async fn readiness(State(site): State<Arc<Site>>) -> Result<&'static str, Refusal> {
    // A standby is ready, or a rolling update would wait for ever on the old leader's Lease.
    if matches!(site.stage(), Stage::StandingBy(_)) {
        return Ok("standing by\n");
    }
    let is_ready = site.ask(|state| state.host.is_view_complete()).await?;
    is_ready.then_some("ok\n").ok_or_else(|| unavailable("the view of the cluster is not complete"))
}

async fn scrape(State(site): State<Arc<Site>>) -> Response {
    // A standby has only the metrics that need no engine.
    let is_leader = site.metrics.leader.get() > 0;
    let metrics = site.metrics.clone();
    let of_rollouts = site.ask(move |state| {
        metrics.refresh(state);
        state
            .host
            .are_daemons_in_view()
            .then(|| daemon_metrics::of_controller(state.host.engine(), is_leader))
    });
    let of_rollouts = of_rollouts.await.ok().flatten().unwrap_or_default();
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], site.metrics.text() + &of_rollouts)
        .into_response()
}

async fn scrape_daemons(State(site): State<Arc<Site>>) -> Response {
    let is_leader = site.metrics.leader.get() > 0;
    let page = site.ask(move |state| {
        daemon_metrics::of_objects(
            state.host.are_daemons_in_view().then_some(state.host.engine()),
            is_leader,
        )
    });
    let page = page.await.unwrap_or_else(|_| daemon_metrics::of_objects(None, is_leader));
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page).into_response()
}

async fn status(
    State(site): State<Arc<Site>>,
    Query(question): Query<Question>,
) -> Result<Json<Answer>, Refusal> {
    if question.at.is_some() {
        return site.read_journal(question.at, ebbtide_journal::replay::status).await;
    }
    let metrics = site.metrics.clone();
    let status = site.ask(move |state| {
        let status = Status::of(state.host.engine(), state.last_decisions, state.now);
        state.host.has_view_been_complete().then(|| Answer::new(&status, &metrics.alarms(state)))
    });
    let answer = status.await?.ok_or_else(|| unavailable("it is still listing the cluster"))?;
    Ok(Json(redact_answer(answer)))
}

async fn explain(
    State(site): State<Arc<Site>>,
    Query(question): Query<Question>,
) -> Result<Json<Answer>, Refusal> {
    let topic = Topic::new(&question.kind, &question.name).map_err(bad_request)?;
    site.read_journal(question.at, move |history, at, warnings| {
        ebbtide_journal::replay::explain(history, &topic, at, warnings)
    })
    .await
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;

    /// The addresses are only compared: no socket is opened.
    async fn status_of(route: &str, peer: &str, local: &str, exposes_status: bool) -> u16 {
        let options = ProcessOptions { exposes_status, ..ProcessOptions::default() };
        let site = Site::new(Inbox::new().0, Arc::new(Metrics::new(false).unwrap()), &options);
        let endpoints = Endpoints { peer: peer.parse().unwrap(), local: local.parse().unwrap() };
        let request = Request::get(route).extension(endpoints).body(Body::empty()).unwrap();
        TowerToHyperService::new(site.routes()).call(request).await.unwrap().status().as_u16()
    }

    #[tokio::test]
    async fn routes_that_name_pods_answer_only_on_loopback_unless_exposed() {
        const STILL_STARTING: u16 = 503;
        for route in ["/status", "/explain?kind=pod&name=a/b"] {
            for loopback in ["127.0.0.1", "::1", "::ffff:127.0.0.1"] {
                assert_eq!(status_of(route, loopback, loopback, false).await, STILL_STARTING);
            }
            // A service mesh's sidecar passes on others' requests from 127.0.0.6.
            for peer in ["10.0.0.9", "::ffff:10.0.0.9", "127.0.0.6"] {
                assert_eq!(status_of(route, peer, "10.0.0.1", false).await, 403);
                assert_eq!(status_of(route, peer, "10.0.0.1", true).await, STILL_STARTING);
            }
        }
        for route in ["/healthz", "/metrics", "/ksmetrics"] {
            assert_eq!(status_of(route, "10.0.0.9", "10.0.0.1", false).await, 200);
        }
    }

    #[test]
    fn a_bare_port_means_every_interface() {
        let addresses = super::every_interface(":8080").unwrap().map(|address| address.to_string());
        assert_eq!(addresses, ["[::]:8080", "0.0.0.0:8080"]);
        assert_eq!(super::every_interface("127.0.0.1:8080"), None);
    }
}
