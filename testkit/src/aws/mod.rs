//! AWS on loopback: moto, or a mock for what moto ignores. Both are behind one proxy, which records
//! calls and injects failures.

mod fleets;
mod group;
mod mock;
mod moto;
mod price_list;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use ebbtide_remote::lock;

pub use group::MockGroup;
pub use mock::{Mock, MockInstance};
pub use moto::Moto;
pub use price_list::price_list;

use crate::net::serve;
use crate::{Machine, pause};

pub const REGION: &str = crate::process::AWS_REGION;
pub const ZONE: &str = "us-east-1a";
/// The zone of the mock's second subnet.
pub const OTHER_ZONE: &str = "us-east-1b";

/// A call's parameters, and when it arrived.
#[derive(Clone, Debug)]
pub struct Call(BTreeMap<String, String>, Instant);

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// The call has no effect, and gets this status and error code.
    Refuse(u16, &'static str),
    /// The call takes effect, but the caller gets a gateway time-out.
    LoseReply,
}

#[derive(Clone)]
pub struct Aws {
    pub url: String,
    proxy: Arc<Proxy>,
}

struct Proxy {
    backend: Backend,
    calls: Mutex<Vec<Call>>,
    failures: Mutex<Vec<(String, Failure)>>,
    /// How many milliseconds a write waits before it takes effect, and again before it returns.
    write_delay: Mutex<u64>,
}

enum Backend {
    Mock(Mutex<Mock>),
    Moto(Box<Moto>),
}

type Reply = (StatusCode, String);

impl Call {
    /// The parameter's value, or empty if it is absent.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    pub fn arrived(&self) -> Instant {
        self.1
    }

    pub fn action(&self) -> &str {
        self.get("Action")
    }

    /// The values of `KEY.1`, `KEY.2` and so on.
    pub fn list(&self, key: &str) -> Vec<&str> {
        (1..)
            .map(|n| self.get(&format!("{key}.{n}")))
            .take_while(|value| !value.is_empty())
            .collect()
    }

    fn is_write(&self) -> bool {
        !self.action().starts_with("Describe") && self.action() != "AssumeRole"
    }
}

impl Aws {
    pub async fn mock() -> Self {
        Self::behind_proxy(Backend::Mock(Mutex::default())).await
    }

    pub async fn moto() -> Self {
        Self::behind_proxy(Backend::Moto(Box::new(Moto::start().await))).await
    }

    async fn behind_proxy(backend: Backend) -> Self {
        let (calls, failures, write_delay) = Default::default();
        let proxy = Arc::new(Proxy { backend, calls, failures, write_delay });
        Self { url: serve(Router::new().fallback(answer).with_state(proxy.clone())).await, proxy }
    }

    /// Reads or changes the mock directly, without recording a call.
    pub fn with_mock<T>(&self, change: impl FnOnce(&mut Mock) -> T) -> T {
        let Backend::Mock(mock) = &self.proxy.backend else { panic!("this is moto") };
        let mut mock = lock(mock);
        let result = change(&mut mock);
        mock.launch();
        result
    }

    pub fn as_moto(&self) -> &Moto {
        let Backend::Moto(moto) = &self.proxy.backend else { panic!("this is the mock") };
        moto
    }

    pub async fn add_group(&self, name: &str, [min, desired, max]: [u32; 3]) {
        match &self.proxy.backend {
            Backend::Moto(moto) => moto.add_group(name, [min, desired, max]).await,
            Backend::Mock(_) => {
                let group = MockGroup { min, desired, max, ..MockGroup::default() };
                self.with_mock(|mock| mock.groups.insert(name.to_owned(), group));
            }
        }
    }

    /// The running instances of all groups.
    pub async fn machines(&self) -> Vec<Machine> {
        let machine = |(group, name)| Machine {
            provider_id: format!("aws:///{ZONE}/{name}"),
            name,
            group,
            ..Machine::default()
        };
        match &self.proxy.backend {
            Backend::Moto(moto) => moto.members().await.into_iter().map(machine).collect(),
            Backend::Mock(mock) => lock(mock).members(),
        }
    }

    /// Makes the next `times` calls of `action` fail, after any failures that were injected before.
    pub fn inject(&self, action: &str, times: usize, failure: Failure) {
        lock(&self.proxy.failures).extend(vec![(action.to_owned(), failure); times]);
    }

    pub fn slow_writes_by(&self, millis: u64) {
        *lock(&self.proxy.write_delay) = millis / 2;
    }

    /// The calls of `action` that arrived, including those that failed.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        lock(&self.proxy.calls).iter().filter(|call| call.action() == action).cloned().collect()
    }

    /// The actions of all calls that would change something.
    pub fn writes(&self) -> Vec<String> {
        let calls = lock(&self.proxy.calls);
        calls.iter().filter(|call| call.is_write()).map(|call| call.action().to_owned()).collect()
    }
}

async fn answer(State(proxy): State<Arc<Proxy>>, headers: HeaderMap, body: Bytes) -> Reply {
    let call = Call(form_urlencoded::parse(&body).into_owned().collect(), Instant::now());
    lock(&proxy.calls).push(call.clone());
    let failure =
        lock(&proxy.failures).extract_if(.., |(action, _)| action == call.action()).next();
    if let Some((_, Failure::Refuse(status, code))) = failure {
        return mock::failure(&call, status, code, "injected by the test");
    }
    let write_delay = if call.is_write() { *lock(&proxy.write_delay) } else { 0 };
    // As on AWS, a call that has arrived takes effect even if its caller dies.
    let work = tokio::spawn(async move {
        pause(write_delay).await;
        match &proxy.backend {
            Backend::Mock(mock) => lock(mock).answer(&call),
            Backend::Moto(moto) => moto.forward(headers, body).await,
        }
    });
    let reply = work.await.unwrap();
    pause(write_delay).await;
    if failure.is_some() { (StatusCode::GATEWAY_TIMEOUT, String::new()) } else { reply }
}

/// The text of every element with this name. Such elements must not be nested.
fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let open = format!("<{name}>");
    let close = format!("</{name}>");
    xml.split(&open).skip(1).map(|rest| rest.split_once(&close).unwrap().0).collect()
}
