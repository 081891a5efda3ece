//! Termination notices from a cloud's metadata server. `docs/reference/notice-sources.md` lists the keys.
//!
//! - A reading is a source's whole set of notices, or a fault. A fault means "unknown".
//! - Sources share no notices, so one can never withdraw another's.
//! - There is no policy here: nothing judges whether a notice is near, or worth a drain.

mod address;
mod aws;
mod azure;
mod gce;
mod imds;
pub mod parse;
mod poll;
mod server;

use std::sync::Arc;

use async_trait::async_trait;
use ebbtide_engine::Span;
use ebbtide_engine::model::Notice;
use ebbtide_remote::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    Aws,
    Gce,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The server's URL, whose scheme is optional. It overrides the environment and the cloud's own address.
    pub url: Option<String>,
    /// GCE: from `preempted` to the machine's end.
    pub preemption_notice: Span,
    /// GCE: from `maintenance-event` to the machine's stop. By default, what GCE gives such a machine.
    pub maintenance_notice: Option<Span>,
    /// AWS: how long the lifecycle hook holds an instance.
    pub lifecycle_timeout: Span,
    /// AWS: the hook to complete, where a group has several.
    pub lifecycle_hook: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            url: None,
            preemption_notice: Span::from_secs(30),
            maintenance_notice: None,
            lifecycle_timeout: Span::from_secs(5 * 60),
            lifecycle_hook: None,
        }
    }
}

/// What one poll of one source found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    pub source: &'static str,
    pub result: Result<Vec<Notice>, Fault>,
}

/// The machine, as a message to people names it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    pub instance: String,
    pub machine_type: String,
    pub zone: String,
    /// GCE's project, AWS's account or Azure's subscription.
    pub project: String,
}

#[async_trait]
pub trait Metadata: Send + Sync {
    fn sources(&self) -> &'static [&'static str];

    /// Never returns. Calls `report` after every poll, with the source's whole present set of
    /// notices.
    async fn follow(&self, source: &'static str, report: &(dyn Fn(Reading) + Send + Sync));

    /// For a notice with `awaits_approval`, once the node is drained. Safe to repeat.
    async fn approve(&self, source: &str, id: &str) -> Result<(), Fault>;

    async fn identity(&self) -> Result<Identity, Fault>;

    /// The name of the machine's Node, which only GCE knows.
    async fn node_name(&self) -> Result<String, Fault>;
}

/// Sends nothing. It reads the environment only if `options` has no address.
pub fn connect(platform: Platform, options: &Options) -> Result<Arc<dyn Metadata>, Fault> {
    let url = address::choose(platform, options.url.as_deref(), |name| std::env::var(name).ok())?;
    let server = server::Server::new(platform, url)?;
    Ok(match platform {
        Platform::Aws => Arc::new(aws::Aws::new(server, options)),
        Platform::Gce => Arc::new(gce::Gce::new(server, options)),
        Platform::Azure => Arc::new(azure::Azure::new(server)),
    })
}
