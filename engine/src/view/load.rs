//! Requests against capacity, as exact fractions.

use crate::Usage;
use crate::model::{Amount, CPU, MEMORY, Name, Resources};

/// Demand against capacity for one resource.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load<'a> {
    resource: &'a str,
    demand: Amount,
    capacity: Amount,
}

impl<'a> Load<'a> {
    /// The load of the busiest of CPU, memory and `extra`. An extra resource that `capacity` lacks is left out:
    /// more nodes of the same kind would not supply it.
    pub(crate) fn highest(extra: &'a [Name], demand: &Resources, capacity: &Resources) -> Self {
        Self::highest_of_kinds(extra, demand, capacity, capacity)
    }

    /// [`Self::highest`], counting the extra resources that `kinds` has.
    pub(crate) fn highest_of_kinds(
        extra: &'a [Name],
        demand: &Resources,
        capacity: &Resources,
        kinds: &Resources,
    ) -> Self {
        // Clamped, so that the products below fit.
        let clamp = |amount: Amount| amount.min(i64::MAX.into());
        let load = |resource| Self {
            resource,
            demand: clamp(demand.get(resource)),
            capacity: clamp(capacity.get(resource)),
        };
        let extra = extra.iter().filter(|name| kinds.get(name) > 0).map(|name| load(name));
        let higher = |a: Self, b: Self| if b.is_higher_than(a) { b } else { a };
        extra.fold(higher(load(CPU), load(MEMORY)), higher)
    }

    fn is_higher_than(self, other: Self) -> bool {
        (other.demand == 0 && self.demand > 0)
            || self.demand * other.capacity > other.demand * self.capacity
    }

    pub(crate) fn is_zero(self) -> bool {
        self.demand == 0
    }

    pub(crate) fn is_below(self, percent: u32) -> bool {
        self.is_zero() || 100 * self.demand < Amount::from(percent) * self.capacity
    }

    pub(crate) fn is_above(self, percent: u32) -> bool {
        100 * self.demand > Amount::from(percent) * self.capacity
    }

    /// How many nodes bring the load to `percent`, if the capacity is that of `nodes` nodes.
    pub(crate) fn nodes_for(self, percent: u32, nodes: u32) -> u32 {
        let needed = 100 * self.demand.unsigned_abs() * u128::from(nodes);
        let each = u128::from(percent) * self.capacity.unsigned_abs();
        u32::try_from(needed.div_ceil(each.max(1))).unwrap_or(u32::MAX)
    }

    pub(crate) fn usage(self) -> Usage {
        Usage::new(self.resource, self.demand, self.capacity)
    }
}
