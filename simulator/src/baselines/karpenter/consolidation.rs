//! Whether some nodes can go, with at most one cheaper node in their place. There is no
//! threshold: any saving is enough.

use ebbtide_engine::NodeId;
use ebbtide_engine::model::{CapacityType, Name, Price};

use super::Karpenter;
use super::claim::{Claim, are_enough};
use super::packing::Destinations;
use crate::baselines::state::State;

const MOST_NODES_AT_ONCE: usize = 100;
/// A single spot node is replaced only if this many types are cheaper, and only by one of those.
const CHEAPER_SPOT_TYPES: usize = 15;

/// A node that may be disrupted.
#[derive(Clone)]
pub(super) struct Candidate {
    pub name: Name,
    pub node: NodeId,
    pub pool: usize,
    /// The index of its type in the pool.
    pub instance_type: Option<usize>,
    pub capacity_type: CapacityType,
    pub price: Price,
    pub is_empty: bool,
    pub disruption_cost: f64,
    pub order: u64,
}

pub(super) struct Command {
    pub candidates: Vec<Candidate>,
    pub replacement: Option<Claim>,
    /// The existing nodes that get their pods.
    pub nominated: Vec<NodeId>,
}

impl Command {
    pub(super) fn price(&self) -> Price {
        Price(self.candidates.iter().map(|own| own.price.0).sum())
    }
}

impl Karpenter<'_> {
    /// The longest run of `candidates`, from the front, that a binary search finds can go together.
    pub(super) fn consolidate_many(
        &self,
        state: &mut State<'_>,
        candidates: &[Candidate],
    ) -> Option<Command> {
        let (mut low, mut high) = (1, candidates.len().checked_sub(1)?.min(MOST_NODES_AT_ONCE));
        let destinations = (low <= high).then(|| self.destinations(state))?;
        let mut best = None;
        while low <= high {
            let middle = (low + high) / 2;
            let command = self.consolidate(state, &destinations, &candidates[..=middle]);
            match command.and_then(|own| without_removed_types(state, own)) {
                Some(command) => {
                    best = Some(command);
                    low = middle + 1;
                }
                None => high = middle - 1,
            }
        }
        best
    }

    /// The first of the `candidates` that can go by itself. The pools take turns.
    pub(super) fn consolidate_one(
        &self,
        state: &mut State<'_>,
        candidates: &[Candidate],
    ) -> Option<Command> {
        let destinations = self.destinations(state);
        let mut seen = vec![0; state.pools.len()];
        let mut in_turns = Vec::from_iter(candidates.iter().map(|own| {
            seen[own.pool] += 1;
            (seen[own.pool], own)
        }));
        in_turns.sort_by_key(|(turn, _)| *turn);
        in_turns
            .into_iter()
            .find_map(|(_, own)| self.consolidate(state, &destinations, std::slice::from_ref(own)))
    }

    /// Plans the command's pods afresh. They must need as many claims, with every chosen type.
    pub(super) fn is_still_sound(&self, state: &mut State<'_>, command: &Command) -> bool {
        let destinations = self.destinations(state);
        let nodes = Vec::from_iter(command.candidates.iter().map(|own| own.node));
        let Some(solution) = self.solve(state, &destinations, &nodes, Some(command.price())) else {
            return false;
        };
        match (&command.replacement, solution.claims.first()) {
            (None, None) => true,
            (Some(chosen), Some(fresh)) => {
                let is_offered = |index| fresh.options.iter().any(|own| own.index == index);
                chosen.pool == fresh.pool && chosen.options.iter().all(|own| is_offered(own.index))
            }
            _ => false,
        }
    }

    fn consolidate(
        &self,
        state: &mut State<'_>,
        destinations: &Destinations,
        candidates: &[Candidate],
    ) -> Option<Command> {
        let nodes = Vec::from_iter(candidates.iter().map(|own| own.node));
        let price = Price(candidates.iter().map(|own| own.price.0).sum());
        let mut solution = self.solve(state, destinations, &nodes, Some(price))?;
        let mut replacement = solution.claims.pop();
        if let Some(claim) = &mut replacement {
            let pool = &state.pools[claim.pool];
            let allows_spot = claim.options.iter().any(|own| own.within(pool.spot).is_some());
            // Otherwise a lack of spot could make the replacement a dearer on-demand node.
            if allows_spot {
                claim.options =
                    claim.options.iter().filter_map(|own| own.within(pool.spot)).collect();
            }
            claim.options.retain(|own| own.worst_price(pool) < price);
            let min_values = &self.node_pools[claim.pool].min_values;
            if !are_enough(&claim.options, pool, min_values) {
                return None;
            }
            if allows_spot && candidates.iter().all(|own| own.capacity_type == CapacityType::Spot) {
                let is_single = candidates.len() == 1;
                if !self.flags.consolidates_spot_to_spot()
                    || (is_single && claim.options.len() < CHEAPER_SPOT_TYPES)
                {
                    return None;
                }
                if is_single && min_values.is_empty() {
                    claim.options.truncate(CHEAPER_SPOT_TYPES);
                }
            }
        }
        Some(Command {
            candidates: candidates.to_vec(),
            replacement,
            nominated: solution.nominated,
        })
    }
}

/// To replace several nodes by one of their own types is only to delete the others, the long way.
fn without_removed_types(state: &State<'_>, mut command: Command) -> Option<Command> {
    let Some(claim) = &mut command.replacement else { return Some(command) };
    let pool = &state.pools[claim.pool];
    let is_offered = |own: &&Candidate| {
        let name = own.instance_type.map(|index| &state.pools[own.pool].types[index].name);
        claim.options.iter().any(|option| Some(&pool.types[option.index].name) == name)
    };
    if let Some(limit) = command.candidates.iter().filter(is_offered).map(|own| own.price).min() {
        claim.options.retain(|own| own.worst_price(pool) < limit);
    }
    (!claim.options.is_empty()).then_some(command)
}
