//! The numbers that Escalator's dashboards show.

use alloc::vec::Vec;

use super::demand::demand;
use super::pending::Excluded;
use super::scan::names;
use crate::model::{Amount, Name, Resources};
use crate::{Engine, Instant};

/// Working these out walks a group's open nodes and pending pods, so they are for a scrape.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupFigures {
    pub name: Name,
    pub demand: Resources,
    /// Of the untainted nodes.
    pub capacity: Resources,
    /// The requests of pending pods.
    pub largest_pending: Largest,
    /// The room on untainted nodes.
    pub largest_available: Largest,
    pub healthy: bool,
    /// While a cool-down lasts, when it began.
    pub cooling_since: Option<Instant>,
    /// The change in nodes that the last scan wanted, before limits; in a cool-down, those bought.
    pub delta: i64,
}

/// The entry with the most CPU, and the one with the most memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Largest {
    pub by_cpu: Resources,
    pub by_memory: Resources,
}

impl Largest {
    fn of(all: impl Iterator<Item = Resources> + Clone) -> Self {
        let most = |key: fn(&Resources) -> Amount| all.clone().max_by_key(key).unwrap_or_default();
        Self { by_cpu: most(|each| each.cpu), by_memory: most(|each| each.memory) }
    }
}

pub(crate) fn figures(engine: &Engine, now: Instant) -> Vec<GroupFigures> {
    let groups = engine.memory.config.groups.iter().zip(&engine.groups.indexes);
    let figures = groups.enumerate().map(|(position, (config, index))| {
        let memory = engine.memory.groups.get(&config.name);
        let pending = index.pending.iter().filter_map(|uid| engine.cluster.pod(uid));
        let open = names(&index.open).filter_map(|name| engine.cluster.node(name));
        let room: Vec<Resources> = open
            .map(|view| {
                let mut room = view.node().allocatable.clone();
                room -= view.requested();
                room.raise_to(&Resources::default());
                room
            })
            .collect();
        let last_purchase = memory.and_then(|memory| memory.last_purchase);
        GroupFigures {
            name: config.name.clone(),
            demand: demand(engine, config, index, &Excluded::of(engine, position, now)),
            capacity: index.capacity.clone(),
            largest_pending: Largest::of(pending.map(|pod| pod.shape.requests.clone())),
            largest_available: Largest::of(room.into_iter()),
            healthy: memory.is_none_or(|memory| !memory.sick),
            cooling_since: last_purchase.filter(|&since| now - since < config.cool_down()),
            delta: memory.map_or(0, |memory| memory.delta),
        }
    });
    figures.collect()
}
