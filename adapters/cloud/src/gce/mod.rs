//! GCE managed instance groups as a [`Cloud`](crate::Cloud). `docs/reference/gce.md` lists the calls.
//!
//! A group shrinks only by the deletion of named instances, so GCE never picks which to delete. Nothing
//! here retries by itself.

mod compute;
mod credential_file;
mod credentials;
mod groups;
mod names;
mod resources;

pub use credentials::Credentials;
pub use groups::Gce;
