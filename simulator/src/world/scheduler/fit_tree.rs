//! An ordered set that finds the first entry with enough capacity without visiting the others.
//!
//! It is a B-tree in which every branch knows the most capacity that it has in each dimension.
//! Dimensions after those of [`Capacity`] are for [`FitTree::best`].

use std::hint::select_unpredictable;

/// Amounts in a few dimensions. Having enough in each is necessary for a fit, not sufficient.
pub(super) type Capacity = [i64; 4];

pub(super) fn widest<const N: usize>(mut a: [i64; N], b: [i64; N]) -> [i64; N] {
    for dimension in 0..N {
        a[dimension] = a[dimension].max(b[dimension]);
    }
    a
}

pub(super) fn covers(capacity: &[i64], need: &Capacity) -> bool {
    // Stopping at the first dimension that is short would be a branch that no processor foresees.
    capacity.iter().zip(need).fold(true, |so_far, (capacity, need)| so_far & (capacity >= need))
}

/// A block is split when it has this many items, and dropped when it has none.
const WIDTH: usize = 16;

/// One block of the tree, with all that is below it. Its three lists have the same length.
#[derive(Debug)]
pub(super) struct FitTree<K, V, const N: usize = 4> {
    /// A branch has no key below its own here, and none from the next one on.
    keys: Vec<K>,
    capacities: Vec<[i64; N]>,
    items: Items<K, V, N>,
}

#[derive(Debug)]
enum Items<K, V, const N: usize> {
    Values(Vec<V>),
    Branches(Vec<FitTree<K, V, N>>),
}

impl<K, V, const N: usize> Default for FitTree<K, V, N> {
    fn default() -> Self {
        Self { keys: Vec::new(), capacities: Vec::new(), items: Items::Values(Vec::new()) }
    }
}

/// Changing the tree.
impl<K: Ord + Copy, V: Copy, const N: usize> FitTree<K, V, N> {
    /// `key` must not be in the tree.
    pub(super) fn insert(&mut self, key: K, value: V, capacity: [i64; N]) {
        if let Some(upper) = self.insert_below(key, value, &capacity) {
            let halves = vec![std::mem::take(self), upper];
            self.keys = halves.iter().map(|half| half.keys[0]).collect();
            self.capacities = halves.iter().map(Self::most_capacity).collect();
            self.items = Items::Branches(halves);
        }
    }

    /// Returns the block's upper half, if it had to be split.
    fn insert_below(&mut self, key: K, value: V, capacity: &[i64; N]) -> Option<Self> {
        let past = self.count_up_to(key);
        match &mut self.items {
            Items::Values(values) => {
                self.keys.insert(past, key);
                self.capacities.insert(past, *capacity);
                values.insert(past, value);
            }
            Items::Branches(branches) => {
                let at = past.saturating_sub(1);
                self.keys[at] = self.keys[at].min(key);
                self.capacities[at] = widest(self.capacities[at], *capacity);
                let upper = branches[at].insert_below(key, value, capacity)?;
                self.capacities[at] = branches[at].most_capacity();
                self.keys.insert(at + 1, upper.keys[0]);
                self.capacities.insert(at + 1, upper.most_capacity());
                branches.insert(at + 1, upper);
            }
        }
        (self.keys.len() >= WIDTH).then(|| Self {
            keys: self.keys.split_off(WIDTH / 2),
            capacities: self.capacities.split_off(WIDTH / 2),
            items: match &mut self.items {
                Items::Values(values) => Items::Values(values.split_off(WIDTH / 2)),
                Items::Branches(branches) => Items::Branches(branches.split_off(WIDTH / 2)),
            },
        })
    }

    pub(super) fn remove(&mut self, key: K) {
        self.remove_below(key);
        while let Items::Branches(branches) = &mut self.items
            && branches.len() <= 1
        {
            *self = branches.pop().unwrap_or_default();
        }
    }

    /// Returns whether the block may have less capacity now.
    fn remove_below(&mut self, key: K) -> bool {
        let Some(at) = self.count_up_to(key).checked_sub(1) else { return false };
        match &mut self.items {
            Items::Values(_) if self.keys[at] != key => return false,
            Items::Values(values) => _ = values.remove(at),
            Items::Branches(branches) => {
                if !branches[at].remove_below(key) {
                    return false;
                }
                if !branches[at].is_empty() {
                    let most = branches[at].most_capacity();
                    let before = std::mem::replace(&mut self.capacities[at], most);
                    return before.iter().zip(most).any(|(before, now)| now < *before);
                }
                branches.remove(at);
            }
        }
        self.keys.remove(at);
        self.capacities.remove(at);
        true
    }

