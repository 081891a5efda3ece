//! AWS Auto Scaling groups as a [`Cloud`](crate::Cloud). `docs/reference/aws.md` lists the calls.
//!
//! Auto Scaling and EC2 both speak AWS's Query protocol, so one small signed client serves both,
//! and never retries by itself. The SDK finds the credentials and the region.

mod account;
mod asg;
mod attachments;
mod auto_scaling;
mod catalog;
mod ec2;
mod fleet;
mod groups;
mod lifecycle;
mod offerings;
mod proxy;
mod query;

pub use account::Account;
pub use catalog::current_catalog;
pub use groups::Aws;
pub use lifecycle::LifecycleHooks;
