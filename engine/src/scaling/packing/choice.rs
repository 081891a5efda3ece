//! Which group a new node comes from.

use alloc::vec::Vec;
use core::cmp::{Ordering, Reverse};

use super::offers::Offer;
use super::planner::{Planner, Shortfall};
use super::wanted::{Batch, Origin};
use crate::model::{Pod, Price};
use crate::placement::Probe;
use crate::{Engine, Reason};

/// How many batches are looked at to see what else a new node would hold.
const LOOK_AHEAD: usize = 128;

/// An hour of every cloud group that has a price, at its desired size.
pub(super) fn spending(engine: &Engine) -> Price {
    let (groups, clouds) = (&engine.memory.config.groups, &engine.memory.clouds);
    let each = clouds.iter().filter_map(|(name, cloud)| {
        let mut buyers = groups.iter().filter(|group| group.cloud_group == *name).peekable();
        buyers.peek()?;
        let price = buyers.find_map(|group| group.packing()?.price).or(cloud.reported.price)?;
        Some(price.0.saturating_mul(cloud.desired.into()))
    });
    Price(each.fold(0, u64::saturating_add))
}

/// An offer whose nodes a pod fits.
#[derive(Clone, Copy)]
struct Candidate {
    offer: usize,
    /// The template of a zone that it fits.
    template: usize,
    /// The cloud picks the zone, and may pick another.
    fits_only_some_zones: bool,
    wastes_accelerators: bool,
}

