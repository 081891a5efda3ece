//! Adds the cheapest nodes for some pods to the plan, and puts the pods on them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::bin_packing::{Bin, Packed, Vector, load_of, pack, pack_into_one};
use super::choice::{Market, Offer, PodIndex, Problem};
use super::scheduler_order::pack_for_any_order;
use crate::Launch;
use crate::lifecycle::NodeState;
use crate::model::{CapacityType, INSTANCE_TYPE_LABEL, Labelled, Name, Pod, ZONE_LABEL};
use crate::policy::packing::batches::{Batch, Origin};
use crate::policy::packing::memory::PlannedNode;
use crate::policy::packing::plan::{Need, NewNode};
use crate::policy::packing::planner::Planner;

/// Pods that a limit or placement turns away get this many tries in one plan.
const ROUNDS: usize = 4;
/// Where a maximum allows too few nodes, these percentages of the dearest node are added to each.
const SURCHARGES: [i64; 3] = [10, 100, 10_000];
/// What a spot offering may cost more, in percent, for being one that the group does not depend on
/// yet: in place of one that all its nodes have, and of a type that they all have.
const FOR_ANOTHER_OFFERING: i64 = 15;
const FOR_ANOTHER_TYPE: i64 = 10;

/// How a group's nodes are spread.
#[derive(Default)]
struct Spread {
    nodes: i64,
    by_zone: BTreeMap<Option<Name>, i64>,
    by_type: BTreeMap<Name, i64>,
    by_type_and_zone: BTreeMap<(Name, Option<Name>), i64>,
}

impl Spread {
    fn count(&mut self, instance_type: &Name, zone: Option<&Name>) {
        self.nodes += 1;
        *self.by_zone.entry(zone.cloned()).or_default() += 1;
        *self.by_type.entry(instance_type.clone()).or_default() += 1;
        *self.by_type_and_zone.entry((instance_type.clone(), zone.cloned())).or_default() += 1;
    }

    /// The thousandths that a spot offering counts as dearer for the nodes that share its fate.
    fn risk(&self, instance_type: &Name, zone: &Option<Name>) -> i64 {
        let Some(of_type) = self.by_type.get(instance_type) else { return 0 };
        let of_offering = self.by_type_and_zone.get(&(instance_type.clone(), zone.clone()));
        let weighted =
            FOR_ANOTHER_TYPE * of_type + FOR_ANOTHER_OFFERING * of_offering.unwrap_or(&0);
        10 * weighted / (self.nodes + 1)
    }
}

fn pods_in(batches: &[Batch]) -> usize {
    batches.iter().map(|batch| batch.pods.len()).sum()
}

impl<'a> Planner<'a> {
    /// Launches up to `most` nodes for the pods, and returns those that are left.
    pub(in crate::policy::packing) fn launch_for(
        &mut self,
        mut batches: Vec<Batch>,
        most: u32,
    ) -> Vec<Batch> {
        let launches = |planner: &Self| planner.plans.iter().map(|plan| plan.launch).sum::<u32>();
        let before = launches(self);
        for _ in 0..ROUNDS {
            let pods = pods_in(&batches);
            let most = most.saturating_sub(launches(self) - before);
            if pods == 0 || most == 0 {
                break;
            }
            batches = self.launch_once(&batches, most);
            if pods_in(&batches) == pods {
                break;
            }
        }
        batches
    }

