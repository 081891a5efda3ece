//! The crate against the test kit's mocks. A test named `defect_…` covers a known fault of another
//! termination handler.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod aws;
mod azure;
mod gce;
mod hooks;
mod kit;
