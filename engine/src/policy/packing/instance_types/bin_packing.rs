//! Finds a cheap set of bins for items of several sizes, within a fixed amount of work.
//!
//! A few items are packed exactly. Otherwise each item gets a value, and the bin that holds the most
//! value for its cost is taken again and again. The values are then corrected by what the items
//! really cost, and the worst bins are packed anew for as long as the work allows.

use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

pub(super) const DIMENSIONS: usize = 8;
/// No amount is larger, so that shares and sums stay within an `i64`.
pub(super) const MOST: i64 = 1 << 43;

/// The exact search visits every sub-multiset of the items.
const MOST_EXACT_STATES: usize = 256;
/// More items than this are packed in several portions.
const MOST_ITEMS: usize = 128;
/// Work is counted in looks at one item or bin. Beyond this much, no solution is improved.
const WORK_FOR_IMPROVEMENTS: usize = 300_000;
/// Beyond this much, most steps try only the bins that did best lately.
const WORK_FOR_ALL_BINS: usize = 300_000;
const SHORTLIST: usize = 4;
const STEPS_PER_SHORTLIST: usize = 16;
const CORRECTIONS: usize = 3;
const MOST_REPACKS: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Vector(pub [i64; DIMENSIONS]);

impl Vector {
    pub(super) fn holds(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).fold(true, |holds, (own, other)| holds & (*own >= other))
    }

    pub(super) fn add(&mut self, other: &Self, times: i64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.saturating_add(other.saturating_mul(times));
        }
    }

    pub(super) fn copies_of(&self, item: &Self) -> i64 {
        let each = self.0.iter().zip(item.0).filter(|(_, need)| *need > 0);
        each.map(|(free, need)| free / need).min().unwrap_or(MOST).max(0)
    }

    fn least(&self, other: &Self) -> Self {
        Self(core::array::from_fn(|at| self.0[at].min(other.0[at])))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub size: Vector,
    pub count: u32,
    pub most_per_bin: u32,
    /// One bit. The item goes only into bins that have it.
    pub class: u128,
    /// The indexes of the items that it cannot share a bin with.
    pub conflicts: Vec<usize>,
}

/// There are as many of each as needed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bin {
    pub size: Vector,
    /// More than 0.
    pub cost: i64,
    pub classes: u128,
}

/// By the item's index, how many there are.
pub(super) type Contents = Vec<(usize, u32)>;

#[derive(Clone, Debug)]
pub(super) struct Packed {
    pub bin: Bin,
    pub contents: Contents,
}

impl Bin {
    pub(super) fn holds(&self, size: &Vector, classes: u128) -> bool {
        self.classes & classes == classes && self.size.holds(size)
    }
}

/// The total size and the classes of some items.
pub(super) fn load_of(items: &[Item], contents: &[(usize, u32)]) -> (Vector, u128) {
    let mut size = Vector::default();
    let mut classes = 0;
    for &(item, count) in contents {
        size.add(&items[item].size, count.into());
        classes |= items[item].class;
    }
    (size, classes)
}

pub(super) fn cost_of(solution: &[Packed]) -> i64 {
    solution.iter().map(|packed| packed.bin.cost).fold(0, i64::saturating_add)
}

/// Items that no bin holds are left out.
pub(super) fn pack(items: &[Item], bins: &[Bin]) -> Vec<Packed> {
    let has_a_bin = |item: &Item| bins.iter().any(|bin| bin.holds(&item.size, item.class));
    let all = items.iter().enumerate().filter(|(_, item)| item.count > 0 && has_a_bin(item));
    let all = Vec::from_iter(all.map(|(index, item)| (index, item.count)));
    let total = load_of(items, &all).0;
    let bins = undominated(bins, &total);
    let dimensions = total.0.iter().rposition(|&amount| amount > 0).map_or(0, |last| last + 1);
    let mut packer =
        Packer { items, bins: &bins, dimensions, values: vec![0; items.len()], work: 0 };
    // Each portion gets its share of large and small items.
    let portions = all.len().div_ceil(MOST_ITEMS);
    let portion = |first| Vec::from_iter(all.iter().copied().skip(first).step_by(portions));
    (0..portions).flat_map(|first| packer.solve(portion(first))).collect()
}

