/// A node's index in one [`Cluster`](super::Cluster), valid while the node exists. Indexes are
/// reused and depend on history, so they must never break a tie in a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    /// A small number, to index a table by.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
