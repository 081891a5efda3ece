#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod baselines;
mod controllers;
mod disruptions;
mod faults;
mod gangs;
mod generators;
mod idle_periods;
mod kit;
mod kubelets;
mod packing;
mod peers;
mod preemption;
mod prices;
mod properties;
mod reshaping;
mod rollouts;
mod scaling;
mod scheduling;
mod services;
mod volumes;
