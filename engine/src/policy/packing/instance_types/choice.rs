//! States the pods that need new nodes, and the offerings that each may use, as a bin packing problem.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::bin_packing::{Bin, Item, Vector};
use super::dimensions::Dimensions;
use crate::model::{
    CAPACITY_TYPE_LABEL, CapacityType, HOSTNAME_LABEL, Name, NodeRules, Pod, Price, Shared,
};
use crate::placement::{Probe, repel_on_a_node};
use crate::policy::packing::batches::{Batch, weight_of};
use crate::policy::packing::offerings::{Offerings, Place};
use crate::policy::packing::plan::Launches;
use crate::policy::packing::planner::Planner;
use crate::{Cluster, NodeView};

/// An offering of the group with the index `input`.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub input: usize,
    /// The type's index in the catalogue.
    pub index: usize,
    pub place: usize,
    pub price: Price,
    pub bin: Bin,
}

/// The index of a batch, and of a pod in it.
pub(super) type PodIndex = (usize, usize);

pub(super) struct Problem {
    pub items: Vec<Item>,
    /// By item.
    pub pods: Vec<Vec<PodIndex>>,
    pub offers: Vec<Offer>,
}

/// The offerings of one group that a pod may use: any of the types, in any of the places.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Reach {
    /// In the order of [`Offerings::types`].
    pub types: Rc<[bool]>,
    /// A bit for each place.
    pub places: u64,
    /// The catalogue's index of the largest of the types that holds the pod.
    pub largest: usize,
}

/// What is worked out once for all the pods at hand. Lists are by input.
pub(super) struct Market<'a> {
    pub offerings: Vec<Option<&'a Offerings>>,
    pub dimensions: Dimensions,
    /// For each of the group's types.
    pub free: Vec<Vec<Vector>>,
    selected: BTreeMap<(usize, Shared<NodeRules>), Rc<[bool]>>,
    views: BTreeMap<(usize, usize, usize), NodeView>,
}

pub(super) fn places_where(offerings: &Offerings, is_wanted: impl Fn(&Place) -> bool) -> u64 {
    let places = offerings.places.iter().enumerate();
    places.filter(|(_, place)| is_wanted(place)).fold(0, |bits, (at, _)| bits | 1 << at)
}

impl<'a> Market<'a> {
    pub(super) fn new(planner: &Planner<'a>, batches: &[Batch]) -> Self {
        let cluster = planner.trial.cluster();
        let dimensions = Dimensions::of(cluster, batches.iter().map(|batch| &*batch.pods[0]));
        let inputs = planner.inputs.iter();
        let offerings = Vec::from_iter(inputs.map(|input| Some(&input.types.as_ref()?.offerings)));
        let free = offerings.iter().map(|own| {
            let types = own.iter().flat_map(|own| own.types.iter().map(move |t| (own, t.index)));
            types.map(|(own, index)| dimensions.free_on(cluster, own, index)).collect()
        });
        Self {
            free: free.collect(),
            offerings,
            dimensions,
            selected: BTreeMap::new(),
            views: BTreeMap::new(),
        }
    }

    /// With what a pod of the batch needs, in the market's dimensions.
    pub(super) fn for_one(planner: &Planner<'a>, batch: &Batch) -> (Self, Vector) {
        let market = Self::new(planner, core::slice::from_ref(batch));
        let need = market.dimensions.need_of(planner.trial.cluster(), &batch.pods[0]);
        (market, need)
    }

