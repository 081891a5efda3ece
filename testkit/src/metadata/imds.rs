//! EC2's instance metadata service, with its session tokens.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use ebbtide_remote::lock;
use serde_json::{Value, json};

use super::{Proxy, from_now};
use crate::aws::{REGION, ZONE};

const SPOT: &str = "meta-data/spot/instance-action";
const REBALANCE: &str = "meta-data/events/recommendations/rebalance";
const SCHEDULED: &str = "meta-data/events/maintenance/scheduled";
const LIFECYCLE: &str = "meta-data/autoscaling/target-lifecycle-state";
const TTL_HEADER: &str = "X-aws-ec2-metadata-token-ttl-seconds";

/// The instance `i-0001`, in service, which requires tokens.
#[derive(Clone)]
pub struct Imds {
    pub url: String,
    proxy: Proxy,
    instance: Shared,
}

type Shared = Arc<Mutex<Instance>>;

#[derive(Default)]
struct Instance {
    keys: BTreeMap<String, String>,
    events: BTreeMap<String, Value>,
    /// Each token with its expiry. None is ever removed.
    tokens: BTreeMap<String, Instant>,
    longest_token_life: Option<u64>,
    token_refusal: Option<StatusCode>,
    unauthorized: usize,
}

impl Deref for Imds {
    type Target = Proxy;
    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Imds {
    pub async fn start() -> Self {
        let proxy = Proxy::default();
        let instance = Shared::default();
        let routes = Router::new()
            .route("/latest/api/token", put(issue_token))
            .route("/latest/{*key}", get(answer))
            .with_state(instance.clone());
        let imds = Self { url: proxy.serve(routes).await, proxy, instance };
        imds.set_instance("i-0001");
        imds.set(SCHEDULED, "[]");
        imds.set_lifecycle("InService");
        imds
    }

    /// `key` is under `/latest/`.
    pub fn set(&self, key: &str, value: &str) {
        lock(&self.instance).keys.insert(key.to_owned(), value.to_owned());
    }

    pub fn remove(&self, key: &str) {
        lock(&self.instance).keys.remove(key);
    }

    pub fn set_instance(&self, id: &str) {
        let document = json!({
            "accountId": "123456789012",
            "availabilityZone": ZONE,
            "instanceId": id,
            "instanceType": "m5.large",
            "region": REGION,
        });
        self.set("dynamic/instance-identity/document", &document.to_string());
        self.set("meta-data/instance-id", id);
    }

    pub fn preempt(&self, in_seconds: i64) -> i64 {
        let time = from_now(in_seconds);
        self.set(SPOT, &json!({"action": "terminate", "time": time.to_string()}).to_string());
        time.as_millisecond()
    }

    pub fn withdraw_preemption(&self) {
        self.remove(SPOT);
    }

    pub fn advise_rebalance(&self) {
        self.set(REBALANCE, &json!({"noticeTime": from_now(0).to_string()}).to_string());
    }

    pub fn withdraw_rebalance(&self) {
        self.remove(REBALANCE);
    }

    /// Schedules a maintenance event. `code` is, for example, `system-reboot`.
    pub fn schedule(&self, id: &str, code: &str, in_seconds: i64) -> i64 {
        let time = from_now(in_seconds);
        let not_before = time.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
        let event =
            json!({"EventId": id, "Code": code, "State": "active", "NotBefore": not_before});
        self.change_event(id, |old| *old = event);
        time.as_millisecond()
    }

    /// Cancels the event, which stays in the list.
    pub fn cancel(&self, id: &str) {
        self.change_event(id, |event| event["State"] = "canceled".into());
    }

    fn change_event(&self, id: &str, change: impl FnOnce(&mut Value)) {
        let mut instance = lock(&self.instance);
        change(instance.events.entry(id.to_owned()).or_default());
        let list = Value::from_iter(instance.events.values().cloned());
        instance.keys.insert(SCHEDULED.to_owned(), list.to_string());
    }

    /// Sets the target lifecycle state, such as `Terminated` or `InService`.
    pub fn set_lifecycle(&self, state: &str) {
        self.set(LIFECYCLE, state);
    }

    pub fn expire_tokens(&self) {
        lock(&self.instance).tokens.values_mut().for_each(|end| *end = Instant::now());
    }

    pub fn limit_token_life(&self, seconds: u64) {
        lock(&self.instance).longest_token_life = Some(seconds);
    }

    /// Requests for a token get this status, and reads need none. `None` requires tokens again.
    pub fn refuse_tokens(&self, status: Option<u16>) {
        lock(&self.instance).token_refusal = status.map(|code| StatusCode::from_u16(code).unwrap());
    }

    pub fn tokens_issued(&self) -> usize {
        lock(&self.instance).tokens.len()
    }

    /// How many reads got a 401.
    pub fn unauthorized(&self) -> usize {
        lock(&self.instance).unauthorized
    }
}

async fn issue_token(State(instance): State<Shared>, headers: HeaderMap) -> Response {
    let mut instance = lock(&instance);
    let forwarded = headers.contains_key("X-Forwarded-For").then_some(StatusCode::FORBIDDEN);
    if let Some(status) = instance.token_refusal.or(forwarded) {
        return status.into_response();
    }
    let asked = headers.get(TTL_HEADER).and_then(|life| life.to_str().ok()?.parse::<u64>().ok());
    let Some(asked @ 1..=21_600) = asked else { return StatusCode::BAD_REQUEST.into_response() };
    let life = asked.min(instance.longest_token_life.unwrap_or(asked));
    let token = format!("token-{}==", instance.tokens.len());
    instance.tokens.insert(token.clone(), Instant::now() + Duration::from_secs(life));
    ([(TTL_HEADER, life.to_string())], token).into_response()
}

async fn answer(
    State(instance): State<Shared>,
    Path(key): Path<String>,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    let mut instance = lock(&instance);
    let is_authorized = match Vec::from_iter(headers.get_all("X-aws-ec2-metadata-token"))[..] {
        [] => instance.token_refusal.is_some(),
        [token] => {
            instance.tokens.get(token.to_str().unwrap()).is_some_and(|&end| Instant::now() < end)
        }
        _ => false,
    };
    if !is_authorized {
        instance.unauthorized += 1;
        return Err(StatusCode::UNAUTHORIZED);
    }
    instance.keys.get(&key).cloned().ok_or(StatusCode::NOT_FOUND)
}
