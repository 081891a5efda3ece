#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod catalog;
mod config;
mod crds;
mod cut_dumps;
mod layout;
mod manifests;
mod traces;