    fn launch_once(&mut self, batches: &[Batch], most: u32) -> Vec<Batch> {
        let mut market = Market::new(self, batches);
        let mut problem = self.problem(&mut market, batches);
        let mut solution = self.solve(&market, &problem, batches, most);
        // A limit should turn away the pods of the lowest priority, whose batches come last.
        solution.sort_by_key(|packed| packed.contents.iter().map(|(item, _)| *item).min());
        let known = Vec::from_iter(self.plans.iter().map(|plan| plan.nodes.len()));
        let old_nodes = Vec::from_iter(batches.iter().map(|batch| {
            let has_rules = batch.pods[0].shape.rules.reads_other_pods();
            if has_rules { self.candidates_for(batch, |_| true) } else { Vec::new() }
        }));
        let mut spreads =
            Vec::from_iter((0..self.inputs.len()).map(|at| self.spread_of(&market, at)));
        let mut targets: BTreeMap<PodIndex, usize> = BTreeMap::new();
        // An item's oldest pods are taken first.
        problem.pods.iter_mut().for_each(|pods| pods.reverse());
        for packed in solution.iter().take(most as usize) {
            let Some((offer, launch)) = self.choose(&market, &problem, packed, &spreads) else {
                continue;
            };
            spreads[offer.input]
                .count(&launch.offering.instance_type, launch.offering.zone.as_ref());
            let mut pods = Vec::new();
            for &(item, count) in &packed.contents {
                let own = &mut problem.pods[item];
                pods.extend(own.drain(own.len() - count as usize..));
            }
            let Some(&(batch, pod)) = pods.iter().min() else { continue };
            let need = batches[batch].need_for(pod);
            self.plans[offer.input].is_urgent |=
                pods.iter().any(|(at, _)| batches[*at].origin != Origin::Pending);
            let view = market.view(self.trial.cluster(), offer.input, offer.index, offer.place);
            let index = self.add_new_node(offer.input, view);
            self.add_launch(offer.input, Some(index), launch, need);
            targets.extend(pods.into_iter().map(|pod| (pod, index)));
        }
        let mut left = Vec::new();
        for (at, batch) in batches.iter().enumerate() {
            let mut pods = Vec::new();
            for (position, pod) in batch.pods.iter().enumerate() {
                let target = targets.get(&(at, position));
                if !target.is_some_and(|&index| self.place_from(batch, pod, index))
                    && !self.place_on_first(pod, batch, &old_nodes[at])
                {
                    pods.push(pod.clone());
                }
            }
            left.push(batch.with_pods(pods));
        }
        self.drop_empty_launches(&known);
        // Spread may allow a pod now that the later ones have their places.
        for batch in left.iter_mut().filter(|batch| !batch.pods.is_empty()) {
            let nodes = self.candidates_for(batch, |_| true);
            let mut pods = core::mem::take(&mut batch.pods);
            pods.retain(|pod| !self.place_on_first(pod, batch, &nodes));
            batch.pods = pods;
        }
        left.retain(|batch| !batch.pods.is_empty());
        left
    }

    pub(super) fn solve(
        &self,
        market: &Market<'a>,
        problem: &Problem,
        batches: &[Batch],
        most: u32,
    ) -> Vec<Packed> {
        let bins = Vec::from_iter(problem.offers.iter().map(|offer| offer.bin));
        // A replacement is one node for all the pods, or none.
        if most == 1 {
            return Vec::from_iter(pack_into_one(&problem.items, &bins));
        }
        let mut inputs = Vec::from_iter(problem.offers.iter().map(|offer| offer.input));
        inputs.dedup();
        let mut solution = if inputs.iter().all(|&at| market.of(at).has_startup_taint) {
            pack(&problem.items, &bins)
        } else {
            let pods = problem.pods.iter().enumerate().flat_map(|(item, pods)| {
                pods.iter().map(move |&(at, pod)| (&batches[at].pods[pod], item))
            });
            let mut pods: Vec<(&Arc<Pod>, usize)> = pods.collect();
            pods.sort_by_key(|(pod, _)| (pod.created, &pod.name));
            pack_for_any_order(
                &problem.items,
                &bins,
                &Vec::from_iter(pods.into_iter().map(|(_, item)| item)),
            )
        };
        let allowed = inputs.iter().map(|&at| self.inputs[at].may_launch - self.plans[at].launch);
        let allowed = allowed.fold(0, u32::saturating_add).min(most);
        let dearest = solution.iter().map(|packed| packed.bin.cost).max().unwrap_or(0);
        for percent in SURCHARGES {
            if solution.len() <= allowed as usize {
                break;
            }
            let surcharged = |bin: &Bin| Bin { cost: bin.cost + dearest / 100 * percent, ..*bin };
            solution = pack(&problem.items, &Vec::from_iter(bins.iter().map(surcharged)));
        }
        solution
    }

    fn spread_of(&self, market: &Market<'a>, at: usize) -> Spread {
        let mut spread = Spread::default();
        let has_a_choice = market.offerings[at].is_some_and(|own| {
            own.places.len() > 1
                || own.places.iter().any(|place| place.capacity_type == CapacityType::Spot)
        });
        if has_a_choice {
            let nodes = self
                .table
                .of_group(self.inputs[at].position)
                .filter(|node| node.is_usable_or_launching());
            for view in nodes.filter_map(|node| self.trial.cluster().node_at(node.id?)) {
                if let Some(instance_type) = view.label(INSTANCE_TYPE_LABEL) {
                    spread.count(instance_type, view.label(ZONE_LABEL));
                }
            }
        }
        spread
    }

