//! What has changed, in order, for readers that each keep their own place.

use alloc::vec::Vec;

#[derive(Clone, Debug)]
pub(crate) struct ChangeLog<T> {
    /// How many changes came before those in `recent`.
    forgotten: usize,
    recent: Vec<T>,
}

impl<T> Default for ChangeLog<T> {
    fn default() -> Self {
        Self { forgotten: 0, recent: Vec::new() }
    }
}

impl<T> ChangeLog<T> {
    pub(crate) fn push(&mut self, change: T) {
        self.recent.push(change);
    }

    /// How many changes there have ever been.
    pub(crate) fn count(&self) -> usize {
        self.forgotten + self.recent.len()
    }

    /// Those that have not been forgotten.
    pub(crate) fn recent(&self) -> &[T] {
        &self.recent
    }

    /// The changes since there were `count`. `None` if some of them have been forgotten.
    pub(crate) fn since(&self, count: usize) -> Option<&[T]> {
        self.recent.get(count.checked_sub(self.forgotten)?..)
    }

    pub(crate) fn forget_all_but(&mut self, kept: usize) {
        self.forgotten += self.recent.drain(..self.recent.len().saturating_sub(kept)).len();
    }
}
