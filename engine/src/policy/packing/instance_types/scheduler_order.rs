//! Without a start-up taint, the scheduler fills each node as it joins and knows nothing of the plan.
//! Small pods then take large nodes, and large pods need a second launch. So several packings are
//! played through as the scheduler would, and the one that ends cheapest is taken.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::bin_packing::{Bin, Item, Packed, Vector, cost_of, pack};

/// Each variant adds a percentage of the dearest bin's cost to every bin, which gives fewer nodes,
/// and keeps a percentage of each bin's CPU and memory spare.
const VARIANTS: [(i64, i64); 4] = [(3, 0), (15, 0), (3, 5), (15, 12)];
/// Pods that wait for a second launch wait twice as long, so their nodes count for this much more.
const SECOND_LAUNCH_PERCENT: i64 = 200;
/// Pods times nodes.
const MOST_WORK: usize = 200_000;

/// `arrivals` has the item of each pod, the oldest first.
pub(super) fn pack_for_any_order(items: &[Item], bins: &[Bin], arrivals: &[usize]) -> Vec<Packed> {
    let tightest = pack(items, bins);
    if tightest.len() < 2 || tightest.len() * arrivals.len() > MOST_WORK {
        return tightest;
    }
    let dearest = tightest.iter().map(|packed| packed.bin.cost).max().unwrap_or(0);
    let mut best = (final_cost(items, bins, &tightest, arrivals), tightest);
    for (surcharge, spare) in VARIANTS {
        if best.0 == cost_of(&best.1) {
            break;
        }
        let surcharge = dearest * surcharge / 100;
        let varied = Vec::from_iter(bins.iter().map(|bin| {
            let mut size = bin.size;
            size.0[..2].iter_mut().for_each(|amount| *amount -= *amount * spare / 100);
            Bin { size, cost: bin.cost + surcharge, ..*bin }
        }));
        let mut solution = pack(items, &varied);
        for packed in &mut solution {
            let is_it = |own: &Bin| (own.size, own.cost) == (packed.bin.size, packed.bin.cost);
            packed.bin = varied.iter().position(is_it).map_or(packed.bin, |at| bins[at]);
        }
        let cost = final_cost(items, bins, &solution, arrivals);
        if cost < best.0 && pods_in(&solution) == pods_in(&best.1) {
            best = (cost, solution);
        }
    }
    best.1
}

fn pods_in(solution: &[Packed]) -> u32 {
    solution.iter().flat_map(|packed| &packed.contents).map(|(_, count)| count).sum()
}

/// The mean over two ways for the nodes to join: all at once, and one by one from the largest.
fn final_cost(items: &[Item], bins: &[Bin], solution: &[Packed], arrivals: &[usize]) -> i64 {
    let mut nodes = Vec::from_iter(solution.iter().map(|packed| packed.bin));
    nodes.sort_by_key(|bin| Reverse(bin.size.0));
    let second_launches = [true, false].map(|at_once| {
        let mut free = Vec::from_iter(nodes.iter().map(|bin| bin.size));
        let mut left = Vec::from_iter(items.iter().map(|item| Item { count: 0, ..item.clone() }));
        for &item in arrivals {
            let Item { size, class, .. } = &items[item];
            let mut fitting = (0..nodes.len())
                .filter(|&at| nodes[at].classes & class != 0 && free[at].holds(size));
            let chosen = match at_once {
                true => fitting.max_by_key(|&at| least_allocated(&nodes[at].size, &free[at], size)),
                false => fitting.next(),
            };
            match chosen {
                Some(at) => free[at].add(size, -1),
                None => left[item].count += 1,
            }
        }
        cost_of(&pack(&left, bins))
    });
    cost_of(solution) + second_launches.iter().sum::<i64>() / 2 * SECOND_LAUNCH_PERCENT / 100
}

/// kube-scheduler's default score: the share of CPU and memory that stays free.
fn least_allocated(size: &Vector, free: &Vector, pod: &Vector) -> i64 {
    (0..2).map(|at| (free.0[at] - pod.0[at]) * 1000 / size.0[at].max(1)).sum()
}
