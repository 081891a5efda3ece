//! From a NodeClaim to a machine, as the AWS provider's instant fleet does it.

use std::collections::{BTreeMap, VecDeque};

use ebbtide_engine::model::{Name, Price};
use ebbtide_engine::{ActionId, ForeignReason, Instant, Outcome, Span};

use super::Karpenter;
use super::claim::{Claim, TypeOption};
use crate::autoscaler::OUT_OF_STOCK;
use crate::baselines::pool::{Pool, indexes};
use crate::baselines::state::State;

const TYPES_IN_A_FLEET: usize = 60;
const UNAVAILABLE_FOR: Span = Span::from_secs(3 * 60);

/// The indexes of a type and of one of its offerings.
type OfferingIndex = (usize, usize);

#[derive(Default)]
pub(super) struct Launches {
    fleets: BTreeMap<ActionId, Fleet>,
    /// Each offering that is unavailable, with its pool, in the order in which they come back.
    unavailable: VecDeque<(Instant, usize, OfferingIndex)>,
}

/// One call to the cloud, which takes the cheapest offering that is in stock.
struct Fleet {
    id: Name,
    pool: usize,
    /// The one that is being tried comes last.
    offerings: Vec<OfferingIndex>,
    reason: ForeignReason,
}

impl Launches {
    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.unavailable.front().map(|(until, ..)| *until)
    }

    pub(super) fn is_unanswered(&self, launch: &Name) -> bool {
        self.fleets.values().any(|fleet| fleet.id == *launch)
    }

    pub(super) fn mark_unavailable(
        &mut self,
        state: &mut State<'_>,
        pool: usize,
        offering: OfferingIndex,
    ) {
        self.unavailable.retain(|own| (own.1, own.2) != (pool, offering));
        self.unavailable.push_back((state.now + UNAVAILABLE_FOR, pool, offering));
        state.pools[pool].types[offering.0].unavailable |= 1 << offering.1;
        state.version += 1;
    }

    pub(super) fn forget_old_failures(&mut self, state: &mut State<'_>) {
        while let Some(&(until, pool, offering)) = self.unavailable.front()
            && until <= state.now
        {
            self.unavailable.pop_front();
            state.pools[pool].types[offering.0].unavailable &= !(1 << offering.1);
            state.version += 1;
        }
    }

    fn try_next(&mut self, state: &mut State<'_>, fleet: Fleet) {
        if let Some(&offering) = fleet.offerings.last() {
            let request =
                state.launch(fleet.id.clone(), fleet.pool, offering, 1, fleet.reason.clone());
            self.fleets.insert(request, fleet);
        }
    }
}

impl Karpenter<'_> {
    /// Returns the launch's id.
    pub(super) fn launch(
        &mut self,
        state: &mut State<'_>,
        claim: &Claim,
        reason: ForeignReason,
    ) -> Name {
        let id = state.new_launch_id();
        let pool = &state.pools[claim.pool];
        let has_min_values = !self.node_pools[claim.pool].min_values.is_empty();
        let options = fleet_options(pool, &claim.options, has_min_values);
        let mut offerings = Vec::from_iter(
            options.iter().flat_map(|own| indexes(own.offerings).map(|at| (own.index, at))),
        );
        // Among equal prices the cloud's choice of zone is arbitrary, so the zones take turns.
        let mut machines_at = vec![0; pool.types[0].offerings.len()];
        for machine in state.machines.values().filter(|own| own.pool == claim.pool) {
            machines_at[machine.offering.map_or(0, |own| own.1)] += 1;
        }
        for fleet in self.launches.fleets.values().filter(|own| own.pool == claim.pool) {
            machines_at[fleet.offerings.last().map_or(0, |own| own.1)] += 1;
        }
        offerings.sort_by_key(|&(index, at)| {
            (pool.types[index].prices[at], &pool.types[index].name, machines_at[at])
        });
        offerings.reverse();
        self.launches
            .try_next(state, Fleet { id: id.clone(), pool: claim.pool, offerings, reason });
        id
    }

    /// A claim whose launch fails is deleted, and its pods wait for their next trigger.
    pub(super) fn launch_answered(
        &mut self,
        state: &mut State<'_>,
        request: ActionId,
        outcome: &Outcome,
    ) {
        let Some(mut fleet) = self.launches.fleets.remove(&request) else { return };
        state.version += u64::from(*outcome != Outcome::Done);
        if matches!(outcome, Outcome::Failed(cause) if *cause == OUT_OF_STOCK)
            && let Some(offering) = fleet.offerings.pop()
        {
            self.launches.mark_unavailable(state, fleet.pool, offering);
            self.launches.try_next(state, fleet);
        }
    }
}

/// The offerings that a fleet is asked for, all of one capacity type.
fn fleet_options(pool: &Pool<'_>, options: &[TypeOption], has_min_values: bool) -> Vec<TypeOption> {
    let mut options = options.to_vec();
    let lowest_price = |own: &TypeOption| own.prices(pool).min();
    if !has_min_values {
        if options.iter().any(|own| !pool.types[own.index].is_exotic()) {
            options.retain(|own| !pool.types[own.index].is_exotic());
        }
        let on_demand =
            options.iter().filter_map(|own| lowest_price(&own.within(!pool.spot)?)).min();
        for own in &mut options {
            let is_dearer = |price: Price| on_demand.is_some_and(|lowest| price > lowest);
            let spot = indexes(own.offerings & pool.spot);
            for at in spot.filter(|at| is_dearer(pool.types[own.index].prices[*at])) {
                own.offerings &= !(1 << at);
            }
        }
        options.retain(|own| own.offerings != 0);
    }
    options.sort_by_cached_key(lowest_price);
    options.truncate(TYPES_IN_A_FLEET);
    let spot = Vec::from_iter(options.iter().filter_map(|own| own.within(pool.spot)));
    if spot.is_empty() { options } else { spot }
}
