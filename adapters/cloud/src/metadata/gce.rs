//! Google Compute Engine.

use std::time::Duration;

use async_trait::async_trait;
use ebbtide_engine::Span;
use ebbtide_engine::model::Notice;
use ebbtide_remote::Fault;
use reqwest::{Method, RequestBuilder};
use tokio::time::{Instant, sleep_until};

use crate::metadata::parse::{self, Parsed, gce};
use crate::metadata::poll::{SECOND, every, no_such_source};
use crate::metadata::server::{Reply, Server, send};
use crate::metadata::{Identity, Metadata, Options, Reading};

const PREEMPTED: &str = "preempted";
const MAINTENANCE: &str = "maintenance-event";
const UPCOMING: &str = "upcoming-maintenance";

/// A long poll is short, so that a hung connection leaves most of a 30 s notice.
const SERVER_WAITS: Duration = Duration::from_secs(8);
const CLIENT_WAITS: Duration = Duration::from_secs(10);
/// During host maintenance the server is usually away for less than a second.
const SOON: Duration = Duration::from_millis(250);
const UPCOMING_INTERVAL: Duration = Duration::from_secs(2);
/// From `maintenance-event` to the stop, for a machine without accelerators and for one with them.
const MAINTENANCE_NOTICE: Span = Span::from_secs(60);
const MAINTENANCE_NOTICE_WITH_ACCELERATORS: Span = Span::from_secs(60 * 60);

pub(crate) struct Gce {
    server: Server,
    options: Options,
}

impl Gce {
    pub(crate) fn new(server: Server, options: &Options) -> Self {
        Self { server, options: options.clone() }
    }

    fn get(&self, key: &str) -> RequestBuilder {
        self.server.request(Method::GET, &format!("computeMetadata/v1/{key}"))
    }

    async fn read<T>(&self, key: &str, parse: fn(&str) -> Parsed<T>) -> Result<T, Fault> {
        send(self.get(key)).await?.read(parse)
    }

    /// Without an etag, the reply comes at once.
    async fn next_value(&self, source: &str, etag: Option<&str>) -> Result<Reply, Fault> {
        let mut request = self.get(&format!("instance/{source}"));
        if let Some(etag) = etag {
            request = request
                .query(&[("wait_for_change", "true"), ("last_etag", etag)])
                .query(&[("timeout_sec", SERVER_WAITS.as_secs())])
                .timeout(CLIENT_WAITS);
        }
        Ok(send(request).await?)
    }

    async fn long_poll(
        &self,
        source: &'static str,
        report: &(dyn Fn(Reading) + Send + Sync),
        parse: impl Fn(&str) -> Parsed<Vec<Notice>>,
    ) {
        let (mut etag, mut previous) = (None, None);
        loop {
            let start = Instant::now();
            // A fault leaves no etag, so the recovery is reported without a wait.
            let reply = self.next_value(source, etag.take().as_deref()).await;
            let result = reply.and_then(|reply| {
                let notices = reply.read(&parse)?;
                etag = reply.header("ETag").map(str::to_owned);
                Ok(notices)
            });
            // Counted from the start, so it delays only a server that did not wait.
            let spacing = match &result {
                Ok(notices) if previous.as_ref() != Some(notices) => SOON,
                Err(fault) if matches!(fault.status, Some(429 | 503)) => SOON,
                _ => SECOND,
            };
            previous = result.clone().ok();
            report(Reading { source, result });
            sleep_until(start + spacing).await;
        }
    }

    fn maintenance(&self, text: &str) -> Parsed<Vec<Notice>> {
        if let Some(within) = self.options.maintenance_notice {
            return gce::maintenance_event(text, within);
        }
        let mut notices = gce::maintenance_event(text, MAINTENANCE_NOTICE)?;
        for notice in &mut notices {
            notice.with_accelerators = Some(MAINTENANCE_NOTICE_WITH_ACCELERATORS);
        }
        Ok(notices)
    }

    async fn upcoming(&self) -> Result<Vec<Notice>, Fault> {
        let reply = send(self.get("instance/upcoming-maintenance?alt=json")).await?;
        let notices = match reply.status {
            404 => Vec::new(),
            503 if gce::says_nothing_yet(&reply.body) => Vec::new(),
            _ => reply.read(gce::upcoming_maintenance)?,
        };
        // The policy is not cached, since it can be changed while the VM runs.
        let policy = "instance/scheduling/on-host-maintenance";
        if !notices.is_empty() && self.read(policy, gce::migrates).await? {
            return Ok(Vec::new());
        }
        Ok(notices)
    }
}

#[async_trait]
impl Metadata for Gce {
    fn sources(&self) -> &'static [&'static str] {
        &[PREEMPTED, MAINTENANCE, UPCOMING]
    }

    async fn follow(&self, source: &'static str, report: &(dyn Fn(Reading) + Send + Sync)) {
        let preemption_notice = self.options.preemption_notice;
        match source {
            PREEMPTED => {
                self.long_poll(source, report, |text| gce::preempted(text, preemption_notice)).await
            }
            MAINTENANCE => self.long_poll(source, report, |text| self.maintenance(text)).await,
            UPCOMING => every(UPCOMING_INTERVAL, source, report, || self.upcoming()).await,
            _ => {
                let refuse = || async { Err(no_such_source(source, self.sources())) };
                every(SECOND, source, report, refuse).await
            }
        }
    }

    async fn approve(&self, source: &str, _id: &str) -> Result<(), Fault> {
        Err(Fault::refused(format_args!("GCE awaits no approval of {source:?}")))
    }

    async fn identity(&self) -> Result<Identity, Fault> {
        Ok(Identity {
            instance: self.read("instance/name", parse::word).await?,
            machine_type: self.read("instance/machine-type", parse::word).await?,
            zone: self.read("instance/zone", gce::zone).await?,
            project: self.read("project/project-id", parse::word).await?,
        })
    }

    async fn node_name(&self) -> Result<String, Fault> {
        let name = self.read("instance/hostname", gce::node_name).await;
        name.map_err(|fault| fault.with_advice("or pass --node"))
    }
}
