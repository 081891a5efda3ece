//! Nodes that are replaced only for their size: one that is kept empty at a high price, and one that
//! takes up a place under the maximum while pods are pending.

use alloc::collections::BTreeSet;

use super::group::node_price;
use crate::lifecycle::NodeState;
use crate::policy::packing::PackingGroup;
use crate::policy::packing::plan::{Expiring, Launches};
use crate::policy::packing::size::Size;
use crate::{Reason, Span};

/// A node is replaced only for one that is so many times larger or cheaper.
const FACTOR: i64 = 2;
const YOUNGEST: Span = Span::from_secs(10 * 60);
/// A limit that has kept the group from launching within this time still does.
const STILL_LIMITED: Span = Span::from_secs(2 * 60);

impl PackingGroup<'_> {
    pub(in crate::policy::packing) fn node_of_the_wrong_size(&mut self) -> Option<Expiring> {
        self.undersized_node().or_else(|| self.dear_node_of_the_minimum())
    }

    fn undersized_node(&self) -> Option<Expiring> {
        let (size, max) = self.size_and_maximum();
        let is_limited = size >= max
            && self.table.pending.has_pods_for(self.position)
            && self.now.instant < self.own().history.limited_at + STILL_LIMITED
            && self.index.tainted.is_empty();
        is_limited.then_some(())?;
        let nodes =
            self.table.of_group(self.position).filter(|node| node.is(NodeState::Schedulable));
        let smallest = nodes.min_by_key(|node| (node.weight(), &node.name))?;
        let is_due = smallest.weight() * FACTOR * FACTOR
            <= self.table.selections.get(&self.position)?.largest_weight
            && smallest.weight() * FACTOR < self.pending_weight()
            && self.age(&smallest.name) >= YOUNGEST
            && self.may_expire(&smallest.name);
        let node = smallest.name.clone();
        is_due.then_some(Expiring {
            node,
            is_too_old: true,
            launches: Launches::Any,
            reason: Reason::Undersized,
        })
    }

    fn pending_weight(&self) -> i64 {
        let pending = self.table.pending.for_group(self.position);
        pending.map(|pod| Size::of(pod).weight()).fold(0, i64::saturating_add)
    }

    fn dear_node_of_the_minimum(&mut self) -> Option<Expiring> {
        let now = self.now.instant;
        let smallest = self.table.selections.get(&self.position)?.smallest_weight;
        (self.schedulable() <= self.limits().min && self.launchable() + self.launching() > 0)
            .then_some(())?;
        let idle = self.table.not_in_service(self.position).filter(|node| {
            node.is(NodeState::Schedulable)
                && node.weight() > FACTOR * smallest
                && !self.memory.node(&node.name).has_recent_binding(now)
                && self.age(&node.name) >= YOUNGEST
                && self.may_expire(&node.name)
        });
        let node = idle.max_by_key(|node| (node.price, &node.name))?.name.clone();
        let price = node_price(self, self.node(&node))?;
        let offerings = self.offerings_for(&BTreeSet::new());
        let new_price = self.reserve(&offerings)?.launch.price;
        let reason = Reason::DearReserve { price, new_price };
        (price.0 > new_price.0.saturating_mul(FACTOR as u64) && self.headroom().is_none())
            .then_some(Expiring { node, is_too_old: false, launches: Launches::Any, reason })
    }
}
