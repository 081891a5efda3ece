//! The instance types that groups choose among.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{
    ARCH_LABEL, CPU, CapacityType, INSTANCE_TYPE_LABEL, Labels, MEMORY, Name, NodeRules, Operator,
    Price, Requirement, Resources,
};

/// What spot is taken to save where its price is not known.
pub const DEFAULT_SPOT_DISCOUNT_PERCENT: u64 = 60;

/// The endings of the labels by which Arm, burstable or metal types can be asked for. That all
/// types of some generation or size of memory are such types is chance.
const KEYS_THAT_NAME_A_KIND: [&str; 6] =
    ["/arch", "/instance-type", "-family", "-category", "-size", "-cpu-manufacturer"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InstanceType {
    pub name: Name,
    pub price: Price,
    pub spot_price: Option<Price>,
    pub allocatable: Resources,
    pub max_pods: u32,
    /// They include [`INSTANCE_TYPE_LABEL`].
    pub labels: Labels,
    /// By CSI driver.
    pub volume_limits: BTreeMap<Name, u32>,
}

impl InstanceType {
    pub fn price_as(&self, capacity_type: CapacityType) -> Price {
        let discounted = || Price(self.price.0 * (100 - DEFAULT_SPOT_DISCOUNT_PERCENT) / 100);
        match capacity_type {
            CapacityType::OnDemand => self.price,
            CapacityType::Spot => self.spot_price.unwrap_or_else(discounted),
        }
    }

    /// The machine's own resources, which a NodePool's limits count. Without labels that give
    /// them, they are taken to be what is allocatable.
    pub fn capacity(&self) -> Resources {
        let mut capacity = self.allocatable.clone();
        for (resource, key, unit) in [
            (CPU, "karpenter.k8s.aws/instance-cpu", 1000),
            (MEMORY, "karpenter.k8s.aws/instance-memory", 1 << 20),
        ] {
            if let Some(amount) = self.labels.get(key).and_then(|own| own.parse::<u32>().ok()) {
                capacity.set(resource, i128::from(amount) * unit);
            }
        }
        capacity
    }

    fn caveats(&self) -> Caveats {
        let is_arm = self.labels.get(ARCH_LABEL).is_some_and(|arch| arch.starts_with("arm"));
        let is_burstable = matches!(self.name.as_bytes(), [b't', b'0'..=b'9', ..]);
        let is_metal = self.name.contains(".metal");
        Caveats(u8::from(is_arm) | u8::from(is_burstable) << 1 | u8::from(is_metal) << 2)
    }
}

/// Which of Arm, burstable and metal a type is. Most pods fail, crawl or wait long on such a type,
/// so it is launched only on request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caveats(u8);

impl Caveats {
    const ARM: u8 = 1;

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn without(self, accepted: Self) -> Self {
        Self(self.0 & !accepted.0)
    }

    /// A name or a label value asks for whatever all the types that it stands for have in common.
    fn accept_common<'a>(&mut self, types: impl Iterator<Item = &'a InstanceType>) {
        self.0 |= types.map(|own| own.caveats().0).reduce(|a, b| a & b).unwrap_or(0);
    }
}

/// A type that a group may launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllowedType {
    /// In [`Catalog::types`].
    pub index: usize,
    /// The type is launched only for pods that ask for these.
    pub caveats: Caveats,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<InstanceType>", into = "Vec<InstanceType>")]
pub struct Catalog {
    /// Sorted by name.
    types: Vec<InstanceType>,
    label_keys: BTreeSet<Name>,
    drivers: BTreeSet<Name>,
}

impl From<Vec<InstanceType>> for Catalog {
    fn from(mut types: Vec<InstanceType>) -> Self {
        types.sort_by(|a, b| a.name.cmp(&b.name));
        for own in &mut types {
            own.labels.set(INSTANCE_TYPE_LABEL, own.name.clone());
        }
        let keys = types.iter().flat_map(|own| own.labels.iter().map(|(key, _)| key.clone()));
        let drivers = types.iter().flat_map(|own| own.volume_limits.keys().cloned());
        Self { label_keys: keys.collect(), drivers: drivers.collect(), types }
    }
}

