//! Which group a new node comes from.

use alloc::vec::Vec;
use core::cmp::{Ordering, Reverse};

use super::batches::{Batch, Origin};
use super::plan::{GroupInput, Limit, Need};
use super::planner::Planner;
use super::unplaced::Shortfall;
use crate::model::Pod;
use crate::placement::Probe;

/// How many batches are looked at to see what else a new node would hold.
const LOOK_AHEAD: usize = 128;

/// A group whose new nodes a pod fits.
#[derive(Clone, Copy)]
struct Candidate {
    /// The index of the group among the plan's inputs.
    input: usize,
    /// The index of the template of a zone that the pod fits.
    template: usize,
    /// The cloud picks the zone, and may pick another.
    fits_only_some_zones: bool,
    wastes_accelerators: bool,
}

impl Planner<'_> {
    pub(super) fn affordable(&self, input: &GroupInput) -> Option<u32> {
        let left = self.config.packing.max_hourly_spend?.0.saturating_sub(self.spending.0);
        Some(left.checked_div(input.price?.0)?.try_into().unwrap_or(u32::MAX))
    }

    /// Why the group may launch no further node.
    pub(super) fn limit(&self, at: usize) -> Option<Limit> {
        let input = &self.inputs[at];
        let cap =
            self.config.packing.max_hourly_spend.filter(|_| self.affordable(input) == Some(0));
        let over_cap = cap.map(|cap| Limit::SpendCapped {
            spending: self.spending,
            price: input.price.unwrap_or_default(),
            cap,
        });
        (self.plans[at].launch >= input.may_launch).then(|| input.limit.clone()).or(over_cap)
    }

    pub(super) fn plan_launch(&mut self, at: usize, need: impl FnOnce() -> Need) {
        let plan = &mut self.plans[at];
        plan.launch += 1;
        plan.launch_for.get_or_insert_with(need);
        self.spending.0 =
            self.spending.0.saturating_add(self.inputs[at].price.unwrap_or_default().0);
    }

    /// Adds a node that is launching already, or a new one, for the next of the `left` pods of a
    /// batch. Returns the node's index in the table.
    pub(super) fn add_node_for(
        &mut self,
        batches: &[Batch],
        (at, left): (usize, u32),
        avoided_group: Option<usize>,
        need: impl FnOnce() -> Need,
    ) -> Result<usize, Shortfall> {
        let batch = &batches[at];
        let pod = &batch.pods[batch.pods.len() - left as usize];
        let mut candidates = self.fitting_groups(pod, batch, avoided_group);
        if candidates.is_empty() {
            if let Some(limited) = self.limit_on_offerings(batch, left) {
                return Err(limited);
            }
            let cause = self.objection_to_new_nodes(pod, &Probe::new(self.trial.cluster(), pod));
            return Err(match batch.origin {
                Origin::Expiring(_) => Shortfall::Unschedulable(cause),
                _ => self.launch_first_node(pod, left, cause),
            });
        }
        let has_unclaimed =
            |c: &&Candidate| self.plans[c.input].claimed < self.inputs[c.input].launching;
        let chosen = match candidates
            .iter()
            .filter(has_unclaimed)
            .min_by_key(|c| c.wastes_accelerators)
            .copied()
        {
            Some(launching) => {
                self.plans[launching.input].claimed += 1;
                launching
            }
            None => {
                self.put_best_first(&mut candidates, batches, (at, left));
                let chosen = self.first_that_may_launch(&candidates, pod, batch, left)?;
                let best = &self.inputs[candidates[0].input];
                if best.is_backed_off() && candidates[0].input != chosen.input {
                    self.plans[chosen.input].fallback_for =
                        Some(self.config.groups[best.position].name.clone());
                }
                self.plans[chosen.input].is_urgent |= batch.origin != Origin::Pending;
                self.plan_launch(chosen.input, need);
                chosen
            }
        };
        let template = &self.inputs[chosen.input].templates[chosen.template];
        Ok(self.add_coming_node(chosen.input, template, chosen.template))
    }

    /// Whether the next of the `left` pods of a batch is better served by a group with instance types.
    pub(super) fn prefers_instance_types(&mut self, batch: &Batch, left: u32) -> bool {
        let has_types = |input: &GroupInput| input.types.is_some();
        if !self.inputs.iter().any(has_types) || self.inputs.iter().all(has_types) {
            return self.inputs.iter().any(has_types);
        }
        let Some((rank, price)) = self.best_bid(batch, left) else { return false };
        let pod = &batch.pods[batch.pods.len() - left as usize];
        let others = self.fitting_groups(pod, batch, self.avoided_group(&batch.origin));
        others.into_iter().all(|other| {
            let input = &self.inputs[other.input];
            let copies = input.size.copies_of(&batch.need).clamp(1, left.into()) as u64;
            let own_rank = (other.wastes_accelerators, Reverse(input.priority));
            let is_better =
                (own_rank, input.price.map_or(u64::MAX, |own| own.0 / copies)) < (rank, price.0);
            if is_better && input.is_backed_off() {
                let name = &self.config.groups[input.position].name;
                for (plan, _) in
                    self.plans.iter_mut().zip(self.inputs).filter(|(_, own)| has_types(own))
                {
                    plan.fallback_for = Some(name.clone());
                }
            }
            let has_unclaimed = self.plans[other.input].claimed < input.launching;
            !(has_unclaimed || (is_better && self.limit(other.input).is_none()))
        })
    }

    fn fitting_groups(
        &self,
        pod: &Pod,
        batch: &Batch,
        avoided_group: Option<usize>,
    ) -> Vec<Candidate> {
        let probe = Probe::new(self.trial.cluster(), pod);
        let inputs = self
            .inputs
            .iter()
            .enumerate()
            .filter(|(_, input)| Some(input.position) != avoided_group);
        let candidates = inputs.filter(|(_, input)| input.size.may_hold(&batch.need)).filter_map(
            |(at, input)| {
                // Clouds launch in each zone in turn.
                let zones = input.templates.len();
                let turn = (self.plans[at].launch + self.plans[at].claimed) as usize;
                let mut fitting = (turn..turn + zones)
                    .map(|zone| zone % zones)
                    .filter(|&zone| probe.fits(&input.templates[zone]));
                Some(Candidate {
                    input: at,
                    template: fitting.next()?,
                    fits_only_some_zones: fitting.count() + 1 < zones,
                    wastes_accelerators: batch.need.accelerators() == 0
                        && input.size.accelerators() > 0,
                })
            },
        );
        candidates.collect()
    }

    /// By the user's priority, then by the price of what a node would really hold.
    fn put_best_first(
        &mut self,
        candidates: &mut [Candidate],
        batches: &[Batch],
        next: (usize, u32),
    ) {
        if candidates.len() == 1 {
            return;
        }
        let has_prices =
            candidates.iter().all(|candidate| self.inputs[candidate.input].price.is_some());
        let mut costs = alloc::vec![(0, 0); self.inputs.len()];
        for &Candidate { input: at, .. } in &*candidates {
            let input = &self.inputs[at];
            let price = input
                .price
                .filter(|_| has_prices)
                .map_or(input.size.weight().into(), |price| i128::from(price.0));
            costs[at] = (price, i128::from(self.weight_held(at, batches, next)));
        }
        candidates.sort_by(|a, b| {
            let rank = |c: &Candidate| {
                (
                    c.wastes_accelerators,
                    Reverse(self.inputs[c.input].priority),
                    c.fits_only_some_zones,
                )
            };
            let ((price_a, weight_a), (price_b, weight_b)) = (costs[a.input], costs[b.input]);
            let by_cost: Ordering = (price_a * weight_b).cmp(&(price_b * weight_a));
            rank(a).cmp(&rank(b)).then(by_cost)
        });
    }

    /// The weight that one new node would take of the pods that are still to be placed.
    fn weight_held(&mut self, input: usize, batches: &[Batch], (next, left): (usize, u32)) -> i64 {
        let mut free = self.inputs[input].size;
        let mut weight = 0;
        for (at, batch) in batches.iter().enumerate().skip(next).take(LOOK_AHEAD) {
            if !free.may_hold(&batch.need) || (at > next && !self.suits(input, at, batch)) {
                continue;
            }
            let copies = free.copies_of(&batch.need).min(if at == next {
                left.into()
            } else {
                batch.pods.len() as i64
            });
            free.add(&batch.need, -copies);
            weight += copies * batch.need.weight();
        }
        weight.max(1)
    }

    /// Whether the batch's pods could ever run on a new node of the group.
    fn suits(&mut self, input: usize, at: usize, batch: &Batch) -> bool {
        let (cluster, inputs) = (self.trial.cluster(), self.inputs);
        let by_group = self.suits.entry(at).or_insert_with(|| {
            let probe = Probe::ignoring_other_pods(cluster, &batch.pods[0]);
            inputs.iter().map(|input| input.templates.iter().any(|view| probe.fits(view))).collect()
        });
        by_group[input]
    }

    fn first_that_may_launch(
        &self,
        candidates: &[Candidate],
        pod: &Pod,
        batch: &Batch,
        left: u32,
    ) -> Result<Candidate, Shortfall> {
        // Reaching a maximum that the user has set is no reason to spend more on GPUs that nobody asked for.
        let another_would_do = candidates
            .iter()
            .any(|c| !c.wastes_accelerators && !self.inputs[c.input].is_backed_off());
        let is_allowed = |c: &&Candidate| {
            !(c.wastes_accelerators && another_would_do)
                || self.config.groups[self.inputs[c.input].position].has_pod(pod)
        };
        let chosen = candidates
            .iter()
            .filter(is_allowed)
            .find(|candidate| self.limit(candidate.input).is_none());
        chosen.copied().ok_or_else(|| {
            let best = candidates[0].input;
            let mut limit = self.limit(best).unwrap_or_else(|| self.inputs[best].limit.clone());
            if let Limit::AtMaximum { short, .. } = &mut limit {
                *short = left.div_ceil(
                    self.inputs[best].size.copies_of(&batch.need).clamp(1, u32::MAX.into()) as u32,
                );
            }
            Shortfall::Limited(best, limit)
        })
    }
}
