//! The proxy in front of each mock, which counts requests and injects failures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;

use crate::net::serve;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// This status, such as 503, with no body.
    Status(u16),
    /// A 200 with a web page.
    Garbage,
    /// A 200 with a mebibyte of spaces.
    Oversized,
    /// No reply, even after the failure is cleared.
    Hang,
}

#[derive(Clone, Default)]
pub struct Proxy {
    failure: watch::Sender<Option<Failure>>,
    requests: Arc<AtomicUsize>,
}

impl Proxy {
    /// Makes every request fail until the failure is cleared, including long polls that are
    /// waiting.
    pub fn fail_with(&self, failure: Failure) {
        self.failure.send_replace(Some(failure));
    }

    pub fn clear_failure(&self) {
        self.failure.send_replace(None);
    }

    /// How many requests arrived, including those that failed.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    pub(super) async fn serve(&self, routes: Router) -> String {
        serve(routes.layer(from_fn_with_state(self.clone(), intercept))).await
    }
}

async fn intercept(State(proxy): State<Proxy>, request: Request, next: Next) -> Response {
    proxy.requests.fetch_add(1, Ordering::Relaxed);
    let mut failures = proxy.failure.subscribe();
    let failure = async { failures.wait_for(Option::is_some).await.unwrap().unwrap() };
    let failure = tokio::select! {
        biased;
        failure = failure => failure,
        response = next.run(request) => return response,
    };
    match failure {
        Failure::Status(status) => StatusCode::from_u16(status).unwrap().into_response(),
        Failure::Garbage => "<html>It works!</html>".into_response(),
        Failure::Oversized => " ".repeat(1 << 20).into_response(),
        Failure::Hang => std::future::pending().await,
    }
}
