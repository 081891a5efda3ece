//! An ordered set that finds the first entry with enough capacity without visiting the others.
//!
//! It is a treap in which every subtree knows the most capacity that it has in each dimension.
//! Dimensions after those of [`Capacity`] are for [`FitTree::best`].

/// Amounts in a few dimensions. Having enough in each is necessary for a fit, not sufficient.
pub(super) type Capacity = [i64; 4];

pub(super) fn widest<const N: usize>(mut a: [i64; N], b: [i64; N]) -> [i64; N] {
    for dimension in 0..N {
        a[dimension] = a[dimension].max(b[dimension]);
    }
    a
}

fn covers(capacity: &[i64], need: &Capacity) -> bool {
    capacity.iter().zip(need).all(|(capacity, need)| capacity >= need)
}

type Link = Option<u32>;

#[derive(Debug)]
struct Entry<K, V, const N: usize> {
    key: K,
    value: V,
    capacity: [i64; N],
    /// Over this entry and all below it.
    most_capacity: [i64; N],
    rank: u64,
    children: [Link; 2],
}

#[derive(Debug)]
pub(super) struct FitTree<K, V, const N: usize = 4> {
    entries: Vec<Entry<K, V, N>>,
    free: Vec<u32>,
    root: Link,
    last_rank: u64,
    /// Scratch space for a descent, as (parent, side).
    path: Vec<(u32, usize)>,
}

impl<K, V, const N: usize> Default for FitTree<K, V, N> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: Vec::new(), root: None, last_rank: 0, path: Vec::new() }
    }
}

impl<K: Ord + Copy, V: Copy, const N: usize> FitTree<K, V, N> {
    pub(super) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub(super) fn any(&self) -> Option<V> {
        self.root.map(|root| self.entry(root).value)
    }

    /// `key` must not be in the tree.
    pub(super) fn insert(&mut self, key: K, value: V, capacity: [i64; N]) {
        // Ranks only keep the tree shallow; no result depends on them.
        self.last_rank = self.last_rank.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let entry = Entry {
            key,
            value,
            capacity,
            most_capacity: capacity,
            rank: self.last_rank,
            children: [None; 2],
        };
        let new = self.free.pop().unwrap_or(self.entries.len() as u32);
        match self.entries.get_mut(new as usize) {
            Some(unused) => *unused = entry,
            None => self.entries.push(entry),
        }
        let (mut link, mut under) = (self.root, None);
        while let Some(top) = link
            && let entry = &mut self.entries[top as usize]
            && entry.rank >= self.last_rank
        {
            entry.most_capacity = widest(entry.most_capacity, capacity);
            let side = usize::from(key > entry.key);
            (link, under) = (entry.children[side], Some((top, side)));
        }
        self.entries[new as usize].children = self.split(link, key);
        self.refresh(new);
        self.hang(under, Some(new));
    }

    pub(super) fn remove(&mut self, key: K) {
        self.path.clear();
        let mut link = self.root;
        while let Some(top) = link {
            let entry = self.entry(top);
            let order = key.cmp(&entry.key);
            if order.is_eq() {
                let joined = self.join(entry.children);
                self.hang(self.path.last().copied(), joined);
                self.free.push(top);
                while self.path.pop().is_some_and(|(parent, _)| self.refresh(parent)) {}
                return;
            }
            let side = usize::from(order.is_gt());
            link = entry.children[side];
            self.path.push((top, side));
        }
    }

