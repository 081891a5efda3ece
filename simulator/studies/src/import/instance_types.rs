//! Keeps a pool's mix of instance types, and gives each type a price.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ebbtide_engine::Policy;
use ebbtide_engine::model::{
    ARCH_LABEL, CapacityType, Catalog, GPU, InstanceType, Name, Node, Offering, Price, Resources,
};
use ebbtide_formats::catalog::{BUILT_IN_PRICES, built_in};

use crate::import::evidence::Evidence;
use crate::import::pools::Pool;

/// In millionths an hour, what a core, a GiB and a GPU cost on AWS's general types.
const USUAL_PRICES: [i128; 3] = [33_000, 4_000, 800_000];

/// The catalogue that the scenario uses.
pub(crate) struct Types {
    pub catalog: Arc<Catalog>,
    /// Whether the scenario needs it as a file.
    pub is_own: bool,
}

fn estimated(name: &Name, node: &Node) -> InstanceType {
    let mut own = InstanceType::default();
    own.name = name.clone();
    own.allocatable = node.allocatable.clone();
    own.max_pods = node.max_pods;
    own.labels.set(ARCH_LABEL, node.labels.get(ARCH_LABEL).map_or("amd64", |own| own));
    let [core, gib, gpu] = USUAL_PRICES;
    let price = node.allocatable.cpu * core / 1000
        + (node.allocatable.memory >> 20) * gib / 1024
        + node.allocatable.get(GPU) * gpu;
    own.price = Price(price.clamp(1, 1_000_000_000) as u64);
    own
}

fn allows_spot(pool: &Pool) -> bool {
    let mut packings = pool.groups.iter().filter_map(|group| group.packing());
    packings.any(|own| {
        own.capacity_types_under(&own.requirements_with(&[])).contains(&CapacityType::Spot)
    })
}

/// A group that the import makes up chooses among the types of its nodes, if they differ or are spot.
pub(crate) fn keep_mixes(evidence: &mut Evidence, pools: &mut [Pool]) -> Types {
    let of_configs = evidence.configs.iter().map(|(_, config)| config);
    let stated = of_configs.rev().find(|config| !config.catalog_types.types().is_empty());
    let mut is_own = evidence.catalog.is_some()
        || stated
            .is_some_and(|config| config.catalog.is_some() || config.catalog_types != built_in());
    let of_config = stated.map(|config| config.catalog_types.clone());
    let listed = evidence.catalog.clone().or(of_config).unwrap_or_else(built_in);
    let mut types =
        BTreeMap::from_iter(listed.types().iter().map(|own| (own.name.clone(), own.clone())));
    let has_list_prices = !is_own;
    for pool in pools.iter_mut() {
        let nodes = pool.nodes.iter().map(|&at| &evidence.nodes[at].node);
        let nodes =
            nodes.filter(|node| node.allocatable.cpu > 0 && node.allocatable.memory >= 1 << 20);
        let seen =
            Vec::from_iter(nodes.filter_map(|node| Some((Offering::of(&node.labels)?, node))));
        let names = BTreeSet::from_iter(seen.iter().map(|(own, _)| own.instance_type.clone()));
        let capacity_types = BTreeSet::from_iter(seen.iter().map(|(own, _)| own.capacity_type));
        let has_spot = capacity_types.contains(&CapacityType::Spot);
        if let Some(Policy::Packing(packing)) = pool.groups.first_mut().map(|own| &mut own.policy)
            && evidence.configs.is_empty()
            && !packing.has_instance_types()
            && (names.len() > 1 || has_spot)
        {
            packing.instance_types = names.into_iter().collect();
            packing.capacity_types = capacity_types.into_iter().filter(|_| has_spot).collect();
        }
        if !pool.has_instance_types() {
            evidence.remarks.leave_out(
                "the price and risk of spot nodes; see `spot` and `disruptions`",
                pool.nodes
                    .iter()
                    .filter(|&&at| {
                        CapacityType::of(&evidence.nodes[at].node.labels) == CapacityType::Spot
                    })
                    .count(),
            );
            continue;
        }
        if has_list_prices {
            evidence.remarks.guess(format_args!(
                "instance types have {BUILT_IN_PRICES}; `ebbtide catalog` writes current ones"
            ));
        }
        evidence.remarks.leave_out(
            "reclaims of spot nodes; see `reclaim_rate`",
            usize::from(has_spot || allows_spot(pool)),
        );
        // The least that any node of a type has is what a plan can count on.
        let mut corrected = BTreeSet::new();
        for (Offering { instance_type: name, .. }, node) in seen {
            let own = types.entry(name.clone()).or_insert_with(|| {
                evidence.remarks.guess("the price of a type that the catalogue lacks is estimated from its size; correct it in catalog.csv");
                is_own = true;
                estimated(&name, node)
            });
            let size = |own: &Resources| (own.cpu, own.memory);
            let is_first = corrected.insert(name);
            if size(&node.allocatable) != size(&own.allocatable)
                && (is_first || size(&node.allocatable) < size(&own.allocatable))
            {
                own.allocatable.cpu = node.allocatable.cpu;
                own.allocatable.memory = node.allocatable.memory;
                is_own = true;
            }
        }
    }
    Types { catalog: Arc::new(Vec::from_iter(types.into_values()).into()), is_own }
}
