//! Runs the engine against a cluster, as the controller (`docs/reference/controller.md`) or as a node's agent
//! (`docs/reference/node-agent.md`).
//!
//! One task, the event loop, drives the engine's host. Watches, the cloud's poller and finished actions write to
//! its bounded inbox, and wait when that is full. Nothing here decides anything.
//!
//! Invariants:
//! - An action starts once its event is on disk, or after a second if the disk is slow or full.
//!   Those that serve a notice do not wait.
//! - A cloud group's writes go one at a time, in the engine's order, except that a launch may pass
//!   removals.

mod actions;
mod agent;
mod announce;
mod catalog;
mod client;
mod clients;
mod clock;
mod cloud_queue;
mod connections;
mod controller;
mod daemon_metrics;
mod dashboard;
mod event_loop;
mod http;
mod inbox;
mod journal_writer;
mod kube_events;
mod launch_record;
mod load_balancers;
mod logs;
mod metrics;
mod offering_metrics;
mod options;
mod poller;
mod process;
mod providers;
mod recorder;
mod redact;
mod reload;
mod rollouts;
mod runtime;
mod slack;
mod snapshot;
mod task;
mod terminating;
mod watches;

pub use agent::{AgentOptions, run_agent};
pub use catalog::aws_catalog;
pub use client::{Answer, ask_controller};
pub use controller::{Ending, run_controller};
pub use ebbtide_cloud::metadata::Platform;
pub use logs::{LogFormat, start_logging};
pub use options::{ControllerOptions, LeaderElection, ProcessOptions, Provider, ProviderOptions};
