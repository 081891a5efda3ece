//! What is believed of a cloud group: its last report, and our writes since.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{CloudGroup, Name};
use crate::{Instant, Now, Span};

/// After the cloud has refused to terminate a machine that never joined.
const PAUSE_AFTER_A_REFUSAL: Span = Span::from_secs(10 * 60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CloudAccount {
    pub reported: Arc<CloudGroup>,
    /// The desired size, with our writes applied.
    pub desired: u32,
    pub unanswered_writes: u32,
    /// Purchases since the cloud last launched a machine.
    pub unfilled_purchases: u32,
    /// How many launched machines have no Node, and since when that number has stood.
    unjoined: Option<(u32, Instant)>,
    /// Launched machines that are no longer expected to join.
    pub lost: u32,
    /// When each machine that has no Node was launched, or else first reported.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unjoined_since: BTreeMap<Name, Instant>,
    /// No machine is terminated for never joining before then.
    #[serde(default)]
    pub next_termination: Instant,
}

impl CloudAccount {
    pub(crate) fn report(&mut self, group: Arc<CloudGroup>, now: Now) {
        let since = |machine: &Name| {
            let first_report = self.unjoined_since.get(machine).copied().unwrap_or(now.instant);
            let launch = group.launch_times.get(machine);
            launch.map_or(first_report, |&time| now.instant_of(time).min(first_report))
        };
        self.unjoined_since = group.unjoined.iter().map(|m| (m.clone(), since(m))).collect();
        // A report read while a write is under way may or may not include it.
        if self.unanswered_writes == 0 {
            self.desired = group.desired;
        }
        if group.launched > self.reported.launched || group.launched >= self.desired {
            self.unfilled_purchases = 0;
        }
        self.reported = group;
    }

    pub(crate) fn termination_failed(&mut self, now: Instant) {
        self.next_termination = now + PAUSE_AFTER_A_REFUSAL;
    }

    /// `change` is that of the desired size.
    pub(super) fn begin_write(&mut self, change: i64) {
        self.desired = u32::try_from(i64::from(self.desired) + change).unwrap_or(0);
        self.unanswered_writes += 1;
        if change > 0 {
            self.unfilled_purchases += 1;
            self.unjoined = None;
        }
    }

    /// Why the cloud cannot launch what it was asked for, if its report is up to date.
    pub(super) fn launch_failure(&self) -> Option<&Name> {
        let is_current = self.unanswered_writes == 0 && self.desired == self.reported.desired;
        let is_short = self.reported.launched < self.desired;
        self.reported.launch_failure.as_ref().filter(|_| is_current && is_short)
    }

    /// `refused` is the change of size that did not happen after all.
    pub(super) fn end_write(&mut self, refused: Option<i64>) {
        self.unanswered_writes = self.unanswered_writes.saturating_sub(1);
        if let Some(change) = refused {
            self.desired = u32::try_from(i64::from(self.desired) - change).unwrap_or(0);
            self.unfilled_purchases = self.unfilled_purchases.saturating_sub(u32::from(change > 0));
        }
    }

    /// A machine that never joins would otherwise stand in for a purchase for ever. Capacity
    /// that the cloud has not launched is not given up on: asking for more would not help.
    /// `foreign` machines are late already, however new this process is.
    pub(super) fn give_up_on_late_machines(
        &mut self,
        joined: u32,
        foreign: u32,
        timeout: Span,
        now: Instant,
    ) {
        let unjoined = self.reported.launched.min(self.desired).saturating_sub(joined);
        let since = self.unjoined.filter(|(count, _)| *count == unjoined).map_or(now, |(_, t)| t);
        self.unjoined = Some((unjoined, since));
        self.lost =
            if now - since >= timeout { unjoined } else { self.lost.max(foreign).min(unjoined) };
    }
}
