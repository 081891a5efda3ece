//! A proxy between a controller and the API server, which records requests and disrupts watches.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use ebbtide_remote::lock;
use tokio::sync::watch;

use crate::Kube;
use crate::net::serve;

#[derive(Clone)]
pub struct Relay {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    server: Kube,
    state: Mutex<Behaviour>,
    /// Sending on this closes the watches of pods.
    expiry: watch::Sender<()>,
}

#[derive(Default)]
struct Behaviour {
    requests: Vec<String>,
    hides_pod_changes: bool,
    /// The `resourceVersion` that the next watch of pods is rewritten to.
    next_pod_version: Option<&'static str>,
    /// The answer to the next watch of pods.
    refusal: Option<Refusal>,
    is_cut: bool,
}

struct Refusal {
    status: StatusCode,
    retry_after_seconds: u32,
}

impl Relay {
    pub async fn start(server: &Kube) -> Self {
        let shared = Arc::new(Shared {
            server: server.clone(),
            state: Mutex::default(),
            expiry: watch::Sender::new(()),
        });
        Self {
            url: serve(Router::new().fallback(forward).with_state(shared.clone())).await,
            shared,
        }
    }

    /// The requests so far, each as `METHOD /path?query`.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.shared.state).requests.clone()
    }

    /// Watches of pods stay open, but deliver nothing. Lists are still accurate.
    pub fn hide_pod_changes(&self) {
        lock(&self.shared.state).hides_pod_changes = true;
    }

    /// Closes the watch of pods, and makes the next one ask for a version that has expired.
    pub fn expire_pod_watch(&self) {
        lock(&self.shared.state).next_pod_version = Some("1");
        self.end_pod_watch();
    }

    /// Closes the watch of pods, and answers the next one with this status and `Retry-After`.
    pub fn refuse_pod_watch(&self, status: u16, retry_after_seconds: u32) {
        let status = StatusCode::from_u16(status).unwrap();
        lock(&self.shared.state).refusal = Some(Refusal { status, retry_after_seconds });
        self.end_pod_watch();
    }

    fn end_pod_watch(&self) {
        lock(&self.shared.state).hides_pod_changes = false;
        self.shared.expiry.send_replace(());
    }

    /// From now on, no request is answered.
    pub fn cut(&self) {
        lock(&self.shared.state).is_cut = true;
    }
}

async fn forward(State(shared): State<Arc<Shared>>, mut request: Parts, body: Bytes) -> Response {
    let mut target = request.uri.to_string();
    let is_pod_watch = target.starts_with("/api/v1/pods?") && target.contains("watch=true");
    let is_cut = {
        let mut state = lock(&shared.state);
        state.requests.push(format!("{} {target}", request.method));
        if is_pod_watch && let Some(refusal) = state.refusal.take() {
            let headers = [(header::RETRY_AFTER, refusal.retry_after_seconds.to_string())];
            return (refusal.status, headers, "the relay refuses this watch").into_response();
        }
        if is_pod_watch && let Some(version) = state.next_pod_version.take() {
            target = target.replace("resourceVersion=", &format!("resourceVersion={version}&was="));
        }
        state.is_cut
    };
    if is_cut {
        return std::future::pending().await;
    }
    request.headers.remove(header::HOST);
    let server = &shared.server;
    let expiry = shared.expiry.subscribe();
    let onward = server.client.request(request.method, format!("{}{target}", server.url));
    let Ok(reply) = onward.headers(request.headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let status = reply.status();
    let chunks =
        futures_util::stream::unfold((reply, expiry, shared), move |mut flow| async move {
            loop {
                let chunk = tokio::select! {
                    chunk = flow.0.chunk() => chunk.transpose()?,
                    _ = flow.1.changed(), if is_pod_watch => return None,
                };
                if !(is_pod_watch && lock(&flow.2.state).hides_pod_changes) {
                    return Some((chunk, flow));
                }
            }
        });
    (status, Body::from_stream(chunks)).into_response()
}
