//! A failed launch backs off its whole node group.

use std::collections::BTreeMap;

use ebbtide_engine::{Instant, Span};

use super::Group;
use crate::baselines::Alarm;
use crate::scenario::cluster_autoscaler::Flags;

/// By group, when it last failed and how long it was backed off for.
#[derive(Default)]
pub(super) struct BackOffs(BTreeMap<Group, (Instant, Span)>);

impl BackOffs {
    /// A failure after the last back-off has ended doubles it. A success resets nothing.
    pub(super) fn add(&mut self, group: Group, now: Instant, flags: &Flags) {
        let length = match self.0.get(&group) {
            Some(&(failed, length)) if now < failed + length => length,
            Some(&(failed, length)) if now < failed + flags.node_group_backoff_reset_timeout => {
                (length + length).min(flags.max_node_group_backoff_duration)
            }
            _ => flags.initial_node_group_backoff_duration,
        };
        self.0.insert(group, (now, length));
    }

    pub(super) fn holds(&self, group: Group, alarm: &mut Alarm) -> bool {
        self.0.get(&group).is_some_and(|&(failed, length)| alarm.awaits(failed + length))
    }
}
