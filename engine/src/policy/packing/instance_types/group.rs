//! What a group with instance types reads from the view, and what it learns from its nodes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::model::{
    AllowedType, CapacityType, Name, NodeRules, NodeTemplate, Offering, Operator, Pod, Price,
    Requirement, Resources, STARTING_TAINT, Shared, ZONE_LABEL, is_zone_label,
};
use crate::policy::packing::PackingGroup;
use crate::policy::packing::headroom_target::HeadroomSource;
use crate::policy::packing::memory::{PlannedNode, TypesMemory};
use crate::policy::packing::offerings::Selection;
use crate::policy::packing::offerings::UsualPods;
use crate::policy::packing::offerings::{
    Daemon, Offerings, Place, common_part, is_label_of_a_type,
};
use crate::policy::packing::plan::{Reserve, TypesInput};
use crate::policy::packing::size::Size;
use crate::view::templates::{daemon_key, has_same_owner};
use crate::view::{Group, names};
use crate::{Launch, NodeView};

/// The nodes of one offering in one group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OfferingFigures {
    pub offering: Offering,
    pub nodes: u32,
    /// Of one node.
    pub price: Price,
    pub is_backed_off: bool,
}

fn price_of(group: &Group<'_>, offering: &Offering) -> Option<Price> {
    let mut prices = group.offering_report().into_iter().flat_map(|report| report.prices.iter());
    let listed = || group.view.config.catalog_types.get(&offering.instance_type);
    let reported = prices.find(|(own, _)| own == offering).map(|(_, price)| *price);
    reported.or_else(|| Some(listed()?.price_as(offering.capacity_type)))
}

pub(in crate::policy::packing) fn node_price(group: &Group<'_>, node: &NodeView) -> Option<Price> {
    price_of(group, &group.offering_of(node.node())?)
}

/// How many machines the group has of each offering, with a Node or without.
fn machines(group: &Group<'_>) -> BTreeMap<Offering, u32> {
    let nodes = names(&group.index.all).filter(|name| !group.record(name).is_terminating());
    let joined = nodes.filter_map(|name| group.offering_of(group.node(name).node()));
    let mut counts = BTreeMap::new();
    for offering in joined.chain(group.launching_offerings().into_iter().cloned()) {
        *counts.entry(offering).or_default() += 1;
    }
    counts
}

pub(in crate::policy::packing) fn figures(
    group: Group<'_>,
    memory: &TypesMemory,
) -> Vec<OfferingFigures> {
    let mut counts = machines(&group);
    let backed_off =
        Vec::from_iter(memory.active_back_offs(group.now.instant).map(|own| &own.offering));
    for &offering in &backed_off {
        counts.entry(offering.clone()).or_default();
    }
    let figures = counts.into_iter().map(|(offering, nodes)| OfferingFigures {
        price: price_of(&group, &offering).unwrap_or_default(),
        is_backed_off: backed_off.contains(&&offering),
        offering,
        nodes,
    });
    figures.collect()
}

