//! The engine decides everything about a node's life. [`Engine::handle`] takes a timestamped
//! [`Event`] and gives [`Decision`]s, each with a typed [`Reason`].
//!
//! ```text
//! event ─► view ─► policy ─► intents ─► executor ─► decisions
//! ```
//!
//! Invariants:
//! - Equal events give equal decisions on every machine. The crate is `no_std`, so it has no clock,
//!   I/O or thread to reach for, and clippy denies floating point and unordered maps.
//! - An event costs what it touches: sums and indexes are kept up to date.
//! - An action is a request. It is assumed to take effect until it fails or times out.
//! - Nothing is decided on a partial view.
//! - Policies propose, and the executor disposes: it alone issues requests, and owns every budget.
//! - A [`Reason`] explains a decision, and never decides one.

#![no_std]
#![deny(clippy::float_arithmetic, clippy::disallowed_types, clippy::std_instead_of_core)]

extern crate alloc;

mod agent;
mod change_log;
pub mod checkpoint;
mod cluster;
mod config;
mod decision;
mod engine;
mod event;
mod executor;
pub mod host;
mod lifecycle;
mod lookup;
pub mod model;
pub mod placement;
mod policy;
mod reason;
mod rollout;
mod time;
mod view;

pub use checkpoint::Checkpoint;
pub use cluster::{Cluster, DriverSlots, NodeId, NodeView, Storage};
pub use config::{
    AgentConfig, Config, GroupConfig, Headroom, HealthCheck, Limits, NodeMark, NodeRequirement,
    NoticeConfig, Packing, PackingConfig, PinBy, Policy, RemovalConfig, RolloutConfig, Schedule,
    Template, Thresholds, ValidationMode,
};
pub use decision::{
    Action, ActionId, AllowedPods, Decision, Edit, Eviction, Launch, NewPod, NodeRef, Nomination,
    Outcome, Purpose, Write,
};
pub use engine::{Engine, GroupFigures, GroupStatus, Largest};
pub use event::{Event, UnattachedMachines};
pub use executor::{PodResult, RemovalResult, Removals, Underway};
pub use lifecycle::NodeState;
pub use policy::{Comparison, LONGEST_KEEP, Learned, OfferingFigures, common_part};
pub use reason::{DrainTiming, ForeignReason, Reason, Reuse, Step, Usage, Verdict};
pub use time::{Instant, Now, Span, WallTime};
pub use view::templates::in_zone;
pub use view::{Machines, RecentEviction, UnjoinedMachines};
