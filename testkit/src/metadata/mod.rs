//! The metadata servers of three clouds on loopback, following their documentation.
//!
//! Each is behind a [`Proxy`], whose methods it also has. Deadlines are given in seconds from now,
//! and returned in Unix milliseconds.

mod azure;
mod gce;
mod imds;
mod proxy;

use jiff::Timestamp;

pub use azure::Azure;
pub use gce::Gce;
pub use imds::Imds;
pub use proxy::{Failure, Proxy};

/// A time in whole seconds, as the clouds give it.
fn from_now(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap()
}
