//! The types, named as in Go, each with its members in Go's order.
//!
//! The order and the way each member is written decide a template's hash, so a change to either
//! can replace every daemon pod. Defaults are those of upstream's definitions, which are fewer than
//! those of a built-in Pod.

mod container;
mod daemons;
mod drivers;
mod metadata;
mod placement;
mod pod;
mod security;
mod selectors;
mod volume;

pub(crate) use daemons::{DAEMON, REVISION, SETTING};
pub(crate) use pod::POD_TEMPLATE_SPEC;
