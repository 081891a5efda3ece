//! Cluster API on the real API server: minimal CRDs and fake controllers.

mod controllers;
mod crds;

pub use controllers::{Behaviour, Controllers};
pub use crds::install;

pub const MARK: &str = "cluster.x-k8s.io/delete-machine";
pub const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
const API_GROUP: &str = "cluster.x-k8s.io";

fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}
