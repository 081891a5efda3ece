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
use crate::aws::Trouble;
use crate::net::serve;

#[derive(Clone)]
pub struct Front {
    pub url: String,
    conduct: Arc<Mutex<Conduct>>,
}

#[derive(Default)]
struct Conduct {
    writes: Vec<String>,
    scale_trouble: Option<Trouble>,
    has_concurrent_write: bool,
}

impl Front {
    pub async fn start(server: &Kube) -> Self {
        // A client in the test's own process inherits its environment, and would use these proxies.
        let set =
            |names: [&str; 2]| names.map(|name| std::env::var(name).unwrap_or_default()).concat();
        let is_direct = set(["HTTPS_PROXY", "https_proxy"]).is_empty()
            || set(["NO_PROXY", "no_proxy"]).contains("127.0.0.1");
        assert!(is_direct, "a proxy is set; add 127.0.0.1 to NO_PROXY");

        let conduct = Arc::<Mutex<Conduct>>::default();
        let routes = Router::new().fallback(forward).with_state((server.clone(), conduct.clone()));
        Self { url: serve(routes).await, conduct }
    }

    /// The last path segment of each write: `scale`, or a Machine's name.
    pub fn writes(&self) -> Vec<String> {
        lock(&self.conduct).writes.clone()
    }

    /// Makes the next write to `/scale` fail.
    pub fn arrange(&self, trouble: Trouble) {
        lock(&self.conduct).scale_trouble = Some(trouble);
    }

    /// Just before the next write to `/scale`, someone else adds a replica.
    pub fn arrange_a_rival(&self) {
        lock(&self.conduct).has_concurrent_write = true;
    }
}

async fn forward(
    State((server, conduct)): State<(Kube, Arc<Mutex<Conduct>>)>,
    mut request: Parts,
    body: Bytes,
) -> (StatusCode, String) {
    let (mut trouble, mut has_concurrent_write, path) = (None, false, request.uri.path());
    if request.method != "GET" {
        let mut conduct = lock(&conduct);
        conduct.writes.push(path.rsplit('/').next().unwrap().to_owned());
        if path.ends_with("/scale") {
            (trouble, has_concurrent_write) =
                (conduct.scale_trouble.take(), std::mem::take(&mut conduct.has_concurrent_write));
        }
    }
    if has_concurrent_write {
        let replicas = server.get(path).await["spec"]["replicas"].as_u64().unwrap_or(0);
        server.patch(path, &json!({"spec": {"replicas": replicas + 1}})).await;
    }
    if let Some(Trouble::Refuse(code, reason)) = trouble {
        let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "as the test arranged"});
        return (StatusCode::from_u16(code).unwrap(), status.to_string());
    }
    request.headers.remove(header::HOST);
    let onward = server.client.request(request.method, format!("{}{}", server.url, request.uri));
    let reply = onward.headers(request.headers).body(body).send().await.unwrap();
    let reply = (reply.status(), reply.text().await.unwrap());
    if trouble.is_some() { (StatusCode::GATEWAY_TIMEOUT, String::new()) } else { reply }
}
