//! Floors, caps and headroom: the nodes that a group keeps though no pod needs them.

use alloc::vec::Vec;

use super::super::scan::Scan;
use super::offers::Offer;
use super::planner::Orders;
use super::rooms::{Class, Rooms, Size, Tally};
use crate::model::Name;
use crate::{Engine, GroupConfig, Headroom, Limits, Reason, Schedule};

/// What a group has once a plan is carried out.
#[derive(Clone, Debug, Default)]
pub(super) struct Stock {
    nodes: i64,
    /// Of those, the ones that are open or will be.
    open: i64,
    free: Size,
    used: Size,
    /// How many of the headroom's pods would fit.
    copies: i64,
    /// The room on one node.
    each: Size,
}

fn size_of(headroom: &Headroom) -> Size {
    Size::new(&headroom.requests, 1, headroom.volumes as usize)
}

impl Stock {
    /// `unclaimed` nodes are on order, and have no room in the plan.
    pub(super) fn of(rooms: &Rooms, tally: Tally, offer: &Offer, unclaimed: u32) -> Self {
        let Tally { nodes, open, used } = tally;
        let mut stock = Self { nodes, open, used, each: offer.size, ..Self::default() };
        let shape = offer.headroom.as_ref().map(size_of);
        let add_room = |stock: &mut Self, free: &Size, times: i64| {
            if let Some(shape) = &shape {
                stock.free.add(free, times);
                stock.copies += times * free.copies_of(shape);
            }
        };
        if shape.is_some() {
            for room in rooms.of_group(offer.position).filter(|room| room.class <= Class::Imagined)
            {
                add_room(&mut stock, &room.free, 1);
            }
        }
        let coming = i64::from(unclaimed + offer.unusable - offer.joining.len() as u32);
        (stock.nodes, stock.open) = (stock.nodes + coming, stock.open + coming);
        add_room(&mut stock, &offer.size, coming);
        stock
    }

    pub(super) fn typical_pod(&self) -> Option<Size> {
        self.used.per_pod()
    }
}

pub(super) fn unmeetable_headroom(offer: &Offer) -> Option<Reason> {
    let headroom = offer.headroom.as_ref().filter(|h| h.pods > 0 && !offer.templates.is_empty())?;
    (offer.size.copies_of(&size_of(headroom)) == 0).then_some(Reason::HeadroomFitsNoNode)
}

pub(super) fn may_keep_headroom(group: &GroupConfig) -> bool {
    group.packing().is_some_and(|p| p.headroom != Headroom::default() || !p.schedules.is_empty())
}

fn in_force<'a>(engine: &'a Engine, group: &'a GroupConfig) -> impl Iterator<Item = &'a Schedule> {
    let is_named = |key: &Name, schedule: &Schedule| {
        key.strip_prefix(&*group.name).and_then(|rest| rest.strip_prefix('/'))
            == Some(&schedule.name)
    };
    let schedules = group.packing().into_iter().flat_map(|packing| &packing.schedules);
    schedules.filter(move |schedule| {
        engine.memory.packing.schedules.iter().any(|key| is_named(key, schedule))
    })
}

/// Of the schedules in force, the first that sets a limit has its way.
pub(crate) fn scheduled_limits(engine: &Engine, group: &GroupConfig, usual: Limits) -> Limits {
    let max = in_force(engine, group).find_map(|schedule| schedule.max).unwrap_or(usual.max);
    let min = in_force(engine, group).find_map(|schedule| schedule.min).unwrap_or(usual.min);
    Limits { min: min.min(max), max }
}

impl Scan<'_> {
    /// `None` if it asks for nothing.
    pub(super) fn headroom(&self) -> Option<&Headroom> {
        let scheduled = in_force(self.engine, self.config).find_map(|s| s.headroom.as_ref());
        Some(scheduled.unwrap_or(&self.packing().headroom)).filter(|h| h.pods > 0 || h.percent > 0)
    }

    /// How many empty nodes the group could lose, which is negative if it lacks some, and what sets that.
    pub(super) fn surplus(&self, stock: &Stock) -> (i64, Reason) {
        let (min, nodes) = (self.limits.min, stock.nodes.try_into().unwrap_or(u32::MAX));
        let mut bounds =
            Vec::from([(stock.nodes - i64::from(min), Reason::BelowFloor { nodes, min })]);
        if let Some(headroom) = self.headroom() {
            let spare = |have: i64, wanted: i64, each: i64| match each {
                // With nothing known of its machines, one node is bought to see.
                _ if stock.each == Size::default() => {
                    Some(if stock.nodes == 0 && wanted > 0 { -1 } else { 0 })
                }
                0 => None,
                _ => Some((have - wanted).div_euclid(each)),
            };
            let (room, pods) = (stock.copies.try_into().unwrap_or(u32::MAX), headroom.pods);
            let by_pods =
                spare(stock.copies, pods.into(), stock.each.copies_of(&size_of(headroom)))
                    .filter(|_| pods > 0);
            bounds.extend(by_pods.map(|spare| (spare, Reason::HeadroomInPods { room, pods })));
            let by_share = (0..3).filter(|_| headroom.percent > 0).filter_map(|at| {
                let wanted = i128::from(stock.used.0[at]) * i128::from(headroom.percent) / 100;
                spare(stock.free.0[at], wanted.try_into().unwrap_or(i64::MAX), stock.each.0[at])
            });
            bounds.extend(
                by_share
                    .min()
                    .map(|spare| (spare, Reason::HeadroomInPercent { percent: headroom.percent })),
            );
        }
        bounds.swap_remove((0..bounds.len()).min_by_key(|&at| bounds[at].0).unwrap_or(0))
    }

    /// Reopens what the floor calls for, and returns what must be bought beside the plan's nodes.
    pub(super) fn reserve_to_buy(
        &mut self,
        offer: &Offer,
        orders: &Orders,
    ) -> Option<(u32, Reason)> {
        let (stock, min) = (&orders.stock, self.limits.min);
        let shut = (i64::from(min) - stock.open).min(stock.nodes - stock.open);
        if shut > 0 {
            let closed =
                self.rooms().idle_or_shut(self.position).filter(|room| room.class == Class::Closed);
            let mut closed = Vec::from_iter(
                closed
                    .filter(|room| !orders.needed.contains(&room.name))
                    .map(|room| (room.rank, room.name.clone())),
            );
            closed.sort_unstable();
            for (_, name) in closed.iter().rev().take(shut as usize) {
                self.open_again(name, Reason::BelowMinimum { open: self.open(), min });
            }
        }
        let (surplus, reason) = self.surplus(&orders.stock_before_moves);
        let lacking = u32::try_from(-surplus).ok()?;
        // Expiring nodes are not in the stock, but they are there.
        let replaced = offer.expiring.first().filter(|_| lacking as usize <= offer.expiring.len());
        let reason =
            replaced.map_or(reason, |(node, _)| Reason::ReplacesOld { node: node.clone() });
        let count = lacking
            .min(offer.may_buy.saturating_sub(orders.bought))
            .min(orders.affordable.unwrap_or(u32::MAX));
        (count > 0).then_some((count, reason))
    }
}
