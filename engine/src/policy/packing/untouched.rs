//! Which shapes of pending pods no event has touched since the last plan.
//!
//! A shape is untouched while it has the same pods, and no existing node may fit it. An event that
//! changes a whole group forgets the group's plan, and so does every scan.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::PackingMemory;
use super::capacity::CapacityTable;
use super::memory::CarriedPlan;
use super::scope::Scope;
use super::shortlisting::Shortlister;
use super::size::Size;
use crate::model::{Pod, Shape, Shared};
use crate::view::View;

/// A plan for fewer pending pods is made afresh, which is quick and may save a node.
const FEWEST_PODS: usize = 32;

/// What is left of the last plan.
#[derive(Default)]
pub(super) struct Untouched {
    /// The oldest pod of each shape that is still in the groups' plans, in the same order.
    pub oldest_pods: Vec<Arc<Pod>>,
    pub shapes: BTreeSet<Shared<Shape>>,
    /// Of all their pods.
    pub weight: i64,
}

/// Takes the last plan of each of the groups at these positions, without the shapes that are touched.
/// There are none if this plan is too small to be carried over.
pub(super) fn take_last_plans(
    view: &View,
    memory: &mut PackingMemory,
    table: &mut CapacityTable,
    scope: &Scope<'_>,
    groups: &[usize],
) -> (Vec<CarriedPlan>, Untouched) {
    let mut take =
        |position: usize| memory.groups.get_mut(&view.config.groups[position].name)?.carried.take();
    let mut plans = Vec::from_iter(groups.iter().filter_map(|&position| take(position)));
    let mut untouched = Untouched::default();
    if scope.count(&table.pending) < FEWEST_PODS {
        return (Vec::new(), untouched);
    }
    if plans.len() < groups.len() {
        return (alloc::vec![CarriedPlan::default(); groups.len()], untouched);
    }
    let mut pending = core::mem::take(&mut table.pending);
    let shortlister = Shortlister::new(table, &view.cluster, groups, Size::default());
    for plan in &mut plans {
        plan.shapes.retain(|uid, carried| {
            let Some(oldest) = view.cluster.pod(uid) else { return false };
            let is_untouched = pending.with_shape_mut(&oldest.shape).is_some_and(|own| {
                own.pods.len() == carried.pods as usize
                    && own.pods.front().is_some_and(|pod| pod.uid == *uid)
                    && own.pods.back().is_some_and(|pod| pod.uid == carried.newest)
                    && shortlister.update(own).is_some_and(|nodes| nodes.is_empty())
            });
            if is_untouched {
                let weight = Size::of(oldest).weight().saturating_mul(carried.pods.into());
                untouched.weight = untouched.weight.saturating_add(weight);
                untouched.oldest_pods.push(oldest.clone());
            }
            is_untouched
        });
    }
    table.pending = pending;
    untouched.shapes = untouched.oldest_pods.iter().map(|pod| pod.shape.clone()).collect();
    (plans, untouched)
}
