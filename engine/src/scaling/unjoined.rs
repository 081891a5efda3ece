//! Machines that have no Node after `node_join_timeout`. They may be at work in another cluster, if
//! the kubeconfig or the group's name is wrong, so only our own launches are ever terminated.

use alloc::vec::Vec;

use super::scan::{Scan, names};
use crate::model::Name;
use crate::{Engine, GroupConfig, Instant, Reason};

/// Up to this many machines without a Node are taken for bad luck, not for one common cause.
pub(super) const A_FEW: usize = 3;

/// A group's machines that have no Node after `node_join_timeout`, and are left running.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnjoinedMachines {
    /// Of the node group.
    pub name: Name,
    /// Ebbtide is not known to have launched them.
    pub foreign: u32,
    pub failed_and_kept: u32,
}

impl Engine {
    /// In the config's order.
    pub fn unjoined_machines(&self, now: Instant) -> Vec<UnjoinedMachines> {
        let groups = self.memory.config.groups.iter().enumerate();
        let counts = groups.map(|(position, config)| {
            let late = LateMachines::of(self, config, now);
            // Thresholds terminate none.
            let is_kept =
                config.packing().is_none() || late.reason_to_keep(self, position).is_some();
            UnjoinedMachines {
                name: config.name.clone(),
                foreign: late.foreign.len() as u32,
                failed_and_kept: if is_kept { late.failed.len() as u32 } else { 0 },
            }
        });
        counts.collect()
    }
}

/// Each with when its time ran out, in that order.
#[derive(Default)]
pub(super) struct LateMachines {
    /// Ebbtide launched these for this cluster.
    pub failed: Vec<(Instant, Name)>,
    pub foreign: Vec<(Instant, Name)>,
}

impl LateMachines {
    pub(super) fn of(engine: &Engine, config: &GroupConfig, now: Instant) -> Self {
        let Some(cloud) = engine.memory.clouds.get(&config.cloud_group) else {
            return Self::default();
        };
        let due = cloud.unjoined_since.iter().map(|(id, since)| (*since + config.join_timeout, id));
        let late = due.filter(|(due, id)| *due <= now && engine.groups.node_of(id).is_none());
        let mut late = Vec::from_iter(late.map(|(due, id)| (due, id.clone())));
        late.sort();
        let (failed, foreign) =
            late.into_iter().partition(|(_, id)| cloud.reported.own_launches.contains(id));
        Self { failed, foreign }
    }

    /// Whether some launch has failed, and no node has joined since.
    pub(super) fn are_the_latest(&self, engine: &Engine, position: usize) -> bool {
        let newest = names(&engine.groups.indexes[position].all).next_back();
        let born = newest.and_then(|name| engine.memory.records.get(name)).map(|own| own.born);
        self.failed.first().is_some_and(|(due, _)| born <= Some(*due))
    }

    /// Why the failed launches are kept: it looks as if the fault is not in the machines.
    pub(super) fn reason_to_keep(&self, engine: &Engine, position: usize) -> Option<Reason> {
        self.failed.first()?;
        let cloud_group = &engine.memory.config.groups[position].cloud_group;
        let nodes = engine.groups.joined(cloud_group);
        let unjoined = self.failed.len() + self.foreign.len();
        let is_wrong_cluster = nodes == 0 && !self.foreign.is_empty();
        let most_failed =
            unjoined > A_FEW.max(nodes as usize) && self.are_the_latest(engine, position);
        (is_wrong_cluster || most_failed).then_some(Reason::MostLaunchesFailed {
            kept: self.failed.len() as u32,
            unjoined: unjoined as u32,
            nodes,
        })
    }
}

impl Scan<'_> {
    /// Says so once, and again when their number has changed.
    pub(super) fn report_foreign_machines(&mut self) {
        let foreign = LateMachines::of(self.engine, self.config, self.now.instant).foreign;
        let machines = foreign.len() as u32;
        let reported = core::mem::replace(&mut self.memory_mut().foreign_machines, machines);
        if let Some((_, first)) = foreign.first().filter(|_| machines != reported) {
            self.note(None, Reason::ForeignMachines { machine: first.clone(), machines });
        }
    }
}
