//! When a launch is delayed: while a burst of pods is still arriving, and while pods end so fast that
//! the queue will be gone before a new node could be there.

use super::PackingMemory;
use super::memory::Depth;
use super::plan::{GroupPlan, Need};
use crate::{Config, Instant, Reason, Span};

impl PackingMemory {
    /// Takes the launch out of the plan of the group at `position`, if it can wait. Only a launch
    /// for pending pods ever can.
    pub(super) fn delay_launch(
        &mut self,
        config: &Config,
        position: usize,
        plan: &mut GroupPlan,
        now: Instant,
    ) {
        let name = &config.groups[position].name;
        let Some(group) = self.groups.get_mut(name) else { return };
        let since = group.delayed_since.take().unwrap_or(now);
        let Some(Need::Pending { pod, .. }) = &plan.launch_for else { return };
        if plan.launch == 0 || plan.is_urgent || config.dry_run {
            return;
        }
        let Some(timing) = self.timing(config, position, plan.totals.used, now) else { return };
        let config = &config.packing;
        let patience = timing.patience();
        let patience_end = since + timing.longest_delay();
        let time_to_free = self.groups[name].turnover.time_for(plan.waiting_weight, now);
        let time_to_free =
            time_to_free.filter(|&time| time < patience && now + time < patience_end);
        // A burst is over when no pod has arrived for a quarter of the window.
        let quiet = Span::from_millis(config.batch_window.millis() / 4);
        let latest = since + (config.max_batch_window - config.batch_window);
        let burst_end = self.last_arrival.map(|last| (last + quiet).min(latest));
        let until = if let Some(free_in_ms) = time_to_free {
            plan.is_delayed = plan.limit.is_none();
            plan.limit = Some(Reason::CapacityIsComing { pod: pod.clone(), free_in_ms });
            patience_end - free_in_ms
        } else if let Some(end) = burst_end.filter(|&end| end > now) {
            plan.awaited = Some(Reason::Batching { pod: pod.clone() });
            end
        } else {
            return;
        };
        self.groups.entry(name.clone()).or_default().delayed_since = Some(since);
        plan.launch = 0;
        self.timers.set(name, Depth::Plan, until);
    }
}
