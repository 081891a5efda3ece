//! The ExtendedDaemonSet resources: their definitions, their validation and the text that a pod
//! template's hash is taken of.
//!
//! One table describes the types, and everything else walks it, so the three cannot disagree.
//! Nothing here knows the engine or a Kubernetes client. Nothing panics on input.

mod canonical;
mod check;
mod definition;
mod member;
mod quantity;
mod resource;
mod scalar;
mod table;

pub use canonical::{canonical_template, md5_hex};
pub use resource::{GROUP_VERSION, Resource};
