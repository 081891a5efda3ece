use alloc::sync::Arc;
use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lookup::Lookup;

/// An immutable value that many pods share, and that compares in constant time in the usual case.
///
/// It is ordered by fingerprint. That suits a map key, but must never break a tie in a decision.
pub struct Shared<T>(Arc<(u64, T)>);

impl<T: Hash> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        let mut fingerprint = Fingerprint::EMPTY;
        value.hash(&mut fingerprint);
        Self(Arc::new((fingerprint.finish(), value)))
    }
}

impl<T> Shared<T> {
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T: Clone + Hash> Shared<T> {
    /// A copy, changed by `change`.
    #[must_use]
    pub fn with(&self, change: impl FnOnce(&mut T)) -> Self {
        let mut value = T::clone(self);
        change(&mut value);
        value.into()
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0.1
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Default + Hash> Default for Shared<T> {
    fn default() -> Self {
        T::default().into()
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.is(other) || *self.0 == *other.0
    }
}

impl<T: Eq> Eq for Shared<T> {}

impl<T: Ord> Ord for Shared<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.is(other) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl<T: Ord> PartialOrd for Shared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.0);
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, serializer)
    }
}

impl<'de, T: Deserialize<'de> + Hash> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::from)
    }
}

/// FNV-1a. A collision costs only a full comparison.
struct Fingerprint(u64);

impl Fingerprint {
    const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);
}

/// A hash that is the same on every machine and in every release.
pub(crate) fn fingerprint(bytes: &[u8]) -> u64 {
    let mut fingerprint = Fingerprint::EMPTY;
    fingerprint.write(bytes);
    fingerprint.finish()
}

impl Hasher for Fingerprint {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Keeps one copy of equal values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interner<T> {
    known: Lookup<Shared<T>, Shared<T>>,
    prune_at: usize,
}

impl<T: Ord> Interner<T> {
    /// The copy to use in place of `value`, unless `value` is that copy.
    pub(crate) fn replacement(&mut self, value: &Shared<T>) -> Option<Shared<T>> {
        if let Some(known) = self.known.get(value) {
            return (!known.is(value)).then(|| known.clone());
        }
        if self.known.len() >= self.prune_at {
            // The table itself holds two references.
            self.known.retain(|known| Arc::strong_count(&known.0) > 2);
            self.prune_at = 2 * self.known.len() + 64;
        }
        self.known.insert(value.clone(), value.clone());
        None
    }
}
