//! Runs the engine against a cluster and a cloud. `docs/running.md` is the manual.
//!
//! One task, the host, owns the engine. Watches, the cloud's poller and finished actions write to
//! its bounded inbox, and wait when that is full. Nothing here decides anything.
//!
//! Invariants:
//! - An action starts once its event is on disk, or after a second if the disk is slow or full.
//! - A cloud group's writes go one at a time, in the engine's order.
//! - The engine never gets a cloud report that was read before an outcome it has heard.

mod actions;
mod announce;
mod client;
mod clock;
mod controller;
mod dashboard;
mod host;
mod http;
mod inbox;
mod logs;
mod metrics;
mod options;
mod poller;
mod providers;
mod recorder;
mod reload;
mod view;

pub use client::{Answer, ask_controller};
pub use controller::{Ending, run_controller};
pub use logs::{LogFormat, start_logging};
pub use options::{ControllerOptions, LeaderElection};
pub use providers::{Provider, ProviderOptions};
