#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod controllers;
mod disruptions;
mod faults;
mod gangs;
mod generators;
mod kit;
mod kubelets;
mod lulls;
mod packing;
mod peers;
mod preemption;
mod properties;
mod reshaping;
mod rollouts;
mod scaling;
mod scheduling;
mod tariffs;
mod volumes;
