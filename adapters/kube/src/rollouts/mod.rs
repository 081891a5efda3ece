//! What `ebbtide rollout` does. It reads and writes the cluster's objects and never talks to a
//! controller, so it works with Datadog's too.

mod client;
mod table;
mod wait;

pub use client::{Client, PodChoice, Target};
pub use table::Table;
pub use wait::{Progress, Tolerance, Verdict};
