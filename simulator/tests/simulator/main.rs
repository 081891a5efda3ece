#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod controllers;
mod generators;
mod kit;
mod kubelets;
mod properties;
mod scaling;
mod scheduling;
mod snapshots;
