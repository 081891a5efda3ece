//! Each group's nodes by phase, and its capacity and demand, kept up to date by every event.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::engine::Memory;
use crate::model::{Name, Node, NoticeKind, Pod, Resources, Uid};
use crate::record::{NodeRecord, Phase};
use crate::{Cluster, Config, GroupConfig, WallTime};

/// Nodes from oldest to newest, then by name.
pub(super) type ByAge = BTreeSet<(WallTime, Name)>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Groups {
    config: Arc<Config>,
    /// In the order of `config.groups`.
    pub(super) indexes: Vec<GroupIndex>,
    /// Of any group or none.
    pub doomed: BTreeSet<Name>,
    /// Kept only while a group packs.
    pub rooms: Option<super::packing::Rooms>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GroupIndex {
    /// Every node that is not being removed. The next six sets divide it.
    pub all: ByAge,
    pub open: ByAge,
    pub closed: ByAge,
    pub forced: ByAge,
    pub cordoned: ByAge,
    pub draining: ByAge,
    pub doomed: ByAge,
    pub removing: ByAge,
    pub unready: ByAge,
    /// Nodes whose cloud group no longer counts them.
    released: ByAge,
    /// Of the open nodes.
    pub capacity: Resources,
    pub demand: Resources,
    pub pods: u32,
    /// The pods that want a node.
    pub pending: BTreeSet<Uid>,
    /// Kept only under `exclude_tainted_node_pods`.
    pub demand_by_node: BTreeMap<Name, Resources>,
}

impl Groups {
    pub(crate) fn build(memory: &Memory, cluster: &Cluster) -> Self {
        let indexes = memory.config.groups.iter().map(|_| GroupIndex::default()).collect();
        let mut groups = Self {
            config: memory.config.clone(),
            indexes,
            doomed: BTreeSet::new(),
            rooms: super::packing::Rooms::build(&memory.config, cluster),
        };
        for (name, record) in memory.records.sorted() {
            if let Some(view) = cluster.node(name) {
                groups.count_node(view.node(), record, 1);
            }
        }
        for pod in cluster.pods() {
            groups.replace_pod(None, Some(pod));
        }
        groups
    }

    /// Counts a node in (`sign` 1) or out (-1).
    pub(crate) fn count_node(&mut self, node: &Node, record: &NodeRecord, sign: i32) {
        if record.doom.is_some() {
            count_in(&mut self.doomed, &node.name, sign);
        }
        for (config, index) in self.config.groups.iter().zip(&mut self.indexes) {
            if config.has_node(node) {
                index.count_node(node, record, record.phase(node, config.dry_mode), sign);
            }
        }
    }

    pub(crate) fn replace_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let same_groups = old.zip(new).filter(|(old, new)| is_claimed_the_same(old, new));
        if same_groups
            .is_some_and(|(old, new)| (&old.node, old.terminating) == (&new.node, new.terminating))
        {
            return;
        }
        for (config, index) in self.config.groups.iter().zip(&mut self.indexes) {
            let old = old.filter(|pod| config.has_pod(pod));
            let new =
                new.filter(
                    |pod| if same_groups.is_some() { old.is_some() } else { config.has_pod(pod) },
                );
            old.into_iter().for_each(|pod| index.count_pod(config, pod, -1));
            new.into_iter().for_each(|pod| index.count_pod(config, pod, 1));
        }
    }

    /// The nodes of every group that buys from `cloud_group`.
    pub(super) fn joined(&self, cloud_group: &Name) -> u32 {
        let groups = self.config.groups.iter().zip(&self.indexes);
        groups.filter(|(g, _)| g.cloud_group == *cloud_group).map(|(_, i)| i.machines()).sum()
    }
}

fn is_claimed_the_same(old: &Pod, new: &Pod) -> bool {
    old.shape == new.shape
        && old.is_finished() == new.is_finished()
        && old.owner.as_ref().map(|o| o.kind) == new.owner.as_ref().map(|o| o.kind)
}

pub(super) fn size<T>(set: &BTreeSet<T>) -> u32 {
    u32::try_from(set.len()).unwrap_or(u32::MAX)
}

fn count_in<T: Ord + Clone>(set: &mut BTreeSet<T>, item: &T, sign: i32) {
    if sign > 0 {
        set.insert(item.clone());
    } else {
        set.remove(item);
    }
}

impl GroupIndex {
    fn count_node(&mut self, node: &Node, record: &NodeRecord, phase: Phase, sign: i32) {
        let key = (record.created, node.name.clone());
        let class = match phase {
            Phase::Open => &mut self.open,
            Phase::Closed => &mut self.closed,
            Phase::Forced => &mut self.forced,
            Phase::Cordoned => &mut self.cordoned,
            Phase::Draining => &mut self.draining,
            Phase::Doomed => &mut self.doomed,
            Phase::Removing => return count_in(&mut self.removing, &key, sign),
        };
        count_in(class, &key, sign);
        count_in(&mut self.all, &key, sign);
        if record.doom.as_ref().is_some_and(|doom| doom.kind == NoticeKind::Termination) {
            count_in(&mut self.released, &key, sign);
        }
        if phase == Phase::Open {
            self.capacity.add_times(&node.allocatable, sign);
        }
        if !node.ready && phase != Phase::Cordoned {
            count_in(&mut self.unready, &key, sign);
        }
    }

    fn count_pod(&mut self, config: &GroupConfig, pod: &Pod, sign: i32) {
        self.demand.add_times(&pod.shape.requests, sign);
        self.pods = self.pods.saturating_add_signed(sign);
        if pod.wants_node() {
            count_in(&mut self.pending, &pod.uid, sign);
        }
        if config.thresholds().exclude_tainted_node_pods
            && let Some(node) = &pod.node
        {
            let demand = self.demand_by_node.entry(node.clone()).or_default();
            demand.add_times(&pod.shape.requests, sign);
            if *demand == Resources::default() {
                self.demand_by_node.remove(node);
            }
        }
    }

    /// The nodes that fill a place in the cloud group's size.
    pub(super) fn machines(&self) -> u32 {
        size(&self.all) - size(&self.released)
    }

    /// Whether [`Self::counted_demand`] includes this pod.
    pub(super) fn counts(&self, config: &GroupConfig, pod: &Pod) -> bool {
        let is_excluded = |node: &Name| self.shut_nodes().any(|name| name == node);
        config.has_pod(pod)
            && !(config.thresholds().exclude_tainted_node_pods
                && pod.node.as_ref().is_some_and(is_excluded))
    }

    /// Pods on draining and doomed nodes need a new place, so they are never excluded.
    fn shut_nodes(&self) -> impl Iterator<Item = &Name> {
        [&self.closed, &self.forced, &self.cordoned, &self.removing]
            .into_iter()
            .flatten()
            .map(|(_, name)| name)
    }

    /// Of the pods that are there.
    pub(super) fn counted_demand(&self) -> Resources {
        let mut demand = self.demand.clone();
        if !self.demand_by_node.is_empty() {
            for name in self.shut_nodes() {
                if let Some(on_node) = self.demand_by_node.get(name) {
                    demand -= on_node;
                }
            }
        }
        demand
    }
}
