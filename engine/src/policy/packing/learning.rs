//! Feeds each group's history with what its pods and launches do.

use alloc::vec::Vec;

use super::PackingGroup;
use super::headroom_target::HeadroomSource;
use super::history::History;
use super::memory::Depth;
use super::plan::{GroupInput, GroupPlan, Need};
use super::size::Size;
use super::triggers::Triggers;
use crate::Span;
use crate::model::{Pod, PodPhase};
use crate::view::{names, workloads_on};

/// The nodes for an expected rise are launched this much more than a boot time before it.
const FORECAST_MARGIN: Span = Span::from_secs(30);

impl Triggers<'_> {
    /// For a pod that is no daemon. Call it before the memory of the pod's node is updated.
    /// `group` is the position of that node's.
    pub(super) fn learn_from(
        &mut self,
        old: Option<&Pod>,
        new: Option<&Pod>,
        group: Option<usize>,
    ) {
        let Some(pod) = new.or(old) else { return };
        let now = self.now.instant;
        let [old_host, new_host] = [old, new].map(|pod| pod.and_then(Pod::host));
        if new.is_some_and(Pod::wants_node) {
            // A pod in the first list may have been pending for any time.
            if self.view.is_complete && !old.is_some_and(Pod::wants_node) {
                self.memory.waiting.insert(pod.uid.clone(), now);
            }
            return;
        }
        let is_starting = new_host.is_some() && pod.phase == PodPhase::Pending;
        let was_starting =
            old_host.is_some() && old.is_some_and(|old| old.phase == PodPhase::Pending);
        if old_host.is_some() && old_host == new_host && is_starting == was_starting {
            return;
        }
        let since = self.memory.waiting.remove(&pod.uid);
        let Some(position) = group else { return };
        let config = &self.view.config;
        let group = &config.groups[position];
        let node = new_host.filter(|_| old_host.is_none()).map(|host| self.memory.node(host));
        let empty_since = node.filter(|node| node.has_had_pods).and_then(|node| node.empty_since);
        let own = self.memory.groups.entry(group.name.clone()).or_default();
        match (old_host, new_host, group.packing()) {
            (None, Some(_), Some(packing)) if self.view.is_complete => {
                let target = config.mean_wait_target_of(packing);
                own.history.count_arrival(pod, since.unwrap_or(now), target, self.now);
                if let Some(since) = empty_since {
                    own.history.idle_periods.count_reuse(since, now);
                }
                if is_starting {
                    self.memory.waiting.insert(pod.uid.clone(), now);
                } else {
                    own.history.wait_price.count_start_up(Span::ZERO);
                }
            }
            (Some(_), Some(_), _) => {
                if let Some(bound) = since {
                    own.history.wait_price.count_start_up(now - bound);
                }
                return;
            }
            (Some(_), None, _) => {
                own.turnover.count(&Size::of(pod), now);
                own.history.count_end(pod, self.now);
            }
            _ => return,
        }
        self.estimate_run_times(position);
    }

    fn estimate_run_times(&mut self, position: usize) {
        let view = self.view;
        let own = self.memory.groups.get_mut(&view.config.groups[position].name);
        let Some(own) = own.filter(|own| own.history.run_times.is_estimate_due(self.now.instant))
        else {
            return;
        };
        own.types.must_compare_prices = !own.types.observed.is_empty();
        let run_times = &mut own.history.run_times;
        let nodes = Vec::from_iter(names(&view.indexes.groups[position].all));
        let pods = nodes.iter().flat_map(|name| workloads_on(&view.cluster, name));
        run_times.estimate(pods.filter(|pod| !pod.is_replica()).map(|pod| &**pod), self.now);
        for name in nodes {
            self.memory.node_mut(name).time_to_empty = None;
            if let Some(id) = view.cluster.node_id(name) {
                self.table.mark_stale(id);
            }
        }
    }
}

impl PackingGroup<'_> {
    pub(super) fn history_mut(&mut self) -> &mut History {
        &mut self.own_mut().history
    }

    pub(super) fn look_ahead(&mut self) {
        let now = self.now;
        let history = self.history_mut();
        let lead = history.boot_time() + FORECAST_MARGIN;
        if let Some(next) = history.forecast.advance(lead, now.wall) {
            self.set_timer(Depth::Review, now.instant_at(next));
        }
    }

    /// `count` is how many nodes the group launches, for the plan's pods or for its reserve.
    pub(super) fn learn_from_plan(&mut self, input: &GroupInput, plan: &GroupPlan, count: u32) {
        let now = self.now.instant;
        let is_dry = self.is_dry();
        let history = self.history_mut();
        if plan.limit.is_some() && !plan.is_delayed {
            history.limited_at = now;
        }
        if count > 0 && !is_dry {
            if input.launching + input.starting == 0 {
                history.time_launch(now);
            }
            if matches!(plan.launch_for, Some(Need::Pending { .. })) {
                let weight = match input.types {
                    Some(_) => Size::new(&plan.launched_capacity, 0, 0).weight(),
                    None => input.size.weight().saturating_mul(plan.launch.into()),
                };
                history.idle_periods.count_launches(weight, now);
            } else if input.headroom.is_some_and(|own| own.source == HeadroomSource::Config) {
                history
                    .idle_periods
                    .count_launches(input.size.weight().saturating_mul(count.into()), now);
            }
        }
    }
}
