//! The binary against a real control plane, with moto or the mock as its cloud.
//! `scripts/live-tests` runs these.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cloud_settings;
mod clouds;
mod cluster;
mod clusterapi;
mod crashes;
mod drains;
mod faults;
mod instance_types;
mod karpenter;
mod launches;
mod messages;
mod notices;
mod operating;
mod packing;
mod planning;
mod release;
mod resilience;
mod rollouts;
mod scaling;
mod stage;
