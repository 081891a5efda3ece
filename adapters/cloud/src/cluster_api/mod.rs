//! Cluster API's MachineDeployments, MachineSets and MachinePools as a
//! [`Cloud`](crate::Cloud). `docs/reference/cluster-api.md` lists the calls.
//!
//! A removal is two writes, a mark on the Machine and a lower `replicas`, and Cluster API picks the
//! victim afterwards. Invariants:
//! - `replicas` is lowered only while it equals the number of Machines, and the marked ones are
//!   exactly those that are to go.
//! - Every write names the `resourceVersion` that it was decided on.
//! - A mark is taken back only once a fresh read shows that `replicas` was not lowered for it.

mod groups;
mod management;
mod names;
mod resources;
mod snapshot;

pub use groups::ClusterApi;
