//! Turns users' files and Kubernetes objects into the engine's types. It translates and validates,
//! and holds no policy.

pub mod catalog;
pub mod crds;
pub mod input;
pub mod manifests;
pub mod schema;
pub mod traces;
