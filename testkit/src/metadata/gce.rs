//! GCE's metadata server, with its long polls.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Deref;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::json;
use tokio::sync::watch;

use super::{Proxy, from_now};

const PREEMPTED: &str = "instance/preempted";
const MAINTENANCE: &str = "instance/maintenance-event";
const UPCOMING: &str = "instance/upcoming-maintenance";
const POLICY: &str = "instance/scheduling/on-host-maintenance";
const NOTHING_YET: &str =
    r#"{ "error": "no notifications have been received yet, try again later" }"#;

/// A VM named `node-1` that stops for host maintenance.
#[derive(Clone)]
pub struct Gce {
    pub url: String,
    proxy: Proxy,
    vm: watch::Sender<Vm>,
}

#[derive(Default)]
struct Vm {
    keys: BTreeMap<String, String>,
    ignores_waits: bool,
}

impl Deref for Gce {
    type Target = Proxy;
    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Gce {
    pub async fn start() -> Self {
        let proxy = Proxy::default();
        let vm = watch::Sender::default();
        let routes = Router::new().route("/computeMetadata/v1/{*key}", get(answer));
        let gce = Self { url: proxy.serve(routes.with_state(vm.clone())).await, proxy, vm };
        gce.set_name("node-1");
        gce.set("instance/machine-type", "projects/1234/machineTypes/n2-standard-4");
        gce.set("instance/zone", "projects/1234/zones/us-central1-a");
        gce.set("project/project-id", "example");
        gce.set(POLICY, "TERMINATE");
        gce.withdraw_preemption();
        gce.withdraw_maintenance();
        gce.set(UPCOMING, NOTHING_YET);
        gce
    }

    /// `key` is under `/computeMetadata/v1/`.
    pub fn set(&self, key: &str, value: &str) {
        self.vm.send_modify(|vm| drop(vm.keys.insert(key.to_owned(), value.to_owned())));
    }

    pub fn remove(&self, key: &str) {
        self.vm.send_modify(|vm| drop(vm.keys.remove(key)));
    }

    pub fn set_name(&self, name: &str) {
        self.set("instance/name", name);
        self.set("instance/hostname", &format!("{name}.us-central1-a.c.example.internal"));
    }

    pub fn preempt(&self) {
        self.set(PREEMPTED, "TRUE");
    }

    pub fn withdraw_preemption(&self) {
        self.set(PREEMPTED, "FALSE");
    }

    pub fn announce_maintenance(&self) {
        self.set(MAINTENANCE, "TERMINATE_ON_HOST_MAINTENANCE");
    }

    /// Announces a live migration, and sets the VM's maintenance policy to allow one.
    pub fn announce_migration(&self) {
        self.set(POLICY, "MIGRATE");
        self.set(MAINTENANCE, "MIGRATE_ON_HOST_MAINTENANCE");
    }

    pub fn withdraw_maintenance(&self) {
        self.set(MAINTENANCE, "NONE");
    }

    pub fn schedule_window(&self, in_seconds: i64) -> i64 {
        let start = from_now(in_seconds);
        let window = json!({
            "can_reschedule": "true",
            "maintenance_status": "PENDING",
            "type": "SCHEDULED",
            "latest_window_start_time": start.to_string(),
            "window_start_time": start.to_string(),
            "window_end_time": from_now(in_seconds + 4 * 3600).to_string(),
        });
        self.set(UPCOMING, &window.to_string());
        start.as_millisecond()
    }

    pub fn withdraw_window(&self) {
        self.set(UPCOMING, "NONE");
    }

    /// Answers long polls at once, as some emulators of the real server do.
    pub fn ignore_waits(&self) {
        self.vm.send_modify(|vm| vm.ignores_waits = true);
    }
}

fn etag(value: &str) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(value))
}

async fn answer(
    State(vm): State<watch::Sender<Vm>>,
    Path(key): Path<String>,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let is_flavored = headers.get("Metadata-Flavor").is_some_and(|flavor| flavor == "Google");
    if !is_flavored || headers.contains_key("X-Forwarded-For") {
        return StatusCode::FORBIDDEN.into_response();
    }
    let Ok(seconds) = query.get("timeout_sec").map_or(Ok(u32::MAX), |text| text.parse()) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    if query.get("wait_for_change").is_some_and(|wait| wait.eq_ignore_ascii_case("true")) {
        let tag = |vm: &Vm| vm.keys.get(&key).map(|value| etag(value));
        let last = query.get("last_etag").cloned().or_else(|| tag(&vm.borrow()));
        let mut changes = vm.subscribe();
        let change = changes.wait_for(|vm| vm.ignores_waits || last.is_none() || tag(vm) != last);
        // Whether or not the value changed, the reply is its current value.
        let _ = tokio::time::timeout(Duration::from_secs(seconds.into()), change).await;
    }
    let Some(value) = vm.borrow().keys.get(&key).cloned() else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let status =
        if value == NOTHING_YET { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, [("ETag", etag(&value)), ("Metadata-Flavor", "Google".into())], value).into_response()
}
