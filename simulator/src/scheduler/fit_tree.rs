//! An ordered set that finds the first entry with enough room without visiting the others.
//!
//! It is a treap in which every subtree knows the most room that it has in each dimension.

/// Amounts in a few dimensions. Having enough in each is necessary for a fit, not sufficient.
pub(super) type Room = [i64; 4];

pub(super) fn widest(a: Room, b: Room) -> Room {
    std::array::from_fn(|dimension| a[dimension].max(b[dimension]))
}

fn covers(room: &Room, need: &Room) -> bool {
    room.iter().zip(need).all(|(room, need)| room >= need)
}

type Link = Option<u32>;

#[derive(Debug)]
struct Entry<K, V> {
    key: K,
    value: V,
    room: Room,
    /// Over this entry and all below it.
    most_room: Room,
    rank: u64,
    children: [Link; 2],
}

#[derive(Debug)]
pub(super) struct FitTree<K, V> {
    entries: Vec<Entry<K, V>>,
    free: Vec<u32>,
    root: Link,
    last_rank: u64,
    /// Scratch space for a descent, as (parent, side).
    path: Vec<(u32, usize)>,
}

impl<K, V> Default for FitTree<K, V> {
    fn default() -> Self {
        Self { entries: Vec::new(), free: Vec::new(), root: None, last_rank: 0, path: Vec::new() }
    }
}

impl<K: Ord + Copy, V: Copy> FitTree<K, V> {
    pub(super) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// `key` must not be in the tree.
    pub(super) fn insert(&mut self, key: K, value: V, room: Room) {
        // Ranks only keep the tree shallow; no result depends on them.
        self.last_rank = self.last_rank.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let entry =
            Entry { key, value, room, most_room: room, rank: self.last_rank, children: [None; 2] };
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
            entry.most_room = widest(entry.most_room, room);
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

    /// The first entry with a key past `after` that has room for `need` and that `accept` takes.
    pub(super) fn first(
        &self,
        after: Option<K>,
        need: &Room,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(K, V)> {
        self.first_below(self.root, after, need, accept)
    }

    fn first_below(
        &self,
        link: Link,
        after: Option<K>,
        need: &Room,
        accept: &mut impl FnMut(V) -> bool,
    ) -> Option<(K, V)> {
        let entry = self.entry(link?);
        if !covers(&entry.most_room, need) {
            return None;
        }
        if after.is_none_or(|after| entry.key > after) {
            if let Some(found) = self.first_below(entry.children[0], after, need, accept) {
                return Some(found);
            }
            if covers(&entry.room, need) && accept(entry.value) {
                return Some((entry.key, entry.value));
            }
        }
        self.first_below(entry.children[1], after, need, accept)
    }

    fn entry(&self, at: u32) -> &Entry<K, V> {
        &self.entries[at as usize]
    }

    fn set_child(&mut self, parent: u32, side: usize, child: Link) -> u32 {
        self.entries[parent as usize].children[side] = child;
        self.refresh(parent);
        parent
    }

    /// Works out an entry's `most_room` anew, and tells whether it changed.
    fn refresh(&mut self, at: u32) -> bool {
        let entry = self.entry(at);
        let mut most = entry.room;
        for child in entry.children.into_iter().flatten() {
            most = widest(most, self.entry(child).most_room);
        }
        std::mem::replace(&mut self.entries[at as usize].most_room, most) != most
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
            let (key, room, need): (_, Room, Room) =
                (draw(300), std::array::from_fn(|_| draw(9)), std::array::from_fn(|_| draw(9)));
            if plain.remove(&key).is_some() {
                tree.remove(key);
            } else {
                plain.insert(key, room);
                tree.insert(key, key, room);
            }
            let after = Some(draw(300)).filter(|after| after % 2 == 0);
            let wanted = |key: i64| key % 3 != 0;
            let scanned = plain
                .iter()
                .find(|&(&k, room)| Some(k) > after && covers(room, &need) && wanted(k));
            assert_eq!(
                tree.first(after, &need, &mut |key| wanted(key)).map(|f| f.0),
                scanned.map(|f| *f.0)
            );
        }
    }
}