impl PackingGroup<'_> {
    /// What the group's machines cost, and the resources that they have, in all.
    pub(in crate::policy::packing) fn spending_and_capacity(&self) -> (Price, Resources) {
        let mut spending = Price(0);
        let mut capacity = Resources::default();
        for (offering, count) in machines(self) {
            let price = price_of(self, &offering).unwrap_or_default();
            spending.0 = spending.0.saturating_add(price.0.saturating_mul(count.into()));
            if let Some(own) = self.view.config.catalog_types.get(&offering.instance_type) {
                capacity.add_times(&own.capacity(), count as i32);
            }
        }
        (spending, capacity)
    }

    pub(in crate::policy::packing) fn types_input(
        &mut self,
        needs_reserve: bool,
        pods: &BTreeSet<Shared<NodeRules>>,
    ) -> TypesInput {
        let offerings = self.offerings_for(pods);
        let cluster = &self.view.cluster;
        let mut coming = Vec::from_iter(self.starting_nodes().map(|name| {
            let view = self.node(name);
            let mut template = self.expected(&offerings, name);
            let pods = view.pod_uids().filter_map(|uid| cluster.pod(uid));
            template.daemons.extend(pods.filter(|pod| !pod.is_daemon()).cloned());
            let offering = self.offering_of(view.node()).unwrap_or_default();
            let node = PlannedNode { offering, node: Some(name.clone()), pods: Vec::new() };
            (node, NodeView::fresh(cluster, &template))
        }));
        let mut views = BTreeMap::new();
        for offering in self.launching_offerings() {
            let fresh = || NodeView::fresh(cluster, &offerings.template(offering));
            let node = PlannedNode { offering: offering.clone(), ..PlannedNode::default() };
            coming.push((node, views.entry(offering).or_insert_with(fresh).clone()));
        }
        let reserve = needs_reserve.then(|| self.reserve(&offerings)).flatten();
        TypesInput { offerings, coming, reserve }
    }

    pub(super) fn requirements(&self) -> Vec<Requirement> {
        self.packing.requirements_with(self.offering_report().map_or(&[], |own| &own.requirements))
    }

    /// Keeps the group's entry in `selections` up to date.
    pub(in crate::policy::packing) fn select_types(&mut self) {
        let catalog = &self.group.view.config.catalog_types;
        let requirements = self.requirements();
        if self
            .table
            .selections
            .get(&self.position)
            .is_none_or(|own| own.requirements != requirements)
        {
            let types: Arc<[AllowedType]> =
                catalog.allowed(&self.packing.instance_types, &requirements).into();
            let weights = types
                .iter()
                .map(|own| Size::new(&catalog.types()[own.index].allocatable, 0, 0).weight());
            let smallest_weight = weights.clone().min().unwrap_or(0);
            let largest_weight = weights.max().unwrap_or(0);
            self.table.selections.insert(
                self.position,
                Selection {
                    requirements,
                    types,
                    smallest_weight,
                    largest_weight,
                    shortlists: Vec::new(),
                },
            );
        }
    }

    /// With only the types that pods with these rules may need.
    pub(super) fn offerings_for(&mut self, pods: &BTreeSet<Shared<NodeRules>>) -> Offerings {
        let mut offerings = self.offerings();
        if let Some(selection) = self.table.selections.get_mut(&self.group.position) {
            offerings.narrow_for(pods, &self.packing.max_resources, &mut selection.shortlists);
        }
        offerings
    }

    pub(in crate::policy::packing) fn offerings(&mut self) -> Offerings {
        self.select_types();
        let catalog = self.view.config.catalog_types.clone();
        let Selection { requirements, types, .. } = &self.table.selections[&self.position];
        let memory = &self.own().types;
        let now = self.now.instant;
        let places = self.places(requirements);
        let key = |offering: &Offering| {
            let is_it = |own: &Place| {
                (&own.zone, own.capacity_type) == (&offering.zone, offering.capacity_type)
            };
            catalog.index_of(&offering.instance_type).zip(places.iter().position(is_it))
        };
        let prices = self.offering_report().into_iter().flat_map(|report| report.prices.iter());
        let backed_off = memory.active_back_offs(now);
        let described = self.description().into_iter().flat_map(|template| &template.taints);
        let listed_drivers = catalog.drivers().iter();
        let mut offerings = Offerings {
            types: types.clone(),
            free: Arc::default(),
            suspects: memory.suspects(now).filter_map(key).collect(),
            prices: prices.filter_map(|(own, price)| Some((key(own)?, *price))).collect(),
            backed_off: backed_off
                .filter_map(|own| Some((key(&own.offering)?, own.cause.clone())))
                .collect(),
            base: common_part(&catalog, self.base_template().unwrap_or_default()),
            is_unconfirmed: self.own().learned.is_none(),
            has_startup_taint: memory
                .has_startup_taint
                .unwrap_or_else(|| described.into_iter().any(|taint| taint.key == STARTING_TAINT)),
            daemons: Vec::new(),
            drivers: listed_drivers
                .filter(|own| self.view.cluster.storage().has_driver(own))
                .cloned()
                .collect(),
            observed: memory.observed.clone(),
            avoids_spot: memory.no_spot_before > now,
            usual_pods: UsualPods::of(self.own(), &self.timing()),
            launchable: self.launchable(),
            places,
            catalog,
        };
        offerings.daemons = self.daemons(&offerings);
        offerings.base.daemons.clear();
        offerings
    }

    /// Where nothing lists the group's zones, the cloud picks one unless a pod needs a certain zone.
    fn places(&self, requirements: &[Requirement]) -> Vec<Place> {
        let about_zones = requirements.iter().filter(|own| own.key == ZONE_LABEL);
        let required = about_zones.clone().filter(|own| own.operator == Operator::In);
        let mut zones = self.listed_zones();
        if zones.is_empty() {
            zones = required.flat_map(|own| &own.values).collect();
        }
        let any_zone = zones.is_empty().then_some(None);
        if zones.is_empty() {
            zones = self.memory.groups.values().flat_map(|own| &own.zones).collect();
            for pod in self.table.pending.for_group(self.position) {
                self.add_zones_named_by(pod, &mut zones);
            }
        }
        zones.retain(|zone| about_zones.clone().all(|wanted| wanted.accepts(Some(zone))));
        let zones = any_zone.into_iter().chain(zones.into_iter().cloned().map(Some)).take(32);
        let capacity_types = self.packing.capacity_types_under(requirements);
        let places = zones.flat_map(|zone| {
            capacity_types
                .iter()
                .map(move |&capacity_type| Place { zone: zone.clone(), capacity_type })
        });
        places.collect()
    }

    /// By its node selector, its node affinity or its volumes.
    fn add_zones_named_by<'s>(&'s self, pod: &'s Pod, zones: &mut BTreeSet<&'s Name>) {
        let storage = self.view.cluster.storage();
        let rules = &pod.shape.rules;
        let claims = rules.volumes.iter().filter_map(|own| storage.claim(&pod.claim_key(own)?));
        let volumes = claims.filter_map(|claim| storage.volume(claim.volume.as_ref()?));
        let of_volumes = volumes.flat_map(|volume| volume.node_affinity.iter().flatten());
        let selectors =
            rules.nodes.required.iter().flatten().map(|term| &term.labels).chain(of_volumes);
        let listed = selectors.flat_map(|selector| &selector.0);
        let listed = listed.filter(|own| own.operator == Operator::In && is_zone_label(&own.key));
        zones.extend(listed.flat_map(|own| &own.values));
        zones.extend(rules.nodes.selector.get(ZONE_LABEL));
    }

    /// Every daemon that some type may get. Those without a DaemonSet in view are found on a node
    /// without accelerators and on one with them.
    fn daemons(&self, offerings: &Offerings) -> Vec<Daemon> {
        let cluster = &self.view.cluster;
        let view = NodeView::of(offerings.base.node(Name::default()));
        let sets = cluster
            .daemon_sets()
            .filter(|set| set.pod.shape.rules.nodes.blocking_taint(&view).is_none());
        let mut daemons = Vec::from_iter(
            sets.map(|set| (set.pod.shape.rules.nodes.clone(), self.pod_as_admitted(&set.pod))),
        );
        let examples = [false, true].into_iter().filter(|_| !offerings.places.is_empty());
        let examples = examples.filter_map(|wanted| {
            offerings.types.iter().find(|own| offerings.has_accelerators(own.index) == wanted)
        });
        for example in examples {
            let mut template = offerings.template(&offerings.offering(example.index, 0));
            template.daemons.clone_from(&offerings.base.daemons);
            self.view.drop_daemons_of_other_nodes(&mut template);
            self.view.add_extended_daemons(&mut template);
            for pod in template.daemons {
                let is_known = cluster.daemon_sets().any(|set| has_same_owner(&set.pod, &pod))
                    || daemons.iter().any(|(_, own)| daemon_key(own) == daemon_key(&pod));
                let selector = pod.shape.rules.nodes.selector.clone();
                if !is_known {
                    daemons.push((NodeRules { selector, ..NodeRules::default() }.into(), pod));
                }
            }
        }
        daemons
    }

    /// What a node of the group is expected to be once it is usable.
    pub(in crate::policy::packing) fn expected(
        &self,
        offerings: &Offerings,
        name: &Name,
    ) -> NodeTemplate {
        let node = self.node(name).node();
        let mut template = offerings.template(&self.offering_of(node).unwrap_or_default());
        if node.allocatable.cpu > 0 {
            template.allocatable.cpu = node.allocatable.cpu;
            template.allocatable.memory = node.allocatable.memory;
            template.max_pods = node.max_pods;
        }
        template
    }

    /// Takes in a node that has become usable.
    pub(in crate::policy::packing) fn observe_type(&mut self, name: &Name, is_new: bool) {
        let view = self.node(name);
        let Some(offering) = self.offering_of(view.node()) else { return };
        let catalog = &self.group.view.config.catalog_types;
        let mut seen = NodeTemplate {
            daemons: Vec::new(),
            taints: Vec::new(),
            ..view.template(&self.view.cluster)
        };
        let labels = seen.labels.iter().filter(|(key, _)| is_label_of_a_type(catalog, key));
        seen.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
        let now = self.now.instant;
        let memory = &mut self.own_mut().types;
        let was_opened = memory.opening.remove(name).is_some();
        if is_new {
            memory.count_good_node(&offering, now);
            memory.has_startup_taint = Some(was_opened);
        }
        // Machines of one type differ a little in memory, and a plan must hold on the least of them.
        if let Some(earlier) =
            memory.observed.get(&offering.instance_type).map(|own| own.allocatable.memory)
            && seen.allocatable.memory - earlier < earlier / 100
        {
            seen.allocatable.memory = seen.allocatable.memory.min(earlier);
        }
        if seen.allocatable.cpu > 0
            && memory.observed.get(&offering.instance_type).is_none_or(|own| **own != seen)
        {
            memory.observed.insert(offering.instance_type, seen.into());
            memory.must_compare_prices = true;
        }
    }

    /// The cheapest type for each pod that is wanted. A node counts for no more than a quarter of a
    /// stated headroom, or half of a learned one, since it would overshoot when only a little is lacking.
    pub(super) fn reserve(&self, offerings: &Offerings) -> Option<Reserve> {
        let used = self.table.sums(self.position).used;
        let (pod, wanted) = match self.headroom() {
            Some(own) if own.source != HeadroomSource::Config => (own.pod, 2 * i64::from(own.pods)),
            Some(own) if own.pods > 0 => (own.pod, own.pods.into()),
            Some(own) => {
                (used.per_pod().unwrap_or_default(), used.pods() * i64::from(own.percent) / 100)
            }
            None => (used.per_pod().unwrap_or_default(), 1),
        };
        let is_learned = self.headroom().is_some_and(|own| own.source != HeadroomSource::Config);
        let shares = offerings.price_shares(pod.weight());
        let in_use = if offerings.places.len() > 1 { machines(self) } else { BTreeMap::new() };
        let machines_in = |place: &Place| {
            in_use
                .iter()
                .filter(|(own, _)| own.zone == place.zone)
                .map(|(_, count)| count)
                .sum::<u32>()
        };
        let crowding = Vec::from_iter(offerings.places.iter().map(machines_in));
        let is_overpriced = |own: &AllowedType| {
            self.own().types.overpriced.contains_key(&offerings.instance_type(own.index).name)
        };
        let mut options = Vec::new();
        let types =
            offerings.types.iter().zip(&*offerings.free).zip(shares).filter(|((own, _), _)| {
                own.caveats.is_empty() && !(is_learned && is_overpriced(own))
            });
        for ((&AllowedType { index, .. }, free), share) in types {
            let share = if is_learned { share as u64 } else { 1000 };
            let copies = free.copies_of(&pod).min((wanted + 3) / 4).max(1) as u64;
            for place in (0..crowding.len()).filter(|&place| offerings.is_available(index, place)) {
                let is_avoided = offerings.avoids_spot
                    && offerings.places[place].capacity_type == CapacityType::Spot;
                let price = offerings.price(index, place).0.saturating_mul(share) / copies;
                options.extend(free.may_hold(&pod).then_some((
                    is_avoided,
                    price,
                    crowding[place],
                    index,
                    place,
                )));
            }
        }
        let (.., index, place) = options.into_iter().min()?;
        let offering = offerings.offering(index, place);
        let fresh = NodeView::fresh(&self.view.cluster, &offerings.template(&offering));
        Some(Reserve {
            launch: Launch { offering, price: offerings.price(index, place), ..Launch::default() },
            free: Size::free_on_fresh(&fresh),
            capacity: offerings.instance_type(index).capacity(),
        })
    }
}
