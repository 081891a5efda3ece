//! Real components and mocks for tests, all on 127.0.0.1.
//!
//! Every program starts through [`Process`], with an environment that has only fake credentials, so
//! it can find no real cluster, cloud or metadata server. It is killed when its `Process` is
//! dropped. Anything missing or unexpected here panics: no test skips.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod api_proxy;
pub mod aws;
mod chart;
pub mod clusterapi;
pub mod contract;
mod control_plane;
mod controller;
pub mod gce;
pub mod karpenter;
mod kube;
mod kubelets;
pub mod metadata;
mod net;
mod process;
mod relay;

pub use api_proxy::ApiProxy;
pub use chart::Chart;
pub use control_plane::ControlPlane;
pub use controller::{CONFIG, Controller};
pub use kube::{Kube, PODS, job, pod, replica};
pub use kubelets::{CRASHING_IMAGE, Kubelets, Machine, STOP_TIME_ANNOTATION};
pub use net::{Webhook, eventually, free_port, http_get, pause};
pub use process::{Finished, Process, sealed};
pub use relay::Relay;
pub use reqwest::Method;
