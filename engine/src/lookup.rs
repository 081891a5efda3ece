//! The engine's only hash table.

#![expect(clippy::disallowed_types, reason = "no method here shows the table's order")]

use alloc::vec::Vec;
use core::borrow::Borrow;
use core::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

/// A map for the lookups that every event makes, whose cost must not grow with the cluster.
/// It can be walked only in the order of its keys.
#[derive(Clone, Debug)]
pub(crate) struct Lookup<K, V>(hashbrown::HashMap<K, V, FixedState>);

impl<K, V> Default for Lookup<K, V> {
    fn default() -> Self {
        Self(hashbrown::HashMap::default())
    }
}

impl<K: Hash + Ord, V> Lookup<K, V> {
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    pub(crate) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.0.get_mut(key)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0.insert(key, value)
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes a plain function, which cannot remember the order in which it was called.
    pub(crate) fn retain(&mut self, keep: fn(&K) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    /// Sorts the whole map.
    pub(crate) fn sorted_values(&self) -> impl Iterator<Item = &V> {
        let mut entries: Vec<(&K, &V)> = self.0.iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries.into_iter().map(|(_, value)| value)
    }
}

/// A hash to keep beside a value. It must never break a tie in a decision.
pub(crate) fn hash_of(value: &impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
