//! Stories told to the engine, each in the fewest events that make its point.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod counts;
mod defects;
mod memory;
mod operating;
mod placement;
mod requests;
mod starve;
mod story;
mod threshold;
