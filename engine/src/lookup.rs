//! The engine's only hash table.

#![expect(clippy::disallowed_types, reason = "the one method that shows the table's order says so")]

use alloc::vec::Vec;
use core::borrow::Borrow;
use core::hash::Hash;

use foldhash::fast::FixedState;

/// A map for the lookups that every event makes, whose cost must not grow with the cluster.
/// It is iterated in key order, which keeps decisions deterministic.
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

    pub(crate) fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.0.get_mut(key)
    }

    pub(crate) fn get_or_insert_with(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        self.0.entry(key).or_insert_with(new)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0.insert(key, value)
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes a plain function, so that the caller cannot observe the table's order.
    pub(crate) fn retain(&mut self, keep: fn(&K) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    /// The order differs in a restored engine, so it must not show in a decision.
    pub(crate) fn values_in_any_order(&self) -> impl Iterator<Item = &V> {
        self.0.values()
    }

    /// This sorts the whole map.
    pub(crate) fn sorted(&self) -> impl Iterator<Item = (&K, &V)>
    where
        K: Clone,
    {
        self.sorted_where(|_| true)
    }

    pub(crate) fn sorted_where(
        &self,
        is_wanted: impl Fn(&V) -> bool,
    ) -> impl Iterator<Item = (&K, &V)>
    where
        K: Clone,
    {
        let mut entries = Vec::from_iter(self.0.iter().filter(|(_, value)| is_wanted(value)));
        // Keys that lie side by side are compared many times faster than those all over the table.
        entries.sort_by_cached_key(|(key, _)| K::clone(key));
        entries.into_iter()
    }

    pub(crate) fn sorted_values(&self) -> impl Iterator<Item = &V>
    where
        K: Clone,
    {
        self.sorted().map(|(_, value)| value)
    }
}

impl<K: Hash + Eq, V> FromIterator<(K, V)> for Lookup<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<K: Hash + Eq, V: PartialEq> PartialEq for Lookup<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K: Hash + Eq, V: Eq> Eq for Lookup<K, V> {}
