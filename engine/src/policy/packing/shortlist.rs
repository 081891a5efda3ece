//! What one plan carries over to the next: the few nodes that a pending shape may fit, and which
//! nodes have changed since.

use alloc::vec::Vec;

use smallvec::SmallVec;

use crate::view::Positions;

/// Indexes into the table.
pub(super) type FewNodes = SmallVec<[usize; 4]>;

#[derive(Clone, Debug)]
pub(super) struct Shortlist {
    /// The positions of the groups whose nodes have been looked at.
    pub groups: Positions,
    /// How many changes of nodes it has taken in.
    pub changes_seen: usize,
    pub nodes: FewNodes,
}

/// The indexes of the table's entries, in the order in which they have changed.
#[derive(Clone, Debug, Default)]
pub(super) struct ChangeLog {
    /// How many changes came before those in `recent`.
    earlier: usize,
    recent: Vec<usize>,
}

impl ChangeLog {
    /// It is of no use to go back more changes than there are `nodes`.
    pub(super) fn push(&mut self, index: usize, nodes: usize) {
        if self.recent.len() >= 2 * nodes {
            self.earlier += self.recent.drain(..nodes).len();
        }
        self.recent.push(index);
    }

    pub(super) fn len(&self) -> usize {
        self.earlier + self.recent.len()
    }

    pub(super) fn since(&self, changes_seen: usize) -> Option<&[usize]> {
        self.recent.get(changes_seen.checked_sub(self.earlier)?..)
    }
}