    pub(super) fn of(&self, input: usize) -> &'a Offerings {
        self.offerings[input].expect("offers and reaches are of groups with instance types")
    }

    pub(super) fn view(
        &mut self,
        cluster: &Cluster,
        input: usize,
        index: usize,
        place: usize,
    ) -> &NodeView {
        let offerings = self.of(input);
        let fresh =
            || NodeView::fresh(cluster, &offerings.template(&offerings.offering(index, place)));
        self.views.entry((input, index, place)).or_insert_with(fresh)
    }

    /// Whether the offerings are available plays no part here.
    pub(super) fn reach(&mut self, cluster: &Cluster, input: usize, pod: &Pod) -> Option<Reach> {
        let offerings = self.offerings[input]?;
        let rules = &pod.shape.rules;
        let selected = self.selected.entry((input, rules.nodes.clone()));
        let types =
            selected.or_insert_with(|| offerings.selected_by(&rules.nodes, false).into()).clone();
        let need = self.dimensions.need_of(cluster, pod);
        let holding = self.free[input]
            .iter()
            .enumerate()
            .filter(|(at, free)| types[*at] && free.holds(&need));
        let largest = offerings.types[holding.max_by_key(|(_, free)| free.0)?.0].index;
        // A pod's own rules about other pods depend on where its like go, so they are applied later.
        let probe = match rules.reads_other_pods() {
            true => Probe::ignoring_other_pods(cluster, pod),
            false => Probe::new(cluster, pod),
        };
        let fitting = (0..offerings.places.len())
            .filter(|&place| probe.fits(self.view(cluster, input, largest, place)));
        let places = fitting.fold(0, |bits, place| bits | 1 << place);
        (places != 0).then_some(Reach { types, places, largest })
    }

    /// The types and places in `reach` that hold `need`, by the type's index in the catalogue.
    pub(super) fn holding<'s>(
        &'s self,
        input: usize,
        reach: &'s Reach,
        need: &'s Vector,
    ) -> impl Iterator<Item = (usize, usize)> + Clone + 's {
        let offerings = self.of(input);
        let types = offerings.types.iter().zip(&self.free[input]).zip(reach.types.iter());
        let types = types.filter(|((_, free), is_selected)| **is_selected && free.holds(need));
        types.flat_map(move |((own, _), _)| {
            let places = (0..offerings.places.len()).filter(|place| reach.places >> place & 1 == 1);
            places.map(|place| (own.index, place))
        })
    }
}

/// The topology keys of the pod's rules about other pods, apart from the host name.
fn wide_topology_keys(pod: &Pod) -> impl Iterator<Item = &Name> {
    let rules = &pod.shape.rules;
    let of_terms = rules.affinity.iter().chain(&rules.anti_affinity).map(|term| &term.topology_key);
    let keys = rules.spread.iter().map(|spread| &spread.topology_key).chain(of_terms);
    keys.filter(|key| **key != HOSTNAME_LABEL)
}

fn most_per_node(cluster: &Cluster, pod: &Pod) -> u32 {
    let spread = pod.shape.rules.spread.iter();
    let by_host =
        spread.filter(|own| own.topology_key == HOSTNAME_LABEL && own.counts(&pod.labels));
    let alone = repel_on_a_node(cluster, pod, pod).then_some(1);
    by_host.map(|own| own.max_skew.max(1)).chain(alone).min().unwrap_or(u32::MAX)
}

/// By input.
type Reaches = Vec<Option<Reach>>;

impl<'a> Planner<'a> {
    pub(super) fn problem(&mut self, market: &mut Market<'a>, batches: &[Batch]) -> Problem {
        let reaches = Vec::from_iter(batches.iter().map(|batch| self.best_reaches(market, batch)));
        let mut alike: Vec<(Reaches, Vec<PodIndex>)> = Vec::new();
        self.on_trial(|planner| {
            for (at, (batch, reaches)) in batches.iter().zip(reaches).enumerate() {
                if wide_topology_keys(&batch.pods[0]).next().is_some() {
                    alike.extend(planner.split_by_place(market, batch, at, &reaches));
                } else {
                    alike.push((reaches, (0..batch.pods.len()).map(|pod| (at, pod)).collect()));
                }
            }
        });
        let cluster = self.trial.cluster();
        let mut classes: Vec<Reaches> = Vec::new();
        let mut problem = Problem { items: Vec::new(), pods: Vec::new(), offers: Vec::new() };
        for (mut reaches, pods) in alike {
            reaches.iter_mut().flatten().for_each(|reach| reach.largest = 0);
            let class = classes.iter().position(|own| *own == reaches).unwrap_or(classes.len());
            // The pods of further classes wait for the next round.
            let Some(bit) = 1u128.checked_shl(class as u32) else { continue };
            classes.extend((class == classes.len()).then_some(reaches));
            let pod = &batches[pods[0].0].pods[0];
            problem.items.push(Item {
                size: market.dimensions.need_of(cluster, pod),
                count: pods.len() as u32,
                most_per_bin: most_per_node(cluster, pod),
                class: bit,
                conflicts: Vec::new(),
            });
            problem.pods.push(pods);
        }
        add_conflicts(cluster, batches, &mut problem);
        self.keep_long_and_short_jobs_apart(batches, &mut problem);
        let weight = weight_of(batches);
        for input in 0..self.inputs.len() {
            self.add_offers(market, input, weight, &classes, &mut problem.offers);
        }
        problem
    }

