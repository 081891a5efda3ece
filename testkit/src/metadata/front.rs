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
pub enum Trouble {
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
pub struct Front {
    trouble: watch::Sender<Option<Trouble>>,
    requests: Arc<AtomicUsize>,
}

impl Front {
    /// Makes every request fail until the failure is cleared, including long polls that are
    /// waiting.
    pub fn trouble(&self, trouble: Trouble) {
        self.trouble.send_replace(Some(trouble));
    }

    pub fn clear_trouble(&self) {
        self.trouble.send_replace(None);
    }

    /// How many requests arrived, including those that failed.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    pub(super) async fn serve(&self, routes: Router) -> String {
        serve(routes.layer(from_fn_with_state(self.clone(), intercept))).await
    }
}

async fn intercept(State(front): State<Front>, request: Request, next: Next) -> Response {
    front.requests.fetch_add(1, Ordering::Relaxed);
    let mut troubles = front.trouble.subscribe();
    let trouble = async { troubles.wait_for(Option::is_some).await.unwrap().unwrap() };
    let trouble = tokio::select! {
        biased;
        trouble = trouble => trouble,
        response = next.run(request) => return response,
    };
    match trouble {
        Trouble::Status(status) => StatusCode::from_u16(status).unwrap().into_response(),
        Trouble::Garbage => "<html>It works!</html>".into_response(),
        Trouble::Oversized => " ".repeat(1 << 20).into_response(),
        Trouble::Hang => std::future::pending().await,
    }
}
