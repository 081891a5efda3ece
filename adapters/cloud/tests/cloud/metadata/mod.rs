//! The crate against the test kit's mocks. A test named `defect_…` covers a known fault of another
//! termination handler.

mod aws;
mod azure;
mod gce;
mod hooks;
mod kit;
