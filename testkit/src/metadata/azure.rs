//! Azure's instance metadata service, with Scheduled Events.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Json, Router};
use ebbtide_remote::lock;
use serde_json::{Value, json};

use super::{Proxy, from_now};
use crate::pause;

/// The metadata service of the VM named [`Azure::VM`].
#[derive(Clone)]
pub struct Azure {
    pub url: String,
    proxy: Proxy,
    schedule: Shared,
}

type Shared = Arc<Mutex<Schedule>>;

#[derive(Default)]
struct Schedule {
    incarnation: u32,
    events: BTreeMap<String, Value>,
    approvals: Vec<String>,
    first_call_millis: u64,
}

impl Deref for Azure {
    type Target = Proxy;
    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Azure {
    pub const VM: &str = "pool_1";

    pub async fn start() -> Self {
        let proxy = Proxy::default();
        let schedule = Shared::default();
        let routes = Router::new()
            .route("/metadata/instance/compute", get(describe))
            .route("/metadata/scheduledevents", get(list).post(approve))
            .layer(map_request(check))
            .with_state(schedule.clone());
        Self { url: proxy.serve(routes).await, proxy, schedule }
    }

    /// Schedules an event for this VM only. `kind` is, for example, `Preempt` or `Freeze`.
    pub fn schedule(&self, id: &str, kind: &str, in_seconds: i64) -> i64 {
        self.schedule_for(&[Self::VM], id, kind, in_seconds)
    }

    pub fn schedule_for(&self, vms: &[&str], id: &str, kind: &str, in_seconds: i64) -> i64 {
        let time = from_now(in_seconds);
        let event = json!({
            "EventId": id,
            "EventType": kind,
            "EventStatus": "Scheduled",
            "EventSource": "Platform",
            "ResourceType": "VirtualMachine",
            "Resources": vms,
            "NotBefore": time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
            "Description": "",
            "DurationInSeconds": -1,
        });
        lock(&self.schedule).edit().insert(id.to_owned(), event);
        time.as_millisecond()
    }

    /// Starts the event, as an approval also does.
    pub fn begin(&self, id: &str) {
        lock(&self.schedule).begin(id).unwrap();
    }

    pub fn withdraw(&self, id: &str) {
        lock(&self.schedule).edit().remove(id);
    }

    /// The ids of the events that were approved, repeats included.
    pub fn approvals(&self) -> Vec<String> {
        lock(&self.schedule).approvals.clone()
    }

    /// Reads of the events take this long, until a caller has waited for one.
    pub fn slow_first_call_by(&self, millis: u64) {
        lock(&self.schedule).first_call_millis = millis;
    }
}

impl Schedule {
    fn edit(&mut self) -> &mut BTreeMap<String, Value> {
        self.incarnation += 1;
        &mut self.events
    }

    fn begin(&mut self, id: &str) -> Option<()> {
        let event = self.edit().get_mut(id)?;
        event["EventStatus"] = "Started".into();
        event["NotBefore"] = "".into();
        Some(())
    }
}

async fn check(request: Request) -> Result<Request, StatusCode> {
    let headers = request.headers();
    let is_valid = headers.get("Metadata").is_some_and(|value| value == "true")
        && !headers.contains_key("X-Forwarded-For")
        && request.uri().query().is_some_and(|query| query.contains("api-version=20"));
    if is_valid { Ok(request) } else { Err(StatusCode::BAD_REQUEST) }
}

async fn describe() -> Json<Value> {
    Json(json!({
        "name": Azure::VM,
        "vmSize": "Standard_D4s_v5",
        "location": "westeurope",
        "zone": "2",
        "subscriptionId": "00000000-0000-0000-0000-000000000001",
    }))
}

async fn list(State(schedule): State<Shared>) -> Json<Value> {
    let millis = lock(&schedule).first_call_millis;
    pause(millis).await;
    let mut schedule = lock(&schedule);
    schedule.first_call_millis = 0;
    let events = Vec::from_iter(schedule.events.values());
    Json(json!({"DocumentIncarnation": schedule.incarnation, "Events": events}))
}

async fn approve(State(schedule): State<Shared>, body: String) -> Result<(), StatusCode> {
    const MALFORMED: StatusCode = StatusCode::BAD_REQUEST;
    let body: Value = serde_json::from_str(&body).map_err(|_| MALFORMED)?;
    let mut schedule = lock(&schedule);
    for request in body["StartRequests"].as_array().ok_or(MALFORMED)? {
        let id = request["EventId"].as_str().ok_or(MALFORMED)?;
        schedule.begin(id).ok_or(MALFORMED)?;
        schedule.approvals.push(id.to_owned());
    }
    Ok(())
}
