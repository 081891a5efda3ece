//! What one group can launch just now, and what a node of each offering will be like.

mod dominance;
mod usual_pods;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

pub(super) use dominance::Shortlist;
pub(super) use usual_pods::{UsualPods, usual_load};

use super::size::Size;
use crate::model::{
    AllowedType, Amount, CAPACITY_TYPE_LABEL, CAPACITY_TYPE_LABELS, CapacityType, Catalog,
    INSTANCE_TYPE_LABEL, InstanceType, Labelled, Name, NodeRules, NodeTemplate, Offering, Pod,
    Price, Requirement, Resources, Shared, is_accelerator, is_zone_label,
};
use crate::view::templates::in_zone;

/// Labels that differ between the nodes of a group, beside the catalogue's and the zone's.
const LABELS_OF_A_TYPE: [&str; 5] = [
    "karpenter.k8s.aws/instance-",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/arch",
    "nvidia.com/",
    "feature.node.kubernetes.io/",
];

/// By the group's position.
pub(super) type Selections = BTreeMap<usize, Selection>;

/// The types that a group's requirements allow.
#[derive(Clone, Debug)]
pub(super) struct Selection {
    pub requirements: Vec<Requirement>,
    pub types: Arc<[AllowedType]>,
    pub smallest_weight: i64,
    pub largest_weight: i64,
    pub shortlists: Vec<Shortlist>,
}

/// The part of an offering that is not its instance type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub zone: Option<Name>,
    pub capacity_type: CapacityType,
}

/// A daemon's pod, with the rules that say which nodes get one.
pub(super) type Daemon = (Shared<NodeRules>, Arc<Pod>);

pub(super) struct Offerings {
    pub(super) catalog: Arc<Catalog>,
    pub(super) types: Arc<[AllowedType]>,
    /// For each of those, what the daemons leave. It is empty until [`Self::narrow_for`].
    pub(super) free: Arc<[Size]>,
    /// At most 64.
    pub(super) places: Vec<Place>,
    /// What all the group's nodes have in common, without daemons.
    pub(super) base: NodeTemplate,
    /// No node has shown yet what `base` leaves out.
    pub(super) is_unconfirmed: bool,
    pub(super) has_startup_taint: bool,
    pub(super) daemons: Vec<Daemon>,
    /// The CSI drivers that the cluster has, of those for which the catalogue has limits.
    pub(super) drivers: BTreeSet<Name>,
    pub(super) observed: BTreeMap<Name, Arc<NodeTemplate>>,
    /// By the indexes of the type in the catalogue and of the place, as are the next.
    pub(super) prices: BTreeMap<(usize, usize), Price>,
    pub(super) backed_off: BTreeMap<(usize, usize), Name>,
    /// While launches keep failing, the offerings that have.
    pub(super) suspects: Vec<(usize, usize)>,
    /// Spot has failed so often that pods should take on-demand, if they can.
    pub(super) avoids_spot: bool,
    pub(super) usual_pods: UsualPods,
    /// How many more nodes the group's maximum allows.
    pub(super) launchable: u32,
}

pub(super) fn is_label_of_a_type(catalog: &Catalog, key: &str) -> bool {
    catalog.label_keys().contains(key) || LABELS_OF_A_TYPE.iter().any(|own| key.starts_with(own))
}

pub(super) fn is_label_of_a_place(key: &str) -> bool {
    is_zone_label(key) || key.ends_with("/zone-id") || CAPACITY_TYPE_LABELS.contains(&key)
}

/// The labels of a node of one type, in any place.
pub(super) struct TypeLabels<'a> {
    offerings: &'a Offerings,
    index: usize,
    /// Whatever neither the catalogue nor the template rules out may be there.
    is_hopeful: bool,
}

impl Labelled for TypeLabels<'_> {
    fn label(&self, key: &str) -> Option<&Name> {
        let Self { offerings, index, .. } = self;
        let observed = offerings.observed(*index).and_then(|node| node.labels.get(key));
        let listed = || offerings.instance_type(*index).labels.get(key);
        observed.or_else(listed).or_else(|| offerings.base.labels.get(key))
    }

    fn may_gain(&self, key: &str) -> bool {
        let is_unknown =
            || self.label(key).is_none() && !self.offerings.catalog.label_keys().contains(key);
        is_label_of_a_place(key) || (self.is_hopeful && is_unknown())
    }
}

