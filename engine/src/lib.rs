//! The engine decides everything about a node's life. [`Engine::handle`] takes a timestamped
//! [`Event`] and gives [`Decision`]s, each with a typed [`Reason`].
//!
//! Invariants:
//! - Equal events give equal decisions on every machine. The crate is `no_std`, so it has no clock,
//!   I/O or thread to reach for, and clippy denies floating point and unordered maps.
//! - An event costs what it touches: sums and indexes are kept up to date.
//! - An action is a request. It is assumed to take effect until it fails or times out.
//! - Nothing is decided on a partial view.

#![no_std]
#![deny(clippy::float_arithmetic, clippy::disallowed_types, clippy::std_instead_of_core)]

extern crate alloc;

pub mod checkpoint;
mod cluster;
mod config;
mod decision;
mod engine;
mod event;
pub mod host;
mod lookup;
mod membership;
pub mod model;
pub mod placement;
mod reason;
mod record;
mod removal;
mod requests;
mod rollout;
mod scaling;
mod termination;
mod time;

pub use cluster::{Cluster, DriverSlots, NodeId, NodeView, Storage};
pub use config::{
    AgentConfig, Config, GroupConfig, Headroom, HealthCheck, Limits, NodeMark, NoticeConfig,
    Packing, PackingConfig, PinBy, Policy, RemovalConfig, RolloutConfig, Schedule, Template,
    Thresholds, ValidationMode,
};
pub use decision::{Action, ActionId, Decision, Eviction, NodeRef};
pub use engine::{Checkpoint, Engine, Memory};
pub use event::{Event, Outcome, UnattachedMachines};
pub use membership::Machines;
pub use reason::{Reason, Step, Usage};
pub use removal::{PodResult, RecentEviction, RemovalResult, Removals, Underway, Verdict};
pub use rollout::{Edit, NewPod, Write};
pub use scaling::{Comparison, GroupFigures, GroupStatus, Largest, UnjoinedMachines};
pub use time::{Instant, Now, Span, WallTime};
