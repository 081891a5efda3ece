//! GCE on loopback: a mock of the Compute API and of the metadata server's token, behind a proxy
//! that records calls and injects failures.

mod mock;
mod tokens;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use ebbtide_remote::lock;
use serde_json::{Value, json};

pub use crate::aws::Failure;
pub use mock::{Mock, MockGroup, MockInstance};
pub use tokens::SUBJECT_TOKEN;

use crate::Machine;
use crate::net::serve;

pub const PROJECT: &str = "acme";
pub const REGION: &str = "us-central1";
pub const ZONE: &str = "us-central1-a";
/// The token that is accepted at first.
pub const TOKEN: &str = "fake-gce-token";
const TOKEN_PATH: &str = "/computeMetadata/v1/instance/service-accounts/default/token";

#[derive(Clone, Debug)]
pub struct Call {
    /// The last segment of a POST's path; else `get` or `patch`, or `token` at the metadata server.
    pub action: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
}

#[derive(Clone)]
pub struct Gce {
    pub url: String,
    proxy: Arc<Mutex<Proxy>>,
}

#[derive(Default)]
struct Proxy {
    mock: Mock,
    token: String,
    calls: Vec<Call>,
    failures: Vec<(String, Failure)>,
}

type Reply = (StatusCode, String);

impl Gce {
    pub async fn mock() -> Self {
        let proxy = Arc::new(Mutex::new(Proxy { token: TOKEN.into(), ..Proxy::default() }));
        Self { url: serve(Router::new().fallback(answer).with_state(proxy.clone())).await, proxy }
    }

    /// For `GCE_METADATA_HOST`.
    pub fn host(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Reads or changes the mock directly, without recording a call.
    pub fn with_mock<T>(&self, change: impl FnOnce(&mut Mock) -> T) -> T {
        let mock = &mut lock(&self.proxy).mock;
        let result = change(mock);
        mock.launch();
        result
    }

    pub fn add_group(&self, name: &str, size: u32, is_regional: bool) {
        let group = MockGroup { size, is_regional, ..MockGroup::default() };
        self.with_mock(|mock| mock.groups.insert(name.to_owned(), group));
    }

    /// The running instances of all groups.
    pub fn machines(&self) -> Vec<Machine> {
        let machine = |MockInstance { name, zone, group, .. }: &MockInstance| Machine {
            name: name.clone(),
            provider_id: format!("gce://{PROJECT}/{zone}/{name}"),
            group: group.clone(),
            ..Machine::default()
        };
        self.with_mock(|mock| mock.instances.iter().filter(|i| i.runs()).map(machine).collect())
    }

    /// From now on, only this token is accepted, and the metadata server returns it.
    pub fn rotate_token(&self, token: &str) {
        lock(&self.proxy).token = token.to_owned();
    }

    /// Makes the next call of `action` fail, after any failures that were injected before.
    pub fn inject(&self, action: &str, failure: Failure) {
        lock(&self.proxy).failures.push((action.to_owned(), failure));
    }

    /// The calls of `action` that arrived, including those that failed.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        lock(&self.proxy).calls.iter().filter(|call| call.action == action).cloned().collect()
    }

    pub fn writes(&self) -> usize {
        self.calls("resize").len() + self.calls("deleteInstances").len() + self.calls("patch").len()
    }
}

fn refusal(status: u16, reason: &str, message: &str) -> Reply {
    let errors = [json!({"domain": "global", "reason": reason, "message": message})];
    let body = json!({"error": {"code": status, "message": message, "errors": errors}});
    (StatusCode::from_u16(status).unwrap(), body.to_string())
}

async fn answer(State(proxy): State<Arc<Mutex<Proxy>>>, request: Parts, body: Bytes) -> Reply {
    let mut proxy = lock(&proxy);
    let path = request.uri.path();
    let header = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let action = match request.method.as_str() {
        "POST" => path.rsplit('/').next().unwrap(),
        "PATCH" => "patch",
        _ if path == TOKEN_PATH => "token",
        _ => "get",
    };
    let call = Call {
        action: action.to_owned(),
        query: form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes())
            .into_owned()
            .collect(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    proxy.calls.push(call.clone());
    let failure = proxy.failures.extract_if(.., |(injected, _)| injected == action).next();
    if let Some((_, Failure::Refuse(status, reason))) = failure {
        return refusal(status, reason, "injected by the test");
    }
    if let Some(reply) = tokens::answer(&request, &body, &proxy.token) {
        return reply;
    }
    if action == "token" && header("metadata-flavor") == "Google" {
        let grant =
            json!({"access_token": proxy.token, "expires_in": 3599, "token_type": "Bearer"});
        return (StatusCode::OK, grant.to_string());
    }
    if header("authorization") != format!("Bearer {}", proxy.token) {
        return refusal(401, "authError", "Invalid Credentials");
    }
    if request.method == "POST" && header("content-length").is_empty() {
        return (StatusCode::LENGTH_REQUIRED, String::new());
    }
    let reply = proxy.mock.answer(path, &call);
    if failure.is_some() { (StatusCode::GATEWAY_TIMEOUT, String::new()) } else { reply }
}
