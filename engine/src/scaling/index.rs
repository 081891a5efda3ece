//! Each group's nodes by phase, and its capacity and demand, kept up to date by every event.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::engine::Memory;
use crate::lookup::Lookup;
use crate::membership::Membership;
use crate::model::{Name, Node, Pod, Resources, Uid};
use crate::record::{Doom, NodeRecord, Phase};
use crate::{Cluster, Config, GroupConfig, NodeView, WallTime};

/// Nodes from oldest to newest, then by name.
pub(super) type ByAge = BTreeSet<(WallTime, Name)>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Groups {
    config: Arc<Config>,
    pub membership: Membership,
    nodes_by_provider_id: Lookup<Name, Name>,
    /// The pending pods that have a nominated node.
    pub(super) nominated: BTreeSet<Uid>,
    /// The Terminating pods, by when their grace period ends.
    pub(super) terminating: BTreeSet<(WallTime, Uid)>,
    /// In the order of `config.groups`.
    pub(super) indexes: Vec<GroupIndex>,
    /// Of any group or none.
    pub doomed: BTreeSet<Name>,
    /// Kept only while a group packs.
    pub rooms: Option<super::packing::Rooms>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct GroupIndex {
    /// Every node that is not being removed. The next eight sets divide it.
    pub all: ByAge,
    pub open: ByAge,
    /// Untainted, but NotReady for too long to be capacity. Only thresholds have these.
    pub down: ByAge,
    /// Untainted, but still waiting for a device. Only thresholds have these.
    pub starting: ByAge,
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
    /// Whether it counts a pod that runs on a node without its label, or on one that is not known.
    /// Of the groups with one label, the first does.
    counts_any_node: bool,
    /// The nodes for whose pods the opposite holds: another's if it does, its own if it does not.
    excepted_nodes: BTreeSet<Name>,
}

impl Groups {
    pub(crate) fn build(memory: &Memory, cluster: &Cluster) -> Self {
        let membership = Membership::new(&memory.config, &memory.machines);
        let indexes = (0..memory.config.groups.len()).map(|position| GroupIndex {
            counts_any_node: membership.with_same_label(position)[0] == position,
            ..GroupIndex::default()
        });
        let mut groups = Self {
            config: memory.config.clone(),
            indexes: indexes.collect(),
            membership,
            rooms: super::packing::Rooms::build(&memory.config, cluster),
            ..Self::default()
        };
        for (name, record) in memory.records.sorted() {
            let Some(view) = cluster.node(name) else { continue };
            groups.count_node(view.node(), record, 1);
            for position in 0..groups.indexes.len() {
                if groups.is_excepted(position, view.node(), record) {
                    groups.indexes[position].excepted_nodes.insert(name.clone());
                }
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
        if sign < 0 {
            self.nodes_by_provider_id.remove(&node.provider_id);
        } else if !node.provider_id.is_empty() {
            self.nodes_by_provider_id.insert(node.provider_id.clone(), node.name.clone());
        }
        for (position, config) in self.membership.groups_of(node, record) {
            self.indexes[position].count_node(config, node, record, sign);
        }
    }

    pub(crate) fn node_of(&self, provider_id: &Name) -> Option<&Name> {
        self.nodes_by_provider_id.get(provider_id)
    }

    fn is_excepted(&self, position: usize, node: &Node, record: &NodeRecord) -> bool {
        self.config.groups[position].has_label_of(node)
            && self.membership.has_node(position, node, record)
                != self.indexes[position].counts_any_node
    }

    /// Moves the demand of a node's pods, if the node has changed its group. It has no `record`
    /// when it is about to go.
    pub(crate) fn assign_residents(
        &mut self,
        cluster: &Cluster,
        view: &NodeView,
        record: Option<&NodeRecord>,
    ) {
        let node = view.node();
        for position in 0..self.indexes.len() {
            let is_excepted = record.is_some_and(|record| self.is_excepted(position, node, record));
            let (config, index) = (&self.config.groups[position], &mut self.indexes[position]);
            if is_excepted == index.excepted_nodes.contains(&node.name) {
                continue;
            }
            let residents = view.residents().filter_map(|uid| cluster.pod(uid));
            let pods = Vec::from_iter(residents.filter(|pod| config.has_pod(pod)));
            for pod in &pods {
                index.count_pod(config, pod, -1);
            }
            count_in(&mut index.excepted_nodes, &node.name, if is_excepted { 1 } else { -1 });
            for pod in &pods {
                index.count_pod(config, pod, 1);
            }
        }
    }

    pub(crate) fn replace_pod(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        for (pod, sign) in [(old, -1), (new, 1)] {
            let Some(pod) = pod else { continue };
            if pod.nominated.is_some() && pod.wants_node() {
                count_in(&mut self.nominated, &pod.uid, sign);
            }
            if let Some(end) = pod.grace_ends {
                count_in(&mut self.terminating, &(end, pod.uid.clone()), sign);
            }
        }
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
    fn count_node(&mut self, config: &GroupConfig, node: &Node, record: &NodeRecord, sign: i32) {
        let key = (record.created, node.name.clone());
        let phase = record.phase(node, config.dry_mode);
        let is_down = record.is_down && config.packing().is_none();
        let is_starting = record.awaits_device && config.packing().is_none();
        let class = match phase {
            Phase::Open if is_down => &mut self.down,
            Phase::Open if is_starting => &mut self.starting,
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
        if record.doom.as_ref().is_some_and(Doom::is_replaced_by_the_cloud) {
            count_in(&mut self.released, &key, sign);
        }
        if phase == Phase::Open && !is_down && !is_starting {
            self.capacity.add_times(&node.allocatable, sign);
        }
        if !node.ready && phase != Phase::Cordoned {
            count_in(&mut self.unready, &key, sign);
        }
    }

    /// For a pod that asks for the group. No launch helps one that a scheduling gate holds.
    pub(super) fn is_demand(&self, pod: &Pod) -> bool {
        match &pod.node {
            Some(node) => self.counts_any_node != self.excepted_nodes.contains(node),
            None => pod.wants_node(),
        }
    }

    fn count_pod(&mut self, config: &GroupConfig, pod: &Pod, sign: i32) {
        if !self.is_demand(pod) {
            return;
        }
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

    /// The nodes that fill a place in the cloud group's size, and do not count as launching.
    pub(super) fn machines(&self) -> u32 {
        size(&self.all) - size(&self.released) - size(&self.starting)
    }

    /// Whether [`Self::counted_demand`] includes this pod.
    pub(super) fn counts(&self, config: &GroupConfig, pod: &Pod) -> bool {
        let is_excluded = |node: &Name| self.shut_nodes().any(|name| name == node);
        config.has_pod(pod)
            && self.is_demand(pod)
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
