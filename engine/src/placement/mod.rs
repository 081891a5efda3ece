//! Does this pod fit that node? The engine and the simulated scheduler both ask here.
//!
//! The answers are kube-scheduler's, at version 1.34, in its order and its words. A [`Probe`] does
//! the work that depends on the pod alone, and then judges any number of nodes, real or imagined.

mod affinity;
mod binding;
mod claims;
mod domains;
mod probe;
mod rejection;
mod retry;
mod signature;
mod spread;
mod survey;
mod trial;
mod volume_limits;
mod zones;

pub use binding::Binding;
pub use probe::Probe;
pub use rejection::{Filter, Objection};
pub use retry::{Change, Filters, Retry};
pub use signature::{OwnClaims, Signature};
pub use survey::{Copies, Survey};
pub use trial::{Immovable, Mark, Trial};
