//! A node's life: its one [`NodeState`], and what stands beside that state.
//!
//! `node` holds the state and every transition. `interruption` is a cloud's termination notice, and
//! `rules` is what a group's policy lays down for its nodes.

mod interruption;
mod node;
mod rules;

pub(crate) use interruption::Interruption;
pub use node::NodeState;
pub(crate) use node::{BackOff, NodeChange, NodeRecord, ScaleDownTaint};
pub(crate) use rules::GroupRules;
