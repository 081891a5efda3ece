//! The Kubernetes API: watches that yield the engine's objects, writes with preconditions, Events,
//! and the Lease.
//!
//! No raw object outlives the message that it came in. Every write passes the process's
//! [`Permit`](ebbtide_remote::Permit), but for those that win and keep the Lease.

mod access;
mod api;
mod config_map;
mod confined;
mod daemons;
mod events;
mod kinds;
mod lease;
mod load_balancers;
mod nodes;
mod objects;
mod pages;
mod pods;
pub mod rollouts;
mod watch;

pub use access::{Need, check_access};
pub use api::Api;
pub use config_map::ConfigMap;
pub use confined::ConfinedEvictions;
pub use daemons::Daemons;
pub use events::{Regarding, Report};
pub use kinds::Kind;
pub use lease::{Election, LeaseSettings};
pub use watch::{Change, watch};
