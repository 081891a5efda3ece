//! Why a group with instance types launches nothing for a pod, and what is done instead.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::choice::Market;
use crate::NodeView;
use crate::cluster::Unknown;
use crate::model::{Amount, Pod, Price};
use crate::placement::Probe;
use crate::policy::packing::batches::Batch;
use crate::policy::packing::plan::Limit;
use crate::policy::packing::planner::Planner;
use crate::policy::packing::size::Size;
use crate::policy::packing::unplaced::Shortfall;

/// A group's rank for a pod, the best first, and the price of the cheapest node for each such pod.
pub(in crate::policy::packing) type Bid = ((bool, Reverse<i32>), Price);

impl Planner<'_> {
    /// Why the group may launch no further node of the type with this index, in this place.
    pub(super) fn limit_on(&self, at: usize, index: usize, place: usize) -> Option<Limit> {
        let input = &self.inputs[at];
        let offerings = &input.types.as_ref()?.offerings;
        if self.plans[at].launch >= input.may_launch {
            return Some(input.limit.clone());
        }
        if let Some(cap) = self.config.packing.max_hourly_spend {
            let price = offerings.price(index, place);
            if self.spending.0.saturating_add(price.0) > cap.0 {
                return Some(Limit::SpendCapped { spending: self.spending, price, cap });
            }
        }
        self.config.groups[input.position].packing()?.max_resources.iter().find_map(
            |(resource, cap)| {
                let used =
                    input.capacity.get(resource) + self.plans[at].launched_capacity.get(resource);
                let added = offerings.instance_type(index).capacity().get(resource);
                let narrow = |amount: Amount| amount.try_into().unwrap_or(i64::MAX);
                (added > 0 && used + added > cap).then(|| Limit::ResourcesCapped {
                    resource: resource.into(),
                    used: narrow(used),
                    cap: narrow(cap),
                })
            },
        )
    }

    /// The best that a group with instance types can do for `left` pods of the batch.
    pub(in crate::policy::packing) fn best_bid(&self, batch: &Batch, left: u32) -> Option<Bid> {
        let (mut market, need) = Market::for_one(self, batch);
        let reaches = self.best_reaches(&mut market, batch);
        let bids = reaches.iter().enumerate().filter_map(|(at, reach)| {
            let reach = reach.as_ref()?;
            let offerings = market.of(at);
            let prices = market.holding(at, reach, &need).map(|(index, place)| {
                let copies =
                    offerings.free_size(index).copies_of(&batch.need).clamp(1, left.into());
                Price(offerings.price(index, place).0 / copies as u64)
            });
            Some((self.rank(&market, at, reach, &need, batch)?, prices.min()?))
        });
        bids.min()
    }

    /// Set if the pod fits some offering, and a limit or a back-off keeps all of them from it.
    pub(in crate::policy::packing) fn limit_on_offerings(
        &self,
        batch: &Batch,
        left: u32,
    ) -> Option<Shortfall> {
        let cluster = self.trial.cluster();
        let pod = &batch.pods[0];
        let (mut market, need) = Market::for_one(self, batch);
        let limits = (0..self.inputs.len()).filter_map(|at| {
            let reach = market.reach(cluster, at, pod)?;
            let offerings = market.of(at);
            let holding = market.holding(at, &reach, &need);
            let available =
                holding.clone().filter(|&(index, place)| offerings.is_available(index, place));
            let mut limit =
                match available.min_by_key(|&(index, place)| offerings.price(index, place)) {
                    Some((index, place)) => self.limit_on(at, index, place)?,
                    None => {
                        let cause =
                            holding.into_iter().find_map(|own| offerings.backed_off.get(&own))?;
                        Limit::OfferingsUnavailable { pod: pod.full_name(), cause: cause.clone() }
                    }
                };
            if let Limit::AtMaximum { short, .. } = &mut limit {
                let copies = offerings.free_size(reach.largest).copies_of(&batch.need);
                *short = left.div_ceil(copies.clamp(1, u32::MAX.into()) as u32);
            }
            Some((at, limit))
        });
        let best = limits.min_by_key(|(at, _)| Reverse(self.inputs[*at].priority));
        best.map(|(at, limit)| Shortfall::Limited(at, limit))
    }

    /// While no node has shown what the group's nodes have, the cheapest offering that the pod may
    /// turn out to fit, as the indexes of its type and its place.
    pub(in crate::policy::packing) fn first_offering(
        &self,
        at: usize,
        pod: &Pod,
    ) -> Option<(usize, usize)> {
        let offerings =
            &self.inputs[at].types.as_ref().filter(|own| own.offerings.is_unconfirmed)?.offerings;
        let cluster = self.trial.cluster();
        let size = Size::of(pod);
        let selected =
            offerings.types.iter().zip(offerings.selected_by(&pod.shape.rules.nodes, true));
        let types = selected.filter(|(own, is_selected)| {
            *is_selected && offerings.free_size(own.index).may_hold(&size)
        });
        let types = Vec::from_iter(types.map(|(own, _)| own.index));
        let probe = Probe::ignoring_other_pods(cluster, pod);
        let options = offerings.places.iter().enumerate().filter_map(|(place, own)| {
            let available = types.iter().filter(|&&index| offerings.is_available(index, place));
            let index = *available.min_by_key(|&&index| offerings.price(index, place))?;
            let view =
                NodeView::fresh(cluster, &offerings.template(&offerings.offering(index, place)));
            // A zone that is left to the cloud is unknown only to a pod that accepts any zone.
            let accepts_any_zone =
                pod.shape.rules.volumes.is_empty() && !pod.shape.rules.spread.is_empty();
            let unknown = Unknown { zone: own.zone.is_none() && accepts_any_zone, ..Unknown::ALL };
            probe.fits(&view.with_unknown(unknown)).then_some((index, place))
        });
        options.min_by_key(|&(index, place)| {
            (offerings.price(index, place), offerings.places[place].zone.is_none())
        })
    }

    /// Why the pod fits none of the group's instance types, said of the one that comes nearest.
    pub(in crate::policy::packing) fn objection_to_types(
        &self,
        at: usize,
        pod: &Pod,
        probe: &Probe<'_>,
    ) -> Option<String> {
        let offerings = &self.inputs[at].types.as_ref()?.offerings;
        let group = &self.config.groups[self.inputs[at].position].name;
        let wants_accelerators = Size::of(pod).accelerators() > 0;
        let selected =
            offerings.types.iter().zip(offerings.selected_by(&pod.shape.rules.nodes, false));
        let nearest = selected.max_by_key(|(own, is_selected)| {
            let free = offerings.free_size(own.index);
            (*is_selected, (free.accelerators() > 0) == wants_accelerators, free.weight())
        });
        let Some((own, _)) = nearest.filter(|_| !offerings.places.is_empty()) else {
            return Some(format!("the requirements of group {group} allow no offering"));
        };
        let template =
            offerings.template(&offerings.offering(own.index, offerings.places.len() - 1));
        let objections = probe.objections(&NodeView::fresh(self.trial.cluster(), &template));
        let details = Vec::from_iter(objections.into_iter().map(|own| own.detail));
        let name = &offerings.instance_type(own.index).name;
        Some(match details.is_empty() {
            true => format!(
                "group {group} has no instance type for it and the pods that it needs beside it"
            ),
            false => format!(
                "it fits no instance type of group {group}; on {name}: {}",
                details.join("; ")
            ),
        })
    }
}