/// The cheapest bin that holds all the items, if there is one.
pub(super) fn pack_into_one(items: &[Item], bins: &[Bin]) -> Option<Packed> {
    let contents = Contents::from_iter(items.iter().map(|item| item.count).enumerate());
    let (size, classes) = may_share(items, &contents).then(|| load_of(items, &contents))?;
    let holding = bins.iter().filter(|bin| bin.holds(&size, classes));
    let bin = *holding.min_by_key(|bin| (bin.cost, Reverse(bin.size.0)))?;
    Some(Packed { bin, contents })
}

fn may_share(items: &[Item], contents: &[(usize, u32)]) -> bool {
    let is_there = |other: &usize| contents.iter().any(|(item, _)| item == other);
    contents.iter().all(|&(item, count)| {
        count <= items[item].most_per_bin && !items[item].conflicts.iter().any(is_there)
    })
}

/// The cheapest first, without those that a cheaper bin makes needless for this `total` of items.
fn undominated(bins: &[Bin], total: &Vector) -> Vec<Bin> {
    let mut sorted = bins.to_vec();
    sorted.sort_by_key(|bin| (bin.cost, Reverse(bin.size.0)));
    let mut kept: Vec<Bin> = Vec::new();
    for bin in sorted {
        let useful = bin.size.least(total);
        if !kept.iter().rev().any(|cheaper| cheaper.holds(&useful, bin.classes)) {
            kept.push(bin);
        }
    }
    kept
}

struct Packer<'a> {
    items: &'a [Item],
    /// The cheapest first.
    bins: &'a [Bin],
    /// No item needs any of the dimensions after so many, and the innermost loops skip those.
    dimensions: usize,
    /// By item, what one of it is thought to cost.
    values: Vec<i64>,
    work: usize,
}

