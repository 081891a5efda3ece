//! A NodeClaim in the making: its pods' requests, and the offerings that can still hold them.

use std::collections::{BTreeMap, BTreeSet};

use ebbtide_engine::NodeId;
use ebbtide_engine::model::{Labelled, Name, Pod, Price, Shape, Shared};

use crate::baselines::pool::{Load, OfferingSet, Pool, indexes};

/// An instance type, by its index in the pool, with those of its offerings that are allowed.
#[derive(Clone, Copy)]
pub(super) struct TypeOption {
    pub index: usize,
    pub offerings: OfferingSet,
}

impl TypeOption {
    pub(super) fn prices<'p>(self, pool: &'p Pool<'_>) -> impl Iterator<Item = Price> + 'p {
        indexes(self.offerings).map(move |at| pool.types[self.index].prices[at])
    }

    /// Only the offerings in `set`; `None` if it has none of them.
    pub(super) fn within(self, set: OfferingSet) -> Option<Self> {
        Some(Self { offerings: self.offerings & set, ..self }).filter(|own| own.offerings != 0)
    }

    /// The most that a launch can cost: the dearest spot offering, or without one the dearest of all.
    pub(super) fn worst_price(self, pool: &Pool<'_>) -> Price {
        self.within(pool.spot).unwrap_or(self).prices(pool).max().unwrap_or_default()
    }
}

pub(super) struct Claim {
    pub pool: usize,
    /// With the daemons.
    pub load: Load,
    /// Without them.
    pub pods: u32,
    pub options: Vec<TypeOption>,
    /// Its node in the snapshot, where its pods' ports, volumes and topology need one.
    pub node: Option<NodeId>,
    /// The last shape that found it full. A claim only ever gets fuller.
    pub refused: Option<Shared<Shape>>,
}

impl Claim {
    /// The options that suit the pod and would hold it too.
    pub(super) fn options_with(&self, pool: &Pool<'_>, pod: &Pod) -> Vec<TypeOption> {
        let mut load = self.load.clone();
        load.add(pod);
        let compatible = pool.compatible(pod);
        let holding =
            self.options.iter().filter(|own| pool.types[own.index].allocatable.holds(&load));
        holding.filter_map(|own| own.within(compatible[own.index])).collect()
    }

    pub(super) fn add(&mut self, pod: &Pod, options: Vec<TypeOption>) {
        self.load.add(pod);
        self.pods += 1;
        self.options = options;
    }
}

/// Whether there are any options, and they span as many values of each label as `minValues` asks.
pub(super) fn are_enough(
    options: &[TypeOption],
    pool: &Pool<'_>,
    min_values: &BTreeMap<Name, u32>,
) -> bool {
    !options.is_empty()
        && min_values.iter().all(|(key, least)| {
            let nodes = options.iter().flat_map(|own| {
                indexes(own.offerings).map(|offering| &pool.types[own.index].nodes[offering])
            });
            let mut values = BTreeSet::new();
            nodes.filter_map(|node| node.label(key)).any(|value| {
                values.insert(value);
                values.len() >= *least as usize
            })
        })
}
