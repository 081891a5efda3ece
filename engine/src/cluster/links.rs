//! Small collections for incremental indexes. In each, a `sign` of 1 adds an item and -1 removes
//! it.

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::borrow::Borrow;

/// A map from each key to a set of values.
#[derive(Clone, Debug)]
pub(crate) struct Links<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Links<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord> Links<K, V> {
    pub(crate) fn count(&mut self, key: K, value: V, sign: i32) {
        match self.0.entry(key) {
            entry if sign > 0 => drop(entry.or_default().insert(value)),
            Entry::Occupied(mut values) => {
                values.get_mut().remove(&value);
                if values.get().is_empty() {
                    values.remove();
                }
            }
            Entry::Vacant(_) => {}
        }
    }

    pub(crate) fn get<'a, Q: Ord + ?Sized>(
        &'a self,
        key: &Q,
    ) -> impl Iterator<Item = &'a V> + use<'a, K, V, Q>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).into_iter().flatten()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }
}

/// Changes a count, and removes the entry when it reaches zero.
pub(super) fn tally<K: Ord>(counts: &mut BTreeMap<K, u32>, key: K, sign: i32) {
    match counts.entry(key) {
        Entry::Occupied(count) if *count.get() == 1 && sign < 0 => drop(count.remove()),
        entry => {
            let count = entry.or_default();
            *count = count.saturating_add_signed(sign);
        }
    }
}

/// Changes a sorted list that may hold an item several times.
pub(super) fn count_in<T: Ord + Clone>(items: &mut Vec<T>, item: &T, sign: i32) {
    match items.binary_search(item) {
        Ok(at) | Err(at) if sign > 0 => items.insert(at, item.clone()),
        Ok(at) => drop(items.remove(at)),
        Err(_) => {}
    }
}