impl Packer<'_> {
    fn solve(&mut self, all: Contents) -> Vec<Packed> {
        if let Some(solution) = self.exactly(&all) {
            return solution;
        }
        for &(item, _) in &all {
            self.values[item] = self.cost_alone(&self.items[item]);
        }
        let mut latest = self.greedily(all.clone());
        let mut best = latest.clone();
        for _ in 0..CORRECTIONS {
            if self.work > WORK_FOR_IMPROVEMENTS / 2 {
                break;
            }
            self.correct_values(&latest);
            latest = self.greedily(all.clone());
            if cost_of(&latest) < cost_of(&best) {
                best.clone_from(&latest);
            }
        }
        self.repack_the_worst(&mut best);
        best
    }

    /// What one copy costs in bins full of its like.
    fn cost_alone(&self, item: &Item) -> i64 {
        let bins = self.bins.iter().filter(|bin| bin.holds(&item.size, item.class));
        let copies = |bin: &Bin| bin.size.copies_of(&item.size).min(item.most_per_bin.into());
        bins.map(|bin| bin.cost / copies(bin).max(1)).min().unwrap_or(0).max(1)
    }

    fn value_of(&self, contents: &[(usize, u32)]) -> i128 {
        let each = contents.iter().map(|&(item, n)| i128::from(self.values[item]) * i128::from(n));
        each.sum::<i128>().max(1)
    }

    /// Items that ended in poor bins become more valuable, so the next pass places them sooner.
    fn correct_values(&mut self, solution: &[Packed]) {
        let mut costs = vec![(0, 0); self.items.len()];
        for Packed { bin, contents } in solution {
            let held = self.value_of(contents);
            for &(item, count) in contents {
                let cost = i128::from(bin.cost) * i128::from(self.values[item]) / held;
                costs[item].0 += cost * i128::from(count);
                costs[item].1 += i128::from(count);
            }
        }
        for (value, (cost, count)) in self.values.iter_mut().zip(costs) {
            if count > 0 {
                *value = ((*value + (cost / count) as i64) / 2).max(1);
            }
        }
    }

    /// The cheapest bin for all of `contents`, if they can share one.
    fn one_bin_for(&mut self, contents: &[(usize, u32)]) -> Option<Bin> {
        self.work += contents.len() + self.bins.len() / 4;
        let (size, classes) =
            may_share(self.items, contents).then(|| load_of(self.items, contents))?;
        self.bins.iter().find(|bin| bin.holds(&size, classes)).copied()
    }

    /// `None` if there are too many items. A state is a sub-multiset, as a number in mixed radix.
    fn exactly(&mut self, all: &[(usize, u32)]) -> Option<Vec<Packed>> {
        let mut strides = Vec::new();
        let mut states = 1usize;
        for &(_, count) in all {
            strides.push(states);
            states = states.checked_mul(count as usize + 1).filter(|&n| n <= MOST_EXACT_STATES)?;
        }
        let digit = |state: usize, at: usize| state / strides[at] % (all[at].1 as usize + 1);
        let contents = |state: usize| {
            let each = (0..all.len()).map(|at| (all[at].0, digit(state, at) as u32));
            Vec::from_iter(each.filter(|(_, count)| *count > 0))
        };
        let single = Vec::from_iter((0..states).map(|state| self.one_bin_for(&contents(state))));
        // By state, its least cost and the part of it that goes into one bin.
        let mut best = vec![(0, 0); states];
        let mut parts = Vec::new();
        for state in 1..states {
            parts.clear();
            parts.push(0);
            for (at, stride) in strides.iter().enumerate() {
                let so_far = parts.len();
                for earlier in 0..so_far * digit(state, at) {
                    parts.push(parts[earlier] + stride);
                }
            }
            self.work += parts.len() / 4;
            let splits = parts[1..].iter().rev().filter_map(|&part| {
                Some((single[part]?.cost.saturating_add(best[state - part].0), part))
            });
            best[state] = splits.min_by_key(|(cost, _)| *cost)?;
        }
        let mut solution = Vec::new();
        let mut state = states - 1;
        while state > 0 {
            let part = best[state].1;
            solution.push(Packed { bin: single[part]?, contents: contents(part) });
            state -= part;
        }
        Some(solution)
    }

    fn greedily(&mut self, mut left: Contents) -> Vec<Packed> {
        left.sort_by_key(|&(item, _)| Reverse(self.values[item]));
        let mut solution: Vec<Packed> = Vec::new();
        let mut cost = 0i64;
        // The cheapest way so far to end with one bin: the total, the bins before, and that bin.
        let mut ending: Option<(i64, usize, Packed)> = None;
        let mut shortlist = Vec::new();
        for step in 0.. {
            if left.is_empty() {
                break;
            }
            if let Some(bin) = self.one_bin_for(&left)
                && ending.as_ref().is_none_or(|(total, ..)| cost + bin.cost < *total)
            {
                let last = Packed { bin, contents: left.clone() };
                ending = Some((cost + bin.cost, solution.len(), last));
            }
            if self.work < WORK_FOR_ALL_BINS || step % STEPS_PER_SHORTLIST == 0 {
                shortlist.clear();
            }
            let best = self.best_bin(&left, &mut shortlist);
            // The last copy is left to later steps, which may end more cheaply.
            let count_of = |item| left.iter().find(|own| own.0 == item).map_or(0, |own| own.1);
            let copies = best.contents.iter().map(|&(item, count)| count_of(item) / count).min();
            let copies = copies.unwrap_or(1).saturating_sub(1).max(1);
            for (item, count) in &mut left {
                *count -= copies * best.contents.iter().find(|c| c.0 == *item).map_or(0, |c| c.1);
            }
            left.retain(|(_, count)| *count > 0);
            cost = cost.saturating_add(best.bin.cost.saturating_mul(copies.into()));
            solution.extend(core::iter::repeat_n(best, copies as usize));
        }
        if let Some((_, before, last)) = ending.filter(|(total, ..)| *total < cost) {
            solution.truncate(before);
            solution.push(last);
        }
        solution
    }

    /// The best value for money among the bins that take the first item. Only those on the
    /// `shortlist` are tried if it has any, and it is left with the best.
    fn best_bin(&mut self, left: &[(usize, u32)], shortlist: &mut Vec<Bin>) -> Packed {
        let first = &self.items[left[0].0];
        let takes_it = |bin: &Bin| bin.holds(&first.size, first.class);
        shortlist.retain(takes_it);
        if shortlist.is_empty() {
            shortlist.extend(self.bins.iter().copied().filter(takes_it));
        }
        let mut contents = Contents::new();
        let mut open = Contents::new();
        let mut worths = Vec::from_iter(shortlist.iter().enumerate().map(|(at, bin)| {
            self.fill(bin, left, &mut open, &mut contents);
            (Reverse((self.value_of(&contents) << 20) / i128::from(bin.cost)), at)
        }));
        worths.sort_unstable();
        *shortlist = worths.iter().take(SHORTLIST).map(|&(_, at)| shortlist[at]).collect();
        let bin = shortlist[0];
        self.fill(&bin, left, &mut open, &mut contents);
        Packed { bin: self.one_bin_for(&contents).unwrap_or(bin), contents }
    }

    /// Begins with the first item, and goes on with whichever gives most for the scarcest space.
    /// The result is `contents`. That and `open` are passed in to spare an allocation for each bin.
    fn fill(
        &mut self,
        bin: &Bin,
        left: &[(usize, u32)],
        open: &mut Contents,
        contents: &mut Contents,
    ) {
        let items = self.items;
        let admitted = left.iter().filter(|(item, _)| bin.classes & items[*item].class != 0);
        open.clear();
        open.extend(admitted.map(|&(at, n)| (at, n.min(items[at].most_per_bin))));
        contents.clear();
        let mut free = bin.size;
        let mut next = Some((0, 1));
        while let Some((position, count)) = next {
            let item = open[position].0;
            open[position].1 -= count;
            free.add(&items[item].size, -i64::from(count));
            match contents.iter_mut().find(|own| own.0 == item) {
                Some(own) => own.1 += count,
                None => contents.push((item, count)),
            }
            self.work += open.len() + 4;
            open.retain(|&(other, count)| {
                count > 0
                    && (0..self.dimensions).all(|at| free.0[at] >= items[other].size.0[at])
                    && !items[item].conflicts.contains(&other)
            });
            next = self.densest(open, &free).map(|position| {
                let (item, count) = open[position];
                // A third at a time, so that the resources run out together.
                let copies = free.copies_of(&items[item].size) / 3;
                (position, copies.clamp(1, count.into()) as u32)
            });
        }
    }

    /// The position in `open` of the item with the most value for its largest share of `free`.
    fn densest(&self, open: &[(usize, u32)], free: &Vector) -> Option<usize> {
        open.first()?;
        let mut per_unit = [0; DIMENSIONS];
        let per_unit = &mut per_unit[..self.dimensions];
        for (unit, amount) in per_unit.iter_mut().zip(free.0) {
            *unit = (1 << 60) / amount.max(1);
        }
        let mut best: (usize, i64, i64) = (0, 0, 1);
        for (position, &(item, _)) in open.iter().enumerate() {
            let shares =
                self.items[item].size.0.iter().zip(&*per_unit).map(|(own, unit)| own * unit);
            let share = shares.fold(1, i64::max);
            let value = self.values[item];
            if i128::from(value) * i128::from(best.2) > i128::from(best.1) * i128::from(share) {
                best = (position, value, share);
            }
        }
        Some(best.0)
    }

    /// Each try empties one of the worst bins and up to three others.
    fn repack_the_worst(&mut self, solution: &mut Vec<Packed>) {
        let mut is_sorted = false;
        for turn in 0..MOST_REPACKS {
            let bins = solution.len();
            if self.work > WORK_FOR_IMPROVEMENTS && turn > 0 {
                return;
            }
            if !core::mem::replace(&mut is_sorted, true) {
                self.work += bins;
                let worth =
                    |own: &Packed| (self.value_of(&own.contents) << 20) / i128::from(own.bin.cost);
                solution.sort_by_cached_key(worth);
            }
            let others = (1..=1 + turn % 3).map(|nth| (nth + turn / 3 * (2 * nth - 1)) % bins);
            let mut chosen = Vec::from_iter(others.chain([turn / 20 % bins]));
            chosen.sort_unstable();
            chosen.dedup();
            let mut contents = Contents::new();
            for &(item, count) in chosen.iter().flat_map(|&at| &solution[at].contents) {
                match contents.iter_mut().find(|own| own.0 == item) {
                    Some(own) => own.1 += count,
                    None => contents.push((item, count)),
                }
            }
            let anew = self.exactly(&contents).unwrap_or_else(|| self.greedily(contents));
            if cost_of(&anew) < chosen.iter().map(|&at| solution[at].bin.cost).sum() {
                for &at in chosen.iter().rev() {
                    solution.remove(at);
                }
                solution.extend(anew);
                is_sorted = false;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vector(cpu: i64, memory: i64) -> Vector {
        let mut own = Vector::default();
        own.0[..2].copy_from_slice(&[cpu, memory]);
        own
    }

    fn item(count: u32, cpu: i64, memory: i64) -> Item {
        Item {
            size: vector(cpu, memory),
            count,
            most_per_bin: u32::MAX,
            class: 1,
            conflicts: Vec::new(),
        }
    }

    fn bin(cost: i64, cpu: i64, memory: i64) -> Bin {
        Bin { size: vector(cpu, memory), cost, classes: 1 }
    }

    #[test]
    fn a_few_items_get_the_cheapest_bins_and_not_the_fewest() {
        let bins = [bin(10, 4, 8), bin(16, 4, 32), bin(64, 16, 128)];
        assert_eq!(cost_of(&pack(&[item(2, 4, 8), item(1, 4, 30)], &bins)), 36);
        assert_eq!(cost_of(&pack(&[item(2, 2, 1), item(2, 2, 30)], &bins)), 32);
    }

    #[test]
    fn every_item_that_has_a_bin_is_packed_once_and_by_the_rules() {
        let mut state = 1u64;
        let mut draw = |most: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % most + 1) as i64
        };
        for _ in 0..150 {
            let bins =
                Vec::from_iter((0..draw(12)).map(|_| Bin {
                    classes: draw(3) as u128,
                    ..bin(draw(900), draw(64), draw(256))
                }));
            let most = draw(40) as u64;
            let mut items = Vec::from_iter((0..draw(most * 4)).map(|_| Item {
                class: draw(2) as u128,
                most_per_bin: [1, 3, u32::MAX, u32::MAX][draw(4) as usize - 1],
                ..item(draw(most) as u32, draw(24), draw(64))
            }));
            if let [first, second, ..] = &mut items[..] {
                first.conflicts.push(1);
                second.conflicts.push(0);
            }
            let mut packed = vec![0; items.len()];
            for Packed { bin, contents } in pack(&items, &bins) {
                let (size, classes) = load_of(&items, &contents);
                assert!(
                    bin.holds(&size, classes)
                        && contents.iter().filter(|(at, _)| *at < 2).count() < 2
                );
                for (at, count) in contents {
                    assert!(count <= items[at].most_per_bin);
                    packed[at] += count;
                }
            }
            let has_a_bin = |own: &Item| bins.iter().any(|bin| bin.holds(&own.size, own.class));
            assert_eq!(
                packed,
                Vec::from_iter(items.iter().map(|own| own.count * u32::from(has_a_bin(own))))
            );
        }
    }
}
