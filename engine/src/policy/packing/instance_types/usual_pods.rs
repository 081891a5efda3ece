//! Where pods come and go, a node outlives the pods that it is launched for. A type then counts as
//! cheaper by the use that the group's usual pods would make of it.

use alloc::vec::Vec;

use super::memory::TypesMemory;
use crate::model::{Pod, Price};
use crate::policy::packing::size::Size;
use crate::{Instant, Span};

const PODS_REMEMBERED: usize = 64;
/// The pods that have ended within this time stand for those that are to come.
const HORIZON: Span = Span::from_secs(15 * 60);
/// The share of a node's price that later pods can make good.
const MOST_REUSE_PERCENT: i64 = 50;
/// A node is expected to get no more than this share of the pods within the horizon.
const SHARE_OF_PODS_PERCENT: i64 = 10;
const STARTS: usize = 8;

impl TypesMemory {
    pub(in crate::policy::packing) fn count_ended_pod(&mut self, pod: &Pod, now: Instant) {
        if self.ended_pods.len() >= PODS_REMEMBERED {
            self.ended_pods.pop_front();
        }
        self.ended_pods.push_back((now, pod.shape.requests.clone()));
    }
}

#[derive(Default)]
pub(super) struct UsualPods {
    /// Those without accelerators, and those with them.
    sizes: [Vec<Size>; 2],
    /// For each of the two, the most weight that one node is expected to get.
    most_weight: [i64; 2],
}

impl UsualPods {
    pub(super) fn of(memory: &TypesMemory, now: Instant) -> Self {
        let mut usual = Self::default();
        for (_, requests) in memory.ended_pods.iter().filter(|(at, _)| now - *at < HORIZON) {
            let size = Size::new(requests, 1, 0);
            usual.sizes[usize::from(size.accelerators() > 0)].push(size);
        }
        // A full memory may cover only a part of the horizon.
        let oldest =
            memory.ended_pods.front().filter(|_| memory.ended_pods.len() >= PODS_REMEMBERED);
        let covered =
            oldest.map_or(HORIZON, |(at, _)| (now - *at).clamp(Span::from_secs(1), HORIZON));
        usual.most_weight = usual.sizes.each_ref().map(|sizes| {
            let weight: i128 = sizes.iter().map(|size| i128::from(size.weight())).sum();
            let expected = weight * i128::from(HORIZON.millis()) / i128::from(covered.millis());
            (expected * i128::from(SHARE_OF_PODS_PERCENT) / 100).try_into().unwrap_or(i64::MAX)
        });
        usual
    }

    /// The weight that a node holds when the next pod no longer fits.
    fn weight_held(&self, node: &Size) -> i64 {
        let kind = usize::from(node.accelerators() > 0);
        let sizes = &self.sizes[kind];
        let round = sizes.iter().fold(Size::default(), |mut sum, size| {
            sum.add(size, 1);
            sum
        });
        let whole_rounds = node.copies_of(&round);
        let held = (0..STARTS).map(|start| {
            let mut free = *node;
            free.add(&round, -whole_rounds);
            let mut weight = whole_rounds * round.weight();
            for size in sizes.iter().cycle().skip(start * sizes.len() / STARTS).take(sizes.len()) {
                if !free.may_hold(size) {
                    break;
                }
                free.add(size, -1);
                weight += size.weight();
            }
            weight
        });
        (held.sum::<i64>() / STARTS as i64).min(self.most_weight[kind])
    }

    /// For each type's free capacity and price, the thousandths of that price which count.
    pub(super) fn price_shares(
        &self,
        types: impl ExactSizeIterator<Item = (Size, Price)>,
    ) -> Vec<i64> {
        if self.sizes.iter().all(Vec::is_empty) {
            return alloc::vec![1000; types.len()];
        }
        let worth = Vec::from_iter(types.map(|(free, price)| {
            let worth = (i128::from(self.weight_held(&free)) << 30) / i128::from(price.0.max(1));
            (usize::from(free.accelerators() > 0), worth)
        }));
        let best = [0, 1].map(|kind| {
            worth.iter().filter(|own| own.0 == kind).map(|own| own.1).max().unwrap_or(0).max(1)
        });
        let reused = |&(kind, worth): &(usize, i128)| (worth * 1000 / best[kind]) as i64;
        worth.iter().map(|own| 1000 - reused(own) * MOST_REUSE_PERCENT / 100).collect()
    }
}
