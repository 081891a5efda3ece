//! What a node group can launch: a NodePool to Karpenter, and a set of node groups to Cluster
//! Autoscaler.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ebbtide_engine::model::{
    CapacityType, CloudGroup, Name, NodeRules, Offering, Owner, Pod, Price, Resources, Shared,
    ZONE_LABEL, is_accelerator,
};
use ebbtide_engine::{Cluster, GroupConfig, NodeView};
use foldhash::HashMap;

use crate::scenario::MachineGroup;

/// Some of a type's offerings, as a bit for each index.
pub(super) type OfferingSet = u128;

pub(super) fn indexes(mut set: OfferingSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(index)
    })
}

/// The requests and the number of some pods, or what a node has for them.
#[derive(Clone, Debug, Default)]
pub(super) struct Load {
    pub resources: Resources,
    pub pods: u32,
}

impl Load {
    pub(super) fn add(&mut self, pod: &Pod) {
        self.resources += &pod.shape.requests;
        self.pods += 1;
    }

    pub(super) fn holds(&self, load: &Self) -> bool {
        let (has, needs) = (&self.resources, &load.resources);
        needs.cpu <= has.cpu
            && needs.memory <= has.memory
            && load.pods <= self.pods
            && needs.others().all(|(name, amount)| amount <= has.get(name))
    }
}

pub(super) struct InstanceType {
    pub name: Name,
    /// These three have the same length and order in all types of a pool.
    pub offerings: Vec<Offering>,
    pub prices: Vec<Price>,
    /// A new node with its daemons.
    pub nodes: Vec<NodeView>,
    pub lowest_price: Price,
    pub capacity: Resources,
    pub allocatable: Load,
    /// Karpenter's cache of offerings that have failed.
    pub unavailable: OfferingSet,
}

impl InstanceType {
    /// Karpenter launches a metal or accelerator type only if no other will do.
    pub(super) fn is_exotic(&self) -> bool {
        self.name.contains(".metal") || self.capacity.others().any(|(name, _)| is_accelerator(name))
    }
}

pub(super) struct Pool<'a> {
    spec: &'a MachineGroup,
    /// `None` unless a node group scales it.
    pub group: Option<GroupConfig>,
    pub cloud: Arc<CloudGroup>,
    /// The cheapest first, and then by name.
    pub types: Vec<InstanceType>,
    pub spot: OfferingSet,
    /// The daemons that any of its nodes may get.
    pub daemons: Load,
    /// By namespace and owner, the daemons that are known only by their pods.
    daemons_seen: BTreeMap<(Name, Option<Owner>), Arc<Pod>>,
    pub are_nodes_outdated: bool,
    compatible: RefCell<HashMap<Shared<NodeRules>, Rc<[OfferingSet]>>>,
}

impl<'a> Pool<'a> {
    pub(super) fn new(spec: &'a MachineGroup) -> Self {
        let mut pool = Self {
            spec,
            group: None,
            cloud: Arc::default(),
            types: Vec::new(),
            spot: 0,
            daemons: Load::default(),
            daemons_seen: BTreeMap::new(),
            are_nodes_outdated: true,
            compatible: RefCell::default(),
        };
        for all in spec.offerings().chunk_by(|a, b| a.instance_type == b.instance_type) {
            let offerings = Vec::from_iter(all.iter().take(OfferingSet::BITS as usize).cloned());
            let template = spec.template_of(&all[0]);
            let prices = Vec::from_iter(offerings.iter().map(|own| pool.price_of(own)));
            let spot = offerings
                .iter()
                .enumerate()
                .filter(|own| own.1.capacity_type == CapacityType::Spot);
            pool.spot = spot.map(|(index, _)| 1 << index).sum();
            pool.types.push(InstanceType {
                name: all[0].instance_type.clone(),
                lowest_price: prices.iter().copied().min().unwrap_or_default(),
                capacity: pool.capacity_of(&all[0]).unwrap_or(template.allocatable.clone()),
                allocatable: Load { resources: template.allocatable, pods: template.max_pods },
                nodes: Vec::new(),
                unavailable: 0,
                offerings,
                prices,
            });
        }
        pool.types.sort_by(|a, b| (a.lowest_price, &a.name).cmp(&(b.lowest_price, &b.name)));
        pool
    }

    /// The name of its node group.
    pub(super) fn name(&self) -> &Name {
        self.group.as_ref().map_or(&self.spec.title, |group| &group.name)
    }

