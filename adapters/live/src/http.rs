//! The HTTP routes. All of them only read.

use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use ebbtide_input::{BadInput, quoted};
use ebbtide_journal::History;
use ebbtide_remote::lock;
use ebbtide_replay::{Status, Topic, read_time};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::host::Host;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::{Answer, daemon_metrics};

/// A loop that answers nothing for this long is stuck.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Stage {
    Starting,
    /// With what is known of the leader.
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
        journal: Option<PathBuf>,
    ) -> Arc<Self> {
        let (stage, reading) = (Mutex::new(Stage::Starting), Arc::new(Semaphore::new(1)));
        let site = Arc::new(Self { stage, inbox, metrics, journal, reading });
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/metrics", get(scrape))
            .route("/ksmetrics", get(scrape_daemons))
            .route("/status", get(status))
            .route("/explain", get(explain))
            .with_state(site.clone());
        if let Ok(address) = listener.local_addr() {
            tracing::info!("serving HTTP on {address}");
        }
        tokio::spawn(axum::serve(listener, routes).into_future());
        site
    }

    pub(crate) fn enter(&self, stage: Stage) {
        *lock(&self.stage) = stage;
    }

    fn stage(&self) -> Stage {
        lock(&self.stage).clone()
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Host) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.require_running()?;
        let answer = tokio::time::timeout(PATIENCE, self.inbox.ask(question)).await;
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
        let alarms = self.ask(|host| host.metrics.alarms(host)).await?;
        let folder = self
            .journal
            .clone()
            .ok_or_else(|| unavailable("it keeps no history; start it with --journal DIR"))?;
        let turn = self.reading.clone().acquire_owned().await;
        let answer = tokio::task::spawn_blocking(move || {
            let (_turn, mut warnings) = (turn, Vec::new());
            let history = History::open(&folder, &mut warnings)?;
            let result =
                read(&history, read_time("--at", at.as_deref(), &history)?, &mut warnings)?;
            let warnings = alarms.into_iter().chain(warnings.iter().map(BadInput::to_string));
            Ok(Json(Answer::new(&result, &Vec::from_iter(warnings))))
        });
        answer.await.map_err(|_| unavailable("the journal could not be read"))?.map_err(bad_request)
    }
}

fn unavailable(cause: &str) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
}

fn bad_request(error: BadInput) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("{error}\n"))
}

async fn health(State(site): State<Arc<Site>>) -> Result<&'static str, Refusal> {
    if site.stage() == Stage::Running {
        site.ask(|_| ()).await?;
    }
    Ok("ok\n")
}

async fn readiness(State(site): State<Arc<Site>>) -> Result<&'static str, Refusal> {
    // Or a rolling update would wait for ever on the old leader's Lease.
    if matches!(site.stage(), Stage::StandingBy(_)) {
        return Ok("standing by\n");
    }
    let is_ready = site.ask(|host| host.view.is_complete()).await?;
    is_ready.then_some("ok\n").ok_or_else(|| unavailable("the view of the cluster is not complete"))
}

async fn scrape(State(site): State<Arc<Site>>) -> Response {
    // A standby has only the metrics that need no engine.
    let is_leader = site.metrics.leader.get() > 0;
    let of_rollouts = site.ask(move |host| {
        host.metrics.refresh(host);
        host.view.has_daemons().then(|| daemon_metrics::of_controller(&host.engine, is_leader))
    });
    let of_rollouts = of_rollouts.await.ok().flatten().unwrap_or_default();
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], site.metrics.text() + &of_rollouts)
        .into_response()
}

async fn scrape_daemons(State(site): State<Arc<Site>>) -> Response {
    let is_leader = site.metrics.leader.get() > 0;
    let page = site.ask(move |host| {
        daemon_metrics::of_objects(host.view.has_daemons().then_some(&host.engine), is_leader)
    });
    let page = page.await.unwrap_or_else(|_| daemon_metrics::of_objects(None, is_leader));
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], page).into_response()
}

async fn status(
    State(site): State<Arc<Site>>,
    Query(question): Query<Question>,
) -> Result<Json<Answer>, Refusal> {
    if question.at.is_some() {
        return site.read_journal(question.at, ebbtide_replay::status).await;
    }
    let status = site.ask(|host| {
        let status = Status::of(&host.engine, &host.announcer.last, host.clock.now());
        host.view
            .has_been_complete()
            .then(|| Json(Answer::new(&status, &host.metrics.alarms(host))))
    });
    status.await?.ok_or_else(|| unavailable("it is still listing the cluster"))
}

async fn explain(
    State(site): State<Arc<Site>>,
    Query(question): Query<Question>,
) -> Result<Json<Answer>, Refusal> {
    let topic = Topic::new(&question.kind, &question.name).map_err(bad_request)?;
    site.read_journal(question.at, move |history, at, warnings| {
        ebbtide_replay::explain(history, &topic, at, warnings)
    })
    .await
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bare_port_means_every_interface() {
        let addresses = super::every_interface(":8080").unwrap().map(|address| address.to_string());
        assert_eq!(addresses, ["[::]:8080", "0.0.0.0:8080"]);
        assert_eq!(super::every_interface("127.0.0.1:8080"), None);
    }
}
