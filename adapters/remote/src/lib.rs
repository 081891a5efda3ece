//! What all calls to other systems share: how they fail, how they are retried, and who may write.

mod fault;
mod http;
mod permit;
mod retry;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ebbtide_engine::{Span, WallTime};

pub use fault::{Effect, Fault, causes};
pub use http::{direct_http_client, http_client, is_on_this_machine};
pub use permit::{Gate, Permit};
pub use retry::{Backoff, retry};

pub fn wall_time() -> WallTime {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    WallTime::ZERO + span(since_epoch.unwrap_or_default())
}

pub fn span(duration: Duration) -> Span {
    Span::from_millis(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX))
}

/// A negative span becomes zero.
pub fn duration(span: Span) -> Duration {
    Duration::from_millis(u64::try_from(span.millis()).unwrap_or(0))
}

/// Different at every call and in every process, but not for secrets.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Ignores poisoning, so use it only for data that a panic cannot leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