    /// The offering for one bin of the solution. Among equals it is in the zone with the fewest
    /// failures, and then with the fewest nodes.
    fn choose(
        &self,
        market: &Market<'a>,
        problem: &Problem,
        packed: &Packed,
        spreads: &[Spread],
    ) -> Option<(Offer, Launch)> {
        let (load, classes) = load_of(&problem.items, &packed.contents);
        let holding = problem.offers.iter().filter(|offer| {
            offer.bin.holds(&load, classes)
                && self.limit_on(offer.input, offer.index, offer.place).is_none()
        });
        let holding = Vec::from_iter(holding);
        // Spare capacity may be what lets the plan survive the scheduler's own order.
        let least_size = |offer: &Offer| match market.of(offer.input).has_startup_taint {
            true => Vector::default(),
            false => packed.bin.size,
        };
        let chosen = **holding.iter().min_by_key(|offer| {
            let offerings = market.of(offer.input);
            let place = &offerings.places[offer.place];
            let spread = &spreads[offer.input];
            let risk = match place.capacity_type {
                CapacityType::Spot => {
                    spread.risk(&offerings.instance_type(offer.index).name, &place.zone)
                }
                CapacityType::OnDemand => 0,
            };
            let failures =
                offerings.backed_off.keys().filter(|(_, own)| *own == offer.place).count();
            (
                !offer.bin.size.holds(&least_size(offer)),
                offer.bin.cost + offer.bin.cost / 1000 * risk,
                failures,
                place.zone.is_some(),
                spread.by_zone.get(&place.zone),
            )
        })?;
        let name = |offer: &Offer| &market.of(offer.input).instance_type(offer.index).name;
        let capacity_type =
            |offer: &Offer| market.of(offer.input).places[offer.place].capacity_type;
        let others = holding.iter().filter(|own| {
            own.index != chosen.index && capacity_type(own) == capacity_type(&chosen)
        });
        let launch = Launch {
            offering: market.of(chosen.input).offering(chosen.index, chosen.place),
            price: chosen.price,
            runner_up: others.min_by_key(|own| own.price).map(|own| (name(own).clone(), own.price)),
            ..Launch::default()
        };
        Some((chosen, launch))
    }

    /// Launches one node to learn from. No pod is placed on it.
    pub(in crate::policy::packing) fn launch_to_learn(
        &mut self,
        at: usize,
        (index, place): (usize, usize),
        need: Need,
    ) {
        let Some(offerings) = self.inputs[at].types.as_ref().map(|own| &own.offerings) else {
            return;
        };
        let offering = offerings.offering(index, place);
        let launch = Launch { offering, price: offerings.price(index, place), ..Launch::default() };
        if self.limit_on(at, index, place).is_none() {
            self.add_launch(at, None, launch, need);
        }
    }

    fn add_launch(&mut self, at: usize, index: Option<usize>, launch: Launch, need: Need) {
        self.count_launch(at, &launch, 1);
        let plan = &mut self.plans[at];
        plan.launch_for.get_or_insert_with(|| need.clone());
        let planned = PlannedNode { offering: launch.offering.clone(), ..PlannedNode::default() };
        self.add_slot(
            at,
            NewNode { planned, index: index.unwrap_or(usize::MAX), launch: Some((launch, need)) },
        );
    }

    pub(super) fn add_slot(&mut self, at: usize, node: NewNode) {
        if node.index < self.table.nodes.len() {
            self.entry_mut(node.index).slot = Some(self.plans[at].nodes.len());
        }
        self.plans[at].nodes.push(node);
    }

    fn count_launch(&mut self, at: usize, launch: &Launch, sign: i32) {
        let plan = &mut self.plans[at];
        plan.launch = plan.launch.saturating_add_signed(sign);
        let change = i64::from(sign).saturating_mul(launch.price.0.try_into().unwrap_or(i64::MAX));
        self.spending.0 = self.spending.0.saturating_add_signed(change);
        if let Some(own) = self.config.catalog_types.get(&launch.offering.instance_type) {
            plan.launched_capacity.add_times(&own.capacity(), sign);
        }
    }

    /// Takes back the launches beyond each plan's `known` nodes whose pods placement has all refused.
    fn drop_empty_launches(&mut self, known: &[usize]) {
        for (at, &known) in known.iter().enumerate() {
            for slot in known..self.plans[at].nodes.len() {
                let node = &mut self.plans[at].nodes[slot];
                let index = node.index;
                if node.planned.pods.is_empty()
                    && let Some((launch, _)) = node.launch.take()
                {
                    self.count_launch(at, &launch, -1);
                    self.entry_mut(index).state = None;
                }
            }
        }
    }

    /// Puts one of the batch's pods on the node with this index in the table, if it fits there.
    pub(super) fn place_from(&mut self, batch: &Batch, pod: &Arc<Pod>, index: usize) -> bool {
        let need = || batch.origin.need(pod, batch.pods.len().max(1) as u32);
        let is_placed = self.place(pod, &batch.need, index, need);
        if is_placed && self.table.nodes[index].is(NodeState::Launching) {
            self.mark_unreplaced(&batch.origin);
            self.count_waiting_pods(pod, &batch.need, index, 1);
        }
        is_placed
    }

    pub(super) fn place_on_first(
        &mut self,
        pod: &Arc<Pod>,
        batch: &Batch,
        nodes: &[usize],
    ) -> bool {
        let found = self.first_fit(pod, &batch.need, nodes, 0);
        found.is_some_and(|found| self.place_from(batch, pod, nodes[found]))
    }
}