impl Planner<'_> {
    pub(super) fn affordable(&self, offer: &Offer) -> Option<u32> {
        let left = self.config.packing.max_hourly_spend?.0.saturating_sub(self.spending.0);
        Some(left.checked_div(offer.price?.0)?.try_into().unwrap_or(u32::MAX))
    }

    /// Why the offer can sell no more.
    pub(super) fn limit(&self, at: usize) -> Option<Reason> {
        let offer = &self.offers[at];
        let cap =
            self.config.packing.max_hourly_spend.filter(|_| self.affordable(offer) == Some(0));
        let over_cap = cap.map(|cap| Reason::SpendCapped {
            spending: self.spending,
            price: offer.price.unwrap_or_default(),
            cap,
        });
        (self.orders[at].bought >= offer.may_buy).then(|| offer.limit.clone()).or(over_cap)
    }

    pub(super) fn plan_purchase(&mut self, at: usize, reason: impl FnOnce() -> Reason) {
        let orders = &mut self.orders[at];
        orders.bought += 1;
        orders.cause.get_or_insert_with(reason);
        self.spending.0 =
            self.spending.0.saturating_add(self.offers[at].price.unwrap_or_default().0);
    }

    /// Adds a node on order, or a new one, for the next of the pods that are left of a batch.
    /// Returns the index of its room.
    pub(super) fn add_room(
        &mut self,
        batches: &[Batch],
        (at, left): (usize, u32),
        shunned_group: Option<usize>,
        reason: impl FnOnce() -> Reason,
    ) -> Result<usize, Shortfall> {
        let batch = &batches[at];
        let pod = &batch.pods[batch.pods.len() - left as usize];
        let fitting = self.fitting_offers(pod, batch, shunned_group);
        let mut candidates = fitting.map_err(|cause| match batch.origin {
            Origin::Expiring(_) => Shortfall::Unserved(cause),
            _ => self.launch_one_and_look(pod, left, cause),
        })?;
        let is_on_order =
            |c: &&Candidate| self.orders[c.offer].claimed < self.offers[c.offer].on_order;
        let chosen = match candidates
            .iter()
            .filter(is_on_order)
            .min_by_key(|c| c.wastes_accelerators)
            .copied()
        {
            Some(on_order) => {
                self.orders[on_order.offer].claimed += 1;
                on_order
            }
            None => {
                self.put_best_first(&mut candidates, batches, (at, left));
                let chosen = self.first_that_sells(&candidates, pod, batch, left)?;
                let best = &self.offers[candidates[0].offer];
                if best.is_backed_off() && candidates[0].offer != chosen.offer {
                    self.orders[chosen.offer].stands_in_for =
                        Some(self.config.groups[best.position].name.clone());
                }
                self.orders[chosen.offer].is_urgent |= batch.origin != Origin::Pending;
                self.plan_purchase(chosen.offer, reason);
                chosen
            }
        };
        Ok(self.imagine(chosen.offer, &self.offers[chosen.offer].templates[chosen.template]))
    }

    /// Never empty.
    fn fitting_offers(
        &self,
        pod: &Pod,
        batch: &Batch,
        shunned_group: Option<usize>,
    ) -> Result<Vec<Candidate>, crate::model::Name> {
        let probe = Probe::new(self.trial.cluster(), pod);
        let offers = self
            .offers
            .iter()
            .enumerate()
            .filter(|(_, offer)| Some(offer.position) != shunned_group);
        let candidates = offers.filter(|(_, offer)| offer.size.may_hold(&batch.need)).filter_map(
            |(at, offer)| {
                // Clouds launch in each zone in turn.
                let (zones, turn) = (
                    offer.templates.len(),
                    (self.orders[at].bought + self.orders[at].claimed) as usize,
                );
                let mut fitting = (turn..turn + zones)
                    .map(|zone| zone % zones)
                    .filter(|&zone| probe.fits(&offer.templates[zone]));
                Some(Candidate {
                    offer: at,
                    template: fitting.next()?,
                    fits_only_some_zones: fitting.count() + 1 < zones,
                    wastes_accelerators: batch.need.accelerators() == 0
                        && offer.size.accelerators() > 0,
                })
            },
        );
        Some(Vec::from_iter(candidates))
            .filter(|all| !all.is_empty())
            .ok_or_else(|| self.objection_to_new_nodes(pod, &probe))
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
            candidates.iter().all(|candidate| self.offers[candidate.offer].price.is_some());
        let mut costs = alloc::vec![(0, 0); self.offers.len()];
        for &Candidate { offer: at, .. } in &*candidates {
            let offer = &self.offers[at];
            let price = offer
                .price
                .filter(|_| has_prices)
                .map_or(offer.size.worth().into(), |price| i128::from(price.0));
            costs[at] = (price, i128::from(self.worth_held(at, batches, next)));
        }
        candidates.sort_by(|a, b| {
            let rank = |c: &Candidate| {
                (
                    c.wastes_accelerators,
                    Reverse(self.offers[c.offer].priority),
                    c.fits_only_some_zones,
                )
            };
            let ((price_a, worth_a), (price_b, worth_b)) = (costs[a.offer], costs[b.offer]);
            let by_cost: Ordering = (price_a * worth_b).cmp(&(price_b * worth_a));
            rank(a).cmp(&rank(b)).then(by_cost)
        });
    }

    /// What one new node would take of the pods that are still to be placed.
    fn worth_held(&mut self, offer: usize, batches: &[Batch], (next, left): (usize, u32)) -> i64 {
        let (mut free, mut worth) = (self.offers[offer].size, 0);
        for (at, batch) in batches.iter().enumerate().skip(next).take(LOOK_AHEAD) {
            if !free.may_hold(&batch.need) || (at > next && !self.suits(offer, at, batch)) {
                continue;
            }
            let copies = free.copies_of(&batch.need).min(if at == next {
                left.into()
            } else {
                batch.pods.len() as i64
            });
            free.add(&batch.need, -copies);
            worth += copies * batch.need.worth();
        }
        worth.max(1)
    }

    fn suits(&mut self, offer: usize, at: usize, batch: &Batch) -> bool {
        let (cluster, offers) = (self.trial.cluster(), self.offers);
        let by_offer = self.suits.entry(at).or_insert_with(|| {
            let probe = Probe::ignoring_other_pods(cluster, &batch.pods[0]);
            offers.iter().map(|offer| offer.templates.iter().any(|view| probe.fits(view))).collect()
        });
        by_offer[offer]
    }

    fn first_that_sells(
        &self,
        candidates: &[Candidate],
        pod: &Pod,
        batch: &Batch,
        left: u32,
    ) -> Result<Candidate, Shortfall> {
        // A maximum is the user's wish, and no reason to spend more on GPUs that nobody asked for.
        let another_would_do = candidates
            .iter()
            .any(|c| !c.wastes_accelerators && !self.offers[c.offer].is_backed_off());
        let is_allowed = |c: &&Candidate| {
            !(c.wastes_accelerators && another_would_do)
                || self.config.groups[self.offers[c.offer].position].has_pod(pod)
        };
        let chosen = candidates
            .iter()
            .filter(is_allowed)
            .find(|candidate| self.limit(candidate.offer).is_none());
        chosen.copied().ok_or_else(|| {
            let best = candidates[0].offer;
            let mut limit = self.limit(best).unwrap_or_else(|| self.offers[best].limit.clone());
            if let Reason::AtMaximum { short, .. } = &mut limit {
                *short = left.div_ceil(
                    self.offers[best].size.copies_of(&batch.need).clamp(1, u32::MAX.into()) as u32,
                );
            }
            Shortfall::Limited(best, limit)
        })
    }
}
