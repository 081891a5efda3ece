//! The order in which kube-scheduler tries waiting pods again.
//!
//! Freed capacity gives every waiting pod a try. Those whose back-off is over come first, and the
//! others as theirs will end. Each try doubles it, so on a busy pool new pods overtake old ones.
//!
//! Pods at the longest back-off are always tried together, and so keep their order. They are one
//! entry here, and a pod costs a few moves in all, however long the queue is.

use ebbtide_engine::model::Uid;
use ebbtide_engine::{Instant, Span};

const FIRST_BACK_OFF_MS: i64 = 1000;
const LONGEST_BACK_OFF: Span = Span::from_secs(10);
/// After so many tries, a pod's back-off is the longest.
const MOST_TRIES: u32 = 5;

/// Waiting pods, in the order of the scheduler's queue.
pub(super) struct BackOffQueue {
    entries: Vec<Entry>,
    /// From here on, entries are of pods that have not had their first try.
    untried: usize,
}

struct Entry {
    /// `None` stands for the pods at the longest back-off.
    pod: Option<Uid>,
    tries: u32,
    last_try: Instant,
    /// At the last try: when its back-off was to end, and where it stood before.
    order: (Option<i64>, usize),
}

impl Entry {
    fn new(pod: Option<Uid>, tries: u32, last_try: Instant) -> Self {
        Self { pod, tries, last_try, order: (None, 0) }
    }

    /// In whole seconds, as kube-scheduler rounds it. `None` if it is over.
    fn back_off_end(&self, now: Instant) -> Option<i64> {
        let length = Span::from_millis(FIRST_BACK_OFF_MS << (self.tries - 1)).min(LONGEST_BACK_OFF);
        Some((self.last_try + length).millis() / 1000).filter(|&end| end >= now.millis() / 1000)
    }
}

impl Default for BackOffQueue {
    fn default() -> Self {
        let longest = Entry::new(None, MOST_TRIES, Instant::ZERO);
        Self { entries: vec![longest], untried: 1 }
    }
}

impl BackOffQueue {
    pub(super) fn push(&mut self, pod: Uid, now: Instant) {
        self.entries.push(Entry::new(Some(pod), 1, now));
    }

    /// Keeps the entries from `start` on only for pods that still wait.
    pub(super) fn retain_from(&mut self, start: usize, is_queued: impl Fn(&Uid) -> bool) {
        let is_gone = |entry: &mut Entry| entry.pod.as_ref().is_some_and(|pod| !is_queued(pod));
        self.entries.extract_if(start.., is_gone).for_each(drop);
        self.untried = self.entries.len();
    }

    /// Most pods get a node at their first try, and need no entry.
    pub(super) fn end_first_tries(&mut self, is_queued: impl Fn(&Uid) -> bool) {
        self.retain_from(self.untried, is_queued);
    }

    /// Gives every pod a try. Moving the returned pods to the front, in turn, gives the new order.
    pub(super) fn try_all(&mut self, now: Instant) -> Vec<Uid> {
        for (position, entry) in self.entries.iter_mut().enumerate() {
            entry.order = (entry.back_off_end(now), position);
            entry.tries = MOST_TRIES.min(entry.tries + 1);
            entry.last_try = now;
        }
        self.entries.sort_unstable_by_key(|entry| entry.order);
        let last_overtaker =
            self.entries.windows(2).rposition(|pair| pair[0].order.1 > pair[1].order.1);
        let moved = self.entries[..last_overtaker.map_or(0, |at| at + 1)].iter().rev();
        let moved = moved.filter_map(|entry| entry.pod.clone()).collect();
        self.merge_longest();
        moved
    }

    fn merge_longest(&mut self) {
        let Some(at) = self.entries.iter().position(|entry| entry.pod.is_none()) else { return };
        let is_longest = |entry: &&Entry| entry.tries == MOST_TRIES;
        let after = self.entries[at + 1..].iter().take_while(is_longest).count();
        let before = self.entries[..at].iter().rev().take_while(is_longest).count();
        self.entries.drain(at + 1..=at + after);
        self.entries.drain(at - before..at);
        self.untried = self.entries.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chance::Stream;

    #[test]
    fn its_moves_give_the_order_of_sorting_every_pod_at_every_try() {
        let mut stream = Stream::new(1, "test", "");
        let mut queue = BackOffQueue::default();
        let mut moved: Vec<Uid> = Vec::new();
        let mut sorted: Vec<Entry> = Vec::new();
        let mut now = Instant::ZERO;
        for number in 0..5000 {
            let longest_gap = [300, 300, 300, 2000, 2000, 14_000][stream.bits() as usize % 6];
            now = now + Span::from_millis((stream.bits() % longest_gap) as i64);
            if stream.uniform() < 0.5 {
                let pod = Uid::numbered(number);
                queue.push(pod.clone(), now);
                moved.push(pod.clone());
                sorted.push(Entry::new(Some(pod), 1, now));
                continue;
            }
            sorted.sort_by_key(|entry| entry.back_off_end(now));
            for entry in &mut sorted {
                entry.tries = MOST_TRIES.min(entry.tries + 1);
                entry.last_try = now;
            }
            for pod in queue.try_all(now) {
                moved.retain(|own| *own != pod);
                moved.insert(0, pod);
            }
            assert!(moved.iter().eq(sorted.iter().flat_map(|entry| &entry.pod)), "at {now:?}");
            if !moved.is_empty() && stream.uniform() < 0.8 {
                let at = stream.bits() as usize % moved.len();
                let scheduled = moved.remove(at);
                sorted.remove(at);
                queue.retain_from(0, |pod| *pod != scheduled);
            }
        }
        assert!(moved.len() > 300 && queue.entries.len() < 30, "{}", queue.entries.len());
    }
}
