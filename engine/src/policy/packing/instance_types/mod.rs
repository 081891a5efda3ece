//! Groups that choose among instance types. `docs/reference/instance-types.md` describes them.
//!
//! A plan puts aside the pods that fit no node that it has. `choice` turns those and the group's
//! `offerings` into a problem for `bin_packing`, and `new_nodes` adds the solution to the plan.
//! The group remembers which pods each node is for, so `planned_nodes` can keep later plans to
//! that, and `nominations` the scheduler.

mod back_off;
mod bin_packing;
mod cheaper_nodes;
mod choice;
mod dimensions;
mod group;
mod new_nodes;
mod nominations;
mod obstacles;
mod overpriced;
mod oversized;
mod planned_nodes;
mod resizing;
mod scheduler_order;

pub use group::OfferingFigures;
pub(super) use group::{figures, node_price};
