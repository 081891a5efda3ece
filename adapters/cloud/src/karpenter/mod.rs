//! Karpenter's NodePools as a [`Cloud`](crate::Cloud). `docs/reference/karpenter.md` lists the calls.
//!
//! A pool's machines are its NodeClaims. Karpenter launches a claim and terminates it, whoever
//! created it, and leaves the rest alone once the pool has been handed over. Invariants:
//! - Nothing is written for a pool that has not been handed over.
//! - A claim's name follows from its launch's id, so no launch is made twice.
//! - Every deletion names the claim's UID.

mod groups;
mod node_claim;
mod node_pool;
mod pending_claims;

pub use groups::Karpenter;

const API_GROUP: &str = "karpenter.sh";
/// The id of the launch that a claim belongs to.
const LAUNCH_ANNOTATION: &str = "ebbtide.io/launch";
