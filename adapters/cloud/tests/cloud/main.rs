#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod aws;
mod aws_offerings;
mod gce;
mod metadata;
