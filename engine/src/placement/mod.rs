//! Decides whether a pod fits a node, for both the engine and the simulated scheduler.
//!
//! The filters, their order and their messages are those of kube-scheduler 1.34. A [`Probe`] does
//! the work that depends only on the pod, as PreFilter does, and then filters any number of real or
//! simulated nodes. A [`Trial`] simulates placements and undoes them.

mod affinity;
mod binding;
mod claims;
mod domains;
mod node_rules;
mod probe;
mod rejection;
mod retry;
mod signature;
mod spread;
mod survey;
mod trial;
mod volume_limits;
mod zones;

pub use affinity::matches as term_matches;
pub(crate) use affinity::repel_on_a_node;
pub use binding::Binding;
pub use probe::Probe;
pub use rejection::{Filter, Objection};
pub use retry::{Change, Filters, Retry};
pub use signature::{OwnClaims, Signature};
pub use survey::{Copies, Survey};
pub use trial::{Immovable, Mark, Trial};