    pub(super) fn cloud_group(&self) -> &'a Name {
        &self.spec.name
    }

    /// The fewest and the most machines that the node group and its cloud group allow.
    pub(super) fn size_limits(&self) -> (u32, u32) {
        let limits = self.group.as_ref().and_then(|group| group.limits);
        let (min, max) = limits.map_or((0, u32::MAX), |limits| (limits.min, limits.max));
        (min.max(self.spec.min_size), max.min(self.spec.max_size))
    }

    /// It is never 0, so that one machine is cheaper than two in a group that has no price.
    pub(super) fn price_of(&self, offering: &Offering) -> Price {
        let listed = self.spec.types.as_ref().and_then(|types| types.price(offering));
        listed.unwrap_or(Price(libm::round(self.spec.tariff.price * 1e6) as u64)).max(Price(1))
    }

    pub(super) fn capacity_of(&self, offering: &Offering) -> Option<Resources> {
        Some(self.spec.types.as_ref()?.catalog.get(&offering.instance_type)?.capacity())
    }

    /// The indexes of the type and the offering. Any machine of a group with one shape is of its type.
    pub(super) fn find(&self, wanted: &Offering) -> Option<(usize, usize)> {
        let has_one_shape = self.spec.types.is_none();
        let index =
            self.types.iter().position(|own| has_one_shape || own.name == wanted.instance_type)?;
        let offering = self.types[index].offerings.iter().position(|own| {
            (own.zone.is_none() || own.zone == wanted.zone)
                && (has_one_shape || own.capacity_type == wanted.capacity_type)
        });
        Some((index, offering?))
    }

    pub(super) fn see_daemon(&mut self, cluster: &Cluster, pod: &Arc<Pod>) {
        let key = (pod.namespace.clone(), pod.owner.clone());
        let mut sets = cluster.daemon_sets();
        if pod.is_of_a_daemon_set()
            && !self.daemons_seen.contains_key(&key)
            && !sets.any(|set| set.pod.namespace == pod.namespace && set.pod.owner == pod.owner)
        {
            self.daemons_seen.insert(key, pod.clone());
            self.are_nodes_outdated = true;
        }
    }

    /// Works out each type's new nodes, if the daemons or the config have changed.
    pub(super) fn prepare(&mut self, cluster: &Cluster) {
        if !std::mem::take(&mut self.are_nodes_outdated) {
            return;
        }
        let sets = Vec::from_iter(cluster.daemon_sets().map(|set| &set.pod));
        let mut is_used = vec![false; sets.len()];
        for own in &mut self.types {
            let nodes = own.offerings.iter().map(|offering| {
                let mut template = self.spec.template_of(offering);
                // Neither program knows a new node's volume limits.
                template.drivers.values_mut().for_each(|limit| *limit = None);
                template.daemons = self.daemons_seen.values().cloned().collect();
                let mut view = NodeView::fresh(cluster, &template);
                for (pod, is_used) in sets.iter().zip(&mut is_used) {
                    if pod.shape.rules.nodes.admit(&view) {
                        view.reserve_for_daemon(cluster.storage(), Arc::clone(pod));
                        *is_used = true;
                    }
                }
                view
            });
            own.nodes = nodes.collect();
        }
        self.daemons = Load::default();
        let used =
            sets.into_iter().zip(is_used).filter_map(|(pod, is_used)| is_used.then_some(pod));
        used.chain(self.daemons_seen.values()).for_each(|pod| self.daemons.add(pod));
        self.compatible.get_mut().clear();
    }

    /// By type, the offerings whose labels and taints suit the pod.
    pub(super) fn compatible(&self, pod: &Pod) -> Rc<[OfferingSet]> {
        let rules = &pod.shape.rules.nodes;
        let of_all_types = || {
            let packing = self.group.as_ref().and_then(GroupConfig::packing);
            let mut zones = packing.map(|own| own.requirements_with(&[])).unwrap_or_default();
            zones.retain(|requirement| requirement.key == ZONE_LABEL);
            let of_type = |own: &InstanceType| {
                if own.nodes.first().is_none_or(|node| self.spec.withholds(node, pod)) {
                    return 0;
                }
                let suited = own.nodes.iter().zip(&own.offerings).enumerate().filter(
                    |(_, (node, offering))| {
                        let is_in_zone = offering.zone.is_none()
                            || zones.iter().all(|wanted| wanted.accepts(offering.zone.as_ref()));
                        is_in_zone && rules.admit(node)
                    },
                );
                suited.map(|(index, _)| 1 << index).sum()
            };
            self.types.iter().map(of_type).collect()
        };
        self.compatible.borrow_mut().entry(rules.clone()).or_insert_with(of_all_types).clone()
    }
}
