//! Keeps the Node's taint and annotations in step with the notices.

use alloc::vec::Vec;

use super::Agent;
use crate::checkpoint::{self, stored_as};
use crate::model::{Announcement, Node, Urgency};
use crate::{Action, Instant, NodeMark, Purpose, Reason, Span};

/// A write that has not shown on the Node by then is made again.
const REPEAT_AFTER: Span = Span::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Marks {
    /// Once this is set, a taint or annotation on the Node is known to be ours.
    has_had_a_notice: bool,
    /// The value that the annotation was last known to get. The view does not hold annotations.
    pub flag: Option<bool>,
    last_announcement: Option<(Action, Instant)>,
    last_taint: Option<(Action, Instant)>,
}
stored_as!(struct Marks => checkpoint::agent::Marks {
    has_had_a_notice, flag, last_announcement, last_taint,
});

impl Agent<'_, '_> {
    pub(super) fn update_marks(&mut self, node: &Node) {
        let (now, notices) = (self.now.instant, &self.memory.notices);
        let most_urgent = notices
            .all()
            .max_by_key(|known| (known.announced.urgency, core::cmp::Reverse(known.deadline)));
        let is_interrupted =
            most_urgent.is_some_and(|known| known.announced.urgency >= Urgency::Advisory);
        let reason = most_urgent.map_or(Reason::NoNotice, |known| known.reason(now));
        let announced: Vec<Announcement> =
            notices.all().map(|known| known.announced.clone()).collect();
        self.memory.marks.has_had_a_notice |= is_interrupted || !node.notices.is_empty();
        // A source that has never answered may be the one that the Node was marked for.
        let is_sure = self.memory.marks.has_had_a_notice
            || self.config.sources.iter().all(|s| notices.has_answered(s));

        let (taint, flag) = match &self.config.mark {
            NodeMark::Taint(taint) if is_interrupted => (
                (!node.taints.contains(taint)).then(|| Action::Taint(node.into(), taint.clone())),
                None,
            ),
            NodeMark::Taint(taint) => {
                let is_stale = is_sure && node.taint(&taint.key).is_some();
                (is_stale.then(|| Action::Untaint(node.into(), taint.key.clone())), None)
            }
            NodeMark::Annotation(key) => (
                None,
                (is_sure && self.memory.marks.flag != Some(is_interrupted))
                    .then(|| (key.clone(), is_interrupted)),
            ),
        };
        let announcement = (announced != node.notices || flag.is_some())
            .then(|| Action::Announce { node: node.into(), notices: announced, flag });
        self.write(taint, &reason, |marks| &mut marks.last_taint);
        self.write(announcement, &reason, |marks| &mut marks.last_announcement);
    }

    fn write(
        &mut self,
        action: Option<Action>,
        reason: &Reason,
        last: fn(&mut Marks) -> &mut Option<(Action, Instant)>,
    ) {
        let (now, last) = (self.now.instant, last(&mut self.memory.marks));
        let Some(action) = action else { return *last = None };
        let standing =
            last.as_ref().filter(|(earlier, at)| *earlier == action && now < *at + REPEAT_AFTER);
        if let Some(&(_, at)) = standing {
            return self.wake_at(Some(at + REPEAT_AFTER));
        }
        *last = Some((action.clone(), now));
        let has_notice = self.memory.notices.all().next().is_some();
        let purpose = if has_notice { Purpose::Urgent } else { Purpose::Routine };
        self.executor.execute_for_agent(action, reason.clone(), purpose);
        self.wake_at(Some(now + REPEAT_AFTER));
    }
}