/// An `index` is that of a type in the catalogue.
impl Offerings {
    pub(super) fn instance_type(&self, index: usize) -> &InstanceType {
        &self.catalog.types()[index]
    }

    fn observed(&self, index: usize) -> Option<&NodeTemplate> {
        self.observed.get(&self.instance_type(index).name).map(Arc::as_ref)
    }

    pub(super) fn offering(&self, index: usize, place: usize) -> Offering {
        let Place { zone, capacity_type } = self.places[place].clone();
        Offering { instance_type: self.instance_type(index).name.clone(), zone, capacity_type }
    }

    pub(super) fn price(&self, index: usize, place: usize) -> Price {
        let listed = || self.instance_type(index).price_as(self.places[place].capacity_type);
        self.prices.get(&(index, place)).copied().unwrap_or_else(listed)
    }

    pub(super) fn is_available(&self, index: usize, place: usize) -> bool {
        !self.backed_off.contains_key(&(index, place))
    }

    /// The percentage of its price that an offering counts as dearer, because its like have failed.
    /// A shortage tends to take a whole family, or a whole place.
    pub(super) fn suspicion(&self, index: usize, place: usize) -> i64 {
        let family = |index| self.instance_type(index).name.split('.').next();
        let class = |index| self.instance_type(index).name.chars().next();
        let each = self.suspects.iter().filter(|(_, other)| {
            self.places[*other].capacity_type == self.places[place].capacity_type
        });
        let each = each.map(|&(other, other_place)| {
            let alike = [
                (family(other) == family(index), 20),
                (class(other) == class(index), 10),
                (other_place == place, 10),
            ];
            alike.iter().map(|&(is_alike, percent)| percent * i64::from(is_alike)).sum::<i64>()
        });
        each.sum()
    }

    pub(super) fn reads_type_labels(&self, rules: &NodeRules) -> bool {
        rules.label_keys().any(|key| is_label_of_a_type(&self.catalog, key))
    }

    /// For each of `types`, whether a pod with these rules accepts it.
    pub(super) fn selected_by(&self, rules: &NodeRules, is_hopeful: bool) -> Vec<bool> {
        if !self.reads_type_labels(rules) {
            return self.types.iter().map(|own| own.caveats.is_empty()).collect();
        }
        let accepted = self.catalog.accepted_by(rules);
        let is_selected = |&AllowedType { index, caveats }: &AllowedType| {
            caveats.without(accepted).is_empty()
                && rules.selects_labels(&TypeLabels { offerings: self, index, is_hopeful })
        };
        self.types.iter().map(is_selected).collect()
    }

    pub(super) fn daemons_on(&self, index: usize) -> impl Iterator<Item = &Pod> {
        let labels = TypeLabels { offerings: self, index, is_hopeful: false };
        let daemons = self.daemons.iter().filter(move |(rules, _)| rules.selects_labels(&labels));
        daemons.map(|(_, pod)| &**pod)
    }

    /// A real node corrects the catalogue. What neither gives, such as disk space, is the group's.
    pub(super) fn allocatable(&self, index: usize, resource: &str) -> Amount {
        let observed = self.observed(index).map(|node| node.allocatable.get(resource));
        let listed = self.instance_type(index).allocatable.get(resource);
        let mut amounts = observed.into_iter().chain([listed, self.base.allocatable.get(resource)]);
        amounts.find(|&amount| amount > 0).unwrap_or(0)
    }

    pub(super) fn max_pods(&self, index: usize) -> u32 {
        self.observed(index).map_or(self.instance_type(index).max_pods, |node| node.max_pods)
    }

    pub(super) fn volume_limit(&self, index: usize, driver: &Name) -> Option<u32> {
        let observed = self.observed(index).and_then(|node| *node.drivers.get(driver)?);
        let listed = self.instance_type(index).volume_limits.get(driver).copied();
        observed.or(listed).or_else(|| *self.base.drivers.get(driver)?)
    }

    pub(super) fn has_accelerators(&self, index: usize) -> bool {
        self.instance_type(index).allocatable.others().any(|(name, _)| is_accelerator(name))
    }

    /// For each of `types`, the thousandths of its price that later pods will not make good.
    pub(super) fn price_shares(&self, weight: i64) -> Vec<i64> {
        let prices = self.types.iter().map(|own| self.instance_type(own.index).price);
        let types = self.free.iter().copied().zip(prices);
        self.usual_pods.price_shares(&Vec::from_iter(types), weight, self.launchable)
    }

