//! Where jobs come and go, a node outlives those that it is launched for. A type then counts as
//! cheaper by the use that the group's usual jobs would make of it.
//!
//! A larger node leaves less over when the next job does not fit. But the larger its share of the
//! group's load, the less likely it is to be filled, and the longer it takes to run empty.

use alloc::vec::Vec;

use crate::model::Price;
use crate::policy::packing::history::{History, Timing};
use crate::policy::packing::memory::GroupMemory;
use crate::policy::packing::size::Size;
use crate::{Instant, Span};

/// Nodes are filled with the usual jobs in so many orders.
const STARTS: usize = 4;
const FEWEST_SIZES: usize = 16;
/// A group's maximum must leave room for the growth of so long a time.
const GROWTH_FORESEEN: Span = Span::from_secs(30 * 60);

/// The weight of the jobs that are expected to run at once. It is what the group's pods request,
/// unless far too few jobs come to keep that up.
pub(in crate::policy::packing) fn usual_load(history: &History, used: &Size, now: Instant) -> i64 {
    let jobs = &history.recent_jobs;
    let Some((weight, interval)) = jobs.mean_weight().zip(jobs.interval(now)) else { return 0 };
    history.run_times.mean().times(2 * weight, interval.millis()).millis().min(used.weight())
}

#[derive(Default)]
pub(in crate::policy::packing) struct UsualPods {
    /// Those without accelerators, and those with them.
    sizes: [Vec<Size>; 2],
    /// For each of the two, the weight that is expected to run at once.
    loads: [i64; 2],
    growth: i64,
    /// The longer the tail of the run times, the longer a large node takes to run empty. At a high price of
    /// waiting, that counts for less.
    tail_percent: i64,
}

impl UsualPods {
    pub(in crate::policy::packing) fn of(memory: &GroupMemory, timing: &Timing<'_>) -> Self {
        let &Timing { ref used, now, .. } = timing;
        let history = &memory.history;
        let growth = history.growth(&memory.turnover, GROWTH_FORESEEN, now);
        let mut usual = Self {
            growth,
            tail_percent: history.run_times.tail_percent().clamp(60, 700) * 100
                / timing.node_size_percent(),
            ..Self::default()
        };
        // Running jobs show what takes up the nodes, and recent ones fill in while those are few.
        let running = history.run_times.running_sizes();
        let recent =
            history.recent_jobs.sizes().rev().take(FEWEST_SIZES.saturating_sub(running.len()));
        for size in running.iter().chain(recent) {
            usual.sizes[usize::from(size.accelerators() > 0)].push(*size);
        }
        let weights = usual
            .sizes
            .each_ref()
            .map(|own| own.iter().map(|size| i128::from(size.weight())).sum::<i128>());
        let load = i128::from(usual_load(history, used, now));
        usual.loads =
            weights.map(|weight| (load * weight / (weights[0] + weights[1]).max(1)) as i64);
        usual
    }

    fn load(&self) -> i64 {
        self.loads[0] + self.loads[1]
    }

    /// The weight that a node holds when the next job no longer fits. Jobs that are larger than the
    /// whole node go elsewhere.
    fn weight_held(&self, node: &Size, round: &Size) -> i64 {
        let sizes = &self.sizes[usize::from(node.accelerators() > 0)];
        let whole_rounds = node.copies_of(round);
        let held = (0..STARTS).map(|start| {
            let mut free = *node;
            free.add(round, -whole_rounds);
            let mut weight = whole_rounds * round.weight();
            let first = start * sizes.len() / STARTS;
            let in_turn = sizes[first..].iter().chain(&sizes[..first]);
            for size in in_turn.filter(|size| node.may_hold(size)) {
                if !free.may_hold(size) {
                    break;
                }
                free.add(size, -1);
                weight += size.weight();
            }
            weight
        });
        held.sum::<i64>() / STARTS as i64
    }

    /// The median job, of those with accelerators or of those without.
    pub(in crate::policy::packing) fn median(&self, has_accelerators: bool) -> Option<Size> {
        Size::median(self.sizes[usize::from(has_accelerators)].iter())
    }

    /// The weight of usual jobs that each unit of a node's price pays for, if they fill it in one
    /// resource. It is good only for comparisons.
    pub(super) fn worth(&self, node: &Size, price: Price) -> i128 {
        let sizes = &self.sizes[usize::from(node.accelerators() > 0)];
        let jobs = Size::sum(sizes.iter().filter(|size| node.may_hold(size)));
        let needed = jobs.resources().into_iter().zip(node.resources()).filter(|own| own.0 > 0);
        let held = needed
            .map(|(need, free)| i128::from(jobs.weight()) * i128::from(free) / i128::from(need));
        (held.min().unwrap_or(0) << 30) / i128::from(price.0.max(1))
    }

    /// For each type's free capacity and price, the thousandths of that price which count, when
    /// nodes are launched for pods of this `weight`, and the maximum leaves so many `launches`.
    pub(super) fn price_shares(
        &self,
        types: &[(Size, Price)],
        weight: i64,
        launches: u32,
    ) -> Vec<i64> {
        // Small nodes would use up the maximum, and leave no way to grow.
        let least = self.load().saturating_add(self.growth) / i64::from(launches.max(1));
        let shares = self.shares_after_reuse(types, weight).into_iter().zip(types);
        let each = shares.map(|(share, (free, _))| {
            let lacking = (least - free.weight()).max(0);
            share + (lacking.saturating_mul(3000) / free.weight()).min(100_000)
        });
        each.collect()
    }

    fn shares_after_reuse(&self, types: &[(Size, Price)], weight: i64) -> Vec<i64> {
        if self.load() == 0 {
            return alloc::vec![1000; types.len()];
        }
        let rounds = self.sizes.each_ref().map(|sizes| Size::sum(sizes.iter()));
        let mean_weights = rounds.map(|round| round.per_pod().unwrap_or_default().weight());
        let worths = Vec::from_iter(types.iter().map(|(free, price)| {
            let kind = usize::from(free.accelerators() > 0);
            // The use of a node's capacity falls off in a straight line, to nothing at this weight.
            let reach = (i128::from(self.loads[kind]) * 120 / i128::from(self.tail_percent)).max(1);
            let held = i128::from(self.weight_held(free, &rounds[kind])).min(reach);
            (kind, ((held - held * held / (2 * reach)) << 30) / i128::from(price.0.max(1)))
        }));
        let best = [0, 1].map(|kind| {
            worths.iter().filter(|own| own.0 == kind).map(|own| own.1).max().unwrap_or(0).max(1)
        });
        let shares = worths.iter().map(|&(kind, worth)| {
            let load = i128::from(self.loads[kind]);
            // Later jobs make less of the nodes good if they are few, or if a burst needs many nodes.
            let reuse = 1000 * load
                / (load
                    + i128::from(weight / 2 + mean_weights[kind] * self.tail_percent / 100)
                    + 1);
            1000 - (worth * reuse / best[kind]) as i64
        });
        shares.collect()
    }
}
