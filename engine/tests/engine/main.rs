//! Stories told to the engine, each in the fewest events that make its point.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod defects;
mod memory;
mod requests;
mod story;
mod threshold;