    /// Of the groups that can launch for the batch, those that come first: without needless
    /// accelerators, and then by priority.
    pub(super) fn best_reaches(&self, market: &mut Market<'a>, batch: &Batch) -> Reaches {
        let cluster = self.trial.cluster();
        let pod = &batch.pods[0];
        let need = market.dimensions.need_of(cluster, pod);
        let avoided_group = self.avoided_group(&batch.origin);
        let ranked = Vec::from_iter(self.inputs.iter().enumerate().map(|(at, input)| {
            let mut reach =
                market.reach(cluster, at, pod).filter(|_| Some(input.position) != avoided_group)?;
            let offerings = market.of(at);
            let spot = places_where(offerings, |place| place.capacity_type == CapacityType::Spot);
            match self.launches_for(&batch.origin) {
                Launches::None => return None,
                Launches::OnlySpot => reach.places &= spot,
                Launches::Any if offerings.avoids_spot && reach.places & !spot != 0 => {
                    reach.places &= !spot
                }
                Launches::Any => {}
            }
            let rank = self.rank(market, at, &reach, &need, batch)?;
            Some((rank, reach))
        }));
        let best = ranked.iter().flatten().map(|(rank, _)| *rank).min();
        ranked
            .into_iter()
            .map(|own| own.filter(|own| Some(own.0) == best).map(|own| own.1))
            .collect()
    }

