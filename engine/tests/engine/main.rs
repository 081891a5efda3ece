//! Stories told to the engine, each in the fewest events that make its point.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod agent;
mod carried_plans;
mod counts;
mod defects;
mod drain;
mod executor;
mod harm;
mod host;
mod interruption;
mod load_balancers;
mod membership;
mod memory;
mod nominations;
mod operating;
mod packing;
mod placement;
mod replanning;
mod requests;
mod rollout;
mod stage;
mod starvation;
mod story;
mod threshold;
mod unknown;