    /// The first entry with a key past `after` that has capacity for `need` and that `accept` takes.
    pub(super) fn first(
        &self,
        after: Option<K>,
        need: &Capacity,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(K, V)> {
        self.first_below(self.root, [after, None], need, accept)
    }

    /// The same, of the keys between two others.
    pub(super) fn first_between(
        &self,
        after: K,
        before: K,
        need: &Capacity,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(K, V)> {
        self.first_below(self.root, [Some(after), Some(before)], need, accept)
    }

    /// Of the entries that have capacity for `need` and that `accept` takes, the one with the highest
    /// `score`, and that score. A score must never fall when one of its dimensions grows.
    pub(super) fn best(
        &self,
        need: &Capacity,
        score: &impl Fn(&[i64; N]) -> i64,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(i64, K, V)> {
        let mut best = (i64::MIN, None);
        let root = self.root.filter(|&root| covers(&self.entry(root).most_capacity, need))?;
        self.best_below(root, need, score, accept, &mut best);
        let entry = self.entry(best.1?);
        Some((best.0, entry.key, entry.value))
    }

    /// Tries the entry and its two subtrees, the most promising first.
    fn best_below(
        &self,
        at: u32,
        need: &Capacity,
        score: &impl Fn(&[i64; N]) -> i64,
        accept: &mut impl FnMut(V) -> bool,
        best: &mut (i64, Link),
    ) {
        let entry = self.entry(at);
        let bound =
            |capacity: &[i64; N]| if covers(capacity, need) { score(capacity) } else { i64::MIN };
        let of_child = |side: usize| match entry.children[side] {
            Some(child) => (bound(&self.entry(child).most_capacity), child),
            None => (i64::MIN, at),
        };
        let mut parts = [(bound(&entry.capacity), at), of_child(0), of_child(1)];
        for (first, second) in [(0, 1), (1, 2), (0, 1)] {
            if parts[first].0 < parts[second].0 {
                parts.swap(first, second);
            }
        }
        for (bound, part) in parts {
            if bound <= best.0 {
                return;
            } else if part != at {
                self.best_below(part, need, score, accept, best);
            } else if accept(entry.value) {
                *best = (bound, Some(at));
            }
        }
    }

    fn first_below(
        &self,
        link: Link,
        bounds @ [after, before]: [Option<K>; 2],
        need: &Capacity,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(K, V)> {
        let entry = self.entry(link?);
        if !covers(&entry.most_capacity, need) {
            return None;
        }
        if after.is_none_or(|after| entry.key > after) {
            if let Some(found) = self.first_below(entry.children[0], bounds, need, accept) {
                return Some(found);
            }
            if before.is_some_and(|before| entry.key >= before) {
                return None;
            }
            if covers(&entry.capacity, need) && accept(entry.value) {
                return Some((entry.key, entry.value));
            }
        }
        self.first_below(entry.children[1], bounds, need, accept)
    }

    fn entry(&self, at: u32) -> &Entry<K, V, N> {
        &self.entries[at as usize]
    }

    fn set_child(&mut self, parent: u32, side: usize, child: Link) -> u32 {
        self.entries[parent as usize].children[side] = child;
        self.refresh(parent);
        parent
    }

    /// Works out an entry's `most_capacity` anew, and tells whether it changed.
    fn refresh(&mut self, at: u32) -> bool {
        let entry = self.entry(at);
        let mut most = entry.capacity;
        for child in entry.children.into_iter().flatten() {
            most = widest(most, self.entry(child).most_capacity);
        }
        std::mem::replace(&mut self.entries[at as usize].most_capacity, most) != most
    }

    /// Hangs `child` under a parent and side, or makes it the root.
    fn hang(&mut self, under: Option<(u32, usize)>, child: Link) {
        match under {
            Some((parent, side)) => self.entries[parent as usize].children[side] = child,
            None => self.root = child,
        }
    }

    /// Into the keys below `key` and those above.
    fn split(&mut self, link: Link, key: K) -> [Link; 2] {
        let Some(top) = link else { return [None; 2] };
        let side = usize::from(key > self.entry(top).key);
        let mut halves = self.split(self.entry(top).children[side], key);
        halves[1 - side] = Some(self.set_child(top, side, halves[1 - side]));
        halves
    }

    fn join(&mut self, [low, high]: [Link; 2]) -> Link {
        let (Some(left), Some(right)) = (low, high) else { return low.or(high) };
        let (top, side, rest) = match self.entry(left).rank > self.entry(right).rank {
            true => (left, 1, [self.entry(left).children[1], high]),
            false => (right, 0, [low, self.entry(right).children[0]]),
        };
        let joined = self.join(rest);
        Some(self.set_child(top, side, joined))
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
        for _ in 0..20_000 {
            let (key, capacity, need): (_, Capacity, Capacity) =
                (draw(300), std::array::from_fn(|_| draw(9)), std::array::from_fn(|_| draw(9)));
            if plain.remove(&key).is_some() {
                tree.remove(key);
            } else {
                plain.insert(key, capacity);
                tree.insert(key, key, capacity);
            }
            let after = Some(draw(300)).filter(|after| after % 2 == 0);
            let wanted = |key: i64| key % 3 != 0;
            let scanned = plain
                .iter()
                .find(|&(&k, capacity)| Some(k) > after && covers(capacity, &need) && wanted(k));
            assert_eq!(
                tree.first(after, &need, &mut |key| wanted(key)).map(|f| f.0),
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