    /// The index of the type that would be launched for a pod of this size, by its price alone.
    pub(super) fn likely_type(
        &self,
        pod: &Size,
        is_allowed: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let types = self.types.iter().zip(&*self.free).zip(self.price_shares(pod.weight()));
        let fitting = types.filter(|((own, free), _)| {
            free.may_hold(pod)
                && (free.accelerators() > 0) == (pod.accelerators() > 0)
                && is_allowed(own.index)
        });
        let costs = fitting.map(|((own, _), share)| {
            (i128::from(self.instance_type(own.index).price.0) * i128::from(share), own.index)
        });
        costs.min().map(|(_, index)| index)
    }

    /// The percentage that the usual jobs would save on the `other` type. It can be negative.
    pub(super) fn saving_percent(&self, index: usize, other: usize) -> i64 {
        let [own, other] = [index, other]
            .map(|at| self.usual_pods.worth(&self.free_size(at), self.instance_type(at).price));
        // No usual job fits a type that is worth nothing, so none can keep it running.
        (own * 100)
            .checked_div(other)
            .filter(|_| own > 0)
            .map_or(0, |percent| 100 - percent.min(200) as i64)
    }

    /// The CPU, memory, accelerators and pod slots that the daemons leave.
    pub(super) fn free_size(&self, index: usize) -> Size {
        let mut free = Resources::default();
        for (resource, _) in self.instance_type(index).allocatable.iter() {
            free.set(resource, self.allocatable(index, resource));
        }
        let mut pods = self.max_pods(index);
        for pod in self.daemons_on(index) {
            free -= &pod.shape.requests;
            pods = pods.saturating_sub(1);
        }
        Size::new(&free, pods, 0)
    }

    /// What a node of the offering will be. A type that the catalogue lacks has no resources.
    pub(super) fn template(&self, offering: &Offering) -> NodeTemplate {
        let mut template = self.base.clone();
        template.labels.set(INSTANCE_TYPE_LABEL, offering.instance_type.clone());
        if let Some(index) = self.catalog.index_of(&offering.instance_type) {
            self.add_type(&mut template, index);
        }
        template.labels.set(CAPACITY_TYPE_LABEL, offering.capacity_type.code());
        if let Some(zone) = &offering.zone {
            template = in_zone(template, zone);
        } else {
            let keys = template.labels.iter().map(|(key, _)| key.clone());
            for key in Vec::from_iter(keys.filter(|key| is_zone_label(key))) {
                template.labels.remove(&key);
            }
        }
        let daemons =
            self.daemons.iter().filter(|(rules, _)| rules.selects_labels(&template.labels));
        template.daemons = daemons.map(|(_, pod)| pod.clone()).collect();
        template
    }

    fn add_type(&self, template: &mut NodeTemplate, index: usize) {
        let listed = self.instance_type(index);
        let observed = self.observed(index);
        let labels = observed.into_iter().flat_map(|node| node.labels.iter());
        for (key, value) in listed.labels.iter().chain(labels) {
            template.labels.set(key.clone(), value.clone());
        }
        let amounts = observed.into_iter().flat_map(|node| node.allocatable.iter());
        for (resource, _) in listed.allocatable.iter().chain(amounts) {
            template.allocatable.set(resource, self.allocatable(index, resource));
        }
        template.max_pods = self.max_pods(index);
        for driver in self.drivers.iter().chain(self.base.drivers.keys()) {
            if let Some(limit) = self.volume_limit(index, driver) {
                template.drivers.insert(driver.clone(), Some(limit));
            }
        }
    }
}

/// What the group's nodes share with `template`, whatever their type.
pub fn common_part(catalog: &Catalog, mut template: NodeTemplate) -> NodeTemplate {
    // A zone label stays, so that `in_zone` knows its key.
    let is_common = |key: &str| {
        !is_label_of_a_type(catalog, key) && (is_zone_label(key) || !is_label_of_a_place(key))
    };
    let labels = template.labels.iter().filter(|(key, _)| is_common(key));
    template.labels = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
    let mut others = Resources::default();
    for (name, amount) in template.allocatable.others().filter(|(name, _)| !is_accelerator(name)) {
        others.set(name, amount);
    }
    template.allocatable = others;
    template
}
