#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod aws;
mod gce;
mod metadata;