    fn most_capacity(&self) -> [i64; N] {
        self.capacities.iter().copied().fold([i64::MIN; N], widest)
    }

    /// How many of the block's keys are no greater than `key`.
    fn count_up_to(&self, key: K) -> usize {
        self.keys.partition_point(|own| *own <= key)
    }
}

/// Searching the tree.
impl<K: Ord + Copy, V: Copy, const N: usize> FitTree<K, V, N> {
    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn any(&self) -> Option<V> {
        match &self.items {
            Items::Values(values) => values.first().copied(),
            Items::Branches(branches) => branches.first()?.any(),
        }
    }

    /// The first entry with a key past `after`, and not past `last`, that has capacity for `need`
    /// and that `accept` takes.
    pub(super) fn first(
        &self,
        bounds @ [after, last]: [Option<K>; 2],
        need: &Capacity,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(K, V)> {
        let start = after.map_or(0, |after| self.count_up_to(after));
        let end = last.map_or(self.keys.len(), |last| self.count_up_to(last));
        let from = |start: usize| (start..end).filter(|&at| covers(&self.capacities[at], need));
        match &self.items {
            Items::Values(values) => {
                from(start).map(|at| (self.keys[at], values[at])).find(|(_, value)| accept(*value))
            }
            Items::Branches(branches) => from(start.saturating_sub(1))
                .find_map(|at| branches[at].first(bounds, need, accept)),
        }
    }

    /// Of the entries that have capacity for `need` and that `accept` takes, the one with the highest
    /// `score`, and that score. A score must never fall when one of its dimensions grows.
    pub(super) fn best(
        &self,
        need: &Capacity,
        score: &impl Fn(&[i64; N]) -> i64,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(i64, K, V)> {
        let mut best = None;
        self.improve_on(&mut best, need, score, accept);
        best
    }

    /// Tries the block's items, the most promising first.
    fn improve_on(
        &self,
        best: &mut Option<(i64, K, V)>,
        need: &Capacity,
        score: &impl Fn(&[i64; N]) -> i64,
        accept: &mut impl FnMut(V) -> bool,
    ) {
        let mut bounds = [i64::MIN; WIDTH];
        let bounds = &mut bounds[..self.keys.len()];
        for (bound, capacity) in bounds.iter_mut().zip(&self.capacities) {
            *bound = select_unpredictable(covers(capacity, need), score(capacity), i64::MIN);
        }
        while let Some(&bound) = bounds.iter().max()
            && bound > best.map_or(i64::MIN, |(score, ..)| score)
            && let Some(at) = bounds.iter().position(|own| *own == bound)
        {
            bounds[at] = i64::MIN;
            match &self.items {
                Items::Branches(branches) => branches[at].improve_on(best, need, score, accept),
                Items::Values(values) if accept(values[at]) => {
                    *best = Some((bound, self.keys[at], values[at]));
                }
                Items::Values(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::chance::Stream;

    #[test]
    fn finds_what_a_scan_finds() {
        let mut stream = Stream::new(1, "test", "");
        let mut draw = |below: u64| (stream.bits() % below) as i64;
        let (mut tree, mut plain) = (FitTree::default(), BTreeMap::new());
        for step in 0..20_000 {
            let (key, capacity, need): (_, Capacity, Capacity) =
                (draw(300), std::array::from_fn(|_| draw(9)), std::array::from_fn(|_| draw(9)));
            if plain.remove(&key).is_some() {
                tree.remove(key);
            } else if step % 5000 >= 2500 {
                // The tree shrinks to nothing, and grows again.
                tree.remove(key);
            } else {
                plain.insert(key, capacity);
                tree.insert(key, key, capacity);
            }
            let after = Some(draw(300)).filter(|after| after % 2 == 0);
            let last = Some(draw(400)).filter(|last| last % 2 == 0);
            let wanted = |key: i64| key % 3 != 0;
            let scanned = plain.iter().find(|&(&k, capacity)| {
                Some(k) > after
                    && last.is_none_or(|last| k <= last)
                    && covers(capacity, &need)
                    && wanted(k)
            });
            assert_eq!(
                tree.first([after, last], &need, &mut |key| wanted(key)).map(|f| f.0),
                scanned.map(|f| *f.0)
            );
            let score = |capacity: &Capacity| capacity[0].min(capacity[1] - 2) + capacity[3];
            let fitting =
                plain.iter().filter(|&(&k, capacity)| covers(capacity, &need) && wanted(k));
            assert_eq!(
                tree.best(&need, &score, &mut |key| wanted(key)).map(|found| found.0),
                fitting.map(|(_, capacity)| score(capacity)).max()
            );
        }
    }
}