    /// The catalogue's index of each offering in `reach` that holds `need` and may be launched now.
    pub(super) fn usable_types<'s>(
        &'s self,
        market: &'s Market<'a>,
        input: usize,
        reach: &'s Reach,
        need: &'s Vector,
    ) -> impl Iterator<Item = usize> + Clone + 's {
        let offerings = market.of(input);
        let usable = market.holding(input, reach, need).filter(move |&(index, place)| {
            offerings.is_available(index, place) && self.limit_on(input, index, place).is_none()
        });
        usable.map(|(index, _)| index)
    }

    /// The lower, the better. `None` if the group can launch nothing in `reach`.
    pub(super) fn rank(
        &self,
        market: &Market<'a>,
        input: usize,
        reach: &Reach,
        need: &Vector,
        batch: &Batch,
    ) -> Option<(bool, Reverse<i32>)> {
        let offerings = market.of(input);
        let mut usable = self.usable_types(market, input, reach, need);
        usable.clone().next()?;
        let wastes_accelerators =
            batch.need.accelerators() == 0 && usable.all(|index| offerings.has_accelerators(index));
        Some((wastes_accelerators, Reverse(self.inputs[input].priority)))
    }

    /// Gives each pod a zone that its spread and affinity allow, by trying it on a node of its own.
    /// Pods that then fit a node of the plan after all are left out.
    fn split_by_place(
        &mut self,
        market: &mut Market<'a>,
        batch: &Batch,
        at: usize,
        reaches: &Reaches,
    ) -> Vec<(Reaches, Vec<PodIndex>)> {
        let need = market.dimensions.need_of(self.trial.cluster(), &batch.pods[0]);
        let mut options: Vec<(Place, NodeView)> = Vec::new();
        for (input, reach) in reaches.iter().enumerate() {
            let Some(reach) = reach else { continue };
            let offerings = market.of(input);
            for (place, own) in offerings.places.iter().enumerate() {
                let mut holding = market.holding(input, reach, &need);
                if holding.any(|own| own.1 == place && offerings.is_available(own.0, place)) {
                    drop(holding);
                    let view = market.view(self.trial.cluster(), input, reach.largest, place);
                    options.push((own.clone(), view.clone()));
                }
            }
        }
        options.sort_by_key(|(place, _)| Reverse(place.capacity_type));
        // A domain counts toward the skew only once it has a node.
        let mut empty_nodes =
            Vec::from_iter(options.iter().map(|(_, view)| self.trial.add_copy(view).1));
        let mut chosen = vec![Vec::new(); options.len()];
        let mut last = 0;
        let nodes = self.candidates_for(batch, |_| true);
        for (position, pod) in batch.pods.iter().enumerate() {
            if self.place_on_first(pod, batch, &nodes) {
                continue;
            }
            // Staying in one place for as long as the rules allow takes the fewest nodes.
            let mut turn = (0..options.len()).map(|step| (last + step) % options.len());
            if let Some(option) = turn.find(|&own| self.trial.place(pod, &empty_nodes[own]).is_ok())
            {
                empty_nodes[option] = self.trial.add_copy(&options[option].1).1;
                chosen[option].push((at, position));
                last = option;
            }
        }
        let reads_capacity_type =
            wide_topology_keys(&batch.pods[0]).any(|key| key == CAPACITY_TYPE_LABEL);
        let used = options.into_iter().zip(chosen).filter(|(_, pods)| !pods.is_empty());
        let narrowed = used.map(|((wanted, _), pods)| {
            let mut reaches = reaches.clone();
            for (input, reach) in reaches.iter_mut().enumerate() {
                let Some(reach) = reach else { continue };
                reach.places &= places_where(market.of(input), |place| {
                    place.zone == wanted.zone && (!reads_capacity_type || *place == wanted)
                });
            }
            (reaches, pods)
        });
        narrowed.collect()
    }

    fn add_offers(
        &self,
        market: &Market<'a>,
        input: usize,
        weight: i64,
        classes: &[Reaches],
        offers: &mut Vec<Offer>,
    ) {
        let reaches = classes.iter().enumerate();
        let reaches =
            Vec::from_iter(reaches.filter_map(|(bit, own)| Some((bit, own[input].as_ref()?))));
        let Some(offerings) = market.offerings[input].filter(|_| !reaches.is_empty()) else {
            return;
        };
        let classes_where = |admits: &dyn Fn(&Reach) -> bool| {
            reaches
                .iter()
                .filter(|(_, own)| admits(own))
                .fold(0u128, |bits, (bit, _)| bits | 1 << bit)
        };
        let places = 0..offerings.places.len();
        let by_place =
            Vec::from_iter(places.map(|place| classes_where(&|own| own.places >> place & 1 == 1)));
        let shares = offerings.price_shares(weight);
        for (at, own) in offerings.types.iter().enumerate() {
            let by_type = classes_where(&|reach| reach.types[at]);
            for (place, by_place) in by_place.iter().enumerate() {
                let classes = by_type & by_place;
                if classes != 0
                    && offerings.is_available(own.index, place)
                    && self.limit_on(input, own.index, place).is_none()
                {
                    let price = offerings.price(own.index, place);
                    // In thousandths of a price's unit. The extra one makes the fewest nodes win a tie.
                    let cost = price.0.min(1 << 36) as i64
                        * (shares[at] + 10 * offerings.suspicion(own.index, place))
                        + 1000;
                    let bin = Bin { size: market.free[input][at], cost, classes };
                    offers.push(Offer { input, index: own.index, place, price, bin });
                }
            }
        }
    }
}

fn add_conflicts(cluster: &Cluster, batches: &[Batch], problem: &mut Problem) {
    let pods = Vec::from_iter(problem.pods.iter().map(|own| &batches[own[0].0].pods[0]));
    for (item, pod) in pods.iter().enumerate() {
        if pod.shape.rules.anti_affinity.is_empty() && pod.shape.rules.ports.is_empty() {
            continue;
        }
        for (other, peer) in pods.iter().enumerate().filter(|(other, _)| *other != item) {
            if repel_on_a_node(cluster, pod, peer) {
                problem.items[item].conflicts.push(other);
                problem.items[other].conflicts.push(item);
            }
        }
    }
}
