#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod damage;
mod golden;
mod keeping;
mod kit;
mod names;
mod writing;
