//! The few nodes that a pending shape may fit.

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
