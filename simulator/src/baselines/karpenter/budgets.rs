//! How many of each pool's nodes may be disrupted.

use ebbtide_engine::Instant;
use ebbtide_formats::manifests::Calendar;

use crate::baselines::Alarm;
use crate::baselines::state::State;
use crate::scenario::karpenter::{Budget, DisruptionReason, NodePool};

#[derive(Default)]
pub(super) struct Budgets(Vec<Entry>);

struct Entry {
    pool: usize,
    budget: Budget,
    schedule: Option<Calendar>,
    is_active: bool,
    /// When `is_active` may change.
    known_until: Option<Instant>,
}

impl Budgets {
    pub(super) fn of(pools: &[NodePool]) -> Self {
        let budgets = pools
            .iter()
            .enumerate()
            .flat_map(|(pool, own)| own.budgets.iter().map(move |own| (pool, own)));
        let entries = budgets.map(|(pool, budget)| {
            let times = budget.schedule.as_ref().zip(budget.duration);
            let schedule = times.map(|(cron, length)| Calendar::of_budget(cron, length));
            let known_until = schedule.is_some().then_some(Instant::ZERO);
            Entry { pool, budget: budget.clone(), schedule, is_active: true, known_until }
        });
        Self(entries.collect())
    }

    /// By pool, how many more nodes may be disrupted for this reason.
    pub(super) fn allowed(
        &mut self,
        state: &State<'_>,
        reason: DisruptionReason,
        alarm: &mut Alarm,
    ) -> Vec<u32> {
        let mut initialized = vec![0; state.pools.len()];
        let mut disrupted = vec![0; state.pools.len()];
        for machine in state.machines.values().filter(|own| own.initialized.is_some()) {
            let is_ready =
                state.cluster.node_at(machine.node).is_some_and(|view| view.node().ready);
            initialized[machine.pool] += 1;
            disrupted[machine.pool] += u32::from(machine.is_deleting || !is_ready);
        }
        let mut allowed = state.pool_sizes();
        // The simulated cloud keeps a group's `min_size`, of which Karpenter knows nothing.
        for (size, pool) in allowed.iter_mut().zip(&state.pools) {
            *size = size.saturating_sub(pool.cloud.min);
        }
        for Entry { pool, budget, schedule, is_active, known_until } in &mut self.0 {
            if let Some(schedule) =
                schedule.as_ref().filter(|_| known_until.is_some_and(|until| until <= state.now))
            {
                *is_active = schedule.is_any_in_force(state.wall);
                *known_until = schedule.next_change(state.wall).map(|wait| state.now + wait);
            }
            if let Some(until) = *known_until {
                alarm.awaits(until);
            }
            if *is_active && (budget.reasons.is_empty() || budget.reasons.contains(&reason)) {
                let left =
                    budget.nodes.rounded_up(initialized[*pool]).saturating_sub(disrupted[*pool]);
                allowed[*pool] = allowed[*pool].min(left);
            }
        }
        allowed
    }
}
