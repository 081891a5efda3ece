//! Azure's Scheduled Events.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use ebbtide_engine::model::Notice;
use ebbtide_remote::{Fault, retry};
use reqwest::Method;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::metadata::parse::azure::{self, Approval};
use crate::metadata::poll::{SECOND, every, no_such_source};
use crate::metadata::server::{Reply, Server, send};
use crate::metadata::{Identity, Metadata, Reading};

const SCHEDULED: &str = "scheduled-events";
const EVENTS_PATH: &str = "metadata/scheduledevents?api-version=2020-07-01";
const COMPUTE_PATH: &str = "metadata/instance/compute?api-version=2021-02-01";

/// The first call switches the service on, which may take two minutes.
const FIRST_TIMEOUT: Duration = Duration::from_secs(130);
const LATER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Azure {
    server: Server,
    identity: OnceCell<Identity>,
    has_answered: AtomicBool,
}

impl Azure {
    pub(crate) fn new(server: Server) -> Self {
        Self { server, identity: OnceCell::new(), has_answered: AtomicBool::new(false) }
    }

    async fn this_vm(&self) -> Result<&Identity, Fault> {
        let read = || async {
            send(self.server.request(Method::GET, COMPUTE_PATH)).await?.read(azure::identity)
        };
        self.identity.get_or_try_init(read).await
    }

    async fn events(&self) -> Result<Reply, Fault> {
        let has_answered = self.has_answered.load(Ordering::Relaxed);
        let timeout = if has_answered { LATER_TIMEOUT } else { FIRST_TIMEOUT };
        let reply = send(self.server.request(Method::GET, EVENTS_PATH).timeout(timeout)).await?;
        self.has_answered.fetch_or(reply.status == 200, Ordering::Relaxed);
        Ok(reply)
    }

    async fn poll(&self, source: &str) -> Result<Vec<Notice>, Fault> {
        if source != SCHEDULED {
            return Err(no_such_source(source, self.sources()));
        }
        let vm = &self.this_vm().await?.instance;
        self.events().await?.read(|text| azure::scheduled_events(text, vm))
    }

    async fn try_to_approve(&self, id: &str) -> Result<(), Fault> {
        let vm = &self.this_vm().await?.instance;
        match self.events().await?.read(|text| azure::approval(text, vm, id))? {
            Approval::Needless => Ok(()),
            Approval::NotOursAlone => Err(Fault::refused(format_args!(
                "Azure's event {id} is not for {vm} alone, and approval would start it on other VMs; it will start at its own time"
            ))),
            Approval::Awaited => {
                let request = self.server.request(Method::POST, EVENTS_PATH).timeout(LATER_TIMEOUT);
                send(request.json(&json!({"StartRequests": [{"EventId": id}]}))).await?.succeeded()
            }
        }
    }
}

#[async_trait]
impl Metadata for Azure {
    fn sources(&self) -> &'static [&'static str] {
        &[SCHEDULED]
    }

    async fn follow(&self, source: &'static str, report: &(dyn Fn(Reading) + Send + Sync)) {
        every(SECOND, source, report, || self.poll(source)).await
    }

    async fn approve(&self, source: &str, id: &str) -> Result<(), Fault> {
        if source != SCHEDULED {
            return Err(no_such_source(source, self.sources()));
        }
        retry(|| self.try_to_approve(id)).await
    }

    async fn identity(&self) -> Result<Identity, Fault> {
        self.this_vm().await.cloned()
    }

    async fn node_name(&self) -> Result<String, Fault> {
        Err(Fault::refused("Azure's metadata server does not know the Node's name; pass --node"))
    }
}
