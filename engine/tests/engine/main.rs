//! Stories told to the engine, each in the fewest events that make its point.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod agent;
mod counts;
mod defects;
mod doom;
mod drain;
mod harm;
mod host;
mod load_balancers;
mod membership;
mod memory;
mod operating;
mod packing;
mod placement;
mod requests;
mod rollout;
mod stage;
mod starve;
mod story;
mod threshold;
mod unknown;
