//! A proxy between the adapter and the API server, which counts writes and injects failures.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use ebbtide_remote::lock;
use serde_json::json;

use crate::Kube;
use crate::aws::Failure;
use crate::net::serve;

#[derive(Clone)]
pub struct ApiProxy {
    pub url: String,
    behaviour: Arc<Mutex<Behaviour>>,
}

#[derive(Default)]
struct Behaviour {
    writes: Vec<String>,
    scale_failure: Option<Failure>,
    has_concurrent_write: bool,
}

impl ApiProxy {
    pub async fn start(server: &Kube) -> Self {
        // A client in the test's own process inherits its environment, and would use these proxies.
        let set =
            |names: [&str; 2]| names.map(|name| std::env::var(name).unwrap_or_default()).concat();
        let is_direct = set(["HTTPS_PROXY", "https_proxy"]).is_empty()
            || set(["NO_PROXY", "no_proxy"]).contains("127.0.0.1");
        assert!(is_direct, "a proxy is set; add 127.0.0.1 to NO_PROXY");

        let behaviour = Arc::<Mutex<Behaviour>>::default();
        let routes =
            Router::new().fallback(forward).with_state((server.clone(), behaviour.clone()));
        Self { url: serve(routes).await, behaviour }
    }

    /// The last path segment of each write: such as `scale`, or a Machine's name.
    pub fn writes(&self) -> Vec<String> {
        lock(&self.behaviour).writes.clone()
    }

    /// Makes the next write to `/scale` or to a NodeClaim fail.
    pub fn inject(&self, failure: Failure) {
        lock(&self.behaviour).scale_failure = Some(failure);
    }

    /// Just before the next write to `/scale`, someone else adds a replica.
    pub fn inject_concurrent_write(&self) {
        lock(&self.behaviour).has_concurrent_write = true;
    }
}

async fn forward(
    State((server, behaviour)): State<(Kube, Arc<Mutex<Behaviour>>)>,
    mut request: Parts,
    body: Bytes,
) -> (StatusCode, String) {
    let mut failure = None;
    let mut has_concurrent_write = false;
    let path = request.uri.path();
    if request.method != "GET" {
        let mut behaviour = lock(&behaviour);
        behaviour.writes.push(path.rsplit('/').next().unwrap().to_owned());
        if path.ends_with("/scale") || path.contains("/nodeclaims") {
            failure = behaviour.scale_failure.take();
            has_concurrent_write = std::mem::take(&mut behaviour.has_concurrent_write);
        }
    }
    if has_concurrent_write {
        let replicas = server.get(path).await["spec"]["replicas"].as_u64().unwrap_or(0);
        server.patch(path, &json!({"spec": {"replicas": replicas + 1}})).await;
    }
    if let Some(Failure::Refuse(code, reason)) = failure {
        let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected by the test"});
        return (StatusCode::from_u16(code).unwrap(), status.to_string());
    }
    request.headers.remove(header::HOST);
    let onward = server.client.request(request.method, format!("{}{}", server.url, request.uri));
    let reply = onward.headers(request.headers).body(body).send().await.unwrap();
    let reply = (reply.status(), reply.text().await.unwrap());
    if failure.is_some() { (StatusCode::GATEWAY_TIMEOUT, String::new()) } else { reply }
}
