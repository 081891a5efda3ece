//! The controller's reading of the termination notice that an agent has written on a Node.

use crate::checkpoint::{self, stored_as};
use crate::model::{Node, NoticeKind, Urgency};
use crate::{Instant, Now, WallTime};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interruption {
    pub kind: NoticeKind,
    pub urgency: Urgency,
    pub deadline: Option<Instant>,
    /// `deadline` as the Node has it. While it stays the same, a jump of the clock moves nothing.
    pub wall_deadline: Option<WallTime>,
    /// The agent has finished draining the node.
    pub is_drained: bool,
    /// The cloud has recommended a rebalance, and launches the replacement by itself.
    pub is_being_rebalanced: bool,
}
stored_as!(struct Interruption => checkpoint::lifecycle::Interruption {
    kind, urgency, deadline, wall_deadline, is_drained, is_being_rebalanced,
});

impl Interruption {
    pub(crate) fn read(
        node: &Node,
        earlier: Option<&Self>,
        cloud_rebalances: bool,
        now: Now,
    ) -> Option<Self> {
        let notice = node.termination_notice()?;
        let deadline = match earlier {
            Some(earlier) if earlier.wall_deadline == notice.deadline => earlier.deadline,
            _ => notice.deadline.map(|deadline| now.instant_at(deadline)),
        };
        // A preemption that follows a rebalance recommendation has its replacement already.
        let has_recommendation = node
            .notices
            .iter()
            .any(|own| own.kind == NoticeKind::Rebalance && own.urgency >= Urgency::Advisory);
        Some(Self {
            kind: notice.kind,
            urgency: notice.urgency,
            deadline,
            wall_deadline: notice.deadline,
            is_drained: notice.drained,
            is_being_rebalanced: cloud_rebalances && has_recommendation,
        })
    }

    /// Whether the node no longer counts toward its cloud group's desired size.
    pub(crate) fn is_replaced_by_the_cloud(&self) -> bool {
        self.kind == NoticeKind::Termination || self.is_being_rebalanced
    }
}
