//! Loopback addresses, and waiting.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Json, Router};
use ebbtide_remote::lock;
use reqwest::{Client, Url};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

/// Generous, because it only ends a test that has already failed.
const TIMEOUT: Duration = Duration::from_secs(120);

/// A port below the ephemeral range, so that no outgoing connection takes it before it is used.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 20_000 + (std::process::id() * 101 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 10_000;
    let mut ports = std::iter::repeat_with(|| next() as u16);
    ports.find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

/// Serves until the test's runtime ends, and returns the URL.
pub(crate) async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

pub(crate) fn client(url: &str) -> Client {
    let url = Url::parse(url).unwrap();
    assert_eq!(url.host_str(), Some("127.0.0.1"));
    ebbtide_remote::http_client(&url, TIMEOUT).unwrap()
}

/// The status is 0 if there was no reply.
pub async fn http_get(url: &str) -> (u16, String) {
    match client(url).get(url).send().await {
        Ok(reply) => (reply.status().as_u16(), reply.text().await.unwrap_or_default()),
        Err(error) => (0, error.to_string()),
    }
}

pub async fn pause(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

/// Waits until `holds`, and fails the test if that takes minutes.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        pause(100).await;
    }
}

/// Records the JSON that is posted to it, and never answers.
pub struct Webhook {
    pub url: String,
    posts: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    pub async fn start() -> Self {
        let posts = Arc::<Mutex<Vec<Value>>>::default();
        let sink = posts.clone();
        let keep = async move |Json(body): Json<Value>| {
            lock(&sink).push(body);
            std::future::pending::<()>().await;
        };
        Self { url: serve(Router::new().fallback(keep)).await, posts }
    }

    pub fn posts(&self) -> Vec<Value> {
        lock(&self.posts).clone()
    }
}