impl From<Catalog> for Vec<InstanceType> {
    fn from(catalog: Catalog) -> Self {
        catalog.types
    }
}

impl Catalog {
    pub fn types(&self) -> &[InstanceType] {
        &self.types
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.types.binary_search_by(|own| (*own.name).cmp(name)).ok()
    }

    pub fn get(&self, name: &str) -> Option<&InstanceType> {
        self.index_of(name).map(|index| &self.types[index])
    }

    /// The keys of the labels that any of its types has.
    pub fn label_keys(&self) -> &BTreeSet<Name> {
        &self.label_keys
    }

    /// The CSI drivers for which any of its types has a limit.
    pub fn drivers(&self) -> &BTreeSet<Name> {
        &self.drivers
    }

    pub fn matching<'a>(&'a self, pattern: &'a str) -> impl Iterator<Item = &'a InstanceType> {
        self.types.iter().filter(move |own| matches_glob(pattern, &own.name))
    }

    /// The types that match one of the `patterns`, if there are any, and all the requirements.
    /// Requirements on other labels than the catalogue's are passed over.
    pub fn allowed(&self, patterns: &[Name], requirements: &[Requirement]) -> Vec<AllowedType> {
        let requirements = requirements.iter().filter(|own| self.label_keys.contains(&own.key));
        let mut accepted = Caveats::default();
        let mut is_named = alloc::vec![patterns.is_empty(); self.types.len()];
        for pattern in patterns {
            let mut asked = Caveats::default();
            asked.accept_common(self.matching(pattern));
            // `c8*` names a generation, even if this catalogue has it only on Arm.
            let family = pattern.split('.').next().unwrap_or_default();
            let names_arm = !family.contains('*') || family.contains('g');
            accepted.0 |= if names_arm { asked.0 } else { asked.0 & !Caveats::ARM };
            for (own, is_named) in self.types.iter().zip(&mut is_named) {
                *is_named |= matches_glob(pattern, &own.name);
            }
        }
        self.accept_listed(&mut accepted, requirements.clone());
        let allowed = self.types.iter().enumerate().filter(|(index, own)| {
            is_named[*index]
                && requirements.clone().all(|wanted| wanted.accepts(own.labels.get(&wanted.key)))
        });
        // A config that leaves nothing but Arm types asks for Arm.
        accepted.accept_common(allowed.clone().map(|(_, own)| own));
        let with_caveats = |(index, own): (usize, &InstanceType)| AllowedType {
            index,
            caveats: own.caveats().without(accepted),
        };
        allowed.map(with_caveats).collect()
    }

    /// What a pod asks for by its node selector and its required node affinity.
    pub fn accepted_by(&self, rules: &NodeRules) -> Caveats {
        let mut accepted = Caveats::default();
        for (key, value) in rules.selector.iter() {
            self.accept_label(&mut accepted, key, value);
        }
        let terms = rules.required.iter().flatten();
        self.accept_listed(&mut accepted, terms.flat_map(|term| &term.labels.0));
        accepted
    }

    fn accept_listed<'a>(
        &self,
        accepted: &mut Caveats,
        all: impl Iterator<Item = &'a Requirement>,
    ) {
        for requirement in all.filter(|own| own.operator == Operator::In) {
            for value in &requirement.values {
                self.accept_label(accepted, &requirement.key, value);
            }
        }
    }

    fn accept_label(&self, accepted: &mut Caveats, key: &Name, value: &Name) {
        let names_a_kind = KEYS_THAT_NAME_A_KIND.iter().any(|end| key.ends_with(end));
        if names_a_kind && self.label_keys.contains(key) {
            let labelled = self.types.iter().filter(|own| own.labels.get(key) == Some(value));
            accepted.accept_common(labelled);
        }
    }
}

/// A `*` in the pattern stands for any text.
pub fn matches_glob(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let Some(inner) = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(last)) else {
        return false;
    };
    middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}
