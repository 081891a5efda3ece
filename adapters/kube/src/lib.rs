//! The Kubernetes API: watches that yield the engine's objects, writes with preconditions, Events,
//! and the Lease.
//!
//! No raw object outlives the message that it came in. Every write needs the process's
//! [`Permit`](ebbtide_remote::Permit), except those of leader election.
//!
//! Small objects use k8s-openapi's types. Pods, Nodes and the other watched kinds do not: the lean
//! reader keeps only what decisions need, and the full types would add much code to the agent.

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
